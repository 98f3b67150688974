//! Finds the values that their name or their shape shows to be credentials.

mod names;
mod shapes;

use percent_encoding::percent_decode_str;
use serde_json::Value;

use crate::head;
pub use names::FieldRules;
use names::{Hint, Rule};
pub use names::{is_cursor_name, plain_name};
pub use shapes::vendor_keys;
pub(crate) use shapes::{is_opaque, is_random, shaped_credentials};

/// No more of a text than this is taken for the value that follows a label.
const LONGEST_LABELLED: usize = 4096;

/// A value to hide, with the field that held it.
pub(crate) struct Found {
    pub field: String,
    pub value: String,
    /// Whether a `redact` list or a schema asked for it, so that it need not look like a secret.
    pub is_declared: bool,
}

/// Where in a document a value stands.
#[derive(Clone, Copy)]
struct Place<'a> {
    /// The key that holds it.
    field: &'a str,
    /// What it is called: its key, or the `name` beside a `value`.
    name: &'a str,
    /// That of the nearest field around it that has one.
    rule: Option<Rule>,
    /// In an error, `password` more often holds a complaint than a password.
    is_doubtful: bool,
}

/// Whether the variable `name` holds a credential as a whole.
pub fn is_credential_variable(name: &str, value: &str, rules: &FieldRules) -> bool {
    let value = value.trim();
    match rules.of(name) {
        Some(rule) => rule == Rule::Redact,
        None => fits(names::hint(name), value, false) || shaped_credentials(value) == [value],
    }
}

pub(crate) fn find(value: &Value, rules: &FieldRules, is_error: bool) -> Vec<Found> {
    let mut search = Search {
        rules,
        found: Vec::new(),
    };
    let whole = Place {
        field: "",
        name: "",
        rule: None,
        is_doubtful: is_error,
    };
    search.visit(value, whole);
    search.found
}

fn fits(hint: Hint, value: &str, is_doubtful: bool) -> bool {
    !shapes::is_placeholder(value)
        && match hint {
            Hint::Certain if !is_doubtful => true,
            Hint::Certain | Hint::Likely => is_opaque(value),
            Hint::Possible => is_random(value),
            Hint::Cursor | Hint::None => false,
        }
}

/// The name that stands before the separator at `at`, and a little of what leads up to it.
fn label_before(text: &str, at: usize) -> (&str, &str) {
    let before = &text[text.ceil_char_boundary(at.saturating_sub(80))..at];
    let label = before.trim_end_matches([' ', '"', '\'', '\\']);
    let lead = label.trim_end_matches(|c: char| c.is_ascii_alphanumeric() || "_-".contains(c));
    label.split_at(lead.len())
}

struct Search<'a> {
    rules: &'a FieldRules,
    found: Vec<Found>,
}

impl Search<'_> {
    fn keep(&mut self, place: Place<'_>, value: &str) {
        self.found.push(Found {
            field: place.field.to_owned(),
            value: value.to_owned(),
            is_declared: place.rule == Some(Rule::Redact),
        });
    }

    fn inside<'p>(&self, outer: Place<'_>, field: &'p str, name: &'p str) -> Place<'p> {
        Place {
            field,
            name,
            rule: self.rules.of(name).or(outer.rule),
            is_doubtful: outer.is_doubtful || matches!(field, "error" | "errors"),
        }
    }

    fn visit(&mut self, value: &Value, place: Place<'_>) {
        match value {
            Value::Object(fields) => {
                let label = ["name", "Name", "key", "Key"]
                    .into_iter()
                    .find_map(|key| fields.get(key)?.as_str());
                for (field, item) in fields {
                    let name = match field.as_str() {
                        "value" | "Value" => label.unwrap_or(place.name),
                        own => own,
                    };
                    let mut inner = self.inside(place, field, name);
                    inner.rule = self.rules.of(field).or(inner.rule);
                    self.visit(item, inner);
                }
            }
            Value::Array(items) => items.iter().for_each(|item| self.visit(item, place)),
            Value::String(text) => self.text(text, place),
            Value::Number(_) | Value::Bool(_) if place.rule == Some(Rule::Redact) => {
                self.keep(place, &value.to_string());
            }
            // Under a plural such as `api_keys`, a number is a count.
            Value::Number(number)
                if place.rule.is_none()
                    && number.as_str().len() >= 4
                    && !place.name.ends_with('s')
                    && self.rules.hint(place.name) == Hint::Certain =>
            {
                self.keep(place, number.as_str());
            }
            _ => {}
        }
    }

    fn text(&mut self, text: &str, place: Place<'_>) {
        let hint = self.rules.hint(place.name);
        let is_hidden = match place.rule {
            Some(Rule::Reveal) => return,
            Some(Rule::Redact) => true,
            None => fits(hint, text.trim(), place.is_doubtful),
        };
        if is_hidden {
            self.keep(place, text.trim());
        }
        let unnamed = Place {
            name: "",
            rule: None,
            ..place
        };
        if text.starts_with(['{', '['])
            && let Ok(inner) = serde_json::from_str(text)
        {
            return self.visit(&inner, unnamed);
        }
        // A cursor is often a JWT.
        for credential in shaped_credentials(text) {
            let start = credential.as_ptr().addr() - text.as_ptr().addr();
            let label = text[..start]
                .strip_suffix('=')
                .map_or("", |before| label_before(text, before.len()).1);
            let is_cursor = [hint, self.rules.hint(label)].contains(&Hint::Cursor);
            if !is_cursor && self.rules.of(label) != Some(Rule::Reveal) {
                self.keep(unnamed, credential);
            }
        }
        for (at, _) in text.match_indices(['=', ':', '>']) {
            self.labelled(text, at, unnamed);
        }
    }

    /// What follows the separator at `at`, in a query, a form, XML, a settings file or a log.
    fn labelled(&mut self, text: &str, at: usize, outer: Place<'_>) {
        let (lead, name) = label_before(text, at);
        let (place, hint) = (self.inside(outer, name, name), self.rules.hint(name));
        let is_declared = place.rule == Some(Rule::Redact);
        if !is_declared && (place.rule.is_some() || matches!(hint, Hint::None | Hint::Cursor)) {
            return;
        }
        let rest = head(&text[at + 1..], LONGEST_LABELLED);
        let start = rest.trim_start_matches([' ', '\\']);
        let until = |text: &str, ends: &str| {
            let end = text.find(|c| ends.contains(c)).unwrap_or(text.len());
            text[..end].trim_end_matches('\\').trim().to_owned()
        };
        const WORD_ENDS: &str = " \t\r\n&;,\"'<>})";
        let (value, is_prose) = match (&text[at..=at], start.get(..1)) {
            (">", _) if lead.ends_with(['<', ':']) => (until(rest, "<"), false),
            (">", _) => return,
            (_, Some(quote @ ("\"" | "'"))) => (until(&start[1..], quote), false),
            ("=", _) if start.len() == rest.len() => {
                let written = until(start, WORD_ENDS);
                let decoded = percent_decode_str(&written).decode_utf8_lossy();
                (decoded.into_owned(), false)
            }
            _ if is_declared => (until(start, "\r\n,}"), false),
            _ => (until(start, WORD_ENDS), true),
        };
        // Source code has such labels too, before a call or another name.
        let is_code = is_prose && (value.contains('(') || !value.contains(char::is_numeric));
        if is_declared || (!is_code && fits(hint, &value, is_prose || place.is_doubtful)) {
            self.keep(place, &value);
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn found(value: &Value) -> Vec<String> {
        let mut values: Vec<_> = find(value, &FieldRules::default(), false)
            .into_iter()
            .map(|found| found.value)
            .collect();
        values.dedup();
        values
    }

    #[test]
    fn a_name_shows_a_credential_however_it_is_spelt() {
        for name in [
            "access_token",
            "refreshToken",
            "X-Api-Key",
            "apikey",
            "CLIENT_SECRET",
            "SecretAccessKey",
            "new_password",
            "password_confirmation",
            "page_access_token",
        ] {
            assert_eq!(found(&json!({name: "abc"})), ["abc"], "{name}");
        }
    }

    #[test]
    fn ordinary_data_is_left_alone() {
        let ordinary = json!({
            "next_page_token": "CiAKGjBpNDd2Nmp2Zml2cXRwYjBpOXA",
            "NextToken": "eyJhbGciOiJIUzI1NiJ9.eyJvZmZzZXQiOjIwfQ.c2lnbmF0dXJlLWhlcmU",
            "token_type": "Bearer",
            "token": "USDC",
            "key": "PROJ-1234",
            "idempotency_key": "3f9a1c5e7b2d4f6a8c0e1b3d5f7a9c2e",
            "total_tokens": 123456,
            "has_password": "yes",
            "password": "********",
            "pwd": "/home/ada",
            "errors": {"password": ["is too short"]},
            "help": "Password: must be long. In code, password = read_password()",
        });
        assert_eq!(found(&ordinary), Vec::<String>::new());
    }

    #[test]
    fn a_credential_is_found_inside_text_and_beside_its_name() {
        for holder in [
            json!("scope=all&access_token=a%2Fb1&x=1"),
            json!("<auth><ns:Password>a/b1</ns:Password></auth>"),
            json!("{\"user\": {\"secret\": \"a/b1\"}}"),
            json!("api_key = 'a/b1'"),
            json!([{"Name": "DB_PASSWORD", "Value": "a/b1"}]),
        ] {
            assert_eq!(found(&holder), ["a/b1"], "{holder}");
        }
    }
}
