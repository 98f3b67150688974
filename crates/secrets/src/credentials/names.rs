//! What the name of a field, a header or a variable says of its value.

use toolmill_text::{head, is_listed, plain_name};

/// Each ends a name whose value is a credential, whatever it looks like.
const CERTAIN: &str = "password passwd passphrase passcode secret apikey privatekey secretkey \
    accesskey signingkey encryptionkey masterkey subscriptionkey authkey accesstoken refreshtoken \
    authtoken apitoken bearertoken sessiontoken securitytoken privatetoken secrettoken csrftoken \
    xsrftoken recoverycode backupcode amzsignature googsignature";
/// As [`CERTAIN`], but too short to be told from the end of another word.
const CERTAIN_WORDS: &str = "otp totp cvv cvc jwt";
/// These also name ordinary things, such as a coin, a word or a working directory.
const LIKELY_WORDS: &str = "token auth authorization bearer credential cookie pass pwd pat";
/// `secret_value` is as secret as `secret`.
const SUFFIXES: &str =
    "value string text plain plaintext raw hash base64 b64 confirm confirmation again";
const CURSOR_WORDS: &str = "page paging pagination next prev previous cursor continuation continue \
    sync delta skip resume scroll marker offset start starting after before";
/// These make a `key` or a `token` an ordinary value.
const HARMLESS_WORDS: &str = "idempotency public publishable partition sort primary foreign cache \
    object row dedup";
/// A name that ends in one of these says something about a credential, and does not hold one.
const DESCRIBING_WORDS: &str = "id uuid type kind name user username login email account owner \
    label title description url uri link endpoint host path file arn address count at date time \
    expires expiry created updated version scope prefix suffix hint fingerprint algorithm alg \
    method mode policy status error";
/// Under one of these, `token` is a cursor.
const PAGING_FIELDS: &str = "page paging pagination pageinfo cursor cursors next";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Hint {
    Certain,
    /// A credential if the value is no plain word or number.
    Likely,
    /// A credential if the value mixes letters and digits, as under `api_key_live`.
    Indirect,
    /// A credential if the value is long and random.
    Possible,
    /// It leads to another page, and may look like a credential.
    Cursor,
    None,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Rule {
    Redact,
    Reveal,
}

/// The fields that definitions ask to hide or to show. The first rule for a name holds.
#[derive(Clone, Debug, Default)]
pub struct FieldRules {
    rules: Vec<(String, Rule)>,
    cursors: Vec<String>,
}

impl FieldRules {
    pub fn new<Name: AsRef<str>>(redact: &[Name], reveal: &[Name]) -> Self {
        let with = |rule| move |name: &Name| (plain_name(name.as_ref()), rule);
        let hidden = redact.iter().map(with(Rule::Redact));
        Self {
            rules: hidden
                .chain(reveal.iter().map(with(Rule::Reveal)))
                .collect(),
            cursors: Vec::new(),
        }
    }

    pub fn redacting<Name: AsRef<str>>(names: &[Name]) -> Self {
        Self::new(names, &[])
    }

    /// These rules, with `names` known to carry a paging cursor.
    pub fn with_cursors<'a>(mut self, names: impl IntoIterator<Item = &'a str>) -> Self {
        self.cursors.extend(names.into_iter().map(plain_name));
        self
    }

    /// These rules, and after them those of `outer`.
    pub fn over(mut self, outer: &Self) -> Self {
        self.rules.extend_from_slice(&outer.rules);
        self.cursors.extend_from_slice(&outer.cursors);
        self
    }

    pub fn is_empty(&self) -> bool {
        self.rules.is_empty() && self.cursors.is_empty()
    }

    pub(super) fn of(&self, name: &str) -> Option<Rule> {
        if self.rules.is_empty() || name.is_empty() {
            return None;
        }
        let name = plain_name(name);
        let found = self.rules.iter().find(|(known, _)| *known == name);
        found.map(|(_, rule)| *rule)
    }

    /// The hint of the field `name` in an object that is itself called `parent`.
    pub(super) fn hint_within(&self, parent: &str, name: &str) -> Hint {
        match self.hint(name) {
            Hint::Likely if name == "token" && is_listed(PAGING_FIELDS, parent) => Hint::Cursor,
            Hint::None | Hint::Possible
                if matches!(hint(parent), Hint::Certain | Hint::Likely)
                    && !describes(&words(name)) =>
            {
                Hint::Indirect
            }
            own => own,
        }
    }

    pub(super) fn hint(&self, name: &str) -> Hint {
        match hint(name) {
            Hint::Certain => Hint::Certain,
            _ if !self.cursors.is_empty() && self.cursors.contains(&plain_name(name)) => {
                Hint::Cursor
            }
            other => other,
        }
    }
}

/// Whether a field of this name usually leads to another page.
pub fn is_cursor_name(name: &str) -> bool {
    hint(name) == Hint::Cursor
}

fn words(name: &str) -> Vec<String> {
    let mut words = Vec::new();
    for part in name.split(|c: char| !c.is_ascii_alphabetic()) {
        let in_one_word = |a: &u8, b: &u8| !(a.is_ascii_lowercase() && b.is_ascii_uppercase());
        let humps = part.as_bytes().chunk_by(in_one_word);
        words.extend(humps.map(|hump| String::from_utf8_lossy(hump).to_ascii_lowercase()));
    }
    words
}

pub(super) fn hint(name: &str) -> Hint {
    // Every field of every response comes here, and nearly all leave at once.
    const STEMS: [&str; 27] = [
        "pa",
        "pwd",
        "secret",
        "key",
        "token",
        "auth",
        "bearer",
        "cred",
        "cookie",
        "otp",
        "cv",
        "jwt",
        "next",
        "prev",
        "cursor",
        "continu",
        "sync",
        "delta",
        "resume",
        "scroll",
        "marker",
        "offset",
        "after",
        "before",
        "code",
        "signature",
        "sess",
    ];
    let lower = head(name, 200).to_ascii_lowercase();
    if !STEMS.iter().any(|stem| lower.contains(stem)) {
        return Hint::None;
    }
    let mut words = words(name);
    while words.len() > 1 && words.pop_if(|word| is_listed(SUFFIXES, word)).is_some() {}
    let starts_as_one =
        |length: usize| matches!(hint_of(&words[..length]), Hint::Certain | Hint::Likely);
    match hint_of(&words) {
        Hint::None if !describes(&words) && (1..words.len().min(8)).any(starts_as_one) => {
            Hint::Indirect
        }
        whole => whole,
    }
}

fn singular(word: &str) -> &str {
    let stem = word.strip_suffix('s');
    stem.filter(|stem| !stem.ends_with('s')).unwrap_or(word)
}

fn describes(words: &[String]) -> bool {
    words.last().is_some_and(|last| {
        is_listed(DESCRIBING_WORDS, last) || is_listed(DESCRIBING_WORDS, singular(last))
    })
}

/// What the end of a name says.
fn hint_of(words: &[String]) -> Hint {
    let Some(last) = words.last() else {
        return Hint::None;
    };
    let joined = words.concat();
    let (last, whole) = (singular(last), singular(&joined));
    let has_word_of = |list: &str| words.iter().any(|word| is_listed(list, word));
    if is_listed("is has require requires", &words[0]) {
        Hint::None
    } else if CERTAIN.split(' ').any(|ending| whole.ends_with(ending))
        || is_listed(CERTAIN_WORDS, last)
        || whole == "idtoken"
    {
        Hint::Certain
    } else if has_word_of(CURSOR_WORDS) || is_listed("pagetoken nexttoken nextpagetoken", whole) {
        Hint::Cursor
    } else if has_word_of(HARMLESS_WORDS) {
        Hint::None
    } else if is_listed(LIKELY_WORDS, last) || last.ends_with("token") {
        Hint::Likely
    } else if last == "key" || whole.ends_with("sessionid") || whole.ends_with("sessid") {
        Hint::Possible
    } else {
        Hint::None
    }
}
