use std::sync::{Arc, OnceLock};

use serde_json::{Value, json};
use toolmill_testkit::{
    Answer, Client, Pending, Project, Request, Response, Served, Server, wait_until,
};

pub const NOTHING: &Value = &Value::Null;
pub const CHAT: &str = "POST /v1/chat/completions";
pub const RUN: &str = "POST /api/v1/agents/support/runs";
/// The first bytes of a PNG file, in base64.
pub const PNG: &str = "iVBORw0KGgoAAAAN";

/// A server with the agent `support`, its model and its API, and the token `web` that may run it.
pub struct Scene {
    pub served: Served,
    pub app: Client,
    pub token: String,
    pub outside: Server,
    released: Arc<OnceLock<()>>,
}

fn streamed(deltas: Vec<Value>, reason: &str) -> Response {
    let chunk = |delta| json!({"choices": [{"index": 0, "delta": delta}]});
    let usage = json!({"prompt_tokens": 10, "completion_tokens": 5});
    let end =
        json!({"choices": [{"index": 0, "delta": {}, "finish_reason": reason}], "usage": usage});
    let events = deltas.into_iter().map(chunk).chain([end]);
    let body: String = events.map(|it| format!("data: {it}\n\n")).collect();
    Response::new(200, body).header("content-type", "text/event-stream")
}

/// For `do A B`, the model calls the tools A and B in turn, and fails in the place of `fail`. It echoes anything else.
fn model(request: &Request) -> Response {
    let body = request.json();
    let messages = body["messages"].as_array().unwrap();
    let last = messages
        .iter()
        .rposition(|it| it["role"] == "user")
        .unwrap();
    let content = &messages[last]["content"];
    let text = content.as_str().unwrap_or("something with a file");
    let words =
        |text: &str| Vec::from_iter(text.split_inclusive(' ').map(|it| json!({"content": it})));
    let Some(steps) = text.strip_prefix("do ") else {
        return streamed(words(&format!("You said {text}")), "stop");
    };
    let done = (messages.len() - last - 1) / 2;
    match steps.split(' ').nth(done) {
        None => streamed(words("All done."), "stop"),
        Some("fail") => Response::json(503, json!({"error": {"message": "down"}})),
        Some(tool) => {
            let args = if tool == "remember" {
                r#"{"note": "Likes teal"}"#
            } else {
                "{}"
            };
            let function = json!({"name": tool, "arguments": args});
            let call =
                json!({"index": 0, "id": format!("c{}", messages.len()), "function": function});
            let mut deltas = words("One moment.");
            deltas.push(json!({"tool_calls": [call]}));
            streamed(deltas, "tool_calls")
        }
    }
}

impl Scene {
    pub fn start() -> Self {
        Self::with("", |_| {})
    }

    /// `more` is added to tm.yaml, in which `URL` stands for the API. `adjust` adds files.
    pub fn with(more: &str, adjust: impl FnOnce(&Project)) -> Self {
        let released = Arc::<OnceLock<()>>::default();
        let gate = released.clone();
        let outside = Server::start(move |request| match request.target.as_str() {
            "/v1/chat/completions" => model(request),
            "/held" => {
                gate.wait();
                Response::json(200, json!({}))
            }
            "/token" => {
                let token = format!(
                    "login-of-{}",
                    &request.header("authorization").unwrap()[6..]
                );
                Response::json(200, json!({"access_token": token, "expires_in": 3600}))
            }
            _ => Response::json(
                200,
                json!({"order": 4711, "saw": request.header("authorization")}),
            ),
        });
        let settings = "providers:
  mock: {kind: openai-chat, base_url: URL/v1, retries: 0}
presets:
  default: {provider: mock, model: small-1}
services:
  api: {base_url: URL, timeout: 5m}
  own: {base_url: URL, auth: {bearer: '{{ user.secrets.KEY }}'}}
";
        let tool = |how: &str| format!("description: A request\nrequest: {{{how}}}\n");
        let project = Project::new(&(settings.to_owned() + more).replace("URL", &outside.url))
            .with("tools/look.yaml", tool("service: api, path: /look"))
            .with("tools/held.yaml", tool("service: api, path: /held"))
            .with(
                "tools/send.yaml",
                tool("service: api, path: /send, method: POST"),
            )
            .with("tools/mine.yaml", tool("service: own, path: /mine"))
            .with(
                "agents/support.md",
                "---\ntools: ['*']\n---\nYou are the support.",
            )
            .with("agents/internal.md", "You are for the staff.");
        adjust(&project);
        let served = Served::start(project);
        let token = served.new_token(json!({"name": "web", "role": "app", "runs": ["supp*"]}));
        Self {
            app: served.stranger().with_token(&token),
            served,
            token,
            outside,
            released,
        }
    }

    /// Another application with the same agents.
    pub fn other_app(&self) -> Client {
        let fields = json!({"name": "mobile", "role": "app", "runs": ["supp*"]});
        self.served
            .stranger()
            .with_token(&self.served.new_token(fields))
    }

    pub fn requests(&self, target: &str) -> Vec<Request> {
        let all = self.outside.requests().into_iter();
        all.filter(|it| it.target == target).collect()
    }

    pub fn count(&self, target: &str) -> usize {
        self.requests(target).len()
    }

    /// The body of the model's latest request.
    pub fn seen(&self) -> Value {
        self.requests("/v1/chat/completions").last().unwrap().json()
    }

    pub fn wait_for_held(&self) {
        wait_until("a run is held", || self.count("/held") > 0);
    }

    pub fn release(&self) {
        self.released.get_or_init(|| ());
    }

    /// Hangs up on a run that is held, and waits until the server has noticed.
    pub fn leave(&self, request: Pending) {
        self.wait_for_held();
        drop(request);
        let store = rusqlite::Connection::open(self.served.project.path(".tm/store.db")).unwrap();
        let sql = "SELECT count(*) FROM run_requests WHERE is_abandoned";
        wait_until("the server has noticed", || {
            store.query_row(sql, [], |row| row.get(0)).unwrap_or(false)
        });
    }

    /// Waits until the stored runs have these statuses, the newest first.
    pub fn wait_for_runs(&self, statuses: &[&str]) {
        wait_until("the runs have ended so", || {
            let runs = self.served.admin.ok("GET /api/v1/runs", NOTHING);
            toolmill_testkit::column(&runs["runs"], "status") == json!(statuses)
        });
    }

    pub fn trace(&self, id: &str) -> Value {
        self.served
            .admin
            .ok(&format!("GET /api/v1/runs/{id}"), NOTHING)
    }
}

/// A request of `user`, in which the user and the agent say `texts` in turn.
pub fn chat(user: Option<&str>, texts: &[&str]) -> Value {
    let roles = ["user", "assistant"].into_iter().cycle();
    let messages = roles
        .zip(texts)
        .map(|(role, text)| json!({"role": role, "content": text}));
    json!({"model": "support", "user": user, "messages": Value::from_iter(messages)})
}

/// `body` with more fields.
pub fn with(mut body: Value, more: Value) -> Value {
    body.as_object_mut()
        .unwrap()
        .extend(more.as_object().unwrap().clone());
    body
}

#[track_caller]
pub fn content(answer: Answer) -> Value {
    answer.is(200).json()["choices"][0]["message"]["content"].take()
}

/// The chunks of a stream in OpenAI's format, which must end with its mark.
#[track_caller]
pub fn chunks(answer: Answer) -> Vec<Value> {
    let answer = answer.is(200);
    assert_eq!(answer.header("content-type"), Some("text/event-stream"));
    let mut data = Vec::from_iter(
        answer
            .text
            .lines()
            .filter_map(|it| it.strip_prefix("data: ")),
    );
    assert_eq!(data.pop(), Some("[DONE]"));
    data.into_iter()
        .map(|it| serde_json::from_str(it).unwrap())
        .collect()
}

pub fn streamed_text(chunks: &[Value]) -> String {
    let texts = chunks
        .iter()
        .filter_map(|it| it["choices"][0]["delta"]["content"].as_str());
    texts.collect()
}

/// The message of an error in OpenAI's shape.
#[track_caller]
pub fn refusal(answer: Answer, status: u16) -> Value {
    let answer = answer.is(status);
    let may_retry = (status == 429).to_string();
    assert_eq!(answer.header("x-should-retry"), Some(&*may_retry));
    let mut error = answer.json()["error"].take();
    assert!(
        error["type"].is_string() && error["code"].is_string(),
        "{error}"
    );
    error["message"].take()
}
