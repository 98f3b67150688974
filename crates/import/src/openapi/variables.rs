//! Which variables each service reads. A document chooses both their usual names and the address
//! that they go to, so a usual name that is taken gives way to another.

use std::collections::BTreeMap;

use serde_json::Value;
use url::Url;

use super::document::text;
use crate::in_use::note_on_own;
use crate::{Plan, Settings, VariablesInUse, names};

/// How far the numbered names are searched for one that an earlier import gave.
const MOST_NUMBERED: usize = 64;

/// Chooses the variables that each imported service reads.
pub(super) struct VariableNamer<'a> {
    in_use: &'a VariablesInUse<'a>,
    settings: &'a Settings,
    /// The main service, whose name begins the usual names.
    service: &'a str,
    main: Destination,
    /// Whether the person said that the main service is to have the usual names.
    is_chosen: bool,
    /// The name that each variable got, by where it goes and its usual name.
    given: BTreeMap<(Destination, String), String>,
    notes: Vec<String>,
}

/// The origins that a service's credentials go to: its own, and that of its OAuth2 tokens.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Destination(String, String);

impl Destination {
    fn of(service: &Value) -> Self {
        let origin = |url: &str| match Url::parse(url) {
            Ok(parsed) if !url.contains("{{") => parsed.origin().ascii_serialization(),
            _ => url.to_owned(),
        };
        let own = text(&service["base_url"]);
        let tokens = service["auth"]["oauth2"]["token_url"].as_str();
        Self(origin(own), origin(tokens.unwrap_or(own)))
    }
}

impl<'a> VariableNamer<'a> {
    /// Starts with no names given. `entry` is the main service as the document has it.
    pub(super) fn new(
        in_use: &'a VariablesInUse<'a>,
        settings: &'a Settings,
        options: &super::Options,
        service: &'a str,
        entry: &Value,
    ) -> Self {
        let existing = settings.service(service);
        let main = Destination::of(existing.unwrap_or(entry));
        let has_chosen_address =
            options.base_url.is_some() && existing.is_none() && main.0 == main.1;
        Self {
            in_use,
            settings,
            service,
            main,
            is_chosen: options.service.is_some() || has_chosen_address,
            given: BTreeMap::new(),
            notes: Vec::new(),
        }
    }

    /// Gives the variables `usual` in `value` the names that they have in the service `name`,
    /// which the document has as `entry`.
    pub(super) fn apply(
        &mut self,
        name: &str,
        entry: &Value,
        usual: &[&String],
        value: &mut Value,
    ) {
        match value {
            Value::String(template) if template.contains("{{") => {
                for variable in usual {
                    let read = format!(" secrets.{variable} ");
                    if template.contains(&read) {
                        let own = self.name_in(name, entry, variable, usual);
                        *template = template.replace(&read, &format!(" secrets.{own} "));
                    }
                }
            }
            Value::Object(fields) => {
                for field in fields.values_mut() {
                    self.apply(name, entry, usual, field);
                }
            }
            _ => {}
        }
    }

    fn name_in(&mut self, name: &str, entry: &Value, usual: &str, all: &[&String]) -> String {
        let destination = Destination::of(self.settings.service(name).unwrap_or(entry));
        let key = (destination, usual.to_owned());
        if let Some(given) = self.given.get(&key) {
            return given.clone();
        }
        let is_main = key.0 == self.main;
        let stem = names::variable(if is_main { self.service } else { name }, "");
        let what = usual.get(self.service.len() + 1..).unwrap_or(usual);
        let numbered = (2..).map(|number| format!("{stem}{number}_{what}"));
        let others = [format!("{stem}{what}")].into_iter().chain(numbered);
        let mut others = others.filter(|name| !all.contains(&name));
        let goes_there = |variable: &String| {
            let readers = self.in_use.readers(variable);
            let mut entries =
                readers.filter_map(|used| self.settings.service(used.service.as_ref()?));
            entries.any(|service| Destination::of(service) == key.0)
        };
        let mut earlier = others.clone().take(MOST_NUMBERED).chain([usual.to_owned()]);
        let own = match earlier.find(goes_there) {
            Some(earlier) => earlier,
            None if is_main && (self.is_chosen || self.in_use.is_free(usual)) => usual.to_owned(),
            None => {
                let is_free = |name: &String| {
                    self.in_use.is_free(name) && !self.given.values().any(|given| given == name)
                };
                let own = others.find(is_free).unwrap_or_default();
                let reader = format!("The service `{name}`");
                self.notes.push(note_on_own(&reader, &own, usual));
                own
            }
        };
        self.given.insert(key, own.clone());
        own
    }

    pub(super) fn report(mut self, plan: &mut Plan) {
        plan.notes.append(&mut self.notes);
        for ((_, usual), own) in self.given {
            let holds = plan.variables.get(&usual).cloned();
            plan.variables.extend(holds.map(|holds| (own, holds)));
        }
    }
}
