//! The agent's file for a command that `tm exec` ran.

use std::path::Path;

use serde_json::Value;
use toolmill_api::Result;
use toolmill_api::testing::TextFile;
use toolmill_runtime::{EXEC, RequestContext};
use toolmill_secrets::without_references;
use toolmill_text::head;
use toolmill_trace::Run;

use crate::files::slug;
use crate::yaml::{escaped_for_yaml, yaml};

/// The `program` of `run`, if `tm exec` made it.
pub(super) fn program_of(run: &Run) -> Option<&Value> {
    let program = run.preset_config.as_ref()?.get("program")?;
    (run.name == EXEC && program.get("file").is_none()).then_some(program)
}

/// The key of the agent that runs `program`, and its file unless the workspace has that already.
pub(super) fn agent_for(
    cx: &RequestContext,
    program: &Value,
) -> Result<(String, Option<TextFile>)> {
    let fields = program.as_object().into_iter().flatten();
    let lines: String = fields
        .map(|(key, value)| format!("  {key}: {}\n", yaml(value)))
        .collect();
    let text = without_references(escaped_for_yaml(&format!("---\nprogram:\n{lines}---\n")));
    let words = program["command"]
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(Value::as_str);
    let is_script = |word: &&str| Path::new(word).extension().is_some() && !word.contains(' ');
    let script = words
        .clone()
        .skip(1)
        .find(is_script)
        .or(words.clone().next());
    let module = words.clone().skip_while(|word| *word != "-m").nth(1);
    let stem = module
        .or(script)
        .and_then(|it| Path::new(it).file_stem()?.to_str());
    let stem = Some(slug(stem.unwrap_or_default(), "-")).filter(|it| !it.is_empty());
    let stem = head(stem.as_deref().unwrap_or("program"), 50);
    let mut key = stem.to_owned();
    for number in 2.. {
        let path = format!("agents/{key}.md");
        let is_stored = cx.read(|store| Ok(store.agent(&key)?))?.is_some();
        if !is_stored && !cx.has_code_agent(&key) {
            return Ok((key, Some(TextFile { path, text })));
        }
        if !is_stored
            && std::fs::read_to_string(cx.workspace.root().join(path)).is_ok_and(|it| it == text)
        {
            break;
        }
        key = format!("{stem}-{number}");
    }
    Ok((key, None))
}
