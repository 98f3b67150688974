//! The search index, feedback and scores.

use toolmill_store::*;
use toolmill_trace::{Run, Status};

use crate::database::{Make, append, change, read};
use crate::samples::*;
use crate::snapshot::exported;

on_both!(
    the_index_finds_what_reading_every_run_finds,
    reviews_are_replaced_and_go_with_their_run,
);

/// Enough for three segments and a queue.
const RUNS: i64 = 12_500;

fn numbered(n: i64) -> Run {
    let id = format!("{:016X}", (n as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15));
    // Two runs start at each instant.
    let mut run = run(&id, n / 2);
    let extras = [(2, "Ärger"), (97, "請求書を送る"), (4001, AWKWARD)];
    let extras = extras.iter().filter(|(every, _)| n % every == 0);
    let mut input = format!("Is INV-{n} paid? ");
    input.extend(extras.flat_map(|(_, text)| [text, " "]));
    input.extend((n < 5000).then_some("formerly"));
    (run.input, run.user_id) = (Some(input), Some(format!("User-{}", n % 50)));
    run
}

fn index(store: &Store) -> usize {
    let segments = std::iter::from_fn(|| read(store, |it| it.next_search_segment()));
    let add_twice = |segment: &SearchSegment| {
        // The second stands for another process, which made the same segment.
        for _ in 0..2 {
            append(store, |it| it.add_search_segment(segment));
        }
    };
    segments.inspect(add_twice).count()
}

/// What each of many searches finds.
fn findings(store: &Store) -> Vec<(String, Vec<String>)> {
    let id = numbered(6000).debug_id.to_lowercase();
    let words = [
        "paid",
        "AID",
        "formerly",
        "ormerl",
        "inv-4242",
        "inv-42",
        "77",
        "ä",
        "書を",
        "ärger user-8",
        "\0b",
        "😀",
        "%",
        "getinv",
        "absent",
        "q",
        "late",
        "unfinished",
        &id,
        &id[3..9],
    ];
    let mut found = Vec::new();
    for word in words {
        let usual = RunFilter {
            search: Some(word),
            with_text: true,
            limit: 20,
            ..RunFilter::default()
        };
        for filter in [
            usual,
            RunFilter {
                with_text: false,
                ..usual
            },
            RunFilter {
                status: Some("success"),
                ..usual
            },
            RunFilter {
                offset: 4200,
                ..usual
            },
            RunFilter {
                user: Some(Some("User-42")),
                status: Some("success"),
                ..usual
            },
            RunFilter {
                since: Some(second(100)),
                before: Some(second(2100)),
                ..usual
            },
        ] {
            let runs = read(store, |it| it.runs(&filter));
            let ids = runs.into_iter().map(|run| run.debug_id);
            found.push((format!("{filter:?}"), ids.collect()));
        }
    }
    found
}

fn assert_finds(store: &Store, expected: &[(String, Vec<String>)]) {
    for (found, expected) in findings(store).iter().zip(expected) {
        assert_eq!(found, expected);
    }
}

fn the_index_finds_what_reading_every_run_finds(make: Make) {
    let databases = [make(), make(), make()];
    let [indexed, plain, imported] = databases.each_ref().map(|it| it.open());
    let add = |runs: &[Run]| {
        for store in [&indexed, &plain] {
            let encoded = runs.iter().cloned().map(EncodedRun::of);
            append(store, |it| {
                encoded.into_iter().try_for_each(|run| it.add_run(&run?))
            });
        }
    };
    let saying = |id: &str, at, status| Run {
        input: Some(format!("{id} paid")),
        run_status: status,
        ..run(id, at)
    };
    add(&[saying("unfinished", 1500, Status::Running)]);
    add(&[saying("unfinished too", 1501, Status::Waiting)]);
    add(&Vec::from_iter((0..8200).map(numbered)));
    assert_eq!(index(&indexed), 2);
    // This one ends after later runs were indexed.
    add(&[saying("late", 2090, Status::Success)]);
    add(&Vec::from_iter((8200..RUNS).map(numbered)));
    assert_eq!(index(&indexed), 1);

    let unfinished = RunFilter {
        search: Some("unfinished"),
        with_text: true,
        limit: 20,
        ..RunFilter::default()
    };
    let found = read(&indexed, |it| it.runs(&unfinished));
    let ids = Vec::from_iter(found.iter().map(|run| &run.debug_id));
    assert_eq!(ids, ["unfinished too", "unfinished"]);

    let expected = findings(&plain);
    let with_runs = expected.iter().filter(|(_, ids)| !ids.is_empty());
    assert!(with_runs.count() > 40);
    assert_finds(&indexed, &expected);

    imported.import(&mut exported(&indexed).as_bytes()).unwrap();
    assert_eq!(index(&imported), 3);
    assert_finds(&imported, &expected);

    // This takes all of the first segment, and a part of the others.
    for store in [&indexed, &plain] {
        append(store, |it| it.prune(second(2095), 9999));
    }
    assert_finds(&indexed, &findings(&plain));
}

fn reviews_are_replaced_and_go_with_their_run(make: Make) {
    let database = make();
    change(&database.open(), |store| {
        store.add_run(&stored_run("old", 1))?;
        store.add_run(&stored_run("new", 9))?;
        for (id, author, rating) in [
            ("old", "ann", Rating::Up),
            ("old", "ann", Rating::Down),
            ("new", "bob", Rating::Up),
        ] {
            store.put_feedback(id, &feedback(author, rating))?;
        }
        store.put_score("old", &score("polite", &[]))?;
        store.put_score("old", &score("polite", &[AWKWARD]))?;
        store.replace_run(&stored_run("old", 1))?;
        let expected = Reviews {
            feedback: vec![feedback("ann", Rating::Down)],
            scores: vec![score("polite", &[AWKWARD])],
        };
        assert_eq!(store.reviews(&["old"])?["old"], expected);

        let disliked = store.runs(&RunFilter {
            feedback: Some(Rating::Down),
            limit: 9,
            ..RunFilter::default()
        })?;
        let [RunSummary { reviews, .. }] = &disliked[..] else {
            panic!("{disliked:?}");
        };
        assert_eq!(reviews.feedback[0].comment, None);
        assert!(!reviews.scores[0].passed && reviews.scores[0].failures.is_empty());

        store.prune(second(5), 9)?;
        let left = store.reviews(&["old", "new"])?;
        assert_eq!(Vec::from_iter(left.keys()), ["new"]);
        Ok(())
    });
}
