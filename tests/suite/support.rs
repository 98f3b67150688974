use std::collections::BTreeMap;
use std::ops::Deref;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};

use serde_json::{Value, json};
pub use toolmill_testkit::column;
use toolmill_testkit::{Output, Project, Request, Response, Server, model, signal};

pub const TOKEN: &str = "billing-token-123456";
pub const MODEL_KEY: &str = "model-key-123456";
/// Makes the model look an invoice up.
pub const LOOK_UP: &str = r#"call get {"id":"A"}"#;

const SETTINGS: &str = "services:
  billing:
    base_url: '{{ env.API }}'
    auth: {bearer: '{{ secrets.TOKEN }}'}
providers:
  mock: {kind: openai-chat, base_url: '{{ env.MODEL }}', api_key: '{{ secrets.KEY }}', retries: 0}
presets:
  default: {provider: mock, model: small-1, stream: false}
";

const GET: &str = "description: Get an invoice
parameters: {properties: {id: {type: string}}, required: [id]}
args_fixture: {id: A}
request: {service: billing, path: '/invoices/{{ args.id }}'}
";

const SEND: &str = "description: Send an invoice
parameters: {properties: {to: {type: string}}}
args_fixture: {to: kim}
request: {service: billing, method: POST, path: /send, query: {copies: 2}, json: {to: '{{ args.to }}'}}
";

/// A workspace with the tools `get` and `send`, and the agent `clerk`, which may call any tool.
pub struct Shop {
    project: Project,
    pub api: Server,
    pub model: Server,
}

impl Deref for Shop {
    type Target = Project;

    fn deref(&self) -> &Project {
        &self.project
    }
}

/// Never the same twice.
pub fn serial() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

/// Invoices, a counter at /serial, and elsewhere an echo of the body.
pub fn billing(request: &Request) -> Response {
    let response = match request.target.rsplit_once("/invoices/") {
        Some((_, "none")) => Response::json(404, json!({"error": "no such invoice"})),
        Some((_, id)) => Response::json(
            200,
            json!({"id": id, "status": "paid", "total": 12.5, "lines": [1, 2]}),
        ),
        None if request.target == "/serial" => {
            Response::json(200, json!({"kind": "ticket", "serial": serial()}))
        }
        None => Response::json(200, json!({"got": request.text()})),
    };
    response.header("date", &format!("moment {}", serial()))
}

/// It obeys `call TOOL ARGS; TOOL ARGS`, repeats the results, and echoes anything else.
/// As a judge it passes the rubrics that say "polite".
pub fn obedient(request: &Request) -> Response {
    let body = request.json();
    let messages = body["messages"].as_array().unwrap();
    let text = |message: &Value| message["content"].as_str().unwrap().to_owned();
    let last = text(messages.last().unwrap());
    if text(&messages[0]).starts_with("You grade") {
        return model::says(match () {
            () if last.contains("polite") => "PASS\nIt is.",
            () if last.contains("muddle") => "Who can say?",
            () => "FAIL\nIt is too curt.",
        });
    }
    let results = messages.iter().rev().take_while(|it| it["role"] == "tool");
    let mut results: Vec<_> = results.map(text).collect();
    results.reverse();
    if !results.is_empty() {
        return model::says(&format!("Found {}", results.join(" and ")));
    }
    let Some(orders) = last.strip_prefix("call ") else {
        let count = messages.iter().filter(|it| it["role"] == "user").count();
        return model::says(&match last.strip_prefix("say ") {
            Some(words) => words.to_owned(),
            None => format!("Message {count} was {last}"),
        });
    };
    let call = |order: &str| {
        let (name, args) = order.split_once(' ').unwrap_or((order, "{}"));
        let function = json!({"name": name, "arguments": args});
        json!({"id": format!("id{}", serial()), "type": "function", "function": function})
    };
    let calls: Value = orders.split("; ").map(call).collect();
    model::reply(
        json!({"role": "assistant", "tool_calls": calls}),
        "tool_calls",
    )
}

impl Shop {
    pub fn new() -> Self {
        Self::of(Server::start(billing), Server::start(obedient))
    }

    pub fn of(api: Server, model: Server) -> Self {
        let variables = format!(
            "API={}\nMODEL={}/v1\nTOKEN={TOKEN}\nKEY={MODEL_KEY}\n",
            api.url, model.url
        );
        let project = Project::new(SETTINGS)
            .with(".env", variables)
            .with("tools/get.yaml", GET)
            .with("tools/send.yaml", SEND)
            .with(
                "agents/clerk.md",
                "---\ntools: ['*']\n---\nYou are the clerk.",
            );
        Self {
            project,
            api,
            model,
        }
    }

    pub fn cases(&self, cases: Value) {
        self.write("tests/t.yaml", format!("{:#}", json!({"cases": cases})));
    }

    /// The only case, named `c`.
    pub fn case(&self, mut case: Value) {
        case["name"] = "c".into();
        self.cases(json!([case]));
    }

    /// A tool that only reads, and has this handler.
    pub fn handler(&self, name: &str, code: &str) {
        let tool = json!({"description": name, "effect": "read", "handler": code});
        self.write(&format!("tools/{name}.yaml"), tool.to_string());
    }

    #[track_caller]
    pub fn passes(&self, flags: &[&str]) -> Value {
        self.json(0, &[&["test"], flags].concat())
    }

    /// The failures of all cases.
    #[track_caller]
    pub fn fails(&self, flags: &[&str]) -> String {
        failures(&self.json(1, &[&["test"], flags].concat()))
    }

    /// How many requests the API and the model have had.
    pub fn traffic(&self) -> [usize; 2] {
        [self.api.requests().len(), self.model.requests().len()]
    }

    /// Passes with no variable, no store and no request.
    #[track_caller]
    pub fn replays(&self) -> Value {
        let (variables, before) = (self.read(".env"), self.traffic());
        self.write(".env", "");
        std::fs::remove_dir_all(self.path(".tm")).unwrap();
        let report = self.passes(&["--replay"]);
        assert_eq!(self.traffic(), before);
        self.write(".env", variables);
        report
    }

    /// The text of the recording of `c`, which is made and then replayed.
    #[track_caller]
    pub fn round_trip(&self) -> String {
        self.passes(&["--record", "--update"]);
        self.replays();
        self.recording()
    }

    pub fn recording(&self) -> String {
        self.read("recordings/t/c.json")
    }

    /// Has a shell run the command that ends `message`.
    #[track_caller]
    pub fn follow(&self, message: &str) -> Output {
        let line = &message[message.rfind("tm test ").unwrap()..];
        let folder = Path::new(env!("CARGO_BIN_EXE_tm")).parent().unwrap();
        let mut shell = std::process::Command::new("/bin/sh");
        shell.args(["-c", line]).current_dir(self.root());
        shell
            .env_clear()
            .env("PATH", folder)
            .env("HOME", self.root());
        Output::of(shell.env("HF_HUB_OFFLINE", "1"), "")
    }
}

/// A case of the clerk's.
pub fn asks(input: impl Into<Value>, expect: Value) -> Value {
    json!({"agent": "clerk", "input": input.into(), "expect": expect})
}

pub fn with(mut case: Value, key: &str, value: impl Into<Value>) -> Value {
    case[key] = value.into();
    case
}

pub fn failures(report: &Value) -> String {
    let cases = report["cases"].as_array().unwrap().iter();
    let all = cases.flat_map(|case| case["failures"].as_array().unwrap());
    all.map(|it| it.as_str().unwrap())
        .collect::<Vec<_>>()
        .join("\n")
}

/// The texts of the files below `root`, by their paths from it. Hidden ones are left out.
pub fn files_in(root: &Path) -> BTreeMap<String, String> {
    let walk = walkdir::WalkDir::new(root).min_depth(1).into_iter();
    let shown = walk.filter_entry(|it| !it.file_name().to_string_lossy().starts_with('.'));
    let file = |entry: walkdir::DirEntry| {
        let name = entry
            .path()
            .strip_prefix(root)
            .unwrap()
            .display()
            .to_string();
        (name, std::fs::read_to_string(entry.path()).unwrap())
    };
    shown
        .map(Result::unwrap)
        .filter(|it| it.file_type().is_file())
        .map(file)
        .collect()
}

/// As Ctrl-C does.
pub fn interrupt(child: &std::process::Child) {
    assert!(signal("INT", &child.id().to_string()));
}
