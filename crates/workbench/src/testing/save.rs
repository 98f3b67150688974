//! A stored run as a case with its recording: `tm inspect --save-test`, and `export_test`.

use serde_json::{Value, json};
use toolmill_replay::without_origins;
use toolmill_secrets::without_references;
use toolmill_store::stored_id;
use toolmill_suite::{Recording, Shelf, slug};
use toolmill_text::excerpt;
use toolmill_trace::{Run, RunKind, Status};
use toolmill_workspace::write_whole;

use super::{Mode, TestOptions};
use crate::agents::{escaped_for_yaml, yaml};
use crate::{Error, Operation, Reply, Result, Session};

const CASE: &str = "replays";

struct Draft {
    stem: String,
    file: String,
    text: String,
    recording: Recording,
}

impl Session {
    /// The case is replayed at once, which writes its snapshot and shows whether the files still agree.
    pub async fn save_test(&self, debug_id: &str, name: Option<&str>) -> Result<Reply> {
        self.caller.allow(Operation::WriteTestFiles)?;
        let Draft {
            stem,
            file,
            text,
            recording,
        } = self.draft_test(debug_id, name)?;
        // This also finds broken test files, which would stop the replay after the files are written.
        let folder = format!("{stem}/");
        if let Some(taken) = (self.all_cases(false)?.iter()).find(|it| it.key.starts_with(&folder))
        {
            return Err(Error::Refused(format!(
                "{} has that name already. Pass another name after --save-test.",
                taken.case.file
            )));
        }
        let path = self.workspace.root().join(&file);
        if path.symlink_metadata().is_ok() {
            return Err(Error::Refused(format!(
                "{file} exists. Pass another name after --save-test."
            )));
        }
        // The recording goes first, since a case that lacks one runs live.
        let (shelf, key) = (Shelf::recordings(&self.workspace), format!("{stem}/{CASE}"));
        shelf.write(&key, &recording).map_err(Error::Failed)?;
        write_whole(&path, text).map_err(|error| Error::Failed(format!("{file} {error}")))?;
        let options = TestOptions {
            filter: Some(format!("{file}:")),
            mode: Mode::Replay,
            update: true,
            ..TestOptions::default()
        };
        let replayed = self.run_tests(options).await?;
        let failures: Vec<_> = replayed
            .cases
            .iter()
            .flat_map(|case| &case.failures)
            .collect();
        Ok(Reply::success(
            json!({"file": file, "recording": shelf.path(&key), "snapshot": failures.is_empty().then(|| Shelf::snapshots(&self.workspace).path(&key)), "replays": failures.is_empty(), "failures": failures}),
        ))
    }

    /// What `save_test` would write, for a caller whose files are elsewhere.
    pub(crate) fn export_test(&self, debug_id: &str, name: Option<&str>) -> Result<Value> {
        let Draft {
            stem,
            file,
            text,
            recording,
        } = self.draft_test(debug_id, name)?;
        let path = Shelf::recordings(&self.workspace).path(&format!("{stem}/{CASE}"));
        Ok(json!({
            "debugId": stored_id(debug_id),
            "files": [{"path": file, "text": text}, {"path": path, "text": format!("{:#}\n", json!(recording))}],
            "command": format!("tm test {file} --replay --update"),
        }))
    }

    fn draft_test(&self, debug_id: &str, name: Option<&str>) -> Result<Draft> {
        let runs = self.conversation_up_to(debug_id)?;
        let last = &runs[runs.len() - 1];
        if last.replayed {
            return Err(Error::Refused(
                "That run is a replay, so it is a test already. Copy its case, or save a live run."
                    .to_owned(),
            ));
        }
        if last.run_status == Status::Cancelled {
            return Err(Error::Refused("That run was cancelled, so it has no end to test. Run it again, and save that one.".to_owned()));
        }
        match last.kind {
            RunKind::Tool if self.server_for(&last.name).is_some() => {}
            RunKind::Tool => drop(self.tool(&last.name)?),
            RunKind::Agent => drop(self.read(|store| self.profile(store, &last.name))?),
        }
        let usual = format!(
            "{} {}",
            last.name,
            last.debug_id.get(20..).unwrap_or_default()
        );
        let stem = slug(name.unwrap_or(&usual), "-");
        if !(1..=100).contains(&stem.len()) {
            return Err(Error::Refused(
                "A test's name needs 1 to 100 letters or digits. Pass another.".to_owned(),
            ));
        }
        let steps = self.read(|store| {
            Ok(runs
                .iter()
                .map(|run| store.steps(&run.debug_id))
                .collect::<Result<Vec<_>, _>>()?)
        })?;
        Ok(Draft {
            file: format!("tests/{stem}.yaml"),
            stem,
            text: without_references(test_file(&runs, last)),
            recording: Recording::new(CASE, last.dry_run, [steps.concat()]),
        })
    }

    /// The run, after the earlier ones of its chat.
    fn conversation_up_to(&self, debug_id: &str) -> Result<Vec<Run>> {
        let mut runs = vec![self.inspect(debug_id)?];
        while let Some(id) = runs[0].previous_id.clone() {
            runs.insert(0, self.inspect(&id)?);
        }
        Ok(runs)
    }
}

fn test_file(runs: &[Run], last: &Run) -> String {
    let mut text = format!(
        "cases:\n  - name: {CASE}\n    {}: {}\n",
        last.kind.as_str(),
        yaml(&json!(last.name))
    );
    let (key, given) = match (last.kind, runs) {
        (RunKind::Tool, _) => (
            "args",
            json!(last.tool_calls.first().map(|call| &call.args)),
        ),
        (RunKind::Agent, [only]) => ("input", json!(only.input)),
        (RunKind::Agent, _) => ("input", runs.iter().map(|run| json!(run.input)).collect()),
    };
    text += &format!("    {key}: {}\n", yaml(&given));
    text.extend(
        last.user_id
            .iter()
            .map(|id| format!("    user: {}\n", json!(id))),
    );
    text += "    # This is what happened. If that was the fault, write what should happen instead.\n    expect:\n";
    let calls = runs
        .iter()
        .filter(|run| run.kind == RunKind::Agent)
        .flat_map(|run| &run.tool_calls);
    // A call that never got through its arguments may name a tool that does not exist.
    let calls: Vec<_> = calls
        .filter(|call| call.parent.is_none() && !call.stages.is_empty())
        .collect();
    if !calls.is_empty() {
        text += "      calls:\n";
        text.extend(calls.iter().map(|call| {
            format!(
                "        - {{tool: {}, args: {}}}\n",
                yaml(&json!(call.tool)),
                yaml(&call.args)
            )
        }));
    }
    if let Some(error) = &last.error {
        // The start of an error, unless that names a host, which another machine may not have.
        let start = excerpt(error, 80);
        let part = Some(start.trim_end_matches('…'))
            .filter(|it| without_origins(it) == *it && error.contains(it));
        text += &format!(
            "      error: {}\n",
            part.map_or(Value::Bool(true), Value::from)
        );
    }
    text += "      snapshot: true\n";
    if text.contains("{{") {
        text += "    data: null  # The braces above are text.\n";
    }
    escaped_for_yaml(&text)
}
