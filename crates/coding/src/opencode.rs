//! OpenCode.

use serde_json::{Value, json};
use toolmill_trace::Usage;

use crate::Adapter;
use crate::draft::{Draft, TOOL_SECONDS};
use crate::output::{Transcript, count, sum, text};

pub(crate) const ADAPTER: Adapter = Adapter {
    provider: "opencode",
    program: "opencode",
    package: "opencode-ai",
    efforts: &["minimal", "low", "medium", "high", "xhigh", "max"],
    compose,
    read,
};

fn compose(draft: &mut Draft<'_>) -> Result<(), String> {
    let (brief, server) = (draft.brief, draft.brief.server);
    let command: Vec<_> = [&server.command].into_iter().chain(&server.args).collect();
    let config = json!({
        "instructions": [draft.file("persona.md", brief.persona)?],
        "mcp": {"tm": {"type": "local", "command": command, "environment": server.env, "timeout": TOOL_SECONDS * 1000}},
        "permission": {"tm_*": "allow"},
    });
    let config = draft.file("opencode.json", format!("{config:#}\n"))?;
    draft.set("OPENCODE_CONFIG", Some(config));
    draft.set("XDG_DATA_HOME", draft.account_folder()?);
    draft.launch.expects_tools = true;
    if brief.is_headless {
        draft.args(["run", "--format=json"]);
        draft.flag("--variant", brief.effort);
        draft.launch.stdin = draft.prompt();
    } else {
        draft.flag("--prompt", draft.prompt().as_deref());
    }
    draft.flag("--model", brief.model);
    draft.users_args()
}

fn read(transcript: &mut Transcript, event: &Value) {
    let part = &event["part"];
    match text(&event["type"]) {
        "text" => transcript.answer = text(&part["text"]).to_owned(),
        "error" => transcript.error = Some(text(&event["error"]["data"]["message"]).to_owned()),
        "tool_use" if !text(&part["tool"]).starts_with("tm_") => {
            let state = &part["state"];
            let error = state["error"].as_str().map(str::to_owned);
            let result = error.map_or(Ok(state["output"].clone()), Err);
            transcript.call(text(&part["tool"]), &state["input"], result);
        }
        "step_finish" => {
            let (tokens, cache) = (&part["tokens"], &part["tokens"]["cache"]);
            let prompt = sum([&tokens["input"], &cache["read"], &cache["write"]]);
            transcript.usage += Usage {
                cached_tokens: count(&cache["read"]),
                cache_write_tokens: count(&cache["write"]),
                thinking_tokens: count(&tokens["reasoning"]),
                ..Usage::new(prompt, sum([&tokens["output"], &tokens["reasoning"]]))
            };
        }
        _ => {}
    }
}
