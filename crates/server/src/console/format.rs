//! How templates write texts, numbers and JSON. These are traits, so that they apply to any field.

use serde::Serialize;
use serde_json::{Value, json};
use toolmill_text::{excerpt, human_duration, plain_text};

use super::markup::{Markup, highlighted};
use super::wording::for_browser;

const LONGEST_GIST: usize = 160;

/// A text, which reads as empty if it is absent.
pub(super) trait Text {
    fn text(&self) -> &str;

    fn has_text(&self) -> bool {
        !self.text().is_empty()
    }

    /// Its start, on one line.
    fn gist(&self) -> String {
        excerpt(self.text(), LONGEST_GIST)
    }

    /// The text with a capital first, and the rest as it is.
    fn sentence(&self) -> String {
        let mut letters = self.text().chars();
        let first = letters.next().into_iter().flat_map(char::to_uppercase);
        first.chain(letters).collect()
    }

    /// An error or a warning, with advice that can be followed in a browser.
    fn advice(&self) -> String {
        for_browser(self.text())
    }

    /// The end of an id, which is the part that differs.
    fn short_id(&self) -> &str {
        let id = self.text();
        id.get(id.len().saturating_sub(8)..).unwrap_or(id)
    }
}

impl Text for str {
    fn text(&self) -> &str {
        self
    }
}

impl Text for Option<String> {
    fn text(&self) -> &str {
        self.as_deref().unwrap_or_default()
    }
}

/// Anything that has a form as JSON.
pub(super) trait Json: Serialize {
    /// Its JSON as plain text, such as an enum's name. A list has commas, and null is empty.
    fn plain(&self) -> String {
        match json!(self) {
            Value::Null => String::new(),
            Value::Array(items) => Vec::from_iter(items.iter().map(plain_text)).join(", "),
            other => plain_text(&other).into_owned(),
        }
    }

    /// The start of its JSON on one line, without an object's braces and quotes.
    fn summary(&self) -> String {
        let Value::Object(fields) = json!(self) else {
            return self.plain().gist();
        };
        let pair = |(name, value)| format!("{name}: {}", plain_text(value));
        Vec::from_iter(fields.iter().map(pair)).join(", ").gist()
    }

    fn code(&self) -> Markup {
        let mut value = json!(self);
        toolmill_trace::take_media(&mut value);
        highlighted(&value)
    }
}

impl<T: Serialize> Json for T {}

/// A whole number.
pub(super) trait Count: Copy + TryInto<u64> {
    /// The number with commas between its thousands.
    fn grouped(self) -> String {
        match self.try_into().unwrap_or(0) {
            number @ ..1000 => number.to_string(),
            number => format!("{},{:03}", (number / 1000).grouped(), number % 1000),
        }
    }

    /// The number with a noun, as in "1 call" and "2 calls".
    fn counted(self, noun: &str) -> String {
        let ending = if matches!(self.try_into(), Ok(1)) {
            ""
        } else {
            "s"
        };
        format!("{} {noun}{ending}", self.grouped())
    }
}

impl<T: Copy + TryInto<u64>> Count for T {}

/// An amount of milliseconds or dollars, which may be unknown.
pub(super) trait Amount: Copy + Into<Option<f64>> {
    fn duration(self) -> String {
        human_duration(self.into().unwrap_or_default())
    }

    /// Dollars with every digit down to a millionth, and at least the cents.
    fn exact_dollars(self) -> String {
        let millionths = (self.into().unwrap_or_default() * 1e6).round() as u64;
        let fraction = format!("{:06}", millionths % 1_000_000);
        let digits = fraction.trim_end_matches('0');
        format!("${}.{digits:0<2}", (millionths / 1_000_000).grouped())
    }

    fn dollars(self) -> String {
        let Some(usd) = self.into() else {
            return "cost unknown".to_owned();
        };
        let cents = (usd * 100.0).round() as u64;
        match usd {
            ..=0.0 => "$0".to_owned(),
            ..0.0001 => "<$0.0001".to_owned(),
            ..0.1 => format!("${usd:.4}"),
            _ => format!("${}.{:02}", (cents / 100).grouped(), cents % 100),
        }
    }
}

impl Amount for f64 {}
impl Amount for Option<f64> {}

/// A number in brief, such as 950, 12.5k and 3M.
pub(super) fn rounded(number: f64) -> String {
    let (unit, suffix) = match number {
        ..1e3 => (1.0, ""),
        ..999_950.0 => (1e3, "k"),
        ..999_950_000.0 => (1e6, "M"),
        _ => (1e9, "B"),
    };
    format!("{}{suffix}", (number / unit * 10.0).round() / 10.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sentence_keeps_its_capitals() {
        assert_eq!("the CLI's".sentence(), "The CLI's");
    }

    #[test]
    fn numbers_are_written_for_people() {
        assert_eq!([999, 1_002_030].map(u64::grouped), ["999", "1,002,030"]);
        assert_eq!(
            [950.0, 12_490.0, 999_999.0].map(rounded),
            ["950", "12.5k", "1M"]
        );
        assert_eq!(
            [0.0, 0.00001, 0.0123, 1234.999].map(f64::dollars),
            ["$0", "<$0.0001", "$0.0123", "$1,235.00"]
        );
        assert_eq!(
            [0.0, 0.000142, 1234.5].map(f64::exact_dollars),
            ["$0.00", "$0.000142", "$1,234.50"]
        );
    }
}
