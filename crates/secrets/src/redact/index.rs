//! A set of secrets that text is searched for in one pass, however many they are.

use std::collections::BTreeMap;
use std::ops::{Bound, Range};

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use serde_json::Value;

use super::escaping::{Escaping, LONGEST_ESCAPE};

/// Where an occurrence of a secret counts. A short one would otherwise match ordinary text.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Reach {
    /// Only after the name of a field that has held it.
    Field,
    Word,
    Anywhere,
}

#[derive(Debug)]
struct Entry {
    reach: Reach,
    fields: Vec<String>,
}

#[derive(Debug, Default)]
pub(super) struct Index {
    spellings: BTreeMap<Vec<u8>, Entry>,
    /// For each first byte, a bit for the second bytes that follow it in some spelling.
    openings: Vec<u64>,
    longest: usize,
}

impl Index {
    pub fn is_empty(&self) -> bool {
        self.spellings.is_empty()
    }

    pub fn has(&self, secret: &str) -> bool {
        self.spellings.contains_key(secret.as_bytes())
    }

    pub fn has_in_field(&self, secret: &str, field: &str) -> bool {
        let entry = self.spellings.get(secret.as_bytes());
        entry.is_some_and(|entry| entry.fields.iter().any(|known| known == field))
    }

    /// Adds a secret that is not empty, and says whether it is new.
    pub fn add(&mut self, secret: &str, reach: Reach, field: &str) -> bool {
        let known = self.spellings.get(secret.as_bytes());
        if known.is_some_and(|entry| entry.reach >= reach)
            && (reach > Reach::Field || self.has_in_field(secret, field))
        {
            return false;
        }
        self.openings.resize(256, 0);
        for spelling in spellings(secret, reach) {
            self.openings[usize::from(spelling[0])] |= spelling.get(1).map_or(u64::MAX, bit);
            self.longest = self.longest.max(spelling.len());
            let entry = self.spellings.entry(spelling).or_insert(Entry {
                reach,
                fields: Vec::new(),
            });
            entry.reach = entry.reach.max(reach);
            if reach == Reach::Field && !entry.fields.iter().any(|known| known == field) {
                entry.fields.push(field.to_owned());
            }
        }
        true
    }

    /// The byte ranges of the secrets whose reach is at least `least`, in no order.
    pub fn occurrences(&self, text: &str, least: Reach) -> Vec<Range<usize>> {
        if self.is_empty() {
            return Vec::new();
        }
        let mut found: Vec<_> = self.find(text.as_bytes(), least).collect();
        let views = Escaping::ALL.map(|escaping| escaping.undo(text.as_bytes()));
        for view in views.iter().flatten() {
            let in_text = |at| view.offset_in_text(at);
            let ranges = self.find(&view.bytes, least);
            found.extend(ranges.map(|range| in_text(range.start)..in_text(range.end)));
        }
        found
    }

    fn find<'a>(&'a self, text: &'a [u8], least: Reach) -> impl Iterator<Item = Range<usize>> {
        let may_open = |&at: &usize| {
            self.openings[usize::from(text[at])] & text.get(at + 1).map_or(u64::MAX, bit) != 0
        };
        let starts = (0..text.len()).filter(may_open);
        starts.filter_map(move |at| self.longest_at(text, at, least))
    }

    /// The longest secret at `at`. Each round tries the nearest spelling before the text,
    /// which shares the most with it.
    fn longest_at(&self, text: &[u8], at: usize, least: Reach) -> Option<Range<usize>> {
        let mut start = &text[at..];
        while !start.is_empty() {
            let up_to = (Bound::Unbounded, Bound::Included(start));
            let (spelling, entry) = self.spellings.range::<[u8], _>(up_to).next_back()?;
            let shared = spelling.iter().zip(start).take_while(|(a, b)| a == b);
            let shared = shared.count();
            if shared < spelling.len() {
                start = &start[..shared];
            } else if entry.reach >= least && entry.counts(&text[..at], &text[at + shared..]) {
                return Some(at..at + shared);
            } else {
                start = &start[..shared - 1];
            }
        }
        None
    }

    /// Where the end of `text` begins a secret that more text could complete.
    pub fn open_start(&self, text: &str) -> Option<usize> {
        if self.is_empty() {
            return None;
        }
        let from = text.len().saturating_sub(self.longest * LONGEST_ESCAPE);
        let tail = &text.as_bytes()[from..];
        let escaped = Escaping::ALL.into_iter().flat_map(|escaping| {
            let unfinished = escaping.unfinished_escape(tail);
            let whole = &tail[..unfinished.unwrap_or(tail.len())];
            let start = match escaping.undo(whole) {
                Some(view) => self
                    .first_open(&view.bytes)
                    .map(|at| view.offset_in_text(at)),
                None => self.first_open(whole),
            };
            start.or(unfinished)
        });
        let start = escaped.chain(self.first_open(tail)).min()?;
        Some(text.floor_char_boundary(from + start))
    }

    fn first_open(&self, text: &[u8]) -> Option<usize> {
        (text.len().saturating_sub(self.longest)..text.len()).find(|&at| {
            let onwards = (Bound::Included(&text[at..]), Bound::Unbounded);
            let next = self.spellings.range::<[u8], _>(onwards).next();
            next.is_some_and(|(spelling, _)| spelling.starts_with(&text[at..]))
        })
    }
}

impl Entry {
    fn counts(&self, before: &[u8], after: &[u8]) -> bool {
        let is_in_word = |byte: &u8| byte.is_ascii_alphanumeric() || *byte == b'_';
        let stands_alone = !before
            .last()
            .into_iter()
            .chain(after.first())
            .any(is_in_word);
        let follows = |field: &String| {
            let is_between = |byte: &&u8| b" \"'`:=>[\\".contains(byte);
            let gap = before.iter().rev().take(16).take_while(is_between).count();
            !field.is_empty() && before[..before.len() - gap].ends_with(field.as_bytes())
        };
        match self.reach {
            Reach::Anywhere => true,
            Reach::Word => stands_alone,
            Reach::Field => stands_alone && self.fields.iter().any(follows),
        }
    }
}

fn bit(byte: &u8) -> u64 {
    1 << (byte % 64)
}

/// The forms in which an API may echo `secret`, each of which may be escaped once more.
fn spellings(secret: &str, reach: Reach) -> Vec<Vec<u8>> {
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
    for shift in (0..3_usize).filter(|_| reach == Reach::Anywhere) {
        let shifted = [&[0, 0][..shift], secret.as_bytes()].concat();
        let encoded = STANDARD_NO_PAD.encode(&shifted);
        let core = &encoded[(shift * 8).div_ceil(6)..shifted.len() * 8 / 6];
        all.push(core.replace('+', "-").replace('/', "_"));
        all.push(core.to_owned());
    }
    // An encoder may leave alone a part of the secret that looks like an escape already.
    let undone = all.iter().take(5).flat_map(|spelling| {
        Escaping::ALL.map(|escaping| escaping.undo(spelling.as_bytes()).map(|view| view.bytes))
    });
    let undone: Vec<_> = undone.flatten().collect();
    all.into_iter().map(Vec::from).chain(undone).collect()
}
