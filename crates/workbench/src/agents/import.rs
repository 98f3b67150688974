//! An agent file, ours or one of `.claude/agents`, as a saved agent.

use std::path::Path;

use serde_json::{Map, Value, json};
use toolmill_api::agent_changes::{ImportAgent, ImportedAgent};
use toolmill_api::agents::{AgentsSave, Dropped, SavedAgent};
use toolmill_api::{Error, Operation, OrText, Result, non_blank};
use toolmill_runtime::RequestContext;
use toolmill_store::AgentKind;
use toolmill_text::{human_bytes, plain_text};
use toolmill_workspace::{LoadError, is_agent_key, matches_tool, split_front_matter};

use super::change::Agents;
use super::export::LITERAL_BRACES;
use crate::handler::{Handler, admit};

/// Keys of front matter that are fields of `agents_save` under another name.
const FIELDS: [(&str, &str); 14] = [
    ("name", "name"),
    ("description", "description"),
    ("role", "role"),
    ("preset", "modelPresetKey"),
    ("provider", "provider"),
    ("model", "model"),
    ("reasoning_effort", "reasoningEffort"),
    ("effort", "reasoningEffort"),
    ("account", "accountProfileId"),
    ("tools", "toolNames"),
    ("skills", "skillIds"),
    ("max_turns", "maxTurns"),
    ("maxTurns", "maxTurns"),
    ("color", "customColor"),
];

const COLORS: [(&str, &str); 8] = [
    ("red", "#dc2626"),
    ("blue", "#2563eb"),
    ("green", "#16a34a"),
    ("yellow", "#eab308"),
    ("purple", "#9333ea"),
    ("orange", "#ea580c"),
    ("pink", "#db2777"),
    ("cyan", "#0891b2"),
];

/// An agent file as the arguments of `agents_save`, with what could not be carried over.
#[derive(Default)]
struct Translation {
    fields: Map<String, Value>,
    not_carried: Vec<Dropped>,
}

impl Translation {
    fn leave(&mut self, field: &str, value: Value, reason: &str) {
        self.not_carried.push(Dropped::new(field, value, reason));
    }

    fn set(&mut self, field: &str, value: impl Into<Value>) {
        self.fields.insert(field.to_owned(), value.into());
    }

    fn carry(&mut self, key: &str, value: Value, has_provider: bool) {
        let word = value.as_str().unwrap_or_default();
        let (field, value) = match (key, FIELDS.iter().find(|(known, _)| *known == key)) {
            ("model", _) if word == "inherit" => return,
            ("model", _) if !has_provider && is_claude_model(word) => {
                let reason = "It names a model of Claude Code, and no provider. The agent uses the default preset; set another with `tm agents save`.";
                return self.leave(key, value, reason);
            }
            ("memory", _) => ("alwaysMemorize", json!(value != false)),
            ("color", _) => {
                let named = COLORS.iter().find(|(name, _)| *name == word);
                ("customColor", named.map_or(value, |(_, code)| json!(code)))
            }
            ("name" | "description" | "model", Some((_, field))) if !value.is_string() => {
                (*field, json!(plain_text(&value)))
            }
            (_, Some((_, field))) => (*field, value),
            // Only the key is reported: servers and hooks may hold credentials.
            (_, None) => return self.leave(key, Value::Null, "A stored agent has no such field."),
        };
        self.set(field, value);
    }

    /// Takes out `forbidden` tools. Our lists only allow, so a pattern that matches one goes whole.
    fn forbid(&mut self, forbidden: &[String]) {
        let Some(allowed) = names_in(self.fields.get("toolNames")) else {
            return;
        };
        let overlaps = |a: &str, b: &str| matches_tool(a, b) || matches_tool(b, a);
        let is_forbidden = |tool: &String| forbidden.iter().any(|other| overlaps(other, tool));
        let (gone, kept): (Vec<_>, Vec<_>) = allowed.into_iter().partition(is_forbidden);
        self.set("toolNames", kept);
        for tool in gone {
            self.leave("tools", tool.into(), "`disallowedTools` forbids it.");
        }
    }
}

/// The items of a list, or of a text with commas.
fn names_in(value: Option<&Value>) -> Option<Vec<String>> {
    let names = match value? {
        Value::Array(items) => {
            let names = items.iter().filter_map(Value::as_str);
            OrText::Value(names.map(str::to_owned).collect())
        }
        text => OrText::Text(text.as_str()?.to_owned()),
    };
    Some(names.items())
}

fn is_claude_model(name: &str) -> bool {
    matches!(name, "sonnet" | "opus" | "haiku") || name.starts_with("claude-")
}

fn translate(path: &str, stem: &str, text: &str) -> Result<Translation> {
    let (front, body) = split_front_matter(path, text).map_err(LoadError::from)?;
    let front = match front {
        Value::Object(front) => front,
        Value::Null if !body.is_empty() => Map::new(),
        _ => {
            return Err(Error::Refused(format!(
                "{path} is not an agent file. Give one with `key: value` lines between two lines of ---, then the prompt."
            )));
        }
    };
    let mut translation = Translation::default();
    translation.set("name", stem);
    let has = |key: &str| front.get(key).is_some_and(|value| !value.is_null());
    let has_provider = has("provider") || has("preset");
    for (key, value) in &front {
        if !value.is_null() && !matches!(key.as_str(), "disallowedTools" | "$schema") {
            translation.carry(key, value.clone(), has_provider);
        }
    }
    translation.forbid(&names_in(front.get("disallowedTools")).unwrap_or_default());
    let is_claudes = path.replace('\\', "/").contains(".claude/");
    if is_claudes && !has("tools") {
        let reason = "No `tools` means all of them in Claude Code, and none here. Grant some with `tm agents save`.";
        translation.leave("tools", Value::Null, reason);
    }
    if !is_claudes && body.replace(LITERAL_BRACES, "").contains("{{") {
        let reason = "A stored prompt is not expanded, so its placeholders stay as text.";
        translation.leave("templating", Value::Null, reason);
    }
    translation.set("customSystemPrompt", body.replace(LITERAL_BRACES, "{{"));
    translation.set("reason", format!("imported from {stem}.md"));
    Ok(translation)
}

/// Imports under the file's stem if that key is free, so it never replaces or hides an agent.
impl Handler for ImportAgent {
    async fn handle(self, cx: &RequestContext) -> Result<ImportedAgent> {
        let path = &self.file;
        let text = &self.text;
        let most = cx.settings().limits.file_size;
        if text.len() as u64 > most {
            return Err(Error::Refused(format!(
                "{path} is larger than {}. Make it smaller, or raise `limits.file_size` in tm.yaml.",
                human_bytes(most)
            )));
        }
        let stem = Path::new(path).file_stem().unwrap_or_default();
        let stem = stem.to_string_lossy();
        let mut translation = translate(path, &stem, text)?;
        let fields = std::mem::take(&mut translation.fields);
        let mut save: AgentsSave = admit(cx, AgentsSave::endpoint().parameters(), fields)
            .map_err(|error| Error::Refused(format!("{path}: {error}")))?;
        let change = cx.change(|store| {
            if let Some(key) = non_blank(&save.fields.model_preset_key)
                && let Err(Error::Refused(reason)) = cx.preset(store, key)
            {
                translation.leave("preset", key.into(), &reason);
                save.fields.model_preset_key = None;
            }
            let agents = Agents::new(cx, store);
            let key = if is_agent_key(&stem) && !agents.is_taken(&stem)? {
                stem.to_string()
            } else {
                agents.free_key(&stem)?
            };
            let draft = agents.draft(&save.fields)?;
            agents.create(&key, AgentKind::Saved, draft, non_blank(&save.reason))
        })?;
        Ok(ImportedAgent {
            file: self.file,
            saved: SavedAgent {
                created: true,
                change,
            },
            not_carried: translation.not_carried,
        })
    }
}
