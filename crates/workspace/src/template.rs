//! Placeholders in definitions.

use indexmap::IndexMap;
use serde_json::Value;
use toolmill_script::{Expression, Part, Reference, Template};

use crate::document::is_in_json_body;
use crate::dotenv::RESERVED;
use crate::filling::template_over_arguments;
use crate::json::child;
use crate::problem::{did_you_mean, quoted_list};
use crate::reader::Reader;

/// What a tool's request may read.
pub(crate) const REQUEST_ROOTS: &[&str] = &["args", "vars", "env", "secrets", "user"];
/// What tm.yaml may read: one service serves many tools, so it knows no arguments.
pub(crate) const SETTINGS_ROOTS: &[&str] = &["vars", "env", "secrets", "user"];
pub(crate) const PROMPT_ROOTS: &[&str] = &["vars", "user"];

/// JSON whose strings may hold placeholders.
#[derive(Clone, Debug)]
pub enum Templated {
    Literal(Value),
    Text(Template),
    List(Vec<Templated>),
    Map(IndexMap<String, Templated>),
}

impl Templated {
    pub fn reads_secrets(&self) -> bool {
        self.has_read(&|read| read.root == "secrets" || read.user_secret().is_some())
    }

    /// Whether a placeholder in it starts with `root`.
    pub fn reads(&self, root: &str) -> bool {
        self.has_read(&|read| read.root == root)
    }

    fn has_read(&self, is_meant: &dyn Fn(&Reference) -> bool) -> bool {
        match self {
            Self::Literal(_) => false,
            Self::Text(template) => template.references().any(is_meant),
            Self::List(items) => items.iter().any(|item| item.has_read(is_meant)),
            Self::Map(entries) => entries.values().any(|entry| entry.has_read(is_meant)),
        }
    }

    /// The keys of a map that is written out.
    pub(crate) fn keys(&self) -> Option<Vec<&str>> {
        match self {
            Self::Map(entries) => Some(entries.keys().map(String::as_str).collect()),
            _ => None,
        }
    }
}

/// A name that a placeholder reads, and where in its file.
#[derive(Clone, Debug)]
pub(crate) struct PlaceholderUse {
    pub reference: Reference,
    pub span: std::ops::Range<usize>,
}

impl Reader {
    /// What the placeholders read that were parsed since `uses` had the length `first`.
    pub(crate) fn references_since(&self, first: usize) -> Vec<Reference> {
        let uses = self.uses.iter().skip(first);
        uses.map(|used| used.reference.clone()).collect()
    }

    /// Runs `read` with other `roots`, and does not count its placeholders among the file's `uses`.
    pub(crate) fn apart<T>(
        &mut self,
        roots: &'static [&'static str],
        read: impl FnOnce(&mut Self) -> T,
    ) -> T {
        let own_roots = std::mem::replace(&mut self.roots, roots);
        let own_uses = std::mem::take(&mut self.uses);
        let result = read(self);
        (self.roots, self.uses) = (own_roots, own_uses);
        result
    }

    /// Parses the placeholders in `text`, which was written at `pointer`, and notes what they read.
    pub(crate) fn template(&mut self, pointer: &str, text: &str) -> Option<Template> {
        let template = match Template::parse(text) {
            Ok(template) => template,
            Err(error) => {
                let from = error.offset.and_then(|at| text.get(at..)?.lines().next());
                let span = self.fragment_span(pointer, from.unwrap_or_default());
                let help =
                    "Write a placeholder as {{ expression }}, and literal braces as {{ '{{' }}.";
                self.report_at(pointer, span, format!("bad placeholder: {error}"), help);
                return None;
            }
        };
        for expression in template.expressions() {
            self.note(pointer, expression);
        }
        Some(template)
    }

    /// As [`Self::template`], for each text of a list.
    pub(crate) fn templates(&mut self, pointer: &str, texts: &[String]) -> Vec<Template> {
        let parse =
            |(index, text): (_, &String)| self.template(&format!("{pointer}/{index}"), text);
        texts.iter().enumerate().filter_map(parse).collect()
    }

    fn note(&mut self, pointer: &str, expression: &Expression) {
        let span = self.fragment_span(pointer, expression.source());
        for reference in expression.references() {
            match self.objection(reference) {
                Some((message, help)) => self.report_at(pointer, span.clone(), message, help),
                None => self.uses.push(PlaceholderUse {
                    reference: reference.clone(),
                    span: span.clone(),
                }),
            }
        }
    }

    fn objection(&self, reference: &Reference) -> Option<(String, String)> {
        let root = reference.root.as_str();
        let roots = || self.roots.iter().copied();
        if !self.roots.contains(&root) {
            let hint = did_you_mean(root, roots()).filter(|_| !REQUEST_ROOTS.contains(&root));
            let help = hint.unwrap_or_else(|| {
                let all = quoted_list(roots());
                format!("Here a placeholder starts with one of {all}. Write literal braces as {{{{ '{{{{' }}}}.")
            });
            return Some((format!("a placeholder here cannot read `{root}`"), help));
        }
        match (root, reference.name.as_deref()) {
            ("env" | "secrets", None) => Some((
                format!("a placeholder must name the variable that it reads from `{root}`"),
                format!("Write {root}.NAME."),
            )),
            ("env" | "secrets", Some(name)) => reserved_objection(name),
            ("user", _) if reference.user_secret().is_some() => {
                let help = "Use it in a service, a tool's request or an MCP server.";
                let objection = (
                    "a placeholder here cannot read a secret".into(),
                    help.into(),
                );
                (!self.roots.contains(&"secrets")).then_some(objection)
            }
            ("user", Some(name)) if name != "id" => Some((
                format!("`user` has no `{name}`"),
                "It has `user.id` and `user.secrets.NAME`.".to_owned(),
            )),
            _ => None,
        }
    }

    pub(crate) fn templated(&mut self, pointer: &str, value: Value) -> Templated {
        match value {
            Value::String(text) if text.contains("{{") => {
                let template = self.template(pointer, &text);
                template.map_or(Templated::Literal(Value::Null), Templated::Text)
            }
            Value::Array(items) => {
                let items = items.into_iter().enumerate();
                let parse = |(index, item)| self.templated(&format!("{pointer}/{index}"), item);
                Templated::List(items.map(parse).collect())
            }
            Value::Object(map) => Templated::Map(self.templated_map(pointer, map)),
            // Outside JSON a number is only text, which must not be respelt: `1e3` is not `1e+3`.
            Value::Number(number) if !is_in_json_body(pointer) => {
                let typed = self
                    .written(pointer)
                    .filter(|typed| !typed.starts_with('*') && *typed != number.as_str());
                Templated::Literal(typed.map_or(Value::Number(number), Value::from))
            }
            literal => Templated::Literal(literal),
        }
    }

    /// Notes the arguments that a stub reads. Its other braces are text.
    pub(crate) fn note_arguments(&mut self, pointer: &str, value: &Value) {
        match value {
            Value::String(text) if text.contains("{{") => {
                let template = template_over_arguments(text);
                for expression in template.iter().flat_map(Template::expressions) {
                    self.note(pointer, expression);
                }
            }
            Value::Array(items) => {
                for (index, item) in items.iter().enumerate() {
                    self.note_arguments(&format!("{pointer}/{index}"), item);
                }
            }
            Value::Object(map) => {
                for (key, item) in map {
                    self.note_arguments(&child(pointer, key), item);
                }
            }
            _ => {}
        }
    }

    pub(crate) fn templated_map(
        &mut self,
        pointer: &str,
        entries: impl IntoIterator<Item = (String, Value)>,
    ) -> IndexMap<String, Templated> {
        let parse = |(key, value): (String, Value)| {
            let at = child(pointer, &key);
            if key.contains("{{") {
                let help = "Build such a map in `preprocess`, and insert it with one placeholder.";
                self.key_error(&at, "a key cannot hold a placeholder", help);
            }
            let value = self.templated(&at, value);
            (key, value)
        };
        entries.into_iter().map(parse).collect()
    }

    /// Parses the environment variables of a program that Toolmill starts.
    pub(crate) fn variables(
        &mut self,
        pointer: &str,
        written: IndexMap<String, String>,
    ) -> IndexMap<String, Templated> {
        for name in written.keys() {
            self.check_variable(&child(pointer, name), name);
        }
        let entries = written.into_iter().map(|(name, text)| (name, text.into()));
        self.templated_map(pointer, entries)
    }

    /// Reports `name` if no program can be given a variable that is called so.
    pub(crate) fn check_variable(&mut self, pointer: &str, name: &str) {
        if name.is_empty() || name.contains(['=', '\0']) {
            let message = format!("`{name}` is not a variable's name");
            self.key_error(pointer, message, "Use letters, digits and `_`.");
        } else if RESERVED.contains(&name) {
            let message = format!("{name} is Toolmill's own credential, which no program is given");
            self.key_error(pointer, message, "Remove it.");
        }
    }

    /// Parses a map of headers or cookies, as `kind` says. Both have the same rule for their names.
    pub(crate) fn http_fields(
        &mut self,
        pointer: &str,
        kind: &str,
        entries: &IndexMap<String, String>,
    ) -> IndexMap<String, Templated> {
        for name in entries.keys() {
            if http::HeaderName::from_bytes(name.as_bytes()).is_err() {
                let message = format!("`{name}` is not a {kind} name");
                let help = "Use letters, digits and hyphens, with no space or colon.";
                self.key_error(&child(pointer, name), message, help);
            }
        }
        let as_value = |(name, text): (&String, &String)| (name.clone(), text.as_str().into());
        self.templated_map(pointer, entries.iter().map(as_value))
    }

    /// As [`Self::template`], for the start of a URL.
    pub(crate) fn url(&mut self, pointer: &str, text: &str) -> Option<Template> {
        let text = text.trim();
        let lowered = text.to_ascii_lowercase();
        let starts = ["http://", "https://", "{{"];
        let starts_well = starts.iter().any(|start| lowered.starts_with(start));
        if !starts_well || (!text.contains("{{") && url::Url::parse(text).is_err()) {
            let help = "Write a whole URL, such as https://api.example.com/v1.";
            self.error(pointer, "this is not an http or https URL", help);
        }
        self.template(pointer, text)
    }

    /// Like `url`, for one whose host no caller may choose.
    pub(crate) fn fixed_url(&mut self, pointer: &str, text: &str) -> Option<Template> {
        let template = self.url(pointer, text)?;
        if let Some(expression) = placeholder_in_host(&template, "user") {
            self.report_at(
                pointer,
                self.fragment_span(pointer, expression.source()),
                "`user.id` is in the host, so a caller would choose where the credentials go",
                "Put it in the path, the query or a header.",
            );
        }
        Some(template)
    }
}

/// The placeholder that lies in the host of `url` and reads `root`, if there is one.
///
/// Only the first is judged: a variable may end the host, and that is known only at a call.
pub(crate) fn placeholder_in_host<'a>(url: &'a Template, root: &str) -> Option<&'a Expression> {
    let (before, first) = match url.parts() {
        [Part::Text(before), Part::Expression(first), ..] => (before.as_str(), first),
        [Part::Expression(first), ..] => ("", first),
        _ => return None,
    };
    let (_, after_scheme) = before.split_once("://").unwrap_or_default();
    let reads_root = first.references().iter().any(|read| read.root == root);
    (reads_root && !after_scheme.contains(['/', '?', '#'])).then_some(first)
}

pub(crate) fn reserved_objection(name: &str) -> Option<(String, String)> {
    let message = format!("{name} is Toolmill's own credential, which no definition may read");
    let help = "Give the service a variable of its own.".to_owned();
    RESERVED.contains(&name).then_some((message, help))
}
