//! The requests that wait for a person's decision, and those that were decided.

use toolmill_api::approvals::{ApprovalDetails, ApprovalSubject, DecideApproval, ListApprovals};
use toolmill_store::{ApprovalState, stored_id};
use toolmill_workbench::approvals::spelt_out;

use crate::console::diff::diff;
use crate::console::prelude::*;

const DECIDED_SHOWN: usize = 30;

#[derive(Template)]
#[template(path = "approvals.html")]
struct List {
    waiting: Vec<ApprovalDetails>,
    decided: Vec<ApprovalDetails>,
    request: ConsoleRequest,
}

/// A request with all that a person decides by.
#[derive(Template)]
#[template(path = "approval.html")]
struct Card<'a> {
    approval: &'a ApprovalDetails,
    request: &'a ConsoleRequest,
}

pub(super) fn card(approval: &ApprovalDetails, request: &ConsoleRequest) -> Markup {
    Markup::of(&Card { approval, request })
}

#[derive(Template)]
#[template(path = "approval_page.html")]
struct One<'a> {
    approval: &'a ApprovalDetails,
    request: &'a ConsoleRequest,
}

pub async fn one(request: ConsoleRequest) -> Result<View> {
    let all = request
        .perform(ListApprovals { all: true })
        .await?
        .approvals;
    let found = all.iter().find(|it| it.id == stored_id(&request.id));
    let text = "There is no such request. Choose one under Approvals.";
    let approval = found.ok_or_else(|| Error::NotFound(text.to_owned()))?;
    let request = &request;
    Ok(View::new(
        &approval.title.sentence(),
        &One { approval, request },
    ))
}

pub async fn list(request: ConsoleRequest) -> Result<View> {
    let mut all = request
        .perform(ListApprovals { all: true })
        .await?
        .approvals;
    // The oldest first, so that a new request never slides under the pointer.
    all.sort_by(|left, right| left.id.cmp(&right.id));
    let is_pending = |approval: &ApprovalDetails| approval.state == ApprovalState::Pending;
    let (waiting, decided): (_, Vec<_>) = all.into_iter().partition(is_pending);
    let page = List {
        waiting,
        decided: decided.into_iter().rev().take(DECIDED_SHOWN).collect(),
        request,
    };
    Ok(View::new("Approvals", &page))
}
