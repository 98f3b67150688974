//! Finds the values that their name or their shape shows to be credentials.

mod names;
mod shapes;

use percent_encoding::percent_decode_str;
use serde_json::Value;
use toolmill_payload::{Node, Payload, Piece};
use toolmill_text::{head, is_listed};

use crate::split_scheme;
pub use names::{FieldRules, is_cursor_name};
use names::{Hint, Rule};
pub use shapes::vendor_keys;
pub(crate) use shapes::{is_generated, is_opaque, is_random, shaped_credentials};

/// No more of a text than this is taken for the value that follows a label.
const LONGEST_LABELLED: usize = 4096;

/// The fields that say what the `value` beside them is.
const LABELS: [&str; 4] = ["name", "Name", "key", "Key"];

/// A value to hide, with the field that held it.
pub(crate) struct Found {
    pub field: String,
    pub value: String,
    /// Whether a `redact` list or a schema asked for it, so that it need not look like a secret.
    pub is_declared: bool,
    /// Whether its field's name leaves room for doubt, as `token` does.
    pub is_vague: bool,
}

/// Where in a document a value stands.
#[derive(Clone, Copy)]
struct Position<'a> {
    /// The key that holds it.
    field: &'a str,
    /// What it is called: its key, or the `name` beside a `value`.
    name: &'a str,
    hint: Hint,
    /// The rule of the nearest field around it that has one.
    rule: Option<Rule>,
    /// Whether it is in an error, where `password` more often holds a complaint than a password.
    is_doubtful: bool,
}

impl Position<'_> {
    /// The position of an item of the list that stands here.
    fn of_item(self, is_string: bool) -> Self {
        // A list under `password` says what is wrong with one.
        let is_singular = !self.name.ends_with('s');
        Self {
            is_doubtful: self.is_doubtful || (is_singular && is_string),
            ..self
        }
    }
}

/// Whether the variable `name` holds a credential as a whole.
pub fn is_credential_variable(name: &str, value: &str, rules: &FieldRules) -> bool {
    let value = value.trim();
    // Data is full of keys that open nothing, and the environment is not.
    let hint = match names::hint(name) {
        Hint::Possible => Hint::Indirect,
        other => other,
    };
    match rules.of(name) {
        Some(rule) => rule == Rule::Redact,
        None => fits(hint, value, false) || shaped_credentials(value) == [value],
    }
}

/// As [`is_credential_variable`], for a variable of someone else's program, which has no `secrets` to say so.
/// It also counts a key under any name, and a connection string or a URL with a password or a key in it.
pub fn may_hold_credential(name: &str, value: &str, rules: &FieldRules) -> bool {
    if rules.of(name).is_some() || is_credential_variable(name, value, rules) {
        return rules.of(name) != Some(Rule::Reveal);
    }
    let last_word = name.rsplit('_').next().unwrap_or(name);
    let lowered = value.to_ascii_lowercase();
    let rest = value.split_once("://").map(|(_, rest)| rest);
    let authority = rest
        .unwrap_or(value)
        .split(['/', '?', '#', ' '])
        .next()
        .unwrap_or_default();
    let login = authority.rsplit_once('@').map_or("", |(login, _)| login);
    let has_key = match rest {
        Some(rest) => rest.split(['/', '?', '&', '=', '@']).any(is_random),
        None => {
            is_random(value) && !is_listed("id sha hash commit ref revision version", last_word)
        }
    };
    has_key
        || login.contains(':')
        || is_listed("pw", last_word)
        || ["password=", "pwd="]
            .iter()
            .any(|label| lowered.contains(label))
}

pub(crate) fn find(value: &Value, rules: &FieldRules, is_error: bool) -> Vec<Found> {
    search(rules, is_error, |search, whole| search.visit(value, whole))
}

pub(crate) fn find_in_payload(payload: &Payload, rules: &FieldRules, is_error: bool) -> Vec<Found> {
    match payload.as_parsed() {
        Some(value) => find(value, rules, is_error),
        None => search(rules, is_error, |search, whole| {
            search.visit_piece(Node::root(&payload.json()).piece(), whole);
        }),
    }
}

fn search(
    rules: &FieldRules,
    is_error: bool,
    visit: impl FnOnce(&mut Search<'_>, Position<'_>),
) -> Vec<Found> {
    let mut search = Search {
        rules,
        found: Vec::new(),
    };
    let whole = Position {
        field: "",
        name: "",
        hint: Hint::None,
        rule: None,
        is_doubtful: is_error,
    };
    visit(&mut search, whole);
    search.found
}

fn fits(hint: Hint, value: &str, is_doubtful: bool) -> bool {
    !shapes::is_placeholder(value)
        && match hint {
            Hint::Certain if !is_doubtful => true,
            Hint::Certain | Hint::Likely => is_opaque(value),
            Hint::Indirect => shapes::is_generated(value),
            Hint::Possible => is_random(value),
            Hint::Cursor | Hint::None => false,
        }
}

/// Whether `text` starts as an `Authorization` header does, with `credential` after its scheme.
fn follows_scheme(text: &str, credential: &str) -> bool {
    let scheme = split_scheme(text).0;
    let is_known = is_listed("basic bearer token apikey bot", scheme);
    // A short login in base64 may have no digit.
    let is_mixed_case = credential.chars().skip(1).any(char::is_uppercase);
    !scheme.is_empty()
        && !shapes::is_placeholder(credential)
        && (shapes::is_generated(credential)
            || (is_known && !credential.contains(' ') && (is_opaque(credential) || is_mixed_case)))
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
    fn add(&mut self, position: Position<'_>, value: &str) {
        self.found.push(Found {
            field: position.field.to_owned(),
            value: value.to_owned(),
            is_declared: position.rule == Some(Rule::Redact),
            is_vague: position.hint == Hint::Likely,
        });
    }

    fn inside<'p>(&self, outer: Position<'_>, field: &'p str, name: &'p str) -> Position<'p> {
        Position {
            field,
            name,
            hint: self.rules.hint_within(outer.name, name),
            rule: self.rules.of(name).or(outer.rule),
            is_doubtful: outer.is_doubtful || matches!(field, "error" | "errors"),
        }
    }

    /// The position of `field` in the object at `outer`, which has `label` under one of [`LABELS`].
    fn of_field<'p>(
        &self,
        outer: Position<'p>,
        field: &'p str,
        label: Option<&'p str>,
    ) -> Position<'p> {
        let name = match field {
            "value" | "Value" => label.unwrap_or(outer.name),
            own => own,
        };
        let mut inner = self.inside(outer, field, name);
        inner.rule = self.rules.of(field).or(inner.rule);
        inner
    }

    fn visit_piece(&mut self, piece: Piece<'_>, position: Position<'_>) {
        match piece {
            Piece::Whole(value) => self.visit(&value, position),
            Piece::List(items) => {
                for item in items.map(Node::piece) {
                    let is_string = matches!(item, Piece::Whole(Value::String(_)));
                    self.visit_piece(item, position.of_item(is_string));
                }
            }
            Piece::Object(fields) => {
                let label = LABELS.iter().find_map(|key| fields.get(*key)?.as_string());
                for (field, item) in &fields {
                    let inner = self.of_field(position, field, label.as_deref());
                    self.visit_piece(item.piece(), inner);
                }
            }
        }
    }

    fn visit(&mut self, value: &Value, position: Position<'_>) {
        match value {
            Value::Object(fields) => {
                let label = LABELS.iter().find_map(|key| fields.get(*key)?.as_str());
                for (field, item) in fields {
                    self.visit(item, self.of_field(position, field, label));
                }
            }
            Value::Array(items) => {
                if let [Value::String(name), Value::String(value)] = &items[..]
                    && shapes::is_generated(split_scheme(value).1)
                {
                    self.text(value, self.inside(position, position.field, name));
                }
                for item in items {
                    self.visit(item, position.of_item(item.is_string()));
                }
            }
            Value::String(text) => self.text(text, position),
            Value::Number(_) | Value::Bool(_) if position.rule == Some(Rule::Redact) => {
                self.add(position, &value.to_string());
            }
            // Under a plural such as `api_keys`, a number is a count.
            Value::Number(number)
                if position.rule.is_none()
                    && number.as_str().len() >= 4
                    && !position.name.ends_with('s')
                    && position.hint == Hint::Certain =>
            {
                self.add(position, number.as_str());
            }
            _ => {}
        }
    }

    fn text(&mut self, text: &str, position: Position<'_>) {
        let hint = position.hint;
        let whole = text.trim();
        match (position.rule, split_scheme(whole).1) {
            (Some(Rule::Reveal), _) => return,
            (Some(Rule::Redact), _) => self.add(position, whole),
            (None, _) if fits(hint, whole, position.is_doubtful) => self.add(position, whole),
            (None, after_scheme) if hint == Hint::Likely && follows_scheme(whole, after_scheme) => {
                self.add(position, after_scheme);
            }
            (None, _) => {}
        }
        // The bytes of a large file spell the shape of some key by chance.
        let is_base64 = |byte: u8| byte.is_ascii_alphanumeric() || b"+/=".contains(&byte);
        if position.field == "base64" && text.len() > 256 && text.bytes().all(is_base64) {
            return;
        }
        let unnamed = Position {
            name: "",
            hint: Hint::None,
            rule: None,
            ..position
        };
        if text.starts_with(['{', '['])
            && let Ok(inner) = serde_json::from_str(text)
        {
            return self.visit(&inner, unnamed);
        }
        for credential in shaped_credentials(text) {
            let start = credential.as_ptr().addr() - text.as_ptr().addr();
            let label = text[..start]
                .strip_suffix('=')
                .map_or("", |before| label_before(text, before.len()).1);
            // A cursor is often a JWT.
            let is_cursor = [hint, self.rules.hint(label)].contains(&Hint::Cursor);
            if !is_cursor && self.rules.of(label) != Some(Rule::Reveal) {
                self.add(unnamed, credential);
            }
        }
        let mut taken_up_to = 0;
        for (at, _) in text.match_indices(['=', ':', '>']) {
            if at >= taken_up_to {
                taken_up_to = at + self.labelled(text, at, unnamed).unwrap_or(0);
            }
        }
    }

    /// What follows the separator at `at`, in a query, a form, XML, a settings file or a log.
    /// Gives its length, if it is hidden.
    fn labelled(&mut self, text: &str, at: usize, outer: Position<'_>) -> Option<usize> {
        let (lead, name) = label_before(text, at);
        let position = self.inside(outer, name, name);
        let hint = position.hint;
        let is_declared = position.rule == Some(Rule::Redact);
        if !is_declared && (position.rule.is_some() || matches!(hint, Hint::None | Hint::Cursor)) {
            return None;
        }
        let rest = head(&text[at + 1..], LONGEST_LABELLED);
        let start = rest.trim_start_matches([' ', '\\']);
        let until = |text: &str, ends: &str| {
            let end = text.find(|c| ends.contains(c)).unwrap_or(text.len());
            text[..end].trim_end_matches('\\').trim().to_owned()
        };
        const WORD_ENDS: &str = " \t\r\n&;,|\"'<>})";
        let (value, is_prose) = match (&text[at..=at], start.get(..1)) {
            (">", _) if lead.ends_with(['<', ':']) => (until(rest, "<"), false),
            (">", _) => return None,
            (_, Some(quote @ ("\"" | "'"))) => (until(&start[1..], quote), false),
            ("=", _) if start.len() == rest.len() => {
                let written = until(start, WORD_ENDS);
                let decoded = percent_decode_str(&written).decode_utf8_lossy();
                (decoded.into_owned(), false)
            }
            _ if is_declared => (until(start, "\r\n,}"), false),
            _ => {
                let after_scheme = until(split_scheme(start).1, WORD_ENDS);
                if hint == Hint::Likely && follows_scheme(start, &after_scheme) {
                    (after_scheme, false)
                } else {
                    (until(start, WORD_ENDS), true)
                }
            }
        };
        // Source code has such labels too, before a call or another name.
        let is_code = is_prose && (value.contains('(') || !value.contains(char::is_numeric));
        let after_scheme = split_scheme(&value).1;
        if is_declared || (!is_code && fits(hint, &value, is_prose || position.is_doubtful)) {
            self.add(position, &value);
        } else if hint == Hint::Likely && follows_scheme(&value, after_scheme) {
            self.add(position, after_scheme);
        } else {
            return None;
        }
        Some(value.len())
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
            "totp": "disabled",
            "require_password": "sometimes",
            "form": {"password": ["is too short"]},
            "pagination": {"token": "CiAKGjBpNDd2Nmp2Zml2cXRwYjBpOXA"},
            "api_key_id": "key_0123456789ab",
            "secrets": {"name": "db-prod-2026-01", "rotated": "2026-01-02T03:04:05Z"},
            "auth": {"connection": "google-oauth2", "zone": "ap-southeast-2"},
            "required": ["api_key", "username"],
            "example": "Send ?api_key=YOUR_KEY_HERE, or Authorization: Basic login",
            "help": "Password: must be long. In code, password = read_password()",
        });
        assert_eq!(found(&ordinary), Vec::<String>::new());
    }

    #[test]
    fn the_base64_of_a_file_has_no_key_by_chance() {
        let key = format!("AKIA{}", "Q7ZM".repeat(4));
        let bytes = format!("{}+{key}+", "iVBO".repeat(100));
        assert_eq!(found(&json!({"base64": bytes})), Vec::<String>::new());
        assert_eq!(found(&json!({"log": bytes, "base64": key})), [key]);
    }

    #[test]
    fn a_generated_value_is_found_under_a_name_that_is_less_direct() {
        const VALUE: &str = "9f8e7d6c5b4a39281706f5e4";
        for holder in [
            json!({"api_key_live": VALUE}),
            json!({"accessTokenV2": VALUE}),
            json!({"tokens": {"access": VALUE}}),
            json!({"secrets": {"DB": VALUE}}),
            json!({"X-Session-Id": VALUE}),
            json!({"recovery_codes": [VALUE]}),
            json!([["X-Api-Key", VALUE]]),
            json!({"Authorization": format!("Basic {VALUE}")}),
            json!({"X-Auth": format!("Token {VALUE}")}),
            json!(format!("> authorization: bearer {VALUE}\n> Accept: */*")),
            json!(format!("-H 'Authorization: ApiKey {VALUE}'")),
            json!(format!("https://b.example/f?X-Amz-Signature={VALUE}")),
        ] {
            assert_eq!(found(&holder), [VALUE], "{holder}");
        }
        for value in ["/AbCdEf0123456789xyzQ+w==", "<Xy7!kq9>"] {
            assert_eq!(found(&json!({"token": value})), [value]);
        }
    }

    #[test]
    fn a_variable_is_a_credential_whatever_follows_the_telling_word() {
        let is_one = |name, value| is_credential_variable(name, value, &FieldRules::default());
        for name in ["API_KEY_PROD", "GITHUB_TOKEN_RO", "OPENWEATHER_KEY"] {
            assert!(is_one(name, "abcdef0123456789"), "{name}");
        }
        assert!(!is_one("PROJECT_KEY", "PROJ-1234") && !is_one("TOKEN_URL", "auth1.example.com"));
        assert!(!is_one("AUTH_REGION", "ap-southeast-2"));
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
