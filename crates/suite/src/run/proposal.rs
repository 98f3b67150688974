//! Keeps a comparison with the proposal that it is about, for the person who decides.

use serde::Deserialize;
use serde_json::{Value, json};
use toolmill_api::Result;
use toolmill_api::testing::Comparison;
use toolmill_runtime::RequestContext;
use toolmill_store::{Approval, ApprovalRequest, ApprovalState, Transaction, stored_id};

const MOST_CASES_KEPT: usize = 20;

/// The pending proposal that one of `names` is, if the other is its agent. It comes with its side.
fn proposal_among(store: &Transaction<'_>, names: [&str; 2]) -> Result<Option<(Approval, usize)>> {
    for side in [0, 1] {
        let is_it =
            |it: &Approval| it.state == ApprovalState::Pending && it.agent_id == names[1 - side];
        if let Some(approval) = store.approval(&stored_id(names[side]))?.filter(is_it) {
            return Ok(Some((approval, side)));
        }
    }
    Ok(None)
}

/// Whether `result` tells at least as much as `earlier`. A narrower one must not hide what that found.
fn supersedes(result: &Comparison, earlier: &Value) -> bool {
    let Ok(earlier) = Comparison::deserialize(earlier) else {
        return true;
    };
    let has_as_many_runs = result.sides[0].runs >= earlier.sides[0].runs;
    match (&result.filter, &earlier.filter) {
        (None, Some(_)) => true,
        (new, old) => new == old && has_as_many_runs,
    }
}

/// Stores the counts of `result` with its proposal, if it compares one with that one's agent. Agents can
/// read a proposal, so no failure is kept.
pub(super) fn attach_to_proposal(cx: &RequestContext, mut result: Comparison) -> Result<()> {
    let names = result.sides.each_ref().map(|side| side.name.clone());
    let names = names.each_ref().map(String::as_str);
    let Some((_, side)) = cx.read(|store| proposal_among(store, names))? else {
        return Ok(());
    };
    result.sides.swap(side, 1);
    result
        .sides
        .iter_mut()
        .for_each(|it| it.first_outage = None);
    result.cases.retain(|case| case.passes[0] != case.passes[1]);
    for case in &mut result.cases {
        case.passes.swap(side, 1);
        case.outages.swap(side, 1);
        (case.failures, case.debug_ids) = Default::default();
    }
    // Those that got worse come first, so that a limit never hides them.
    result
        .cases
        .sort_by_key(|case| i64::from(case.passes[1]) - i64::from(case.passes[0]));
    result.cases.truncate(MOST_CASES_KEPT);
    cx.change(|store| {
        // A person may have decided since it was read.
        let Some((mut approval, _)) = proposal_among(store, names)? else {
            return Ok(());
        };
        if let ApprovalRequest::Prompt { comparison, .. } = &mut approval.request
            && comparison
                .as_ref()
                .is_none_or(|earlier| supersedes(&result, earlier))
        {
            *comparison = Some(json!(result));
        }
        Ok(store.put_approval(&approval)?)
    })
}
