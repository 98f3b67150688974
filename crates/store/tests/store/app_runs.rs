//! The requests that started runs, and their streams.

use std::time::Duration;

use toolmill_store::*;

use crate::database::{Make, change};
use crate::samples::*;

on_both!(
    a_key_belongs_to_one_request_of_its_author_until_that_gives_it_up,
    a_stream_is_read_from_any_event_and_goes_a_while_after_its_run,
);

fn request(id: &str, author: &str, at: i64) -> RunRequest {
    RunRequest {
        run_id: id.to_owned(),
        created_at: second(at),
        author: author.to_owned(),
        fingerprint: "same".to_owned(),
        idempotency_key: Some(AWKWARD.to_owned()),
        ..RunRequest::default()
    }
}

fn a_key_belongs_to_one_request_of_its_author_until_that_gives_it_up(make: Make) {
    change(&make().open(), |store| {
        let id = |found: Option<RunRequest>| found.map(|it| it.run_id).unwrap_or_default();
        for (run, author, at) in [("r1", "web", 1), ("r2", "web", 2), ("r3", "mobile", 3)] {
            store.add_run_request(&request(run, author, at))?;
        }
        assert_eq!(id(store.run_request_by_key("web", AWKWARD)?), "r1");
        assert_eq!(id(store.run_request_like("same")?), "r3");
        assert!(store.cancel_run_request("r1")? && !store.cancel_run_request("r2")?);

        store.update_run_request(&RunRequest {
            idempotency_key: None,
            transcript: Some("said".to_owned()),
            has_ended: true,
            ..request("r1", "web", 1)
        })?;
        store.add_run_request(&request("r2", "web", 2))?;
        assert_eq!(id(store.run_request_by_key("web", AWKWARD)?), "r2");
        let ended = store.run_requests_with("said")?;
        assert!(ended.len() == 1 && ended[0].is_cancelled && !store.cancel_run_request("r1")?);

        store.prune(second(3), 9)?;
        assert!(store.run_request("r2")?.is_none() && store.run_request("r3")?.is_some());
        Ok(())
    });
}

fn a_stream_is_read_from_any_event_and_goes_a_while_after_its_run(make: Make) {
    change(&make().open(), |store| {
        let long_ago = store.as_of(store.now - Duration::from_secs(3600), false);
        for id in ["ended", "silent", "recent"] {
            long_ago.add_to_stream(id, 2, "[1, 2]")?;
        }
        store.add_to_stream("recent", 3, "[3]")?;
        store.take_lease(&lease("silent", "me"))?;
        store.prune_streams()?;
        let count = |id, after| store.stream_after(id, after).unwrap().len();
        assert_eq!([count("ended", 0), count("silent", 0)], [0, 1]);
        assert_eq!([1, 2, 3].map(|after| count("recent", after)), [2, 1, 0]);
        assert!(store.has_streams()?);
        Ok(())
    });
}
