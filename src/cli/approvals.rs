//! `tm approvals`.

use serde_json::{Value, json};
use toolmill_workbench::{Reply, Result, spelt_out};

use super::Desk;
use super::arguments::Approvals;
use super::lists::time;
use super::output::Shown;
use super::style::{BOLD, DIM, cell, diff, indent, items, paint, safe};

pub async fn run(desk: &Desk, command: Option<Approvals>) -> Result<Shown> {
    let decision = |id, approve| {
        (
            "decide_approval",
            json!({"approvalId": id, "approve": approve}),
        )
    };
    let (operation, args) = match command.unwrap_or(Approvals::List { all: false }) {
        Approvals::List { all } => ("list_approvals", json!({"all": all})),
        Approvals::Approve { id } => decision(id, true),
        Approvals::Reject { id } => decision(id, false),
    };
    let fields = desk.call(operation, args).await?.body;
    if !desk.json {
        super::agents::warn_of_losses(&fields);
    }
    let text = match (fields.get("approval"), items(&fields["approvals"])) {
        (Some(decided), _) => render(decided),
        (None, []) => "Nothing waits for a decision.\n".to_owned(),
        (None, all) if all.iter().all(|it| it["state"] != "pending") => {
            all.iter().map(|it| render(it) + "\n").collect()
        }
        (None, all) => {
            let advice = paint(
                DIM,
                "Decide with `tm approvals approve ID` or `tm approvals reject ID`.",
            );
            all.iter().map(|it| render(it) + "\n").collect::<String>() + &advice + "\n"
        }
    };
    Ok(Shown::text(Reply::success(fields), text))
}

pub fn render(approval: &Value) -> String {
    let field = |name: &str| spelt_out(&cell(&approval[name]));
    let [id, state, title, author, reason] =
        ["id", "state", "title", "author", "reason"].map(field);
    // On one line, a reason cannot pose as part of the diff.
    let because = Some(toolmill_text::excerpt(&reason, usize::MAX)).filter(|it| !it.is_empty());
    let because = because.map(|it| format!(": {it}")).unwrap_or_default();
    let (verb, body) = match approval["kind"].as_str() {
        Some("prompt") => ("proposed", diff(&field("current"), &field("proposed"))),
        _ => {
            let line = |fact: &Value| {
                format!(
                    "{} {}\n",
                    paint(BOLD, &format!("{:<9}", cell(&fact["label"]))),
                    safe(&cell(&fact["value"]))
                )
            };
            (
                "asked",
                items(&approval["facts"]).iter().map(line).collect(),
            )
        }
    };
    let origin = format!(
        "{verb} by {author} at {} UTC{because}",
        time(&approval["createdAt"])
    );
    format!(
        "{}  {state}  {}\n  {}\n{}",
        paint(BOLD, &id),
        safe(&title),
        safe(&origin),
        indent(&body, 2)
    )
}
