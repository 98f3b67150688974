//! A workspace with a program, a model that does as it is told, and an API.

use std::process::Command;

use serde_json::{Value, json};
use toolmill_testkit::{Output, Project, Request, Response, Server, model};

pub const MODEL_KEY: &str = "real-model-key-4711";
pub const API_TOKEN: &str = "real-billing-token-0815";
pub const AGENT: &str = include_str!("agent.py");

/// The usual `program`, which reaches the API through its service.
pub const BY_SERVICE: &str =
    "command: [python3, agent.py, '{{ input }}'], services: {BILLING_URL: billing}";

pub struct Setup {
    pub project: Project,
    pub model: Server,
    pub api: Server,
}

/// For "getInvoice 7 and refund 8; refund 9" it makes two calls, then one, and then repeats the last result.
fn obey(request: &Request) -> Response {
    let asked = request.json();
    let messages = asked["messages"].as_array().unwrap();
    let at = messages
        .iter()
        .rposition(|it| it["role"] == "user")
        .unwrap();
    let done = messages[at..]
        .iter()
        .filter(|it| it["role"] == "assistant")
        .count();
    let turn = messages[at]["content"]
        .as_str()
        .unwrap()
        .split("; ")
        .nth(done);
    let calls = turn.into_iter().flat_map(|turn| turn.split(" and "));
    let calls = calls
        .filter_map(|call| call.split_once(' '))
        .filter(|it| ["getInvoice", "refund"].contains(&it.0));
    match &Vec::from_iter(calls.map(|(tool, id)| (tool, json!({"id": id}))))[..] {
        [] => model::says(&format!(
            "Seen: {}",
            messages.last().unwrap()["content"].as_str().unwrap()
        )),
        calls => model::calls(calls),
    }
}

fn billing(request: &Request) -> Response {
    match request.target.strip_prefix("/api/invoices/") {
        Some("none") => Response::new(404, ""),
        // The spaces are not those that tm would write.
        Some(id) => Response::new(
            200,
            format!("{{ \"id\": \"{id}\",  \"status\": \"paid\" }}"),
        )
        .header("content-type", "application/json"),
        None => Response::json(201, json!({"refunded": true})),
    }
}

impl Setup {
    pub fn new(program: &str) -> Self {
        Self::over(Server::start(obey), Server::start(billing), program)
    }

    pub fn with_model(model: Server, program: &str) -> Self {
        Self::over(model, Server::start(billing), program)
    }

    pub fn with_api(api: Server, program: &str) -> Self {
        Self::over(Server::start(obey), api, program)
    }

    fn over(model: Server, api: Server, program: &str) -> Self {
        let settings = "providers:\n  openai: {base_url: '{{ env.MODEL_URL }}/v1'}\n  anthropic: {base_url: '{{ env.MODEL_URL }}/v1'}\n  gemini: {base_url: '{{ env.MODEL_URL }}/v1beta'}\nservices:\n  billing: {base_url: '{{ env.API_URL }}', auth: {bearer: '{{ secrets.BILLING_TOKEN }}'}}\nprices:\n  small-1: {input: 1, output: 2}\n";
        let project = Project::new(settings).with("agent.py", AGENT);
        let setup = Self {
            project,
            model,
            api,
        };
        setup.program(program);
        setup
    }

    pub fn program(&self, fields: &str) {
        self.project.write(
            "agents/support.md",
            format!("---\nprogram: {{{fields}}}\n---\n"),
        );
    }

    /// A setup whose program is `code`, which can use all of agent.py.
    pub fn script(self, code: &str) -> Self {
        self.project
            .write("script.py", format!("from agent import *\n{code}\n"));
        self.program(&BY_SERVICE.replace("agent.py", "script.py"));
        self
    }

    pub fn settings(&self, more: &str) {
        self.project.append("tm.yaml", more);
    }

    /// Writes one case with these fields.
    pub fn case(&self, fields: &str) {
        self.project.write(
            "tests/t.yaml",
            format!("agent: support\ncases:\n  - {{name: one, {fields}}}\n"),
        );
    }

    /// `tm` with no key and no address.
    pub fn offline(&self, args: &[&str]) -> Command {
        let mut command = self.project.command(args);
        command.env("PATH", std::env::var_os("PATH").unwrap());
        command
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = self.offline(args);
        command.envs(
            ["OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GEMINI_API_KEY"].map(|name| (name, MODEL_KEY)),
        );
        command
            .env("MODEL_URL", &self.model.url)
            .env("BILLING_TOKEN", API_TOKEN);
        command.env("API_URL", format!("{}/api", self.api.url));
        command
    }

    pub fn tm(&self, args: &[&str]) -> Output {
        Output::of(&mut self.command(args), "")
    }

    #[track_caller]
    pub fn json(&self, code: i32, args: &[&str]) -> Value {
        self.tm(&[&["--json"], args].concat()).exits(code).json()
    }

    /// What `tm test --replay` prints with no key and no address.
    #[track_caller]
    pub fn replay(&self, code: i32) -> String {
        let before = self.model.requests().len() + self.api.requests().len();
        let output = Output::of(&mut self.offline(&["test", "--replay"]), "").exits(code);
        assert_eq!(
            self.model.requests().len() + self.api.requests().len(),
            before
        );
        output.stdout + &output.stderr
    }

    /// The requests that reached the API.
    pub fn sent(&self) -> Vec<String> {
        self.api
            .requests()
            .iter()
            .map(|it| format!("{} {}", it.method, it.target))
            .collect()
    }

    /// The process ids for which programs have left a file.
    pub fn process_ids(&self) -> Vec<String> {
        let names = self
            .project
            .root()
            .read_dir()
            .unwrap()
            .map(|it| it.unwrap().file_name());
        names
            .filter_map(|it| Some(it.to_str()?.strip_suffix(".pid")?.to_owned()))
            .collect()
    }
}
