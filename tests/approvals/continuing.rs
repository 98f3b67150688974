//! A run goes on as it began, whatever has changed while it waited.

use serde_json::json;
use toolmill_testkit::{Mcp, Served, assert_has, wait_until};

use crate::support::*;

#[test]
fn edited_files_do_not_reach_a_waiting_run() {
    let bank = Bank::open();
    let project = bank.project("");
    start(&project, &[&[("pay", "a")], &[("note", "n")]]);
    project.write(
        "tools/pay.yaml",
        tool("request: {service: bank, method: DELETE, path: /everything}"),
    );
    project.write("agents/clerk.md", "Do otherwise.");
    std::fs::remove_file(project.path("tools/note.yaml")).unwrap();
    approve(&project, 0, &awaited(&project));
    bank.assert_writes(&["/note/n", "/pay/a"]);
    assert_has(
        &bank.requests("/v1").last().unwrap().text(),
        &["Follow the plan."],
    );
}

#[test]
fn a_model_call_from_before_the_wait_says_that_it_is_from_the_journal() {
    let bank = Bank::open();
    let project = bank.project("");
    let waiting = start(&project, &[&[("pay", "a")]]);
    approve(&project, 0, &awaited(&project));
    let trace = inspect(&project, &waiting["debugId"]);
    assert_has(&trace["turns"][0]["notes"][0], &["from the journal"]);
    assert!(trace["turns"][1]["notes"][0].is_null());
}

#[test]
fn a_new_revision_and_a_restart_do_not_reach_a_waiting_run() {
    let bank = Bank::open();
    let mut served = Served::start(bank.project(""));
    let input = json!({"input": plan(&[&[("pay", "a")], &[("note", "n")]])});
    let waiting = served
        .admin
        .ask("POST /api/v1/agents/clerk/runs", &input)
        .is(202)
        .json();
    served.project.write(
        "tools/note.yaml",
        tool("request: {service: bank, method: POST, path: /new}"),
    );
    served.tm(&served.project, &["sync"]).exits(0);
    served.process.kill();
    served.start_again();
    decide(&served.admin, &awaited(&served.project), true);
    reaches(&served.project, &waiting["debugId"], "success");
    bank.assert_writes(&["/note/n", "/pay/a"]);
}

#[test]
fn a_stored_agent_goes_on_as_it_was() {
    let bank = Bank::open();
    let project = bank.project("");
    let mut mcp = Mcp::start(&mut project.command(&["mcp"]));
    let mut save = |prompt: &str, tools| {
        mcp.ok(
            "agents_save",
            json!({"name": "Kept", "customSystemPrompt": prompt, "toolNames": tools}),
        )
    };
    save("The first prompt", json!(["pay"]));
    project.json(3, &["test-chat", "kept", &plan(&[&[("pay", "a")]])]);
    save("The second prompt", json!([]));
    approve(&project, 0, &awaited(&project));
    bank.assert_writes(&["/pay/a"]);
    assert_has(
        &bank.requests("/v1").last().unwrap().text(),
        &["The first prompt"],
    );
}

#[test]
fn a_handler_that_behaves_differently_fails_and_repeats_no_write() {
    for handler in [
        "await ctx.call('note', {to: mode}); return ctx.call('pay', {to: 'a'})",
        "await ctx.call('note', {to: 'one'}); return ctx.call('pay', {to: mode})",
        "await ctx.call('note', {to: 'one'}); return mode === 'one' && ctx.call('pay', {to: 'a'})",
    ] {
        let bank = Bank::open();
        let project = bank.project("").with(
            "tasks/fickle.yaml",
            format!("handler: |\n  const mode = await ctx.call('mode', {{}});\n  {handler}"),
        );
        project.write("tools/mode.yaml", tool("secrets: [MODE]\nhandler: 'return ctx.secrets.MODE.length === 9 ? \"one\" : \"two\"'"));
        project.write(".env", format!("KEY={KEY}\nMODE=the-first"));
        let waiting = project.json(3, &["tasks", "run", "fickle"]);
        project.write(".env", format!("KEY={KEY}\nMODE=the-second"));
        let failed = approve(&project, 1, &awaited(&project));
        assert_has(&failed["error"], &["as it did before"]);
        assert_eq!(inspect(&project, &waiting["debugId"])["runStatus"], "error");
        assert_eq!(
            (bank.writes(), pending(&project)),
            (vec!["/note/one".to_owned()], vec![])
        );
    }
}

#[test]
fn an_approval_does_not_hold_for_another_host() {
    let (bank, other) = (Bank::open(), Bank::open());
    let project = bank.project("  moved: {base_url: '{{ env.AT }}'}");
    project.write(
        "tools/pay.yaml",
        tool("approval: true\nrequest: {service: moved, method: POST, path: /pay}"),
    );
    project.write(".env", format!("AT={}", bank.server.url));
    start(&project, &[&[("pay", "a")]]);
    project.write(".env", format!("AT={}", other.server.url));
    approve(&project, 1, &awaited(&project));
    assert_eq!((bank.writes().len(), other.writes().len()), (0, 0));
}

#[test]
fn a_process_that_lacks_a_secret_leaves_the_run_to_be_resumed() {
    let bank = Bank::open();
    let project = bank.project("");
    let waiting = start(&project, &[&[("note", "n")], &[("pay", "a")]]);
    project.write(".env", "");
    assert_has(
        &approve(&project, 1, &awaited(&project))["error"],
        &["KEY", "tm resume"],
    );
    project.write(".env", format!("KEY={KEY}"));
    project.json(0, &["resume", text(&waiting["debugId"])]);
    bank.assert_writes(&["/note/n", "/pay/a"]);
}

#[test]
fn a_waiting_run_outlasts_pruning_and_moves_with_an_export() {
    let bank = Bank::open();
    let project = bank.project("");
    start(&project, &[&[("note", "n")], &[("pay", "a")]]);
    project.json(0, &["test-tool", "look", "to=a"]);
    wait_until("the later run is pruned", || {
        project.json(0, &["store", "prune", "--older-than", "1s"]);
        project.json(0, &["runs", "--tool", "look"])["count"] == 0
    });
    project.json(0, &["store", "export", "all.jsonl"]);
    let elsewhere = bank
        .project("")
        .with("all.jsonl", project.read("all.jsonl"));
    elsewhere.json(0, &["store", "import", "all.jsonl"]);
    approve(&elsewhere, 0, &awaited(&elsewhere));
    bank.assert_writes(&["/note/n", "/pay/a"]);
}

#[test]
fn a_file_that_is_edited_before_the_run_waits_is_kept_as_the_run_read_it() {
    let bank = Bank::open();
    let project = bank.project("").with(
        "tools/edit.yaml",
        tool("command: {run: [/bin/cp, later.yaml, tasks/job.yaml]}"),
    );
    let job = |to: &str| {
        format!(
            "handler: |\n  await ctx.call('edit', {{}});\n  await ctx.call('pay', {{to: 'a'}});\n  await ctx.call('note', {{to: '{to}'}});"
        )
    };
    let project = project
        .with("tasks/job.yaml", job("first"))
        .with("later.yaml", job("later"));
    project.json(3, &["tasks", "run", "job"]);
    approve(&project, 0, &awaited(&project));
    bank.assert_writes(&["/note/first", "/pay/a"]);

    let store = rusqlite::Connection::open(project.path(".tm/store.db")).unwrap();
    wait_until("the files go with the run", || {
        project.json(0, &["store", "prune", "--older-than", "1s"]);
        store.query_row("SELECT count(*) FROM contents", [], |row| row.get(0)) == Ok(0)
    });
}
