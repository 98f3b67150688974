//! What a case expects, checked so that no expectation can pass by being misspelt or empty.

use regex::Regex;
use serde::Deserialize;
use serde_json::{Value, json};

use super::KnownNames;
use super::format::{CallFile, ExpectFile, Text, Texts};
use crate::hook::check_jq;
use crate::reader::Reader;
use crate::{OutputSchema, json};

/// The expectations of one test case.
#[derive(Debug, Default)]
pub struct Expect {
    /// The expected tool calls, each a subset of `{tool, args, status}`.
    pub calls: Option<Subsets>,
    pub not_called: Vec<String>,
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
            ("not_called", !self.not_called.is_empty()),
            ("calls", wants_none(&self.calls)),
            ("requests", wants_none(&self.requests)),
            ("jq", self.jq.iter().any(|filter| filter.contains(".calls"))),
        ];
        keys.into_iter()
            .find_map(|(key, is_set)| is_set.then_some(key))
    }

    fn is_empty(&self) -> bool {
        self.calls.is_none()
            && self.not_called.is_empty()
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

impl ExpectFile {
    /// Checks the expectations written at `at`. `case` is the case's name, for messages.
    pub(super) fn check(
        self,
        reader: &mut Reader,
        at: &str,
        names: &KnownNames<'_>,
        case: &str,
    ) -> Expect {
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
        let not_called = texts("not_called", self.not_called);
        let jq = texts("jq", self.jq);
        let judge = texts("judge", self.judge.map(Texts::from)).pop();
        let patterns = texts("matches", self.matches);
        for pattern in &not_called {
            names.check_tool(reader, &format!("{at}/not_called"), pattern);
        }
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
        // A cell of a CSV file is always text.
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
        let only_succeeds = error == Some(Value::Bool(false));
        let expect = Expect {
            calls: self.calls.map(|calls| {
                let each = |(index, call): (usize, CallFile)| {
                    call.check(reader, &format!("{at}/calls/{index}"), names)
                };
                calls.into_iter().enumerate().map(each).collect()
            }),
            requests: self
                .requests
                .map(|all| all.into_iter().map(with_upper_case_method).collect()),
            matches: patterns
                .iter()
                .filter_map(|pattern| compile(reader, &format!("{at}/matches"), pattern))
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
            not_called,
            contains,
            not_contains,
            jq,
        };
        let whole_case = at.trim_end_matches("/expect");
        if expect.is_empty() && !only_succeeds && !reader.has_errors(whole_case) {
            let help = "Add one under `expect`. If it only has to succeed, write `expect: {error: false}`. With `data`, an empty cell leaves its expectation out.";
            reader.key_error(at, format!("the case '{case}' has no expectation"), help);
        }
        expect
    }
}

impl CallFile {
    fn check(self, reader: &mut Reader, at: &str, names: &KnownNames<'_>) -> Value {
        let tool = reader.require(at, "tool", self.tool, "Name the tool that is called.");
        let tool = tool.map(Text::into_string);
        if let Some(name) = &tool {
            let at = format!("{at}/tool");
            names.check_tool(reader, &at, name);
            if name.contains(['*', '?']) {
                reader.error(&at, "a call names one tool", "Globs are for `not_called`.");
            }
        }
        json::without_nulls(json!({"tool": tool, "args": self.args, "status": self.status}))
    }
}

fn with_upper_case_method(mut request: Value) -> Value {
    if let Some(Value::String(method)) = request.get_mut("method") {
        method.make_ascii_uppercase();
    }
    request
}

fn compile(reader: &mut Reader, at: &str, pattern: &str) -> Option<Regex> {
    let report = |error: regex::Error| {
        let text = error.to_string();
        let last_line = text.lines().last().unwrap_or_default();
        let reason = last_line.trim_start_matches("error: ");
        reader.error(
            at,
            format!("bad regular expression: {reason}"),
            "Correct it; there is no look-around. For plain text, use `contains`.",
        );
    };
    Regex::new(pattern).map_err(report).ok()
}
