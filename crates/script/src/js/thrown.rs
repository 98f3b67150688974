//! Turns whatever JavaScript threw into a message, and a place in the hook's body.

use rquickjs::{Ctx, Object, Value};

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
        let mut message = error.map_or_else(|| describe_value(value), describe_error);
        if message.len() > MAX_LOG_BYTES {
            message = "the hook threw an error too long to show".to_owned();
        }
        let position = error.and_then(|error| position(&text_field(error, "stack")?));
        Self { message, position }
    }

    pub fn is_out_of_memory(&self) -> bool {
        self.message.starts_with("InternalError: out of memory")
    }

    /// The line of `body` that threw. A missing brace is noticed only in the wrapper, and is blamed
    /// on the last line.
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
        let offset = start + column.saturating_sub(1).min(width);
        SyntaxError::at(self.message, body, offset)
    }
}

fn describe_error(error: &Object<'_>) -> String {
    let name = text_field(error, "name").unwrap_or_else(|| "Error".to_owned());
    let message = text_field(error, "message").unwrap_or_default();
    match (name.as_str(), message.as_str()) {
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
    let json = caught(value.ctx(), value.ctx().json_stringify(value.clone()));
    let json = json.flatten().and_then(|json| json.to_string_lossy().ok());
    let shown = json.as_deref().unwrap_or(value.type_name());
    format!("the hook threw {shown}")
}

/// The value of `result`. If JavaScript threw instead, the exception is cleared.
fn caught<T>(ctx: &Ctx<'_>, result: rquickjs::Result<T>) -> Option<T> {
    result.inspect_err(|_| drop(ctx.catch())).ok()
}

fn text_field(object: &Object<'_>, name: &str) -> Option<String> {
    // The field may be a getter that throws.
    let field: Value<'_> = caught(object.ctx(), object.get(name))?;
    field.as_string()?.to_string_lossy().ok()
}

/// Reads the innermost `<hook>:line:column` of a stack trace.
fn position(stack: &str) -> Option<(usize, usize)> {
    let (_, place) = stack.split_once(HOOK_FILE)?;
    let parts = place.strip_prefix(':')?.split([':', ')', '\n']);
    let mut numbers = parts.map(|number| number.parse().ok());
    Some((numbers.next()??, numbers.next().flatten().unwrap_or(1)))
}
