//! `tm approvals`.

use clap::Subcommand;
use toolmill_api::Result;
use toolmill_api::approvals::{
    ApprovalDetails, ApprovalList, ApprovalSubject, DecideApproval, Fact, ListApprovals,
};
use toolmill_store::ApprovalState;
use toolmill_text::excerpt;
use toolmill_workbench::approvals::spelt_out;
use toolmill_workbench::waiting_runs::{continue_unless_served, reply_of_run};

use super::output::{Output, warn_all};
use super::style::{BOLD, DIM, cell, diff, indent, or_else, paint, safe, time, when};
use super::{CommandContext, inspect, live};

#[derive(Subcommand)]
pub enum Approvals {
    /// Show the pending requests: tool calls, changes to prompts, and starts of coding CLIs
    List {
        /// Include requests that were decided or have expired
        #[arg(long)]
        all: bool,
        /// Show at most this many pending requests, the oldest ones, and as many of the newest others. Default: 500
        #[arg(short = 'n', long)]
        limit: Option<u32>,
    },
    /// Approve a request: continue its run, apply its change or start its coding CLI
    Approve { id: String },
    /// Reject a request. This cannot be undone
    Reject {
        id: String,
        /// The reason, which the model of a waiting run is told
        #[arg(long, value_name = "TEXT")]
        reason: Option<String>,
    },
}

pub async fn run(cmd: &CommandContext, command: Option<Approvals>) -> Result<Output> {
    let (approval_id, approve, reason) = match command {
        None => return cmd.show(ListApprovals::default(), list).await,
        Some(Approvals::List { all, limit }) => {
            return cmd.show(ListApprovals { all, limit }, list).await;
        }
        Some(Approvals::Approve { id }) => (id, true, None),
        Some(Approvals::Reject { id, reason }) => (id, false, reason),
    };
    decide(
        cmd,
        DecideApproval {
            approval_id,
            approve,
            reason,
        },
    )
    .await
}

/// Decides, and continues the run that waited if no other process does.
async fn decide(cmd: &CommandContext, operation: DecideApproval) -> Result<Output> {
    let (mut reply, decision) = cmd.perform(operation).await?;
    if !cmd.json {
        warn_all(&decision.warnings);
    }
    let mut text = render(&decision.approval);
    text.extend(
        decision
            .approval
            .patch_to_apply()
            .map(|patch| format!("\n{}", safe(patch))),
    );
    let Some(id) = decision.approval.run().map(|run| &run.debug_id) else {
        return Ok(Output::text(reply, text));
    };
    reply.body["debugId"] = id.as_str().into();
    if cmd.remote.is_none() {
        let cx = &live::quiet(cmd)?;
        if let Some(finished) = continue_unless_served(cx, id).await? {
            text += &format!("\n{}", inspect::render(&finished.run, false));
            let mut of_run = reply_of_run(cx, finished);
            of_run.body["approval"] = reply.body["approval"].take();
            return Ok(Output::report(of_run, text));
        }
    }
    let note = format!("Another process continues the run. `tm inspect {id}` shows it.\n");
    Ok(Output::text(
        reply,
        text + when(decision.warnings.is_empty(), &paint(DIM, &note)),
    ))
}

fn list(ApprovalList { approvals, count }: ApprovalList) -> String {
    let mut text: String = approvals.iter().map(|entry| render(entry) + "\n").collect();
    if count > approvals.len() {
        text += &paint(
            DIM,
            &format!(
                "These are {} of {count}; -n COUNT shows more.\n",
                approvals.len()
            ),
        );
    }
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
    let lead = approval
        .run()
        .map_or(": ", |_| "; the reason for the decision: ");
    let origin = format!(
        "{verb} by {} at {} UTC{}{reason}",
        spelt_out(&approval.author),
        time(approval.created_at),
        when(!reason.is_empty(), lead)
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
