//! The `program` of the agent's file that would run a command of `tm exec` again.

use std::collections::{BTreeMap, HashSet};
use std::ffi::OsString;
use std::fs::File;
use std::path::{Path, PathBuf};

use serde_json::{Map, Value, json};
use toolmill_secrets::may_hold_credential;
use toolmill_tool::STAND_IN_KEY;
use toolmill_trace::{Step, StepKind};
use toolmill_workspace::{Program, expects_code, is_variable_name, read_at_most};
use walkdir::{DirEntry, WalkDir};

use super::environment::{basics, gateway_names};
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
            let is_code = (start == 0 && matches!(before, "-m" | "-c" | "-e" | "run"))
                || expects_code(&command[..word], &text[..start])
                || folder.join(message).exists();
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

/// The words in the command, in the files that it names, and in the source files of its `folder`.
fn words_in_code(command: &[String], folder: &Path) -> HashSet<String> {
    const SOURCES: [&str; 9] = ["py", "js", "mjs", "cjs", "ts", "mts", "sh", "rb", "go"];
    const MOST_ENTRIES: usize = 5000;
    const LONGEST_FILE: u64 = 1 << 20;
    let is_own = |entry: &DirEntry| {
        let name = entry.file_name().to_string_lossy();
        let is_packages = name == "node_modules" || entry.path().join("pyvenv.cfg").exists();
        entry.depth() == 0 || !(name.starts_with('.') || is_packages)
    };
    let entries = WalkDir::new(folder)
        .into_iter()
        .filter_entry(is_own)
        .take(MOST_ENTRIES);
    let is_source = |path: &PathBuf| {
        path.extension()
            .is_some_and(|it| SOURCES.iter().any(|known| it == *known))
    };
    let sources = entries.flatten().map(DirEntry::into_path).filter(is_source);
    let named = command.iter().map(|word| folder.join(word));
    let texts = named
        .chain(sources)
        .filter(|path| path.is_file())
        .filter_map(|path| {
            String::from_utf8(read_at_most(File::open(path).ok()?, LONGEST_FILE).ok()??).ok()
        });
    let mut words = HashSet::new();
    for text in texts.chain(command.iter().cloned()) {
        words.extend(
            text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_')
                .map(str::to_owned),
        );
    }
    words
}

/// The `env` that the command needs in an agent's file. Of the variables that it inherited or may have
/// loaded from .env, those are the ones whose name its code has, or whose value its traffic shows.
pub(super) fn needed_variables(
    run: &RunContext,
    inherited: &BTreeMap<String, OsString>,
    traffic: &str,
    command: &[String],
    folder: &Path,
) -> Map<String, Value> {
    // A shorter value would be found by chance.
    const SHORTEST_VALUE: usize = 8;
    let variables = run.cx.workspace.variables();
    let loaded = variables
        .names_in_file()
        .filter_map(|name| Some((name, variables.get(name)?)));
    let given = inherited
        .iter()
        .filter_map(|(name, it)| Some((name.as_str(), it.to_str()?.to_owned())));
    let mut all = BTreeMap::from_iter(loaded.chain(given));
    let mut of_others = gateway_names(&run.cx);
    of_others.extend(
        basics()
            .into_keys()
            .chain(["_", "PWD", "OLDPWD", "SHLVL"].map(str::to_owned)),
    );
    all.retain(|name, _| is_variable_name(name) && !of_others.iter().any(|other| other == name));
    let words = words_in_code(command, folder);
    let mut needed = Map::new();
    for (&name, value) in &all {
        let is_of_named = || {
            all.iter()
                .any(|(other, its)| its == value && words.contains(*other))
        };
        let is_seen = value.len() >= SHORTEST_VALUE && traffic.contains(value) && !is_of_named();
        if !words.contains(name) && !is_seen {
            continue;
        }
        let is_credential =
            !value.contains(STAND_IN_KEY) && may_hold_credential(name, value, &run.fields);
        // A value that the traffic does not show is written down only if it could hardly be a password.
        let is_doubtful =
            !traffic.contains(value) && !is_plain(value) && !value.contains(STAND_IN_KEY);
        let written = if is_credential || is_doubtful || run.redactor().redacted(value) != *value {
            format!("{{{{ secrets.{name} }}}}")
        } else if inherited.contains_key(name) {
            literal(value)
        } else {
            run.tracer.record_step(Step::new(
                StepKind::Variable,
                name.into(),
                value.as_str().into(),
            ));
            format!("{{{{ env.{name} }}}}")
        };
        needed.insert(name.to_owned(), written.into());
    }
    needed
}

/// Whether `value` is a number, a path, an address, or a name in lower case such as a model's.
fn is_plain(value: &str) -> bool {
    let is_usual = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || "-_.:/,".contains(c);
    value.starts_with('/') || value.chars().all(is_usual) || ["True", "False"].contains(&value)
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
