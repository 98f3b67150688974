//! Arguments as a command line gives them.

use std::path::Path;

use serde_json::{Map, Value};
use toolmill_text::excerpt;

use super::Parameters;

/// The value of one argument on a command line.
#[derive(Debug, PartialEq)]
pub enum Given<'a> {
    /// `key=value`
    Text(&'a str),
    /// `key:=json`
    Json(Value),
    /// `key@FILE`
    File(&'a Path),
}

impl<'a> Given<'a> {
    /// Parses one word of a command line into the argument's name and its value.
    pub fn parse(word: &'a str) -> Result<(&'a str, Self), String> {
        // A name may begin with `@`, as `@type` does.
        let mut characters = word.char_indices().skip(1);
        let Some((at, separator)) = characters.find(|(_, c)| matches!(c, '=' | '@')) else {
            return Err(format!(
                "'{}' is not an argument. Write key=value, key:=json or key@FILE, or pass JSON after --args.",
                excerpt(word, 100)
            ));
        };
        let name = &word[..at];
        let text = &word[at + 1..];
        if separator == '@' {
            return Ok((name, Self::File(Path::new(text))));
        }
        let Some(name) = name.strip_suffix(':') else {
            return Ok((name, Self::Text(text)));
        };
        let value = serde_json::from_str(text).map_err(|error| {
            format!(
                "The value of `{name}` is not valid JSON ({error}). For plain text, write {name}=... without the colon."
            )
        })?;
        Ok((name, Self::Json(value)))
    }
}

impl Parameters {
    /// Adds an argument to `args`. Only a list may be given twice.
    pub fn add_argument(
        &self,
        args: &mut Map<String, Value>,
        name: &str,
        value: Value,
    ) -> Result<(), String> {
        match (args.get_mut(name), value) {
            (None, value) => drop(args.insert(name.to_owned(), value)),
            (Some(Value::Array(list)), Value::Array(more)) if self.is_list(name) => {
                list.extend(more)
            }
            _ => {
                return Err(format!(
                    "The argument `{name}` is given twice, and is not a list. Keep one."
                ));
            }
        }
        Ok(())
    }
}
