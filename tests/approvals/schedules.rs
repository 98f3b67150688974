//! Each scheduled time starts one run.

use std::collections::BTreeSet;

use jiff::Timestamp;
use toolmill_testkit::{Served, wait_until};

use crate::support::*;

#[test]
fn replicas_start_one_run_for_each_time() {
    let bank = Bank::open();
    let task =
        "tool: note\nargs: {to: '{{ event.scheduled_at }}'}\nschedule: {cron: '* * * * * *'}";
    let served = Served::start(bank.project("").with("tasks/tick.yaml", task));
    let _replicas = [served.replica(), served.replica()];
    wait_until("five times have come", || bank.writes().len() >= 5);
    let writes = bank.writes();
    assert_eq!(
        BTreeSet::from_iter(&writes).len(),
        writes.len(),
        "{writes:?}"
    );
}

#[test]
fn no_run_starts_while_the_last_one_waits() {
    let bank = Bank::open();
    let task = "tool: pay\nargs: {to: a}\nschedule: {cron: '* * * * * *'}";
    let served = Served::start(bank.project("").with("tasks/tick.yaml", task));
    let project = &served.project;
    wait_until("times are left out", || {
        project.json(0, &["tasks"])["tasks"][0]["skipped"].as_u64() >= Some(2)
    });
    assert_eq!(runs_of(project, "tick").len(), 1);
    decide(&served.admin, &awaited(project), true);
    wait_until("the next one starts", || {
        runs_of(project, "tick").len() == 2
    });
    bank.assert_writes(&["/pay/a"]);
}

#[test]
fn one_run_stands_for_the_times_that_were_missed() {
    let bank = Bank::open();
    let task = "handler: return event.scheduled_at\nschedule: {cron: '0 0 1 1 *'}";
    let mut served = Served::start(bank.project("").with("tasks/yearly.yaml", task));
    let store = rusqlite::Connection::open(served.project.path(".tm/store.db")).unwrap();
    let next_at = || {
        store.query_row("SELECT next_at FROM schedules", [], |row| {
            row.get::<_, i64>(0)
        })
    };
    wait_until("the schedule is stored", || next_at().is_ok());
    served.process.stop();
    assert!(runs_of(&served.project, "yearly").is_empty());

    // This is the store of a server that has been down since 1970.
    store
        .execute("UPDATE schedules SET next_at = 1", [])
        .unwrap();
    served.start_again();
    wait_until("the schedule has moved on", || {
        next_at().is_ok_and(|at| at > 1)
    });
    let runs = runs_of(&served.project, "yearly");
    assert_eq!(runs.len(), 1);
    let run = reaches(&served.project, &runs[0], "success");
    let year = text(&run["createdAt"])
        .parse::<Timestamp>()
        .unwrap()
        .strftime("%Y");
    assert_eq!(run["answer"], format!("{year}-01-01T00:00:00Z"));
}

#[test]
fn each_environment_has_its_own_schedule() {
    let bank = Bank::open();
    let task =
        "tool: note\nargs: {to: '{{ event.scheduled_at }}'}\nschedule: {cron: '* * * * * *'}";
    let served = Served::start(
        bank.project("environments: {prod: {}}")
            .with("tasks/tick.yaml", task),
    );
    let _prod = toolmill_testkit::Running::start(&mut served.project.command(&[
        "--env",
        "prod",
        "serve",
        "--listen",
        "127.0.0.1:0",
    ]));
    wait_until("one time has run in both", || {
        bank.writes().windows(2).any(|pair| pair[0] == pair[1])
    });
}

#[test]
fn a_queued_run_may_start_a_program() {
    let bank = Bank::open();
    let project = bank
        .project("")
        .with(
            "agents/script.md",
            "---\nprogram: {command: [/bin/echo, '{{ input }}']}\n---\n",
        )
        .with(
            "tasks/tick.yaml",
            "agent: script\ninput: Tick\nschedule: {cron: '* * * * * *'}",
        );
    let served = Served::start(project);
    wait_until("it starts", || !runs_of(&served.project, "tick").is_empty());
    assert_eq!(
        reaches(
            &served.project,
            &runs_of(&served.project, "tick")[0],
            "success"
        )["answer"],
        "Tick"
    );
}
