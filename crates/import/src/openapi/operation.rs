//! The operations of a document, their names, and choosing among them.

use std::collections::HashMap;

use serde_json::Value;
use toolmill_text::{excerpt, plain_text};
use wildmatch::WildMatch;

use super::document::{Document, entries, list, text};
use crate::{Skipped, names};

const METHODS: [&str; 9] = [
    "get", "put", "post", "delete", "patch", "head", "options", "trace", "query",
];

pub(super) struct Operation<'a> {
    pub document: &'a Document,
    /// The HTTP method, in capitals.
    pub method: String,
    pub path: &'a str,
    pub value: &'a Value,
    /// The path item that holds it.
    pub item: &'a Value,
    /// The name of its tool.
    pub name: String,
}

impl<'a> Operation<'a> {
    /// Lists the operations of `document`. Names depend on the whole document and not on its order,
    /// so they are the same on each import.
    pub(super) fn all(
        document: &'a Document,
        service: &str,
        skipped: &mut Vec<Skipped>,
    ) -> Vec<Self> {
        let mut all = Vec::new();
        let paths = document.resolve(&document.root()["paths"]);
        for (path, item) in
            entries(paths.unwrap_or(&Value::Null)).filter(|(path, _)| !path.starts_with("x-"))
        {
            let mut skip = |method: &str, reason| {
                let operation = format!("{method} {}", excerpt(path, 200));
                skipped.push(Skipped { operation, reason });
            };
            let item = match document.resolve(item) {
                Ok(item) => item,
                Err(reason) => {
                    skip("*", reason);
                    continue;
                }
            };
            let written = |method: &&str| Some((method.to_uppercase(), item.get(method)?));
            for (method, value) in METHODS.iter().filter_map(written) {
                match document.resolve(value) {
                    Ok(value) if value.is_object() => all.push(Self {
                        document,
                        method,
                        path,
                        value,
                        item,
                        name: String::new(),
                    }),
                    Ok(_) => skip(&method, "it is not a map".to_owned()),
                    Err(reason) => skip(&method, reason),
                }
            }
        }
        // Some file systems do not tell capitals apart.
        let mut uses: HashMap<String, usize> = HashMap::new();
        for operation in &all {
            *uses.entry(operation.stem().to_lowercase()).or_default() += 1;
        }
        for operation in &mut all {
            let stem = operation.stem();
            let identity = format!("{} {}", operation.method, operation.path);
            operation.name = names::tool(service, &stem, &identity, uses[&stem.to_lowercase()] > 1);
        }
        all
    }

    fn id(&self) -> String {
        let id = self.value.get("operationId").filter(|id| !id.is_null());
        id.map(|id| plain_text(id).into_owned()).unwrap_or_default()
    }

    fn stem(&self) -> String {
        let id = names::safe(&self.id(), "-");
        if !id.is_empty() {
            return id;
        }
        let route = format!("{} {}", self.method.to_lowercase(), self.path);
        names::safe(&route, "-")
    }

    pub(super) fn label(&self) -> String {
        format!("{} {}", self.method, excerpt(self.path, 200))
    }

    /// A description for an operation that has none: `Get my user (GET /users/@me)`.
    pub(super) fn in_words(&self) -> String {
        let words = names::snake(&self.id()).replace('_', " ");
        match words.split_at_checked(1) {
            Some((first, rest)) => format!("{}{rest} ({})", first.to_uppercase(), self.label()),
            None => self.label(),
        }
    }

    /// The first success that it lists, with its status.
    pub(super) fn success(&self) -> Option<(u16, &'a Value)> {
        let successes = entries(&self.value["responses"]).filter(|(code, _)| code.starts_with('2'));
        let (code, response) = successes.min_by_key(|(code, _)| *code)?;
        let status = code.parse().ok().filter(|code| (200..300).contains(code));
        Some((status.unwrap_or(200), self.document.resolve(response).ok()?))
    }

    /// The media types of its successes.
    pub(super) fn response_types(&self) -> Vec<&'a str> {
        let produces = list(self.inherited("produces")).iter().map(text);
        let successes = entries(&self.value["responses"]).filter(|(code, _)| code.starts_with('2'));
        let successes = successes.filter_map(|(_, response)| self.document.resolve(response).ok());
        let offered = successes.flat_map(|response| entries(&response["content"]));
        let offered = offered.map(|(kind, _)| kind.as_str());
        offered.chain(produces).take(32).collect()
    }

    pub(super) fn answers_in_json(&self) -> bool {
        let is_json = |kind: &str| kind.starts_with("application/json");
        self.response_types().into_iter().any(is_json)
    }

    /// The operation's value for `key`, or else the document's.
    pub(super) fn inherited(&self, key: &str) -> &'a Value {
        self.value.get(key).unwrap_or(&self.document.root()[key])
    }

    pub(super) fn tags(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        list(&self.value["tags"]).iter().map(text)
    }
}

/// Which operations to import. One must match an entry of each list that has any.
#[derive(Default)]
pub struct Selection {
    pub globs: Vec<String>,
    pub tags: Vec<String>,
    pub methods: Vec<String>,
}

impl Selection {
    pub(super) fn is_everything(&self) -> bool {
        self.globs.is_empty() && self.tags.is_empty() && self.methods.is_empty()
    }

    pub(super) fn has(&self, operation: &Operation<'_>) -> bool {
        !self.verdicts(operation).contains(&false)
    }

    /// Whether it passes the globs, the tags and the methods.
    pub(super) fn verdicts(&self, operation: &Operation<'_>) -> [bool; 3] {
        let matches = |patterns: &[String], texts: &[&str]| {
            // A comma separates entries, unless it is a part of a tag or a path.
            let parts = patterns
                .iter()
                .flat_map(|list| list.split(',').map(str::trim));
            let entries = parts.chain(patterns.iter().map(String::as_str));
            let entries = entries.filter(|entry| !entry.is_empty());
            let mut globs = entries.map(WildMatch::new_case_insensitive);
            patterns.is_empty() || globs.any(|glob| texts.iter().any(|text| glob.matches(text)))
        };
        let id = operation.id();
        let stem = operation.stem();
        let label = operation.label();
        let name = &operation.name;
        let path = operation.path;
        let spellings = [name, &id, &stem, path, path.trim_start_matches('/'), &label];
        [
            matches(&self.globs, &spellings),
            matches(&self.tags, &operation.tags().collect::<Vec<_>>()),
            matches(&self.methods, &[&operation.method]),
        ]
    }
}
