//! What the user of an agent's case says: written messages, and then a model's.

use serde::Deserialize;
use serde_json::Value;
use toolmill_text::plain_text;
use toolmill_trace::Message;

use super::attached::AttachedFile;
use super::expect::ExpectContext;
use super::format::{Files, Inputs, SimulateFile, Speaker, Text, Texts, TurnFile};
use super::{Expect, KnownNames};
use crate::json;
use crate::reader::Reader;
use crate::section::Section;

const USUAL_MAX_TURNS: u32 = 10;

/// One written message.
#[derive(Debug, Default)]
pub struct Input {
    pub text: String,
    /// What is added after the agent's prompt from this message on, if that changes here.
    pub instructions: Option<String>,
    /// The messages before it that no run answers, each with its files.
    pub earlier: Vec<(Message, Vec<AttachedFile>)>,
    pub files: Vec<AttachedFile>,
    /// Those of the case's secrets that do not come with it.
    pub without_secrets: Vec<String>,
    /// What must hold of the agent's reply to it.
    pub expect: Option<Box<Expect>>,
}

/// A model that plays the user.
#[derive(Debug)]
pub struct Simulation {
    pub goal: String,
    pub preset: Option<String>,
    pub max_turns: u32,
}

impl Inputs {
    /// Checks the messages that are written at `at`.
    pub(super) fn check(self, reader: &mut Reader, at: &str, cx: &ExpectContext<'_>) -> Vec<Input> {
        let mut inputs = Vec::new();
        for (index, written) in json::one_or_many(&self.0).iter().enumerate() {
            if !written.is_object() {
                let text = (!written.is_null()).then(|| plain_text(written).into_owned());
                inputs.extend(text.map(|text| Input {
                    text,
                    ..Input::default()
                }));
                continue;
            }
            inputs.extend(read_turn(reader, &format!("{at}/{index}"), written, cx));
        }
        inputs
    }
}

fn read_turn(
    reader: &mut Reader,
    at: &str,
    written: &Value,
    cx: &ExpectContext<'_>,
) -> Option<Input> {
    let help = "Compare it with `tm schema test`.";
    let turn = TurnFile::deserialize(written)
        .map_err(|error| reader.error(at, format!("the message cannot be read: {error}"), help))
        .ok()?;
    let help = "Write the message under `say`. Put a message that contains `: ` in quotes.";
    let text = reader.require(at, "say", turn.say, help)?.into_string();
    let expect = turn.expect.map(|written| {
        let at = format!("{at}/expect");
        let is_of_case = [
            ("error", written.error.is_some()),
            ("snapshot", written.snapshot),
        ];
        let help = "Move it to the case's own `expect`.";
        reader.refuse(&at, &is_of_case, "is about a whole case", help);
        let expect = written.check(reader, &at, cx);
        if expect.is_empty() && !reader.has_errors(&at) {
            reader.key_error(
                &at,
                "this expects nothing",
                "Add an expectation, or remove it.",
            );
        }
        Box::new(expect)
    });
    let mut files_of = |at: &str, written: Option<Files>| {
        let mut files = Vec::new();
        let entries = written.iter().flat_map(|it| json::one_or_many(&it.0));
        // An empty cell of `data` attaches nothing.
        for (index, entry) in entries.enumerate().filter(|(_, entry)| !entry.is_null()) {
            let (at, root) = (format!("{at}/files/{index}"), cx.names.workspace.root());
            files.extend(AttachedFile::check(reader, &at, entry, root));
        }
        files
    };
    let files = files_of(at, turn.files);
    let earlier = turn.earlier.into_iter().enumerate().map(|(index, said)| {
        let message = match said.role {
            Speaker::User => Message::user(said.text.into_string()),
            Speaker::Assistant => Message::assistant(said.text.into_string(), Vec::new()),
        };
        (
            message,
            files_of(&format!("{at}/earlier/{index}"), said.files),
        )
    });
    Some(Input {
        text,
        instructions: turn.instructions.map(Text::into_string),
        earlier: earlier.collect(),
        files,
        without_secrets: Texts::list(turn.without_secrets),
        expect,
    })
}

impl SimulateFile {
    pub(super) fn check(self, reader: &mut Reader, at: &str, names: &KnownNames<'_>) -> Simulation {
        let goal = self.goal.map(|goal| goal.into_string());
        let goal = goal.filter(|goal| !goal.trim().is_empty());
        let goal = reader.require(at, "goal", goal, "Say what the user wants, and knows.");
        let settings = names.workspace.settings();
        if let Some(preset) = &self.preset {
            settings.check_named(reader, &format!("{at}/preset"), Section::Presets, preset);
        }
        Simulation {
            goal: goal.unwrap_or_default(),
            preset: self.preset,
            max_turns: self.max_turns.unwrap_or(USUAL_MAX_TURNS),
        }
    }
}
