//! The alphabets of names.

/// Whether `name` has only ASCII letters, digits and characters of `punctuation`.
pub fn is_made_of(name: &str, punctuation: &str) -> bool {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || punctuation.contains(c);
    name.chars().all(is_allowed)
}
