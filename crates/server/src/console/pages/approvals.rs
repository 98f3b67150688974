//! The requests that wait for a person's decision, and those that were decided.

use toolmill_api::approvals::{
    ApprovalDetails, ApprovalSubject, DecideApproval, GetApproval, ListApprovals,
};
use toolmill_store::ApprovalState;
use toolmill_trace::Run;
use toolmill_workbench::approvals::spelt_out;

use crate::console::diff::diff;
use crate::console::prelude::*;

const WAITING_SHOWN: u32 = 100;
const DECIDED_SHOWN: usize = 30;

#[derive(Template)]
#[template(path = "approvals.html")]
struct List {
    waiting: Vec<ApprovalDetails>,
    /// How many wait behind those.
    more: usize,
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

/// The cards of what `run` waits for, if the reader may see them.
pub(super) async fn cards_of_run(request: &ConsoleRequest, run: &Run) -> Result<Vec<Markup>> {
    let mut cards = Vec::new();
    let shown = run.approvals.iter().take(WAITING_SHOWN as usize);
    for approval_id in shown.filter(|_| request.may::<GetApproval>()).cloned() {
        cards.push(card(
            &request.perform(GetApproval { approval_id }).await?,
            request,
        ));
    }
    Ok(cards)
}

#[derive(Template)]
#[template(path = "approval_page.html")]
struct One<'a> {
    approval: &'a ApprovalDetails,
    request: &'a ConsoleRequest,
}

pub async fn one(request: ConsoleRequest) -> Result<View> {
    let approval_id = request.id.clone();
    let approval =
        &request
            .perform(GetApproval { approval_id })
            .await
            .map_err(|error| match error {
                Error::NotFound(_) => Error::NotFound(
                    "There is no such request. Choose one under Approvals.".to_owned(),
                ),
                other => other,
            })?;
    let request = &request;
    Ok(View::new(
        &approval.title.sentence(),
        &One { approval, request },
    ))
}

pub async fn list(request: ConsoleRequest) -> Result<View> {
    let mut all = request
        .perform(ListApprovals {
            all: true,
            limit: Some(WAITING_SHOWN),
        })
        .await?
        .approvals;
    // The oldest first, so that a new request never slides under the pointer.
    all.sort_by(|left, right| left.id.cmp(&right.id));
    let is_pending = |approval: &ApprovalDetails| approval.state == ApprovalState::Pending;
    let (waiting, decided): (_, Vec<_>) = all.into_iter().partition(is_pending);
    let only_count = ListApprovals {
        all: false,
        limit: Some(0),
    };
    let count = request.perform(only_count).await?.count;
    let page = List {
        more: count.saturating_sub(waiting.len()),
        waiting,
        decided: decided.into_iter().rev().take(DECIDED_SHOWN).collect(),
        request,
    };
    Ok(View::new("Approvals", &page))
}
