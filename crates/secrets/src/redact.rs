//! Takes secrets out of text.
//!
//! A configured secret comes from the workspace, and shows as `[redacted]`. A learned one was met
//! in a run's data, and shows as a reference that a later call can pass on.

mod escaping;
mod index;
pub(crate) mod references;
mod restore;

use std::hash::Hash;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::RwLock;
use serde_json::{Map, Value};
use toolmill_payload::Payload;
use toolmill_text::REFERENCE_PREFIX;

use crate::credentials::{self, FieldRules, Found, is_opaque, is_random, vendor_keys};
use index::{Index, Reach};
use references::{References, Vault, change_keys};

pub const REDACTED: &str = "[redacted]";

/// Stands for a variable that a replay or a mock does without. It must also pass for a base URL.
pub const STAND_IN: &str = "http://stand-in.invalid";

/// The shortest secret to search for inside words. A shorter one would be found in ordinary ones.
const SHORTEST_INSIDE_WORDS: usize = 8;

/// Words that people and mocks use as credentials, and that schemas and messages are full of.
const COMMON_WORDS: &str = "password passwd secret string example required default bearer oauth2 \
    redacted true false null";

/// The secrets that a run has met. Its clones share them.
#[derive(Clone, Debug, Default)]
pub struct Redactor {
    shared: Arc<Shared>,
    shows_learned: bool,
}

#[derive(Debug, Default)]
struct Shared {
    known: RwLock<Known>,
    references: References,
    replacements: AtomicUsize,
}

#[derive(Debug, Default)]
struct Known {
    configured: Index,
    learned: Index,
    /// The hosts of secret URLs, with their ports. An API may share one, so its data keeps them.
    hosts: Vec<String>,
    /// A number that grows with each new secret.
    generation: usize,
}

impl Redactor {
    /// A redactor whose references also work in the later runs of the same `owner`.
    pub fn with_vault(vault: Arc<Vault>, owner: impl Hash) -> Self {
        let shared = Shared {
            references: References::in_vault(vault, owner),
            ..Shared::default()
        };
        Self {
            shared: Arc::new(shared),
            shows_learned: false,
        }
    }

    /// A view that hides only configured secrets, for text whose reader wrote the learned ones.
    pub fn configured(&self) -> Self {
        Self {
            shows_learned: true,
            ..self.clone()
        }
    }

    /// Adds a configured secret. Of a URL, the host and the parts that look like keys count too.
    pub fn add(&self, secret: &str) {
        let secret = secret.trim();
        let reach = match secret.chars().count() {
            // In a replay, a reference stands where the secret did.
            _ if secret.contains(REFERENCE_PREFIX) => return,
            SHORTEST_INSIDE_WORDS.. => Reach::Anywhere,
            _ if is_opaque(secret) => Reach::Word,
            _ => return,
        };
        let mut known = self.shared.known.write();
        if !known.configured.add(secret, reach, "") {
            return;
        }
        known.generation += 1;
        let Some((scheme, rest)) = secret.split_once("://") else {
            return;
        };
        let (authority, path) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
        let (login, host) = authority.rsplit_once('@').unwrap_or(("", authority));
        let usual_port = if scheme == "https" { ":443" } else { ":80" };
        let host = host.strip_suffix(usual_port).unwrap_or(host);
        known.hosts.push(host.to_lowercase());
        drop(known);
        let password = login.split_once(':').map(|(_, password)| password);
        let keys = path
            .split(['/', '?', '&', '='])
            .filter(|part| is_random(part));
        keys.chain(password.filter(|password| is_opaque(password)))
            .for_each(|part| self.add(part));
    }

    /// Learns the credentials in `value`, and the fields that `rules` ask to hide.
    pub fn learn(&self, value: &Value, rules: &FieldRules) {
        self.hide(credentials::find(value, rules, false));
    }

    /// As [`Self::learn`]. A reply that `is_error` complains, and may do so of a field called `password`.
    pub fn learn_payload(&self, payload: &Payload, rules: &FieldRules, is_error: bool) {
        self.hide(credentials::find_in_payload(payload, rules, is_error));
    }

    /// Learns only what is unmistakable, for text that may well hold examples.
    pub fn learn_vendor_keys(&self, text: &str) {
        self.hide(vendor_keys(text).map(|key| Found {
            field: String::new(),
            value: key.to_owned(),
            is_declared: false,
            is_vague: false,
        }));
    }

    fn hide(&self, found: impl IntoIterator<Item = Found>) {
        for found in found {
            let is_marked = ["[redacted", "%5Bredacted", "[hidden]", STAND_IN]
                .iter()
                .any(|mark| found.value.contains(mark));
            if !found.value.is_empty() && !is_marked {
                let mut known = self.shared.known.write();
                let is_new = known
                    .learned
                    .add(&found.value, reach_of(&found), &found.field);
                known.generation += usize::from(is_new);
            }
        }
    }

    /// The values behind the references that this has made, and behind those in `mentioned`.
    pub fn hidden_values(&self, mut mentioned: Value) -> Map<String, Value> {
        let references = &self.shared.references;
        let mut values = references.all();
        references::replace_references(&mut mentioned, &mut |reference| {
            values.extend(
                references
                    .value_of(reference)
                    .map(|value| (reference.to_owned(), value)),
            );
            None
        });
        values
    }

    /// Takes over the [hidden values](Self::hidden_values) of another process.
    pub fn adopt(&self, values: Map<String, Value>) {
        for (reference, value) in values {
            self.shared.references.keep(&reference, value);
        }
    }

    pub fn has_learned(&self, secret: &str) -> bool {
        self.shared.known.read().learned.has(secret.trim())
    }

    /// A number that grows with each new secret.
    pub fn generation(&self) -> usize {
        self.shared.known.read().generation
    }

    /// A number that grows whenever something is hidden.
    pub fn replacements(&self) -> usize {
        self.shared.replacements.load(Ordering::Relaxed)
    }

    /// Whether `text` holds a configured secret.
    pub fn finds(&self, text: &str) -> bool {
        let known = self.shared.known.read();
        !known.configured.occurrences(text, Reach::Word).is_empty()
    }

    /// Whether a secret supplied `host`, which has its port unless that is the usual one.
    pub fn is_secret_host(&self, host: &str) -> bool {
        self.finds(host)
            || self
                .shared
                .known
                .read()
                .hosts
                .iter()
                .any(|known| known == host)
    }

    /// Makes a secret of each secret URL's host that `text` names, for a program that may print it.
    pub fn add_hosts_in(&self, text: &str) {
        let hosts = self.shared.known.read().hosts.clone();
        let text = text.to_lowercase();
        for host in hosts.iter().filter(|host| text.contains(*host)) {
            self.add(host);
            host.rsplit_once(':').inspect(|(name, _)| self.add(name));
        }
    }

    /// How much of `text`, the start of a stream, can be shown now. The rest may begin a secret.
    pub fn settled_length(&self, text: &str) -> usize {
        let known = self.shared.known.read();
        let open = [&known.configured, &known.learned].map(|index| index.open_start(text));
        let cut = open.into_iter().flatten().min().unwrap_or(text.len());
        let spans = self.spans(&known, text, Reach::Field);
        let around = spans.iter().find(|(span, _)| span.contains(&cut));
        around.map_or(cut, |(span, _)| span.start)
    }

    pub fn text(&self, text: &mut String) {
        self.redact_text(&self.shared.known.read(), text, Reach::Field);
    }

    pub fn redacted(&self, text: &str) -> String {
        let mut copy = text.to_owned();
        self.text(&mut copy);
        copy
    }

    pub fn json(&self, value: &mut Value) {
        let known = self.shared.known.read();
        if known.generation > 0 {
            self.redact_json(&known, "", value);
        }
    }

    pub fn payload(&self, payload: &mut Payload) {
        if self.generation() > 0 {
            payload.edit(|field, value| self.redact_json(&self.shared.known.read(), field, value));
        }
    }

    /// Redacts each of `texts` in place.
    pub fn texts<'a>(&self, texts: impl IntoIterator<Item = &'a mut String>) {
        texts.into_iter().for_each(|text| self.text(text));
    }

    /// Redacts text that may be JSON, which must stay JSON, also where the secret is a number.
    pub fn json_text(&self, text: &mut String) {
        if self.generation() == 0 {
            return;
        }
        match serde_json::from_str::<Value>(text) {
            Ok(parsed) => {
                let mut redacted = parsed.clone();
                self.json(&mut redacted);
                if redacted != parsed {
                    *text = redacted.to_string();
                }
            }
            Err(_) => self.text(text),
        }
    }

    pub fn object(&self, object: &mut Map<String, Value>) {
        self.redact_object(&self.shared.known.read(), object);
    }

    /// The secrets of `text` in order, each with whether it is configured. Those that overlap
    /// become one, so that no tail of the longer shows.
    fn spans(&self, known: &Known, text: &str, least: Reach) -> Vec<(Range<usize>, bool)> {
        let configured = known.configured.occurrences(text, least).into_iter();
        let mut found: Vec<_> = configured.map(|range| (range, true)).collect();
        if !self.shows_learned {
            let learned = known.learned.occurrences(text, least).into_iter();
            let is_an_id = |at: usize| text.as_bytes()[..at].ends_with(REFERENCE_PREFIX.as_bytes());
            let outside_references = learned.filter(|range| !is_an_id(range.start));
            found.extend(outside_references.map(|range| (range, false)));
        }
        found.sort_unstable_by_key(|(range, _)| range.start);
        let mut spans: Vec<(Range<usize>, bool)> = Vec::new();
        for (range, is_configured) in found {
            let range = text.floor_char_boundary(range.start)..text.ceil_char_boundary(range.end);
            match spans.last_mut().filter(|(last, _)| range.start < last.end) {
                Some((last, was_configured)) => {
                    last.end = last.end.max(range.end);
                    *was_configured |= is_configured;
                }
                None => spans.push((range, is_configured)),
            }
        }
        spans
    }

    fn redact_text(&self, known: &Known, text: &mut String, least: Reach) {
        let spans = self.spans(known, text, least);
        if spans.is_empty() {
            return;
        }
        let mut clean = String::with_capacity(text.len());
        let mut copied = 0;
        for (span, is_configured) in spans {
            clean.push_str(&text[copied..span.start]);
            copied = span.end;
            if is_configured {
                clean.push_str(REDACTED);
            } else {
                clean.push_str(&self.shared.references.refer_to(text[span].into()));
            }
        }
        *text = clean + &text[copied..];
        self.shared.replacements.fetch_add(1, Ordering::Relaxed);
    }

    fn redact_json(&self, known: &Known, field: &str, value: &mut Value) {
        let is_in_its_field =
            |text: &str| !self.shows_learned && known.learned.has_in_field(text, field);
        let is_configured = match value {
            Value::String(text) => {
                self.redact_text(known, text, Reach::Field);
                is_in_its_field(text.trim()).then_some(false)
            }
            Value::Number(number) => {
                let spans = self.spans(known, number.as_str(), Reach::Word);
                let found = spans.iter().map(|(_, is_configured)| *is_configured).max();
                found.or(is_in_its_field(number.as_str()).then_some(false))
            }
            Value::Bool(flag) => {
                is_in_its_field(if *flag { "true" } else { "false" }).then_some(false)
            }
            Value::Array(items) => {
                return items
                    .iter_mut()
                    .for_each(|item| self.redact_json(known, field, item));
            }
            Value::Object(object) => return self.redact_object(known, object),
            Value::Null => None,
        };
        match is_configured {
            Some(true) => *value = REDACTED.into(),
            Some(false) => *value = self.shared.references.refer_to(value.take()).into(),
            None => return,
        }
        self.shared.replacements.fetch_add(1, Ordering::Relaxed);
    }

    fn redact_object(&self, known: &Known, object: &mut Map<String, Value>) {
        for (field, item) in object.iter_mut() {
            self.redact_json(known, field, item);
        }
        // A key that merely equals a short secret is part of the data's shape.
        let has_secret = |key: &String| !self.spans(known, key, Reach::Anywhere).is_empty();
        if object.keys().any(has_secret) {
            change_keys(object, |key| self.redact_text(known, key, Reach::Anywhere));
        }
    }
}

/// How far a learned value can be searched for without hiding ordinary text that equals it.
fn reach_of(found: &Found) -> Reach {
    let value = found.value.as_str();
    let is_common = COMMON_WORDS
        .split(' ')
        .any(|word| value.eq_ignore_ascii_case(word));
    let is_word = value.chars().all(char::is_alphabetic);
    let is_number = value.parse::<f64>().is_ok();
    let is_phrase = value.chars().all(|c| c.is_lowercase() || "_-".contains(c));
    match value.chars().count() {
        _ if is_common => Reach::Field,
        16.. => Reach::Anywhere,
        // Such as `authorization: pending_review`.
        _ if is_phrase && found.is_vague && !found.is_declared => Reach::Field,
        SHORTEST_INSIDE_WORDS.. if !is_word && !is_number => Reach::Anywhere,
        6.. => Reach::Word,
        4.. if found.is_declared || !(is_word || is_number) => Reach::Word,
        3 if found.is_declared && !is_number => Reach::Word,
        _ => Reach::Field,
    }
}

#[cfg(test)]
mod tests {
    use base64::Engine;
    use base64::engine::general_purpose::STANDARD;
    use serde_json::json;

    use super::*;

    fn knowing(secrets: &[&str]) -> Redactor {
        let redactor = Redactor::default();
        secrets.iter().for_each(|secret| redactor.add(secret));
        redactor
    }

    #[test]
    fn finds_a_secret_however_it_is_escaped() {
        let redactor = knowing(&["a/b c+d\"é&12"]);
        for echo in [
            "a/b c+d\"é&12",
            "a%2Fb%20c%2Bd%22%C3%A9%2612",
            "a/b+c%2bd%22%c3%a9&12",
            "a\\/b c+d\\\"é&12",
            "a/b c+d&quot;é&amp;12",
            "a/b c\\u002Bd\\\"\\u00e9\\u002612",
            "a/b c+d%26quot%3Bé%26amp%3B12",
            "a&#x2F;b c+d&#34;&#233;&amp;12",
        ] {
            assert_eq!(redactor.redacted(&format!("<{echo}>")), "<[redacted]>");
        }
    }

    #[test]
    fn finds_a_secret_inside_base64_at_any_alignment() {
        let redactor = knowing(&["s3cret-value"]);
        for prefix in ["", "u:", "us:", "use:"] {
            assert!(redactor.finds(&STANDARD.encode(format!("{prefix}s3cret-value!"))));
        }
    }

    #[test]
    fn overlapping_secrets_leave_no_tail() {
        let redactor = knowing(&["abcdefgh", "efgh12345"]);
        assert_eq!(redactor.redacted("x abcdefgh12345 y"), "x [redacted] y");
    }

    #[test]
    fn a_stream_is_not_cut_inside_an_escaped_or_overlapped_secret() {
        let redactor = knowing(&["a/b-abcdefgh", "efgh12345", "2345-6789"]);
        assert_eq!(redactor.settled_length("x a%2Fb-abc"), 2);
        assert_eq!(redactor.settled_length("x a/b-abcdefgh12345"), 2);
        assert_eq!(redactor.settled_length("x & 50% !"), 9);
    }

    #[test]
    fn a_short_secret_is_not_searched_for() {
        assert_eq!(knowing(&["paid"]).redacted("status: paid"), "status: paid");
    }

    #[test]
    fn keys_and_numbers_are_redacted() {
        let mut value = json!({"12345678": [12345678, 7]});
        knowing(&["12345678"]).json(&mut value);
        assert_eq!(value, json!({"[redacted]": ["[redacted]", 7]}));
    }

    fn having_learned(value: &Value) -> Redactor {
        let redactor = Redactor::default();
        redactor.learn(value, &FieldRules::default());
        redactor
    }

    #[test]
    fn a_reference_gives_back_exactly_what_it_replaced() {
        let real = json!({"password": 48213, "api_key": "k/e y-123", "link": "/?q=k%2Fe%20y-123"});
        let (redactor, mut value) = (having_learned(&real), real.clone());
        redactor.json(&mut value);
        assert!(!value.to_string().contains(['4', '1']), "{value}");
        assert_eq!(redactor.restore(&mut value), None);
        assert_eq!(value, real);
    }

    #[test]
    fn a_password_that_is_a_short_word_is_hidden_only_as_the_password() {
        let mut value = json!({"password": "admin", "role": "admin", "text": "password=admin"});
        having_learned(&value).json(&mut value);
        references::blank_references(&mut value);
        let hidden = json!({"password": REDACTED, "role": "admin", "text": "password=[redacted]"});
        assert_eq!(value, hidden);
    }

    #[test]
    fn a_configured_secret_gets_no_reference() {
        let mut value = json!({"api_key": "s3cret-value"});
        let redactor = having_learned(&value);
        redactor.add("s3cret-value");
        redactor.json(&mut value);
        assert_eq!(value, json!({"api_key": REDACTED}));
    }

    #[test]
    fn a_reference_works_only_for_its_owner() {
        let vault = Arc::new(Vault::default());
        let [first, later, stranger] =
            ["ada", "ada", "eve"].map(|owner| Redactor::with_vault(vault.clone(), owner));
        first.learn(&json!({"secret": "s3cret-value"}), &FieldRules::default());
        let reference = first.redacted("s3cret-value");
        assert_eq!(stranger.restored(reference.clone()), reference);
        assert_eq!(later.restored(reference.clone()), "s3cret-value");
        assert_eq!(later.redacted("s3cret-value"), reference);
    }
}
