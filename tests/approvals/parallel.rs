//! Each decision belongs to one call, however many wait side by side.

use serde_json::json;
use toolmill_testkit::{Served, assert_has};

use crate::support::*;

const EACH: &str = "handler: |
  const pay = async (to) => {
    await ctx.call('note', {to: `before-${to}`});
    const outcome = await ctx.call('pay', {to}).then(() => 'paid', (error) => error.message);
    await ctx.call('note', {to: `after-${to}`});
    return outcome;
  };
  return Promise.all(['a', 'b', 'c'].map(pay));";

#[test]
fn one_approval_releases_one_of_a_models_calls() {
    let bank = Bank::open();
    let project = bank.project("");
    let waiting = start(
        &project,
        &[&[("pay", "a"), ("note", "n"), ("pay", "b"), ("pay", "c")]],
    );
    assert_eq!(waiting["approvals"].as_array().unwrap().len(), 3);
    let [a, b, c] = ["a", "b", "c"].map(|to| approval_to(&project, to));
    let mut left = approve(&project, 3, &c)["approvals"]
        .as_array()
        .unwrap()
        .clone();
    left.sort_by_key(|id| *id != a);
    assert_eq!(left, [json!(a), json!(b)]);
    bank.assert_writes(&["/note/n", "/pay/c"]);
    project.json(3, &["approvals", "reject", &a, "--reason", "Not a"]);
    let answer = approve(&project, 0, &b)["answer"].clone();
    let results = Vec::from_iter(text(&answer).split(" | "));
    for (result, part) in results
        .iter()
        .zip(["Reason: Not a", "/note/n", "/pay/b", "/pay/c"])
    {
        assert_has(*result, &[part]);
    }
    bank.assert_writes(&["/note/n", "/pay/b", "/pay/c"]);
    assert_eq!((results.len(), bank.model_calls()), (4, 2));
}

#[test]
fn calls_that_are_alike_each_need_their_own_approval() {
    let twice =
        "handler: return Promise.allSettled([ctx.call('pay', args), ctx.call('pay', args)])";
    for turns in [
        &[&[("pay", "a"), ("pay", "a")][..]][..],
        &[&[("pay", "a")], &[("pay", "a")]],
        &[&[("twice", "a")]],
    ] {
        let bank = Bank::open();
        let project = bank.project("").with("tools/twice.yaml", tool(twice));
        start(&project, turns);
        approve(&project, 3, text(&pending(&project).last().unwrap()["id"]));
        bank.assert_writes(&["/pay/a"]);
        project.json(0, &["approvals", "reject", &awaited(&project)]);
        bank.assert_writes(&["/pay/a"]);
    }
}

#[test]
fn a_handlers_finished_branches_do_not_run_again_in_any_order_of_decisions() {
    for order in [["a", "b", "c"], ["c", "a", "b"], ["b", "c", "a"]] {
        let bank = Bank::open();
        let project = bank.project("").with("tasks/each.yaml", EACH);
        project.json(3, &["tasks", "run", "each"]);
        let mut expected = Vec::from(["a", "b", "c"].map(|to| format!("/note/before-{to}")));
        let mut last = json!(null);
        for (index, to) in order.into_iter().enumerate() {
            let verb = if to == "b" { "reject" } else { "approve" };
            let code = if index == 2 { 0 } else { 3 };
            last = project.json(code, &["approvals", verb, &approval_to(&project, to)]);
            expected.push(format!("/note/after-{to}"));
            expected.extend((to != "b").then(|| format!("/pay/{to}")));
            expected.sort();
            assert_eq!(bank.writes(), expected, "{order:?}");
        }
        let outcomes: Vec<String> = serde_json::from_str(text(&last["answer"])).unwrap();
        assert_eq!([&outcomes[0], &outcomes[2]], ["paid", "paid"]);
        assert_has(&outcomes[1], &["a person rejected it"]);
    }
}

#[test]
fn agents_that_run_side_by_side_keep_their_own_approvals() {
    let bank = Bank::open();
    let both = "handler: |
  const plan = (to) => JSON.stringify([[['note', {to}]], [['pay', {to}]]]);
  return Promise.all(['a', 'b'].map((to) => ctx.agent('clerk', plan(to))));";
    let project = bank.project("").with("tasks/both.yaml", both);
    let waiting = project.json(3, &["tasks", "run", "both"]);
    approve(&project, 3, &approval_to(&project, "b"));
    bank.assert_writes(&["/note/a", "/note/b", "/pay/b"]);
    project.json(0, &["approvals", "reject", &awaited(&project)]);
    bank.assert_writes(&["/note/a", "/note/b", "/pay/b"]);
    let run = inspect(&project, &waiting["debugId"]);
    assert_eq!(
        toolmill_testkit::column(&run["nestedRuns"], "status"),
        json!(["success", "success"])
    );
    assert_eq!(
        (bank.model_calls(), &project.json(0, &["runs"])["count"]),
        (6, &json!(3))
    );
}

#[test]
fn decisions_that_come_at_once_on_two_replicas_each_count_once() {
    let bank = Bank::open();
    let many = "handler: 'return (await Promise.all([...Array(12).keys()].map((n) => ctx.call(\"pay\", {to: `${n + 10}`})))).length'";
    let served = Served::start(bank.project("").with("tasks/many.yaml", many));
    let (_process, other) = served.replica();
    let clients = [served.admin.clone(), other.with_token(&served.token)];
    let waiting = served
        .admin
        .ask("POST /api/v1/tasks/many/runs", &json!({}))
        .is(202)
        .json();
    let ids = waiting["approvals"].as_array().unwrap();
    assert_eq!(ids.len(), 12);
    std::thread::scope(|scope| {
        for (id, client) in ids.iter().zip(clients.iter().cycle()) {
            scope.spawn(move || decide(client, text(id), true));
        }
    });
    assert_eq!(
        reaches(&served.project, &waiting["debugId"], "success")["answer"],
        "12"
    );
    assert_eq!(
        bank.writes(),
        Vec::from_iter((10..22).map(|n| format!("/pay/{n}")))
    );
}

#[test]
fn a_rejection_leaves_the_other_calls_to_their_own_decisions() {
    let bank = Bank::open();
    let all = "handler: return Promise.all(['a', 'b'].map((to) => ctx.call('pay', {to})))";
    let project = bank.project("").with("tasks/all.yaml", all);
    project.json(3, &["tasks", "run", "all"]);
    project.json(3, &["approvals", "reject", &approval_to(&project, "a")]);
    bank.assert_writes(&[]);
    assert_has(
        &approve(&project, 1, &awaited(&project))["error"],
        &["a person rejected it"],
    );
    bank.assert_writes(&["/pay/b"]);
}
