//! `tm mcp --print-config`: the settings with which an MCP client starts this server.

use std::path::Path;

use clap::ValueEnum;
use serde_json::{Map, Value, json};
use toolmill_workbench::{Caller, Error, Reply, Result};

use super::Desk;
use super::arguments::{Client, Mcp, Role};
use super::output::{Shown, tell, warn};

struct Launch {
    name: &'static str,
    command: String,
    args: Vec<String>,
    env: Map<String, Value>,
}

pub fn print(desk: &Desk, options: &Mcp, client: Client) -> Result<Shown> {
    let launch = launch(desk, options)?;
    for text in launch.args.iter().chain([&launch.command]) {
        if let Some(mark) = variable_marks(client).iter().find(|it| text.contains(*it)) {
            warn(&format!(
                "This client may read `{mark}` in {text} as the start of a variable. If the server does not start, use a path without it."
            ));
        }
    }
    let (snippet, place) = (snippet(client, &launch), place(client));
    if !desk.json {
        tell(&format!("Merge this into {place}."));
    }
    for (name, _) in launch.env.iter().filter(|(it, value)| **value == blank(it)) {
        tell(&format!("Put the value of {name} in place of <{name}>."));
    }
    let fields = json!({"snippet": snippet, "place": place, "command": launch.command, "args": launch.args, "env": launch.env});
    Ok(Shown::data(Reply::success(fields), snippet))
}

fn launch(desk: &Desk, options: &Mcp) -> Result<Launch> {
    let program = std::env::current_exe().map_err(|error| {
        Error::Failed(format!(
            "tm cannot find its own file: {error}. Check that /proc is mounted."
        ))
    })?;
    let (mut args, mut env) = (Vec::new(), Map::new());
    if desk.remote.is_some() {
        // An address with a password in it is a secret too.
        let address = std::env::var("TM_SERVER").ok();
        let address = address.filter(|it| !it.contains('@')).map(Value::from);
        env.insert("TM_SERVER".into(), address.unwrap_or(blank("TM_SERVER")));
        env.insert("TM_TOKEN".into(), blank("TM_TOKEN"));
    } else {
        if desk.bench.is_store_shared() {
            env.insert("TM_DATABASE_URL".into(), blank("TM_DATABASE_URL"));
        }
        // Without the agent's name, an agent's client would act as a person.
        for name in Caller::AGENT_VARIABLES.into_iter().chain(["TM_CACHE_DIR"]) {
            let value = std::env::var(name).ok().filter(|it| !it.is_empty());
            env.extend(value.map(|it| (name.to_owned(), it.into())));
        }
        if let Ok(root) = desk.root() {
            args.extend(["-C".to_owned(), text_of(root)?]);
        }
        args.extend(desk.environment.iter().map(|it| format!("--env={it}")));
    }
    args.push("mcp".to_owned());
    args.extend(options.tools.then(|| "--tools".to_owned()));
    args.extend(options.dry_run.then(|| "--dry-run".to_owned()));
    if !matches!(options.role, Role::Admin) {
        let role = options.role.to_possible_value();
        args.extend(role.map(|it| format!("--role={}", it.get_name())));
    }
    Ok(Launch {
        name: match options.tools {
            true => "toolmill-tools",
            false => "toolmill",
        },
        command: text_of(&program)?,
        args,
        env,
    })
}

/// Stands for a secret, which tm never prints.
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
    let Launch {
        name,
        command,
        args,
        env,
    } = launch;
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
    if !env.is_empty() {
        entry[env_key] = env.clone().into();
    }
    format!("{:#}\n", json!({list: {*name: entry}}))
}

fn toml(launch: &Launch) -> String {
    let table = format!("mcp_servers.{}", launch.name);
    let (command, args) = (json!(launch.command), json!(launch.args));
    let mut text = format!("[{table}]\ncommand = {command}\nargs = {args}\n");
    if !launch.env.is_empty() {
        text += &format!("\n[{table}.env]\n");
        text.extend((launch.env.iter()).map(|(name, value)| format!("{name} = {value}\n")));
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
