//! Codex.

use serde_json::{Value, json};
use toolmill_trace::Usage;
use toolmill_workspace::json::text;

use crate::Adapter;
use crate::builder::{LONGEST_ARGUMENT, LaunchBuilder, TOOL_SECONDS};
use crate::output::{Transcript, count};

pub(crate) const ADAPTER: Adapter = Adapter {
    program: "codex",
    package: "@openai/codex",
    efforts: &["low", "medium", "high", "xhigh", "max", "ultra"],
    settings: "CODEX_* OPENAI_*",
    logins: |_, _| "CODEX_API_KEY CODEX_ACCESS_TOKEN OPENAI_API_KEY".to_owned(),
    compose,
    read,
};

const PERSONA_KEY: &str = "developer_instructions";

/// Passes every setting by `-c`. A profile must lie in the user's folder, and another folder loses a
/// login that is kept in the system's keyring.
fn compose(builder: &mut LaunchBuilder<'_>) -> Result<(), String> {
    let request = builder.request;
    builder.set("CODEX_HOME", builder.account_folder()?);
    if request.is_headless {
        builder.args(["exec", "--json", "--skip-git-repo-check", "--ephemeral"]);
    } else {
        // A shared server would outlive the session, and has other variables.
        builder.args(["--no-daemon"]);
    }
    builder.flag("--model", request.model);
    let mut server = builder.server_entry();
    server["enabled"] = true.into();
    server["required"] = true.into();
    server["default_tools_approval_mode"] = "approve".into();
    server["tool_timeout_sec"] = TOOL_SECONDS.into();
    configure(builder, "mcp_servers.tm", &server);
    if let Some(effort) = request.effort {
        configure(builder, "model_reasoning_effort", &effort.into());
    }
    if request.base_url.is_some() || request.api_key.is_some() {
        let base_url = request.base_url.unwrap_or("https://api.openai.com/v1");
        let mut provider = json!({"name": "tm", "base_url": base_url, "wire_api": "responses"});
        if request.api_key.is_some() {
            provider["env_key"] = "CODEX_API_KEY".into();
            builder.set("CODEX_API_KEY", request.api_key);
        }
        configure(builder, "model_providers.tm", &provider);
        configure(builder, "model_provider", &"tm".into());
    }
    let mut prompt = builder.prompt();
    let persona = Value::from(request.persona);
    if request.is_headless && toml(&persona).len() + PERSONA_KEY.len() >= LONGEST_ARGUMENT {
        // The only file that Codex takes would replace its own prompt.
        let persona = request.persona;
        let message = prompt.unwrap_or_default();
        prompt = Some(format!(
            "<instructions>\n{persona}\n</instructions>\n\n{message}"
        ));
    } else if !request.persona.is_empty() {
        configure(builder, PERSONA_KEY, &persona);
    }
    builder.users_args()?;
    match prompt {
        prompt if request.is_headless => builder.launch.stdin = prompt,
        Some(prompt) => builder.args(["--", &prompt]),
        None => {}
    }
    Ok(())
}

fn configure(builder: &mut LaunchBuilder<'_>, key: &str, value: &Value) {
    builder.args(["-c", &format!("{key}={}", toml(value))]);
}

/// `value` on one line. TOML's strings are JSON's, except that DEL must be escaped.
fn toml(value: &Value) -> String {
    match value {
        Value::Object(map) => {
            let entry =
                |(key, value): (&String, _)| format!("{} = {}", toml(&json!(key)), toml(value));
            let entries: Vec<_> = map.iter().map(entry).collect();
            format!("{{{}}}", entries.join(", "))
        }
        other => other.to_string().replace('\u{7f}', "\\u007f"),
    }
}

fn read(transcript: &mut Transcript, event: &Value) {
    match text(&event["type"]) {
        "item.completed" => read_item(transcript, &event["item"]),
        "error" => transcript.error = Some(text(&event["message"]).to_owned()),
        "turn.failed" => transcript.error = Some(text(&event["error"]["message"]).to_owned()),
        "turn.completed" => {
            // Errors before this were retried.
            transcript.error = None;
            let tokens = |key| count(&event["usage"][key]);
            transcript.usage += Usage {
                cached_tokens: tokens("cached_input_tokens"),
                cache_write_tokens: tokens("cache_write_input_tokens"),
                thinking_tokens: tokens("reasoning_output_tokens"),
                ..Usage::new(tokens("input_tokens"), tokens("output_tokens"))
            };
        }
        _ => {}
    }
}

fn read_item(transcript: &mut Transcript, item: &Value) {
    let error = item["error"]["message"].as_str();
    let outcome = |result: Value| match item["status"].as_str() {
        Some("failed" | "declined") => Err(error.map_or_else(|| result.to_string(), str::to_owned)),
        _ => Ok(result),
    };
    match text(&item["type"]) {
        "agent_message" => transcript.answer = text(&item["text"]).to_owned(),
        // An error of the tool itself comes as a result.
        "mcp_tool_call" if item["server"] == "tm" => {
            if let Some(error) = error {
                transcript.withheld = Some((text(&item["tool"]).to_owned(), error.to_owned()));
            }
        }
        "mcp_tool_call" => {
            let name = format!("{}__{}", text(&item["server"]), text(&item["tool"]));
            transcript.call(&name, &item["arguments"], outcome(item["result"].clone()));
        }
        "command_execution" => {
            let result =
                json!({"exitCode": item["exit_code"], "output": item["aggregated_output"]});
            let args = json!({"command": item["command"]});
            transcript.call("shell", &args, outcome(result));
        }
        "file_change" => {
            let args = json!({"changes": item["changes"]});
            transcript.call("apply_patch", &args, outcome(item["status"].clone()));
        }
        "web_search" => {
            let args = json!({"query": item["query"]});
            transcript.call("web_search", &args, Ok(Value::Null));
        }
        _ => {}
    }
}
