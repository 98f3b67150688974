//! Another server takes over what a server was doing when it died.

use serde_json::{Value, json};
use toolmill_testkit::{Running, Served, assert_has, wait_until};

use crate::support::*;

const JOB: &str = "handler: |
  await ctx.call('note', {to: 'first'});
  await ctx.call('look', {to: 'around'});
  await ctx.call('put', {to: 'same'});
  const second = await ctx.call('note', {to: 'second'}).then(() => 'sent', (error) => error.message);
  await ctx.call('note', {to: 'third'});
  return second;";
const ALL: [&str; 4] = ["/note/first", "/note/second", "/note/third", "/put/same"];

/// Kills a server while its task waits for `target`. Gives the replica that is left, and the run's id.
fn crash_at(bank: &Bank, target: &str) -> (Served, Running, Value) {
    crash_job_at(bank, JOB, target)
}

fn crash_job_at(bank: &Bank, job: &str, target: &str) -> (Served, Running, Value) {
    let put = "idempotent: true\nrequest: {service: bank, method: PUT, path: '/put/{{ args.to }}'}";
    let project = bank
        .project("")
        .with("tasks/job.yaml", job)
        .with("tools/put.yaml", tool(put));
    let mut served = Served::start(project);
    bank.hang_on(target);
    let _request = served.admin.send("POST /api/v1/tasks/job/runs", &json!({}));
    wait_until("it hangs", || !bank.requests(target).is_empty());
    let replica = served.replica().0;
    served.process.kill();
    let id = runs_of(&served.project, "job").remove(0);
    (served, replica, id)
}

#[test]
fn a_read_and_an_idempotent_write_are_sent_again_and_nothing_else() {
    for target in ["/look/around", "/put/same"] {
        let bank = Bank::open();
        let (served, _replica, id) = crash_at(&bank, target);
        assert_eq!(reaches(&served.project, &id, "success")["answer"], "sent");
        assert_eq!(
            (bank.requests(target).len(), bank.requests("/note").len()),
            (2, 3)
        );
    }
}

#[test]
fn a_person_decides_on_a_write_whose_outcome_is_unknown() {
    for (verb, times, answer) in [
        ("approve", 2, "sent"),
        ("reject", 1, "may have taken effect. It was not sent again"),
    ] {
        let bank = Bank::open();
        let (served, _replica, id) = crash_at(&bank, "/note/second");
        reaches(&served.project, &id, "waiting");
        let listed = served.project.tm(&["approvals"]).exits(0).stdout;
        assert_has(
            &listed,
            &[
                "another try of a write of note",
                "POST /note/second",
                "outcome is unknown",
            ],
        );
        assert_eq!(bank.requests("/note").len(), 2);
        served
            .project
            .json(0, &["approvals", verb, &awaited(&served.project)]);
        assert_has(
            &reaches(&served.project, &id, "success")["answer"],
            &[answer],
        );
        let counts = ALL.map(|target| bank.requests(target).len());
        assert_eq!(counts, [1, times, 1, 1]);
    }
}

#[test]
fn an_approval_to_send_again_holds_for_one_try() {
    let bank = Bank::open();
    let (mut served, mut replica, id) = crash_at(&bank, "/note/second");
    let first = awaited(&served.project);
    bank.hang_on("/note/second");
    approve(&served.project, 0, &first);
    wait_until("it hangs again", || {
        bank.requests("/note/second").len() == 2
    });
    replica.kill();
    served.start_again();
    assert_ne!(awaited(&served.project), first);
    reaches(&served.project, &id, "waiting");
    assert_eq!(bank.requests("/note/second").len(), 2);
}

#[test]
fn a_detached_run_is_taken_over() {
    let bank = Bank::open();
    let mut served = Served::start(bank.project(""));
    bank.hang_on("/look/a");
    let input = plan(&[&[("note", "a")], &[("look", "a")], &[("note", "b")]]);
    let body = json!({"input": input, "wait": false});
    let started = served
        .admin
        .ask("POST /api/v1/agents/clerk/runs", &body)
        .is(202)
        .json();
    wait_until("it hangs", || !bank.requests("/look").is_empty());
    served.process.kill();
    served.start_again();
    reaches(&served.project, &started["debugId"], "success");
    bank.assert_writes(&["/note/a", "/note/b"]);
    let answer = format!("GET /api/v1/runs/{}/answer", text(&started["debugId"]));
    assert_has(&served.admin.ok(&answer, NOTHING)["answer"], &["/note/b"]);
}

#[test]
fn a_server_that_stops_hands_its_task_over() {
    let bank = Bank::open();
    let job = "handler: |\n  await ctx.call('note', {to: 'a'});\n  await ctx.call('look', {to: 'a'});\n  await ctx.call('note', {to: 'b'});";
    let project = bank.project("").with("tasks/job.yaml", job);
    let mut served = Served::start_with(project, |command| {
        command.args(["--drain", "0"]);
    });
    bank.hang_on("/look/a");
    let _request = served.admin.send("POST /api/v1/tasks/job/runs", &json!({}));
    wait_until("it hangs", || !bank.requests("/look").is_empty());
    served.process.stop();
    served.start_again();
    reaches(
        &served.project,
        &runs_of(&served.project, "job")[0],
        "success",
    );
    bank.assert_writes(&["/note/a", "/note/b"]);
}

#[test]
fn a_credential_from_a_write_outlasts_a_crash() {
    let job = "handler: |
  const intent = await ctx.call('note', {to: 'intent'});
  await ctx.call('put', {to: 'same'});
  await ctx.call('note', {to: intent.client_secret});";
    let bank = Bank::open();
    let (served, _replica, id) = crash_job_at(&bank, job, "/put/same");
    reaches(&served.project, &id, "success");
    assert_eq!(bank.requests("/note/intent").len(), 1);
    assert_eq!(bank.requests(&format!("/note/{TOKEN}")).len(), 1);
    assert!(!served.project.stored_text().contains(TOKEN));
}
