//! What goes into jaq: the text of a filter's inputs, and the values that are read from it.
//!
//! jaq's own reader copies every key and string, and leaves spare room in every object. That adds up
//! in a long list of small records.

use bytes::Bytes;
use hifijson::num::{LexWrite as _, Num};
use hifijson::str::Lex as _;
use hifijson::token::{Expect, Lex as _};
use hifijson::{Error, SliceLexer};
use jaq_json::{Rc, Val, read};
use serde_json::Value;

use crate::ScriptError;

/// All that a filter sees.
pub(crate) struct Inputs {
    pub(super) input: Val,
    pub(super) status: Val,
    pub(super) args: Val,
}

impl Inputs {
    /// Writes the inputs as JSON text, so that every digit survives.
    pub fn encode(input: &str, status: Option<u16>, args: &Value) -> String {
        ["[", input, &format!(",{},{args}]", Value::from(status))].concat()
    }

    pub fn decode(text: String) -> Result<Self, ScriptError> {
        let text = Bytes::from(text);
        let mut reader = Reader {
            text: &text,
            fields: Vec::new(),
        };
        let all = SliceLexer::new(&text)
            .exactly_one(SliceLexer::ws_peek, |next, lexer| reader.value(next, lexer));
        if let Ok(Val::Arr(items)) = all
            && let Ok([input, status, args]) = <[Val; 3]>::try_from(Rc::unwrap_or_clone(items))
        {
            return Ok(Self {
                input,
                status,
                args,
            });
        }
        Err(ScriptError::failed("jq could not read its input"))
    }
}

struct Reader<'a> {
    text: &'a Bytes,
    /// The fields of the objects that are still open, so that each can be made at its exact size.
    fields: Vec<(Val, Val)>,
}

impl Reader<'_> {
    fn value(&mut self, next: u8, lexer: &mut SliceLexer<'_>) -> Result<Val, Error> {
        match next {
            b'"' => self.string(lexer),
            b'[' => self.array(lexer.discarded()),
            b'{' => self.object(lexer.discarded()),
            b'-' | b'0'..=b'9' => {
                let (digits, _) = lexer.num_bytes_with(Num::signed_digits()).unvalidated();
                let number = read::parse_single_num(digits).ok_or(Expect::Value)?;
                Ok(Val::Num(number))
            }
            _ => {
                let truth = lexer.null_or_bool().ok_or(Expect::Value)?;
                Ok(truth.map_or(Val::Null, Val::Bool))
            }
        }
    }

    /// Reads a string. One without escapes shares the memory of the text.
    fn string(&self, lexer: &mut SliceLexer<'_>) -> Result<Val, Error> {
        let start = self.text.len() - lexer.as_slice().len();
        lexer.discarded().str_ignore().map_err(Error::Str)?;
        let end = self.text.len() - lexer.as_slice().len();
        let quoted = &self.text[start..end];
        if quoted.contains(&b'\\') {
            return read::parse_single(quoted).map_err(|_| Expect::Value.into());
        }
        Ok(Val::utf8_str(self.text.slice(start + 1..end - 1)))
    }

    fn array(&mut self, lexer: &mut SliceLexer<'_>) -> Result<Val, Error> {
        let mut items = Vec::new();
        lexer.seq(b']', SliceLexer::ws_peek, |next, lexer| {
            self.value(next, lexer).map(|item| items.push(item))
        })?;
        Ok(Val::Arr(items.into()))
    }

    fn object(&mut self, lexer: &mut SliceLexer<'_>) -> Result<Val, Error> {
        let first = self.fields.len();
        lexer.seq(b'}', SliceLexer::ws_peek, |next, lexer| {
            let key = self.value(next, lexer)?;
            let colon = lexer.expect(SliceLexer::ws_peek, b':');
            let next = colon.and(lexer.ws_peek()).ok_or(Expect::Value)?;
            let value = self.value(next, lexer)?;
            self.fields.push((key, value));
            Ok::<_, Error>(())
        })?;
        Ok(Val::obj(self.fields.drain(first..).collect()))
    }
}
