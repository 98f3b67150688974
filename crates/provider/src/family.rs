//! What a model's name says of the requests that it takes.

/// A major and a minor number.
pub(crate) type Version = (u32, u32);

/// The version of the model, if it is of `family`. One that gives no plain number is taken for the newest.
///
/// Gateways and clouds put words around the name, as in `us.anthropic.claude-opus-4-5-20251101-v1:0`.
pub(crate) fn version(model: &str, family: &str) -> Option<Version> {
    let model = model.to_ascii_lowercase();
    let (_, rest) = model.split_once(family)?;
    // A date is no part of a version.
    let number = |part: &str| part.parse::<u32>().ok().filter(|_| part.len() <= 2);
    let parts = rest.split(['-', '.', '@', ':']);
    // Only the first part with a leading digit can be the version: after `4o` come a month and a day.
    let is_word = |part: &&str| !part.starts_with(|c: char| c.is_ascii_digit());
    let mut numbers = parts.skip_while(is_word).map(number);
    Some(match numbers.next().flatten() {
        Some(major) => (major, numbers.next().flatten().unwrap_or(0)),
        None => (u32::MAX, 0),
    })
}

#[cfg(test)]
mod tests {
    use super::version;

    #[test]
    fn a_version_is_read_from_each_spelling_of_a_name() {
        for (model, expected) in [
            ("claude-3-7-sonnet-20250219", Some((3, 7))),
            ("claude-sonnet-4-20250514", Some((4, 0))),
            ("claude-sonnet-4@20250514", Some((4, 0))),
            ("us.anthropic.claude-opus-4-5-20251101-v1:0", Some((4, 5))),
            ("anthropic/claude-haiku-4.5", Some((4, 5))),
            ("claude-fable-5", Some((5, 0))),
            ("claude-mythos-preview", Some((u32::MAX, 0))),
            ("kimi-k2", None),
        ] {
            assert_eq!(version(model, "claude-"), expected, "{model}");
        }
    }
}
