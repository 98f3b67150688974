//! Text from a command line as the value that the schema asks for.

use serde_json::Value;

use super::Parameters;
use crate::json::{list, texts};

impl Parameters {
    /// `text` as the argument `name`. Text that fits no declared type stays text, so that the
    /// `arguments` stage refuses it with the same words as for a model.
    pub fn typed(&self, name: &str, text: &str) -> Value {
        let others = &self.schema["additionalProperties"];
        self.typed_by(self.property(name).unwrap_or(others), text, true)
    }

    /// Whether the argument `name` is a list, so that giving it twice adds to it.
    pub(super) fn is_list(&self, name: &str) -> bool {
        self.property(name)
            .is_some_and(|schema| self.types(schema).contains(&"array"))
    }

    /// Whether the argument `name` holds bytes as base64.
    pub fn is_base64(&self, name: &str) -> bool {
        let says_so =
            |rule: &&Value| rule["contentEncoding"] == "base64" || rule["format"] == "byte";
        self.property(name)
            .is_some_and(|schema| self.branches(schema).iter().any(says_so))
    }

    /// Rewrites `7.0` as `7` where an integer is wanted. JSON Schema accepts both and some models
    /// write the first, but `/items/7.0` is no API's path.
    pub(super) fn drop_zero_fractions(&self, schema: &Value, value: &mut Value) {
        match value {
            Value::Number(number) => {
                if let Some((whole, fraction)) = number.as_str().split_once('.')
                    && fraction.bytes().all(|digit| digit == b'0')
                    && self.types(schema).contains(&"integer")
                    && let Ok(whole) = whole.parse()
                {
                    *number = whole;
                }
            }
            Value::Array(items) => {
                let branches = self.branches(schema);
                if let Some(inner) = branches.iter().find_map(|branch| branch.get("items")) {
                    items
                        .iter_mut()
                        .for_each(|item| self.drop_zero_fractions(inner, item));
                }
            }
            Value::Object(fields) => {
                for (name, inner) in self.properties(schema) {
                    if let Some(field) = fields.get_mut(name) {
                        self.drop_zero_fractions(inner, field);
                    }
                }
            }
            _ => {}
        }
    }

    fn types<'a>(&'a self, schema: &'a Value) -> Vec<&'a str> {
        let branches = self.branches(schema).into_iter();
        branches.flat_map(|branch| texts(&branch["type"])).collect()
    }

    fn typed_by(&self, schema: &Value, text: &str, may_be_list: bool) -> Value {
        let branches = self.branches(schema);
        for branch in &branches {
            let mut choices = list(&branch["enum"]).iter().chain(branch.get("const"));
            if let Some(choice) = choices.find(|choice| toolmill_text::plain_text(choice) == text) {
                return choice.clone();
            }
        }
        let types = self.types(schema);
        let wants = |name: &str| types.contains(&name);
        if types.is_empty() || wants("string") {
            return text.into();
        }
        match serde_json::from_str::<Value>(text) {
            Ok(value @ Value::Number(_)) if wants("integer") || wants("number") => return value,
            Ok(value @ Value::Object(_)) if wants("object") => return value,
            Ok(value @ Value::Array(_)) if wants("array") => return value,
            Ok(Value::Null) if wants("null") => return Value::Null,
            _ => {}
        }
        if wants("boolean")
            && let Ok(flag) = text.to_ascii_lowercase().parse::<bool>()
        {
            return flag.into();
        }
        if (wants("integer") || wants("number"))
            && let Some(number) = loose_number(text)
        {
            return number;
        }
        // Text that opens like JSON and does not parse is a mistake, not a list of one.
        if wants("array") && may_be_list && !text.starts_with('[') {
            let items = branches.iter().find_map(|branch| branch.get("items"));
            let items = items.unwrap_or(&Value::Null);
            let item = (!text.is_empty()).then(|| self.typed_by(items, text, false));
            return Value::Array(item.into_iter().collect());
        }
        text.into()
    }
}

/// Parses the numbers that people write and JSON does not allow: `+5`, `007`, `.5`.
fn loose_number(text: &str) -> Option<Value> {
    let (sign, digits) = match text.strip_prefix('-') {
        Some(digits) => ("-", digits),
        None => ("", text.strip_prefix('+').unwrap_or(text)),
    };
    if digits.is_empty() || !digits.chars().all(|c| c.is_ascii_digit() || c == '.') {
        return None;
    }
    let digits = digits.trim_start_matches('0');
    let needs_zero = digits.is_empty() || digits.starts_with('.');
    let zero = if needs_zero { "0" } else { "" };
    serde_json::from_str(&format!("{sign}{zero}{digits}")).ok()
}
