//! A run that is killed at any step and resumed ends as an undisturbed one does.

use std::cell::Cell;

use serde_json::{Value, json};
use toolmill_testkit::proptest::prelude::*;
use toolmill_testkit::proptest::{collection::vec, sample};
use toolmill_testkit::{Text, assert_has, for_all};

use crate::support::{Shop, TOKEN, chat};

const TOOLS: &[&str] = &["read", "write", "put", "stamped", "signed", "delegate"];

#[test]
fn a_resumed_run_repeats_no_write_and_gives_the_same_result() {
    let (resumed, refused) = (Cell::new(0), Cell::new(0));
    let turns = vec(vec(sample::select(TOOLS), 1..3), 1..4);
    for_all(24, (turns, any::<sample::Index>()), |(turns, step)| {
        let mut numbers = 1..;
        let mut numbered = |tool| json!([tool, numbers.next()]);
        let turns = turns
            .into_iter()
            .map(|turn| turn.into_iter().map(&mut numbered).collect::<Value>());
        let plan = turns.collect::<Value>().to_string();
        let calm = Shop::new();
        let expected = calm.project.json(0, &chat(&plan));

        let shop = Shop::new();
        let mut ahead = step.index(calm.server.requests().len()) + 1;
        let (mut running, id) = shop.hang_on(&chat(&plan), move |_| {
            ahead -= 1;
            ahead == 0
        });
        running.kill();
        assert!(!shop.project.stored_text().contains(TOKEN));
        let error = shop.inspect(&id)["error"].text();
        let reply = shop.project.tm(&["resume", &id, "--json"]);

        let mut posts = shop.sent("POST");
        posts.dedup();
        assert_eq!(posts, shop.sent("POST"), "a write was repeated");
        assert!(!shop.project.stored_text().contains(TOKEN));
        let is_unknown = |write: &str| error.contains(&format!("{write}: outcome unknown"));
        if !error.contains("tm resume") {
            assert_has(&error, &["POST", "outcome unknown"]);
            assert_has(&reply.exits(2).json()["error"], &["is unknown"]);
            return refused.set(refused.get() + 1);
        }
        let run = reply.exits(0).json();
        assert_eq!(
            (&run["debugId"], &run["runStatus"]),
            (&json!(id), &json!("success"))
        );
        assert_eq!(
            (&run["answer"], &run["usage"]),
            (&expected["answer"], &expected["usage"])
        );
        assert_eq!(posts, calm.sent("POST"));
        // Only a PUT whose outcome was unknown goes out again.
        let mut puts = shop.sent("PUT");
        puts.dedup_by(|a, b| a == b && is_unknown(&format!("PUT {a}")));
        assert_eq!(puts, calm.sent("PUT"));
        resumed.set(resumed.get() + 1);
    });
    assert!(resumed.get() > refused.get() && refused.get() > 0);
}
