//! The keys and the values of the search index. Both are stored, so a change needs a migration that
//! empties the index.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

/// The runs of one segment. A search reads up to this many that are not indexed yet.
pub(crate) const SEGMENT_RUNS: usize = 4096;
/// The runs whose times are stored together, which are those of one word of a bitmap.
pub(super) const BLOCK_RUNS: usize = 64;
const BITMAP_BYTES: usize = SEGMENT_RUNS / 8;
/// The length up to which an n-gram seldom shares its number with another.
const SHORT_GRAM: usize = 3;
/// A number above that of every n-gram.
pub(super) const GRAMS: usize = 4 << 16;

/// A part of a run. Each has n-grams of its own, since not every caller may search all of them.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Field {
    /// Its name, its user and its tools.
    Labels,
    /// What was said in it.
    Words,
    Id,
}

impl Field {
    /// The lengths of its n-grams, in bytes.
    fn gram_lengths(self) -> RangeInclusive<usize> {
        match self {
            Self::Labels => 1..=SHORT_GRAM,
            // In prose, many runs have all the short n-grams of a word that none has.
            Self::Words => 1..=5,
            // No short part of an id is searched for.
            Self::Id => SHORT_GRAM..=SHORT_GRAM,
        }
    }

    /// The number of an n-gram. It is a hash, which bounds the rows of a segment whatever its runs say.
    fn gram_number(self, bytes: &[u8]) -> u32 {
        // Ids and long n-grams are so varied that they fill every row that they are given.
        let (range, bits) = match self {
            Self::Labels => (0, 16),
            Self::Words if bytes.len() <= SHORT_GRAM => (1, 16),
            Self::Words => (2, 13),
            Self::Id => (3, 10),
        };
        let mut packed = 1;
        for byte in bytes {
            packed = (packed << 8) | u64::from(*byte);
        }
        (range << 16) | (packed.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> (64 - bits)) as u32
    }

    /// Gives `visit` each n-gram by which a part of a word of `text` can be found.
    pub(super) fn each_gram(self, text: &str, mut visit: impl FnMut(u32)) {
        for word in text.split_ascii_whitespace() {
            for length in self.gram_lengths() {
                for bytes in word.as_bytes().windows(length) {
                    visit(self.gram_number(bytes));
                }
            }
        }
    }

    /// Some n-grams that a run has if this field holds `text`.
    pub(super) fn grams_to_find(self, text: &str) -> BTreeSet<u32> {
        let mut grams = BTreeSet::new();
        for word in text.split_ascii_whitespace().map(str::as_bytes) {
            for length in [SHORT_GRAM, *self.gram_lengths().end()] {
                let windows = word.windows(length.min(word.len()));
                grams.extend(windows.map(|bytes| self.gram_number(bytes)));
            }
        }
        grams
    }
}

/// Some runs of a segment, as a bit for each.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct Positions([u64; SEGMENT_RUNS / BLOCK_RUNS]);

impl Positions {
    pub const NONE: Self = Self([0; _]);
    pub const ALL: Self = Self([u64::MAX; _]);

    fn of(positions: impl Iterator<Item = u16>) -> Self {
        let mut all = Self::NONE;
        for position in positions {
            if let Some(bits) = all.0.get_mut(usize::from(position / 64)) {
                *bits |= 1 << (position % 64);
            }
        }
        all
    }

    /// The stored form: two bytes for each position, or the bitmap if that is no longer.
    pub fn encode(positions: &[u16]) -> Vec<u8> {
        if positions.len() * 2 < BITMAP_BYTES {
            return positions.iter().flat_map(|it| it.to_le_bytes()).collect();
        }
        let bitmap = Self::of(positions.iter().copied());
        bitmap.0.map(u64::to_le_bytes).concat()
    }

    pub fn decode(bytes: &[u8]) -> Self {
        match <[_; _]>::try_from(bytes.as_chunks().0) {
            Ok(bitmap) => Self(bitmap.map(u64::from_le_bytes)),
            Err(_) => Self::of(bytes.as_chunks().0.iter().copied().map(u16::from_le_bytes)),
        }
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
        self.0.iter().map(|bits| bits.count_ones() as usize).sum()
    }

    /// The blocks of `segment` that have any of them, each with a bit for each of its runs.
    pub fn blocks(&self, segment: i64) -> impl Iterator<Item = (i64, u64)> {
        let numbered = (first_block(segment)..).zip(self.0);
        numbered.filter(|(_, bits)| *bits != 0)
    }
}

pub(super) fn first_block(segment: i64) -> i64 {
    segment * (SEGMENT_RUNS / BLOCK_RUNS) as i64
}
