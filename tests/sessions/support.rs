use std::collections::BTreeMap;

use serde_json::{Value, json};
pub use toolmill_testkit::column;
use toolmill_testkit::{Mcp, Project, is_running, wait_until};

/// `shell` takes only a prompt, and `full` all that a CLI can. `claude` is the built-in provider.
/// `providers` comes last, so that a test can append more of them.
pub const SETTINGS: &str = r#"providers:
  claude: {command: ./bin/claude}
  shell:
    kind: cli
    command: ./bin/standin
    account_variable: STANDIN_HOME
    accounts: {work: {config_dir: homes/work}, home: {config_dir: homes/home}}
    takes: {prompt: ["{{ value }}"], persona: ["--persona={{ value }}"], model: ["--model={{ value }}"]}
  full:
    kind: cli
    command: ./bin/standin
    takes: {prompt: ["{{ value }}"], persona_file: ["--persona={{ value }}"], mcp_config: ["--mcp-config={{ value }}"]}
"#;

pub const UNAPPROVED: &str = "no person has approved";

/// `more` is added to tm.yaml, and `act` is what the stand-in does. The agents `plain` and `coder`
/// are files, on `shell` and `full`.
pub fn workspace(more: &str, act: &str) -> Project {
    let project = Project::new(&format!("{SETTINGS}{more}"))
        .with("act.sh", act)
        .with("agents/plain.md", "---\nprovider: shell\n---\n")
        .with("agents/coder.md", "---\nprovider: full\n---\nYou code.");
    for folder in ["bin", "starts"] {
        std::fs::create_dir(project.path(folder)).unwrap();
    }
    // A link, since a script that was just written may be open in a child of another thread.
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/sessions/standin.sh");
    for name in ["bin/standin", "bin/claude"] {
        std::os::unix::fs::symlink(script, project.path(name)).unwrap();
    }
    project
}

#[derive(Debug)]
pub struct Start {
    pub args: Vec<String>,
    pub variables: BTreeMap<String, String>,
}

/// Each time that a stand-in was started, the oldest first.
pub fn starts(project: &Project) -> Vec<Start> {
    let files = project.path("starts").read_dir().unwrap();
    let mut files: Vec<_> = files.map(|it| it.unwrap().path()).collect();
    files.sort();
    let read = |file| {
        let note = std::fs::read_to_string(file).unwrap();
        let (args, variables) = note.split_once('\x1d').unwrap();
        let pairs = variables
            .split_terminator('\x1e')
            .filter_map(|it| it.split_once('='));
        Start {
            args: args.split_terminator('\x1e').map(str::to_owned).collect(),
            variables: pairs
                .map(|(name, value)| (name.into(), value.into()))
                .collect(),
        }
    };
    files.iter().map(read).collect()
}

#[track_caller]
pub fn assert_nothing_started(project: &Project) {
    let starts = starts(project);
    assert!(starts.is_empty(), "{starts:#?}");
}

pub fn host(project: &Project) -> Mcp {
    Mcp::start(&mut project.command(&["mcp"]))
}

pub fn text(value: &Value) -> String {
    value.as_str().unwrap().to_owned()
}

/// Saves the agent `worker` on the provider `shell`, unless `fields` say otherwise.
#[track_caller]
pub fn save(project: &Project, fields: Value) -> Value {
    let mut all = json!({"name": "Worker", "provider": "shell"});
    all.as_object_mut()
        .unwrap()
        .extend(fields.as_object().unwrap().clone());
    project.json(0, &["agents", "save", "--args", &all.to_string()])
}

#[track_caller]
pub fn patch(project: &Project, fields: Value) {
    project.json(
        0,
        &["agents", "save", "worker", "--args", &fields.to_string()],
    );
}

pub fn waiting(project: &Project) -> Vec<Value> {
    let list = project.json(0, &["approvals", "list"]);
    list["approvals"].as_array().unwrap().clone()
}

#[track_caller]
pub fn approve(project: &Project, id: &str) -> Value {
    project.json(0, &["approvals", "approve", id])
}

/// Has `worker` refused once, and approves the one request that then waits.
#[track_caller]
pub fn refuse_then_approve(project: &Project) {
    let before = starts(project).len();
    let refused = project.json(2, &["test-chat", "worker", "Go"]);
    toolmill_testkit::assert_has(&refused["error"], &[UNAPPROVED]);
    assert_eq!(starts(project).len(), before);
    let waiting = waiting(project);
    assert_eq!(waiting.len(), 1, "{waiting:#?}");
    approve(project, &text(&waiting[0]["id"]));
}

/// Gives the id of the pending session.
#[track_caller]
pub fn ask_for(mcp: &mut Mcp, args: Value) -> String {
    let asked = mcp.ok("agents_spawn", args);
    assert_eq!(asked["state"], "pending");
    text(&asked["sessionId"])
}

/// Gives the id of an approved session of `key`, once its stand-in obeys.
#[track_caller]
pub fn open(project: &Project, mcp: &mut Mcp, key: &str) -> String {
    let id = ask_for(mcp, json!({"agentId": key}));
    approve(project, &id);
    shows(project, &id, "ready");
    id
}

pub fn read(project: &Project, id: &str) -> Value {
    project.json(0, &["sessions", "read", id])
}

/// Waits until the session's output has `part`, and gives the output.
#[track_caller]
pub fn shows(project: &Project, id: &str, part: &str) -> String {
    let mut output = String::new();
    wait_until(&format!("the session shows {part:?}"), || {
        let session = read(project, id);
        output = text(&session["output"]);
        assert!(
            output.contains(part) || session["endedAt"].is_null(),
            "no {part:?} in {session:#}"
        );
        output.contains(part)
    });
    output
}

#[track_caller]
pub fn ended(mcp: &mut Mcp, id: &str) -> Value {
    let session = mcp.ok(
        "wait_session",
        json!({"sessionId": id, "timeoutSeconds": 100}),
    );
    assert_eq!(session["timedOut"], false, "{session:#}");
    session
}

/// The processes of the stand-in's `brood`.
pub struct Brood(Vec<String>);

impl Brood {
    pub fn of(project: &Project) -> Self {
        wait_until("the brood is there", || project.path("pids").exists());
        let ids = project.read("pids");
        Self(ids.lines().map(str::to_owned).collect())
    }

    pub fn alive(&self) -> usize {
        self.0.iter().filter(|id| is_running(id)).count()
    }
}

pub fn scratch_folders(project: &Project) -> usize {
    let names = project
        .root()
        .read_dir()
        .unwrap()
        .map(|it| it.unwrap().file_name());
    names
        .filter(|it| it.to_string_lossy().starts_with("tm-scratch-"))
        .count()
}
