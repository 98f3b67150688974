//! The server reads back what the caller gave.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};
use toolmill_testkit::proptest::collection::vec;
use toolmill_testkit::proptest::prelude::*;
use toolmill_testkit::{Text, awkward, for_all};

use super::Caller;
use crate::support::{OPEN, Rig};

fn caller(request: &str) -> Caller {
    let tool = format!("{OPEN}request: {{service: api, method: POST, {request}}}");
    Caller::of(Rig::new(&tool))
}

fn decoded(text: &str) -> String {
    percent_decode_str(text).decode_utf8().unwrap().into_owned()
}

fn pairs(query: &str) -> Vec<(String, String)> {
    let pairs = url::form_urlencoded::parse(query.as_bytes());
    pairs.into_owned().collect()
}

#[test]
fn a_value_in_a_url_is_one_segment_or_one_query_value() {
    let caller = caller("path: '/a/{{ args.id }}/b?q={{ args.id }}&last=1'");
    for_all(80, awkward::scalar(), |id| {
        let (args, id) = (json!({"id": id}), id.text());
        if ["", ".", ".."].contains(&id.as_str()) {
            let (reply, request) = caller.call(args);
            return assert!(reply["stage"] == "api_call" && request.is_none());
        }
        let target = caller.sent(args).target;
        let (path, query) = target.split_once('?').unwrap();
        let segments: Vec<_> = path.split('/').map(decoded).collect();
        assert_eq!(segments, ["", "a", &id, "b"]);
        assert_eq!(json!(pairs(query)), json!([["q", id], ["last", "1"]]));
    });
}

#[test]
fn a_query_and_a_form_hold_the_given_fields_and_no_others() {
    let caller = caller("path: /, query: '{{ args.fields }}', form: '{{ args.fields }}'");
    let field = prop_oneof![
        4 => awkward::scalar(),
        2 => vec(awkward::scalar(), 0..3).prop_map_into(),
        1 => Just(Value::Null),
    ];
    for_all(60, awkward::object_of(field), |fields| {
        let mut expected = Vec::new();
        for (key, value) in fields.iter().filter(|(_, it)| !it.is_null()) {
            let items = value.as_array().cloned().unwrap_or(vec![value.clone()]);
            expected.extend(items.iter().map(|item| (key.clone(), item.text())));
        }
        let request = caller.sent(json!({"fields": fields}));
        let (_, query) = request.target.split_once('?').unwrap_or_default();
        assert_eq!(pairs(query), expected);
        assert_eq!(pairs(&request.text()), expected);
    });
}

#[test]
fn a_list_in_any_style_keeps_its_items_apart() {
    let caller = caller(
        "path: '/{{ args.ids }}', path_style: {ids: matrix*}, query_style: {c: comma, b: brackets, j: json},
         query: {c: '{{ args.ids }}', j: '{{ args.ids }}', b: '{{ args.ids }}'}",
    );
    for_all(40, vec(awkward::scalar(), 1..4), |ids| {
        let texts: Vec<_> = ids.iter().map(Text::text).collect();
        let target = caller.sent(json!({"ids": ids})).target;
        let (path, query) = target.split_once("?c=").unwrap();
        let (joined, others) = query.split_once('&').unwrap();
        assert_eq!(
            Vec::from_iter(path.split(";ids=").skip(1).map(decoded)),
            texts
        );
        assert_eq!(Vec::from_iter(joined.split(',').map(decoded)), texts);
        let mut expected = vec![("j".to_owned(), json!(ids).to_string())];
        expected.extend(texts.into_iter().map(|text| ("b[]".to_owned(), text)));
        assert_eq!(pairs(others), expected);
    });
}

#[test]
fn a_json_body_has_the_templates_shape_and_the_exact_values() {
    let caller = caller(
        "path: /, json: {whole: '{{ args.any }}', inner: [{text: '<{{ args.text }}>'}], gone: '{{ args.absent }}'}",
    );
    for_all(80, (awkward::json(), awkward::text()), |(any, text)| {
        let expected = json!({"whole": any, "inner": [{"text": format!("<{text}>")}]});
        let request = caller.sent(json!({"any": any, "text": text}));
        assert_eq!(request.text(), expected.to_string());
    });
}

#[test]
fn a_header_or_a_cookie_arrives_as_one_or_nothing_is_sent() {
    let caller = caller(
        "path: /, headers: {X-Note: '<{{ args.note }}>'}, cookies: {a: '{{ args.cookie }}', b: '1'}",
    );
    // A cookie's own `%` is sent as it is, so it could not be told from an escape.
    let cookies = awkward::text().prop_map(|it| it.replace('%', ""));
    for_all(60, (awkward::text(), cookies), |(note, cookie)| {
        let args = json!({"note": note, "cookie": cookie});
        if note.contains(|c: char| c.is_ascii_control() && c != '\t') {
            let (reply, request) = caller.call(args);
            return assert!(reply["stage"] == "api_call" && request.is_none());
        }
        let request = caller.sent(args);
        assert_eq!(request.header("x-note").unwrap(), format!("<{note}>"));
        let cookies = request.header("cookie").unwrap().split(';').map(decoded);
        assert_eq!(Vec::from_iter(cookies), [&format!("a={cookie}"), " b=1"]);
    });
}

#[test]
fn each_part_of_a_multipart_body_keeps_its_bytes() {
    let caller = caller(
        "path: /, multipart: {note: '{{ args.note }}', file: {filename: '{{ args.name }}', base64: '{{ args.bytes }}'}}",
    );
    let values = (awkward::text(), awkward::text(), vec(any::<u8>(), 0..40));
    for_all(40, values, |(note, name, bytes)| {
        let request =
            caller.sent(json!({"note": note, "name": name, "bytes": STANDARD.encode(&bytes)}));
        let content_type = request.header("content-type").unwrap();
        let (_, boundary) = content_type.split_once("boundary=").unwrap();
        // One character for each byte, so that text methods can split it.
        let widened = |bytes: &[u8]| String::from_iter(bytes.iter().copied().map(char::from));
        let body = format!("\r\n{}", widened(&request.body));
        let parts: Vec<_> = body.split(&format!("\r\n--{boundary}")).collect();
        let ["", first, second, "--\r\n"] = parts[..] else {
            panic!("{parts:?}");
        };
        let (_, content) = first.split_once("\r\n\r\n").unwrap();
        assert_eq!(content, widened(note.as_bytes()));
        let (head, content) = second.split_once("\r\n\r\n").unwrap();
        assert_eq!(content, widened(&bytes));
        // No file name adds a line, or ends its quotes early.
        let count = |c| head.matches(c).count();
        assert_eq!([count('\r'), count('\n'), count('"')], [2, 2, 4], "{head}");
    });
}
