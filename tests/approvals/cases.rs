//! Test cases of tasks and approvals.

use serde_json::json;
use toolmill_testkit::{Mcp, assert_has};

use crate::support::*;

const REFUND: &str = "handler: |
  await ctx.agent('clerk', `Check ${event.to}`);
  if (!(await ctx.approve('Refund?'))) return 'kept';
  await ctx.call('pay', {to: event.to});
  return 'paid';";

#[test]
fn a_case_approves_unless_it_says_otherwise_and_replays_offline() {
    let bank = Bank::open();
    let cases = format!(
        "cases:
  - {{name: approved, task: refund, event: {{to: a}}, expect: {{contains: paid, calls: [{{tool: pay}}]}}}}
  - {{name: rejected, task: refund, event: {{to: b}}, approve: false, expect: {{contains: kept, not_called: [pay]}}}}
  - name: told
    agent: clerk
    input: '{}'
    approve: false
    rejection_reason: Too much
    expect: {{contains: 'Reason: Too much'}}",
        plan(&[&[("pay", "c")]])
    );
    let project = bank
        .project("")
        .with("tasks/refund.yaml", REFUND)
        .with("tests/t.yaml", cases);
    assert_eq!(project.json(0, &["test", "--record"])["passed"], 3);
    let sent = bank.server.requests().len();
    assert_eq!(project.json(0, &["test", "--replay"])["passed"], 3);
    assert_eq!(
        (bank.server.requests().len(), pending(&project).len()),
        (sent, 0)
    );
    bank.assert_writes(&[]);
}

#[test]
fn a_task_is_tested_against_a_fake() {
    let bank = Bank::open();
    let cases = "task: refund
fakes: [bank]
cases:
  - {name: approved, event: {to: a}, expect: {state: {bank: {paid: [a]}}}}
  - {name: rejected, event: {to: a}, approve: false, expect: {same_state_as: []}}";
    let fake = "state: {paid: []}\nroutes:\n  POST /pay/{to}: |\n    state.paid.push(params.to);\n    return {};";
    let project = bank
        .project("")
        .with("tasks/refund.yaml", REFUND)
        .with("tests/t.yaml", cases)
        .with("fakes/bank.yaml", fake);
    assert_eq!(project.json(0, &["test"])["passed"], 2);
    bank.assert_writes(&[]);
}

#[test]
fn a_run_that_waited_is_saved_as_a_case_with_its_decision() {
    let bank = Bank::open();
    let project = bank.project("").with("tasks/refund.yaml", REFUND);
    let of_task = project.json(3, &["tasks", "run", "refund", "--event", r#"{"to": "a"}"#]);
    assert_has(
        &project.json(2, &["inspect", text(&of_task["debugId"]), "--save-test"])["error"],
        &["wait"],
    );
    approve(&project, 3, &awaited(&project));
    approve(&project, 0, &awaited(&project));
    let of_agent = start(&project, &[&[("pay", "b")]]);
    project.json(
        0,
        &["approvals", "reject", &awaited(&project), "--reason", "No"],
    );
    for run in [of_task, of_agent] {
        project.json(0, &["inspect", text(&run["debugId"]), "--save-test"]);
    }
    let sent = bank.server.requests().len();
    assert_eq!(project.json(0, &["test", "--replay"])["passed"], 2);
    assert_eq!(bank.server.requests().len(), sent);
}

#[test]
fn a_test_that_an_agent_runs_approves_no_real_call() {
    let bank = Bank::open();
    let cases = "cases: [{name: real, tool: look, args: {to: a}, expect: {error: false}}]";
    let project = bank
        .project("approvals: {look: true}")
        .with("tests/t.yaml", cases);
    Mcp::start(&mut project.command(&["mcp"])).call("run_tests", json!({"mode": "live"}));
    assert!(bank.server.requests().is_empty());
    project.json(0, &["test", "--live"]);
    assert_eq!(bank.requests("/look").len(), 1);
}
