use std::os::unix::ffi::OsStrExt;
use std::process::Command;

use serde_json::{Value, json};
use toolmill_testkit::{Mcp, Output, Project, Served, assert_has};

use crate::support::*;

const FOLDER: &str = "it's a \"shop\" \\ é\n\u{7f}#";
const SETTINGS: &str = "vars: {region: eu}\nenvironments: {staging: {vars: {region: us}}}";
const REGION: &str =
    "description: The region\nhandler: 'return {region: ctx.vars.region, dry: ctx.dryRun}'";

/// Each client, a part of its file's name, and the key of its servers.
const CLIENTS: [(&str, &str, &str); 9] = [
    ("claude-code", ".mcp.json", "mcpServers"),
    ("claude-desktop", "claude_desktop_config.json", "mcpServers"),
    ("codex", ".codex/config.toml", "mcp_servers"),
    ("cursor", ".cursor/mcp.json", "mcpServers"),
    ("gemini-cli", ".gemini/settings.json", "mcpServers"),
    ("opencode", "opencode.json", "mcp"),
    ("vscode", ".vscode/mcp.json", "servers"),
    ("windsurf", "mcp_config.json", "mcpServers"),
    ("zed", "zed/settings.json", "context_servers"),
];

fn shop(folder: &str) -> Project {
    Project::empty()
        .with(&format!("{folder}/tm.yaml"), SETTINGS)
        .with(&format!("{folder}/tools/region.yaml"), REGION)
}

/// JSON, or the little TOML that tm writes. checks/package gives that to a real parser.
fn parse(snippet: &str) -> Value {
    if !snippet.starts_with('[') {
        return serde_json::from_str(snippet).unwrap();
    }
    let (mut config, mut table) = (json!({}), "");
    for line in snippet.lines().filter(|it| !it.is_empty()) {
        let Some((key, value)) = line.split_once(" = ") else {
            table = line.trim_matches(['[', ']']);
            continue;
        };
        let entry = table.split('.').fold(&mut config, |it, key| &mut it[key]);
        entry[key] = serde_json::from_str(value).unwrap();
    }
    config
}

/// As a client would start it: in another folder, with no PATH.
fn command(entry: &Value, elsewhere: &Project) -> Command {
    let words: Vec<String> = match entry["args"].as_array() {
        Some(args) => {
            let words = [&entry["command"]].into_iter().chain(args);
            words.map(|it| it.as_str().unwrap().to_owned()).collect()
        }
        None => serde_json::from_value(entry["command"].clone()).unwrap(),
    };
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]).current_dir(elsewhere.root());
    command.env_clear();
    command
}

fn region(command: &mut Command) -> Value {
    let call = tool_call("region", json!({}));
    result(&mut Mcp::start(command), "tools/call", call)["structuredContent"].take()
}

#[test]
fn every_snippet_starts_the_server_from_another_folder() {
    let (project, elsewhere) = (shop(FOLDER), Project::empty());
    let below = format!("{FOLDER}/tools");
    for (client, file, list) in CLIENTS {
        let flags = ["--tools", "--dry-run", "--env", "staging"];
        let args = [&["-C", &below, "mcp", "--print-config", client], &flags[..]].concat();
        let shown = project.tm(&args).exits(0);
        assert_has(&shown.stderr, &[file]);
        assert!(!shown.stderr.contains("warning"), "{}", shown.stderr);
        let entry = &parse(&shown.stdout)[list]["toolmill-tools"];
        let kind = match client {
            "vscode" => json!("stdio"),
            "opencode" => json!("local"),
            _ => Value::Null,
        };
        assert_eq!(entry["type"], kind);
        assert_eq!(
            region(&mut command(entry, &elsewhere)),
            json!({"region": "us", "dry": true}),
            "{client}"
        );
    }
}

#[test]
fn the_role_is_carried() {
    let (project, elsewhere) = (shop("."), Project::empty());
    let reply = project.json(0, &["mcp", "--print-config", "zed", "--role", "viewer"]);
    let config = parse(reply["snippet"].as_str().unwrap());
    let entry = &config["context_servers"]["toolmill"];
    let mut mcp = Mcp::start(&mut command(entry, &elsewhere));
    assert_eq!(mcp.ok("list_tools", json!({}))["count"], 1);
    assert_eq!(
        mcp.error("cleanup_sandbox", json!({})),
        "Access denied. Admin role required."
    );
}

#[test]
fn an_agents_identity_is_carried() {
    let project = shop(".");
    let mut print = project.command(&["mcp", "--print-config", "cursor"]);
    let printed = toolmill_testkit::Output::of(print.env("TM_AGENT_ID", "clerk"), "").exits(0);
    let entry = &parse(&printed.stdout)["mcpServers"]["toolmill"];
    assert_eq!(entry["env"]["TM_AGENT_ID"], "clerk");
}

#[test]
fn for_a_server_it_has_the_address_and_not_the_token() {
    let (served, elsewhere) = (Served::start(shop(".")), Project::empty());
    for (client, list, env) in [
        ("cursor", "mcpServers", "env"),
        ("codex", "mcp_servers", "env"),
        ("opencode", "mcp", "environment"),
    ] {
        let args = ["mcp", "--tools", "--print-config", client];
        let shown = served.tm(&elsewhere, &args).exits(0);
        assert_has(&shown.stderr, &["in place of <TM_TOKEN>"]);
        let entry = &parse(&shown.stdout)[list]["toolmill-tools"];
        assert_eq!(
            entry[env],
            json!({"TM_SERVER": served.url, "TM_TOKEN": "<TM_TOKEN>"})
        );
        let mut relay = command(entry, &elsewhere);
        relay.env("TM_SERVER", &served.url);
        relay.env("TM_TOKEN", &served.token);
        assert_eq!(region(&mut relay)["region"], "eu");
    }
}

#[test]
fn what_could_not_start_is_refused() {
    let args = ["mcp", "--print-config", "cursor"];
    let shown = Project::empty().tm(&args).exits(2);
    assert_has(&shown.stderr, &["tm init"]);
    assert_eq!(shown.stdout, "");

    let project = shop(".");
    let reply = project.json(2, &[&args[..], &["--env", "stagin"]].concat());
    assert_has(&reply["error"], &["stagin"]);
    let shown = project.tm(&["mcp", "--print-config", "emacs"]).exits(2);
    assert_has(&shown.stderr, &CLIENTS.map(|it| it.0));

    let latin = project.root().join(std::ffi::OsStr::from_bytes(b"caf\xe9"));
    std::fs::create_dir(&latin).unwrap();
    std::fs::write(latin.join("tm.yaml"), "").unwrap();
    let shown = Output::of(project.command(&args).current_dir(latin), "").exits(2);
    assert_has(&shown.stderr, &["is not UTF-8"]);
}

#[test]
fn a_path_that_the_client_would_expand_gets_a_warning() {
    let project = shop("$HOME");
    let told = |client| {
        let args = ["-C", "$HOME", "mcp", "--print-config", client];
        project.tm(&args).exits(0).stderr
    };
    assert_has(&told("gemini-cli"), &["warning", "start of a variable"]);
    assert!(!told("cursor").contains("warning"));
}
