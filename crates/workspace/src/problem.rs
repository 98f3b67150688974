use std::fmt;
use std::ops::Range;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use toolmill_secrets::REDACTED;

use crate::files::Source;

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Error,
    Warning,
}

/// Something wrong in a file: where, what, and what to do.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Problem {
    /// From the workspace's root, with forward slashes.
    pub file: String,
    pub line: usize,
    pub column: usize,
    pub severity: Severity,
    pub message: String,
    pub help: String,
    /// The text of the line, unless it cannot be shown.
    pub source: Option<String>,
    /// The bytes of `source` to point at.
    #[serde(skip)]
    pub highlight: (usize, usize),
}

impl Problem {
    /// An error with no line to show.
    pub fn in_file(file: &str, message: impl Into<String>, help: impl Into<String>) -> Self {
        Self {
            file: file.to_owned(),
            line: 1,
            column: 1,
            severity: Severity::Error,
            message: message.into(),
            help: help.into(),
            source: None,
            highlight: (0, 0),
        }
    }

    pub(crate) fn at(
        source: &Source,
        span: Range<usize>,
        message: impl Into<String>,
        help: impl Into<String>,
    ) -> Self {
        const CONTEXT: usize = 200;
        let text = &source.text;
        // A problem at the very end belongs to the last line that has text.
        let start = text.floor_char_boundary(span.start.min(text.trim_end().len()));
        let line_start = text[..start].rfind('\n').map_or(0, |at| at + 1);
        let line_end = text[start..].find('\n').map_or(text.len(), |at| start + at);
        let mut line = text[line_start..line_end].to_owned();
        let mut edges = [start, span.end.max(start + 1)].map(|at| at - line_start);
        for hidden in credentials(&line).into_iter().rev() {
            for edge in edges.iter_mut().filter(|edge| **edge > hidden.start) {
                *edge = hidden.start + REDACTED.len() + edge.saturating_sub(hidden.end);
            }
            line.replace_range(hidden, REDACTED);
        }
        let from = line.floor_char_boundary(edges[0]);
        let to = line.ceil_char_boundary(edges[1]);
        let first = line.floor_char_boundary(from.saturating_sub(CONTEXT));
        let last = line.ceil_char_boundary(from + CONTEXT);
        Self {
            line: text[..start].matches('\n').count() + 1,
            column: text[line_start..start].chars().count() + 1,
            source: Some(line[first..last].to_owned()),
            highlight: (from - first, to.min(last) - first),
            ..Self::in_file(&source.path, message, help)
        }
    }

    /// Restores the highlight of a problem that was read from JSON, which keeps only where it
    /// starts.
    pub fn with_start_highlighted(self) -> Self {
        let mut characters = self.source.iter().flat_map(|line| line.char_indices());
        let start = characters.nth(self.column.saturating_sub(1));
        let highlight = start.map_or((0, 0), |(at, first)| (at, at + first.len_utf8()));
        Self { highlight, ..self }
    }

    pub fn warning(self) -> Self {
        Self {
            severity: Severity::Warning,
            ..self
        }
    }

    pub fn is_error(&self) -> bool {
        self.severity == Severity::Error
    }
}

/// Where `line` has credentials written straight into it, which a problem must not show.
fn credentials(line: &str) -> Vec<Range<usize>> {
    const KEY_ENDINGS: &str =
        "api_key api-key apikey authorization bearer cookie password secret token";
    let lowered = line.to_ascii_lowercase();
    let mut found: Vec<Range<usize>> = Vec::new();
    for (colon, _) in line.match_indices(':') {
        let key = lowered[..colon].trim_end_matches(['"', '\'']);
        if found.last().is_some_and(|last| colon < last.end) {
            continue;
        }
        if let Some(rest) = line[colon..].strip_prefix("://") {
            let length = rest.find([' ', '"', '\'']).unwrap_or(rest.len());
            if crate::has_password(&line[colon..colon + 3 + length])
                && !rest[..length].contains("{{")
            {
                found.push(colon + 3..colon + 3 + length);
            }
            continue;
        }
        if !KEY_ENDINGS.split(' ').any(|ending| key.ends_with(ending)) {
            continue;
        }
        let value = line[colon + 1..].trim_start();
        let length = match value.chars().next() {
            Some(quote @ ('"' | '\'')) => value[1..].find(quote).map(|at| at + 2),
            Some('{') | None => continue,
            Some(_) => value.find([',', '}']),
        };
        let start = line.len() - value.len();
        let length = length.unwrap_or(value.len());
        if !value[..length].contains("{{") {
            found.push(start..start + length);
        }
    }
    found
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}: ", self.file, self.line)?;
        write!(f, "{}. {}", self.message, self.help)
    }
}

/// Why a definition cannot be used.
#[derive(Clone, Debug, thiserror::Error)]
pub enum LoadError {
    /// No definition has that name. The text says what to do.
    #[error("{0}")]
    NotFound(String),
    #[error("{}", .0.iter().map(Problem::to_string).collect::<Vec<_>>().join("\n"))]
    Broken(Vec<Problem>),
}

impl LoadError {
    pub(crate) fn not_found<'a>(
        kind: &str,
        name: &str,
        known: impl IntoIterator<Item = &'a str>,
        otherwise: &str,
    ) -> Self {
        let hint = suggest(name, known, otherwise);
        let name = toolmill_text::excerpt(name, 100);
        Self::NotFound(format!("{kind} not found: '{name}'. {hint}"))
    }
}

impl From<Problem> for LoadError {
    fn from(problem: Problem) -> Self {
        Self::Broken(vec![problem])
    }
}

/// The candidate most like `word`, with how alike they are, from 0 to 1.
pub(crate) fn nearest<'a>(
    word: &str,
    candidates: impl IntoIterator<Item = &'a str>,
) -> Option<(&'a str, f64)> {
    let plain = |text: &str| {
        toolmill_text::head(text, 128)
            .to_lowercase()
            .replace(['_', '-'], "")
    };
    let word = plain(word);
    let likeness = |candidate: &str| {
        let candidate = plain(candidate);
        let edits = strsim::normalized_damerau_levenshtein(&word, &candidate);
        let contained = word.len().min(candidate.len()) >= 3
            && (word.contains(&candidate) || candidate.contains(&word));
        if contained { edits.max(0.6) } else { edits }
    };
    candidates
        .into_iter()
        .map(|candidate| (candidate, likeness(candidate)))
        .reduce(|best, next| if next.1 > best.1 { next } else { best })
}

/// "Did you mean `x`?", if a candidate is close to `word`.
pub fn did_you_mean<'a>(
    word: &str,
    candidates: impl IntoIterator<Item = &'a str>,
) -> Option<String> {
    let (candidate, likeness) = nearest(word, candidates)?;
    (likeness >= 0.5).then(|| format!("Did you mean `{candidate}`?"))
}

/// The advice for an unknown `word`: the closest of `candidates`, or else `otherwise`.
pub(crate) fn suggest<'a>(
    word: &str,
    candidates: impl IntoIterator<Item = &'a str>,
    otherwise: &str,
) -> String {
    did_you_mean(word, candidates).unwrap_or_else(|| otherwise.to_owned())
}

/// Names in backticks, separated by commas.
pub(crate) fn quoted_list<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    let quoted: Vec<_> = names.into_iter().map(|name| format!("`{name}`")).collect();
    quoted.join(", ")
}
