//! The `program` of the agent's file that would run a command of `tm exec` again.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::File;
use std::path::Path;

use serde_json::{Map, Value, json};
use toolmill_secrets::is_credential_variable;
use toolmill_tool::STAND_IN_KEY;
use toolmill_workspace::{Program, is_variable_name, read_at_most};

use super::environment::basics;
use crate::context::RunContext;

/// The end of one of a command's words.
#[derive(Clone, Copy)]
pub(super) struct Place {
    word: usize,
    start: usize,
}

/// The message that a command was given: the longest argument, or else its stdin, that went to the model in `question`.
pub(super) fn find_message(
    command: &[String],
    stdin: &str,
    question: &str,
    folder: &Path,
) -> (String, Option<Place>) {
    let places = command
        .iter()
        .enumerate()
        .skip(1)
        .filter_map(|(word, text)| {
            let start = text
                .split_once('=')
                .filter(|_| text.starts_with("--"))
                .map_or(0, |(flag, _)| flag.len() + 1);
            let message = text[start..].trim();
            // One word within the command is more likely a module or a subcommand.
            let before = command[word - 1].as_str();
            let may_be_message = start > 0
                || before.starts_with("--")
                || word + 1 == command.len()
                || message.contains(' ');
            let is_code =
                matches!(before, "-m" | "-c" | "-e" | "run") || folder.join(message).exists();
            (may_be_message && !is_code && question.contains(message))
                .then_some((&text[start..], Some(Place { word, start })))
        });
    let of_stdin = Some((stdin, None)).filter(|_| question.contains(stdin.trim()));
    let longest = of_stdin
        .into_iter()
        .chain(places)
        .max_by_key(|(text, _)| text.trim().len());
    let (message, place) = longest.unwrap_or((stdin, None));
    (message.to_owned(), place)
}

/// The `env` that the command needs in an agent's file: the variables whose value its traffic
/// shows, or whose name its script has.
pub(super) fn needed_variables(
    run: &RunContext,
    inherited: &BTreeMap<String, OsString>,
    traffic: &str,
    command: &[String],
    folder: &Path,
) -> Map<String, Value> {
    // A shorter value would be found by chance.
    const SHORTEST_VALUE: usize = 8;
    let most = run.cx.settings().limits.file_size;
    let scripts = command
        .iter()
        .map(|word| folder.join(word))
        .filter(|path| path.is_file());
    let texts = scripts.filter_map(|path| {
        String::from_utf8(read_at_most(File::open(path).ok()?, most).ok()??).ok()
    });
    let source = Vec::from_iter(texts.chain(command.iter().cloned())).join("\n");
    let names = Vec::from_iter(source.split(|c: char| !c.is_ascii_alphanumeric() && c != '_'));
    let is_named = |name: &str| names.contains(&name);
    let basics = basics();
    let mut needed = Map::new();
    for (name, value) in inherited {
        let is_of_shell =
            ["_", "PWD", "OLDPWD", "SHLVL"].contains(&name.as_str()) || basics.contains_key(name);
        let Some(value) = value
            .to_str()
            .filter(|_| is_variable_name(name) && !is_of_shell)
        else {
            continue;
        };
        let is_of_named = || {
            inherited
                .iter()
                .any(|(other, its)| its == value && is_named(other))
        };
        let is_seen = value.len() >= SHORTEST_VALUE && traffic.contains(value) && !is_of_named();
        if !is_named(name) && !is_seen {
            continue;
        }
        let is_secret = (!value.contains(STAND_IN_KEY)
            && is_credential_variable(name, value, &run.fields))
            || run.redactor().redacted(value) != value;
        let written = if is_secret {
            format!("{{{{ secrets.{name} }}}}")
        } else {
            literal(value)
        };
        needed.insert(name.clone(), written.into());
    }
    needed
}

/// `text` as a template that gives it unchanged.
fn literal(text: &str) -> String {
    text.replace("{{", "{{ '{{' }}")
}

/// The `program` of an agent's file that runs the same command. What stands at `message` becomes the input.
pub(super) fn as_written(
    program: &Program,
    message: Option<Place>,
    env: Map<String, Value>,
) -> Value {
    let word = |(at, word): (usize, &String)| match message {
        Some(place) if place.word == at => literal(&word[..place.start]) + "{{ input }}",
        _ => literal(word),
    };
    let mut written = json!({
        "command": Vec::from_iter(program.written_command().iter().enumerate().map(word)),
        "folder": program.folder.to_string_lossy(),
        "provider": program.provider,
        "services": Value::from_iter(program.services.iter().map(|(name, it)| (name, it.as_str()))),
        "env": Value::from_iter(env.into_iter().filter(|(name, _)| !program.services.contains_key(name))),
        "allow": Vec::from_iter(program.allow.iter().map(ToString::to_string)),
        "reads": Vec::from_iter(program.reads.iter().map(ToString::to_string)),
        "isolate": (!program.isolate).then_some(false),
    });
    if let Value::Object(fields) = &mut written {
        fields.retain(|_, it| ![json!(null), json!(""), json!([]), json!({})].contains(it));
    }
    written
}
