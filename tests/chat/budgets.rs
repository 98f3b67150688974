//! Each mock reply is 15 tokens.

use serde_json::Value;
use toolmill_testkit::model::{self, says};
use toolmill_testkit::{Project, Server, assert_has};

use crate::support::*;

fn budgeted(model: &Server, budget: &str) -> Project {
    let more = format!("prices: {{small-1: {{input: 1000, output: 0}}}}\nbudgets: [{{{budget}}}]");
    workspace(model, &more).with("agents/other.md", "Help.")
}

#[track_caller]
fn run(project: &Project, code: i32, agent: &str, user: &str) -> Value {
    project.json(code, &["test-chat", agent, "Hi", "--user", user])
}

#[test]
fn a_workspace_budget_counts_everyone_and_is_spent_at_its_limit() {
    for (limit, said) in [
        ("tokens: 30", "30 of 30 tokens"),
        ("usd: 0.02", "$0.02 of $0.02"),
        ("tokens: 999, usd: 0.015", "$0.02 of $0.015"),
    ] {
        let model = Server::replying([says("A")]);
        let project = budgeted(&model, &format!("scope: workspace, period: day, {limit}"));
        run(&project, 0, "clerk", "ann");
        run(&project, 0, "other", "bob");
        let refused = ask(&project, 1);
        assert_has(
            &refused["error"],
            &["daily budget of the workspace", said, "midnight UTC"],
        );
        assert_eq!(trace(&project, &refused)["runStatus"], "error");
        assert_eq!(model.requests().len(), 2);
    }
}

#[test]
fn each_user_has_a_budget_and_runs_with_none_share_one() {
    let project = budgeted(
        &Server::replying([says("A")]),
        "scope: user, period: day, tokens: 15",
    );
    run(&project, 0, "clerk", "ann");
    assert_has(
        &run(&project, 1, "other", "ann")["error"],
        &["the user 'ann'"],
    );
    run(&project, 0, "clerk", "bob");
    ask(&project, 0);
    assert_has(&ask(&project, 1)["error"], &["runs with no user"]);
    run(&project, 1, "clerk", "");
}

#[test]
fn each_agent_has_a_budget() {
    let project = budgeted(
        &Server::replying([says("A")]),
        "scope: agent, period: month, tokens: 15",
    );
    run(&project, 0, "clerk", "ann");
    assert_has(
        &run(&project, 1, "clerk", "bob")["error"],
        &["monthly budget of the agent 'clerk'"],
    );
    run(&project, 0, "other", "ann");
}

#[test]
fn an_id_narrows_a_budget() {
    for budget in ["scope: user, id: '42'", "scope: agent, id: clerk"] {
        let project = budgeted(
            &Server::replying([says("A")]),
            &format!("{budget}, period: day, tokens: 0"),
        );
        run(&project, 1, "clerk", "42");
        run(&project, 0, "other", "bob");
    }
}

#[test]
fn an_agent_pays_for_the_agents_that_it_runs() {
    let project = budgeted(
        &Server::replying([says("A")]),
        "scope: agent, id: clerk, period: day, tokens: 15",
    )
    .with(
        "agents/clerk.md",
        handler("return ctx.agent('other', input)"),
    );
    ask(&project, 0);
    assert_has(&ask(&project, 1)["error"], &["budget of the agent 'clerk'"]);
    run(&project, 0, "other", "ann");
}

#[test]
fn a_budget_renews_with_its_period() {
    for (period, moved_to, code) in [
        ("day", "date(day, '-1 day')", 0),
        ("month", "date(day, 'start of month')", 1),
        ("month", "date(day, 'start of month', '-1 day')", 0),
    ] {
        let project = budgeted(
            &Server::replying([says("A")]),
            &format!("scope: workspace, period: {period}, tokens: 15"),
        );
        ask(&project, 0);
        database(&project)
            .execute(&format!("UPDATE spend SET day = {moved_to}"), [])
            .unwrap();
        ask(&project, code);
    }
}

#[test]
fn a_budget_stops_a_run_between_calls_and_a_hook_too() {
    let model = Server::replying([echo_call()]);
    let project = budgeted(&model, "scope: user, period: day, tokens: 20").with(
        "tools/label.yaml",
        "description: Label\nhandler: return ctx.ask('Spam?')",
    );
    let reply = ask(&project, 1);
    assert_has(&reply["error"], &["30 of 20 tokens"]);
    assert_eq!(reply["usage"]["total_tokens"], 30);
    assert_has(
        &project.json(1, &["test-tool", "label"])["error"],
        &["30 of 20 tokens"],
    );
    assert_eq!(model.requests().len(), 2);
}

#[test]
fn processes_together_overshoot_by_one_call_at_most() {
    let model = Server::start(|_| {
        // So that the calls would overlap, if nothing kept them apart.
        std::thread::sleep(std::time::Duration::from_millis(100));
        echo_call()
    });
    let project = budgeted(&model, "scope: workspace, period: day, tokens: 20");
    std::thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| assert_has(&ask(&project, 1)["error"], &["30 of 20 tokens"]));
        }
    });
    assert_eq!(model.requests().len(), 2);
}

#[test]
fn calls_overlap_while_the_budget_has_room_for_all() {
    const PROCESSES: usize = 4;
    let meeting = Meeting::default();
    let model = Server::start(move |_| {
        if meeting.wait_for(PROCESSES) {
            says("A")
        } else {
            outage()
        }
    });
    let project = budgeted(&model, "scope: workspace, period: day, tokens: 20000");
    std::thread::scope(|scope| {
        for _ in 0..PROCESSES {
            scope.spawn(|| ask(&project, 0));
        }
    });
    let count = |row: &rusqlite::Row<'_>| row.get::<_, i64>(0);
    assert_eq!(
        database(&project).query_row("SELECT count(*) FROM reservations", [], count),
        Ok(0)
    );
}

#[test]
fn a_dollar_budget_refuses_an_unpriced_model_and_a_token_budget_does_not() {
    let model = Server::replying([says("A")]);
    let budget = |limit| format!("budgets: [{{scope: user, period: day, {limit}}}]\n");
    assert_has(
        &ask(&workspace(&model, &budget("usd: 5")), 2)["error"],
        &["'small-1' has no price", "tm prices import"],
    );
    assert!(model.requests().is_empty());
    ask(&workspace(&model, &budget("tokens: 5")), 0);
    ask(
        &workspace(
            &model,
            &(budget("usd: 5") + "prices: {small-1: {input: 0, output: 0}}"),
        ),
        0,
    );
}

#[test]
fn a_fallback_cannot_escape_a_dollar_budget() {
    let model = Server::replying([outage(), says("A")]);
    let settings = model::settings(&model).replace("stream: false", "fallback: spare")
        + "  spare: {provider: mock, model: spare-1}\nprices: {small-1: {input: 1, output: 1}}\nbudgets: [{scope: user, period: day, usd: 5}]";
    assert_has(
        &ask(&workspace_with(&settings), 1)["error"],
        &["HTTP 503", "'spare-1' has no price"],
    );
    assert_eq!(model.requests().len(), 1);
}

#[test]
fn a_misspelt_budget_stops_runs_and_is_not_ignored() {
    let model = Server::replying([says("A")]);
    assert_has(
        &ask(&budgeted(&model, "scope: user, period: day, tokns: 5"), 2)["error"],
        &["tm.yaml", "tokns"],
    );
    assert!(model.requests().is_empty());
}
