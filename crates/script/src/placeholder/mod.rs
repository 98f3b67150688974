//! Strings with `{{ expression }}` in them.
//!
//! MiniJinja sees only the expressions, so its statements and comments are plain text here.

mod convert;
mod evaluate;
mod expression;
mod lower;
mod references;

pub use expression::Expression;
pub use references::Reference;

use crate::SyntaxError;

/// Two bounds on a placeholder, which keep MiniJinja's recursive parser within a small stack.
const MAX_BRACKET_DEPTH: usize = 24;
const MAX_TOKENS: usize = 1000;

/// A parsed string: plain text, and the placeholders between it.
#[derive(Clone, Debug)]
pub struct Template {
    source: String,
    parts: Vec<Part>,
}

#[derive(Clone, Debug)]
pub enum Part {
    Text(String),
    Expression(Expression),
}

impl Template {
    pub fn parse(text: &str) -> Result<Template, SyntaxError> {
        let mut parts = Vec::new();
        let mut at = 0;
        while let Some(open) = text[at..].find("{{").map(|found| at + found) {
            if open > at {
                parts.push(Part::Text(text[at..open].to_owned()));
            }
            let located = |message| SyntaxError::at(message, text, open);
            let inside = &text[open + 2..];
            let length = expression_length(inside).map_err(located)?;
            let expression = Expression::parse(inside[..length].trim()).map_err(located)?;
            parts.push(Part::Expression(expression));
            at = open + 2 + length + 2;
        }
        if at < text.len() {
            parts.push(Part::Text(text[at..].to_owned()));
        }
        Ok(Template {
            source: text.to_owned(),
            parts,
        })
    }

    pub fn source(&self) -> &str {
        &self.source
    }

    pub fn parts(&self) -> &[Part] {
        &self.parts
    }

    /// The expression, when the string is exactly one placeholder.
    pub fn sole_expression(&self) -> Option<&Expression> {
        match self.parts.as_slice() {
            [Part::Expression(expression)] => Some(expression),
            _ => None,
        }
    }

    pub fn expressions(&self) -> impl Iterator<Item = &Expression> {
        self.parts.iter().filter_map(|part| match part {
            Part::Expression(expression) => Some(expression),
            Part::Text(_) => None,
        })
    }

    /// The names that its placeholders read.
    pub fn references(&self) -> impl Iterator<Item = &Reference> {
        self.expressions().flat_map(Expression::references)
    }
}

/// Finds the first `}}` that is neither quoted nor the end of a map literal.
fn expression_length(text: &str) -> Result<usize, String> {
    let bytes = text.as_bytes();
    let mut maps = 0usize;
    let mut brackets = 0usize;
    let mut tokens = 0;
    let mut at = 0;
    let mut quote = None;
    while let Some(&byte) = bytes.get(at) {
        if let Some(closing) = quote {
            match byte {
                b'\\' => at += 1,
                _ if byte == closing => quote = None,
                _ => {}
            }
        } else {
            match byte {
                b'}' if maps == 0 && bytes.get(at + 1) == Some(&b'}') => return Ok(at),
                b'"' | b'\'' => quote = Some(byte),
                b'{' => maps += 1,
                b'}' => maps = maps.saturating_sub(1),
                b'(' | b'[' => brackets += 1,
                b')' | b']' => brackets = brackets.saturating_sub(1),
                _ => {}
            }
            tokens += usize::from(starts_token(bytes, at));
        }
        if maps + brackets > MAX_BRACKET_DEPTH || tokens > MAX_TOKENS {
            return Err(lower::TOO_COMPLEX.to_owned());
        }
        at += 1;
    }
    Err(match quote {
        Some(_) => "a quote in this placeholder is never closed".to_owned(),
        None => {
            "this `{{` is never closed: add `}}`, or write `{{ '{{' }}` for the braces themselves"
                .to_owned()
        }
    })
}

fn starts_token(bytes: &[u8], at: usize) -> bool {
    let in_word = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'_';
    let continues_word = at > 0 && in_word(bytes[at - 1]) && in_word(bytes[at]);
    !continues_word && !bytes[at].is_ascii_whitespace()
}
