//! Bounds the values in a caller's JSON before it is parsed. Two bytes can become hundreds.

use toolmill_transport::{MOST_LAYERS, count_values_with_strings};

/// The bytes of a size limit that allow one value.
pub(crate) const BYTES_FOR_A_VALUE: u64 = 16;
/// What the default size limit allows. A lower one bounds memory well enough by itself.
const ALWAYS_ALLOWED: u64 = 1 << 18;

/// Why a text is not parsed. It displays as the rest of a sentence about that text.
pub(crate) enum TooDense {
    Values { most: u64 },
    Layers,
}

impl std::fmt::Display for TooDense {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Values { most } => write!(out, "holds more than {most} JSON values"),
            Self::Layers => write!(out, "has JSON within strings more than {MOST_LAYERS} deep"),
        }
    }
}

/// The number of values in `json`, unless that is too many for a size limit of `most_bytes`.
pub(crate) fn check_values(json: &[u8], most_bytes: u64) -> Result<u64, TooDense> {
    let values = count_values_with_strings(json).ok_or(TooDense::Layers)?;
    check_count(values, most_bytes)
}

/// As [`check_values`], for values that were counted in another way.
pub(crate) fn check_count(values: u64, most_bytes: u64) -> Result<u64, TooDense> {
    let most = (most_bytes / BYTES_FOR_A_VALUE).max(ALWAYS_ALLOWED);
    if values > most {
        return Err(TooDense::Values { most });
    }
    Ok(values)
}
