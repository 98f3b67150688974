use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::json;
use toolmill_testkit::{Response, assert_has};

use crate::support::*;

fn typed(status: u16, content_type: &str, body: &[u8]) -> Response {
    Response::new(status, body).header("content-type", content_type)
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn gzipped(status: u16, compressed: &[u8]) -> Response {
    typed(status, "application/json", compressed).header("content-encoding", "gzip")
}

#[test]
fn a_body_is_decoded_as_declared() {
    const JSON: &str = "application/json";
    let binary = json!({"contentType": "image/png", "size": 3, "base64": "iQD/"});
    for (response, expected) in [
        (typed(201, JSON, b"{\"a\": null}"), json!({"a": null})),
        (typed(204, JSON, b""), json!(null)),
        (typed(200, JSON, b"\xef\xbb\xbf[1]"), json!([1])),
        (
            typed(200, "application/json; charset=ISO-8859-15", b"\"\xa4\""),
            json!("€"),
        ),
        (typed(200, "application/problem+json", b"7"), json!(7)),
        (typed(200, JSON, b"{oops"), json!("{oops")),
        (typed(200, "text/html", b"{\"a\": 1}"), json!({"a": 1})),
        (typed(200, "text/plain", b"007"), json!("007")),
        (typed(200, "text/csv", b"caf\xe9"), json!("café")),
        (
            typed(200, "text/plain", b"{{ secrets.KEY }}"),
            json!("{{ secrets.KEY }}"),
        ),
        (Response::new(200, "plain"), json!("plain")),
        (typed(200, "image/png", &[0x89, 0, 0xff]), binary),
        (gzipped(200, &gzip(b"[1]")), json!([1])),
        (gzipped(204, b""), json!(null)),
    ] {
        assert_eq!(Rig::replying([response], GET).result(&[]), expected);
    }
}

#[test]
fn another_status_fails_with_what_the_api_said() {
    let conflict = Response::json(409, json!({"error": "exists"}));
    let rig = Rig::replying([conflict], GET);
    let reply = rig.fails(&[], 1, "api_call", &["GET", "409 Conflict", "exists"]);
    assert_eq!(reply["response"]["body"], json!({"error": "exists"}));
    assert_eq!(reply["result"], json!(null));

    let rig = rig.tool(
        "t",
        "request: {service: api, ok_status: [409]}\nmapping: $status",
    );
    assert_eq!(rig.result(&[]), 409);
}

#[test]
fn mapping_gives_one_value_none_or_several() {
    for (filter, expected) in [
        (".[0]", json!(1)),
        ("empty", json!(null)),
        (".[]", json!([1, 2])),
        ("[1/0, 5.5 % 2]", json!([null, 1.5])),
    ] {
        let tool = format!("{GET}\nmapping: '{filter}'");
        assert_eq!(
            Rig::replying([Response::json(200, json!([1, 2]))], &tool).result(&[]),
            expected
        );
    }
}

#[test]
fn a_failed_mapping_says_that_the_request_succeeded() {
    let rig = Rig::new(&format!("{GET}\nmapping: .ok[]"));
    let reply = rig.fails(
        &[],
        1,
        "mapping",
        &["tools/t.yaml", "request itself succeeded"],
    );
    assert_eq!(reply["response"]["status"], 200);
}

#[test]
fn a_response_is_bounded_after_decompression() {
    let bomb = gzip(&vec![b' '; 33 << 20]);
    assert!(bomb.len() < 1 << 20);
    let rig = Rig::replying([gzipped(200, &bomb)], GET);
    rig.fails(&[], 1, "api_call", &["32 MiB", "limits.response_size"]);

    let sized = |size| Response::new(200, "x".repeat(size));
    let rig =
        Rig::replying([sized(1024), sized(1025)], GET).settings("limits: {response_size: 1KiB}");
    assert_eq!(rig.result(&[]), "x".repeat(1024));
    rig.fails(&[], 1, "api_call", &["1 KiB"]);
}

#[test]
fn damaged_gzip_is_an_error() {
    let whole = gzip(b"[1, 2, 3, 4, 5, 6, 7, 8, 9]");
    for damaged in [&whole[..whole.len() / 2], b"not gzip at all"] {
        Rig::replying([gzipped(200, damaged)], GET).fails(&[], 1, "api_call", &["broke off"]);
    }
}

#[test]
fn deep_json_is_stored_and_deeper_json_is_text() {
    for (depth, is_parsed) in [(127, true), (100_000, false)] {
        let body = "[".repeat(depth) + &"]".repeat(depth);
        let response = typed(200, "application/json", body.as_bytes());
        let rig = Rig::replying([response], &format!("{GET}\npostprocess: return result"));
        let view = rig.view(&[]).exits(0).stdout;
        assert_eq!(view.contains("kept as text"), !is_parsed);
        let id = view.split_whitespace().last().unwrap();
        assert_has(
            &rig.project.tm(&["inspect", id]).exits(0).stdout,
            &["200 OK"],
        );
    }
}
