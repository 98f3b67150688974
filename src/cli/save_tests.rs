//! `tm runs --save-tests`, and `tm inspect --save-test`.

use serde_json::json;
use toolmill_api::testing::ExportTest;
use toolmill_api::{Error, Reply, Result};
use toolmill_runtime::RequestContext;
use toolmill_suite::{SavedTest, TestWriter, write_test};

use super::CommandContext;
use super::lists::testable_runs;
use super::output::{Output, hint, warn};
use super::run_arguments::RunFilter;
use super::style::{indent, safe};

/// A request on the workspace that gets the files, which a command for a server need not have.
fn checkout(cmd: &CommandContext) -> Result<RequestContext> {
    cmd.root()?;
    cmd.request()
}

pub async fn one(cmd: &CommandContext, debug_id: String, name: Option<String>) -> Result<Output> {
    let cx = checkout(cmd)?;
    let export = ExportTest {
        debug_id,
        name,
        case: None,
    };
    let saved = write_test(&cx, cmd.ask(export).await?, cmd.remote.is_some()).await?;
    let file = &saved.file;
    let agent = saved.agent.as_ref().map(|agent| format!("{agent}, "));
    let agent = agent.unwrap_or_default();
    let mut text = format!("Wrote {agent}{file} and {}.\n", saved.recording);
    if saved.replays {
        text += &format!(
            "It replays, and has its snapshot: `tm test {file}`. Read the recording before you commit it, as it holds what the user and the APIs said.\n"
        );
    } else {
        text += "With the files as they are now, it does not replay:\n";
        text.extend(saved.failures.iter().map(|failure| indent(failure, 4)));
    }
    if let Some(agent) = &saved.agent {
        text += &format!(
            "Read {agent} too. Add under `env` any variable that the program lacks, and put a placeholder in the place of any secret.\n"
        );
    }
    Ok(Output::text(Reply::success(saved), safe(&text)))
}

pub async fn many(cmd: &CommandContext, filter: RunFilter, name: String) -> Result<Output> {
    let cx = checkout(cmd)?;
    let mut writer = TestWriter::new(&cx, &name, cmd.remote.is_some())?;
    let listed = testable_runs(cmd, filter).await?;
    let mut skipped = Vec::new();
    for run in listed.runs {
        let export = ExportTest {
            case: Some(format!("run {}", run.debug_id)),
            debug_id: run.debug_id.clone(),
            name: Some(name.clone()),
        };
        match cmd.ask(export).await.and_then(|test| writer.add(test)) {
            Ok(()) => {}
            Err(error @ (Error::Denied(_) | Error::Store(_) | Error::Failed(_))) => {
                // The recordings so far would otherwise stay without their cases.
                let file = writer.file.clone();
                if !writer.finish().await?.is_empty() {
                    warn(&format!(
                        "{file} has only the runs before {}.",
                        run.debug_id
                    ));
                }
                return Err(error);
            }
            // Such as a run of an agent that is gone.
            Err(error) => {
                warn(&format!("The run {} is left out. {error}", run.debug_id));
                skipped.push(json!({"debugId": run.debug_id, "reason": error.to_string()}));
            }
        }
    }
    let file = writer.file.clone();
    let saved = writer.finish().await?;
    if saved.is_empty() {
        return Err(Error::refused(
            "None of those runs can become a case, so nothing was written. Choose others.",
        ));
    }
    if listed.next_offset.is_some() {
        hint("Older runs match too; -n COUNT saves more.");
    }
    let text = render(&file, &saved);
    let fields = json!({"file": file, "count": saved.len(), "cases": saved, "skipped": skipped});
    Ok(Output::text(Reply::success(fields), text))
}

fn render(file: &str, saved: &[SavedTest]) -> String {
    let mut text = match saved {
        [only] => format!("Wrote {file} and {}.\n", only.recording),
        _ => format!(
            "Wrote {file} with {} cases, and their recordings.\n",
            saved.len()
        ),
    };
    for case in saved {
        if let Some(agent) = &case.agent {
            text += &format!(
                "Wrote {agent} too. Add under `env` any variable that the program lacks, and put a placeholder in the place of any secret.\n"
            );
        }
        if !case.replays {
            let id = &case.debug_id;
            text += &format!("With the files as they are now, the run {id} does not replay:\n");
            text.extend(case.failures.iter().map(|failure| indent(failure, 4)));
        }
    }
    let passing = saved.iter().filter(|case| case.replays).count();
    text += &format!(
        "{passing} of {} pass `tm test {file}`. Read the recordings before you commit them, as they hold what users and APIs said.\n",
        saved.len()
    );
    safe(&text)
}
