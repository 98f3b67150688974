//! Writes exported runs as a test file with its recordings, whichever store they came from.

use std::collections::BTreeSet;
use std::path::{Component, Path};

use serde::Serialize;
use serde_json::json;
use toolmill_api::testing::{CaseReport, ExportedTest, Mode, TextFile};
use toolmill_api::{Error, Result};
use toolmill_payload::hash_of;
use toolmill_runtime::RequestContext;
use toolmill_secrets::blank_references;
use toolmill_text::{excerpt, head};
use toolmill_trace::Attachment;
use toolmill_workspace::write_whole;

use super::cases::{TestOptions, all_cases};
use super::save::{CASES, file_stem};
use super::suite::run_tests;
use crate::diff::{Rule, describe_differences};
use crate::files::{ArtifactDir, slug};
use crate::recording::write_files;
use crate::shared::{self, HASH_DIGITS};

/// A run that was saved as a case.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SavedTest {
    pub debug_id: String,
    pub file: String,
    /// The agent's file, if the run was one of `tm exec` and the workspace had none for its command.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agent: Option<String>,
    pub recording: String,
    pub snapshot: Option<String>,
    /// Whether the new case passes from its recording.
    pub replays: bool,
    pub failures: Vec<String>,
}

/// A case whose recording is written.
struct AddedCase {
    debug_id: String,
    name: String,
    /// Its key among the recordings and snapshots.
    key: String,
    agent: Option<String>,
    program_answer: Option<String>,
}

/// A new test file. It is written after the recordings, since a case that lacks one runs live.
pub struct TestWriter<'a> {
    cx: &'a RequestContext,
    stem: String,
    pub file: String,
    text: String,
    cases: Vec<AddedCase>,
    is_from_server: bool,
    /// The agents' files from a server. A replay would run their commands before anyone has read them.
    unread_agents: BTreeSet<String>,
}

fn unexpected(what: &str) -> Error {
    Error::Failed(format!(
        "The server sent a test with {what}. Use the version of tm that the server has."
    ))
}

/// Whether `path` lies below `folder`, and cannot lead out of it.
fn is_within(path: &str, folder: &str) -> bool {
    let mut parts = Path::new(path).components();
    Path::new(path).starts_with(folder) && parts.all(|it| matches!(it, Component::Normal(_)))
}

impl<'a> TestWriter<'a> {
    /// Fails if the workspace has tests of that name.
    pub fn new(cx: &'a RequestContext, name: &str, is_from_server: bool) -> Result<Self> {
        cx.may_write_files()?;
        let stem = file_stem(name)?;
        let (file, folder) = (format!("tests/{stem}.yaml"), format!("{stem}/"));
        // This also finds broken test files, which would stop the replay after the files are written.
        let cases = all_cases(cx, false)?;
        if let Some(taken) = cases.iter().find(|other| other.key.starts_with(&folder)) {
            let file = &taken.case.file;
            return Err(Error::Refused(format!(
                "{file} has that name already. Pass another name."
            )));
        }
        if cx.workspace.root().join(&file).symlink_metadata().is_ok() {
            return Err(Error::Refused(format!("{file} exists. Pass another name.")));
        }
        Ok(Self {
            cx,
            stem,
            file,
            text: CASES.to_owned(),
            cases: Vec::new(),
            is_from_server,
            unread_agents: BTreeSet::new(),
        })
    }

    /// Adds a case, and writes its recording and any agent's file.
    pub fn add(&mut self, test: ExportedTest) -> Result<()> {
        let workspace = &self.cx.workspace;
        let mut files = test.files.into_iter();
        let (Some(case), Some(mut recording)) = (files.next(), files.next()) else {
            return Err(unexpected("no recording"));
        };
        let text = case.text.strip_prefix(CASES);
        let text = text.ok_or_else(|| unexpected("no case"))?;
        let (agents, mut recorded): (Vec<_>, Vec<_>) =
            files.partition(|it| is_within(&it.path, "agents"));
        if let Some(other) = recorded.iter().find(|it| !is_named_by_hash(it)) {
            return Err(unexpected(&format!(
                "the file {}",
                excerpt(&other.path, 100)
            )));
        }
        let agent = agents.into_iter().next();
        let unread = agent.as_ref().filter(|_| self.is_from_server);
        let unread = unread.map(|file| file.path.clone());
        let agent = agent.map(|it| self.write_agent(it)).transpose()?.flatten();
        self.unread_agents.extend(unread);
        let key = format!("{}/{}", self.stem, slug(&test.case, "-"));
        // A server names the file after its own environment.
        recording.path = ArtifactDir::recordings(workspace).path(&key);
        recorded.push(recording);
        write_files(workspace, &recorded).map_err(Error::Failed)?;
        self.text += text;
        self.cases.push(AddedCase {
            debug_id: test.debug_id,
            name: test.case,
            key,
            agent,
            program_answer: test.program_answer,
        });
        Ok(())
    }

    /// Gives the file's path, unless the workspace has that very file already.
    fn write_agent(&self, TextFile { path, text }: TextFile) -> Result<Option<String>> {
        match std::fs::read(self.cx.workspace.root().join(&path)) {
            Ok(existing) if existing == text.as_bytes() => Ok(None),
            Ok(_) => Err(Error::Refused(format!(
                "The run needs the file {path}, and this workspace has another. Rename that one."
            ))),
            Err(_) => self.write(&path, &text).map(|()| Some(path)),
        }
    }

    fn write(&self, path: &str, text: &str) -> Result<()> {
        let written = write_whole(&self.cx.workspace.root().join(path), text);
        written.map_err(|error| Error::Failed(format!("{path} {error}")))
    }

    /// Writes the file, and replays it at once to write its snapshots and see that its cases pass.
    pub async fn finish(self) -> Result<Vec<SavedTest>> {
        if self.cases.is_empty() {
            return Ok(Vec::new());
        }
        self.write(&self.file, &self.text)?;
        // The workspace has listed its agents already.
        let cx = &if self.cases.iter().any(|case| case.agent.is_some()) {
            let anew = self.cx.runtime.request(self.cx.caller.clone())?;
            anew.cancelled_by(self.cx.cancel.clone())
        } else {
            self.cx.clone()
        };
        let options = TestOptions {
            filter: Some(format!("{}:", self.file)),
            mode: Mode::Replay,
            update: true,
            ..TestOptions::default()
        };
        let (mut reports, mut if_absent) = (Vec::new(), "It was not replayed.".to_owned());
        if self.unread_agents.is_empty() {
            reports = run_tests(cx, options).await?.cases;
        } else {
            let (agents, file) = (Vec::from_iter(self.unread_agents).join(", "), &self.file);
            if_absent += &format!(
                " Each command in {agents} came from the server. Read it, and then run `tm test {file} --replay --update`."
            );
        }
        let mut saved = Vec::new();
        for case in self.cases {
            let failures = match reports.iter().find(|report| report.name == case.name) {
                Some(report) => replay_failures(cx, &case, report)?,
                None => vec![if_absent.clone()],
            };
            let snapshot = ArtifactDir::snapshots(&cx.workspace).path(&case.key);
            saved.push(SavedTest {
                debug_id: case.debug_id,
                file: self.file.clone(),
                agent: case.agent,
                recording: ArtifactDir::recordings(&cx.workspace).path(&case.key),
                snapshot: failures.is_empty().then_some(snapshot),
                replays: failures.is_empty(),
                failures,
            });
        }
        Ok(saved)
    }
}

/// Why a new case does not replay. A program's must also give its run's answer, since the new snapshot
/// has that of the replay.
fn replay_failures(
    cx: &RequestContext,
    case: &AddedCase,
    report: &CaseReport,
) -> Result<Vec<String>> {
    let replay = report.debug_id.as_ref().filter(|_| report.has_passed());
    let Some((live, id)) = case.program_answer.as_ref().zip(replay) else {
        return Ok(report.failures.clone());
    };
    let mut answers = [json!(live), json!(cx.stored_run(id)?.answer)];
    answers.iter_mut().for_each(blank_references);
    let lines = describe_differences(&answers[0], &answers[1], Rule::Equal);
    Ok(Vec::from_iter(lines.map(|lines| format!(
        "The replay's answer is not the run's. If a part of it changes on every run, add a `mask` for that. Otherwise the program has used something that the gateway did not see.{lines}"
    ))))
}

/// Writes one exported run as a test file of its own.
pub async fn write_test(
    cx: &RequestContext,
    test: ExportedTest,
    is_from_server: bool,
) -> Result<SavedTest> {
    let file = test.files.first().map(|case| Path::new(&case.path));
    let name = file.and_then(Path::file_stem).unwrap_or_default();
    let mut writer = TestWriter::new(cx, &name.to_string_lossy(), is_from_server)?;
    writer.add(test)?;
    let saved = writer.finish().await?.pop();
    saved.ok_or_else(|| unexpected("no case"))
}

/// Whether `file` is one that recordings share or that a message has, under the name that its text gives it.
fn is_named_by_hash(TextFile { path, text }: &TextFile) -> bool {
    let has = |hash: String, name: &str| name.contains(head(&hash, HASH_DIGITS));
    match path.rsplit_once('/') {
        Some((shared::FOLDER, name)) => shared::is_name(name) && has(hash_of(text), name),
        Some(("tests/files", name)) => {
            let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '.');
            is_plain && name.ends_with(".base64") && has(Attachment::hash_of(text.trim()), name)
        }
        _ => false,
    }
}
