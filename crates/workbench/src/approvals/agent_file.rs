//! A proposed prompt for an agent that a file defines.

use similar::TextDiff;
use toolmill_api::{Error, Result};
use toolmill_runtime::RequestContext;
use toolmill_store::{ApprovalRequest, FileChange};
use toolmill_workspace::{Agent, with_body, write_whole};

/// The text of the agent's file as it is, and as it would be with `prompt`.
fn texts(cx: &RequestContext, agent: &Agent, prompt: &str) -> Result<[String; 2]> {
    let unusable = |reason: &dyn std::fmt::Display| {
        let file = &agent.file;
        Error::Refused(format!(
            "{file} cannot be changed: {reason}. Edit it by hand."
        ))
    };
    let before = std::fs::read_to_string(cx.workspace.root().join(&agent.file));
    let before = before.map_err(|error| unusable(&error))?;
    let after = with_body(&before, prompt).map_err(|problem| unusable(&problem.message))?;
    Ok([before, after])
}

pub(super) fn propose(cx: &RequestContext, agent: &Agent, prompt: &str) -> Result<ApprovalRequest> {
    let changed = agent.with_prompt(prompt).map_err(Error::Refused)?;
    let [before, after] = texts(cx, agent, prompt)?;
    let [old_name, new_name] = ["a", "b"].map(|side| format!("{side}/{}", agent.file));
    let diff = TextDiff::from_lines(&before, &after);
    let patch = diff.unified_diff().header(&old_name, &new_name).to_string();
    Ok(ApprovalRequest::Prompt {
        current: agent.prompt_text().to_owned(),
        proposed: changed.prompt_text().to_owned(),
        file: Some(FileChange {
            path: agent.file.clone(),
            patch,
            is_written: false,
        }),
        comparison: None,
    })
}

/// The agent of a proposal, unless its file is gone or its prompt is no longer `current`.
pub(super) fn unchanged(cx: &RequestContext, key: &str, current: &str) -> Result<Option<Agent>> {
    if !cx.workspace.agent_keys().any(|known| known == key) {
        return Ok(None);
    }
    let agent = cx.workspace.agent(key)?;
    Ok((agent.prompt_text() == current).then(|| Agent::clone(&agent)))
}

/// Writes `prompt` into the agent's file. The front matter stays as it is now, whatever it was when
/// the prompt was proposed.
pub(super) fn write(cx: &RequestContext, agent: &Agent, prompt: &str) -> Result<()> {
    let [_, after] = texts(cx, agent, prompt)?;
    let written = write_whole(&cx.workspace.root().join(&agent.file), after);
    written.map_err(|error| Error::Failed(format!("{} {error}", agent.file)))
}
