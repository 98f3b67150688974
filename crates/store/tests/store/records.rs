//! Agents, presets, notes, runs and the ledger.

use jiff::Timestamp;
use serde_json::json;
use toolmill_store::*;
use toolmill_trace::Status;

use crate::database::{Make, append, change, read};
use crate::samples::*;

on_both!(
    agents_keep_their_versions,
    what_expired_is_passed_over_and_purged,
    text_is_kept_found_and_ordered_by_its_bytes,
    notebooks_keep_the_newest_of_each_user,
    runs_are_filtered_and_paged,
    sums_are_exact,
    a_failed_write_leaves_nothing,
    changes_take_turns_among_processes,
    bookings_in_any_order_all_count,
);

fn agents_keep_their_versions(make: Make) {
    let database = make();
    let store = database.open();
    change(&store, |it| {
        let first = it.create_agent("a", AgentKind::Saved, None, named("One"), ANN)?;
        assert_eq!(it.change_agent(&first, named("One"), ANN)?.version, 1);
        let second = it.change_agent(&first, named("Two"), ANN)?;
        assert_eq!(it.agent("a")?.unwrap().definition, named("Two"));
        it.delete_agent(&second, ANN)?;
        it.create_agent("a", AgentKind::Quick, None, named("Three"), ANN)
    });
    let versions = read(&store, |it| it.agent_versions("a"));
    let names: Vec<_> = (versions.iter())
        .map(|it| {
            (
                it.version,
                it.definition.as_ref().map(|it| it.name.as_str()),
            )
        })
        .collect();
    assert_eq!(
        names,
        [
            (1, Some("One")),
            (2, Some("Two")),
            (3, None),
            (4, Some("Three"))
        ]
    );
    assert_eq!(versions[0].reason.as_deref(), Some(AWKWARD));
}

fn what_expired_is_passed_over_and_purged(make: Make) {
    let database = make();
    change(&database.open(), |it| {
        it.create_agent(
            "old",
            AgentKind::Sandbox,
            Some(second(1)),
            named("Old"),
            ANN,
        )?;
        it.put_preset(&preset("old", second(1)))?;
        it.put_preset(&preset("renewed", second(1)))?;
        it.put_preset(&preset("renewed", Timestamp::MAX))?;
        assert!(it.agent("old")?.is_none() && it.agents()?.is_empty());
        assert!(it.preset("old")?.is_none());
        it.purge_expired()?;
        it.create_agent("old", AgentKind::Saved, None, named("New"), ANN)?;
        assert_eq!(it.presets()?[0].definition.to_string(), r#"{"z":1,"a":2}"#);
        it.delete_preset("renewed")?;
        assert!(it.presets()?.is_empty());
        Ok(())
    });
}

fn text_is_kept_found_and_ordered_by_its_bytes(make: Make) {
    let database = make();
    let store = database.open();
    let mut keys = [
        "b", "a\u{1}", "B", "a_b", "a\0", "a", "ab", "a-b", "é", "a\0\0", "a\u{2}", AWKWARD,
    ];
    for key in keys {
        change(&store, |it| {
            it.create_agent(key, AgentKind::Saved, None, named(key), ANN)?;
            it.book(&booking(key, None, &[]))
        });
    }
    keys.sort_unstable();
    read(&store, |it| {
        assert_eq!(
            Vec::from_iter(it.agents()?.into_iter().map(|it| it.key)),
            keys
        );
        let users = it.usage(Grouping::User, &UsageFilter::default())?;
        assert_eq!(Vec::from_iter(users.into_iter().map(|it| it.key)), keys);
        for key in keys {
            assert_eq!(it.agent(key)?.unwrap().definition.name, key);
        }
        assert!(it.agent("b\0")?.is_none() && it.run("\0")?.is_none());
        Ok(())
    });
}

fn notebooks_keep_the_newest_of_each_user(make: Make) {
    let database = make();
    change(&database.open(), |it| {
        let (theirs, nobodys) = (notebook(Some(Some(AWKWARD))), notebook(Some(None)));
        let texts = |book| Vec::from_iter(it.notes(book).unwrap().into_iter().map(|it| it.text));
        it.add_note(nobodys, "shared", 2)?;
        for text in [AWKWARD, "second", AWKWARD, "third"] {
            it.add_note(theirs, text, 2)?;
        }
        assert_eq!(texts(theirs), [AWKWARD, "third"]);
        assert_eq!(texts(notebook(None)), ["shared", AWKWARD, "third"]);
        let id = it.notes(theirs)?[0].id;
        assert_eq!(it.delete_notes(nobodys, Some(id))?, 0);
        assert_eq!(it.delete_notes(theirs, Some(id))?, 1);
        assert_eq!(it.delete_notes(notebook(None), None)?, 2);
        Ok(())
    });
}

fn runs_are_filtered_and_paged(make: Make) {
    let database = make();
    let store = database.open();
    let mut runs = [run("a", 1), run("b", 2), run("c", 2)];
    (runs[0].user_id, runs[0].dry_run) = (Some(AWKWARD.to_owned()), true);
    (runs[1].name, runs[1].run_status) = ("other".to_owned(), Status::Error);
    append(&store, |it| {
        runs.iter()
            .try_for_each(|run| it.add_run(&EncodedRun::of(run.clone())?))
    });
    let ids = |narrow: fn(&mut RunFilter<'_>)| -> String {
        let mut filter = RunFilter {
            limit: 9,
            ..RunFilter::default()
        };
        narrow(&mut filter);
        read(&store, |it| it.runs(&filter))
            .into_iter()
            .map(|it| it.debug_id)
            .collect()
    };
    assert_eq!(ids(|_| {}), "cba");
    assert_eq!(ids(|it| (it.limit, it.offset) = (1, 1)), "b");
    assert_eq!(ids(|it| it.name = Some("getInvoice")), "ca");
    assert_eq!(
        ids(|it| (it.kind, it.status) = (Some("tool"), Some("error"))),
        "b"
    );
    assert_eq!(ids(|it| it.user = Some(Some(AWKWARD))), "a");
    assert_eq!(ids(|it| it.user = Some(None)), "cb");
    assert_eq!(
        ids(|it| (it.user, it.status) = (Some(Some(AWKWARD)), Some("success"))),
        "a"
    );
    assert_eq!(
        ids(|it| (it.name, it.status) = (Some("other"), Some("success"))),
        ""
    );
    assert_eq!(
        ids(|it| (it.name, it.status) = (Some("other"), Some("error"))),
        "b"
    );
    assert_eq!(
        ids(|it| (it.user, it.status) = (Some(None), Some("error"))),
        "b"
    );
    assert_eq!(
        ids(|it| (it.user, it.name) = (Some(Some(AWKWARD)), Some("getInvoice"))),
        "a"
    );
    assert_eq!(json!(read(&store, |it| it.run("a"))), json!(runs[0]));
    assert!(read(&store, |it| Ok(it.has_run("a")? && !it.has_run("z")?)));
}

fn sums_are_exact(make: Make) {
    let database = make();
    change(&database.open(), |it| {
        for _ in 0..1000 {
            it.book(&booking("ann", Some(1.1), &[Spender::Workspace]))?;
        }
        it.book(&booking("bob", Some(0.000_000_35), &[Spender::Workspace]))?;
        it.book(&booking("bob", None, &[]))?;
        let spent = it.spent(Spender::Workspace, it.today())?;
        assert_eq!((spent.tokens, spent.usd), (3003, 1_100.000_000_35));
        assert_eq!(it.spent(Spender::Agent("none"), it.today())?.usd, 0.0);
        let from = |day| UsageFilter {
            since: day,
            until: day,
            ..UsageFilter::default()
        };
        let rows = it.usage(Grouping::User, &from(Some(it.today())))?;
        assert_eq!(
            (rows[0].runs, rows[0].calls, rows[0].cost),
            (1, 1000, Some(1100.0))
        );
        assert_eq!(rows[0].usage.total_tokens, u64::from(u32::MAX) * 1000);
        assert_eq!(
            (rows[1].cost, rows[1].known_cost),
            (None, Some(0.000_000_35))
        );
        for by in [Grouping::Agent, Grouping::Model, Grouping::Day] {
            assert_eq!(it.usage(by, &UsageFilter::default())?[0].calls, 1002);
            assert!(it.usage(by, &from(it.today().tomorrow().ok()))?.is_empty());
        }
        Ok(())
    });
}

fn a_failed_write_leaves_nothing(make: Make) {
    let database = make();
    let store = database.open();
    let refused = store.write(Durability::PowerLoss, |it| {
        fill(it).and(Err::<(), _>(Error::Busy))
    });
    assert!(matches!(refused, Err(Error::Busy)));
    let twice = store.write(Durability::Crash, |it| {
        it.add_event("run", "ann", &json!({}))?;
        it.add_run(&stored_run("same", 1))?;
        it.add_run(&stored_run("same", 1))
    });
    assert!(!twice.unwrap_err().is_unavailable());
    assert_eq!(
        store.export(&mut Vec::new()).unwrap().values().sum::<u64>(),
        0
    );
}

fn changes_take_turns_among_processes(make: Make) {
    let database = make();
    let count_up = |it: &Transaction<'_>| match it.agent("count")? {
        Some(agent) => it.change_agent(&agent, named(&format!("{}x", agent.definition.name)), ANN),
        None => it.create_agent("count", AgentKind::Saved, None, named("x"), ANN),
    };
    std::thread::scope(|scope| {
        for store in [(); 6].map(|()| database.open()) {
            scope.spawn(move || (0..10).for_each(|_| drop(change(&store, count_up))));
        }
    });
    let agent = read(&database.open(), |it| it.agent("count")).unwrap();
    assert_eq!((agent.version, agent.definition.name.len()), (60, 60));
}

fn bookings_in_any_order_all_count(make: Make) {
    let database = make();
    let store = &database.open();
    std::thread::scope(|scope| {
        for turn in 0..24 {
            let mut spenders = [Spender::Workspace, Spender::Agent("a"), Spender::Agent("b")];
            spenders.rotate_left(turn % 3);
            let book = move |it: &Transaction<'_>| it.book(&booking("ann", Some(0.1), &spenders));
            scope.spawn(move || (0..10).for_each(|_| append(store, book)));
        }
    });
    let spent = read(store, |it| {
        it.spent(Spender::Agent("b"), it.today().yesterday().unwrap())
    });
    assert_eq!((spent.tokens, spent.usd), (720, 24.0));
}
