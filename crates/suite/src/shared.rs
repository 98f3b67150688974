//! The prompts, tool definitions, images and documents that recordings share. Each is one file, named by its hash.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use serde_json::Value;
use toolmill_payload::{SMALLEST_BLOB, hash_of};
use toolmill_trace::{Part, Step};
use toolmill_workspace::decode_text;

pub const FOLDER: &str = "recordings/_shared";

pub const HASH_DIGITS: usize = 12;
const PARTS: [Part; 3] = [Part::System, Part::Tools, Part::ToolList];

/// How an image or a PDF starts in base64, or as a URL, as in the request of a program.
const FILE_STARTS: [&str; 7] = [
    "iVBORw0KGg",
    "/9j/",
    "R0lGOD",
    "UklGR",
    "JVBERi0",
    "data:image/",
    "data:application/pdf",
];

/// Calls `visit` with each string of `step`, and the name of the field that holds it.
fn each_text(step: &mut Step, mut visit: impl FnMut(&str, &mut String)) {
    let mut unseen = Vec::from_iter(step.values_mut().map(|value| ("", value)));
    while let Some((field, value)) = unseen.pop() {
        match value {
            Value::String(text) => visit(field, text),
            Value::Array(items) => unseen.extend(items.iter_mut().map(|item| (field, item))),
            Value::Object(fields) => {
                unseen.extend(fields.iter_mut().map(|(name, it)| (name.as_str(), it)))
            }
            _ => {}
        }
    }
}

/// As [`share`], for the base64 of images and other files. It adds their names to `names`.
pub fn share_bytes(
    step: &mut Step,
    names: &mut BTreeSet<String>,
    files: &mut BTreeMap<String, String>,
) {
    each_text(step, |field, text| {
        let is_file = field == "base64" || FILE_STARTS.iter().any(|it| text.starts_with(it));
        if is_file && text.len() >= SMALLEST_BLOB {
            let json = format!("{}\n", Value::from(std::mem::take(text)));
            *text = format!("file-{}.json", &hash_of(&json)[..HASH_DIGITS]);
            names.insert(text.clone());
            files.insert(format!("{FOLDER}/{text}"), json);
        }
    });
}

/// The reverse of [`share_bytes`], for the workspace at `root`.
pub fn restore_bytes(step: &mut Step, names: &BTreeSet<String>, root: &Path) -> Result<(), String> {
    let mut outcome = Ok(());
    each_text(step, |_, text| {
        if names.contains(text) {
            match read_shared(root, text, |json| serde_json::from_str(json)) {
                Ok(base64) => *text = base64,
                Err(reason) => outcome = Err(reason),
            }
        }
    });
    outcome
}

/// Leaves the names of files in the place of the long prompt and tool lists of `step`, and adds the text
/// of each to `files`, by its path.
pub fn share(step: &mut Step, files: &mut BTreeMap<String, String>) {
    step.set_apart(&PARTS);
    for part in step.parts.values_mut() {
        // A prompt is a list of its lines, so that a diff shows which of them changed.
        let (kind, value) = match std::mem::take(part).into_value() {
            Value::String(prompt) => ("prompt", prompt.split('\n').collect()),
            tools => ("tools", tools),
        };
        let text = format!("{value:#}\n");
        let name = format!("{kind}-{}.json", &hash_of(&text)[..HASH_DIGITS]);
        files.insert(format!("{FOLDER}/{name}"), text);
        *part = Value::from(name).into();
    }
}

pub fn is_name(name: &str) -> bool {
    let parts = name.strip_suffix(".json").and_then(|it| it.split_once('-'));
    matches!(parts, Some(("prompt" | "tools" | "file", hash))
        if hash.len() == HASH_DIGITS && hash.bytes().all(|byte| byte.is_ascii_hexdigit()))
}

fn read_text(path: &Path) -> Result<String, String> {
    let bytes = fs::read(path).map_err(|error| error.to_string())?;
    decode_text(&bytes).map_err(|line| format!("line {line} is not text"))
}

fn read_shared<T>(
    root: &Path,
    name: &str,
    parse: impl FnOnce(&str) -> serde_json::Result<T>,
) -> Result<T, String> {
    if !is_name(name) {
        return Err(format!("`files` or `parts` names no file of {FOLDER}"));
    }
    let text = read_text(&root.join(FOLDER).join(name));
    let parsed = text.and_then(|text| parse(&text).map_err(|error| error.to_string()));
    parsed.map_err(|reason| {
        format!("it needs {FOLDER}/{name}, which must be committed with it: {reason}")
    })
}

/// The reverse of [`share`], for the workspace at `root`.
pub fn restore(step: &mut Step, root: &Path) -> Result<(), String> {
    for (part, value) in &mut step.parts {
        let parsed = read_shared(root, &value.plain_text(), |text| match part {
            Part::System => {
                serde_json::from_str(text).map(|lines: Vec<String>| Value::from(lines.join("\n")))
            }
            _ => serde_json::from_str(text).map(Value::Array),
        })?;
        *value = parsed.into();
    }
    step.inline_parts();
    Ok(())
}

/// Deletes the files that no recording names, and returns their paths. If a recording cannot be read,
/// they all stay.
pub fn prune(root: &Path) -> Vec<String> {
    let folder = root.join(FOLDER);
    let changed_at = |name: &str| {
        folder
            .join(name)
            .metadata()
            .and_then(|it| it.modified())
            .ok()
    };
    let entries = fs::read_dir(&folder).into_iter().flatten().flatten();
    let names = entries.filter_map(|entry| entry.file_name().into_string().ok());
    let mut unused: BTreeMap<_, _> = names
        .filter(|name| is_name(name))
        .map(|name| (name.clone(), changed_at(&name)))
        .collect();
    let all = walkdir::WalkDir::new(root.join("recordings")).follow_links(true);
    for entry in all.into_iter().filter_entry(|entry| entry.path() != folder) {
        let Some(entry) = entry.ok().filter(|_| !unused.is_empty()) else {
            return Vec::new();
        };
        if entry
            .path()
            .extension()
            .is_some_and(|ending| ending == "json")
        {
            let Ok(text) = read_text(entry.path()) else {
                return Vec::new();
            };
            unused.retain(|name, _| !text.contains(name));
        }
    }
    // Another process writes a file again once it has written a recording that names it.
    unused.retain(|name, seen| changed_at(name) == *seen);
    unused.retain(|name, _| fs::remove_file(folder.join(name)).is_ok());
    let _ = fs::remove_dir(&folder);
    unused
        .keys()
        .map(|name| format!("{FOLDER}/{name}"))
        .collect()
}
