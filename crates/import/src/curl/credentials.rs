//! Telling credentials from other values. In doubt it is one: a variable too many does less harm
//! than a key in git.

use serde_json::Value;
use toolmill_workspace::is_made_of;

use crate::names::{self, is_among};

const WORDS: &str = "apikey auth authentication authorization bearer cookie credential credentials \
    csrf cvc cvv hmac jwt key otp pass passcode passphrase pin pw pwd session sessionid sid sig \
    signature xsrf appid";
const ENDINGS: [&str; 7] = [
    "token",
    "secret",
    "password",
    "passwd",
    "apikey",
    "accesskey",
    "sessid",
];
/// The words that make a `key` or a `token` an ordinary value.
const HARMLESS: &str =
    "continuation idempotency issue next page pagination partition project sort sync";
const PREFIXES: [&str; 16] = [
    "sk-",
    "sk_live_",
    "sk_test_",
    "rk_live_",
    "rk_test_",
    "whsec_",
    "ghp_",
    "gho_",
    "ghs_",
    "github_pat_",
    "glpat-",
    "xox",
    "AKIA",
    "AIza",
    "eyJ",
    "ya29.",
];

/// Whether `name` is the name of a credential.
pub(super) fn is_named_as_one(name: &str) -> bool {
    let snake = names::snake(name);
    let has = |list: &str| snake.split('_').any(|word| is_among(list, word));
    let has_ending = |word: &str| ENDINGS.iter().any(|ending| word.ends_with(ending));
    let ends_so = snake.split('_').any(has_ending);
    let last_word = snake.rsplit_once('_').map_or("", |(_, last)| last);
    let is_about_one = is_among("type name url uri method", last_word);
    let is_harmless = has(HARMLESS) && !has("api secret password auth session access private");
    (has(WORDS) || ends_so) && !is_about_one && !is_harmless
}

/// Whether `text` holds a credential: a key by its spelling, or a field such as `password=`.
pub(super) fn is_in_text(text: &str) -> bool {
    let is_part = |c: char| c.is_ascii_alphanumeric() || "_-.".contains(c);
    let is_key =
        |word: &str| word.len() >= 20 && PREFIXES.iter().any(|prefix| word.starts_with(prefix));
    let labels = text.match_indices(['=', ':', '>']).map(|(at, _)| {
        let before = text[..at].trim_end_matches(['"', '\'', '\\', ' ']);
        before.rsplit(|c| !is_part(c)).next().unwrap_or_default()
    });
    let has_login = |text: &str| url::Url::parse(text).is_ok_and(|url| url.password().is_some());
    text.split(|c| !is_part(c)).any(is_key)
        || text.starts_with("Bearer ")
        || text.contains("PRIVATE KEY")
        || has_login(text)
        || labels.into_iter().any(is_named_as_one)
}

/// Whether the field `name` holds a credential, at any depth of `value`.
pub(super) fn is_in(name: &str, value: &Value) -> bool {
    match value {
        Value::Null | Value::Bool(_) => false,
        Value::Number(_) => is_named_as_one(name),
        Value::String(text) => !text.is_empty() && (is_named_as_one(name) || is_in_text(text)),
        Value::Array(items) => items.iter().any(|item| is_in(name, item)),
        Value::Object(fields) => fields
            .iter()
            .any(|(inner, item)| is_in(inner, item) || (item.is_string() && is_in(name, item))),
    }
}

/// Whether `text` is long hexadecimal, as a UUID, a digest or a key is.
pub(super) fn is_long_hex(text: &str) -> bool {
    text.len() >= 24 && text.chars().all(|c| c.is_ascii_hexdigit() || c == '-')
}

/// Whether a query value is long and random, as a function's `code` is, and no id or cursor by its
/// name.
pub(super) fn is_random_value(name: &str, text: &str) -> bool {
    const ORDINARY: &str = "after before commit cursor guid hash id ids ref sha since uuid";
    let name = names::snake(name);
    let is_ordinary = |word: &str| is_among(ORDINARY, word) || is_among(HARMLESS, word);
    // A `+` that was not escaped has become a space.
    let is_padded = text.ends_with('=');
    let punctuation = if is_padded { "+/=_-.~ " } else { "+/=_-.~" };
    let is_unbroken =
        text.len() >= 32 && is_made_of(text, "") && text.contains(|c: char| c.is_ascii_digit());
    !name.split('_').any(is_ordinary)
        && is_made_of(text, punctuation)
        && (is_path_segment(text)
            || is_unbroken
            || is_long_hex(text)
            || (is_padded && text.len() >= 20))
}

/// Whether a segment of a path is a key: long and random, as the last part of a webhook's address
/// is.
pub(super) fn is_path_segment(segment: &str) -> bool {
    let has = |test: fn(&u8) -> bool| segment.as_bytes().iter().any(test);
    let is_mixed = has(u8::is_ascii_uppercase) && has(u8::is_ascii_lowercase);
    let capitals = segment.bytes().filter(u8::is_ascii_uppercase).count();
    let is_random =
        is_mixed && capitals >= 4 && (has(u8::is_ascii_digit) || capitals * 3 > segment.len());
    // `cus_...` and its kind are ids.
    let is_id = segment.split_once('_').is_some_and(|(kind, _)| {
        kind.len() <= 5 && kind.bytes().all(|byte| byte.is_ascii_lowercase())
    });
    (segment.len() >= 24 && is_random && !is_id) || is_in_text(segment)
}
