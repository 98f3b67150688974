//! A mistake in `paginate` must not pass a part of a list for the whole.

use serde_json::{Value, json};
use toolmill_testkit::{Response, assert_has};

use crate::support::*;

fn paged(paginate: &str, pages: Value) -> Rig {
    let pages = pages.as_array().unwrap().iter();
    let pages: Vec<_> = pages.map(|it| Response::json(200, it.clone())).collect();
    Rig::replying(pages, &format!("{GET}\npaginate: {{{paginate}}}"))
}

#[test]
fn a_list_that_ends_too_soon_names_the_likely_cause() {
    let pages = json!([{"data": [1], "next": "a", "has_more": true, "n": 3}, {"data": [], "n": 0}]);
    for (paginate, cause) in [
        (
            "style: cursor, next: .next, has_more: .hasMore",
            "`paginate.has_more`",
        ),
        ("style: page, has_more: .hasMore", "`paginate.has_more`"),
        (
            "style: cursor, next: .nextCursor, total: .n",
            "`paginate.next`",
        ),
        ("style: link, total: .n", "`paginate.next`"),
        ("style: page, total: .n", "from 0"),
        ("style: offset, total: .n", "`total` is 3"),
    ] {
        let reply = paged(&format!("items: .data, {paginate}"), pages.clone()).run(0, &[]);
        assert_eq!(reply["result"], json!([1]));
        assert_has(&reply["incomplete"], &[cause]);
    }
}

#[test]
fn a_whole_list_raises_no_doubt() {
    for (paginate, pages) in [
        (
            "style: page, has_more: .more",
            json!([{"data": [1, 2], "more": null}]),
        ),
        (
            "style: page, has_more: .more",
            json!([{"data": [1], "more": true}, {"data": [2]}]),
        ),
        (
            "style: cursor, next: .next, has_more: .more",
            json!([{"data": [1, 2]}]),
        ),
        (
            "style: page, start: 3, total: .n",
            json!([{"data": [1, 2], "n": 6}, {"data": []}]),
        ),
        (
            "style: offset, start: 1, total: .n",
            json!([{"data": [1], "n": 2}, {"data": [2], "n": 2}]),
        ),
    ] {
        let reply = paged(&format!("items: .data, {paginate}"), pages).run(0, &[]);
        assert_eq!(
            (&reply["result"], reply.get("incomplete")),
            (&json!([1, 2]), None),
            "{paginate}"
        );
    }
}

#[test]
fn brackets_after_items_are_named_and_show_has_the_settings() {
    let rig = paged(
        "style: page, items: '.data[]'",
        json!([{"data": [{"id": 1}]}]),
    );
    rig.fails(&[], 1, "api_call", &["Remove the `[]`"]);
    assert_has(
        &rig.project.json(0, &["check"])["problems"],
        &["Remove the `[]`"],
    );
    let shown = rig.project.tm(&["tools", "show", "t"]).exits(0).stdout;
    assert_has(&shown, &["paginate\n", ".data[]", "max_pages"]);
}
