//! Where the secrets of a request were inserted.
//!
//! A request is built twice: with its secrets, and with a mark in the place of each. A mark is
//! only letters and digits, so every encoding leaves it alone, and it is random, so no input can
//! forge one. That hides even a secret too short to search for, and lets curl name its variable.

use parking_lot::Mutex;
use serde_json::Value;
use toolmill_secrets::REDACTED;
use toolmill_text::plain_text;

/// Something as it is sent, and with marks in the place of its secrets.
#[derive(Clone, Debug, Default)]
pub(crate) struct Pair<T> {
    pub real: T,
    pub marked: T,
}

impl<T> Pair<T> {
    pub(crate) fn plain(value: T) -> Self
    where
        T: Clone,
    {
        Self {
            real: value.clone(),
            marked: value,
        }
    }

    pub(crate) fn map<U>(self, change: impl Fn(T) -> U) -> Pair<U> {
        Pair {
            real: change(self.real),
            marked: change(self.marked),
        }
    }
}

impl Pair<Value> {
    pub(crate) fn into_text(self) -> Pair<String> {
        self.map(|value| plain_text(&value).into_owned())
    }

    /// As text in which each value is `spelt`, and the items of a list are joined by `separator`.
    pub(crate) fn joined(self, separator: &str, spelt: impl Fn(&str) -> String) -> Pair<String> {
        let text = |value: &Value| spelt(&plain_text(value));
        self.map(|value| match &value {
            Value::Array(items) => items.iter().map(text).collect::<Vec<_>>().join(separator),
            one => text(one),
        })
    }
}

impl Pair<String> {
    pub(crate) fn push(&mut self, other: &Self) {
        self.real.push_str(&other.real);
        self.marked.push_str(&other.marked);
    }

    pub(crate) fn push_plain(&mut self, text: &str) {
        self.real.push_str(text);
        self.marked.push_str(text);
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Secret {
    /// The shell variable that stands for it.
    pub variable: String,
    pub value: String,
}

pub(crate) enum Piece<'a> {
    Plain(&'a str),
    Secret(Secret),
}

/// The secrets of one request, each with its mark.
pub(crate) struct Marks {
    delimiter: String,
    secrets: Mutex<Vec<Secret>>,
}

impl Marks {
    pub(crate) fn new() -> Self {
        Self {
            delimiter: format!("tm{:016x}z", getrandom::u64().unwrap_or(u64::MAX / 3)),
            secrets: Mutex::default(),
        }
    }

    /// The mark for `value`. `name` is made fit for a shell.
    pub(crate) fn mark(&self, value: &str, name: &str) -> String {
        let mut variable = name.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        if variable.starts_with(|c: char| c.is_ascii_digit()) {
            variable.insert(0, '_');
        }
        let mut secrets = self.secrets.lock();
        secrets.push(Secret {
            variable,
            value: value.to_owned(),
        });
        format!("{0}{1}{0}", self.delimiter, secrets.len() - 1)
    }

    pub(crate) fn pair(&self, value: String, name: &str) -> Pair<String> {
        Pair {
            marked: self.mark(&value, name),
            real: value,
        }
    }

    /// `value` in the same shape, with a mark for everything in it.
    pub(crate) fn mark_all(&self, value: &Value, name: &str) -> Value {
        map_leaves(value, &|leaf| match leaf {
            Value::Null => Value::Null,
            _ => self.mark(&plain_text(leaf), name).into(),
        })
    }

    /// `value` with a mark wherever a hook may have put one of `secrets`.
    pub(crate) fn mark_found(&self, value: &Value, secrets: &[Secret]) -> Value {
        // Anything shorter would be found in ordinary words.
        const SHORTEST_INSIDE_TEXT: usize = 4;
        map_leaves(value, &|leaf| {
            let Value::String(text) = leaf else {
                return leaf.clone();
            };
            let mut text = text.clone();
            for Secret { variable, value } in
                secrets.iter().filter(|secret| !secret.value.is_empty())
            {
                if text == *value || (value.len() >= SHORTEST_INSIDE_TEXT && text.contains(value)) {
                    text = text.replace(value, &self.mark(value, variable));
                }
            }
            text.into()
        })
    }

    pub(crate) fn pieces<'a>(&self, marked: &'a str) -> Vec<Piece<'a>> {
        let secrets = self.secrets.lock();
        let piece = |(position, text): (usize, &'a str)| {
            let index = text.parse::<usize>().ok().filter(|_| position % 2 == 1);
            index
                .and_then(|index| secrets.get(index).cloned())
                .map_or(Piece::Plain(text), Piece::Secret)
        };
        marked
            .split(&self.delimiter)
            .enumerate()
            .map(piece)
            .collect()
    }

    pub(crate) fn secrets_in(&self, marked: &str) -> Vec<Secret> {
        let secret = |piece| match piece {
            Piece::Secret(secret) => Some(secret),
            Piece::Plain(_) => None,
        };
        self.pieces(marked).into_iter().filter_map(secret).collect()
    }

    /// Every secret that has a mark.
    pub(crate) fn values(&self) -> Vec<String> {
        self.secrets
            .lock()
            .iter()
            .map(|it| it.value.clone())
            .collect()
    }

    pub(crate) fn is_in(&self, marked: &str) -> bool {
        marked.contains(&self.delimiter)
    }

    pub(crate) fn shown(&self, marked: &str) -> String {
        let text = |piece| match piece {
            Piece::Plain(text) => text,
            Piece::Secret(_) => REDACTED,
        };
        self.pieces(marked).into_iter().map(text).collect()
    }

    pub(crate) fn shown_value(&self, marked: &Value) -> Value {
        map_leaves(marked, &|leaf| match leaf {
            Value::String(text) => self.shown(text).into(),
            other => other.clone(),
        })
    }
}

fn map_leaves(value: &Value, change: &impl Fn(&Value) -> Value) -> Value {
    match value {
        Value::Array(items) => items.iter().map(|item| map_leaves(item, change)).collect(),
        Value::Object(map) => map
            .iter()
            .map(|(key, item)| (key, map_leaves(item, change)))
            .collect(),
        leaf => change(leaf),
    }
}
