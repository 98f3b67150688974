//! A tool's `command`.

use std::path::Path;
use std::time::Duration;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;
use toolmill_script::{Expression, Part, Template};
use toolmill_text::{is_listed, plain_text};

use crate::Templated;
use crate::json::one_or_many;
use crate::limits::{Amount, duration};
use crate::reader::Reader;

/// The programs that take code as an argument, without their version numbers.
const INTERPRETERS: &str = "sh bash dash zsh ksh fish python node perl ruby php";

/// A program with its arguments.
#[derive(Debug)]
pub struct CommandLine {
    /// The program, then its arguments.
    pub parts: Vec<CommandPart>,
    pub stdin: Option<Templated>,
    pub env: IndexMap<String, Templated>,
    /// Its folder, from the workspace's root.
    pub cwd: Option<String>,
    pub timeout: Option<Duration>,
    /// The exit codes besides 0 that are no failure.
    pub ok_codes: Vec<i32>,
}

/// An item of `run`.
#[derive(Debug)]
pub struct CommandPart {
    pub words: Vec<Template>,
    /// Whether it is left out, whole, if one of its values is absent.
    pub is_optional: bool,
}

impl CommandLine {
    pub fn words(&self) -> impl Iterator<Item = &Template> {
        self.parts.iter().flat_map(|part| &part.words)
    }

    pub(super) fn as_written(&self) -> String {
        Vec::from_iter(self.words().map(Template::source)).join(" ")
    }

    /// Whether a caller has a say in `word`.
    pub fn is_given(word: &Template) -> bool {
        word.expressions().any(is_from_caller)
    }
}

/// Whether `expression` reads what the caller of a tool or of a program sends.
fn is_from_caller(expression: &Expression) -> bool {
    let mut reads = expression.references().iter();
    reads.any(|read| matches!(read.root.as_str(), "args" | "input" | "messages" | "user"))
}

#[derive(Deserialize, JsonSchema)]
#[schemars(description = "", extend("type" = ["string", "array"], "items" = {"type": "string"}))]
struct PartFile(Value);

#[derive(Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub(crate) struct CommandFile {
    /// The program, then its arguments. They do not go through a shell. A nested list is left out whole if a value in it is absent.
    run: Option<Vec<PartFile>>,
    /// The program's input. Text is passed as it is, and any other value as JSON.
    stdin: Option<Value>,
    /// Environment variables for the program, besides basic ones such as PATH and HOME.
    #[serde(default)]
    env: IndexMap<String, String>,
    /// The program's working folder, relative to the workspace. Default: the workspace.
    cwd: Option<String>,
    /// The time limit for the program. Default: `limits.request_timeout`.
    timeout: Option<Amount>,
    /// The exit codes besides 0 that count as success, such as 1 for grep.
    #[serde(default)]
    ok_codes: Vec<u8>,
}

/// Whether an interpreter among `before` takes a word that begins with `start` as code.
pub fn expects_code(before: &[String], start: &str) -> bool {
    let is_interpreter = |word: &String| {
        let name = Path::new(word)
            .file_name()
            .unwrap_or_default()
            .to_string_lossy();
        is_listed(
            INTERPRETERS,
            name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.'),
        )
    };
    let Some(at) = before.iter().rposition(is_interpreter) else {
        return false;
    };
    let own_option = start.starts_with('-').then_some(start);
    let mut options = before[at + 1..]
        .iter()
        .map(String::as_str)
        .chain(own_option);
    let mut takes_code = false;
    while let Some(option) = options.next() {
        if let Some(long) = option.strip_prefix("--") {
            let name = long.split('=').next().unwrap_or_default();
            takes_code |= is_listed("eval print command", name);
            if is_listed("require import loader rcfile", long) {
                options.next();
            }
        } else if option.starts_with(['-', '+']) {
            // In PHP, `-r` is followed by code. In the others, it names a library.
            let names_library = option == "-r" && !before[at].contains("php");
            takes_code |= !names_library && option.contains(['c', 'e', 'E', 'p', 'r']);
            let has_value = match option.strip_suffix(['o', 'O']) {
                Some(_) => before[at].ends_with("sh"),
                None => {
                    names_library
                        || ["-W", "-X"].contains(&option)
                        || (option == "-I" && !before[at].contains("python"))
                }
            };
            if has_value {
                options.next();
            }
        } else {
            // What follows the code, or a script's name, is its own.
            return false;
        }
    }
    takes_code
}

/// Reports `word`, which follows the words `before`, if a caller has a say in it and may not.
pub(crate) fn check_word(reader: &mut Reader, at: &str, word: &Template, before: &[String]) {
    let Some(given) = word.expressions().find(|it| is_from_caller(it)) else {
        return;
    };
    let placeholder = format!("{{{{ {} }}}}", given.source());
    let start = match word.parts().first() {
        Some(Part::Text(start)) => start.as_str(),
        _ => "",
    };
    let names_option = start == "-" || (start.starts_with("--") && !start.contains('='));
    if before.is_empty() {
        let help = "Write the program's name out.";
        reader.error(at, "a caller would choose the program", help);
    } else if expects_code(before, start) {
        let help = format!(
            "Pass it as a further argument, which the code reads, as in [sh, -c, 'echo \"$1\"', sh, \"{placeholder}\"]."
        );
        reader.error(at, "the value would run as code", help);
    } else if names_option && before.last().is_none_or(|last| last != "--") {
        let help = format!("Write the option out, as in --name={placeholder}.");
        reader.error(at, "a caller would choose the option", help);
    }
}

fn parts(reader: &mut Reader, written: &[PartFile]) -> Vec<CommandPart> {
    let (mut parts, mut before) = (Vec::new(), Vec::new());
    for (index, PartFile(part)) in written.iter().enumerate() {
        let (is_optional, mut words) = (part.is_array(), Vec::new());
        for (inner, text) in one_or_many(part).iter().map(plain_text).enumerate() {
            let mut at = format!("/command/run/{index}");
            at.extend(is_optional.then(|| format!("/{inner}")));
            let word = reader.template(&at, &text);
            if let Some(word) = &word {
                check_word(reader, &at, word, &before);
            }
            words.extend(word);
            before.push(text.into_owned());
        }
        parts.push(CommandPart { words, is_optional });
    }
    parts
}

impl CommandFile {
    pub(crate) fn check(self, reader: &mut Reader) -> Option<CommandLine> {
        let help = "Write the program and each argument as an item, such as [python3, report.py].";
        let has_program =
            |run: &Vec<PartFile>| run.first().is_some_and(|first| first.0.is_string());
        let run = reader.require("/command", "run", self.run.filter(has_program), help)?;
        Some(CommandLine {
            parts: parts(reader, &run),
            stdin: self
                .stdin
                .map(|value| reader.templated("/command/stdin", value)),
            env: reader.variables("/command/env", self.env),
            cwd: self.cwd.inspect(|cwd| {
                if cwd.contains("{{") {
                    reader.error(
                        "/command/cwd",
                        "`cwd` takes no placeholder",
                        "Write the folder out.",
                    );
                }
            }),
            timeout: duration(reader, "/command/timeout", self.timeout),
            ok_codes: self.ok_codes.into_iter().map(i32::from).collect(),
        })
    }
}
