//! A run keeps the credentials that it has met across a wait, though no trace may have them.

use serde_json::json;
use toolmill_testkit::{Output, Served, assert_has};

use crate::support::*;

const CONFIRM: &str = "handler: |
  const intent = await ctx.call('note', {to: 'intent'});
  await ctx.call('pay', {to: intent.id});
  await ctx.call('pay', {to: intent.client_secret});
  return ctx.call('note', {to: intent.client_secret.slice(0, 4)});";

#[test]
fn a_credential_from_a_write_outlasts_each_wait_and_is_not_readable_in_the_store() {
    let bank = Bank::open();
    let project = bank.project("").with("tasks/confirm.yaml", CONFIRM);
    project.json(3, &["tasks", "run", "confirm"]);
    for code in [3, 0] {
        assert!(!project.stored_text().contains(TOKEN));
        assert!(
            !approve(&project, code, &awaited(&project))
                .to_string()
                .contains(TOKEN)
        );
    }
    bank.assert_writes(&[
        "/note/a1b2",
        "/note/intent",
        &format!("/pay/{TOKEN}"),
        "/pay/pi_1",
    ]);
    assert!(!project.stored_text().contains(TOKEN));
}

#[test]
fn a_password_in_a_message_or_in_arguments_outlasts_a_restart() {
    let bank = Bank::open();
    let reset = "description: Resets\napproval: true\nparameters: {properties: {password: {type: string}}}\nrequest: {service: bank, method: POST, path: /reset, json: '{{ args }}'}";
    let mut served = Served::start(bank.project("").with("tools/reset.yaml", reset));
    let args = json!({"password": TOKEN});
    let input = json!([[["reset", args]]]).to_string();
    let runs = [
        ("tools/reset", json!({"args": args})),
        ("agents/clerk", json!({"input": input})),
    ]
    .map(|(path, body)| {
        served
            .admin
            .ask(&format!("POST /api/v1/{path}/runs"), &body)
            .is(202)
            .json()
    });
    served.process.kill();
    served.start_again();
    for run in runs {
        decide(&served.admin, text(&run["approvals"][0]), true);
        reaches(&served.project, &run["debugId"], "success");
    }
    assert_eq!(
        Vec::from_iter(bank.requests("/reset").iter().map(|it| it.json())),
        [args.clone(), args]
    );
    assert!(!served.project.stored_text().contains(TOKEN));
}

#[test]
fn a_process_with_another_key_leaves_the_run_to_one_that_has_it() {
    let bank = Bank::open();
    let project = bank.project("").with("tasks/confirm.yaml", CONFIRM);
    let with_key = |args: &[&str]| {
        let mut command = project.command(args);
        Output::of(
            command
                .arg("--json")
                .env("TM_ENCRYPTION_KEY", "the key of all replicas"),
            "",
        )
        .exits(3)
        .json()
    };
    let waiting = with_key(&["tasks", "run", "confirm"]);
    assert_has(
        &approve(&project, 1, &awaited(&project))["error"],
        &["TM_ENCRYPTION_KEY"],
    );
    bank.assert_writes(&["/note/intent"]);
    with_key(&["resume", text(&waiting["debugId"])]);
    bank.assert_writes(&["/note/intent", "/pay/pi_1"]);
}

#[test]
fn text_that_only_looks_redacted_is_data() {
    let bank = Bank::open();
    let task = "handler: |\n  const {text} = await ctx.call('look', {to: 'report'});\n  await ctx.call('pay', {to: 'a'});\n  return text;";
    let project = bank.project("").with("tasks/read.yaml", task);
    project.json(3, &["tasks", "run", "read"]);
    assert_eq!(
        approve(&project, 0, &awaited(&project))["answer"],
        "It prints [redacted]."
    );
}

#[test]
fn a_run_that_was_given_a_secrets_value_is_not_set_aside() {
    let bank = Bank::open();
    let served = Served::start(bank.project(""));
    let refused = served
        .admin
        .ask("POST /api/v1/tools/pay/runs", &json!({"args": {"to": KEY}}));
    assert_has(&refused.is(422).text, &["holds the value of a secret"]);
    assert_eq!(
        (bank.writes().len(), pending(&served.project).len()),
        (0, 0)
    );
}

#[test]
fn nor_is_one_that_was_given_a_secret_which_only_a_tools_file_names() {
    let bank = Bank::open();
    let sign = "approval: true\nrequest: {service: bank, method: POST, path: '/sign/{{ args.to }}', headers: {x-signer: '{{ secrets.SIGNER }}'}}";
    let project = bank.project("").with("tools/sign.yaml", tool(sign)).with(
        "tools/relay.yaml",
        tool("handler: return ctx.call('sign', args)"),
    );
    project.write(".env", project.read(".env") + &format!("SIGNER={TOKEN}\n"));
    let served = Served::start(project);
    for name in ["sign", "relay"] {
        let route = format!("POST /api/v1/tools/{name}/runs");
        let refused = served.admin.ask(&route, &json!({"args": {"to": TOKEN}}));
        assert_has(&refused.is(422).text, &["holds the value of a secret"]);
    }
    bank.assert_writes(&[]);
    assert_eq!(pending(&served.project).len(), 0);
}
