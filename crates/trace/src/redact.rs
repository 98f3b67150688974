mod escaping;
mod records;

use std::sync::{PoisonError, RwLock};

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use serde_json::{Map, Value};

use escaping::{Escaping, LONGEST_ESCAPE};

pub const REDACTED: &str = "[redacted]";

/// A shorter secret would match ordinary text, so it is hidden only where it is inserted.
const SHORTEST_SEARCHED: usize = 8;

/// The secrets that a run has read, and their removal from text.
#[derive(Debug, Default)]
pub struct Redactor {
    spellings: RwLock<Vec<String>>,
}

impl Redactor {
    pub fn add(&self, secret: &str) {
        let secret = secret.trim();
        if secret.chars().count() < SHORTEST_SEARCHED {
            return;
        }
        let mut known = self
            .spellings
            .write()
            .unwrap_or_else(PoisonError::into_inner);
        if known.iter().any(|spelling| spelling == secret) {
            return;
        }
        for spelling in spellings(secret) {
            if !known.contains(&spelling) {
                known.push(spelling);
            }
        }
    }

    /// A number that grows with each new secret.
    pub(crate) fn generation(&self) -> usize {
        self.with_spellings(<[String]>::len)
    }

    /// Whether `text` holds a secret.
    pub fn finds(&self, text: &str) -> bool {
        self.with_spellings(|known| !occurrences(known, text).is_empty())
    }

    /// How much of `text`, the start of a stream, can be shown now. The rest may begin a secret.
    pub fn settled_length(&self, text: &str) -> usize {
        self.with_spellings(|known| {
            let longest = known.iter().map(String::len).max().unwrap_or(0);
            let begins_one = |&at: &usize| {
                text.get(at..).is_some_and(|tail| {
                    known.iter().any(|spelling| {
                        let (secret, tail) = (spelling.as_bytes(), tail.as_bytes());
                        let is_open =
                            |it: Escaping| it.fit(secret, tail).is_open && it.may_change(secret);
                        (secret.len() > tail.len() && secret.starts_with(tail))
                            || Escaping::ALL.into_iter().any(is_open)
                    })
                })
            };
            let earliest = text.len().saturating_sub(longest * LONGEST_ESCAPE);
            let cut = (earliest..text.len()).find(begins_one);
            // From the last, since the start of one secret may lie inside another.
            let whole = occurrences(known, text).into_iter().rev();
            whole.fold(cut.unwrap_or(text.len()), |cut, (start, end)| {
                if cut < end { cut.min(start) } else { cut }
            })
        })
    }

    pub fn text(&self, text: &mut String) {
        self.with_spellings(|known| redact_text(known, text));
    }

    pub fn redacted(&self, text: &str) -> String {
        let mut copy = text.to_owned();
        self.text(&mut copy);
        copy
    }

    pub(crate) fn redacted_json(&self, value: &Value) -> Value {
        let mut copy = value.clone();
        self.json(&mut copy);
        copy
    }

    pub fn json(&self, value: &mut Value) {
        self.with_spellings(|known| {
            if !known.is_empty() {
                redact_json(known, value);
            }
        });
    }

    pub fn object(&self, object: &mut Map<String, Value>) {
        self.with_spellings(|known| redact_object(known, object));
    }

    fn with_spellings<T>(&self, work: impl FnOnce(&[String]) -> T) -> T {
        work(
            &self
                .spellings
                .read()
                .unwrap_or_else(PoisonError::into_inner),
        )
    }
}

/// The forms in which an API may echo `secret`, each of which may be escaped once more.
fn spellings(secret: &str) -> Vec<String> {
    let quoted = Value::from(secret).to_string();
    let in_json = &quoted[1..quoted.len() - 1];
    let in_html = secret
        .replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
        .replace('"', "&quot;");
    let mut all = vec![
        secret.to_owned(),
        in_json.to_owned(),
        in_json.replace('/', "\\/"),
        in_html,
        secret.replace(' ', "+"),
    ];
    // Inside longer base64, the secret starts at one of three alignments. The characters at its
    // edges also depend on its neighbours, so they are left out.
    for shift in 0..3_usize {
        let shifted = [&[0, 0][..shift], secret.as_bytes()].concat();
        let encoded = STANDARD_NO_PAD.encode(&shifted);
        let core = &encoded[(shift * 8).div_ceil(6)..shifted.len() * 8 / 6];
        all.push(core.replace('+', "-").replace('/', "_"));
        all.push(core.to_owned());
    }
    all
}

/// Where secrets lie in `text`, as byte ranges in order of their start.
fn occurrences(known: &[String], text: &str) -> Vec<(usize, usize)> {
    let mut found = Vec::new();
    if text.len() < SHORTEST_SEARCHED {
        return found;
    }
    let bytes = text.as_bytes();
    let in_text = Escaping::ALL.map(|it| bytes.contains(&it.opener()).then_some(it));
    for spelling in known.iter().filter(|it| it.len() <= text.len()) {
        // `contains` needs no set-up, and nearly always settles it.
        if text.contains(spelling.as_str()) {
            let matches = text.match_indices(spelling.as_str());
            found.extend(matches.map(|(start, hit)| (start, start + hit.len())));
        }
        let secret = spelling.as_bytes();
        for escaping in in_text
            .into_iter()
            .flatten()
            .filter(|it| it.may_change(secret))
        {
            let openers = [secret[0], escaping.opener()];
            let starts = (0..bytes.len()).filter(|&at| openers.contains(&bytes[at]));
            found.extend(starts.filter_map(|start| {
                Some((start, start + escaping.fit(secret, &bytes[start..]).length?))
            }));
        }
    }
    found.sort_unstable();
    found
}

fn redact_text(known: &[String], text: &mut String) {
    let found = occurrences(known, text);
    if found.is_empty() {
        return;
    }
    let mut clean = String::with_capacity(text.len());
    let mut copied = 0;
    for (start, end) in found {
        // Overlapping secrets become one mark, so that no tail of the longer one shows.
        if start >= copied {
            clean.push_str(&text[copied..text.floor_char_boundary(start)]);
            clean.push_str(REDACTED);
        }
        copied = copied.max(text.ceil_char_boundary(end));
    }
    clean.push_str(&text[copied..]);
    *text = clean;
}

fn redact_json(known: &[String], value: &mut Value) {
    match value {
        Value::String(text) => redact_text(known, text),
        Value::Number(number) if !occurrences(known, number.as_str()).is_empty() => {
            *value = REDACTED.into();
        }
        Value::Array(items) => items.iter_mut().for_each(|item| redact_json(known, item)),
        Value::Object(object) => redact_object(known, object),
        _ => {}
    }
}

fn redact_object(known: &[String], object: &mut Map<String, Value>) {
    object
        .values_mut()
        .for_each(|item| redact_json(known, item));
    if object.keys().any(|key| !occurrences(known, key).is_empty()) {
        *object = std::mem::take(object)
            .into_iter()
            .map(|(mut key, item)| {
                redact_text(known, &mut key);
                (key, item)
            })
            .collect();
    }
}

#[cfg(test)]
mod tests {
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
}
