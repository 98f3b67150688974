//! What an import did, and what to do next, for people.

use serde_json::Value;

use crate::cli::style::{BOLD, DIM, GOOD, WARN, diff, indent, items, paint, safe};

const MOST_NAMES: usize = 8;

fn text(value: &Value) -> String {
    safe(value.as_str().unwrap_or_default())
}

pub fn of_document(reply: &Value) -> String {
    let mut lines = Vec::new();
    for difference in items(&reply["differences"]) {
        let [before, after] = ["before", "after"].map(|side| text(&difference[side]));
        lines.push(paint(BOLD, &text(&difference["file"])));
        lines.push(diff(before.trim_end(), after.trim_end()));
    }
    let verb = if reply["dryRun"] == true {
        "Would import"
    } else {
        "Imported"
    };
    let noun = if reply["imported"] == 1 {
        "operation"
    } else {
        "operations"
    };
    let folder = text(&reply["service"]);
    lines.push(paint(
        GOOD,
        &format!("{verb} {} {noun} into tools/{folder}/", reply["imported"]),
    ));
    for (key, label, most) in [
        ("added", "added", MOST_NAMES),
        ("changed", "changed", MOST_NAMES),
        ("unchanged", "unchanged", 0),
        ("kept", "edited, and kept", MOST_NAMES),
        (
            "outdated",
            "of those changed in the document too (see --diff)",
            usize::MAX,
        ),
        (
            "gone",
            "no longer in the document, and left in place",
            usize::MAX,
        ),
    ] {
        let names = items(&reply[key]);
        let shown: Vec<_> = names.iter().take(most).map(text).collect();
        let list = match (shown.len(), names.len() - shown.len()) {
            (0, _) => String::new(),
            (_, 0) => format!(": {}", shown.join(", ")),
            (_, more) => format!(": {} and {more} more", shown.join(", ")),
        };
        lines.extend(
            (!names.is_empty()).then(|| format!("  {} {label}{}", names.len(), paint(DIM, &list))),
        );
    }
    for skipped in items(&reply["skipped"]) {
        let [operation, reason] = ["operation", "reason"].map(|key| text(&skipped[key]));
        lines.push(format!(
            "  {} {operation}: {reason}.",
            paint(WARN, "skipped")
        ));
    }
    finish(lines, reply, Some(format!("tm tools list {folder}_")))
}

pub fn of_command(reply: &Value, is_described: bool) -> String {
    let verb = match (items(&reply["added"]).is_empty(), reply["dryRun"] == true) {
        (true, _) => "Left unchanged:",
        (false, true) => "Would write",
        (false, false) => "Wrote",
    };
    let mut lines = vec![
        paint(GOOD, &format!("{verb} {}", text(&reply["file"]))),
        indent(text(&reply["text"]).trim_end(), 2)
            .trim_end()
            .to_owned()
            + "\n",
    ];
    lines.extend(
        (!is_described)
            .then(|| "Give it a better `description`: a model chooses tools by it.".to_owned()),
    );
    finish(lines, reply, None)
}

fn finish(mut lines: Vec<String>, reply: &Value, listing: Option<String>) -> String {
    let (is_dry, file) = (reply["dryRun"] == true, text(&reply["settingsFile"]));
    for service in items(&reply["services"]) {
        let [name, url] = ["name", "baseUrl"].map(|key| text(&service[key]));
        lines.push(match (service["added"] == true, is_dry) {
            (true, true) => format!("Would add the service {name} to {file}, at {url}"),
            (true, false) => format!("Added the service {name} to {file}, at {url}"),
            (false, _) => format!("Left the service {name} as {file} has it, at {url}"),
        });
    }
    lines.extend(
        items(&reply["notes"])
            .iter()
            .map(|it| format!("{} {}", paint(WARN, "note:"), text(it))),
    );
    let (set, unset): (Vec<_>, Vec<_>) = items(&reply["variables"])
        .iter()
        .partition(|it| it["isSet"] == true);
    lines.extend(set.iter().filter(|it| it["isNewlySent"] == true).map(|it| {
        format!(
            "{} {} is set already, and calls will send it there. If it is another API's, import with another --service.",
            paint(WARN, "note:"),
            text(&it["name"])
        )
    }));
    lines.extend((!unset.is_empty()).then(|| "\nPut in .env:".to_owned()));
    for variable in unset {
        let holds = paint(DIM, &format!("# {}", text(&variable["holds"])));
        lines.push(format!("  {}=...  {holds}", text(&variable["name"])));
    }
    if !is_dry && reply["next"].is_string() {
        lines.push(format!("\nNext:\n  {}", text(&reply["next"])));
        lines.extend(listing.map(|command| format!("  {command}")));
    }
    lines.join("\n") + "\n"
}
