//! Reads a list of tool calls while it is being written.
//!
//! The reader tells an unfinished list from an invalid one, so it also decides which tokens the
//! model may write next. That holds names, parameters and listed values to the tools' schemas.
//! Whether the arguments are right is left to the tool's pipeline, which can say why not.

use serde_json::Value;
use toolmill_provider::ToolSpec;
use toolmill_trace::CallRequest;

/// The start of a list of calls. Its `>` is left to the model, whose tokens join it to the `[`.
pub const OPENING: &str = "<tool_call";

/// The tokens around each of Granite's calls.
pub const CALL_START: &str = "<tool_call>";
const CALL_END: &str = "</tool_call>";
/// Stands for the end of the model's turn. No JSON value can hold it.
pub const END_OF_TURN: &str = "\0";

/// Bounds on a list, since small models can go on adding calls, or spaces, for ever.
const MOST_CALLS: usize = 4;
const MOST_TAGGED_CALLS: usize = 8;
const MOST_SPACES: usize = 4;

/// Why a text is not a whole list of calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ParseError {
    /// More text could complete the list.
    Unfinished,
    Invalid,
}

/// The calls in `text`, which follows [`OPENING`]. Whatever comes after the list is ignored.
pub fn read(text: &str, tools: &[ToolSpec]) -> Result<Vec<CallRequest>, ParseError> {
    let mut reader = Reader { rest: text };
    let mut calls = Vec::new();
    reader.expect(&[">", "["])?;
    if reader.skip("]")? {
        return Ok(calls);
    }
    loop {
        let name = reader.tool_name(tools)?;
        let call = reader.call_of(name, tools)?;
        if calls.contains(&call) {
            return Ok(calls);
        }
        calls.push(call);
        if calls.len() == MOST_CALLS || reader.skip("]")? {
            return Ok(calls);
        }
        reader.expect(&[","])?;
    }
}

/// The calls in `text`, where each is between [`CALL_START`] and [`CALL_END`], and [`END_OF_TURN`]
/// follows the last.
///
/// They end before a call to a second tool. That one may need the first one's result, which a small
/// model would make up rather than wait for. It makes the call in its next turn.
pub fn read_tagged(text: &str, tools: &[ToolSpec]) -> Result<Vec<CallRequest>, ParseError> {
    let mut reader = Reader { rest: text };
    let mut calls: Vec<CallRequest> = Vec::new();
    loop {
        reader.expect(&[CALL_START])?;
        let name = reader.tool_name(tools)?;
        if calls.first().is_some_and(|first| first.name != name) {
            return Ok(calls);
        }
        let call = reader.call_of(name, tools)?;
        if calls.contains(&call) {
            return Ok(calls);
        }
        calls.push(call);
        reader.expect(&[CALL_END])?;
        if calls.len() == MOST_TAGGED_CALLS || reader.skip(END_OF_TURN)? {
            return Ok(calls);
        }
    }
}

struct Reader<'a> {
    rest: &'a str,
}

impl<'a> Reader<'a> {
    /// Reads the start of a call.
    fn tool_name(&mut self, tools: &[ToolSpec]) -> Result<&'a str, ParseError> {
        self.expect(&["{", "\"name\"", ":"])?;
        self.string_among(tools.iter().map(|tool| tool.name.as_str()).collect())
    }

    /// Reads the rest of a call to the tool `name`.
    fn call_of(&mut self, name: &str, tools: &[ToolSpec]) -> Result<CallRequest, ParseError> {
        let tool = tools.iter().find(|tool| tool.name == name);
        self.expect(&[",", "\"arguments\"", ":"])?;
        self.peek()?;
        let start = self.rest;
        self.arguments(tool.map_or(&Value::Null, |tool| &tool.parameters))?;
        let arguments = start[..start.len() - self.rest.len()].to_owned();
        self.expect(&["}"])?;
        Ok(CallRequest {
            id: String::new(),
            name: name.to_owned(),
            arguments,
        })
    }

    fn arguments(&mut self, schema: &Value) -> Result<(), ParseError> {
        if self.peek()? != '{' {
            return Err(ParseError::Invalid);
        }
        let Some(properties) = schema["properties"].as_object() else {
            return self.any_value();
        };
        let mut unused: Vec<&str> = properties.keys().map(String::as_str).collect();
        self.expect(&["{"])?;
        while !self.skip("}")? {
            if unused.is_empty() {
                return Err(ParseError::Invalid);
            }
            if unused.len() < properties.len() {
                self.expect(&[","])?;
            }
            let key = self.string_among(unused.clone())?;
            unused.retain(|name| *name != key);
            self.expect(&[":"])?;
            self.value(properties.get(key).unwrap_or(&Value::Null))?;
        }
        Ok(())
    }

    fn value(&mut self, schema: &Value) -> Result<(), ParseError> {
        let listed = schema["enum"].as_array().filter(|all| !all.is_empty());
        if let Some(choices) = listed.and_then(|all| all.iter().map(Value::as_str).collect()) {
            return self.string_among(choices).map(drop);
        }
        let first = self.peek()?;
        let suits = match schema["type"].as_str() {
            Some("string") => first == '"',
            Some("integer" | "number") => first == '-' || first.is_ascii_digit(),
            Some("boolean") => matches!(first, 't' | 'f'),
            Some("array") => first == '[',
            Some("object") => first == '{',
            _ => true,
        };
        if suits {
            self.any_value()
        } else {
            Err(ParseError::Invalid)
        }
    }

    /// Finds where a value ends, without judging what is inside it.
    fn any_value(&mut self) -> Result<(), ParseError> {
        let mut depth = 0_usize;
        loop {
            match self.peek()? {
                '"' => drop(self.string()?),
                mark @ ('{' | '[' | '}' | ']' | ',' | ':') => {
                    depth = match mark {
                        '{' | '[' => depth + 1,
                        _ if depth == 0 => return Err(ParseError::Invalid),
                        '}' | ']' => depth - 1,
                        _ => depth,
                    };
                    self.rest = &self.rest[1..];
                }
                _ => self.bare_word()?,
            }
            if depth == 0 {
                return Ok(());
            }
        }
    }

    fn bare_word(&mut self) -> Result<(), ParseError> {
        let is_outside = |letter: char| !letter.is_ascii_alphanumeric() && !"+-.".contains(letter);
        match self.rest.find(is_outside) {
            None => Err(ParseError::Unfinished),
            Some(0) => Err(ParseError::Invalid),
            Some(length) => {
                self.rest = &self.rest[length..];
                Ok(())
            }
        }
    }

    /// A string's contents, with its escapes as they were written.
    fn string(&mut self) -> Result<&'a str, ParseError> {
        self.expect(&["\""])?;
        let mut escaped = false;
        for (index, letter) in self.rest.char_indices() {
            if letter < ' ' {
                return Err(ParseError::Invalid);
            }
            if letter == '"' && !escaped {
                let contents = &self.rest[..index];
                self.rest = &self.rest[index + 1..];
                return Ok(contents);
            }
            escaped = letter == '\\' && !escaped;
        }
        Err(ParseError::Unfinished)
    }

    fn string_among(&mut self, choices: Vec<&str>) -> Result<&'a str, ParseError> {
        // Escapes and characters that span tokens cannot be matched while they are half written.
        let is_plain = |byte: u8| matches!(byte, b' '..=b'~') && !matches!(byte, b'"' | b'\\');
        if !choices.iter().all(|choice| choice.bytes().all(is_plain)) {
            return self.string();
        }
        self.expect(&["\""])?;
        match self.rest.split_once('"') {
            Some((chosen, rest)) if choices.contains(&chosen) => {
                self.rest = rest;
                Ok(chosen)
            }
            None if choices.iter().any(|choice| choice.starts_with(self.rest)) => {
                Err(ParseError::Unfinished)
            }
            _ => Err(ParseError::Invalid),
        }
    }

    fn expect(&mut self, pieces: &[&str]) -> Result<(), ParseError> {
        for piece in pieces {
            if !self.skip(piece)? {
                return Err(ParseError::Invalid);
            }
        }
        Ok(())
    }

    /// Moves past `piece` if it comes next.
    fn skip(&mut self, piece: &str) -> Result<bool, ParseError> {
        self.peek()?;
        match self.rest.strip_prefix(piece) {
            Some(rest) => {
                self.rest = rest;
                Ok(true)
            }
            None if piece.starts_with(self.rest) => Err(ParseError::Unfinished),
            None => Ok(false),
        }
    }

    /// Moves past white space to the next character.
    fn peek(&mut self) -> Result<char, ParseError> {
        let rest = self.rest.trim_start_matches([' ', '\n']);
        if self.rest.len() - rest.len() > MOST_SPACES {
            return Err(ParseError::Invalid);
        }
        self.rest = rest;
        rest.chars().next().ok_or(ParseError::Unfinished)
    }
}
