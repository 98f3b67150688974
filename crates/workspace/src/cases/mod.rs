//! The files under tests/.

pub(crate) mod attached;
mod conversation;
mod doubles;
mod expect;
mod format;
mod masks;
mod matcher;
mod rows;
mod spreadsheet;
mod subject;

use std::collections::HashSet;
use std::sync::Arc;

use indexmap::IndexMap;
use serde_json::Value;
use toolmill_text::plain_text;

pub use attached::AttachedFile;
pub use conversation::{Input, Simulation};
pub use doubles::FakeSetup;
pub use expect::Expect;
pub(crate) use format::TestFile;
pub use masks::Masks;
pub use matcher::Matcher;
pub(crate) use rows::DataTable;
pub use subject::Subject;

use crate::json::{self, child};
use crate::listing::{Listing, data_file_stem};
use crate::problem::suggest;
use crate::reader::Reader;
use crate::{FileKind, Problem, ProviderKind, Workspace};
use expect::ExpectContext;
use format::{CaseFile, Text, Texts};

/// One test case. A case with `data` gives one of these for each row.
#[derive(Debug)]
pub struct Case {
    pub name: String,
    /// The path of its file, from the workspace's root.
    pub file: Arc<str>,
    pub line: usize,
    pub subject: Subject,
    pub user: Option<String>,
    /// The variables that are sent as that user's secrets.
    pub user_secrets: Vec<String>,
    /// Whether it runs as an application's request does.
    pub is_of_app: bool,
    /// What a person says to every approval.
    pub approves: bool,
    pub rejection_reason: Option<String>,
    pub fakes: Vec<FakeSetup>,
    /// The mocks of each tool, as `{status, headers, body}`, `{error}` or `{result}`.
    pub mocks: IndexMap<String, Vec<Value>>,
    /// The answer of each nested agent that is not to run.
    pub agent_mocks: Vec<(String, String)>,
    pub masks: Masks,
    /// Its expectations. They are boxed, since a suite holds thousands of cases and frees each as
    /// it ends.
    pub expect: Box<Expect>,
    pub repeat: u32,
    pub min_pass: u32,
    /// If it is held out, the name that agents know it by. A row of data may have given it its own.
    pub holdout: Option<String>,
    /// Whether its values came from CSV, where a number cannot be told from text.
    pub is_textual: bool,
}

impl Case {
    /// The expectations of its turns, and then its own.
    pub fn expectations(&self) -> impl Iterator<Item = &Expect> {
        self.subject.turn_expectations().chain([&*self.expect])
    }
}

/// The tools and agents that cases may name: the workspace's files, and the others listed here.
pub struct KnownNames<'a> {
    pub workspace: &'a Workspace,
    pub other_tools: &'a [String],
    pub other_agents: &'a [String],
}

impl KnownNames<'_> {
    fn check_tool(&self, reader: &mut Reader, at: &str, pattern: &str) {
        let others = || self.other_tools.iter().map(String::as_str);
        let known = || self.workspace.tool_names().chain(others());
        let settings = self.workspace.settings();
        let prefix = pattern.split_once(':').map(|(prefix, _)| prefix);
        let provider = prefix.and_then(|name| settings.provider(name).ok());
        let is_own_tool_of_cli = provider.is_some_and(|found| found.kind == ProviderKind::Cli);
        if !is_own_tool_of_cli && !self.workspace.may_have_tool(pattern, self.other_tools) {
            let span = reader.fragment_span(at, pattern);
            let help = suggest(pattern, known(), "`tm tools list` names them.");
            reader.report_at(at, span, format!("there is no tool `{pattern}`"), help);
        }
    }

    fn is_program(&self, key: &str) -> bool {
        let is_hidden = self.other_agents.iter().any(|other| other == key);
        !is_hidden
            && self
                .workspace
                .agent(key)
                .is_ok_and(|it| it.program.is_some())
    }

    fn check_agent(&self, reader: &mut Reader, at: &str, key: &str) {
        let others = || self.other_agents.iter().map(String::as_str);
        let known = || self.workspace.agent_keys().chain(others());
        if !known().any(|name| name == key) {
            reader.unknown(at, ("agent", key), known(), "`tm agents list` names them.");
        }
    }

    /// Reads every case, in order of file and line. They are fit to run only if no problem is an
    /// error.
    pub fn cases(&self) -> (Vec<Case>, Vec<Problem>) {
        let listing = Listing::read(self.workspace.root(), "tests", data_file_stem);
        let mut paths: Vec<_> = listing.definitions().map(|(_, path)| path).collect();
        paths.sort();
        let mut cases = Vec::new();
        let mut problems = listing.problems.clone();
        for path in paths {
            match self.read_file(path, &mut cases) {
                Ok(reader) => problems.extend(reader.problems().cloned()),
                Err(problem) => problems.push(problem),
            }
        }
        problems.sort();
        problems.dedup();
        (cases, problems)
    }

    fn read_file(&self, path: &str, cases: &mut Vec<Case>) -> Result<Reader, Problem> {
        let source = self.workspace.source(path)?;
        let document = source.parse()?;
        let (mut reader, mut file): (_, TestFile) =
            Reader::read(source, document, FileKind::Test.schema());
        if file.cases.is_empty() && !reader.has_errors("") {
            reader.key_error(
                "/cases",
                "the file has no cases",
                "List some under `cases`, or remove the file.",
            );
        }
        if file.agent.is_some() && file.tool.is_some() {
            reader.key_error(
                "/tool",
                "the file names both an agent and a tool",
                "Keep one; a case can name its own.",
            );
        }
        let is_second = file.task.is_some() && (file.agent.is_some() || file.tool.is_some());
        let help = "Keep one; a case can name its own.";
        reader.refuse(
            "",
            &[("task", is_second)],
            "stands beside an agent or a tool",
            help,
        );
        let written = std::mem::take(&mut file.cases);
        let mut fakes = Vec::new();
        if let Some(chosen) = &file.fakes {
            self.add_fakes(&mut reader, "/fakes", chosen, &mut fakes);
        }
        let mut masks = Masks::default();
        masks.add(&mut reader, "/mask", file.mask.take());
        let mut reading = CaseReader {
            masks,
            names: self,
            fakes,
            reader,
            defaults: file,
            file: path.into(),
            taken: HashSet::new(),
            position: (0, 1),
            cases,
        };
        for (index, case) in written.into_iter().enumerate() {
            reading.entry(&format!("/cases/{index}"), case);
        }
        Ok(reading.reader)
    }
}

fn mentions_row(value: &Value) -> bool {
    let texts = json::all_texts(value);
    let mut placeholders = texts.iter().flat_map(|text| text.split("{{").skip(1));
    placeholders.any(|rest| rest.trim_start().starts_with("row."))
}

/// Reads the cases of one test file.
struct CaseReader<'a> {
    names: &'a KnownNames<'a>,
    reader: Reader,
    defaults: TestFile,
    /// The fakes of the whole file.
    fakes: Vec<FakeSetup>,
    masks: Masks,
    file: Arc<str>,
    taken: HashSet<String>,
    /// The last case's byte and line, so that the file is scanned once.
    position: (usize, usize),
    cases: &'a mut Vec<Case>,
}

impl CaseReader<'_> {
    fn entry(&mut self, at: &str, written: Value) {
        let (from, line) = self.position;
        let name = format!("{at}/name");
        let start = self.reader.value_span(&name).start.max(from);
        let passed = self.reader.source.text.get(from..start).unwrap_or_default();
        self.position = (start, line + passed.matches('\n').count());
        let message = "the case has {{ row... }} and no `data`";
        let help = "Add `data: FILE`, whose rows fill it in, or `data: null` if it is text.";
        match written["data"].as_str() {
            None if self.reader.mentions(&format!("{at}/data")) => self.case(at, written, None),
            None if mentions_row(&written) => self.reader.key_error(&name, message, help),
            None => {
                // Such as `row['id']`, which is more likely to be meant as text.
                if !rows::columns_read(&written).is_empty() {
                    self.reader.warn(&name, message, help);
                }
                self.case(at, written, None);
            }
            Some(path) => {
                if let Err(reason) = self.rows(at, path, &written) {
                    let help =
                        "Correct the data or the case. The path starts at this file's folder.";
                    let message = format!("{path} cannot be used: {reason}");
                    self.reader.error(&format!("{at}/data"), message, help);
                }
            }
        }
    }

    fn rows(&mut self, at: &str, path: &str, written: &Value) -> Result<(), String> {
        let root = self.names.workspace.root();
        let beside = root.join(&*self.file).with_file_name("").join(path);
        let found = if beside.exists() {
            beside
        } else {
            root.join(path)
        };
        let mut table = DataTable::read(&found, written)?;
        for (index, row) in std::mem::take(&mut table.rows).into_iter().enumerate() {
            let mut filled = table
                .fill(written, row)
                .map_err(|reason| format!("in row {}, {reason}", index + 1))?;
            let given = filled.get("name");
            let name = given.map_or("row".into(), plain_text).into_owned();
            let is_own =
                given.is_some_and(|given| *given != written["name"]) && !self.taken.contains(&name);
            if written["name"].is_string() && !is_own {
                filled["name"] = format!("{name} #{}", index + 1).into();
            }
            self.case(at, filled, Some((index + 1, table.is_textual)));
        }
        Ok(())
    }

    /// Reads one case. `row` is the number of the row that filled it in, and whether that was all text.
    fn case(&mut self, at: &str, written: Value, row: Option<(usize, bool)>) {
        let reader = &mut self.reader;
        let mut case: CaseFile = match serde_json::from_value(written) {
            Ok(case) => case,
            Err(error) => {
                let message = format!("the case cannot be read: {error}");
                return reader.error(at, message, "Compare it with `tm schema test`.");
            }
        };
        let name = reader.require(at, "name", case.name.take(), "Give each case a name.");
        let Some(name) = name.map(Text::into_string) else {
            return;
        };
        if !self.taken.insert(name.clone()) {
            reader.error(
                &format!("{at}/name"),
                format!("two cases are named '{name}'"),
                "Rename one: recordings are found by name.",
            );
        }
        let (mut fakes, fakes_at) = (self.fakes.clone(), format!("{at}/fakes"));
        if let Some(chosen) = &case.fakes {
            self.names.add_fakes(reader, &fakes_at, chosen, &mut fakes);
        }
        let are_fakes_sound = !reader.has_errors("/fakes") && !reader.has_errors(&fakes_at);
        let mut masks = self.masks.clone();
        masks.add(reader, &format!("{at}/mask"), case.mask.take());
        let own_agent = case.agent.as_ref().map(Text::as_text);
        let usual_agent = self
            .defaults
            .agent
            .as_deref()
            .filter(|_| case.tool.is_none() && case.task.is_none());
        let agent = own_agent.as_deref().or(usual_agent);
        let is_program = agent.is_some_and(|key| self.names.is_program(key));
        let cx = ExpectContext {
            is_program,
            names: self.names,
            fakes: are_fakes_sound.then_some(&fakes),
        };
        let written = case.expect.take().unwrap_or_default();
        let (expect_at, only_succeeds) = (format!("{at}/expect"), written.only_succeeds());
        let expect = written.check(reader, &expect_at, &cx);
        let of_row = |(number, _)| format!("held-out row {number} of line {}", self.position.1);
        let holdout = case
            .holdout
            .then(|| row.map_or_else(|| name.clone(), of_row));
        let repeat = case.repeat.unwrap_or(1);
        let min_pass = case.min_pass.unwrap_or(repeat);
        if min_pass > repeat {
            reader.error(
                &format!("{at}/min_pass"),
                "`min_pass` is more than `repeat`",
                "Lower it, or raise `repeat`.",
            );
        }
        let mut agent_mocks = Vec::new();
        for (key, answer) in std::mem::take(&mut case.agent_mocks) {
            let at = child(&format!("{at}/agent_mocks"), &key);
            self.names.check_agent(reader, &at, &key);
            agent_mocks.push((key, answer.into_string()));
        }
        let mocks = self.mocks(&format!("{at}/mocks"), &case.mocks, is_program);
        let user = case.user.take().map(Text::into_string);
        let user_secrets = Texts::list(case.user_secrets.take());
        let (is_of_app, approves) = (case.app, case.approve.unwrap_or(true));
        let rejection_reason = case.rejection_reason.take().map(Text::into_string);
        let stray = [("rejection_reason", approves && rejection_reason.is_some())];
        self.reader.refuse(
            at,
            &stray,
            "is for a case that rejects",
            "Add `approve: false`.",
        );
        let was_sound = !self.reader.has_errors(at);
        let subject = self.subject(at, &name, case, &cx);
        let mut of_turns = subject.iter().flat_map(Subject::turn_expectations);
        if was_sound && expect.is_empty() && !only_succeeds && of_turns.next().is_none() {
            let help = "Add one under `expect`. If it only has to succeed, write `expect: {error: false}`. With `data`, an empty cell leaves its expectation out.";
            let message = format!("the case '{name}' has no expectation");
            self.reader.key_error(&expect_at, message, help);
        }
        drop(of_turns);
        let Some(subject) = subject else { return };
        if let Subject::Agent { inputs, .. } = &subject {
            let left_out = inputs.iter().flat_map(|input| &input.without_secrets);
            for name in left_out.filter(|name| !user_secrets.contains(name)) {
                let message = format!("`without_secrets` has {name}, which the case does not send");
                let help = "Add it to the case's `user_secrets`, or correct the name.";
                self.reader.key_error(&format!("{at}/input"), message, help);
            }
        }
        self.cases.push(Case {
            name,
            file: self.file.clone(),
            line: self.position.1,
            subject,
            user,
            user_secrets,
            is_of_app,
            approves,
            rejection_reason,
            fakes,
            mocks,
            agent_mocks,
            masks,
            expect: Box::new(expect),
            repeat,
            min_pass,
            holdout,
            is_textual: row.is_some_and(|(_, is_textual)| is_textual),
        });
    }
}
