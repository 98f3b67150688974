//! `tm approvals`.

use serde_json::{Value, json};
use toolmill_workbench::{Reply, Result};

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

fn render(approval: &Value) -> String {
    let [id, state, agent, author, reason, current, proposed] = [
        "id", "state", "agentId", "author", "reason", "current", "proposed",
    ]
    .map(|it| cell(&approval[it]));
    // On one line, a reason cannot pose as part of the diff.
    let reason = toolmill_trace::excerpt(&reason, usize::MAX);
    let because = if reason.is_empty() {
        reason
    } else {
        format!(": {reason}")
    };
    format!(
        "{}  {state}  a new prompt for {agent}\n  {}\n{}",
        paint(BOLD, &id),
        safe(&format!(
            "proposed by {author} at {} UTC{because}",
            time(&approval["createdAt"])
        )),
        indent(&diff(&current, &proposed), 2),
    )
}
