use serde_json::{Value, json};
use toolmill_testkit::{Project, Request, Response, Server};

/// A workspace, a document in it, and a server for the imported tools to call.
pub struct Rig {
    pub project: Project,
    pub api: Server,
}

/// OpenAPI 3.0 with the title Shop. `rest` is YAML, such as `paths: ...`.
pub fn document(rest: &str) -> String {
    format!(
        "openapi: 3.0.3\ninfo: {{title: Shop API, version: '1'}}\n{}\n",
        rest.trim()
    )
}

/// A document whose one operation, `op`, is a POST to `/x` with these keys.
pub fn operation(keys: &str) -> String {
    document(&format!(
        "paths:\n  /x:\n    post: {{operationId: op, {keys}}}"
    ))
}

/// As [`operation`], with a JSON body of this schema. `schemas` are the components.
pub fn with_body(schema: &str, schemas: &str) -> String {
    let body = format!("requestBody: {{content: {{application/json: {{schema: {schema}}}}}}}");
    format!("{}components:\n  schemas:{schemas}\n", operation(&body))
}

impl Rig {
    pub fn new(document: &str) -> Self {
        Self {
            project: Project::new("").with("api/doc.yaml", document),
            api: Server::replying([Response::json(200, json!({"ok": true}))]),
        }
    }

    /// Imported whole, and checked.
    #[track_caller]
    pub fn imported(document: &str) -> Self {
        let rig = Self::new(document);
        assert_eq!(rig.import(&[])["skipped"], json!([]));
        rig.project.json(0, &["check"]);
        rig
    }

    #[track_caller]
    pub fn import(&self, flags: &[&str]) -> Value {
        let command = [
            "import",
            "openapi",
            "api/doc.yaml",
            "--base-url",
            &self.api.url,
        ];
        self.project.json(0, &[&command, flags].concat())
    }

    pub fn env(self, lines: &str) -> Self {
        self.project.write(".env", lines);
        self
    }

    #[track_caller]
    pub fn read(&self, path: &str) -> Value {
        toolmill_workspace::parse_data(path, &self.project.read(path)).unwrap()
    }

    #[track_caller]
    pub fn tool(&self, id: &str) -> Value {
        self.read(&format!("tools/shop/shop_{id}.yaml"))
    }

    #[track_caller]
    pub fn call(&self, code: i32, id: &str, args: Value) -> Value {
        let (name, args) = (format!("shop_{id}"), args.to_string());
        self.project
            .json(code, &["test-tool", &name, "--args", &args])
    }

    #[track_caller]
    pub fn sent(&self, id: &str, args: Value) -> Request {
        self.call(0, id, args);
        self.api.requests().pop().unwrap()
    }
}
