//! Claude Code, written from its documentation.

use serde_json::Value;
use toolmill_trace::Usage;
use toolmill_workspace::json::{entries, list, text};

use crate::builder::{LaunchBuilder, TOOL_SECONDS};
use crate::inherited::IsSet;
use crate::output::{Transcript, count, sum};
use crate::{Adapter, LaunchRequest, escape};

pub(crate) const ADAPTER: Adapter = Adapter {
    program: "claude",
    package: "@anthropic-ai/claude-code",
    efforts: &["low", "medium", "high", "xhigh", "max", "ultracode"],
    settings: "CLAUDE_* ANTHROPIC_* DISABLE_*",
    logins,
    compose,
    read,
};

/// Names its login variables. A cloud's go only to a CLI that was told to find its model there.
fn logins(_: &LaunchRequest<'_>, is_set: IsSet<'_>) -> String {
    let mut names = "ANTHROPIC_API_KEY ANTHROPIC_AUTH_TOKEN ANTHROPIC_CUSTOM_HEADERS \
        CLAUDE_CODE_OAUTH_TOKEN CLAUDE_CODE_CLIENT_KEY_PASSPHRASE"
        .to_owned();
    for (switch, needed) in [
        ("CLAUDE_CODE_USE_BEDROCK", " AWS_*"),
        (
            "CLAUDE_CODE_USE_VERTEX",
            " CLOUD_ML_REGION VERTEX_REGION_* GCLOUD_PROJECT GOOGLE_CLOUD_PROJECT GOOGLE_APPLICATION_CREDENTIALS",
        ),
        (
            "CLAUDE_CODE_USE_FOUNDRY",
            " ANTHROPIC_FOUNDRY_API_KEY AZURE_CLIENT_ID AZURE_CLIENT_SECRET AZURE_TENANT_ID",
        ),
    ] {
        names.extend(is_set(switch).then_some(needed));
    }
    names
}

const OUR_PREFIX: &str = "mcp__tm__";

fn compose(builder: &mut LaunchBuilder<'_>) -> Result<(), String> {
    let request = builder.request;
    builder.set("CLAUDE_CONFIG_DIR", builder.account_folder()?);
    builder.set("ANTHROPIC_BASE_URL", request.base_url);
    builder.set("ANTHROPIC_API_KEY", request.api_key);
    builder.set("MCP_TOOL_TIMEOUT", Some((TOOL_SECONDS * 1000).to_string()));
    if request.is_headless {
        builder.args(["--print", "--output-format=stream-json", "--verbose"]);
    }
    builder.flag("--model", request.model);
    builder.flag("--effort", request.effort);
    if !request.persona.is_empty() {
        let persona = builder.file("persona.md", request.persona)?;
        builder.flag("--append-system-prompt-file", Some(&persona));
    }
    let servers = builder.file("mcp.json", builder.mcp_config())?;
    builder.flag("--mcp-config", Some(&servers));
    builder.flag("--allowedTools", Some("mcp__tm"));
    builder.users_args()?;
    let prompt = builder.prompt();
    match prompt.map(|text| escape::without_mentions(&text, escape::is_in_word)) {
        prompt if request.is_headless => builder.launch.stdin = prompt,
        Some(prompt) => builder.args(["--", &escape::never_one_word(prompt)]),
        None => {}
    }
    Ok(())
}

fn read(transcript: &mut Transcript, event: &Value) {
    match text(&event["type"]) {
        "system" if event["subtype"] == "init" => {
            transcript.model = event["model"].as_str().map(str::to_owned);
        }
        "assistant" | "user" => {
            for block in list(&event["message"]["content"]) {
                read_block(transcript, block);
            }
        }
        "result" => read_result(transcript, event),
        _ => {}
    }
}

fn read_block(transcript: &mut Transcript, block: &Value) {
    let name = text(&block["name"]);
    if block["type"] == "tool_use" && !name.starts_with(OUR_PREFIX) {
        transcript.start_call(&block["id"], &block["name"], &block["input"]);
    } else if let Some((name, args)) = transcript.started.remove(text(&block["tool_use_id"])) {
        let content = &block["content"];
        let result = match content.as_str() {
            _ if block["is_error"] != true => Ok(content.clone()),
            Some(error) => Err(error.to_owned()),
            None => Err(content.to_string()),
        };
        transcript.call(&name, &args, result);
    }
}

fn read_result(transcript: &mut Transcript, event: &Value) {
    transcript.answer = text(&event["result"]).to_owned();
    if event["is_error"] == true || event["subtype"] != "success" {
        let reasons = [&event["result"], &event["errors"][0], &event["subtype"]].map(text);
        let reason = reasons.into_iter().find(|reason| !reason.is_empty());
        transcript.error = Some(reason.unwrap_or_default().to_owned());
    }
    let denials = list(&event["permission_denials"]).iter();
    transcript.withheld = denials
        .filter_map(|denial| text(&denial["tool_name"]).strip_prefix(OUR_PREFIX))
        .map(|tool| (tool.to_owned(), "permission was denied".to_owned()))
        .next();
    transcript.cost = event["total_cost_usd"].as_f64();
    // `usage` leaves out subagents, and `modelUsage` has them.
    let mut usage = Usage::default();
    for (_, used) in entries(&event["modelUsage"]) {
        let keys = [
            "inputTokens",
            "cacheReadInputTokens",
            "cacheCreationInputTokens",
            "outputTokens",
        ];
        usage += usage_of(keys.map(|key| &used[key]));
    }
    if usage.total_tokens == 0 {
        let keys = [
            "input_tokens",
            "cache_read_input_tokens",
            "cache_creation_input_tokens",
            "output_tokens",
        ];
        usage = usage_of(keys.map(|key| &event["usage"][key]));
    }
    transcript.usage = usage;
}

fn usage_of([input, read, written, output]: [&Value; 4]) -> Usage {
    Usage {
        cached_tokens: count(read),
        cache_write_tokens: count(written),
        ..Usage::new(sum([input, read, written]), count(output))
    }
}
