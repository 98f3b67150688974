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

#[test]
fn a_misspelt_next_is_noticed_without_a_total() {
    for page in [
        json!({"data": [1], "next_cursor": "abc"}),
        json!({"data": [1], "meta": {"after": "abc"}}),
        json!({"data": [1], "has_more": true}),
    ] {
        let rig = paged(
            "style: cursor, items: .data, next: .nxt_cursor",
            json!([page]),
        );
        assert_has(
            &rig.run(0, &[])["incomplete"],
            &["there is more", "`paginate.next`"],
        );
    }
    let last = json!([{"data": [1], "prev_cursor": "abc", "next_sync_token": "def"}]);
    let reply = paged("style: cursor, items: .data, next: .next_cursor", last).run(0, &[]);
    assert_eq!(reply["incomplete"], Value::Null);
}

#[test]
fn a_later_page_that_complains_is_not_the_end_of_the_list() {
    let with_second = |second: Value| {
        paged(
            "style: cursor, items: .data, next: .next",
            json!([{"data": [1], "next": "a"}, second]),
        )
    };
    let refused = with_second(json!({"ok": false, "error": "ratelimited"}));
    refused.fails(&[], 1, "api_call", &["Page 2 failed", "ratelimited"]);
    let reply = with_second(json!({"message": "Slow down"})).run(0, &[]);
    assert_has(&reply["incomplete"], &["no list on page 2"]);
}

#[test]
fn one_page_of_a_tool_without_paginate_is_marked() {
    let linked = Response::json(200, json!([1, 2])).header("link", "</?page=2>; rel=\"next\"");
    let counted = Response::json(200, json!({"data": [1, 2], "total_count": 75}));
    let flagged = Response::json(200, json!({"data": [1, 2], "has_more": true}));
    for response in [linked, counted, flagged] {
        let tool = format!("{GET}\nmapping: '.data? // .'");
        let rig = Rig::replying([response], &tool);
        assert_has(
            &rig.run(0, &[])["incomplete"],
            &["this is one page", "`paginate`"],
        );
        let rig = rig.tool("t", &format!("{tool}\npaginate: {{style: none}}"));
        assert_eq!(rig.run(0, &[])["incomplete"], Value::Null);
    }
}

#[test]
fn a_result_that_shows_its_cursor_needs_no_notice_and_nor_does_a_record() {
    for (body, mapping) in [
        (
            json!({"data": [1], "next_page_token": "abcd"}),
            "{data, cursor: .next_page_token}",
        ),
        (
            json!({"id": 1, "items": [1], "total": 90, "limit": 500, "next": "x"}),
            ".items",
        ),
    ] {
        let rig = Rig::replying(
            [Response::json(200, body)],
            &format!("{GET}\nmapping: '{mapping}'"),
        );
        assert_eq!(rig.run(0, &[])["incomplete"], Value::Null);
    }
}

#[test]
fn page_numbers_and_vendors_spellings_say_that_there_is_more() {
    for (sign, has_more) in [
        (json!({"page": 1, "total_pages": 5}), true),
        (json!({"meta": {"current_page": 1, "last_page": 4}}), true),
        (json!({"LastEvaluatedKey": {"id": {"S": "a"}}}), true),
        (json!({"offset": "itr123/rec456"}), true),
        (json!({"hits": {"total": {"value": 99}, "hits": [1]}}), true),
        (
            json!({"link": [{"relation": "next", "url": "/more"}]}),
            true,
        ),
        (json!({"page": 5, "total_pages": 5}), false),
        (json!({"page": 0, "total_pages": 1}), false),
    ] {
        let mut body = sign.clone();
        body["data"] = json!([1]);
        let rig = Rig::replying(
            [Response::json(200, body)],
            &format!("{GET}\nmapping: .data"),
        );
        assert_eq!(
            rig.run(0, &[]).get("incomplete").is_some(),
            has_more,
            "{sign}"
        );
    }
}
