//! `tm agents export` and `tm agents import`.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use toolmill_workbench::{Error, Outcome, Reply, Result};
use toolmill_workspace::agent_file_stem;

use super::agents::warn_of_losses;
use super::output::{Shown, print, tell_error};
use super::style::{cell, safe};
use super::{Desk, input};

pub async fn export(desk: &Desk, key: &str, output: Option<PathBuf>, force: bool) -> Result<Shown> {
    let exported = desk
        .call("export_agent", json!({"agentKey": key}))
        .await?
        .body;
    if !desk.json {
        warn_of_losses(&exported);
    }
    let text = cell(&exported["text"]);
    let reply = Reply::success(exported);
    if output.as_deref() == Some(Path::new("-")) {
        return Ok(Shown::data(reply, text));
    }
    let usual = || {
        desk.root()
            .map(|root| root.join(format!("agents/{key}.md")))
    };
    let path = output.map_or_else(usual, Ok)?;
    Desk::caller().write_agent_file(&path, &text, force)?;
    let mut said = format!("Wrote {}.\n", path.display());
    if usual().is_ok_and(|usual| path == usual) {
        match desk.remote {
            None => desk.session()?.hand_over_notes(key)?,
            Some(_) => said += "`tm sync` publishes it. Its notes stay with the stored agent.\n",
        }
        said += &format!("The stored agent hides it until you run `tm agents delete {key}`.\n");
    }
    Ok(Shown::text(
        reply.with(json!({"file": path.to_string_lossy()})),
        safe(&said),
    ))
}

fn markdown_files(path: &Path) -> Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let entries = path
        .read_dir()
        .into_iter()
        .flatten()
        .flatten()
        .map(|it| it.path());
    let mut files: Vec<_> = entries.filter(|it| agent_file_stem(it).is_some()).collect();
    if files.is_empty() {
        return Err(Error::Refused(format!(
            "{} has no .md files. Name the files to import.",
            path.display()
        )));
    }
    files.sort();
    Ok(files)
}

/// One bad file does not keep the others out.
pub async fn import(desk: &Desk, paths: &[PathBuf]) -> Result<Shown> {
    let files = paths
        .iter()
        .map(|it| markdown_files(it))
        .collect::<Result<Vec<_>>>()?;
    let (mut imported, mut failed) = (Vec::<Value>::new(), Vec::new());
    for file in files.concat() {
        let name = file.to_string_lossy();
        let saved = async {
            let args = json!({"file": name, "text": input::read_text(&file)?});
            desk.call("import_agent", args).await
        };
        match saved.await {
            Ok(Reply { body: report, .. }) => {
                if !desk.json {
                    print(&safe(&format!(
                        "Imported {name} as {}.\n",
                        cell(&report["agent"]["agentId"])
                    )));
                    warn_of_losses(&report);
                }
                imported.push(report);
            }
            Err(error) => {
                if !desk.json {
                    tell_error(&error);
                }
                failed.push(json!({"file": name, "error": error.to_string()}));
            }
        }
    }
    let mut fields = json!({"imported": imported.len(), "agents": imported, "failed": failed});
    let outcome = match (failed.len(), imported.len()) {
        (0, _) => Outcome::Success,
        (_, 0) => Outcome::Unstarted,
        _ => Outcome::Failed,
    };
    if desk.json && outcome != Outcome::Success {
        fields["error"] = "Some files were not imported. See `failed`.".into();
    }
    Ok(Shown::text(Reply::new(outcome, fields), String::new()))
}
