//! A shell command as its words. Nothing is expanded or run, and no error quotes the command.

use std::iter::Peekable;
use std::str::Chars;

type Input<'a> = Peekable<Chars<'a>>;

const UNCLOSED: &str = "A quote in the command is never closed. Copy all of it, and pass it on stdin so that your shell leaves its quotes alone.";
const SUBSTITUTION: &str =
    "The command holds $(...) or `...`, and import runs nothing. Put the value in its place.";

pub(super) const CURLY_QUOTES: [char; 5] = ['“', '”', '„', '‘', '’'];
pub(super) const CURLY: &str = "The command has curly quotes, as editors and web pages make them, and no shell reads those as quotes. Replace them with ' or \".";

/// Splits the first command into its words, so that a trailing `| jq` does no harm.
pub fn split(command: &str) -> Result<Vec<String>, String> {
    let has_newlines = command.contains('\n');
    let mut command = command.replace(if has_newlines { "\r\n" } else { "\r" }, "\n");
    if command.contains(" ^\"") || command.contains(" ^\n") {
        command = without_carets(&command);
    }
    let mut input = command.trim().trim_start_matches("$ ").chars().peekable();
    let mut words = Vec::new();
    let mut word = None::<String>;
    let awaits_value = |word: &String| word.starts_with('-') || word.ends_with('=');
    while let Some(c) = input.next() {
        match c {
            '\\' => match input.next() {
                Some('\n') | None => {}
                // A continuation whose line break was lost, or that has spaces after it.
                Some(' ') if word.is_none() => {}
                Some(escaped) => word.get_or_insert_default().push(escaped),
            },
            '\'' | '"' => quoted(c, &mut input, word.get_or_insert_default())?,
            '$' if input.next_if_eq(&'\'').is_some() => {
                ansi(&mut input, word.get_or_insert_default())?
            }
            '`' => return Err(SUBSTITUTION.to_owned()),
            '$' if input.peek() == Some(&'(') => return Err(SUBSTITUTION.to_owned()),
            '#' if word.is_none() => while input.next_if(|c| *c != '\n').is_some() {},
            '>' if word.as_deref() == Some("2") => return Ok(words),
            _ if CURLY_QUOTES.contains(&c) && word.as_ref().is_none_or(awaits_value) => {
                return Err(CURLY.to_owned());
            }
            '|' | ';' => break,
            '&' | '>' | '<' if word.is_none() => break,
            _ if c.is_whitespace() => words.extend(word.take()),
            _ => word.get_or_insert_default().push(c),
        }
    }
    words.extend(word);
    Ok(words)
}

/// Undoes the escapes in what browsers copy for cmd.exe, where `^` escapes any character.
fn without_carets(command: &str) -> String {
    let mut input = command.chars();
    let mut plain = String::new();
    while let Some(c) = input.next() {
        match c {
            '^' => plain.extend(input.next().filter(|next| *next != '\n')),
            '`' => plain.push_str("\\`"),
            _ => plain.push(c),
        }
    }
    plain
}

/// Reads up to the closing `quote`. Nothing is special between single quotes.
fn quoted(quote: char, input: &mut Input<'_>, word: &mut String) -> Result<(), String> {
    loop {
        match input.next().ok_or(UNCLOSED)? {
            c if c == quote => return Ok(()),
            c if quote == '\'' => word.push(c),
            '\\' if input.next_if_eq(&'\n').is_some() => {}
            '\\' => word.push(input.next_if(|c| "\"\\$`".contains(*c)).unwrap_or('\\')),
            '`' => return Err(SUBSTITUTION.to_owned()),
            '$' if input.peek() == Some(&'(') => return Err(SUBSTITUTION.to_owned()),
            c => word.push(c),
        }
    }
}

/// The inside of `$'...'`, whose escapes are bytes or UTF-16 units.
fn ansi(input: &mut Input<'_>, word: &mut String) -> Result<(), String> {
    let number = |input: &mut Input<'_>, radix, most| {
        let digits = std::iter::from_fn(|| input.next_if(|c| c.is_digit(radix))?.to_digit(radix));
        digits.take(most).fold(0, |sum, digit| sum * radix + digit)
    };
    let mut bytes = Vec::new();
    let mut high = None;
    loop {
        let c = match input.next().ok_or(UNCLOSED)? {
            '\'' => break,
            '\\' if input.peek().is_some_and(|c| c.is_digit(8)) => {
                bytes.push(number(input, 8, 3) as u8);
                continue;
            }
            '\\' => match input.next().ok_or(UNCLOSED)? {
                'x' => {
                    bytes.push(number(input, 16, 2) as u8);
                    continue;
                }
                'u' => match (number(input, 16, 4), high.take()) {
                    (unit @ 0xd800..0xdc00, _) => {
                        high = Some(unit);
                        continue;
                    }
                    (low @ 0xdc00..0xe000, Some(high)) => {
                        character(0x10000 + ((high - 0xd800) << 10) + low - 0xdc00)
                    }
                    (unit, _) => character(unit),
                },
                'U' => character(number(input, 16, 8)),
                'n' => '\n',
                'r' => '\r',
                't' => '\t',
                c @ ('\\' | '\'' | '"' | '?') => c,
                other => {
                    bytes.push(b'\\');
                    other
                }
            },
            c => c,
        };
        bytes.extend(c.encode_utf8(&mut [0; 4]).as_bytes());
    }
    // Firefox writes a character below U+0100 as one `\x`, and sent it in UTF-8.
    for chunk in bytes.utf8_chunks() {
        word.push_str(chunk.valid());
        word.extend(chunk.invalid().iter().copied().map(char::from));
    }
    Ok(())
}

fn character(code: u32) -> char {
    char::from_u32(code).unwrap_or(char::REPLACEMENT_CHARACTER)
}
