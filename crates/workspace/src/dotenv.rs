//! The variables behind `env` and `secrets`.
//!
//! `.env` is parsed here because the usual library expands `$` inside secrets, and its errors
//! quote the line, secret included, without its number.

use std::collections::HashMap;
use std::path::Path;

use crate::files::Source;
use crate::limits::DEFAULT_FILE_SIZE;
use crate::{Problem, is_made_of};

const FILE: &str = ".env";

/// The variables that no definition may read, since they open Toolmill's own server and store.
pub(crate) const RESERVED: [&str; 3] = ["TM_TOKEN", "TM_DATABASE_URL", "TM_ENCRYPTION_KEY"];

/// The variables of the process environment and of the workspace's `.env`.
#[derive(Default)]
pub struct Variables {
    from_file: HashMap<String, String>,
    pub(crate) problems: Vec<Problem>,
}

impl Variables {
    pub(crate) fn load(root: &Path, max_bytes: u64) -> Self {
        // A folder of that name is a Python virtual environment.
        if !root.join(FILE).is_file() {
            return Self::default();
        }
        match Source::read(root, FILE, max_bytes) {
            Ok(source) => Self::parse(&source.text),
            Err(problem) => Self {
                problems: vec![problem],
                ..Self::default()
            },
        }
    }

    /// The value of a variable. The process environment wins over the file.
    pub fn get(&self, name: &str) -> Option<String> {
        if RESERVED.contains(&name) {
            return None;
        }
        let from_file = || self.from_file.get(name).cloned();
        std::env::var(name).ok().or_else(from_file)
    }

    pub fn names_in_file(&self) -> impl Iterator<Item = &str> {
        self.from_file.keys().map(String::as_str)
    }

    /// The names of tm's own variables that a workspace's `.env` sets to no effect. Whoever can
    /// write that file must not be able to send the token elsewhere.
    pub fn ignored_in(root: &Path) -> Vec<&'static str> {
        let file = Self::load(root, DEFAULT_FILE_SIZE).from_file;
        let is_ignored = |name: &&str| file.contains_key(*name) && std::env::var_os(name).is_none();
        let own = ["TM_SERVER"].into_iter().chain(RESERVED);
        own.filter(is_ignored).collect()
    }

    /// What to do about a variable that is not set.
    pub fn advice(&self, name: &str) -> String {
        let advice = format!("Add {name}=... to .env, or export it.");
        let is_about_it = |problem: &&Problem| problem.message.contains(&format!("`{name}`"));
        let own = self.problems.iter().find(is_about_it);
        match (own, self.problems.first()) {
            (Some(problem), _) => problem.to_string(),
            (None, Some(problem)) => format!("{advice} Note {problem}"),
            (None, None) => advice,
        }
    }

    fn parse(text: &str) -> Self {
        let mut variables = Self::default();
        let mut rest = text;
        let mut line = 1;
        while !rest.is_empty() {
            let mut after = split_line(rest).1;
            match entry(rest) {
                Ok(None) => {}
                Ok(Some(found)) => after = variables.add(found, line),
                Err((message, help)) => variables.report(line, message, help),
            }
            line += rest[..rest.len() - after.len()].matches('\n').count();
            rest = after;
        }
        variables
    }

    /// Adds the entry that starts on `line`, and returns the text after it.
    fn add<'a>(&mut self, entry: Entry<'a>, line: usize) -> &'a str {
        let name = entry.name;
        let mut after = entry.after;
        if entry.is_quoted || !continues_value(&entry.value, after) {
            self.from_file.insert(name.to_owned(), entry.value);
            return after;
        }
        // A part of a key must not be sent as the whole, nor an earlier value in its place.
        self.from_file.remove(name);
        let message =
            format!("this line is not NAME=value, and may be more of the value of `{name}`");
        let help = "Put a value of several lines in double quotes. A comment starts with #.";
        self.report(line + 1, &message, help);
        while continues_value(&entry.value, after) {
            after = split_line(after).1;
        }
        after
    }

    fn report(&mut self, line: usize, message: &str, help: &str) {
        let problem = Problem::in_file(FILE, message, help);
        self.problems.push(Problem { line, ..problem });
    }
}

/// Whether the line at the start of `text` looks like more of `begun`, and not like an entry.
fn continues_value(begun: &str, text: &str) -> bool {
    match entry(text) {
        // The padding of base64 makes its last line look like a name with no value.
        Ok(Some(next)) if !next.is_quoted => {
            let is_generated = |line: &str| {
                line.contains(char::is_lowercase)
                    && line.contains(char::is_uppercase)
                    && is_made_of(line, "+/=")
            };
            // A line may be wrapped anywhere, so only the whole has a length that tells.
            let is_base64 = (begun.len() + next.name.len() + 1).is_multiple_of(4)
                && is_generated(begun)
                && is_generated(next.name);
            next.value == "=" || (next.value.is_empty() && is_base64)
        }
        Ok(_) => false,
        Err(fault) => {
            let not_values = ["export ", "//", ";", "```"];
            fault == NOT_AN_ENTRY && !not_values.iter().any(|start| text.starts_with(start))
        }
    }
}

fn split_line(text: &str) -> (&str, &str) {
    text.split_once('\n').unwrap_or((text, ""))
}

const NOT_AN_ENTRY: (&str, &str) = (
    "this line is not NAME=value",
    "Write NAME=value, or start a comment with #.",
);

struct Entry<'a> {
    name: &'a str,
    value: String,
    is_quoted: bool,
    after: &'a str,
}

/// The entry at the start of `text`, or `None` for a comment or a blank line.
fn entry(text: &str) -> Result<Option<Entry<'_>>, (&'static str, &'static str)> {
    let (line, next_lines) = split_line(text);
    if line.trim().is_empty() || line.trim_start().starts_with('#') {
        return Ok(None);
    }
    let (name, unquoted) = line.split_once('=').ok_or(NOT_AN_ENTRY)?;
    let value = text[name.len() + 1..].trim_start_matches([' ', '\t']);
    let name = match name.split_whitespace().collect::<Vec<_>>()[..] {
        [name] | ["export", name] => name,
        _ => return Err(NOT_AN_ENTRY),
    };
    if !is_made_of(name, "_.-") {
        return Err(NOT_AN_ENTRY);
    }
    let Some(quote @ ('"' | '\'')) = value.chars().next() else {
        let marks = [unquoted.find(" #"), unquoted.find("\t#")];
        let comment = marks.into_iter().flatten().min();
        let value = unquoted[..comment.unwrap_or(unquoted.len())].trim();
        let pem = pem_block(text[line.len() - unquoted.len()..].trim_start_matches([' ', '\t']));
        let (value, after) = pem.unwrap_or((value, next_lines));
        return Ok(Some(Entry {
            name,
            value: value.to_owned(),
            is_quoted: false,
            after,
        }));
    };
    let badly_quoted = (
        "this value's quotes do not match",
        "Close the quote at the end of the value, and escape inner double quotes as \\\".",
    );
    let (value, after) = quoted(&value[1..], quote).ok_or(badly_quoted)?;
    let (trailing, next_lines) = split_line(after);
    if !trailing.trim().is_empty() && !trailing.trim_start().starts_with('#') {
        return Err(badly_quoted);
    }
    Ok(Some(Entry {
        name,
        value,
        is_quoted: true,
        after: next_lines,
    }))
}

/// The keys or certificates that `text` starts with, if they span lines, and what follows them.
fn pem_block(text: &str) -> Option<(&str, &str)> {
    let mut rest = text;
    while rest.starts_with("-----BEGIN ") && !split_line(rest).0.contains("-----END ") {
        let (block, end) = rest.split_once("\n-----END ")?;
        // Otherwise this one was never ended, and the end is that of a later variable.
        if block.matches("-----BEGIN ").count() > 1 {
            return None;
        }
        rest = split_line(end).1;
    }
    (rest.len() < text.len()).then(|| (text[..text.len() - rest.len()].trim_end(), rest))
}

/// The value up to the closing `quote`, and what follows that.
fn quoted(text: &str, quote: char) -> Option<(String, &str)> {
    let mut value = String::new();
    let mut characters = text.chars();
    loop {
        match characters.next()? {
            c if c == quote => return Some((value, characters.as_str())),
            '\\' if quote == '"' => match characters.next()? {
                'n' => value.push('\n'),
                'r' => value.push('\r'),
                't' => value.push('\t'),
                escaped @ ('"' | '\\' | '$') => value.push(escaped),
                other => value.extend(['\\', other]),
            },
            c => value.push(c),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_read_as_people_write_them() {
        let variables = Variables::parse(concat!(
            "# note\n\nexport A=one\nB = two words  # note\nC='p$ss #1'\nD=\"l1\\nl2 \\\"q\\\"\" # note\n",
            "E=\"first\nsecond\"\nF=a#b$HOME==\nG=\nH= # note\n",
        ));
        assert_eq!(variables.problems, []);
        let values =
            ["A", "B", "C", "D", "E", "F", "G", "H"].map(|name| &variables.from_file[name]);
        let expected = [
            "one",
            "two words",
            "p$ss #1",
            "l1\nl2 \"q\"",
            "first\nsecond",
            "a#b$HOME==",
            "",
            "",
        ];
        assert_eq!(values, expected);
    }

    #[test]
    fn a_value_of_several_lines_is_whole_or_an_error() {
        let pem = "-----BEGIN KEY-----\nMIIB+x/\nQUJD==\n-----END KEY-----";
        let variables = Variables::parse(&format!("A={pem}\nB={pem}\n{pem}\nC=3\nD=\n"));
        assert_eq!(variables.problems, []);
        assert_eq!(variables.from_file["A"], pem);
        assert_eq!(variables.from_file["B"], format!("{pem}\n{pem}"));
        for value in [
            "{\n  \"a\": 1\n}",
            "TUlJQg\nQUJDRA==",
            "TUlJQgAB\nQUjDRAa=",
            "TUlJQg\nABQUjDRAa=",
            "-----BEGIN KEY-----\nMIIB",
            "a \\\n b",
        ] {
            let variables = Variables::parse(&format!("A=old\nA={value}\nC=3\n"));
            assert_eq!(Vec::from_iter(variables.names_in_file()), ["C"], "{value}");
            assert!(variables.advice("A").starts_with(".env:3: "));
        }
    }

    #[test]
    fn an_empty_variable_is_not_more_of_the_one_before() {
        let variables =
            Variables::parse("A=TUlJQgAB\ndbPassword=\nB=two\ndbToken=\nC=8080\ndbLogin=\n");
        assert_eq!(variables.problems, []);
        assert_eq!(variables.from_file.len(), 6);
    }

    #[test]
    fn a_bad_line_is_named_but_not_shown_and_the_others_are_kept() {
        let variables = Variables::parse("A=\"1\n2\"\nhunter2-secret\nB='open\nC=3\n");
        let lines: Vec<_> = variables
            .problems
            .iter()
            .map(|problem| problem.line)
            .collect();
        assert_eq!(lines, [3, 4]);
        assert!(!format!("{:?}", variables.problems).contains("hunter2"));
        assert_eq!(variables.from_file["C"], "3");
    }
}
