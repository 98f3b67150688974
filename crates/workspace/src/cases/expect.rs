//! What a case expects, checked so that no expectation can pass by being misspelt or empty.

use std::sync::LazyLock;

use regex::Regex;
use serde::Deserialize;
use serde_json::{Map, Value, json};
use toolmill_text::plain_text;

use super::format::{CallFile, ExpectFile, ForbiddenCalls, ReferenceCall, Text, Texts};
use super::matcher::{Matcher, check_matchers, compile};
use super::{FakeSetup, KnownNames};
use crate::files::Source;
use crate::hook::check_jq;
use crate::problem::suggest;
use crate::reader::Reader;
use crate::schema::generate;
use crate::section::Section;
use crate::{LoadError, OutputSchema, json};

/// The expectations of one test case.
#[derive(Debug, Default)]
pub struct Expect {
    /// The expected tool calls, each a subset of `{tool, args, status}`.
    pub calls: Option<Subsets>,
    pub only_calls: Option<Subsets>,
    /// The forbidden calls, whose `tool` may be a glob.
    pub not_called: Option<Subsets>,
    /// A subset of the final state, by fake.
    pub state: Map<String, Value>,
    /// The calls that lead to the expected state, each `{tool, args}`.
    pub same_state_as: Option<Subsets>,
    pub requests: Option<Subsets>,
    pub contains: Vec<String>,
    pub not_contains: Vec<String>,
    pub matches: Vec<Regex>,
    pub result: Option<Value>,
    pub schema: Option<Box<OutputSchema>>,
    pub jq: Vec<String>,
    /// A part of the error's text, perhaps empty, if the run must fail.
    pub error: Option<String>,
    pub snapshot: bool,
    pub max_tokens: Option<u64>,
    pub max_cost: Option<f64>,
    pub judge: Option<String>,
    pub judge_preset: Option<String>,
}

/// A list of objects. It is kept as JSON text, in a tenth of the room, since a suite may have
/// thousands of cases.
#[derive(Debug)]
pub struct Subsets(Box<str>);

impl FromIterator<Value> for Subsets {
    fn from_iter<Items: IntoIterator<Item = Value>>(items: Items) -> Self {
        Self(Value::from_iter(items).to_string().into())
    }
}

impl Subsets {
    pub fn values(&self) -> Vec<Value> {
        let mut parser = serde_json::Deserializer::from_str(&self.0);
        // With that, what was written above always parses.
        parser.disable_recursion_limit();
        Vec::deserialize(&mut parser).unwrap_or_default()
    }
}

impl Expect {
    /// The expectation, if any, that passes when no call is seen.
    pub fn key_against_calls(&self) -> Option<&'static str> {
        let wants_none =
            |list: &Option<Subsets>| list.as_ref().is_some_and(|list| &*list.0 == "[]");
        let keys = [
            ("not_called", self.not_called.is_some()),
            ("only_calls", self.only_calls.is_some()),
            ("calls", wants_none(&self.calls)),
            ("requests", wants_none(&self.requests)),
            ("jq", self.jq.iter().any(|filter| filter.contains(".calls"))),
        ];
        keys.into_iter()
            .find_map(|(key, is_set)| is_set.then_some(key))
    }

    pub(super) fn is_empty(&self) -> bool {
        self.calls.is_none()
            && self.only_calls.is_none()
            && self.not_called.is_none()
            && self.state.is_empty()
            && self.same_state_as.is_none()
            && self.requests.is_none()
            && self.contains.is_empty()
            && self.not_contains.is_empty()
            && self.matches.is_empty()
            && self.result.iter().all(|result| *result == json!({}))
            && self.jq.is_empty()
            && self.error.is_none()
            && !self.snapshot
            && self.max_tokens.is_none()
            && self.max_cost.is_none()
            && self.judge.is_none()
            && self.schema.is_none()
    }
}

/// What the expectations of a case may name.
pub(super) struct ExpectContext<'a> {
    pub names: &'a KnownNames<'a>,
    /// `None` if the case's fakes have a problem of their own.
    pub fakes: Option<&'a [FakeSetup]>,
    /// Whether the agent is a program, whose tools only its run can tell.
    pub is_program: bool,
}

impl KnownNames<'_> {
    /// Reads `text` as the expectations of a run that has ended. They may stand under the key `expect`.
    pub fn expect_of_stored_run(
        &self,
        file: &str,
        text: &str,
        is_program: bool,
    ) -> Result<Expect, LoadError> {
        static SCHEMA: LazyLock<Value> = LazyLock::new(|| generate::<ExpectFile>("Expectations"));
        let source = Source::new(file, text);
        let document = source.parse()?;
        let (at, schema) = match document.value.get("expect") {
            Some(_) => (
                "/expect",
                &json!({
                    "type": "object", "properties": {"expect": *SCHEMA}, "additionalProperties": false,
                }),
            ),
            None => ("", &*SCHEMA),
        };
        let (mut reader, whole): (_, Value) = Reader::read(source, document, schema);
        reader.usable(|_| true)?;
        let keys = whole.pointer(at).filter(|keys| keys.is_object());
        let written = keys.map_or(Ok(ExpectFile::default()), ExpectFile::deserialize);
        let written = written.unwrap_or_else(|error| {
            let help = "Compare it with `expect` in `tm schema test`.";
            reader.error(at, format!("the file cannot be read: {error}"), help);
            ExpectFile::default()
        });
        let of_cases = [
            ("state", written.state.is_some()),
            ("same_state_as", written.same_state_as.is_some()),
            ("snapshot", written.snapshot),
        ];
        let help = "Remove it: a stored run has no fake and no snapshot.";
        reader.refuse(at, &of_cases, "is only for a test case", help);
        let cx = ExpectContext {
            names: self,
            fakes: None,
            is_program,
        };
        let only_succeeds = written.only_succeeds();
        let expect = written.check(&mut reader, at, &cx);
        if expect.is_empty() && !only_succeeds && !reader.has_errors("") {
            let help = "Add an expectation. If a run only has to succeed, write `error: false`.";
            reader.key_error(at, "this expects nothing", help);
        }
        reader.usable(|_| true).map(|()| expect)
    }
}

impl ExpectFile {
    /// Whether it says that the run only has to succeed. A cell of a CSV file is always text.
    pub(super) fn only_succeeds(&self) -> bool {
        let error = self.error.as_ref();
        error.is_some_and(|it| *it == false || json::text(it).eq_ignore_ascii_case("false"))
    }

    /// Checks the expectations written at `at`.
    pub(super) fn check(self, reader: &mut Reader, at: &str, cx: &ExpectContext<'_>) -> Expect {
        let names = Some(cx.names).filter(|_| !cx.is_program);
        let only_succeeds = self.only_succeeds();
        self.check_state(reader, at, cx);
        if let Some(preset) = &self.judge_preset {
            let (settings, at) = (cx.names.workspace.settings(), format!("{at}/judge_preset"));
            settings.check_named(reader, &at, Section::Presets, preset);
        }
        for (key, subset) in [
            ("result", json!(self.result)),
            ("requests", json!(self.requests)),
            ("state", json!(self.state)),
        ] {
            check_matchers(reader, &format!("{at}/{key}"), &subset, false);
        }
        let mut texts = |key: &str, texts: Option<Texts>| {
            let list = Texts::list(texts);
            if list.iter().any(|text| text.trim().is_empty()) {
                reader.error(
                    &format!("{at}/{key}"),
                    format!("`{key}` has an empty text"),
                    "Remove it, or write what to look for.",
                );
            }
            list
        };
        let contains = texts("contains", self.contains);
        let not_contains = texts("not_contains", self.not_contains);
        let jq = texts("jq", self.jq);
        let judge = texts("judge", self.judge.map(Texts::from)).pop();
        let patterns = texts("matches", self.matches);
        for filter in &jq {
            check_jq(reader, &format!("{at}/jq"), filter);
        }
        if self.schema.as_ref().is_some_and(|schema| schema.is_empty()) {
            let help = "Describe the result, or remove the key.";
            reader.error(
                &format!("{at}/schema"),
                "every value fits an empty schema",
                help,
            );
        }
        let error = self.error.map(|cell| {
            let flag = json::text(&cell).to_lowercase().parse();
            flag.map_or(cell, Value::Bool)
        });
        if matches!(&error, Some(Value::String(text)) if text.trim().is_empty()) {
            reader.error(
                &format!("{at}/error"),
                "`error` has an empty text",
                "Write true, or a part of the message.",
            );
        }
        let mut calls = |key: &str, calls: Vec<CallFile>| {
            // The calls of `same_state_as` are made, with the workspace's tools.
            let names = names.or((key == "same_state_as").then_some(cx.names));
            let each = |(index, call): (usize, CallFile)| {
                call.check(reader, &format!("{at}/{key}/{index}"), names, false)
            };
            calls.into_iter().enumerate().map(each).collect()
        };
        Expect {
            calls: self.calls.map(|all| calls("calls", all)),
            only_calls: self.only_calls.map(|all| calls("only_calls", all)),
            same_state_as: self.same_state_as.map(|all| {
                let each = all
                    .into_iter()
                    .map(|ReferenceCall { tool, args }| CallFile {
                        tool,
                        args,
                        status: None,
                    });
                calls("same_state_as", each.collect())
            }),
            not_called: self
                .not_called
                .and_then(|all| all.check(reader, &format!("{at}/not_called"), names)),
            state: self.state.unwrap_or_default(),
            requests: self
                .requests
                .map(|all| all.into_iter().map(with_upper_case_method).collect()),
            matches: patterns
                .iter()
                .filter_map(|pattern| read_pattern(reader, &format!("{at}/matches"), pattern))
                .collect(),
            schema: self
                .schema
                .and_then(|schema| OutputSchema::read(reader, &format!("{at}/schema"), schema))
                .map(Box::new),
            error: error
                .filter(|_| !only_succeeds)
                .map(|error| json::text(&error).to_owned()),
            judge,
            result: self.result,
            snapshot: self.snapshot,
            max_tokens: self.max_tokens,
            max_cost: self.max_cost,
            judge_preset: self.judge_preset,
            contains,
            not_contains,
            jq,
        }
    }

    fn check_state(&self, reader: &mut Reader, at: &str, cx: &ExpectContext<'_>) {
        let Some(fakes) = cx.fakes else { return };
        let names = || fakes.iter().map(|setup| setup.fake.name.as_str());
        if self.same_state_as.is_some() && fakes.is_empty() {
            let message = "the case has no fake, so `same_state_as` could never fail";
            let help = "List one under `fakes`.";
            reader.key_error(&format!("{at}/same_state_as"), message, help);
        }
        for (index, call) in self.same_state_as.iter().flatten().enumerate() {
            if call.args.iter().flat_map(Map::values).any(has_matcher) {
                let message = "these calls are made, so their arguments take no matcher";
                let help = "Write the value itself, or use `state`.";
                reader.key_error(&format!("{at}/same_state_as/{index}/args"), message, help);
            }
        }
        for (name, subset) in self.state.iter().flatten() {
            let at = json::child(&format!("{at}/state"), name);
            if !names().any(|known| known == name) {
                let otherwise =
                    "`state` is {FAKE: SUBSET}, for a fake that is listed under `fakes`.";
                let help = suggest(name, names(), otherwise);
                reader.key_error(&at, format!("the case has no fake `{name}`"), help);
            } else if subset.as_object().is_none_or(Map::is_empty) {
                let help = "Name the keys to check, as in {issues: [{state: closed}]}.";
                reader.key_error(&at, "this says nothing of the state", help);
            }
        }
    }
}

fn has_matcher(value: &Value) -> bool {
    let mut inner = json::entries(value)
        .map(|(_, it)| it)
        .chain(json::list(value));
    Matcher::of(value).is_some() || inner.any(has_matcher)
}

impl ForbiddenCalls {
    fn check(
        self,
        reader: &mut Reader,
        at: &str,
        names: Option<&KnownNames<'_>>,
    ) -> Option<Subsets> {
        let mut calls = Vec::new();
        for (index, written) in json::one_or_many(&self.0).iter().enumerate() {
            let at = match self.0 {
                Value::Array(_) => format!("{at}/{index}"),
                _ => at.to_owned(),
            };
            let call = match written {
                Value::Null => continue,
                Value::Object(_) => CallFile::deserialize(written),
                name if plain_text(name).trim().is_empty() => {
                    let help = "Remove it, or write what to look for.";
                    reader.error(&at, "`not_called` has an empty text", help);
                    continue;
                }
                name => CallFile::deserialize(json!({"tool": name})),
            };
            match call {
                Ok(call) => calls.push(call.check(reader, &at, names, true)),
                Err(error) => {
                    let help = "Write a tool's name, or {tool, args}.";
                    reader.error(&at, format!("the call cannot be read: {error}"), help);
                }
            }
        }
        (!calls.is_empty()).then(|| calls.into_iter().collect())
    }
}

impl CallFile {
    /// `names` is absent for the call of a program's own tool.
    fn check(
        self,
        reader: &mut Reader,
        at: &str,
        names: Option<&KnownNames<'_>>,
        is_forbidden: bool,
    ) -> Value {
        let tool = reader.require(at, "tool", self.tool, "Name the tool that is called.");
        let tool = tool.map(Text::into_string);
        if let Some(name) = &tool {
            let at = format!("{at}/tool");
            if let Some(names) = names {
                names.check_tool(reader, &at, name);
            }
            if name.contains(['*', '?']) && !is_forbidden {
                reader.error(&at, "a call names one tool", "Globs are for `not_called`.");
            }
        }
        let file = tool
            .as_ref()
            .filter(|_| is_forbidden)
            .and_then(|name| names?.workspace.tool(name).ok());
        if let Some(file) = file.filter(|file| !file.parameters.is_open()) {
            let known = || file.parameters.names();
            let keys = self.args.iter().flat_map(Map::keys);
            for key in keys.filter(|key| !key.starts_with('$') && !known().any(|name| name == *key))
            {
                let message = format!(
                    "{} has no argument `{key}`, so this could never fail",
                    file.name
                );
                let help = suggest(key, known(), "Name one of its `parameters`.");
                reader.key_error(&json::child(&format!("{at}/args"), key), message, help);
            }
        }
        if names.is_none() && self.status.is_some() {
            let message = "the gateway cannot see whether a program's tool failed";
            let help = "Remove `status`. Check the call's result with `jq`, or its `requests`.";
            reader.key_error(&format!("{at}/status"), message, help);
        }
        let call = json!({"tool": tool, "args": self.args, "status": self.status});
        check_matchers(reader, at, &call, is_forbidden);
        json::without_nulls(call)
    }
}

fn with_upper_case_method(mut request: Value) -> Value {
    if let Some(Value::String(method)) = request.get_mut("method") {
        method.make_ascii_uppercase();
    }
    request
}

fn read_pattern(reader: &mut Reader, at: &str, pattern: &str) -> Option<Regex> {
    let help = "Correct it; there is no look-around. For plain text, use `contains`.";
    let compiled = compile(pattern);
    compiled
        .map_err(|message| reader.error(at, message, help))
        .ok()
}
