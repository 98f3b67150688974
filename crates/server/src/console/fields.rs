//! How templates read replies, and how numbers are written.

use serde_json::Value;
use toolmill_text::{excerpt, plain_text};
pub(super) use toolmill_workbench::spelt_out;

use super::avatar::Avatar;
use super::markup::{Markup, highlighted};

/// A path is field names with dots between them. What is absent reads as empty.
pub(super) trait Fields {
    fn at(&self, path: &str) -> &Value;

    fn text(&self, path: &str) -> &str {
        self.at(path).as_str().unwrap_or_default()
    }

    fn list(&self, path: &str) -> &[Value] {
        self.at(path).as_array().map_or(&[], Vec::as_slice)
    }

    /// An object's names and values, as text.
    fn pairs(&self, path: &str) -> Vec<(&str, String)> {
        let fields = self.at(path).as_object().into_iter().flatten();
        (fields.map(|(name, it)| (name.as_str(), plain_text(it).into_owned()))).collect()
    }

    fn number(&self, path: &str) -> f64 {
        self.at(path).as_f64().unwrap_or_default()
    }

    /// Whether it is there, and neither false nor empty.
    fn has(&self, path: &str) -> bool {
        match self.at(path) {
            Value::Null => false,
            Value::Bool(flag) => *flag,
            Value::Number(_) => true,
            Value::String(text) => !text.is_empty(),
            Value::Array(items) => !items.is_empty(),
            Value::Object(fields) => !fields.is_empty(),
        }
    }

    /// Any value as text, and a list's items with commas.
    fn plain(&self, path: &str) -> String {
        match self.at(path) {
            Value::Null => String::new(),
            Value::Array(items) => Vec::from_iter(items.iter().map(plain_text)).join(", "),
            other => plain_text(other).into_owned(),
        }
    }

    /// Its start, for one line.
    fn gist(&self, path: &str) -> String {
        let pairs = (self.pairs(path).into_iter()).map(|(name, it)| format!("{name}: {it}"));
        match self.at(path) {
            Value::Object(_) => excerpt(&Vec::from_iter(pairs).join(", "), 160),
            _ => excerpt(&self.plain(path), 160),
        }
    }

    /// With a capital first, and the rest as it is.
    fn sentence(&self, path: &str) -> String {
        let mut letters = self.text(path).chars();
        let first = letters.next().into_iter().flat_map(char::to_uppercase);
        first.chain(letters).collect()
    }

    fn code(&self, path: &str) -> Markup {
        highlighted(self.at(path))
    }

    fn count(&self, path: &str) -> String {
        grouped(self.number(path) as u64)
    }

    /// With the noun, as in "1 call" and "2 calls".
    fn counted(&self, path: &str, noun: &str) -> String {
        let ending = if self.number(path) == 1.0 { "" } else { "s" };
        format!("{} {noun}{ending}", self.count(path))
    }

    fn cost(&self, path: &str) -> String {
        (self.at(path).as_f64()).map_or("cost unknown".to_owned(), dollars)
    }

    fn duration(&self, path: &str) -> String {
        toolmill_text::human_duration(self.number(path))
    }

    /// In UTC, until the page's script puts it in the reader's zone.
    fn moment(&self, path: &str) -> String {
        let time = self.text(path).get(..16).unwrap_or_default();
        format!("{} UTC", time.replace('T', " "))
    }

    /// The end of an id, which is the part that differs.
    fn short_id(&self, path: &str) -> &str {
        let id = self.text(path);
        id.get(id.len().saturating_sub(8)..).unwrap_or(id)
    }

    fn avatar(&self) -> Markup {
        Markup::of(&Avatar::of(self.at("")))
    }

    /// Where an agent comes from, in a word.
    fn origin(&self) -> &str {
        match self.text("kind") {
            "" => self.text("source"),
            kind => kind,
        }
    }
}

impl Fields for Value {
    fn at(&self, path: &str) -> &Value {
        let names = path.split('.').filter(|name| !name.is_empty());
        names.fold(self, |value, name| &value[name])
    }
}

pub(super) fn grouped(number: u64) -> String {
    match number {
        ..1000 => number.to_string(),
        _ => format!("{},{:03}", grouped(number / 1000), number % 1000),
    }
}

pub(super) fn dollars(usd: f64) -> String {
    let cents = (usd * 100.0).round() as u64;
    match usd {
        ..=0.0 => "$0".to_owned(),
        ..0.0001 => "<$0.0001".to_owned(),
        ..0.1 => format!("${usd:.4}"),
        _ => format!("${}.{:02}", grouped(cents / 100), cents % 100),
    }
}

/// Such as 950, 12.5k and 3M.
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
        assert_eq!(Value::from("the CLI's").sentence(""), "The CLI's");
    }

    #[test]
    fn numbers_are_written_for_people() {
        assert_eq!([999, 1_002_030].map(grouped), ["999", "1,002,030"]);
        assert_eq!(
            [950.0, 12_490.0, 999_999.0].map(rounded),
            ["950", "12.5k", "1M"]
        );
        assert_eq!(
            [0.0, 0.00001, 0.0123, 1234.999].map(dollars),
            ["$0", "<$0.0001", "$0.0123", "$1,235.00"]
        );
    }
}
