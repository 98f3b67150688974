use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use serde_json::json;
use toolmill_testkit::{Output, Response, Server, assert_has, wait_until};

use crate::support::{LOOK_UP, Shop, asks, billing, column, files_in, interrupt, obedient, with};

#[test]
fn the_mode_and_the_recording_decide_what_runs_live() {
    let shop = Shop::new();
    shop.case(asks(LOOK_UP, json!({"contains": "paid"})));
    assert_has(
        &shop.fails(&["--replay"]),
        &["It has no recording", "--record"],
    );
    assert_eq!(shop.traffic(), [0, 0]);
    for (flags, source, live_runs, is_recorded) in [
        (&[][..], "live", 1, false),
        (&["--record"], "recorded", 2, true),
        (&[], "replayed", 2, true),
        (&["--replay"], "replayed", 2, true),
        (&["--live"], "live", 3, true),
    ] {
        assert_eq!(shop.passes(flags)["cases"][0]["source"], source);
        assert_eq!(shop.traffic(), [live_runs, 2 * live_runs]);
        assert_eq!(shop.path("recordings/t/c.json").exists(), is_recorded);
    }
    shop.tm(&["test", "--record", "--replay"]).exits(2);
}

/// An API that answers each pair of requests in the other order than the pair before.
fn alternating() -> Server {
    let (arrived, answered) = (AtomicUsize::new(0), AtomicUsize::new(0));
    Server::start(move |request| {
        let pair = arrived.fetch_add(1, SeqCst) / 2;
        if request.target.ends_with(["A", "B"][pair % 2]) {
            wait_until("the other is answered", || answered.load(SeqCst) > 2 * pair);
            std::thread::sleep(std::time::Duration::from_millis(50));
        }
        answered.fetch_add(1, SeqCst);
        billing(request)
    })
}

#[test]
fn recording_again_changes_no_byte_although_ids_dates_and_order_vary() {
    let both = "return Promise.all(['A', 'B'].map(async id => (await ctx.fetch('/invoices/' + id, {service: 'billing'})).body.id))";
    let expect = json!({"snapshot": true});
    for case in [
        asks(r#"call get {"id":"A"}; get {"id":"B"}"#, expect.clone()),
        json!({"tool": "both", "expect": expect}),
    ] {
        let shop = Shop::of(alternating(), Server::start(obedient));
        shop.handler("both", both);
        shop.case(case);
        let first = shop.round_trip();
        assert_has(
            &first,
            &["\n  \"version\": 1,\n", r#""path": "/invoices/B""#],
        );
        for _ in 0..2 {
            shop.passes(&["--record"]);
            assert_eq!(shop.recording(), first);
        }
    }
}

#[test]
fn a_failed_recording_leaves_the_good_one() {
    let shop = Shop::new();
    shop.case(asks(LOOK_UP, json!({"contains": "paid"})));
    let good = shop.round_trip();
    let variables = shop.read(".env");
    let down = Server::replying([Response::new(500, "down")]);
    for live in [&shop.api.url, &shop.model.url] {
        shop.write(".env", variables.replace(live, &down.url));
        let report = shop.json(1, &["test", "--record"]);
        assert_has(
            &report["cases"][0]["notes"],
            &["The earlier recording is unchanged"],
        );
        assert_eq!(shop.recording(), good);
    }

    std::fs::remove_dir_all(shop.path("recordings")).unwrap();
    shop.fails(&["--record"]);
    assert!(!shop.path("recordings").exists());
}

#[test]
fn a_first_recording_is_kept_to_mend_the_expectation_against() {
    let shop = Shop::new();
    shop.case(asks(LOOK_UP, json!({"contains": "payed"})));
    shop.fails(&["--record"]);
    shop.edit("tests/t.yaml", "payed", "paid");
    assert_eq!(shop.replays()["passed"], 1);
}

#[test]
fn an_interrupted_recording_leaves_the_good_one() {
    let stalls = Arc::new(AtomicBool::new(false));
    let (is_stalling, asked) = (stalls.clone(), AtomicUsize::new(0));
    let model = Server::start(move |request| {
        match is_stalling.load(SeqCst) && asked.fetch_add(1, SeqCst) > 0 {
            true => Response::new(200, "").then_stall(),
            false => obedient(request),
        }
    });
    let shop = Shop::of(Server::start(billing), model);
    // The first run is enough to pass, so only the interruption keeps it from being written.
    let case = with(asks("hello", json!({"contains": "hello"})), "repeat", 2);
    shop.case(with(case, "min_pass", 1));
    shop.round_trip();
    let good = files_in(&shop.path("recordings"));

    stalls.store(true, SeqCst);
    let mut command = shop.command(&["test", "--record", "--json"]);
    let child = command.stdout(Stdio::piped()).spawn().unwrap();
    wait_until("the second run waits", || shop.traffic()[1] == 4);
    interrupt(&child);
    let report = Output::from(child.wait_with_output().unwrap())
        .exits(1)
        .json();
    assert_has(&report["error"], &["cancelled"]);
    assert_eq!(files_in(&shop.path("recordings")), good);
}

#[test]
fn a_damaged_or_newer_recording_fails_and_does_not_go_live() {
    let shop = Shop::new();
    shop.case(asks(LOOK_UP, json!({"not_contains": "due"})));
    let good = shop.round_trip();
    for (text, message) in [
        (String::new(), "EOF"),
        (good[..good.len() / 2].to_owned(), "line"),
        (format!("<<<<<<< HEAD\n{good}"), "line 1"),
        (
            good.replace("\"continues\": 2", "\"continues\": 9"),
            "`continues`",
        ),
        (
            good.replace("\"status\": 200", "\"state\": 200"),
            ".takes[0][1] is malformed",
        ),
        (
            good.replace("\"version\": 1", "\"version\": 4"),
            "upgrade tm",
        ),
        (r#"{"version": 4, "reels": []}"#.to_owned(), "upgrade tm"),
    ] {
        shop.write("recordings/t/c.json", text);
        assert_has(
            &shop.fails(&[]),
            &["recordings/t/c.json cannot be read", message],
        );
        assert_eq!(shop.traffic(), [1, 2]);
    }
    shop.follow(&shop.fails(&[])).exits(0);
    assert_eq!(shop.recording(), good);
}

#[test]
fn names_that_look_alike_get_files_of_their_own() {
    let shop = Shop::new();
    let long = "long ".repeat(60);
    let names = [
        "a b",
        "A/b",
        "../..",
        "?",
        "請求書",
        &format!("{long}1"),
        &format!("{long}2"),
    ];
    let case = |name: &&str| with(asks(*name, json!({"contains": name})), "name", *name);
    shop.cases(names.iter().map(case).collect());
    shop.passes(&["--record"]);
    assert_eq!(files_in(&shop.path("recordings/t")).len(), names.len());
    assert_eq!(column(&shop.replays()["cases"], "name"), json!(names));
}

#[test]
fn prune_deletes_only_what_belongs_to_no_case() {
    let shop = Shop::new();
    let case = |name| json!({"name": name, "tool": "get", "expect": {"snapshot": true}});
    shop.cases(json!([case("kept"), case("gone")]));
    shop.passes(&["--record", "--update", "--fixtures"]);
    shop.write("recordings/t/README.md", "Ours");
    let mut files = files_in(&shop.path("recordings"));

    shop.write("tests/t.yaml", "cases: [");
    shop.tm(&["test", "--prune"]).exits(2);
    shop.cases(json!([case("kept")]));
    shop.tm(&["test", "kept", "--prune"]).exits(2);
    let pruned = json!(["recordings/t/gone.json", "snapshots/t/gone.json"]);
    assert_eq!(shop.passes(&["--prune"])["pruned"], pruned);
    files.remove("t/gone.json");
    assert_eq!(files_in(&shop.path("recordings")), files);
    shop.replays();
}
