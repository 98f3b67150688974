//! A bank's API, and a model that follows a plan.

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};
use toolmill_testkit::{Client, Project, Request, Response, Server, column, model, wait_until};

pub const NOTHING: &Value = &Value::Null;
pub const KEY: &str = "9f8e7d6c5b4a39281706f5e4";
/// The credential that `note` gives for `intent`.
pub const TOKEN: &str = "a1b2c3d4e5f60718293a4b5c";
pub const HOOK_SECRET: &str = "s3cret-of-the-webhook";
pub const PAY: &str = "request: {service: bank, method: POST, path: '/pay/{{ args.to }}', json: {amount: '{{ args.amount }}'}}";

pub struct Bank {
    pub server: Server,
    hangs_on: Arc<Mutex<Option<String>>>,
}

/// The user's last message is a plan: for each turn, the tools to call with their arguments. The answer
/// is all the results.
fn follow_plan(request: &Request) -> Response {
    let last = model::last_exchange(request);
    let Ok(plan) = serde_json::from_str::<Vec<Vec<(String, Value)>>>(&last.message) else {
        return model::says(&format!("You said {}", last.message));
    };
    match plan.get(last.turns) {
        Some(turn) => model::calls(&Vec::from_iter(
            turn.iter()
                .map(|(tool, args)| (tool.as_str(), args.clone())),
        )),
        None => model::says(&last.results.join(" | ")),
    }
}

impl Bank {
    pub fn open() -> Self {
        let hangs_on = Arc::<Mutex<Option<String>>>::default();
        let (shared, views) = (hangs_on.clone(), AtomicU32::new(0));
        let server = Server::start(move |request| {
            let hangs = shared.lock().unwrap().take_if(|it| *it == request.target);
            match request.target.as_str() {
                _ if hangs.is_some() => Response::new(200, "").then_stall(),
                "/v1/chat/completions" => follow_plan(request),
                "/note/intent" => {
                    Response::json(200, json!({"id": "pi_1", "client_secret": TOKEN}))
                }
                "/look/report" => Response::json(
                    200,
                    json!({"text": "It prints [redacted].", "views": views.fetch_add(1, SeqCst)}),
                ),
                target => Response::json(200, json!({"at": target})),
            }
        });
        Self { server, hangs_on }
    }

    /// A workspace whose agent `clerk` has every tool. `pay` needs an approval; `note` and `look` do not.
    pub fn project(&self, settings: &str) -> Project {
        let service = format!(
            "services:\n  bank: {{base_url: '{}', auth: {{bearer: '{{{{ secrets.KEY }}}}'}}}}\n",
            self.server.url
        );
        Project::new(&format!(
            "{}{service}{settings}",
            model::settings(&self.server)
        ))
        .with(".env", format!("KEY={KEY}\nHOOK_SECRET={HOOK_SECRET}\n"))
        .with(
            "agents/clerk.md",
            "---\ntools: ['*']\n---\nFollow the plan.",
        )
        .with("tools/pay.yaml", tool(&format!("approval: true\n{PAY}")))
        .with(
            "tools/note.yaml",
            tool("request: {service: bank, method: POST, path: '/note/{{ args.to }}'}"),
        )
        .with(
            "tools/look.yaml",
            tool("request: {service: bank, path: '/look/{{ args.to }}'}"),
        )
    }

    /// The next request for `target` gets no answer.
    pub fn hang_on(&self, target: &str) {
        *self.hangs_on.lock().unwrap() = Some(target.to_owned());
    }

    pub fn requests(&self, prefix: &str) -> Vec<Request> {
        let mut all = self.server.requests();
        all.retain(|request| request.target.starts_with(prefix));
        all
    }

    /// The targets of the writes, sorted.
    pub fn writes(&self) -> Vec<String> {
        let all = self.server.requests().into_iter();
        let writes = all.filter(|it| it.method != "GET" && !it.target.starts_with("/v1"));
        let mut targets = Vec::from_iter(writes.map(|it| it.target));
        targets.sort();
        targets
    }

    #[track_caller]
    pub fn assert_writes(&self, targets: &[&str]) {
        assert_eq!(self.writes(), targets);
    }

    pub fn model_calls(&self) -> usize {
        self.requests("/v1").len()
    }
}

/// The file of a tool that takes `to` and `amount`.
pub fn tool(rest: &str) -> String {
    format!(
        "description: Works\nparameters: {{type: object, properties: {{to: {{type: string}}, amount: {{type: integer, default: 5}}}}}}\n{rest}"
    )
}

/// A plan whose turns call each tool with `to`.
pub fn plan(turns: &[&[(&str, &str)]]) -> String {
    let call = |(tool, to): &(&str, &str)| json!([tool, {"to": to}]);
    Value::from_iter(
        turns
            .iter()
            .map(|turn| Value::from_iter(turn.iter().map(call))),
    )
    .to_string()
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

/// Runs the clerk on `turns` until it waits.
#[track_caller]
pub fn start(project: &Project, turns: &[&[(&str, &str)]]) -> Value {
    project.json(3, &["test-chat", "clerk", &plan(turns)])
}

pub fn pending(project: &Project) -> Vec<Value> {
    let mut listed = project.json(0, &["approvals", "list"]);
    serde_json::from_value(listed["approvals"].take()).unwrap()
}

/// The id of the one pending approval, once there is one.
#[track_caller]
pub fn awaited(project: &Project) -> String {
    wait_until("a run asks", || !pending(project).is_empty());
    let all = pending(project);
    assert_eq!(all.len(), 1, "{all:#?}");
    text(&all[0]["id"]).to_owned()
}

/// The id of the pending approval of the call with `to`.
#[track_caller]
pub fn approval_to(project: &Project, to: &str) -> String {
    let all = pending(project);
    text(&all.iter().find(|it| it["args"]["to"] == to).unwrap()["id"]).to_owned()
}

#[track_caller]
pub fn approve(project: &Project, code: i32, id: &str) -> Value {
    project.json(code, &["approvals", "approve", id])
}

#[track_caller]
pub fn decide(client: &Client, id: &str, approve: bool) {
    client.ok(
        &format!("POST /api/v1/approvals/{id}/decision"),
        &json!({"approve": approve}),
    );
}

pub fn inspect(project: &Project, id: &Value) -> Value {
    project.json(0, &["inspect", text(id)])
}

/// The trace of the run `id`, once it has `status`.
#[track_caller]
pub fn reaches(project: &Project, id: &Value, status: &str) -> Value {
    wait_until(&format!("the run is {status}"), || {
        let run = project.tm(&["inspect", text(id), "--json"]).json();
        let has_ended = ["success", "error", "cancelled"]
            .iter()
            .any(|it| run["runStatus"] == *it);
        assert!(!has_ended || run["runStatus"] == status, "{run:#}");
        run["runStatus"] == status
    });
    inspect(project, id)
}

/// The ids of the runs of the task `name`, the newest first.
pub fn runs_of(project: &Project, name: &str) -> Vec<Value> {
    let listed = project.json(0, &["runs", "--task", name]);
    serde_json::from_value(column(&listed["runs"], "debugId")).unwrap()
}
