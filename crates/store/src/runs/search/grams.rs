//! The keys and the values of the search index. Both are stored, so a change needs a migration that
//! empties the index.

use std::collections::BTreeSet;

/// The runs of one segment. A search reads up to this many that are not indexed yet.
pub(super) const SEGMENT_RUNS: usize = 4096;
const BITMAP_BYTES: usize = SEGMENT_RUNS / 8;
const LONGEST_GRAM: usize = 3;
/// A number above that of every n-gram.
pub(super) const GRAMS: usize = 3 << 16;

/// A part of a run. Each has n-grams of its own, since not every caller may search all of them.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Field {
    /// Its name, its user and its tools.
    Labels,
    /// What was said in it.
    Words,
    Id,
}

/// The number of an n-gram. It is a hash, which bounds the rows of a segment whatever its runs say.
fn gram_number(field: Field, bytes: &[u8]) -> u32 {
    let mut packed = 1;
    for byte in bytes {
        packed = (packed << 8) | u32::from(*byte);
    }
    // Ids are random, so they would fill any number of rows.
    let bits = if field == Field::Id { 10 } else { 16 };
    ((field as u32) << 16) | (packed.wrapping_mul(0x9E37_79B1) >> (32 - bits))
}

/// Gives `visit` each n-gram by which a part of a word of `text` can be found.
pub(super) fn each_gram(field: Field, text: &str, mut visit: impl FnMut(u32)) {
    // No short part of an id is searched for.
    let shortest = if field == Field::Id { LONGEST_GRAM } else { 1 };
    for word in text.split_ascii_whitespace() {
        for length in shortest..=LONGEST_GRAM {
            for bytes in word.as_bytes().windows(length) {
                visit(gram_number(field, bytes));
            }
        }
    }
}

/// The n-grams that a run has if its `field` holds `text`.
pub(super) fn grams_to_find(field: Field, text: &str) -> BTreeSet<u32> {
    let words = text.split_ascii_whitespace().map(str::as_bytes);
    let grams = words.flat_map(|word| word.windows(word.len().min(LONGEST_GRAM)));
    grams.map(|bytes| gram_number(field, bytes)).collect()
}

/// Some runs of a segment, as a bit for each.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct Positions([u8; BITMAP_BYTES]);

impl Positions {
    pub const NONE: Self = Self([0; BITMAP_BYTES]);
    pub const ALL: Self = Self([u8::MAX; BITMAP_BYTES]);

    fn of(positions: impl Iterator<Item = u16>) -> Self {
        let mut all = Self::NONE;
        for position in positions {
            if let Some(byte) = all.0.get_mut(usize::from(position / 8)) {
                *byte |= 1 << (position % 8);
            }
        }
        all
    }

    /// The stored form: two bytes for each position, or the bitmap if that is no longer.
    pub fn encode(positions: &[u16]) -> Vec<u8> {
        if positions.len() * 2 < BITMAP_BYTES {
            return positions.iter().flat_map(|it| it.to_le_bytes()).collect();
        }
        Self::of(positions.iter().copied()).0.to_vec()
    }

    pub fn decode(bytes: &[u8]) -> Self {
        let listed = bytes.as_chunks().0.iter().copied().map(u16::from_le_bytes);
        bytes.try_into().map_or_else(|_| Self::of(listed), Self)
    }

    pub fn add(&mut self, other: &Self) {
        for (own, other) in self.0.iter_mut().zip(other.0) {
            *own |= other;
        }
    }

    pub fn keep(&mut self, other: &Self) {
        for (own, other) in self.0.iter_mut().zip(other.0) {
            *own &= other;
        }
    }

    pub fn count(&self) -> usize {
        self.0.iter().map(|byte| byte.count_ones() as usize).sum()
    }

    pub fn iter(&self) -> impl Iterator<Item = usize> {
        (0..SEGMENT_RUNS).filter(|position| self.0[position / 8] & (1 << (position % 8)) != 0)
    }
}
