//! How a request spells a list or a map in its path, its query or its form.

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use crate::json::child;
use crate::problem::{quoted_list, suggest};
use crate::reader::Reader;

/// How a list or a map is spelt in a query or a form.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum FieldStyle {
    /// `k=a&k=b` and `k[x]=1`
    #[default]
    Repeat,
    /// `k=a,b` and `k=x,1`
    Joined(char),
    /// `k[]=a&k[]=b` and `k[x]=1`
    Brackets,
    /// `k=a&k=b` and `x=1`
    Spread,
    Json,
}

pub(crate) const FIELD_STYLES: [(&str, FieldStyle); 8] = [
    ("repeat", FieldStyle::Repeat),
    ("comma", FieldStyle::Joined(',')),
    ("space", FieldStyle::Joined(' ')),
    ("pipe", FieldStyle::Joined('|')),
    ("tab", FieldStyle::Joined('\t')),
    ("brackets", FieldStyle::Brackets),
    ("spread", FieldStyle::Spread),
    ("json", FieldStyle::Json),
];

/// How a value is spelt in a path, as in RFC 6570, where a `*` explodes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PathStyle {
    Simple {
        explode: bool,
    },
    Label {
        explode: bool,
    },
    Matrix {
        explode: bool,
    },
    /// The value's slashes are kept, so it may fill several segments.
    Segments,
}

pub(crate) const PATH_STYLES: [(&str, PathStyle); 7] = [
    ("simple", PathStyle::Simple { explode: false }),
    ("simple*", PathStyle::Simple { explode: true }),
    ("label", PathStyle::Label { explode: false }),
    ("label*", PathStyle::Label { explode: true }),
    ("matrix", PathStyle::Matrix { explode: false }),
    ("matrix*", PathStyle::Matrix { explode: true }),
    ("segments", PathStyle::Segments),
];

/// One style for every name, or one for each.
#[derive(Clone, Debug)]
pub struct Styles<S = FieldStyle> {
    all: Option<S>,
    named: IndexMap<String, S>,
}

impl<S> Default for Styles<S> {
    fn default() -> Self {
        Self {
            all: None,
            named: IndexMap::new(),
        }
    }
}

impl<S: Copy> Styles<S> {
    pub fn of(&self, name: &str) -> Option<S> {
        self.named.get(name).copied().or(self.all)
    }

    pub fn is_named(&self, name: &str) -> bool {
        self.named.contains_key(name)
    }

    pub fn set(&mut self, name: &str, style: S) {
        self.named.insert(name.to_owned(), style);
    }
}

#[derive(Deserialize, JsonSchema)]
#[schemars(description = "", extend("type" = ["object", "string"], "additionalProperties" = {"type": "string"}))]
pub(crate) struct StylesFile(Value);

/// Reads the styles under the request's `key`. `names` are those that can have a style, where the
/// file shows them.
pub(crate) fn check_styles<S: Copy>(
    reader: &mut Reader,
    at: &str,
    file: Option<StylesFile>,
    names: Option<Vec<&str>>,
    known: &[(&str, S)],
) -> Styles<S> {
    let read = |reader: &mut Reader, at: &str, word: &Value| {
        let found = known.iter().find(|(name, _)| word == name);
        if found.is_none() {
            let all = quoted_list(known.iter().map(|(name, _)| *name));
            let message = format!("{word} is not a style");
            reader.error(at, message, format!("Use one of {all}."));
        }
        found.map(|(_, style)| *style)
    };
    let mut styles = Styles::default();
    match file.map(|file| file.0) {
        None => {}
        Some(Value::Object(named)) => {
            for (name, word) in named {
                let at = child(at, &name);
                if let Some(names) = names
                    .as_ref()
                    .filter(|known| !known.contains(&name.as_str()))
                {
                    let help = suggest(&name, names.iter().copied(), "Remove it.");
                    let message = format!("there is no `{name}` for this style to apply to");
                    reader.warn(&at, message, help);
                }
                let style = read(reader, &at, &word);
                styles.named.extend(style.map(|style| (name, style)));
            }
        }
        Some(word) => styles.all = read(reader, at, &word),
    }
    styles
}
