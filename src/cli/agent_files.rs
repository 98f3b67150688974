//! `tm agents export` and `tm agents import`.

use std::path::{Path, PathBuf};

use serde_json::json;
use toolmill_api::agent_changes::{ExportAgent, ImportAgent};
use toolmill_api::{Error, Outcome, Reply, Result};
use toolmill_workbench::agents::{hand_over_notes, write_agent_file};
use toolmill_workspace::agent_file_stem;

use super::agents::warn_of_losses;
use super::output::{Output, print, tell_error, warn_all};
use super::style::safe;
use super::{CommandContext, caller, input};

pub async fn export(
    cmd: &CommandContext,
    key: &str,
    file: Option<PathBuf>,
    force: bool,
) -> Result<Output> {
    let agent_key = key.to_owned();
    let (mut reply, exported) = cmd.perform(ExportAgent { agent_key }).await?;
    if !cmd.json {
        warn_of_losses(&exported.not_carried, "not carried over");
    }
    if file.as_deref() == Some(Path::new("-")) {
        return Ok(Output::data(reply, exported.text));
    }
    let usual = || cmd.root().map(|root| root.join(format!("agents/{key}.md")));
    let path = file.map_or_else(usual, Ok)?;
    write_agent_file(&caller(), &path, &exported.text, force)?;
    let mut text = format!("Wrote {}.\n", path.display());
    if usual().is_ok_and(|usual| path == usual) {
        match cmd.remote {
            None => hand_over_notes(&cmd.request()?, key)?,
            Some(_) => text += "`tm sync` publishes it. Its notes stay with the stored agent.\n",
        }
        text += &format!("The stored agent hides it until you run `tm agents delete {key}`.\n");
    }
    reply.body["file"] = path.to_string_lossy().into();
    Ok(Output::text(reply, safe(&text)))
}

fn markdown_files(path: &Path) -> Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let entries = path.read_dir().into_iter().flatten().flatten();
    let mut files: Vec<_> = entries.map(|entry| entry.path()).collect();
    files.retain(|file| agent_file_stem(file).is_some());
    if files.is_empty() {
        return Err(Error::Refused(format!(
            "{} has no .md files. Name the files to import.",
            path.display()
        )));
    }
    files.sort();
    Ok(files)
}

/// Imports each file by itself, so that a bad one does not keep the others out.
pub async fn import(cmd: &CommandContext, paths: &[PathBuf]) -> Result<Output> {
    let files: Result<Vec<_>> = paths.iter().map(|path| markdown_files(path)).collect();
    let mut imported = Vec::new();
    let mut failed = Vec::new();
    for path in files?.concat() {
        match import_file(cmd, &path).await {
            Ok(reply) => imported.push(reply.body),
            Err(error) => {
                if !cmd.json {
                    tell_error(&error);
                }
                failed.push(json!({"file": path.to_string_lossy(), "error": error.to_string()}));
            }
        }
    }
    let outcome = match (failed.len(), imported.len()) {
        (0, _) => Outcome::Success,
        (_, 0) => Outcome::Unstarted,
        _ => Outcome::Failed,
    };
    let fields = json!({"imported": imported.len(), "agents": imported, "failed": failed});
    let mut reply = Reply::success(fields);
    if outcome != Outcome::Success {
        reply.fail(outcome, "Some files were not imported. See `failed`.");
    }
    Ok(Output::report(reply, String::new()))
}

async fn import_file(cmd: &CommandContext, path: &Path) -> Result<Reply> {
    let file = path.to_string_lossy().into_owned();
    let text = input::read_text(path)?;
    let (reply, imported) = cmd.perform(ImportAgent { file, text }).await?;
    if !cmd.json {
        let change = imported.saved.change;
        let key = change.agent.agent_id;
        print(&safe(&format!("Imported {} as {key}.\n", path.display())));
        warn_of_losses(&change.dropped_overrides, "dropped");
        warn_of_losses(&imported.not_carried, "not carried over");
        warn_all(&change.warnings);
    }
    Ok(reply)
}
