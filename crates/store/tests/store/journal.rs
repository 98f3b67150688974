//! Runs under way, their leases, and the files that runs share.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};
use toolmill_payload::{Payload, Spool};
use toolmill_store::*;
use toolmill_trace::{CallRequest, Entry, Event, Message, Native, Run, Status, ToolCall};

use crate::database::{Make, append, change, read};
use crate::samples::*;

on_both!(
    a_run_under_way_is_its_row_and_its_journal,
    only_the_holder_of_a_lease_renews_it,
    a_file_stays_until_its_last_run_is_pruned,
    a_chat_stores_each_message_once_and_outlives_its_first_runs,
    a_value_that_looks_like_a_reference_stays_a_value,
    replays_stay_out_of_lists_and_go_with_their_report,
);

fn rows(store: &Store, table: &str) -> u64 {
    store.export(&mut Vec::new()).unwrap()[table]
}

fn add(store: &Store, run: Run) {
    change(store, |it| it.add_run(&EncodedRun::of(run)?));
}

fn listed(store: &Transaction<'_>, status: Option<&str>) -> Result<Vec<(String, Status)>> {
    let filter = RunFilter {
        status,
        limit: 10,
        ..RunFilter::default()
    };
    let runs = store.runs(&filter)?.into_iter();
    Ok(runs.map(|run| (run.debug_id, run.status)).collect())
}

fn with_result(id: &str, at: i64, result: Value) -> Run {
    let mut result = Payload::from(result);
    result.pack(&Spool::default());
    let mut run = run(id, at);
    run.tool_calls.push(ToolCall {
        result,
        ..ToolCall::default()
    });
    run
}

fn a_run_under_way_is_its_row_and_its_journal(make: Make) {
    let database = make();
    let store = database.open();
    let said = |text: &str| new_entries(vec![Entry::Event(Event::Message(Message::user(text)))]);
    let long = AWKWARD.repeat(500);
    change(&store, |it| {
        assert!(it.hold_lease(&lease("r", "me"))?);
        let mut open = run("r", 1);
        open.run_status = Status::Running;
        it.replace_run(&EncodedRun::of(open)?)?;
        it.append_to_run("r", 0, &said(&long))?;
        it.append_to_run("r", 1, &said("second"))?;
        it.append_to_run("r", 3, &said("after a lost row"))?;
        assert_eq!(it.prune(Timestamp::MAX, 9)?, 0);

        let later = it.as_of(it.now + Duration::from_secs(11), false);
        for (store, status) in [(it, Status::Running), (&later, Status::Interrupted)] {
            let found = store.run("r")?.unwrap();
            let texts = Vec::from_iter(found.history.iter().map(|said| &said.content));
            assert_eq!(texts, [&long, "second"]);
            assert_eq!((found.run_status, found.duration_ms), (status, 5.0));
            assert_eq!(listed(store, None)?, [("r".to_owned(), status)]);
            for wanted in [Status::Running, Status::Interrupted] {
                let count = listed(store, Some(wanted.as_str()))?.len();
                assert_eq!(count, usize::from(wanted == status));
            }
        }
        assert_eq!(it.busy_agents()?, ["agent of r"]);
        assert!(later.busy_agents()?.is_empty());
        it.replace_run(&stored_run("r", 1))
    });
    assert_eq!([rows(&store, "journal"), rows(&store, "files")], [0, 0]);
}

fn only_the_holder_of_a_lease_renews_it(make: Make) {
    let database = make();
    change(&database.open(), |it| {
        let (first, second) = (lease("r", "first"), lease("r", "second"));
        assert!(it.hold_lease(&first)?);
        it.add_run(&stored_run("r", 1))?;
        it.take_lease(&second)?;
        assert!(!it.renew_lease(&first)? && it.renew_lease(&second)?);
        it.end_lease(&second)?;
        assert!(!it.hold_lease(&first)?);
        Ok(())
    });
}

fn a_file_stays_until_its_last_run_is_pruned(make: Make) {
    let database = make();
    let store = database.open();
    let body = json!([AWKWARD.repeat(200)]);
    add(&store, with_result("old", 1, body.clone()));
    add(&store, with_result("new", 5, body.clone()));
    assert_eq!(rows(&store, "files"), 1);
    append(&store, |it| it.prune(second(2), 9));
    let kept = read(&store, |it| it.run("new")).unwrap();
    assert_eq!(*kept.tool_calls[0].result.value(), body);
    append(&store, |it| it.prune(Timestamp::MAX, 9));
    assert_eq!(
        [rows(&store, "files"), rows(&store, "file_holders")],
        [0, 0]
    );
}

fn a_chat_stores_each_message_once_and_outlives_its_first_runs(make: Make) {
    let database = make();
    let store = database.open();
    let mut history = Vec::new();
    for turn in 1..=5 {
        let call = CallRequest {
            id: turn.to_string(),
            ..CallRequest::default()
        };
        let mut asking = Message::assistant("", vec![call.clone()]);
        asking.native = Some(Native {
            format: "signed".to_owned(),
            value: json!([turn]),
        });
        let result = Message::tool_result(&call, AWKWARD.repeat(100), turn == 2);
        history.extend([Message::user("Again"), asking, result]);
        let mut run = run(&turn.to_string(), turn);
        run.history.clone_from(&history);
        add(&store, run);
    }
    append(&store, |it| it.prune(second(5), 9));
    assert_eq!([rows(&store, "runs"), rows(&store, "files")], [1, 5]);
    assert_eq!(read(&store, |it| it.run("5")).unwrap().history, history);
    append(&store, |it| it.prune(Timestamp::MAX, 9));
    assert_eq!(
        [rows(&store, "files"), rows(&store, "file_holders")],
        [0, 0]
    );
}

fn a_value_that_looks_like_a_reference_stays_a_value(make: Make) {
    let database = make();
    let store = database.open();
    let mut run = with_result("r", 1, json!("x".repeat(2000)));
    let lookalike = json!({"$file": run.tool_calls[0].result.as_blob().unwrap().hash});
    run.tool_calls
        .extend(with_result("r", 1, lookalike.clone()).tool_calls);
    add(&store, run);
    let found = read(&store, |it| it.run("r")).unwrap();
    assert_eq!(*found.tool_calls[1].result.value(), lookalike);
}

fn replays_stay_out_of_lists_and_go_with_their_report(make: Make) {
    let database = make();
    let store = database.open();
    let has = |id: &str| read(&store, |it| it.has_run(id));
    for number in 10..=30 {
        let report = number.to_string();
        change(&store, |it| {
            it.add_replay(&stored_run(&format!("failed {number}"), 1), &report, true)?;
            it.add_replay(&stored_run(&format!("passed {number}"), 1), &report, false)?;
            it.add_test_report(&report, &json!({}), &json!([]))
        });
    }
    assert!(has("passed 30") && has("failed 11") && !has("passed 29") && !has("failed 10"));
    assert_eq!(rows(&store, "runs"), 21);
    assert_eq!(read(&store, |it| listed(it, None)), []);
}
