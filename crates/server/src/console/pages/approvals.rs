//! What waits for a person's decision, and what was decided.

use askama::Template;
use serde_json::{Value, json};
use toolmill_workbench::{Operation, Result};

use crate::console::diff::diff;
use crate::console::fields::{Fields, spelt_out};
use crate::console::markup::Markup;
use crate::console::shell::View;
use crate::console::visit::Visit;

const DECIDED_SHOWN: usize = 30;

#[derive(Template)]
#[template(path = "approvals.html")]
struct List<'a> {
    waiting: Vec<&'a Value>,
    decided: Vec<&'a Value>,
    may_decide: bool,
}

/// A request with all that a person decides by.
#[derive(Template)]
#[template(path = "approval.html")]
struct Card<'a> {
    approval: &'a Value,
    change: Option<Markup>,
    may_decide: bool,
}

pub(super) fn card(approval: &Value, may_decide: &bool) -> Markup {
    let is_prompt = approval["kind"] == "prompt";
    Markup::of(&Card {
        approval,
        change: is_prompt.then(|| diff(approval.text("current"), approval.text("proposed"))),
        may_decide: *may_decide,
    })
}

pub async fn list(visit: Visit) -> Result<View> {
    let found = visit.ask("list_approvals", json!({"all": true})).await?;
    let mut approvals = Vec::from_iter(found.list("approvals"));
    // The oldest first, so that a new request never slides under the pointer.
    approvals.sort_by_key(|it| it.text("id"));
    let (waiting, decided): (_, Vec<_>) = approvals
        .into_iter()
        .partition(|it| it["state"] == "pending");
    let page = List {
        waiting,
        decided: decided.into_iter().rev().take(DECIDED_SHOWN).collect(),
        may_decide: visit.may(Operation::DecideApproval),
    };
    Ok(View::new("Approvals", &page))
}
