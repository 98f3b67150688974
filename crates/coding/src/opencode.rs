//! OpenCode.

use serde_json::{Value, json};
use toolmill_trace::Usage;
use toolmill_workspace::json::text;

use crate::builder::{LaunchBuilder, TOOL_SECONDS};
use crate::inherited::IsSet;
use crate::output::{Transcript, count, sum};
use crate::{Adapter, LaunchRequest, escape, merge};

pub(crate) const ADAPTER: Adapter = Adapter {
    program: "opencode",
    package: "opencode-ai",
    efforts: &["minimal", "low", "medium", "high", "xhigh", "max"],
    settings: "OPENCODE_*",
    logins,
    compose,
    read,
};

/// Names the key of its model's provider. With no model, it picks one by the keys that it finds.
fn logins(request: &LaunchRequest<'_>, _: IsSet<'_>) -> String {
    const KEYS: [(&str, &str); 9] = [
        ("anthropic/", "ANTHROPIC_API_KEY"),
        ("deepseek/", "DEEPSEEK_API_KEY"),
        ("google/", "GEMINI_API_KEY GOOGLE_GENERATIVE_AI_API_KEY"),
        ("groq/", "GROQ_API_KEY"),
        ("mistral/", "MISTRAL_API_KEY"),
        ("openai/", "OPENAI_API_KEY"),
        ("opencode/", "OPENCODE_API_KEY"),
        ("openrouter/", "OPENROUTER_API_KEY"),
        ("xai/", "XAI_API_KEY"),
    ];
    let is_used = |provider: &str| {
        request.base_url.is_none()
            && request
                .model
                .is_none_or(|model| model.starts_with(provider))
    };
    let used = KEYS.iter().filter(|(provider, _)| is_used(provider));
    used.map(|(_, names)| *names).collect::<Vec<_>>().join(" ")
}

/// The variable that carries our settings. Unlike OPENCODE_CONFIG, it wins over the project's files.
const CONFIG: &str = "OPENCODE_CONFIG_CONTENT";
const KEY: &str = "TOOLMILL_PROVIDER_KEY";

fn compose(builder: &mut LaunchBuilder<'_>) -> Result<(), String> {
    let request = builder.request;
    let server = request.server;
    let command: Vec<_> = [&server.command].into_iter().chain(&server.args).collect();
    let mut config = json!({
        "instructions": [builder.file("persona.md", request.persona)?],
        "mcp": {"tm": {
            "type": "local",
            "enabled": true,
            "command": command,
            "environment": server.env,
            "timeout": TOOL_SECONDS * 1000,
        }},
        "permission": {"tm_*": "allow"},
    });
    let model = choose_model(builder, &mut config)?;
    if request.is_headless {
        // Without a title it spends a model call on one, and does not report it.
        builder.args(["run", "--format=json", "--title=Toolmill"]);
        // Otherwise a command that needs permission ends the run with no answer.
        config["experimental"]["continue_loop_on_deny"] = true.into();
        builder.flag("--variant", request.effort);
        builder.launch.stdin = builder.prompt();
    } else {
        // An agent of our own would lose the permissions that the user gave to these.
        for agent in ["build", "plan"] {
            for (key, value) in [("model", model.as_deref()), ("variant", request.effort)] {
                if let Some(value) = value {
                    config["agent"][agent][key] = value.into();
                }
            }
        }
        if model.is_some() && request.effort.is_some() {
            forget_last_effort(builder)?;
        }
        // The space closes the file picker that a last word with `@` opens.
        let prompt = builder.prompt().map(escape::never_one_word);
        builder.flag("--prompt", prompt.map(|text| text + " ").as_deref());
    }
    builder.flag("--model", model.as_deref());
    set_config(builder, config)?;
    builder.set("XDG_DATA_HOME", builder.account_folder()?);
    // It believes this variable rather than its working folder.
    builder.set("PWD", request.home.to_str());
    builder.users_args()
}

/// Gives the CLI a fresh state with only the user's display settings, since its terminal interface
/// prefers the effort that they last picked.
fn forget_last_effort(builder: &mut LaunchBuilder<'_>) -> Result<(), String> {
    let usual = || Some(builder.folder_in("HOME")?.join(".local/state"));
    if let Some(state) = builder.folder_in("XDG_STATE_HOME").or_else(usual) {
        let display = state.join("opencode/kv.json");
        let link = "state/opencode/kv.json".to_owned();
        builder.launch.links.insert(link, display);
    }
    builder.set("XDG_STATE_HOME", Some(builder.path("state")?));
    Ok(())
}

/// Gives the model as `provider/model`, and sets that provider up if tm.yaml has a URL or a key.
fn choose_model(
    builder: &mut LaunchBuilder<'_>,
    config: &mut Value,
) -> Result<Option<String>, String> {
    let request = builder.request;
    let name = &request.provider.name;
    let model = match (request.base_url, request.model) {
        (Some(url), Some(model)) => {
            let variant = |effort: &&str| (effort.to_string(), json!({"reasoningEffort": effort}));
            let variants: Value = ADAPTER.efforts.iter().map(variant).collect();
            config["provider"]["tm"] = json!({
                "npm": "@ai-sdk/openai-compatible",
                "options": {"baseURL": url},
                "models": {model: {"reasoning": true, "variants": variants}},
            });
            format!("tm/{model}")
        }
        (None, Some(model)) => model.to_owned(),
        (None, None) if request.api_key.is_none() => return Ok(None),
        (_, None) => {
            return Err(format!(
                "The provider '{name}' has a `base_url` or an `api_key`, so it needs a model. Set the agent's `model`."
            ));
        }
    };
    let (provider, _) = model.split_once('/').ok_or_else(|| {
        format!("The provider '{name}' needs the model '{model}' as provider/model. `opencode models` lists them.")
    })?;
    if request.api_key.is_some() {
        config["provider"][provider]["options"]["apiKey"] = format!("{{env:{KEY}}}").into();
        builder.set(KEY, request.api_key);
    }
    Ok(Some(model))
}

/// Adds `ours` to the configuration that tm.yaml or the agent has in the same variable.
fn set_config(builder: &mut LaunchBuilder<'_>, ours: Value) -> Result<(), String> {
    let theirs = builder.launch.env.get(CONFIG).map_or("{}", String::as_str);
    let mut config = Value::Object(
        serde_json::from_str(theirs)
            .map_err(|error| format!("{CONFIG} is not a JSON object: {error}. Correct it."))?,
    );
    if let Some(servers) = config.get_mut("mcp").and_then(Value::as_object_mut) {
        servers.remove("tm");
    }
    merge(&mut config, ours);
    builder.set(CONFIG, Some(config.to_string()));
    Ok(())
}

fn read(transcript: &mut Transcript, event: &Value) {
    let part = &event["part"];
    match text(&event["type"]) {
        // What it said in an earlier step is not its answer.
        "step_start" => transcript.answer.clear(),
        "text" => transcript.answer.extend([text(&part["text"]), "\n"]),
        "error" => {
            let error = &event["error"];
            let message = error["data"]["message"].as_str();
            transcript.error = Some(message.unwrap_or(text(&error["name"])).to_owned());
        }
        "tool_use" if part["tool"] == "invalid" => {
            let attempt = &part["state"]["input"];
            let error = Err(text(&attempt["error"]).to_owned());
            transcript.call(text(&attempt["tool"]), &Value::Null, error);
        }
        "tool_use" => read_call(transcript, text(&part["tool"]), &part["state"]),
        "step_finish" => {
            let (tokens, cache) = (&part["tokens"], &part["tokens"]["cache"]);
            let prompt = sum([&tokens["input"], &cache["read"], &cache["write"]]);
            transcript.usage += Usage {
                cached_tokens: count(&cache["read"]),
                cache_write_tokens: count(&cache["write"]),
                thinking_tokens: count(&tokens["reasoning"]),
                ..Usage::new(prompt, sum([&tokens["output"], &tokens["reasoning"]]))
            };
            // It reports 0 for a model whose price it does not know.
            if let Some(cost) = part["cost"].as_f64().filter(|cost| *cost > 0.0) {
                *transcript.cost.get_or_insert_default() += cost;
            }
        }
        _ => {}
    }
}

fn read_call(transcript: &mut Transcript, name: &str, state: &Value) {
    let error = state["error"].as_str().map(str::to_owned);
    let is_denial = |error: &str| {
        error.starts_with("The user rejected permission")
            || error.starts_with("The user has specified a rule")
    };
    match (name.strip_prefix("tm_"), error) {
        (Some(tool), Some(error)) if is_denial(&error) => {
            transcript.withheld = Some((tool.to_owned(), error));
        }
        (Some(_), _) => {}
        (None, Some(error)) => transcript.call(name, &state["input"], Err(error)),
        (None, None) => transcript.call(name, &state["input"], Ok(state["output"].clone())),
    }
}
