//! Turns one file into a definition while collecting all of its problems.

use std::collections::HashMap;
use std::ops::Range;

use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::document::{Document, Location, is_within};
use crate::files::Source;
use crate::json::child;
use crate::problem::suggest;
use crate::template::PlaceholderUse;
use crate::{LoadError, Problem, shape};

/// The state of reading one file: its text, where each value lies, and the problems found so far.
#[derive(Debug)]
pub(crate) struct Reader {
    pub source: Source,
    locations: HashMap<String, Location>,
    /// The problems, each with the pointer to the value that it is about.
    found: Vec<(String, Problem)>,
    /// The names that a placeholder may start with in this file, such as `args`.
    pub roots: &'static [&'static str],
    /// What the placeholders that were parsed so far read.
    pub uses: Vec<PlaceholderUse>,
}

impl Reader {
    /// Reads `document` as a `T`. What does not fit `schema` is reported and left out, so that
    /// the rest can still be checked.
    pub(crate) fn read<T: DeserializeOwned + Default>(
        source: Source,
        document: Document,
        schema: &Value,
    ) -> (Self, T) {
        let mut value = document.value;
        let mut reader = Self {
            source,
            locations: document.locations,
            found: Vec::new(),
            roots: &[],
            uses: Vec::new(),
        };
        if value.is_null() || !shape::conform(&mut reader, "", &mut value, schema) {
            return (reader, T::default());
        }
        let data = serde_json::from_value(value).unwrap_or_else(|error| {
            let help = "Compare the file with the schema that `tm schema` prints.";
            reader.error("", format!("the file cannot be read: {error}"), help);
            T::default()
        });
        (reader, data)
    }

    /// Whether the file has this key, even with a value that was refused.
    pub(crate) fn mentions(&self, pointer: &str) -> bool {
        self.locations.contains_key(pointer)
    }

    /// The value at `pointer` as it was typed.
    pub(crate) fn written(&self, pointer: &str) -> Option<&str> {
        let location = self.locations.get(pointer)?;
        self.source.text.get(location.value.clone())
    }

    /// The place of `pointer`, or of the nearest value around it that has one.
    fn location(&self, mut pointer: &str) -> Option<&Location> {
        loop {
            if let Some(location) = self.locations.get(pointer) {
                return Some(location);
            }
            pointer = pointer.rsplit_once('/')?.0;
        }
    }

    pub(crate) fn key_span(&self, pointer: &str) -> Range<usize> {
        let span = |location: &Location| location.key.as_ref().unwrap_or(&location.value).clone();
        self.location(pointer).map_or(0..0, span)
    }

    /// A scalar's own span; for a map or a list, whose span is only its opening, its key's.
    pub(crate) fn value_span(&self, pointer: &str) -> Range<usize> {
        match self.location(pointer) {
            Some(location) if location.value.len() > 1 => location.value.clone(),
            _ => self.key_span(pointer),
        }
    }

    /// The span of `fragment` within the text at `pointer`, or of the whole text.
    pub(crate) fn fragment_span(&self, pointer: &str, fragment: &str) -> Range<usize> {
        let span = self.value_span(pointer);
        let text = self.source.text.get(span.clone()).unwrap_or_default();
        match text.find(fragment) {
            Some(at) if !fragment.is_empty() => span.start + at..span.start + at + fragment.len(),
            _ => span,
        }
    }

    pub(crate) fn report(&mut self, pointer: &str, problem: Problem) {
        self.found.push((pointer.to_owned(), problem));
    }

    /// Reports a problem, building it only while there are few: finding its line takes a scan.
    pub(crate) fn report_at(
        &mut self,
        pointer: &str,
        span: Range<usize>,
        message: impl Into<String>,
        help: impl Into<String>,
    ) {
        const MOST: usize = 200;
        if self.found.len() < MOST || !self.has_errors("") {
            self.report(pointer, Problem::at(&self.source, span, message, help));
        }
    }

    pub(crate) fn error(
        &mut self,
        pointer: &str,
        message: impl Into<String>,
        help: impl Into<String>,
    ) {
        self.report_at(pointer, self.value_span(pointer), message, help);
    }

    pub(crate) fn key_error(
        &mut self,
        pointer: &str,
        message: impl Into<String>,
        help: impl Into<String>,
    ) {
        self.report_at(pointer, self.key_span(pointer), message, help);
    }

    pub(crate) fn warn(
        &mut self,
        pointer: &str,
        message: impl Into<String>,
        help: impl Into<String>,
    ) {
        let problem = Problem::at(&self.source, self.key_span(pointer), message, help);
        self.report(pointer, problem.warning());
    }

    /// Reports that there is no `kind` called `name`, and suggests the closest of `known`.
    pub(crate) fn unknown<'a>(
        &mut self,
        pointer: &str,
        (kind, name): (&str, &str),
        known: impl IntoIterator<Item = &'a str>,
        otherwise: &str,
    ) {
        let help = suggest(name, known, otherwise);
        self.error(pointer, format!("there is no {kind} `{name}`"), help);
    }

    /// Reports each key of `parent` that is marked as present, with `reason` after its name.
    pub(crate) fn refuse(&mut self, parent: &str, keys: &[(&str, bool)], reason: &str, help: &str) {
        for (key, _) in keys.iter().filter(|(_, is_present)| *is_present) {
            self.key_error(&child(parent, key), format!("`{key}` {reason}"), help);
        }
    }

    /// `value`, or an error that `key` is missing from `parent` unless something there was refused.
    pub(crate) fn require<T>(
        &mut self,
        parent: &str,
        key: &str,
        value: Option<T>,
        help: &str,
    ) -> Option<T> {
        let refused_key = self.found.iter().any(|(at, problem)| {
            let around = at.rsplit_once('/').map(|(around, _)| around);
            problem.is_error()
                && around == Some(parent)
                && (at.ends_with(key) || problem.help.starts_with(&format!("Did you mean `{key}`")))
        });
        if value.is_none() && !refused_key {
            self.key_error(parent, format!("`{key}` is missing"), help);
        }
        value
    }

    /// `parsed`, with an error about the value at `pointer` if it is `None`.
    pub(crate) fn or_error<T>(
        &mut self,
        pointer: &str,
        parsed: Option<T>,
        message: &str,
        help: &str,
    ) -> Option<T> {
        if parsed.is_none() {
            self.error(pointer, message, help);
        }
        parsed
    }

    pub(crate) fn has_errors(&self, within: &str) -> bool {
        let mut errors = self.found.iter().filter(|(_, problem)| problem.is_error());
        errors.any(|(at, _)| is_within(at, within))
    }

    /// Fails with the errors about values whose pointers `select` accepts, if there are any.
    pub(crate) fn usable(&self, select: impl Fn(&str) -> bool) -> Result<(), LoadError> {
        let chosen = self.found.iter().filter(|(at, _)| select(at));
        let mut errors: Vec<_> = chosen.map(|(_, problem)| problem.clone()).collect();
        errors.retain(Problem::is_error);
        if errors.is_empty() {
            return Ok(());
        }
        errors.sort();
        Err(LoadError::Broken(errors))
    }

    pub(crate) fn problems(&self) -> impl Iterator<Item = &Problem> {
        self.found.iter().map(|(_, problem)| problem)
    }
}
