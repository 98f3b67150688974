//! The variables that stand for a command's credentials.

use std::collections::BTreeMap;

use serde_json::Value;

use super::credentials::is_named_as_one;
use crate::in_use::note_on_own;
use crate::{VariableUse, VariablesInUse, names, placeholders};

pub(super) const PATH_KEY: &str = "PATH_KEY";

pub(super) struct Secrets<'a> {
    pub service: &'a str,
    /// The service's entry in tm.yaml, unless it is new.
    pub existing: Option<&'a Value>,
    pub tool: &'a str,
    /// Whether the person named the service, and so its variables.
    pub is_chosen: bool,
    pub in_use: &'a VariablesInUse<'a>,
    pub notes: Vec<String>,
    pub variables: BTreeMap<String, String>,
    /// The variable of each value, so that two never share one.
    pub values: BTreeMap<String, String>,
}

impl Secrets<'_> {
    /// A placeholder for `value`. One that the command already took from a variable keeps its name.
    pub(super) fn placeholder(&mut self, what: &str, holds: &str, value: &str) -> String {
        placeholders::secret(&self.variable(what, holds, value))
    }

    pub(super) fn variable(&mut self, what: &str, holds: &str, value: &str) -> String {
        if let Some(known) = self.values.get(value) {
            return known.clone();
        }
        let name = match named_variable(value) {
            Some(named) => named.to_owned(),
            None => self.own_variable(what, value),
        };
        self.variables.insert(name.clone(), holds.to_owned());
        self.values.insert(value.to_owned(), name.clone());
        name
    }

    fn own_variable(&mut self, what: &str, value: &str) -> String {
        let plain = what.strip_prefix("X-").or(what.strip_prefix("x-"));
        let usual = names::variable(self.service, plain.unwrap_or(what));
        let numbered = (2..).map(|number| format!("{usual}_{number}"));
        let all = [usual.clone()].into_iter().chain(numbered);
        let mut unused = all
            .filter(|name| !self.variables.contains_key(name))
            .peekable();
        let first = unused.peek().cloned().unwrap_or_default();
        let own = unused.find(|name| self.suits(name, what, value));
        let own = own.unwrap_or_default();
        if own != first {
            self.notes.push(note_on_own("The tool", &own, &first));
        }
        own
    }

    fn suits(&self, variable: &str, what: &str, value: &str) -> bool {
        let held = self.in_use.variables.get(variable);
        let readers = || self.in_use.readers(variable);
        // Two webhooks may differ in nothing but their keys.
        let is_another_key = what == PATH_KEY && held.is_some();
        let is_this_tool = |used: &VariableUse| used.tool.as_deref() == Some(self.tool);
        let is_beside = |used: &VariableUse| used.service.as_deref() == Some(self.service);
        held.as_deref() == Some(value)
            || self.in_use.is_free(variable)
            || (!is_another_key && readers().any(is_this_tool))
            || (!is_another_key && self.is_chosen && !readers().any(is_beside))
    }
}

/// `API_KEY` for `$API_KEY` or `${API_KEY}`.
fn named_variable(value: &str) -> Option<&str> {
    let name = value.strip_prefix('$')?.trim_matches(['{', '}']);
    let is_variable = (name.contains('_') || is_named_as_one(name))
        && !name.starts_with("TM_")
        && name.starts_with(|c: char| c.is_ascii_uppercase())
        && toolmill_workspace::is_made_of(name, "_")
        && !name.contains(char::is_lowercase);
    is_variable.then_some(name)
}
