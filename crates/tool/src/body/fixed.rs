//! Keeps an object's keys from repeating those that a request has, since an API may believe either.

use serde_json::{Map, Value};
use toolmill_text::excerpt;
use toolmill_workspace::{FieldStyle, Styles};

use super::fields::spell;

/// Refuses a list or a map in `fields` that spells another field, or one of the `fixed` keys.
pub(crate) fn refuse_added_keys(
    fields: &Map<String, Value>,
    styles: &Styles,
    fixed: &[String],
) -> Result<(), String> {
    let style = |name: &str| styles.of(name).unwrap_or_default();
    let is_spread = |name: &str| style(name) == FieldStyle::Spread;
    let sent = fields
        .iter()
        .filter(|(name, value)| !(value.is_null() || (value.is_object() && is_spread(name))));
    let taken: Vec<_> = sent.map(|(name, _)| name).chain(fixed).collect();
    for (name, value) in fields
        .iter()
        .filter(|(_, value)| value.is_object() || value.is_array())
    {
        let mut spelt = Vec::new();
        spell(name.clone(), value, style(name), &mut spelt);
        for key in spelt
            .iter()
            .map(|field| &field.key)
            .filter(|key| *key != name)
        {
            let clashes = |other: &&&String| {
                if is_spread(name) {
                    overlap(key, other)
                } else {
                    is_within(key, other) && !is_within(name, other)
                }
            };
            if let Some(other) = taken.iter().find(clashes) {
                return Err(refusal(name, other));
            }
        }
    }
    Ok(())
}

/// Refuses the `fixed` keys in a query that is one argument, all of whose keys are the caller's.
pub(crate) fn refuse_chosen_keys(
    query: &Map<String, Value>,
    fixed: &[String],
) -> Result<(), String> {
    let is_chosen = |other: &&String| {
        query
            .iter()
            .any(|(key, value)| !value.is_null() && overlap(key, other))
    };
    let chosen = fixed.iter().find(is_chosen);
    chosen.map_or(Ok(()), |other| Err(refusal("query", other)))
}

fn refusal(name: &str, key: &str) -> String {
    format!(
        "`{}` would add the key `{}`, which the tool or its service sets already. Leave that key out.",
        excerpt(name, 100),
        excerpt(key, 100)
    )
}

fn overlap(one: &str, other: &str) -> bool {
    is_within(one, other) || is_within(other, one)
}

/// Whether `key` is within `outer`, as `a` and `a[b]` are in `a`. Some servers ignore capitals.
fn is_within(key: &str, outer: &str) -> bool {
    key.split_at_checked(outer.len())
        .is_some_and(|(start, rest)| {
            start.eq_ignore_ascii_case(outer) && (rest.is_empty() || rest.starts_with('['))
        })
}
