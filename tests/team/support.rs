use std::sync::{Arc, OnceLock};

use serde_json::{Value, json};
pub use toolmill_testkit::column;
use toolmill_testkit::{Client, Project, Response, Served, Server, model, wait_until};

pub const NOTHING: &Value = &Value::Null;
pub const SECRET: &str = "s3cret-of-the-billing-api";

/// The API and the model that a workspace uses.
pub struct Outside {
    pub server: Server,
    released: Arc<OnceLock<()>>,
}

impl Outside {
    /// `/held` answers once it is released. The model echoes, after a call if the user says `look`.
    pub fn start() -> Self {
        let released = Arc::<OnceLock<()>>::default();
        let gate = released.clone();
        let server = Server::start(move |request| match request.target.as_str() {
            "/held" => {
                gate.wait();
                Response::json(200, json!({}))
            }
            "/missing" => Response::json(404, json!({})),
            "/v1/chat/completions" => {
                let body = request.json();
                let last = body["messages"].as_array().unwrap().last().unwrap();
                match last["content"].as_str().unwrap() {
                    "look" => model::calls(&[("echo", json!({"text": "looked"}))]),
                    "mail" => model::calls(&[("send", json!({}))]),
                    text => model::says(&format!("You said {text}")),
                }
            }
            _ => Response::json(200, json!({"saw": request.header("x-key")})),
        });
        Self { server, released }
    }

    pub fn count(&self, target: &str) -> usize {
        let requests = self.server.requests().into_iter();
        requests.filter(|it| it.target == target).count()
    }

    pub fn wait_for_held(&self, count: usize) {
        wait_until("runs are held", || self.count("/held") >= count);
    }

    pub fn release(&self) {
        self.released.get_or_init(|| ());
    }

    pub fn settings(&self) -> String {
        let service = format!(
            "services:\n  api: {{base_url: '{}', timeout: 5m, headers: {{x-key: '{{{{ secrets.API_KEY }}}}'}}}}\n",
            self.server.url
        );
        service + &model::settings(&self.server)
    }

    /// `more` is added to tm.yaml.
    pub fn workspace(&self, more: &str) -> Project {
        let request =
            |how: &str| format!("description: A request\nrequest: {{service: api, {how}}}\n");
        Project::new(&(self.settings() + more))
            .with(
                ".env",
                format!("API_KEY={SECRET}\nUNNAMED=only-in-dot-env\n"),
            )
            .with("tools/echo.yaml", ECHO)
            .with("tools/version.yaml", returning("1"))
            .with("tools/held.yaml", request("path: /held"))
            .with("tools/missing.yaml", request("path: /missing"))
            .with("tools/send.yaml", request("path: /send, method: POST"))
            .with(
                "agents/clerk.md",
                "---\ntools: [echo, send]\n---\nYou are the clerk.",
            )
    }
}

const ECHO: &str = "description: Echo
effect: read
parameters: {properties: {text: {type: string}, n: {type: integer}}}
volatile: [n]
handler: 'if (args.text?.startsWith(`!`)) throw Error(args.text); return args'
";

pub fn returning(value: &str) -> String {
    format!("description: A constant\neffect: read\nhandler: 'return {value}'\n")
}

pub fn serve(more: &str) -> (Served, Outside) {
    let outside = Outside::start();
    (Served::start(outside.workspace(more)), outside)
}

#[track_caller]
pub fn result(client: &Client, tool: &str) -> Value {
    client.ok(&format!("POST /api/v1/tools/{tool}/runs"), NOTHING)["result"].take()
}

pub fn echo(client: &Client, text: &str) {
    client.ok(
        "POST /api/v1/tools/echo/runs",
        &json!({"args": {"text": text}}),
    );
}

pub fn call(tool: &str, args: Value) -> Value {
    json!({"name": tool, "arguments": args})
}

/// Those of the stored runs, the newest first.
pub fn statuses(project: &Project) -> Value {
    column(&project.json(0, &["runs"])["runs"], "status")
}

pub fn revision_count(served: &Served) -> Value {
    served.admin.ok("GET /api/v1/revisions", NOTHING)["count"].take()
}
