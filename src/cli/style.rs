//! Text for a terminal. All that comes from files, APIs or models passes through [`safe`].

use anstyle::{AnsiColor, Style};
use serde_json::Value;
use similar::{ChangeTag, TextDiff};
use toolmill_text::{excerpt, head, human_duration, plain_text, reorders_text};
use toolmill_trace::Run;
use unicode_width::UnicodeWidthStr;

pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();
pub const GOOD: Style = AnsiColor::Green.on_default();
pub const BAD: Style = AnsiColor::Red.on_default().bold();
pub const WARN: Style = AnsiColor::Yellow.on_default();

/// With control characters spelt out, so that no text can move the cursor or hide other text.
pub fn safe(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.replace("\r\n", "\n").chars() {
        if reorders_text(c) || (c.is_control() && !matches!(c, '\n' | '\t')) {
            shown.extend(c.escape_unicode());
        } else {
            shown.push(c);
        }
    }
    shown
}

pub fn paint(style: Style, text: &str) -> String {
    format!("{style}{}{style:#}", safe(text))
}

pub fn indent(text: &str, depth: usize) -> String {
    let margin = " ".repeat(depth);
    let lines = text.lines().map(|line| {
        if line.is_empty() {
            "\n".to_owned()
        } else {
            format!("{margin}{line}\n")
        }
    });
    lines.collect()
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

/// `text`, or with `most_lines` its start and a line that says how to see the rest.
pub fn shortened(text: &str, most_lines: Option<usize>) -> String {
    let Some(most) = most_lines else {
        return safe(text);
    };
    let within_lines: usize = text.split_inclusive('\n').take(most).map(str::len).sum();
    let start = head(text, within_lines.min(most * 200));
    if start.len() == text.len() {
        return safe(text);
    }
    let rest = toolmill_text::human_bytes((text.len() - start.len()) as u64);
    format!(
        "{}\n{}",
        safe(start.trim_end()),
        paint(DIM, &format!("… {rest} more; --verbose shows it"))
    )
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
    parts.extend([
        human_duration(run.duration_ms),
        format!("debugId {}", run.debug_id),
    ]);
    parts.join(" · ")
}

/// A value in a table's cell, or in a sentence.
pub fn cell(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::Array(items) => items.iter().map(cell).collect::<Vec<_>>().join(", "),
        other => plain_text(other).into_owned(),
    }
}

pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// A row for each item of `list`, or the line `empty`.
pub fn table<const N: usize>(
    headings: [&str; N],
    list: &Value,
    empty: &str,
    row: impl Fn(&Value) -> [String; N],
) -> String {
    let fitted = |item| row(item).map(|text| safe(&excerpt(&text, 100)));
    let rows: Vec<_> = items(list).iter().map(fitted).collect();
    if rows.is_empty() {
        return format!("{empty}\n");
    }
    let headings = headings.map(str::to_owned);
    let width = |column: usize| {
        rows.iter()
            .chain([&headings])
            .map(|row| row[column].width())
            .max()
    };
    let widths: [usize; N] = std::array::from_fn(|column| width(column).unwrap_or(0) + 2);
    let line = |row: &[String; N]| {
        let padded = row
            .iter()
            .zip(widths)
            .map(|(text, width)| format!("{text}{}", " ".repeat(width - text.width())));
        padded.collect::<String>().trim_end().to_owned()
    };
    let body: String = rows.iter().map(|row| line(row) + "\n").collect();
    format!("{}\n{body}", paint(BOLD, &line(&headings)))
}

/// The lines that differ, with a few around them.
pub fn diff(before: &str, after: &str) -> String {
    let [before, after] = [before, after].map(|text| {
        if text.is_empty() {
            String::new()
        } else {
            format!("{text}\n")
        }
    });
    let diff = TextDiff::from_lines(&before, &after);
    let groups = diff.grouped_ops(3).into_iter().map(|group| {
        let changes = group
            .iter()
            .flat_map(|operation| diff.iter_changes(operation));
        let lines = changes.map(|change| {
            let (style, sign) = match change.tag() {
                ChangeTag::Delete => (AnsiColor::Red.on_default(), '-'),
                ChangeTag::Insert => (GOOD, '+'),
                ChangeTag::Equal => (Style::new(), ' '),
            };
            paint(
                style,
                &format!("{sign} {}", change.value().trim_end_matches('\n')),
            ) + "\n"
        });
        lines.collect::<String>()
    });
    groups.collect::<Vec<_>>().join("…\n")
}
