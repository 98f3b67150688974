//! Gemini CLI.

mod home;

use std::path::PathBuf;

use serde_json::{Value, json};
use toolmill_trace::Usage;
use toolmill_workspace::json::{entries, text};

pub(crate) use self::home::Home;
use crate::builder::{LaunchBuilder, TOOL_SECONDS};
use crate::output::{Transcript, count};
use crate::{Adapter, escape};

pub(crate) const ADAPTER: Adapter = Adapter {
    program: "gemini",
    package: "@google/gemini-cli",
    efforts: &["minimal", "low", "medium", "high", "xhigh"],
    settings: "GEMINI_* GOOGLE_GEMINI_* GOOGLE_GENAI_* GOOGLE_VERTEX_* GOOGLE_CLOUD_*",
    logins: |_, _| {
        "GEMINI_API_KEY GOOGLE_API_KEY GOOGLE_APPLICATION_CREDENTIALS GOOGLE_CLOUD_ACCESS_TOKEN"
            .to_owned()
    },
    compose,
    read,
};

fn compose(builder: &mut LaunchBuilder<'_>) -> Result<(), String> {
    let request = builder.request;
    let mut server = builder.server_entry();
    server["trust"] = true.into();
    server["timeout"] = (TOOL_SECONDS * 1000).into();
    let mut settings = json!({"mcpServers": {"tm": server}});
    if request.api_key.is_some() {
        settings["security"]["auth"]["selectedType"] = "gemini-api-key".into();
    }
    if let Some(effort) = request.effort {
        settings["modelConfigs"]["customOverrides"] = effort_overrides(effort);
    }
    builder.file(home::SETTINGS, format!("{settings:#}\n"))?;
    let persona = escape::without_mentions(request.persona, escape::is_in_word);
    builder.file(home::PERSONA, persona)?;
    builder.launch.gemini_home = Some(Home {
        users: users_home(builder)?,
        workspace: request.home.to_owned(),
    });
    builder.set("GEMINI_CLI_HOME", Some(builder.path(home::HOME)?));
    builder.set("GEMINI_API_KEY", request.api_key);
    builder.set("GOOGLE_GEMINI_BASE_URL", request.base_url);
    // It starts no MCP server in a folder that is not trusted.
    builder.args(["--skip-trust"]);
    builder.flag("--model", request.model);
    let prompt = builder.prompt();
    let prompt = prompt.map(|text| escape::without_mentions(&text, |_| false));
    if request.is_headless {
        builder.args(["--output-format=stream-json"]);
        builder.launch.stdin = prompt;
    } else {
        builder.flag("--prompt-interactive", prompt.as_deref());
    }
    builder.users_args()
}

/// Where it would look for `.gemini` without us.
fn users_home(builder: &LaunchBuilder<'_>) -> Result<PathBuf, String> {
    let account = builder.account_folder()?.map(PathBuf::from);
    account
        .or_else(|| builder.folder_in("GEMINI_CLI_HOME"))
        .or_else(|| builder.folder_in("HOME"))
        .ok_or_else(|| "Gemini CLI's login cannot be found. Set HOME.".to_owned())
}

/// Returns the settings for an effort. Every chat model's settings extend `chat-base`, so they also
/// hold when the CLI picks the model.
fn effort_overrides(effort: &str) -> Value {
    let budget = match effort {
        "minimal" => 512,
        "low" => 1024,
        "medium" => 8192,
        _ => 24576,
    };
    let set = |family: &str, thinking: Value| {
        let config = json!({"generateContentConfig": {"thinkingConfig": thinking}});
        json!({"match": {"model": family}, "modelConfig": config})
    };
    let by_level = json!({"thinkingLevel": effort.to_uppercase()});
    let by_budget = json!({"thinkingLevel": null, "thinkingBudget": budget});
    json!([set("chat-base", by_level), set("chat-base-2.5", by_budget)])
}

fn read(transcript: &mut Transcript, event: &Value) {
    match text(&event["type"]) {
        "message" if event["role"] == "assistant" => transcript.answer += text(&event["content"]),
        "tool_use" => {
            // What it said before a call is not its answer.
            transcript.answer.clear();
            transcript.start_call(&event["tool_id"], &event["tool_name"], &event["parameters"]);
        }
        "tool_result" => read_tool_result(transcript, event),
        "error" if event["severity"] == "error" => {
            transcript.error = Some(text(&event["message"]).to_owned());
        }
        "result" => {
            if event["status"] == "success" {
                transcript.error = None;
            } else if event["error"].is_object() || transcript.error.is_none() {
                transcript.error = Some(text(&event["error"]["message"]).to_owned());
            }
            read_stats(transcript, &event["stats"]);
        }
        _ => {}
    }
}

fn read_tool_result(transcript: &mut Transcript, event: &Value) {
    let Some((name, args)) = transcript.started.remove(text(&event["tool_id"])) else {
        return;
    };
    let error = || text(&event["error"]["message"]).to_owned();
    match name.strip_prefix("mcp_tm_") {
        Some(tool) if event["error"]["type"] == "policy_violation" => {
            transcript.withheld = Some((tool.to_owned(), error()));
        }
        // A tool that it does not know never reaches our server.
        Some(_) if event["error"]["type"] != "tool_not_registered" => {}
        _ if event["status"] == "error" => transcript.call(&name, &args, Err(error())),
        _ => transcript.call(&name, &args, Ok(event["output"].clone())),
    }
}

fn read_stats(transcript: &mut Transcript, stats: &Value) {
    let prompt = count(&stats["input_tokens"]);
    let visible = count(&stats["output_tokens"]);
    // Thinking shows only in the total.
    let total = count(&stats["total_tokens"]);
    let completion = total.saturating_sub(prompt).max(visible);
    transcript.usage = Usage {
        cached_tokens: count(&stats["cached"]),
        thinking_tokens: completion - visible,
        ..Usage::new(prompt, completion)
    };
    let busiest = entries(&stats["models"]).max_by_key(|(_, used)| count(&used["total_tokens"]));
    transcript.model = busiest.map(|(name, _)| name.clone());
}
