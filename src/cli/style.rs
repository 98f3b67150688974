//! Text for a terminal. All that comes from files, APIs or models passes through [`safe`].

use anstyle::{AnsiColor, Style};
use jiff::Timestamp;
use serde::Serialize;
use serde_json::{Value, json};
use similar::{ChangeTag, TextDiff};
use toolmill_text::{excerpt, head, human_bytes, human_duration, plain_text, reorders_text};
use toolmill_trace::Run;
use unicode_width::UnicodeWidthStr;

pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();
pub const GOOD: Style = AnsiColor::Green.on_default();
pub const BAD: Style = AnsiColor::Red.on_default().bold();
pub const WARN: Style = AnsiColor::Yellow.on_default();

/// The text with its control characters spelt out, so that it cannot move the cursor or hide other text.
pub fn safe(text: &str) -> String {
    toolmill_text::escape_controls(&text.replace("\r\n", "\n"), reorders_text)
}

pub fn paint(style: Style, text: &str) -> String {
    format!("{style}{}{style:#}", safe(text))
}

pub fn indent(text: &str, depth: usize) -> String {
    let margin = " ".repeat(depth);
    let indented = |line: &str| format!("{}{line}\n", when(!line.is_empty(), &margin));
    text.lines().map(indented).collect()
}

/// `text` if `condition` holds, and otherwise nothing.
pub fn when(condition: bool, text: &str) -> &str {
    if condition { text } else { "" }
}

/// `text`, or `fallback` if that is empty.
pub fn or_else(text: String, fallback: &str) -> String {
    let is_empty = text.is_empty();
    text + when(is_empty, fallback)
}

/// A tick or a cross.
pub fn mark(is_good: bool) -> String {
    if is_good {
        paint(GOOD, "✓")
    } else {
        paint(BAD, "✗")
    }
}

/// A time in UTC, to the second.
pub fn time(time: Timestamp) -> String {
    time.strftime("%F %T").to_string()
}

/// A short value on one line and a long one on many. Text is shown as text.
pub fn pretty(value: &Value) -> String {
    match value {
        Value::String(text) if text.contains('\n') || text.len() > 80 => text.clone(),
        _ => Some(value.to_string())
            .filter(|line| line.len() <= 80)
            .unwrap_or_else(|| format!("{value:#}")),
    }
}

/// The first `most` lines of `text` and how to see the rest, or with `verbose` all of it.
pub fn shortened(text: &str, most: usize, verbose: bool) -> String {
    shortened_start(text, text.len(), most, verbose)
}

/// As [`shortened`], where `text` is the start of one that has `length` bytes.
pub fn shortened_start(text: &str, length: usize, most: usize, verbose: bool) -> String {
    let within_lines: usize = text.split_inclusive('\n').take(most).map(str::len).sum();
    let start = head(text, within_lines.min(most * 200));
    if verbose || start.len() == length {
        return safe(text);
    }
    let rest = human_bytes((length - start.len()) as u64);
    let advice = paint(DIM, &format!("… {rest} more; --verbose shows it"));
    format!("{}\n{advice}", safe(start.trim_end()))
}

pub fn cost(usd: Option<f64>) -> String {
    match usd {
        None => "no price".to_owned(),
        Some(usd) if usd >= 1.0 || usd == 0.0 => format!("${usd:.2}"),
        Some(usd) if usd < 0.000_001 => format!("${usd}"),
        Some(usd) => format!("${usd:.6}"),
    }
}

/// Tokens, cost, time and the id, on one line.
pub fn totals(run: &Run) -> String {
    let mut parts = Vec::new();
    if !run.turns.is_empty() || run.usage.total_tokens > 0 {
        let usage = run.usage;
        parts.push(format!(
            "{} tokens ({} in, {} out)",
            usage.total_tokens, usage.prompt_tokens, usage.completion_tokens
        ));
        parts.push(cost(run.cost));
    }
    parts.push(human_duration(run.duration_ms));
    parts.push(format!("debugId {}", run.debug_id));
    parts.join(" · ")
}

/// A value as a table's cell shows it: nothing for `None`, and a list with commas.
pub fn cell(value: impl Serialize) -> String {
    fn flat(value: &Value) -> String {
        match value {
            Value::Null => String::new(),
            Value::Array(items) => items.iter().map(flat).collect::<Vec<_>>().join(", "),
            other => plain_text(other).into_owned(),
        }
    }
    flat(&json!(value))
}

/// A table with a row for each item, or the line `empty`. `row` gives each cell with its heading.
pub fn table<'a, T, const N: usize>(
    items: &[T],
    empty: &str,
    row: impl Fn(&T) -> [(&'a str, String); N],
) -> String {
    let Some(first) = items.first() else {
        return format!("{empty}\n");
    };
    let headings = row(first).map(|(heading, _)| heading.to_owned());
    let fitted = |item| row(item).map(|(_, text)| safe(&excerpt(&text, 100)));
    let rows: Vec<_> = items.iter().map(fitted).collect();
    let widths: [usize; N] = std::array::from_fn(|column| {
        let cells = rows.iter().map(|row| row[column].width());
        cells.fold(headings[column].width(), usize::max) + 2
    });
    let line = |row: &[String; N]| {
        let pad =
            |(text, width): (&String, usize)| text.clone() + &" ".repeat(width - text.width());
        let line: String = row.iter().zip(widths).map(pad).collect();
        line.trim_end().to_owned()
    };
    let body: String = rows.iter().map(|row| line(row) + "\n").collect();
    format!("{}\n{body}", paint(BOLD, &line(&headings)))
}

/// The lines that differ, with a few around them.
pub fn diff(before: &str, after: &str) -> String {
    let [before, after] =
        [before, after].map(|text| text.to_owned() + when(!text.is_empty(), "\n"));
    let diff = TextDiff::from_lines(&before, &after);
    let mut groups = Vec::new();
    for group in diff.grouped_ops(3) {
        let mut lines = String::new();
        for change in group.iter().flat_map(|edit| diff.iter_changes(edit)) {
            let (style, sign) = match change.tag() {
                ChangeTag::Delete => (AnsiColor::Red.on_default(), '-'),
                ChangeTag::Insert => (GOOD, '+'),
                ChangeTag::Equal => (Style::new(), ' '),
            };
            let line = change.value().trim_end_matches('\n');
            lines += &(paint(style, &format!("{sign} {line}")) + "\n");
        }
        groups.push(lines);
    }
    groups.join("…\n")
}
