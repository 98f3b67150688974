use serde_json::{Value, json};
use toolmill_testkit::{Output, Project, Request, Response, Server, assert_has};

/// The variable `KEY` of every workspace here.
pub const KEY: &str = "k3y-0123456789";

/// A tool that only reads `/` of the service.
pub const GET: &str = "request: {service: api, path: /}";

/// Lets a tool take any argument.
pub const OPEN: &str = "parameters: {additionalProperties: true}\n";

pub fn ok() -> Response {
    Response::json(200, json!({"ok": true}))
}

pub fn redirect(status: u16, location: &str) -> Response {
    Response::new(status, "").header("location", location)
}

/// Keeps every digit, which `json!` cannot.
pub fn parse(text: &str) -> Value {
    serde_json::from_str(text).unwrap()
}

/// A workspace whose service `api` is a server of the test's own, and whose tool is named `t`.
pub struct Rig {
    pub project: Project,
    pub api: Server,
}

impl Rig {
    /// The API answers `{"ok": true}`.
    pub fn new(tool: &str) -> Self {
        Self::replying([ok()], tool)
    }

    pub fn replying(responses: impl Into<Vec<Response>>, tool: &str) -> Self {
        Self::over(Server::replying(responses), tool)
    }

    pub fn over(api: Server, tool: &str) -> Self {
        let project = Project::empty().with(".env", format!("KEY={KEY}\nURL={}\n", api.url));
        Self { project, api }.settings("").tool("t", tool)
    }

    /// `more` follows the service's `base_url`, so indented lines add to the service.
    pub fn settings(self, more: &str) -> Self {
        let service = "services:\n  api:\n    base_url: '{{ env.URL }}'";
        self.project.write("tm.yaml", format!("{service}\n{more}"));
        self
    }

    /// Gives the service one more key.
    pub fn service(self, line: &str) -> Self {
        self.settings(&format!("    {line}"))
    }

    pub fn variable(self, name: &str, value: &str) -> Self {
        let known = self.project.read(".env");
        self.project
            .write(".env", format!("{known}{name}={}\n", json!(value)));
        self
    }

    pub fn tool(self, name: &str, definition: &str) -> Self {
        let text = format!(
            "description: A test\n{}",
            definition.trim_start_matches('\n')
        );
        self.project.write(&format!("tools/{name}.yaml"), text);
        self
    }

    /// `tm test-tool t ARGS`, as people see it.
    pub fn view(&self, args: &[&str]) -> Output {
        self.project.tm(&[&["test-tool", "t"], args].concat())
    }

    #[track_caller]
    pub fn run(&self, code: i32, args: &[&str]) -> Value {
        self.project
            .json(code, &[&["test-tool", "t"], args].concat())
    }

    #[track_caller]
    pub fn result(&self, args: &[&str]) -> Value {
        self.run(0, args)["result"].take()
    }

    /// Asserts the exit code, the stage that failed and parts of the error.
    #[track_caller]
    pub fn fails(&self, args: &[&str], code: i32, stage: &str, parts: &[&str]) -> Value {
        let reply = self.run(code, args);
        assert_eq!(reply["status"], "error");
        assert_eq!(reply["stage"], stage, "{reply:#}");
        assert_has(&reply["error"], parts);
        reply
    }

    /// The last request of a run that succeeds.
    #[track_caller]
    pub fn sent(&self, args: &[&str]) -> Request {
        self.run(0, args);
        self.api.requests().pop().unwrap()
    }

    /// `METHOD target` for each request so far.
    pub fn seen(&self) -> Vec<String> {
        let requests = self.api.requests().into_iter();
        requests
            .map(|it| format!("{} {}", it.method, it.target))
            .collect()
    }

    /// Runs the tool in every form of output, and looks in those and in the store.
    #[track_caller]
    pub fn never_shows(&self, code: i32, args: &[&str], secrets: &[&str]) {
        let mut shown = String::new();
        for flags in [&["--verbose"][..], &["--verbose", "--json"]] {
            let output = self.view(&[args, flags].concat()).exits(code);
            shown += &(output.stdout + &output.stderr);
        }
        assert_has(&shown, &["[redacted]"]);
        let stored = self.project.stored_text();
        assert!(stored.contains("[redacted"), "the run was not stored");
        for secret in secrets {
            assert!(!shown.contains(secret), "{secret} is in:\n{shown}");
            assert!(!stored.contains(secret), "{secret} is in the store");
        }
    }
}

/// A tool that is only this JavaScript.
pub fn handler(code: &str) -> String {
    format!("{OPEN}handler: {}\n", json!(code))
}
