//! CSV, as people type it and spreadsheets save it.

use serde_json::Map;

use super::rows::DataTable;

/// Parses CSV whose line ends are `\n`. The header is the first line that names all of `wanted`, in
/// any letter case, since a title may stand above it.
pub(super) fn read(text: &str, wanted: &[String]) -> Result<DataTable, String> {
    const LONGEST_TITLE: usize = 20;
    let first = text.lines().next().unwrap_or_default();
    if first.starts_with("```") {
        return Err("line 1 is a Markdown code fence; remove it, and its pair".to_owned());
    }
    let declared = match first.strip_prefix("sep=").map(str::as_bytes) {
        Some(&[delimiter]) => Some(char::from(delimiter)),
        _ => None,
    };
    let delimiter_of = |line: &str| declared.unwrap_or_else(|| commonest_separator(line));
    let is_header = |(_, line): &(usize, &str)| {
        let cells = line.split(delimiter_of(line));
        let cells = cells.map(|cell| cell.trim().trim_matches('"'));
        let is_named = |name: &String| cells.clone().any(|cell| is_alike(cell, name));
        wanted.iter().all(is_named)
    };
    let lines = text.lines().enumerate().skip(declared.is_some().into());
    let lines = lines.filter(|(_, line)| !line.trim().is_empty());
    let top: Vec<_> = lines.take(LONGEST_TITLE).collect();
    let found = top.iter().copied().find(is_header);
    let (above, header) = found.or(top.first().copied()).unwrap_or_default();
    let delimiter = delimiter_of(header);
    let is_spaced = header.contains(&format!("{delimiter} "));
    let body = text.splitn(above + 1, '\n').last().unwrap_or_default();
    let body = checked(body, delimiter, is_spaced, above)?;
    let mut builder = csv::ReaderBuilder::new();
    builder.delimiter(delimiter as u8).flexible(true);
    table(builder.from_reader(body.as_bytes()), wanted, above)
}

fn is_alike(a: &str, b: &str) -> bool {
    a.to_lowercase() == b.to_lowercase()
}

fn commonest_separator(header: &str) -> char {
    let unquoted: String = header.split('"').step_by(2).collect();
    let counted = ['\t', ';', ','].into_iter();
    counted
        .max_by_key(|separator| unquoted.matches(*separator).count())
        .unwrap_or(',')
}

/// `text`, without the spaces after its separators if it `is_spaced`. The parser would let an open
/// quote swallow the rows after it, so that is an error here.
fn checked(text: &str, delimiter: char, is_spaced: bool, above: usize) -> Result<String, String> {
    let unclosed = |line| Err(format!("a quote on line {line} is never closed"));
    let mut kept = String::with_capacity(text.len());
    let mut line = above + 1;
    let mut opened = None;
    let mut starts_cell = true;
    let mut chars = text.chars().peekable();
    while let Some(c) = chars.next() {
        match (c, opened) {
            (' ', None) if starts_cell && is_spaced => continue,
            ('"', None) if starts_cell => opened = Some(line),
            ('"', Some(_)) if chars.next_if_eq(&'"').is_some() => kept.push('"'),
            ('"', Some(from)) => {
                // Then this one opens a cell of a later row.
                let is_inside_cell = |next: &char| ![delimiter, '\n'].contains(next);
                if from < line && chars.peek().is_some_and(is_inside_cell) {
                    return unclosed(from);
                }
                opened = None;
            }
            ('\n', _) => line += 1,
            _ => {}
        }
        starts_cell = opened.is_none() && [delimiter, '\n'].contains(&c);
        kept.push(c);
    }
    opened.map_or(Ok(kept), unclosed)
}

fn table(
    mut reader: csv::Reader<&[u8]>,
    wanted: &[String],
    above: usize,
) -> Result<DataTable, String> {
    let header = reader.headers().map_err(|error| error.to_string())?;
    let mut columns: Vec<_> = header.iter().map(|name| name.trim().to_owned()).collect();
    let is_repeated =
        |(at, name): &(usize, &String)| !name.is_empty() && columns[..*at].contains(name);
    if let Some((_, name)) = columns.iter().enumerate().find(is_repeated) {
        return Err(format!("two columns are named `{name}`"));
    }
    for name in wanted {
        if !columns.contains(name)
            && let Some(column) = columns.iter_mut().find(|known| is_alike(known, name))
        {
            column.clone_from(name);
        }
    }
    let mut rows = Vec::new();
    for record in reader.records() {
        let record = record.map_err(|error| error.to_string())?;
        if record
            .iter()
            .skip(columns.len())
            .any(|cell| !cell.is_empty())
        {
            let line = above as u64 + record.position().map_or(0, csv::Position::line);
            return Err(format!(
                "line {line} has more cells than the header; quote a cell that holds the separator"
            ));
        }
        let cells = columns.iter().zip(&record);
        let filled = cells.filter(|(_, cell)| !cell.trim().is_empty());
        let row: Map<_, _> = filled
            .map(|(name, cell)| (name.clone(), cell.into()))
            .collect();
        rows.extend((!row.is_empty()).then_some(row));
    }
    Ok(DataTable {
        columns,
        rows,
        is_textual: true,
    })
}
