//! Placeholders in definitions.

use indexmap::IndexMap;
use serde_json::Value;
use toolmill_script::{Expression, Part, Reference, Template};

use crate::document::{child, is_within};
use crate::dotenv::RESERVED;
use crate::filling::template_over_arguments;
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
        match self {
            Self::Literal(_) => false,
            Self::Text(template) => (template.expressions())
                .flat_map(Expression::references)
                .any(|reference| reference.root == "secrets"),
            Self::List(items) => items.iter().any(Self::reads_secrets),
            Self::Map(entries) => entries.values().any(Self::reads_secrets),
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
pub(crate) struct Use {
    pub reference: Reference,
    pub span: std::ops::Range<usize>,
}

/// Parses the placeholders of one definition, and notes what they read.
pub(crate) struct Placeholders {
    roots: &'static [&'static str],
    pub uses: Vec<Use>,
}

impl Placeholders {
    pub(crate) fn over(roots: &'static [&'static str]) -> Self {
        Self {
            roots,
            uses: Vec::new(),
        }
    }

    pub(crate) fn references(&self) -> Vec<Reference> {
        self.uses
            .iter()
            .map(|used| used.reference.clone())
            .collect()
    }

    pub(crate) fn text(
        &mut self,
        reader: &mut Reader,
        pointer: &str,
        text: &str,
    ) -> Option<Template> {
        let template = Template::parse(text)
            .map_err(|error| {
                let from = error
                    .offset
                    .and_then(|at| text.get(at..))
                    .unwrap_or_default();
                let span = reader.fragment_span(pointer, from.lines().next().unwrap_or_default());
                let help =
                    "Write a placeholder as {{ expression }}, and literal braces as {{ '{{' }}.";
                reader.report_at(
                    pointer,
                    span,
                    format!("bad placeholder: {}", error.message),
                    help,
                );
            })
            .ok()?;
        for expression in template.expressions() {
            self.note(reader, pointer, expression);
        }
        Some(template)
    }

    fn note(&mut self, reader: &mut Reader, pointer: &str, expression: &Expression) {
        let span = reader.fragment_span(pointer, expression.source());
        for reference in expression.references() {
            match self.objection(reference) {
                Some((message, help)) => reader.report_at(pointer, span.clone(), message, help),
                None => self.uses.push(Use {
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
            ("user", Some(name)) if name != "id" => Some((
                format!("`user` has no `{name}`"),
                "It has only `user.id`.".to_owned(),
            )),
            _ => None,
        }
    }

    pub(crate) fn value(&mut self, reader: &mut Reader, pointer: &str, value: Value) -> Templated {
        match value {
            Value::String(text) if text.contains("{{") => {
                let template = self.text(reader, pointer, &text);
                template.map_or(Templated::Literal(Value::Null), Templated::Text)
            }
            Value::Array(items) => {
                let items = items.into_iter().enumerate();
                let parse = |(index, item)| self.value(reader, &format!("{pointer}/{index}"), item);
                Templated::List(items.map(parse).collect())
            }
            Value::Object(map) => Templated::Map(self.map(reader, pointer, map)),
            // Outside JSON a number is only text, which must not be respelt: `1e3` is not `1e+3`.
            Value::Number(number) if !is_within(pointer, "/request/json") => {
                let typed = reader
                    .written(pointer)
                    .filter(|typed| !typed.starts_with('*') && *typed != number.as_str());
                Templated::Literal(typed.map_or(Value::Number(number), Value::from))
            }
            literal => Templated::Literal(literal),
        }
    }

    /// Notes the arguments that a stub reads. Its other braces are text.
    pub(crate) fn note_arguments(&mut self, reader: &mut Reader, pointer: &str, value: &Value) {
        match value {
            Value::String(text) if text.contains("{{") => {
                let template = template_over_arguments(text);
                for expression in template.iter().flat_map(Template::expressions) {
                    self.note(reader, pointer, expression);
                }
            }
            Value::Array(items) => {
                for (index, item) in items.iter().enumerate() {
                    self.note_arguments(reader, &format!("{pointer}/{index}"), item);
                }
            }
            Value::Object(map) => {
                for (key, item) in map {
                    self.note_arguments(reader, &child(pointer, key), item);
                }
            }
            _ => {}
        }
    }

    pub(crate) fn map(
        &mut self,
        reader: &mut Reader,
        pointer: &str,
        entries: impl IntoIterator<Item = (String, Value)>,
    ) -> IndexMap<String, Templated> {
        let parse = |(key, value): (String, Value)| {
            let at = child(pointer, &key);
            if key.contains("{{") {
                let help = "Build such a map in `preprocess`, and insert it with one placeholder.";
                reader.key_error(&at, "a key cannot hold a placeholder", help);
            }
            let value = self.value(reader, &at, value);
            (key, value)
        };
        entries.into_iter().map(parse).collect()
    }

    pub(crate) fn headers(
        &mut self,
        reader: &mut Reader,
        pointer: &str,
        headers: IndexMap<String, String>,
    ) -> IndexMap<String, Templated> {
        self.by_token(reader, pointer, headers, "header")
    }

    pub(crate) fn cookies(
        &mut self,
        reader: &mut Reader,
        pointer: &str,
        cookies: IndexMap<String, String>,
    ) -> IndexMap<String, Templated> {
        self.by_token(reader, pointer, cookies, "cookie")
    }

    /// Headers and cookies have the same rule for their names.
    fn by_token(
        &mut self,
        reader: &mut Reader,
        pointer: &str,
        entries: IndexMap<String, String>,
        kind: &str,
    ) -> IndexMap<String, Templated> {
        for name in entries.keys() {
            if http::HeaderName::from_bytes(name.as_bytes()).is_err() {
                let help = "Use letters, digits and hyphens, with no space or colon.";
                reader.key_error(
                    &child(pointer, name),
                    format!("`{name}` is not a {kind} name"),
                    help,
                );
            }
        }
        self.map(
            reader,
            pointer,
            entries.into_iter().map(|(name, text)| (name, text.into())),
        )
    }

    /// Like `text`, for the start of a URL.
    pub(crate) fn url(
        &mut self,
        reader: &mut Reader,
        pointer: &str,
        text: &str,
    ) -> Option<Template> {
        let text = text.trim();
        let lowered = text.to_ascii_lowercase();
        let starts_well = ["http://", "https://", "{{"]
            .iter()
            .any(|start| lowered.starts_with(start));
        if !starts_well || (!text.contains("{{") && url::Url::parse(text).is_err()) {
            let help = "Write a whole URL, such as https://api.example.com/v1.";
            reader.error(pointer, "this is not an http or https URL", help);
        }
        self.text(reader, pointer, text)
    }

    /// Like `url`, for one whose host no caller may choose.
    pub(crate) fn fixed_url(
        &mut self,
        reader: &mut Reader,
        pointer: &str,
        text: &str,
    ) -> Option<Template> {
        let template = self.url(reader, pointer, text)?;
        if let Some(expression) = user_in_host(&template) {
            reader.report_at(
                pointer,
                reader.fragment_span(pointer, expression.source()),
                "`user.id` is in the host, so a caller would choose where the credentials go",
                "Put it in the path, the query or a header.",
            );
        }
        Some(template)
    }
}

/// Only the first placeholder is judged: a variable may end the host, and that is known at a call.
fn user_in_host(url: &Template) -> Option<&Expression> {
    let (before, first) = match url.parts() {
        [Part::Text(before), Part::Expression(first), ..] => (before.as_str(), first),
        [Part::Expression(first), ..] => ("", first),
        _ => return None,
    };
    let (_, after_scheme) = before.split_once("://").unwrap_or_default();
    let reads_user = first.references().iter().any(|read| read.root == "user");
    (reads_user && !after_scheme.contains(['/', '?', '#'])).then_some(first)
}

pub(crate) fn reserved_objection(name: &str) -> Option<(String, String)> {
    RESERVED.contains(&name).then(|| {
        let message = format!("{name} is Toolmill's own credential, which no definition may read");
        (
            message,
            "Give the service a variable of its own.".to_owned(),
        )
    })
}
