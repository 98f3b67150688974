//! What an import did, and what to do next, for people.

use toolmill_text::counted;
use toolmill_workbench::import::{BulkImport, CurlImport, ImportReport};

use crate::cli::style::{BOLD, DIM, GOOD, WARN, cell, diff, indent, paint, safe};

const MOST_NAMES: usize = 8;

/// `source` is what was imported: a document or a database.
pub fn of_source(import: &BulkImport, source: &str) -> String {
    let report = &import.report;
    let mut lines = Vec::new();
    for difference in import.differences.iter().flatten() {
        let [before, after] = [&difference.before, &difference.after].map(|text| safe(text));
        lines.push(paint(BOLD, &difference.file));
        lines.push(diff(before.trim_end(), after.trim_end()));
    }
    let verb = if report.dry_run {
        "Would import"
    } else {
        "Imported"
    };
    let count = counted(report.imported, "operation");
    let folder = safe(&report.service);
    lines.push(paint(GOOD, &format!("{verb} {count} into tools/{folder}/")));
    let outdated = match source {
        "document" => "of those changed in the document too (see --diff)",
        _ => "of those changed in the database too",
    };
    let gone = &*format!("no longer in the {source}, and left in place");
    for (names, label, most) in [
        (&report.added, "added", MOST_NAMES),
        (&report.changed, "changed", MOST_NAMES),
        (&report.unchanged, "unchanged", 0),
        (&report.kept, "edited, and kept", MOST_NAMES),
        (&report.outdated, outdated, usize::MAX),
        (&import.gone, gone, usize::MAX),
    ] {
        let list = match names.split_at(most.min(names.len())) {
            ([], []) => continue,
            ([], _) => String::new(),
            (shown, []) => format!(": {}", shown.join(", ")),
            (shown, more) => format!(": {} and {} more", shown.join(", "), more.len()),
        };
        lines.push(format!("  {} {label}{}", names.len(), paint(DIM, &list)));
    }
    for skipped in &report.skipped {
        let why = safe(&format!("{}: {}.", skipped.operation, skipped.reason));
        lines.push(format!("  {} {why}", paint(WARN, "skipped")));
    }
    for fake in import.fakes.iter().flatten() {
        let file = safe(&fake.file);
        let collections = counted(fake.collections, "collection");
        let parts = format!("{collections} and {}", counted(fake.routes, "route"));
        lines.push(match (fake.added, report.dry_run) {
            (true, true) => format!("Would write {file}, with {parts}"),
            (true, false) => format!("Wrote {file}, with {parts}"),
            (false, _) => format!("Left {file} as it is. Delete it to get the document's version."),
        });
    }
    with_next_steps(lines, report, Some(format!("tm tools list {folder}_")))
}

pub fn of_command(import: &CurlImport, is_described: bool) -> String {
    let verb = match (import.report.added.is_empty(), import.report.dry_run) {
        (true, _) => "Left unchanged:",
        (false, true) => "Would write",
        (false, false) => "Wrote",
    };
    let mut lines = vec![
        paint(GOOD, &format!("{verb} {}", import.file)),
        indent(safe(&import.text).trim_end(), 2),
    ];
    if !is_described {
        lines.push("Give it a better `description`: a model chooses tools by it.".to_owned());
    }
    with_next_steps(lines, &import.report, None)
}

/// Adds the services, the notes, the variables to set and the commands to try.
fn with_next_steps(
    mut lines: Vec<String>,
    report: &ImportReport,
    listing: Option<String>,
) -> String {
    let file = &report.settings_file;
    for service in &report.services {
        let name = &service.name;
        let url = cell(&service.base_url);
        lines.push(safe(&match (service.added, report.dry_run) {
            (true, true) => format!("Would add the service {name} to {file}, at {url}"),
            (true, false) => format!("Added the service {name} to {file}, at {url}"),
            (false, _) => format!("Left the service {name} as {file} has it, at {url}"),
        }));
    }
    let note = |text: &str| format!("{} {}", paint(WARN, "note:"), safe(text));
    lines.extend(report.notes.iter().map(|text| note(text)));
    let mut unset = String::new();
    for variable in &report.variables {
        let name = safe(&variable.name);
        if !variable.is_set {
            let holds = paint(DIM, &format!("# {}", variable.holds));
            unset += &format!("\n  {name}=...  {holds}");
        } else if variable.is_newly_sent {
            lines.push(note(&format!(
                "{name} is set already, and calls will send it there. If it is another API's, import with another --service."
            )));
        }
    }
    lines.extend((!unset.is_empty()).then(|| format!("\nPut in .env:{unset}")));
    if let Some(next) = report.next.as_ref().filter(|_| !report.dry_run) {
        lines.push(format!("\nNext:\n  {}", safe(next)));
        lines.extend(listing.map(|command| format!("  {command}")));
    }
    lines.join("\n") + "\n"
}
