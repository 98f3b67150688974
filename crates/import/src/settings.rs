//! Adds services to tm.yaml as text, so that its comments and layout stay.

use serde_json::{Map, Value, json};
use toolmill_workspace::json::{child, entries};
use toolmill_workspace::{Problem, locate, parse_data};

use crate::yaml;

/// The text of tm.yaml, as import edits it.
pub struct Settings {
    file: String,
    text: String,
    value: Value,
}

impl Settings {
    pub fn read(file: &str, text: String) -> Result<Self, Problem> {
        Ok(Self {
            value: parse_data(file, &text)?,
            file: file.to_owned(),
            text,
        })
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn service(&self, name: &str) -> Option<&Value> {
        self.value["services"].get(name)
    }

    pub fn services(&self) -> impl Iterator<Item = (&String, &Value)> {
        entries(&self.value["services"])
    }

    /// Adds a service to the text. The edit counts only if the file then reads as before, plus the
    /// service.
    pub fn add_service(&mut self, name: &str, service: &Value) -> Result<(), String> {
        let entry = Map::from_iter([(name.to_owned(), service.clone())]);
        let is_a_map = |value: &Value| value.is_object() || value.is_null();
        if is_a_map(&self.value) && is_a_map(&self.value["services"]) {
            let mut expected = self.value.clone();
            expected["services"][name] = service.clone();
            let reads_right =
                |text: &String| parse_data(&self.file, text).is_ok_and(|read| read == expected);
            if let Some(text) = self.edited(&entry).filter(reads_right) {
                (self.text, self.value) = (text, expected);
                return Ok(());
            }
        }
        Err(format!(
            "The service cannot be added to {} without disturbing it, so nothing was written. Put this under `services`, then import again:\n{}",
            self.file,
            yaml::block(&entry.into(), 2, 2).trim_end()
        ))
    }

    fn edited(&self, entry: &Map<String, Value>) -> Option<String> {
        let text = &self.text;
        let section = Map::from_iter([("services".to_owned(), json!(entry))]);
        let Some((key, value)) = locate(text, "/services") else {
            return match locate(text, "").map(|(_, root)| root.start) {
                Some(open) if text[open..].starts_with('{') => Some(self.in_braces(open, &section)),
                _ if self.file.ends_with(".json") && text.trim().is_empty() => {
                    Some(format!("{:#}\n", json!(section)))
                }
                _ => Some(self.at_end(entry)),
            };
        };
        let key = key?;
        let first = self.services().next().map(|(name, _)| name);
        let is_flow = text[value.start..].starts_with('{');
        let root_is_flow =
            locate(text, "").is_some_and(|(_, root)| text[root.start..].starts_with('{'));
        if is_flow && (first.is_some() || root_is_flow) {
            return Some(self.in_braces(value.start, entry));
        }
        if root_is_flow {
            return Some(self.spliced(value, &json!(entry).to_string()));
        }
        let own = self.indent_at(key.start);
        let Some(first) = first else {
            // `services:`, `services: {}` or `services: null`, perhaps with a comment after it.
            let colon = key.end + text[key.end..].find(':')? + 1;
            let rest = text[colon..].split(['\r', '\n']).next()?;
            let end = colon + rest.len();
            let comment = rest.find(" #").map_or("", |at| &rest[at..]);
            let lines = self.lines(entry, own + 2, 2);
            return Some(self.spliced(colon..end, &format!("{comment}\n{}", lines.trim_end())));
        };
        let pointer = child("/services", first);
        let indent = self.indent_at(locate(text, &pointer)?.0?.start);
        let end = self.end_of_block(key.start, own);
        let ends_line = text[..end].ends_with('\n');
        let line_break = if ends_line { "" } else { "\n" };
        let lines = self.lines(entry, indent, indent.saturating_sub(own).max(1));
        Some(self.spliced(end..end, &format!("{line_break}{lines}")))
    }

    fn lines(&self, entry: &Map<String, Value>, indent: usize, step: usize) -> String {
        let service = |(name, service): (&String, &Value)| {
            let fields = yaml::block(service, indent + step, step);
            format!("{:indent$}{name}:\n{fields}", "")
        };
        entry.iter().map(service).collect()
    }

    fn at_end(&self, entry: &Map<String, Value>) -> String {
        let text = &self.text;
        let closing = text.trim_end().strip_suffix("\n...");
        let end = closing.map_or(text.len(), |before| before.len() + 1);
        let gap = match &text[..end] {
            "" => "",
            before if before.ends_with('\n') => "\n",
            _ => "\n\n",
        };
        let own = locate(text, "").filter(|_| !self.value.is_null());
        let own = own.map_or(0, |(_, root)| self.indent_at(root.start));
        let lines = self.lines(entry, own + 2, 2);
        self.spliced(end..end, &format!("{gap}{:own$}services:\n{lines}", ""))
    }

    /// Inserts `entry` first in the map that opens at `open`, where no comma has to be found.
    fn in_braces(&self, open: usize, entry: &Map<String, Value>) -> String {
        let rest = self.text[open + 1..].trim_start();
        let next = self.text.len() - rest.len();
        let comma = if rest.starts_with('}') { "" } else { "," };
        let inserted = if self.text[open..next].contains('\n') {
            let line_start = self.text[..next].rfind('\n').map_or(0, |at| at + 1);
            let margin = &self.text[line_start..next];
            let pretty = format!("{:#}", json!(entry));
            let lines = pretty.lines().filter_map(|line| line.strip_prefix("  "));
            lines.map(|line| format!("\n{margin}{line}")).collect()
        } else {
            let compact = json!(entry).to_string();
            compact[1..compact.len() - 1].to_owned()
        };
        self.spliced(open + 1..open + 1, &(inserted + comma))
    }

    /// Just past the last line that is indented below the key at `key`.
    fn end_of_block(&self, key: usize, indent: usize) -> usize {
        let mut lines = self.text[key..].split_inclusive('\n');
        let mut at = key + lines.next().map_or(0, str::len);
        let mut end = at;
        for line in lines {
            let start = at;
            let content = line.trim();
            at += line.len();
            if !content.is_empty() && self.indent_at(start) > indent {
                end = at;
            } else if !content.is_empty() && !content.starts_with('#') {
                break;
            }
        }
        end
    }

    fn indent_at(&self, at: usize) -> usize {
        let line = &self.text[self.text[..at].rfind('\n').map_or(0, |at| at + 1)..];
        line.len() - line.trim_start_matches(' ').len()
    }

    fn spliced(&self, range: std::ops::Range<usize>, with: &str) -> String {
        let mut text = self.text.clone();
        let line_end = if text.contains("\r\n") { "\r\n" } else { "\n" };
        text.replace_range(range, &with.replace('\n', line_end));
        text
    }
}
