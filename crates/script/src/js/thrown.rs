//! Turns whatever JavaScript threw into a message, and a place in the hook's body.

use rquickjs::{Object, Value};

use super::HOOK_FILE;
use crate::limits::MAX_LOG_BYTES;
use crate::{ScriptError, SyntaxError};

pub(super) struct Thrown {
    pub message: String,
    /// The line and column in the wrapped body, both from 1.
    position: Option<(usize, usize)>,
}

impl Thrown {
    pub fn read(value: &Value<'_>) -> Self {
        let error = value.as_object().filter(|_| value.is_error());
        let message = error.map_or_else(|| describe_value(value), describe_error);
        Self {
            message: match message.len() > MAX_LOG_BYTES {
                true => "the hook threw an error too long to show".to_owned(),
                false => message,
            },
            position: error
                .and_then(|error| text_field(error, "stack"))
                .as_deref()
                .and_then(position),
        }
    }

    pub fn is_out_of_memory(&self) -> bool {
        self.message.starts_with("InternalError: out of memory")
    }

    /// A missing brace is noticed only in the wrapper, and is blamed on the last line.
    fn line(&self, body: &str) -> Option<usize> {
        self.position
            .map(|(line, _)| line.saturating_sub(1).min(body.lines().count()).max(1))
    }

    pub fn into_script_error(self, body: &str) -> ScriptError {
        ScriptError::Failed {
            line: self.line(body),
            message: self.message,
        }
    }

    pub fn into_syntax_error(self, body: &str) -> SyntaxError {
        let (Some(line), Some((wrapped_line, column))) = (self.line(body), self.position) else {
            return SyntaxError::new(self.message);
        };
        if wrapped_line > line + 1 {
            let message = "SyntaxError: the brackets or quotes of this hook are not balanced";
            return SyntaxError::at(message, body, body.trim_end().len());
        }
        let mut lines = body.split_inclusive('\n');
        let start: usize = lines.by_ref().take(line - 1).map(str::len).sum();
        let width = lines.next().map_or(0, |text| text.trim_end().len());
        SyntaxError::at(
            self.message,
            body,
            start + column.saturating_sub(1).min(width),
        )
    }
}

fn describe_error(error: &Object<'_>) -> String {
    let name = text_field(error, "name").unwrap_or_else(|| "Error".to_owned());
    match (
        name.as_str(),
        text_field(error, "message").unwrap_or_default().as_str(),
    ) {
        (_, "") => format!("the hook threw {name}, with no message"),
        ("Error", message) => message.to_owned(),
        ("RangeError", "Maximum call stack size exceeded") => {
            "RangeError: too much recursion or nesting (maximum call stack size exceeded)"
                .to_owned()
        }
        ("TypeError", "circular reference") => {
            "TypeError: a value that contains itself (a circular reference) cannot become JSON"
                .to_owned()
        }
        (_, message) => format!("{name}: {message}"),
    }
}

fn describe_value(value: &Value<'_>) -> String {
    if let Some(text) = value.as_string() {
        return text.to_string_lossy().unwrap_or_default();
    }
    let json = value
        .ctx()
        .json_stringify(value.clone())
        .inspect_err(|_| drop(value.ctx().catch()));
    let shown = json
        .ok()
        .flatten()
        .and_then(|json| json.to_string_lossy().ok());
    format!(
        "the hook threw {}",
        shown.as_deref().unwrap_or(value.type_name())
    )
}

fn text_field(object: &Object<'_>, name: &str) -> Option<String> {
    // The field may be a getter that throws.
    let field: Value<'_> = object
        .get(name)
        .inspect_err(|_| drop(object.ctx().catch()))
        .ok()?;
    field.as_string()?.to_string_lossy().ok()
}

/// Reads the innermost `<hook>:line:column` of a stack trace.
fn position(stack: &str) -> Option<(usize, usize)> {
    let (_, place) = stack.split_once(HOOK_FILE)?;
    let mut numbers = place
        .strip_prefix(':')?
        .split([':', ')', '\n'])
        .map(|number| number.parse().ok());
    Some((numbers.next()??, numbers.next().flatten().unwrap_or(1)))
}
