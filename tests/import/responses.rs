//! What import makes of an operation's responses, and of paths with several segments.

use serde_json::{Value, json};
use toolmill_testkit::{Response, Server, assert_fits, assert_has};

use crate::support::*;

fn listing(parameter: &str, response: &str) -> String {
    document(&format!(
        "paths:\n  /x:\n    get: {{operationId: op, parameters: [{{in: query, {parameter}}}], responses: {{'200': {{{response}}}}}}}"
    ))
}

fn with_fields(fields: &str) -> String {
    format!("content: {{application/json: {{schema: {{properties: {{{fields}}}}}}}}}")
}

const DATA: &str = "data: {type: array, items: {properties: {id: {type: string}}}}";
const LIST: &str = "content: {application/json: {schema: {type: array}}}";

#[test]
fn paging_is_written_where_the_document_shows_it() {
    let page = "name: page, schema: {type: integer}";
    for (parameter, response, expected) in [
        (
            page,
            format!("headers: {{Link: {{}}}}, {LIST}"),
            json!({"style": "link"}),
        ),
        (
            page,
            LIST.to_owned(),
            json!({"style": "page", "param": "page"}),
        ),
        (
            "name: page, schema: {type: integer, default: 0}",
            LIST.to_owned(),
            json!({"style": "page", "param": "page", "start": 0}),
        ),
        (
            "name: offset, schema: {type: integer}",
            with_fields(&format!("{DATA}, total_count: {{type: integer}}")),
            json!({"style": "offset", "items": ".data", "param": "offset", "total": ".total_count"}),
        ),
        (
            "name: cursor",
            with_fields(&format!(
                "{DATA}, meta: {{properties: {{next_cursor: {{type: string}}}}}}"
            )),
            json!({"style": "cursor", "items": ".data", "next": ".meta.next_cursor", "param": "cursor"}),
        ),
        (
            "name: starting_after",
            with_fields(&format!("{DATA}, has_more: {{type: boolean}}")),
            json!({"style": "cursor", "items": ".data", "next": ".data[-1].id", "param": "starting_after", "has_more": ".has_more"}),
        ),
        (
            "name: q",
            with_fields(&format!("{DATA}, '@odata.nextLink': {{type: string}}")),
            json!({"style": "link", "items": ".data", "next": ".\"@odata.nextLink\""}),
        ),
        (
            "name: page, schema: {type: string}",
            with_fields(&format!("{DATA}, next_page: {{type: string}}")),
            json!({"style": "cursor", "items": ".data", "next": ".next_page", "param": "page"}),
        ),
        (
            page,
            with_fields("invoices: {type: array}, pagination: {type: object}"),
            json!({"style": "page", "items": ".invoices", "param": "page"}),
        ),
        ("name: cursor", with_fields(DATA), Value::Null),
        (
            page,
            with_fields("title: {type: string}, tags: {type: array}"),
            Value::Null,
        ),
        (
            "name: offset, schema: {type: integer}",
            LIST.to_owned(),
            Value::Null,
        ),
        (
            "name: page, schema: {type: integer, minimum: 0}",
            LIST.to_owned(),
            Value::Null,
        ),
        (
            page,
            with_fields(&format!("{DATA}, id: {{type: string}}")),
            Value::Null,
        ),
        (
            page,
            with_fields("cats: {type: array}, dogs: {type: array}"),
            Value::Null,
        ),
    ] {
        assert_eq!(
            Rig::imported(&listing(parameter, &response)).tool("op")["paginate"],
            expected,
            "{response}"
        );
    }
}

#[test]
fn an_imported_list_fetches_all_its_pages() {
    let mut rig = Rig::new(&listing(
        "name: pageToken",
        &with_fields(&format!("{DATA}, nextPageToken: {{type: string}}")),
    ));
    let pages = [
        json!({"data": [1], "nextPageToken": "p2"}),
        json!({"data": [2]}),
    ];
    rig.api = Server::replying(pages.map(|page| Response::json(200, page)));
    rig.import(&[]);
    assert_eq!(rig.call(0, "op", json!({}))["result"], json!([1, 2]));
    assert_eq!(rig.api.requests()[1].target, "/x?pageToken=p2");
}

#[test]
fn an_imported_list_stops_at_the_limit_that_the_call_asks_for() {
    let mut rig = Rig::new(&listing(
        "name: starting_after}, {in: query, name: ending_before}, {in: query, name: limit, schema: {type: integer}",
        &with_fields(&format!("{DATA}, has_more: {{type: boolean}}")),
    ));
    rig.api = Server::start(|request| {
        let is_first = !request.target.contains("starting_after");
        let id = if is_first { "a" } else { "b" };
        Response::json(200, json!({"data": [{"id": id}], "has_more": is_first}))
    });
    rig.import(&[]);
    assert!(!rig.tool("op").to_string().contains("ending_before"));
    let first = rig.call(0, "op", json!({"limit": 1}));
    assert_eq!(
        (&first["result"], rig.api.requests().len()),
        (&json!([{"id": "a"}]), 1)
    );
    assert_has(&first["incomplete"], &["asked for no more"]);
    for args in [json!({}), json!({"limit": 2})] {
        let all = rig.call(0, "op", args);
        assert_eq!(
            json!([all["result"], all["incomplete"]]),
            json!([[{"id": "a"}, {"id": "b"}], null])
        );
    }
}

#[test]
fn a_dry_run_gives_a_record_that_fits_its_schema_and_echoes_the_arguments() {
    let record = json!({
        "type": "object",
        "required": ["title", "state", "created", "author", "labels", "code"],
        "properties": {
            "id": {"type": "integer", "readOnly": true},
            "title": {"type": "string", "example": "Found a bug"},
            "state": {"type": "string", "enum": ["canceled", "open", "closed"], "example": "OPEN"},
            "note": {"type": "string"},
            "code": {"type": "string", "pattern": "^(AC|SM)[0-9a-f]{4}\\.\\d+$"},
            "created": {"type": "string", "format": "date-time"},
            "author": {"type": "object", "required": ["login"], "properties": {"login": {"type": "string", "minLength": 9}}},
            "labels": {"type": "array", "items": {"type": "object"}},
        },
    });
    let request = json!({"required": ["title"], "properties": {
        "title": {"type": "string"}, "state": {"type": "string"}, "note": {"type": "string"},
        "labels": {"type": "array", "items": {"type": "string"}},
    }});
    let wrapped =
        json!({"type": "object", "properties": {"ok": {"type": "boolean"}, "issue": record}});
    for (schema, pointer) in [(&record, ""), (&wrapped, "/issue")] {
        let rig = Rig::imported(&operation(&format!(
            "requestBody: {{content: {{application/json: {{schema: {request}}}}}}}, responses: {{'201': {{content: {{application/json: {{schema: {schema}}}}}}}}}"
        )));
        let dry_run = |args: Value| {
            let run = rig.project.json(
                0,
                &[
                    "test-tool",
                    "shop_op",
                    "--dry-run",
                    "--args",
                    &args.to_string(),
                ],
            );
            assert_fits(&run["result"], schema, "the stub");
            let issue = run["result"].pointer(pointer).unwrap();
            json!([issue["id"], issue["title"], issue["state"], issue["note"]])
        };
        assert_eq!(
            dry_run(json!({"title": "Mine", "labels": ["a"]})),
            json!([1, "Mine", "open", null])
        );
        assert_eq!(
            dry_run(json!({"title": "", "state": "closed", "note": "n"})),
            json!([1, "", "closed", "n"])
        );
    }
}

#[test]
fn a_stub_has_the_id_that_ends_the_path_and_no_error() {
    let fields = with_fields("id: {type: string}, error: {type: boolean, example: true}");
    let rig = Rig::imported(&document(&format!(
        "paths:\n  /x/{{customer}}:\n    post: {{operationId: op, responses: {{'200': {{{fields}}}}}}}"
    )));
    let run = rig
        .project
        .json(0, &["test-tool", "shop_op", "--dry-run", "customer=c7"]);
    assert_eq!(run["result"], json!({"id": "c7", "error": false}));
}

#[test]
fn slashes_are_kept_where_the_document_says_that_a_value_has_them() {
    for (variable, keys, target) in [
        ("name", "x-multi-segment: true", "/v1/p/a%20b"),
        (
            "name",
            "schema: {type: string, pattern: '^p/[^/]+$'}",
            "/v1/p/a%20b",
        ),
        ("+name", "", "/v1/p/a%20b"),
        ("name=p/*", "", "/v1/p/a%20b"),
        (
            "name",
            "schema: {type: string, pattern: '^[a-z/ ]+$'}",
            "/v1/p%2Fa%20b",
        ),
        ("name", "", "/v1/p%2Fa%20b"),
    ] {
        let rig = Rig::imported(&document(&format!(
            "paths:\n  /v1/{{{variable}}}:\n    get: {{operationId: op, parameters: [{{name: name, in: path, {keys}}}]}}"
        )));
        assert_eq!(
            rig.sent("op", json!({"name": "p/a b"})).target,
            target,
            "{variable} {keys}"
        );
    }
}

#[test]
fn only_and_tag_take_lists() {
    let text = document(
        "paths:\n  /x:\n    get: {operationId: a, tags: [one]}\n    put: {operationId: b, tags: [two]}\n    post: {operationId: c, tags: ['x, y']}",
    );
    for (flags, added) in [
        (["--only", "a,b"], json!(["shop_a", "shop_b"])),
        (["--tag", "one, two"], json!(["shop_a", "shop_b"])),
        (["--tag", "x, y"], json!(["shop_c"])),
    ] {
        assert_eq!(Rig::new(&text).import(&flags)["added"], added);
    }
}
