//! The log, its cursors and its followers.

use jiff::Timestamp;
use serde_json::{Value, json};
use toolmill_store::*;
use toolmill_trace::{RunKind, Status, ToolCall};

use crate::database::{Make, append, change, read, wait_for};
use crate::samples::*;

on_both!(
    events_are_read_by_cursor_and_kind,
    each_change_is_on_record_without_its_values,
    pruning_keeps_the_record_and_the_ledger,
    a_follower_misses_nothing_of_many_writers,
    an_abandoned_run_is_logged_like_any_other,
);

fn events_are_read_by_cursor_and_kind(make: Make) {
    let database = make();
    let store = database.open();
    assert_eq!(read(&store, |it| it.cursor_before_last(5, &[])), 0);
    for (number, kind) in ["tool", "run", "tool", "notice", "run"].iter().enumerate() {
        append(&store, |it| {
            it.add_event(kind, AWKWARD, &json!({"n": number}))
        });
    }
    read(&store, |it| {
        let numbers = |after, kinds: &[&str], limit| -> String {
            let events = it.events(after, kinds, limit).unwrap();
            events
                .iter()
                .map(|event| event.details["n"].to_string())
                .collect()
        };
        let last = |count, kinds| numbers(it.cursor_before_last(count, kinds).unwrap(), kinds, 9);
        let all = it.events(0, &[], 9)?;
        assert_eq!(all[0].actor, AWKWARD);
        assert_eq!(numbers(all[0].cursor, &[], 3), "123");
        assert_eq!(numbers(0, &["run", "tool", "run"], 3), "012");
        assert_eq!(last(2, &[]), "34");
        assert_eq!(last(2, &["notice", "tool"]), "23");
        assert_eq!(last(9, &["run"]), "14");
        assert_eq!(it.cursor_before_last(0, &["tool"])?, all[4].cursor);
        assert!(it.has_recent_event("tool", &json!({"n": 2}))?);
        assert!(!it.has_recent_event("tool", &json!({"n": 1}))?);
        Ok(())
    });
}

fn each_change_is_on_record_without_its_values(make: Make) {
    let database = make();
    let by = Authorship {
        author: "ann",
        reason: Some("why"),
    };
    let (revision, events) = change(&database.open(), |it| {
        let agent = it.create_agent("a", AgentKind::Saved, None, named("Private"), by)?;
        it.put_approval(&proposal("p1", "a"))?;
        let prompted = Definition {
            custom_system_prompt: Some("Private".into()),
            ..named("Private")
        };
        it.delete_agent(&it.change_agent(&agent, prompted, by)?, by)?;
        assert_eq!(it.ended_approvals(10)?[0].state, ApprovalState::Lapsed);
        it.create_token(&token("ci"), "hash")?;
        it.revoke_token("ci", "bob")?;
        let revision = it.publish(&Files::new(), by)?.revision;
        it.release_again(&revision, by)?;
        Ok((revision, it.events(0, &[], 99)?))
    });
    let agent = |action, version, changed: &[&str]| json!(["agent", "ann", {"action": action, "agentKey": "a", "agentKind": "saved", "version": version, "changed": changed, "reason": "why"}]);
    let approval = |actor, action| json!(["approval", actor, {"action": action, "approvalId": "p1", "agentKey": "a"}]);
    let token = |actor, action| json!(["token", actor, {"action": action, "name": "ci", "role": "member", "agent": "helper"}]);
    let release = |action, number| json!(["revision", "ann", {"action": action, "number": number, "revision": revision, "reason": "why"}]);
    let events: Vec<Value> = events
        .iter()
        .map(|it| json!([it.kind, it.actor, it.details]))
        .collect();
    assert_eq!(
        events,
        [
            agent("created", 1, &["name"]),
            approval("bob", "pending"),
            approval("ann", "lapsed"),
            agent("changed", 2, &["customSystemPrompt"]),
            agent("deleted", 3, &[]),
            token("ann", "created"),
            token("bob", "revoked"),
            release("published", 1),
            release("restored", 2),
        ]
    );
}

fn pruning_keeps_the_record_and_the_ledger(make: Make) {
    let database = make();
    let store = database.open();
    append(&store, |it| {
        it.book(&booking("ann", None, &[]))?;
        (1..=4).try_for_each(|at| it.add_run(&stored_run(&at.to_string(), at)))?;
        (["agent", "tool", "run", "notice"].iter())
            .try_for_each(|kind| it.add_event(kind, "ann", &json!({})))
    });
    let newest = read(&store, |it| it.cursor_before_last(0, &[]));
    assert_eq!(append(&store, |it| it.prune(second(2), 9)), 1);
    assert_eq!(append(&store, |it| it.prune(Timestamp::MAX, 2)), 4);
    assert!(read(&store, |it| it.has_run("4")));
    assert_eq!(append(&store, |it| it.prune(Timestamp::MAX, 2)), 2);
    let left = store.export(&mut Vec::new()).unwrap();
    assert_eq!((left["runs"], left["events"], left["ledger"]), (0, 1, 1));
    append(&store, |it| it.add_event("tool", "ann", &json!({})));
    assert_eq!(read(&store, |it| it.events(newest, &[], 9)).len(), 1);
}

fn a_follower_misses_nothing_of_many_writers(make: Make) {
    let database = make();
    let follower = database.open();
    let mut changes = follower.changes();
    let mut seen: Vec<StoredEvent> = Vec::new();
    std::thread::scope(|scope| {
        for store in [(); 8].map(|()| database.open()) {
            let add = |it: &Transaction<'_>| it.add_event("tool", "ann", &json!({}));
            scope.spawn(move || (0..50).for_each(|_| append(&store, add)));
        }
        while seen.len() < 400 {
            wait_for(&mut changes);
            let after = seen.last().map_or(0, |event| event.cursor);
            seen.extend(read(&follower, |it| it.events(after, &[], 999)));
        }
    });
    assert_eq!(seen, read(&follower, |it| it.events(0, &[], 999)));
}

fn an_abandoned_run_is_logged_like_any_other(make: Make) {
    let database = make();
    let store = database.open();
    let error = "x".repeat(3000);
    for (id, kind) in [("a", RunKind::Agent), ("b", RunKind::Tool)] {
        let mut run = run(id, 1);
        (run.kind, run.run_status, run.dry_run) = (kind, Status::Waiting, true);
        (run.duration_ms, run.usage.total_tokens, run.cost) = (7.0, 15, Some(0.5));
        run.tool_calls.push(ToolCall {
            args: json!({"id": 4}),
            ..ToolCall::default()
        });
        change(&store, |it| {
            it.add_run(&EncodedRun::of(run.clone())?)?;
            it.abandon_run(id, Status::Cancelled, &error)
        });
    }
    let events = read(&store, |it| it.events(0, &["run", "tool"], 9));
    let details = Value::from_iter(events.into_iter().map(|event| event.details));
    let error = toolmill_text::excerpt(&error, 2000);
    let expected = json!([
        {"agentKey": "getInvoice", "status": "cancelled", "debugId": "a", "parentId": null, "userId": null,
         "dryRun": true, "durationMs": 7.0, "totalTokens": 15, "cost": 0.5, "error": error},
        {"tool": "getInvoice", "status": "cancelled", "debugId": "b", "agentKey": null, "userId": null,
         "dryRun": true, "durationMs": 7.0, "args": {"id": 4}, "error": error},
    ]);
    assert_eq!(details, expected);
}
