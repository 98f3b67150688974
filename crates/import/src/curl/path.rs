//! A command's path, with its ids and blanks as arguments and its keys as secrets.

use percent_encoding::percent_decode_str;

use super::credentials;
use super::fields::Fields;
use super::secrets::PATH_KEY;
use crate::names;
use crate::placeholders::{argument, in_url};

const HOLDS: &str = "the key in the URL's path";

impl Fields<'_> {
    /// The template for `path`, and its words, from which the tool is named.
    pub(super) fn path(&mut self, path: &str) -> (String, Vec<String>) {
        let mut segments = Vec::new();
        let mut words = Vec::<String>::new();
        for segment in path.split('/') {
            let text = percent_decode_str(segment).decode_utf8_lossy();
            let is_hex = credentials::is_long_hex(&text);
            let is_number = !text.is_empty() && text.chars().all(|c| c.is_ascii_digit());
            let is_prefixed = text
                .split_once('_')
                .is_some_and(|(_, id)| id.len() >= 12 && id.contains(char::is_uppercase));
            let previous = words.last().map(String::as_str);
            // An id follows the name of what it identifies.
            let is_hex_key =
                is_hex && previous.is_none_or(|word| !is_telling(word) || word.contains("hook"));
            let is_key = is_hex_key
                || credentials::is_path_segment(&text)
                || (text.len() >= 16 && previous.is_some_and(credentials::is_named_as_one));
            segments.push(if let Some(filled) = self.with_blanks(segment) {
                filled
            } else if is_key {
                self.secrets.placeholder(PATH_KEY, HOLDS, &text)
            } else if let Some(noun) = previous.filter(|_| is_hex || is_number || is_prefixed) {
                let name = format!("{}_id", noun.strip_suffix('s').unwrap_or(noun));
                self.notes.extend(is_hex.then(|| {
                    format!("`args_fixture` has the path's `{name}`. If that is a key, put a secret in its place.")
                }));
                self.argument(&name, "path", text.as_ref().into(), true)
            } else {
                words.extend(Some(names::snake(&text)).filter(|word| !word.is_empty()));
                in_url(segment)
            });
        }
        (segments.join("/"), words)
    }

    /// `segment` as a template, if it has blanks for the reader of an API's manual to fill in.
    fn with_blanks(&mut self, segment: &str) -> Option<String> {
        let segment = segment.replace("%7B", "{").replace("%7D", "}");
        let segment = segment.replace("%3C", "<").replace("%3E", ">");
        let mut template = String::new();
        let mut done = 0;
        for (at, _) in segment.char_indices() {
            let Some((name, length)) = blank(&segment[at..], at == 0).filter(|_| at >= done) else {
                continue;
            };
            template += &self.text_or_key(&segment[done..at]);
            done = at + length;
            let written = &segment[at..done];
            template += &if credentials::is_named_as_one(name) {
                self.secrets.placeholder(name, HOLDS, written)
            } else if name.contains(char::is_lowercase) {
                argument(&self.arguments.add_text(name, "path"))
            } else {
                argument(&self.arguments.add_text(&name.to_lowercase(), "path"))
            };
        }
        (done > 0).then(|| template + &self.text_or_key(&segment[done..]))
    }

    fn text_or_key(&mut self, text: &str) -> String {
        if credentials::is_path_segment(text) {
            return self.secrets.placeholder(PATH_KEY, HOLDS, text);
        }
        in_url(text)
    }
}

/// The name and the length of the blank that `text` starts with.
fn blank(text: &str, starts_segment: bool) -> Option<(&str, usize)> {
    const MARKS: [(&str, &str); 6] = [
        ("{{", "}}"),
        ("${", "}"),
        ("{", "}"),
        ("<", ">"),
        ("$", ""),
        (":", ""),
    ];
    MARKS.iter().find_map(|(open, close)| {
        let rest = text.strip_prefix(open)?;
        let is_part =
            |c: char| c.is_ascii_alphanumeric() || c == '_' || (c == '-' && !close.is_empty());
        let (name, after) = rest.split_at(rest.find(|c| !is_part(c)).unwrap_or(rest.len()));
        // `$metadata` and `jobs:cancel` are real paths.
        let is_meant = match *open {
            "$" => !name.contains(char::is_lowercase),
            ":" => starts_segment,
            _ => true,
        };
        let is_name = name.starts_with(char::is_alphabetic) && !credentials::is_path_segment(name);
        (is_meant && is_name && after.starts_with(close))
            .then_some((name, open.len() + name.len() + close.len()))
    })
}

/// Whether a word of a path says something about the resource, unlike `api` and `v3`.
pub(super) fn is_telling(word: &str) -> bool {
    let number = word.trim_start_matches('v');
    word != "api" && !number.chars().all(|c| c.is_ascii_digit() || c == '_')
}
