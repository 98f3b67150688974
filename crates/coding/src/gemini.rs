//! Gemini CLI.

use serde_json::{Value, json};
use toolmill_trace::Usage;

use crate::draft::{Draft, TOOL_SECONDS};
use crate::output::{Transcript, count, text};
use crate::{Adapter, inert};

pub(crate) const ADAPTER: Adapter = Adapter {
    provider: "gemini-cli",
    program: "gemini",
    package: "@google/gemini-cli",
    efforts: &["minimal", "low", "medium", "high", "xhigh"],
    compose,
    read,
};

fn compose(draft: &mut Draft<'_>) -> Result<(), String> {
    let brief = draft.brief;
    let mut server = draft.server_entry();
    server["trust"] = true.into();
    server["timeout"] = (TOOL_SECONDS * 1000).into();
    let mut settings = json!({"mcpServers": {"tm": server}});
    if brief.api_key.is_some() {
        settings["security"]["auth"]["selectedType"] = "gemini-api-key".into();
    }
    if let (Some(model), Some(effort)) = (brief.model, brief.effort) {
        let thinking = json!({"thinkingConfig": {"thinkingLevel": effort.to_uppercase()}});
        settings["modelConfigs"]["customOverrides"] = json!([{"match": {"model": model}, "modelConfig": {"generateContentConfig": thinking}}]);
    }
    draft.file("home/.gemini/settings.json", format!("{settings:#}\n"))?;
    draft.file(
        "home/.gemini/GEMINI.md",
        inert::without_mentions(brief.persona),
    )?;
    draft.set("GEMINI_CLI_HOME", Some(draft.path("home")?));
    draft.set("GEMINI_API_KEY", brief.api_key);
    draft.set("GOOGLE_GEMINI_BASE_URL", draft.base_url()?);
    draft.launch.expects_tools = true;
    draft.args(["--skip-trust"]);
    draft.flag("--model", brief.model);
    let prompt = draft.prompt().map(|text| inert::without_mentions(&text));
    if brief.is_headless {
        draft.args(["--output-format=stream-json"]);
        draft.launch.stdin = prompt;
    } else {
        draft.flag("--prompt-interactive", prompt.as_deref());
    }
    draft.users_args()
}

fn read(transcript: &mut Transcript, event: &Value) {
    match text(&event["type"]) {
        "message" if event["role"] == "assistant" => transcript.answer += text(&event["content"]),
        "tool_use" => {
            transcript.answer.clear();
            let call = (
                text(&event["tool_name"]).into(),
                event["parameters"].clone(),
            );
            transcript
                .started
                .insert(text(&event["tool_id"]).into(), call);
        }
        "tool_result" => {
            if let Some((name, args)) = transcript.started.remove(text(&event["tool_id"]))
                && !name.starts_with("mcp_tm_")
            {
                let error = event["error"]["message"].as_str().map(str::to_owned);
                transcript.call(&name, &args, error.map_or(Ok(event["output"].clone()), Err));
            }
        }
        "result" => {
            transcript.error = event["error"]["message"].as_str().map(str::to_owned);
            let tokens = |key| count(&event["stats"][key]);
            transcript.usage = Usage {
                cached_tokens: tokens("cached"),
                ..Usage::new(tokens("input_tokens"), tokens("output_tokens"))
            };
        }
        _ => {}
    }
}
