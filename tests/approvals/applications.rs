//! An application's run that waits: its end user's decisions and secrets.

use serde_json::{Value, json};
use toolmill_testkit::{Client, Served, assert_has, wait_until};

use crate::support::*;

const RUN: &str = "POST /api/v1/agents/clerk/runs";
const USERS_KEY: &str = "key-of-ada-0123456789";

fn serve(bank: &Bank) -> (Served, Client) {
    let service = format!(
        "  mine: {{base_url: '{}', auth: {{bearer: '{{{{ user.secrets.TOKEN }}}}'}}}}",
        bank.server.url
    );
    let project = bank.project(&service)
        .with("tools/tip.yaml", tool(&format!("approval: true\napprover: user\n{PAY}")))
        .with("tools/own.yaml", tool("approval: true\nrequest: {service: mine, method: POST, path: '/own/{{ args.to }}'}"));
    let served = Served::start(project);
    let app = app(&served, "web");
    (served, app)
}

/// Starts a run that waits for the approval of a payment.
fn start_paying(web: &Client) -> Value {
    web.ask(RUN, &json!({"input": plan(&[&[("pay", "a")]])}))
        .is(202)
        .json()
}

fn app(served: &Served, name: &str) -> Client {
    let token = served.new_token(json!({"name": name, "role": "app", "runs": ["clerk"]}));
    served.stranger().with_token(&token)
}

fn at(method: &str, run: &Value, end: &str) -> String {
    format!("{method} /api/v1/runs/{}/{end}", text(&run["debugId"]))
}

#[test]
fn an_application_passes_on_its_users_decision_only_where_the_tool_says_so() {
    let bank = Bank::open();
    let (served, web) = serve(&bank);
    let body = json!({"input": plan(&[&[("tip", "a"), ("pay", "b")]]), "userId": "ada"});
    let waiting = web.ask(RUN, &body).is(202).json();
    let [tip, pay] = ["a", "b"].map(|to| approval_to(&served.project, to));
    let answer = web.ask(&at("GET", &waiting, "answer"), NOTHING).json();
    let own = json!([{"approvalId": tip, "tool": "tip", "args": {"to": "a", "amount": 5}}]);
    assert_eq!(answer["userApprovals"], own);

    let go_on = &at("POST", &waiting, "continue");
    let decision = |id: &str, user: &str| json!({"userId": user, "decisions": [{"approvalId": id, "approve": true}]});
    web.ask(go_on, &decision(&pay, "ada")).is(403);
    web.ask(go_on, &decision(&tip, "bob")).is(403);
    app(&served, "other")
        .ask(go_on, &decision(&tip, "ada"))
        .is(404);
    web.ask(
        &format!("POST /api/v1/approvals/{tip}/decision"),
        &json!({"approve": true}),
    )
    .is(403);
    let second = web
        .ask(
            RUN,
            &json!({"input": plan(&[&[("tip", "c")]]), "userId": "ada"}),
        )
        .is(202)
        .json();
    web.ask(go_on, &decision(text(&second["approvals"][0]), "ada"))
        .is(404);
    bank.assert_writes(&[]);

    assert_eq!(
        web.ask(go_on, &decision(&tip, "ada")).is(202).json()["approvals"],
        json!([pay])
    );
    bank.assert_writes(&["/pay/a"]);
    decide(&served.admin, &pay, true);
    reaches(&served.project, &waiting["debugId"], "success");
    assert_has(
        &web.ok(&at("GET", &waiting, "answer"), NOTHING)["answer"],
        &["/pay/a", "/pay/b"],
    );
}

#[test]
fn a_run_that_lacks_its_users_secret_says_so_and_waits_for_it() {
    let bank = Bank::open();
    let (served, web) = serve(&bank);
    let secrets = json!({"TOKEN": USERS_KEY});
    let input = plan(&[&[("note", "n")], &[("own", "a")]]);
    let waiting = web
        .ask(
            RUN,
            &json!({"input": input, "userId": "ada", "userSecrets": secrets}),
        )
        .is(202)
        .json();
    decide(&served.admin, &awaited(&served.project), true);
    let answer = || web.ask(&at("GET", &waiting, "answer"), NOTHING).json();
    wait_until("it says what it lacks", || {
        answer()["missingSecrets"] == json!(["TOKEN"])
    });
    assert_eq!(answer()["runStatus"], "waiting");
    let go_on = &at("POST", &waiting, "continue");
    web.ask(go_on, &json!({})).is(202);
    bank.assert_writes(&["/note/n"]);

    let done = web.ok(go_on, &json!({"userSecrets": secrets}));
    assert_has(&done["answer"], &["/own/a"]);
    bank.assert_writes(&["/note/n", "/own/a"]);
    assert_eq!(
        bank.requests("/own")[0].header("authorization"),
        Some(format!("Bearer {USERS_KEY}").as_str())
    );
    assert_eq!(bank.model_calls(), 3);
    assert!(!served.project.stored_text().contains(USERS_KEY));
}

#[test]
fn a_repeated_request_gets_the_waiting_run_and_then_its_answer() {
    let bank = Bank::open();
    let (served, web) = serve(&bank);
    let (web, body) = (
        web.with("idempotency-key", "k1"),
        json!({"input": plan(&[&[("pay", "a")]])}),
    );
    let waiting = web.ask(RUN, &body).is(202).json();
    assert_eq!(
        web.ask(RUN, &body).is(202).json()["debugId"],
        waiting["debugId"]
    );
    decide(&served.admin, &awaited(&served.project), true);
    reaches(&served.project, &waiting["debugId"], "success");
    assert_has(&web.ok(RUN, &body)["answer"], &["/pay/a"]);
    bank.assert_writes(&["/pay/a"]);
}

#[test]
fn a_waiting_run_is_cancelled_with_its_approval() {
    let bank = Bank::open();
    let (served, web) = serve(&bank);
    let waiting = start_paying(&web);
    assert_eq!(
        web.ok(&at("POST", &waiting, "cancel"), &json!({}))["wasRunning"],
        true
    );
    reaches(&served.project, &waiting["debugId"], "cancelled");
    assert_has(
        &approve(&served.project, 2, text(&waiting["approvals"][0]))["error"],
        &["its run ended first"],
    );
    bank.assert_writes(&[]);
}

#[test]
fn a_conversation_goes_on_after_its_run_has_waited() {
    let bank = Bank::open();
    let (served, web) = serve(&bank);
    let waiting = start_paying(&web);
    let next = json!({"input": "Thanks", "previousId": waiting["debugId"]});
    assert_has(&web.ask(RUN, &next).is(400).text, &["still waiting"]);
    decide(&served.admin, &awaited(&served.project), true);
    reaches(&served.project, &waiting["debugId"], "success");
    web.ok(RUN, &next);
    assert_has(
        &bank.requests("/v1").last().unwrap().text(),
        &["/pay/a", "Thanks"],
    );
}

#[test]
fn a_chat_that_has_waited_goes_on_with_what_was_then_done() {
    let bank = Bank::open();
    let (served, web) = serve(&bank);
    let mut messages = vec![json!({"role": "user", "content": plan(&[&[("pay", "a")]])})];
    let say = |messages: &[Value]| {
        web.ask(
            "POST /v1/chat/completions",
            &json!({"model": "clerk", "user": "ada", "messages": messages}),
        )
    };
    let waiting = say(&messages).is(202).json();
    messages.extend([
        waiting["choices"][0]["message"].clone(),
        json!({"role": "user", "content": "Did it go?"}),
    ]);
    assert_has(&say(&messages).is(400).text, &["still waiting"]);
    decide(&served.admin, &awaited(&served.project), true);
    reaches(&served.project, &waiting["debugId"], "success");
    say(&messages).is(200);
    let seen = bank.requests("/v1").last().unwrap().text();
    assert!(
        seen.contains("/pay/a") && !seen.contains("not been done"),
        "{seen}"
    );
}

#[test]
fn a_run_whose_users_secret_never_comes_ends() {
    let bank = Bank::open();
    let (served, web) = serve(&bank);
    served.project.write(
        "tm.yaml",
        served.project.read("tm.yaml") + "\nlimits: {approval_time: 1s}",
    );
    served.tm(&served.project, &["sync"]).exits(0);
    let body = json!({"input": plan(&[&[("own", "a")]]), "userId": "ada", "userSecrets": {"TOKEN": USERS_KEY}});
    let waiting = web.ask(RUN, &body).is(202).json();
    assert_has(
        &reaches(&served.project, &waiting["debugId"], "error")["error"],
        &["(TOKEN) did not come again"],
    );
    let log = served.project.json(0, &["logs", "--kind", "run"]);
    assert_eq!(
        log["events"].as_array().unwrap().last().unwrap()["status"],
        "error"
    );
}
