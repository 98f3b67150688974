//! The first line of an imported file, by which a later import knows whether it was edited.
//!
//! It is in the file itself, so it survives a clone, a move and a change of line ends.

use crate::names::digest;
use crate::placeholders::in_url;

const START: &str = "# Imported from ";
const MIDDLE: &str = ". Importing again keeps this file if you edit it. ";

fn fingerprint(operation: &str, text: &str) -> String {
    let lines: Vec<_> = text.trim_end().lines().collect();
    digest(&format!("{operation}\n{}", lines.join("\n")), 12)
}

pub(crate) fn operation(method: &str, path: &str) -> String {
    let path = in_url(toolmill_text::head(path, 200));
    let path = path.replace("%7B", "{").replace("%7D", "}");
    format!("{method} {}", path.replace("{{", "%7B%7B"))
}

pub(crate) fn stamped(method: &str, path: &str, text: &str) -> String {
    let operation = operation(method, path);
    let fingerprint = fingerprint(&operation, text);
    format!("{START}{operation}{MIDDLE}{fingerprint}\n{text}")
}

/// What the first line of an imported file says.
pub struct Stamp<'a> {
    /// The operation that the file was imported from, such as `GET /pets`.
    pub operation: &'a str,
    /// The digest of the text that import wrote.
    pub fingerprint: &'a str,
    pub is_edited: bool,
}

/// Reads a file's stamp. It is `None` for a file that import did not write, or whose stamp was
/// removed.
pub fn read(file: &str) -> Option<Stamp<'_>> {
    let (first, rest) = file.split_once('\n')?;
    let lines = file.lines().take(5);
    let (line, (operation, written)) = lines
        .enumerate()
        .find_map(|(at, line)| Some((at, line.strip_prefix(START)?.split_once(MIDDLE)?)))?;
    Some(Stamp {
        operation,
        fingerprint: written.trim(),
        is_edited: line > 0 || !first.trim_end().ends_with(&fingerprint(operation, rest)),
    })
}

/// `file` without its stamp, for a diff, where the fingerprint would always differ.
pub fn without(file: &str) -> &str {
    match file.split_once('\n') {
        Some((first, rest)) if first.starts_with(START) => rest,
        _ => file,
    }
}
