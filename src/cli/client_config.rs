//! `tm mcp --print-config`: the settings with which an MCP client starts this server.

use std::path::Path;

use serde_json::{Map, Value, json};
use toolmill_api::{Caller, Error, Reply, Result, Role};

use super::CommandContext;
use super::arguments::{Client, Mcp};
use super::output::{Output, tell, warn};
use super::style::{cell, when};

/// How a client starts this server.
struct Launch {
    name: String,
    command: String,
    args: Vec<String>,
    env: Map<String, Value>,
}

pub fn print(cmd: &CommandContext, options: &Mcp, client: Client) -> Result<Output> {
    let launch = launch(cmd, options)?;
    let marks = variable_marks(client);
    for text in launch.args.iter().chain([&launch.command]) {
        if let Some(mark) = marks.iter().find(|mark| text.contains(*mark)) {
            warn(&format!(
                "This client may read `{mark}` in {text} as the start of a variable. If the server does not start, use a path without it."
            ));
        }
    }
    let snippet = snippet(client, &launch);
    let place = place(client);
    if !cmd.json {
        tell(&format!("Merge this into {place}."));
    }
    for (name, value) in &launch.env {
        if *value == blank(name) {
            tell(&format!("Put the value of {name} in place of <{name}>."));
        }
    }
    let fields = json!({"snippet": snippet, "place": place, "command": launch.command, "args": launch.args, "env": launch.env});
    Ok(Output::data(Reply::success(fields), snippet))
}

fn launch(cmd: &CommandContext, options: &Mcp) -> Result<Launch> {
    let program = std::env::current_exe().map_err(|error| {
        Error::Failed(format!(
            "tm cannot find its own file: {error}. Check that /proc is mounted."
        ))
    })?;
    let mut args = Vec::new();
    let mut env = Map::new();
    if cmd.remote.is_some() {
        // An address with a password in it is a secret too.
        let address = std::env::var("TM_SERVER").ok();
        let address = address.filter(|url| !url.contains('@')).map(Value::from);
        env.insert("TM_SERVER".into(), address.unwrap_or(blank("TM_SERVER")));
        env.insert("TM_TOKEN".into(), blank("TM_TOKEN"));
    } else {
        if cmd.runtime.storage.is_shared() {
            env.insert("TM_DATABASE_URL".into(), blank("TM_DATABASE_URL"));
        }
        // Without the agent's name, an agent's client would act as a person.
        for name in Caller::AGENT_VARIABLES.into_iter().chain(["TM_CACHE_DIR"]) {
            let value = std::env::var(name).ok().filter(|value| !value.is_empty());
            env.extend(value.map(|value| (name.to_owned(), value.into())));
        }
        if let Ok(root) = cmd.root() {
            args.extend(["-C".to_owned(), text_of(root)?]);
        }
        let environment = &cmd.runtime.home.environment;
        args.extend(environment.iter().map(|name| format!("--env={name}")));
    }
    args.push("mcp".to_owned());
    args.extend(options.tools.then(|| "--tools".to_owned()));
    args.extend(options.dry_run.then(|| "--dry-run".to_owned()));
    if options.role != Role::Admin {
        args.push(format!("--role={}", cell(options.role)));
    }
    Ok(Launch {
        name: format!("toolmill{}", when(options.tools, "-tools")),
        command: text_of(&program)?,
        args,
        env,
    })
}

/// The placeholder for a secret, which tm never prints.
fn blank(name: &str) -> Value {
    format!("<{name}>").into()
}

fn text_of(path: &Path) -> Result<String> {
    path.to_str().map(str::to_owned).ok_or_else(|| {
        Error::Refused(format!(
            "The path {} is not UTF-8, so a client's settings cannot hold it. Rename it.",
            path.display()
        ))
    })
}

fn snippet(client: Client, launch: &Launch) -> String {
    let Launch { command, args, .. } = launch;
    let plain = json!({"command": command, "args": args});
    let (list, mut entry, env_key) = match client {
        Client::Codex => return toml(launch),
        Client::Opencode => {
            let words: Vec<_> = [command].into_iter().chain(args).collect();
            let entry = json!({"type": "local", "command": words});
            ("mcp", entry, "environment")
        }
        Client::Vscode => {
            let entry = json!({"type": "stdio", "command": command, "args": args});
            ("servers", entry, "env")
        }
        Client::Zed => ("context_servers", plain, "env"),
        Client::ClaudeCode
        | Client::ClaudeDesktop
        | Client::Cursor
        | Client::GeminiCli
        | Client::Windsurf => ("mcpServers", plain, "env"),
    };
    if !launch.env.is_empty() {
        entry[env_key] = launch.env.clone().into();
    }
    format!("{:#}\n", json!({list: {&launch.name: entry}}))
}

fn toml(launch: &Launch) -> String {
    let table = format!("mcp_servers.{}", launch.name);
    let (command, args) = (json!(launch.command), json!(launch.args));
    let mut text = format!("[{table}]\ncommand = {command}\nargs = {args}\n");
    if !launch.env.is_empty() {
        text += &format!("\n[{table}.env]\n");
        for (name, value) in &launch.env {
            text += &format!("{name} = {value}\n");
        }
    }
    // TOML's strings are JSON's, except that DEL must be escaped.
    text.replace('\u{7f}', "\\u007f")
}

fn place(client: Client) -> &'static str {
    match client {
        Client::ClaudeCode => ".mcp.json in your project",
        Client::ClaudeDesktop => {
            "claude_desktop_config.json, which Settings > Developer > Edit Config opens"
        }
        Client::Codex => "~/.codex/config.toml",
        Client::Cursor => ".cursor/mcp.json in your project, or ~/.cursor/mcp.json",
        Client::GeminiCli => ".gemini/settings.json in your project, or ~/.gemini/settings.json",
        Client::Opencode => "opencode.json in your project, or ~/.config/opencode/opencode.json",
        Client::Vscode => ".vscode/mcp.json in your project",
        Client::Windsurf => "~/.codeium/windsurf/mcp_config.json",
        Client::Zed => "~/.config/zed/settings.json",
    }
}

/// What the client expands inside a string, however it is quoted.
fn variable_marks(client: Client) -> &'static [&'static str] {
    match client {
        Client::ClaudeCode | Client::Cursor | Client::Vscode | Client::Windsurf => &["${"],
        Client::GeminiCli => &["$"],
        Client::Opencode => &["{env:", "{file:"],
        Client::ClaudeDesktop | Client::Codex | Client::Zed => &[],
    }
}
