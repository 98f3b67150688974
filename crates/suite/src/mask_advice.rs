//! The masks that would make a replay's request match its recording.

use regex::Regex;
use serde_json::Value;
use toolmill_text::plain_text;

/// The usual shapes of values that change on every run. A longer one comes before its parts.
const SHAPES: [&str; 9] = [
    r"[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}",
    r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d(:\d\d(\.\d+)?)?",
    r"\d{4}-\d\d-\d\d",
    r"([A-Z][a-z]+,? )?[A-Z][a-z]+ \d\d?,? \d{4},? (at )?\d\d?:\d\d(:\d\d)?( [AP]M)?",
    r"\d\d?[/.]\d\d?[/.]\d{4}",
    r"([A-Z][a-z]+,? )?[A-Z][a-z]+ \d\d?,? \d{4}",
    r"([A-Z][a-z]+,? )?\d\d? [A-Z][a-z]+ \d{4}",
    r"\b\d\d?:\d\d(:\d\d(\.\d+)?)?( [AP]M)?",
    r"\b\d{10,19}(\.\d+)?\b",
];

/// The shape of the first word in which two texts differ, if both look like generated ids.
fn shape_of_id(texts: &[String; 2]) -> Option<String> {
    let [own, other] = texts
        .each_ref()
        .map(|text| text.split(|c: char| !c.is_ascii_alphanumeric()));
    let (own, other) = own.zip(other).find(|(own, other)| own != other)?;
    let both = format!("{own}{other}");
    // Anything shorter is likelier an amount, or would mask ordinary words too.
    let (class, shortest) = if both.bytes().all(|it| it.is_ascii_digit()) {
        return None;
    } else if both.bytes().all(|it| it.is_ascii_hexdigit()) {
        ("[0-9a-fA-F]", 8)
    } else {
        ("[0-9a-zA-Z]", 16)
    };
    let is_id = own.len() == other.len()
        && own.len() >= shortest
        && both.contains(|c: char| c.is_ascii_digit());
    // An underscore is part of a word, so `\b` would not match after a prefix such as `req_`.
    is_id.then(|| format!(r"(\b|_){class}{{{}}}\b", own.len()))
}

/// The patterns that hide all the differences between two values, if the usual shapes do.
pub(crate) fn masks_for(values: [&Value; 2]) -> Option<Vec<String>> {
    const MOST_IDS: usize = 3;
    if values.iter().any(|it| !it.is_string() && !it.is_number()) {
        return None;
    }
    let mut texts = values.map(|value| plain_text(value).into_owned());
    let mut masks = Vec::new();
    let mut shapes = SHAPES.iter().map(|shape| shape.to_string());
    while texts[0] != texts[1] && masks.len() < SHAPES.len() + MOST_IDS {
        let usual = shapes.next();
        let shape = usual.clone().or_else(|| shape_of_id(&texts))?;
        let pattern = Regex::new(&shape).ok()?;
        let [own, other] = texts
            .each_ref()
            .map(|text| Vec::from_iter(pattern.find_iter(text).map(|it| it.as_str())));
        if own != other && own.len() == other.len() {
            texts = texts.map(|text| pattern.replace_all(&text, "*").into_owned());
            masks.push(shape);
        } else if usual.is_none() {
            return None;
        }
    }
    (texts[0] == texts[1]).then_some(masks)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_what_looks_generated_gets_a_mask() {
        let masks = |a: Value, b: Value| masks_for([&a, &b]);
        let pairs = [
            ("Today is 2026-12-30.", "Today is 2027-01-02.", SHAPES[2]),
            (
                "At 2026-12-30T10:00:01.5",
                "At 2026-12-30T10:00:02",
                SHAPES[1],
            ),
            (
                "It is Monday, May 4, 2026",
                "It is Tuesday, May 5, 2026",
                SHAPES[5],
            ),
            (
                "Due 2020-01-01, req_1a2b3c4d",
                "Due 2020-01-01, req_ffe012aa",
                r"(\b|_)[0-9a-fA-F]{8}\b",
            ),
        ];
        for (recorded, now, mask) in pairs {
            assert_eq!(
                masks(json!(recorded), json!(now)),
                Some(vec![mask.to_owned()])
            );
        }
        assert_eq!(
            masks(json!(1767100000), json!(1767100009)),
            Some(vec![SHAPES[8].to_owned()])
        );
        assert_eq!(masks(json!("Refund 482913"), json!("Refund 982913")), None);
        assert_eq!(
            masks(json!("Be brief. 2026-12-30"), json!("Be kind. 2026-12-31")),
            None
        );
    }
}
