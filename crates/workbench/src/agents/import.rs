//! An agent file, ours or one of `.claude/agents`, as a saved agent.

use serde_json::{Map, Value, json};
use toolmill_text::{human_bytes, plain_text};
use toolmill_workspace::{LoadError, is_agent_key, matches_tool, split_front_matter};

use super::export::LITERAL_BRACES;
use super::patch::Dropped;
use crate::arguments::Arguments;
use crate::reply::merged;
use crate::{Error, Operation, Result, Session, catalogue};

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

#[derive(Default)]
struct Translation {
    fields: Map<String, Value>,
    not_carried: Vec<Dropped>,
}

impl Translation {
    fn leave(&mut self, field: &str, value: Value, reason: &str) {
        let (field, reason) = (field.to_owned(), reason.to_owned());
        self.not_carried.push(Dropped {
            field,
            value,
            reason,
        });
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
        self.fields.insert(field.to_owned(), value);
    }

    /// A list here only allows, so a pattern that would let a forbidden tool in goes whole.
    fn forbid(&mut self, forbidden: &[String]) {
        let Some(allowed) = Arguments(self.fields.clone()).list("toolNames") else {
            return;
        };
        let overlaps = |a: &str, b: &str| matches_tool(a, b) || matches_tool(b, a);
        let (gone, kept): (Vec<_>, Vec<_>) =
            (allowed.into_iter()).partition(|it| forbidden.iter().any(|no| overlaps(no, it)));
        self.fields.insert("toolNames".to_owned(), json!(kept));
        for tool in gone {
            self.leave("tools", tool.into(), "`disallowedTools` forbids it.");
        }
    }
}

fn is_claude_model(name: &str) -> bool {
    matches!(name, "sonnet" | "opus" | "haiku") || name.starts_with("claude-")
}

fn translate(path: &str, stem: &str, text: &str) -> Result<Translation> {
    let (front, body) = split_front_matter(path, text).map_err(LoadError::from)?;
    let front = match front {
        Value::Object(front) => Arguments(front),
        Value::Null if !body.is_empty() => Arguments::default(),
        _ => {
            return Err(Error::Refused(format!(
                "{path} is not an agent file. Give one with `key: value` lines between two lines of ---, then the prompt."
            )));
        }
    };
    let mut translation = Translation::default();
    translation.fields.insert("name".to_owned(), stem.into());
    let has_provider = front.get("provider").or(front.get("preset")).is_some();
    for (key, value) in &front.0 {
        if !value.is_null() && !matches!(key.as_str(), "disallowedTools" | "$schema") {
            translation.carry(key, value.clone(), has_provider);
        }
    }
    translation.forbid(&front.list("disallowedTools").unwrap_or_default());
    let is_claudes = path.replace('\\', "/").contains(".claude/");
    if is_claudes && front.get("tools").is_none() {
        let reason = "No `tools` means all of them in Claude Code, and none here. Grant some with `tm agents save`.";
        translation.leave("tools", Value::Null, reason);
    }
    if !is_claudes && body.replace(LITERAL_BRACES, "").contains("{{") {
        let reason = "A stored prompt is not expanded, so its placeholders stay as text.";
        translation.leave("templating", Value::Null, reason);
    }
    let prompt = body.replace(LITERAL_BRACES, "{{");
    translation
        .fields
        .insert("customSystemPrompt".to_owned(), prompt.into());
    translation.fields.insert(
        "reason".to_owned(),
        format!("imported from {stem}.md").into(),
    );
    Ok(translation)
}

impl Session {
    /// Its key is the file's stem if that is free, so an import never replaces or hides an agent.
    pub fn import_agent(&self, path: &str, text: &str) -> Result<Value> {
        self.caller.allow(Operation::ImportAgent)?;
        let most = self.workspace.settings().limits.file_size;
        if text.len() as u64 > most {
            return Err(Error::Refused(format!(
                "{path} is larger than {}. Make it smaller, or raise `limits.file_size` in tm.yaml.",
                human_bytes(most)
            )));
        }
        let stem = std::path::Path::new(path)
            .file_stem()
            .unwrap_or_default()
            .to_string_lossy();
        let mut translation = translate(path, &stem, text)?;
        let fields = self.without_secrets(std::mem::take(&mut translation.fields));
        let mut args = catalogue::checked("agents_save", fields)
            .map_err(|error| Error::Refused(format!("{path}: {error}")))?;
        let report = self.change(|store| {
            if let Some(key) = args.word("modelPresetKey").map(str::to_owned)
                && let Err(Error::Refused(reason)) = self.preset(store, &key)
            {
                args.0.shift_remove("modelPresetKey");
                translation.leave("preset", key.into(), &reason);
            }
            let key = if is_agent_key(&stem) && !self.is_taken(store, &stem)? {
                stem.to_string()
            } else {
                self.free_key(store, &stem)?
            };
            self.create_saved(store, &key, &args)
        })?;
        Ok(merged([
            json!({"file": path}),
            report,
            json!({"notCarried": translation.not_carried}),
        ]))
    }
}
