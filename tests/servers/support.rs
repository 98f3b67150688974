use serde_json::{Value, json};
use toolmill_testkit::{Mcp, Project, assert_has, wait_until};
pub use toolmill_testkit::{is_running, signal};

/// The variable `KEY` of every workspace here.
pub const KEY: &str = "k3y-0123456789";

/// The entry of a server that runs server.sh, with `more` keys.
pub fn entry(era: &str, more: &str) -> String {
    format!(
        "{{command: /bin/sh, args: [server.sh, {era}], env: {{KEY: '{{{{ secrets.KEY }}}}'}}, {more}}}"
    )
}

/// A workspace whose server `s` is `entry`. Indented `more` settings add servers.
pub fn project_with(entry: &str, more: &str) -> Project {
    Project::new(&format!("mcp_servers:\n  s: {entry}\n{more}"))
        .with("server.sh", include_str!("server.sh"))
        .with(".env", format!("KEY={KEY}\n"))
}

pub fn project() -> Project {
    project_with(&entry("old", ""), "")
}

fn lines(project: &Project, file: &str) -> Vec<String> {
    let text = std::fs::read_to_string(project.path(file)).unwrap_or_default();
    text.lines().map(str::to_owned).collect()
}

/// The ids of the servers so far, and of their children.
pub fn starts(project: &Project) -> Vec<String> {
    lines(project, "starts")
}

pub fn requests(project: &Project) -> Vec<Value> {
    let lines = lines(project, "requests").into_iter();
    lines.map(|it| serde_json::from_str(&it).unwrap()).collect()
}

/// The tools that the servers were asked to run.
pub fn called(project: &Project) -> Vec<String> {
    let requests = requests(project).into_iter();
    requests
        .filter_map(|it| Some(it["params"]["name"].as_str()?.to_owned()))
        .collect()
}

#[track_caller]
pub fn wait_until_gone(ids: &[String]) {
    assert!(!ids.is_empty());
    wait_until("the servers have gone", || {
        !ids.iter().any(|id| is_running(id))
    });
}

#[track_caller]
pub fn result(project: &Project, args: &[&str]) -> Value {
    project.json(0, &[&["test-tool"], args].concat())["result"].take()
}

#[track_caller]
pub fn fails(project: &Project, code: i32, args: &[&str], parts: &[&str]) -> Value {
    let reply = project.json(code, &[&["test-tool"], args].concat());
    assert_has(&reply["error"], parts);
    reply
}

/// A `tm mcp`, whose servers outlive a call.
pub fn workbench(project: &Project) -> Mcp {
    Mcp::start(&mut project.command(&["mcp"]))
}

/// The id of the process that answers for `s`.
#[track_caller]
pub fn server_id(client: &mut Mcp) -> String {
    let reply = client.ok("test_tool", json!({"tool": "s__pid"}));
    reply["result"].as_str().unwrap().to_owned()
}
