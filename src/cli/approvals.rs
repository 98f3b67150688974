//! `tm approvals`.

use toolmill_api::Result;
use toolmill_api::approvals::{
    ApprovalDetails, ApprovalList, ApprovalSubject, DecideApproval, Decision, Fact, ListApprovals,
};
use toolmill_store::ApprovalState;
use toolmill_text::excerpt;
use toolmill_workbench::approvals::spelt_out;

use super::CommandContext;
use super::arguments::Approvals;
use super::output::{Output, warn_all};
use super::style::{BOLD, DIM, cell, diff, indent, or_else, paint, safe, time, when};

pub async fn run(cmd: &CommandContext, command: Option<Approvals>) -> Result<Output> {
    let (approval_id, approve) = match command.unwrap_or(Approvals::List { all: false }) {
        Approvals::List { all } => return cmd.show(ListApprovals { all }, list).await,
        Approvals::Approve { id } => (id, true),
        Approvals::Reject { id } => (id, false),
    };
    let operation = DecideApproval {
        approval_id,
        approve,
    };
    let decided = |decision: Decision| {
        warn_all(&decision.warnings);
        let patch = decision.approval.patch_to_apply().map(safe);
        render(&decision.approval) + &patch.map(|it| format!("\n{it}")).unwrap_or_default()
    };
    cmd.show(operation, decided).await
}

fn list(ApprovalList { approvals, .. }: ApprovalList) -> String {
    let mut text: String = approvals.iter().map(|entry| render(entry) + "\n").collect();
    let is_pending = |entry: &ApprovalDetails| entry.state == ApprovalState::Pending;
    if approvals.iter().any(is_pending) {
        let advice = "Decide with `tm approvals approve ID` or `tm approvals reject ID`.";
        text += &(paint(DIM, advice) + "\n");
    }
    or_else(text, "Nothing waits for a decision.\n")
}

/// A request with all that a person decides it by.
pub fn render(approval: &ApprovalDetails) -> String {
    let line = |Fact { label, value }: &Fact| {
        format!("{} {}\n", paint(BOLD, &format!("{label:<9}")), safe(value))
    };
    let (verb, body) = match &approval.subject {
        ApprovalSubject::Prompt {
            current, proposed, ..
        } => ("proposed", diff(&spelt_out(current), &spelt_out(proposed))),
        _ => ("asked", String::new()),
    };
    let body = body + &String::from_iter(approval.facts.iter().map(line));
    // On one line, a reason cannot pose as part of the diff.
    let reason = excerpt(&spelt_out(&cell(&approval.reason)), usize::MAX);
    let origin = format!(
        "{verb} by {} at {} UTC{}{reason}",
        spelt_out(&approval.author),
        time(approval.created_at),
        when(!reason.is_empty(), ": ")
    );
    format!(
        "{}  {}  {}\n  {}\n{}",
        paint(BOLD, &approval.id),
        cell(approval.state),
        safe(&spelt_out(&approval.title)),
        safe(&origin),
        indent(&body, 2)
    )
}
