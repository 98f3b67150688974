//! Expectations on a program that would pass only because tm cannot see what they are about.

use serde_json::Value;
use toolmill_coding::hides_calls;
use toolmill_runtime::RequestContext;
use toolmill_text::{excerpt, plain_text};
use toolmill_trace::Run;
use toolmill_workspace::{Case, Expect, RoutePattern, matches_tool};

/// A failure for each expectation of `case` that `runs`, and those `nested` in them, cannot be held to.
pub(crate) fn uncheckable(
    cx: &RequestContext,
    case: &Case,
    runs: &[Run],
    nested: &[Run],
) -> Vec<String> {
    let of_calls = unseen_calls(cx, case, runs.iter().chain(nested));
    let of_gateway = unseen_by_gateway(case, runs);
    of_calls.into_iter().chain(of_gateway).collect()
}

/// Why `case` cannot tell that a call was not made, if a program that reports none took part.
fn unseen_calls<'a>(
    cx: &RequestContext,
    case: &Case,
    runs: impl Iterator<Item = &'a Run>,
) -> Option<String> {
    let key = case.expectations().find_map(Expect::key_against_calls)?;
    let is_blind = |name: &&String| {
        cx.settings()
            .provider(name)
            .is_ok_and(|provider| hides_calls(&provider))
    };
    let turns = runs.flat_map(|run| &run.turns);
    let provider = turns.map(|turn| &turn.provider).find(is_blind)?;
    Some(format!(
        "{key}: this cannot be checked, since the program of '{provider}' does not report its calls."
    ))
}

/// The texts of the list `key` in what the `runs` of a program say of it.
fn listed<'a>(runs: &[&'a Run], key: &str) -> Vec<&'a str> {
    let lists = runs
        .iter()
        .filter_map(|run| run.preset_config.as_ref()?[key].as_array());
    let mut all = Vec::from_iter(lists.flatten().filter_map(Value::as_str));
    all.sort_unstable();
    all.dedup();
    all
}

/// Why an expectation of `case` cannot be checked against `runs`, which are those of its agent.
fn unseen_by_gateway(case: &Case, runs: &[Run]) -> Option<String> {
    let runs = Vec::from_iter(runs.iter().filter(|run| run.is_of_program()));
    let mut each = case.expectations().filter(|_| !runs.is_empty());
    let tools = listed(&runs, "tools");
    let is_unknown =
        |key: &&String| RoutePattern::parse(key).is_none() && !tools.contains(&key.as_str());
    if let Some(tool) = case
        .mocks
        .keys()
        .filter(|_| runs.iter().any(|run| !run.turns.is_empty()))
        .find(is_unknown)
    {
        return Some(format!(
            "mocks: the program offered its model no function '{tool}'. Correct the name, or mock by request."
        ));
    }
    let (key, reason) = each.find_map(|expect| objection(expect, &runs))?;
    Some(format!("{key}: this cannot be checked, since {reason}"))
}

fn objection(expect: &Expect, runs: &[&Run]) -> Option<(&'static str, String)> {
    let wants_no_request = expect
        .requests
        .as_ref()
        .is_some_and(|it| it.values().is_empty());
    let has_bypassed = |run: &&Run| {
        run.preset_config
            .as_ref()
            .is_some_and(|it| it["unseenRequests"] == true)
    };
    if wants_no_request && runs.iter().any(has_bypassed) {
        let reason = "a request may have bypassed the gateway: one that was blocked, one to an address under `allow`, or any with `isolate: false`.";
        return Some(("requests", reason.to_owned()));
    }
    let of_calls = expect.key_against_calls().filter(|key| *key != "requests");
    let of_usage = [
        ("max_tokens", expect.max_tokens.is_some()),
        ("max_cost", expect.max_cost.is_some()),
    ];
    let of_usage = of_usage
        .into_iter()
        .find_map(|(key, is_set)| is_set.then_some(key));
    if runs.iter().all(|run| run.turns.is_empty()) {
        let reason =
            "the gateway saw no model call of the program, and reads calls and tokens from those.";
        return Some((of_calls.or(of_usage)?, reason.to_owned()));
    }
    let (tools, others) = (listed(runs, "tools"), listed(runs, "otherTools"));
    for forbidden in expect.not_called.iter().flat_map(|calls| calls.values()) {
        let pattern = plain_text(&forbidden["tool"]);
        if !tools.iter().any(|tool| matches_tool(&pattern, tool)) {
            let offered = if tools.is_empty() {
                "none".to_owned()
            } else {
                excerpt(&tools.join(", "), 500)
            };
            return Some((
                "not_called",
                format!(
                    "the program offered its model no function '{pattern}'. It offered: {offered}. Correct the name, or use `only_calls` or `requests`."
                ),
            ));
        }
    }
    let is_exhaustive = |key: &&str| *key != "not_called" || expect.only_calls.is_some();
    if let Some(key) = of_calls
        .filter(is_exhaustive)
        .filter(|_| !others.is_empty())
    {
        let others = excerpt(&others.join(", "), 500);
        return Some((
            key,
            format!(
                "the gateway sees only calls of functions, and the program also offered: {others}. Name the functions under `calls` and `not_called`."
            ),
        ));
    }
    let reason = "the program offered its model no function, so it runs its tools in a way that the gateway cannot see. Use `requests`.";
    Some((of_calls.filter(|_| tools.is_empty())?, reason.to_owned()))
}

/// Why a missed expectation on `requests` may not be the program's fault.
pub(crate) fn unknown_sender(expect: &Expect, runs: &[Run]) -> Option<String> {
    let names_tool = |it: &Value| it.get("tool").is_some();
    expect
        .requests
        .as_ref()?
        .values()
        .into_iter()
        .find(names_tool)?;
    let mut steps = runs.iter().flat_map(|run| run.steps.iter());
    let step = steps.find(|step| step.by.get("oneOf").is_some())?;
    Some(format!(
        "requests: the gateway cannot see which of {} sent {}, since they ran together. Leave `tool` out.",
        step.by["oneOf"],
        step.describe()
    ))
}
