//! Codex.

use serde_json::{Value, json};
use toolmill_trace::Usage;

use crate::draft::{Draft, LONGEST_ARGUMENT, TOOL_SECONDS};
use crate::output::{Transcript, count, text};
use crate::{Adapter, Needs};

pub(crate) const ADAPTER: Adapter = Adapter {
    provider: "codex",
    program: "codex",
    package: "@openai/codex",
    efforts: &["low", "medium", "high", "xhigh", "max", "ultra"],
    needs: Needs {
        settings: "CODEX_* OPENAI_*",
        logins: |_, _| "CODEX_API_KEY CODEX_ACCESS_TOKEN OPENAI_API_KEY".to_owned(),
    },
    compose,
    read,
};

const PERSONA_KEY: &str = "developer_instructions";

/// All goes by `-c`: a profile must lie in the user's folder, and another folder loses a login that
/// is kept in the system's keyring.
fn compose(draft: &mut Draft<'_>) -> Result<(), String> {
    let brief = draft.brief;
    draft.set("CODEX_HOME", draft.account_folder()?);
    if brief.is_headless {
        draft.args(["exec", "--json", "--skip-git-repo-check", "--ephemeral"]);
    } else {
        // A shared server would outlive the session, and has other variables.
        draft.args(["--no-daemon"]);
    }
    draft.flag("--model", brief.model);
    let mut server = draft.server_entry();
    server["enabled"] = true.into();
    server["required"] = true.into();
    server["default_tools_approval_mode"] = "approve".into();
    server["tool_timeout_sec"] = TOOL_SECONDS.into();
    configure(draft, "mcp_servers.tm", &server);
    draft.launch.expects_tools = true;
    if let Some(effort) = brief.effort {
        configure(draft, "model_reasoning_effort", &effort.into());
    }
    if brief.base_url.is_some() || brief.api_key.is_some() {
        let base_url = brief.base_url.unwrap_or("https://api.openai.com/v1");
        let mut provider = json!({"name": "tm", "base_url": base_url, "wire_api": "responses"});
        if brief.api_key.is_some() {
            provider["env_key"] = "CODEX_API_KEY".into();
            draft.set("CODEX_API_KEY", brief.api_key);
        }
        configure(draft, "model_providers.tm", &provider);
        configure(draft, "model_provider", &"tm".into());
    }
    let mut prompt = draft.prompt();
    let persona = Value::from(brief.persona);
    if brief.is_headless && toml(&persona).len() + PERSONA_KEY.len() >= LONGEST_ARGUMENT {
        // The only file that Codex takes would replace its own prompt.
        let (persona, request) = (brief.persona, prompt.unwrap_or_default());
        prompt = Some(format!(
            "<instructions>\n{persona}\n</instructions>\n\n{request}"
        ));
    } else if !brief.persona.is_empty() {
        configure(draft, PERSONA_KEY, &persona);
    }
    draft.users_args()?;
    match prompt {
        prompt if brief.is_headless => draft.launch.stdin = prompt,
        Some(prompt) => draft.args(["--", &prompt]),
        None => {}
    }
    Ok(())
}

fn configure(draft: &mut Draft<'_>, key: &str, value: &Value) {
    draft.args(["-c", &format!("{key}={}", toml(value))]);
}

/// `value` on one line. TOML's strings are JSON's, except that DEL must be escaped.
fn toml(value: &Value) -> String {
    match value {
        Value::Object(map) => {
            let entry =
                |(key, value): (&String, _)| format!("{} = {}", toml(&json!(key)), toml(value));
            format!(
                "{{{}}}",
                map.iter().map(entry).collect::<Vec<_>>().join(", ")
            )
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
            transcript.call(
                "shell",
                &json!({"command": item["command"]}),
                outcome(result),
            );
        }
        "file_change" => {
            let args = json!({"changes": item["changes"]});
            transcript.call("apply_patch", &args, outcome(item["status"].clone()));
        }
        "web_search" => {
            transcript.call(
                "web_search",
                &json!({"query": item["query"]}),
                Ok(Value::Null),
            );
        }
        _ => {}
    }
}
