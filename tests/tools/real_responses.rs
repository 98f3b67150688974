//! What real APIs send and need.

use serde_json::json;
use toolmill_testkit::{Response, Server, assert_has};

use crate::support::*;

#[test]
fn brotli_and_zstd_are_decoded_and_an_unknown_encoding_is_an_error() {
    let encoded = |name, bytes: &[u8]| {
        Rig::replying(
            [Response::new(200, bytes).header("content-encoding", name)],
            GET,
        )
    };
    for (name, bytes) in [
        ("br", b"\x0b\x01\x80[7]\x03".as_slice()),
        ("zstd", b"\x28\xb5\x2f\xfd\x20\x03\x19\x00\x00[7]"),
        ("UTF-8", b"[7]"),
        ("aws-chunked", b"[7]"),
    ] {
        assert_eq!(encoded(name, bytes).result(&[]), json!([7]), "{name}");
    }
    for name in ["compress", "gzip, br"] {
        encoded(name, b"\x1f\x9d").fails(
            &[],
            1,
            "api_call",
            &[&format!("Content-Encoding `{name}`")],
        );
    }
}

#[test]
fn a_failure_in_an_unknown_encoding_is_told_by_its_status() {
    let response = Response::new(404, "x").header("content-encoding", "compress");
    Rig::replying([response], GET).fails(&[], 1, "api_call", &["404 Not Found"]);
}

#[test]
fn a_file_is_no_text_under_any_type() {
    for bytes in [b"%PDF-1.7\n".as_slice(), b"\x89PNG\r\n\x1a\n\0\0"] {
        let response = Response::new(200, bytes).header("content-type", "text/html");
        assert_eq!(
            Rig::replying([response], GET).result(&[])["size"],
            bytes.len()
        );
    }
}

#[test]
fn json_lines_have_the_same_limit_on_values_as_json() {
    let response =
        Response::new(200, "0\n".repeat(5 << 20)).header("content-type", "application/x-ndjson");
    Rig::replying([response], GET).fails(&[], 1, "api_call", &["values"]);
}

#[test]
fn a_cookie_that_a_redirect_sets_goes_to_its_own_origin_only() {
    const SESSION: &str = "sid=s3ss10n-0123456789";
    let other = Server::replying([ok()]);
    let away = other.url.clone();
    let api = Server::start(move |request| match request.target.as_str() {
        "/" => redirect(302, "/next")
            .header("set-cookie", &format!("{SESSION}; Path=/; HttpOnly"))
            .header("set-cookie", "admin=1; Path=/admin"),
        "/next" => Response::json(200, json!({"got": request.header("cookie")})),
        _ => redirect(302, &away).header("set-cookie", SESSION),
    });
    let rig = Rig::over(
        api,
        "request: {service: api, path: /, cookies: {lang: en, sid: old}}",
    );
    rig.never_shows(0, &[], &["s3ss10n"]);
    assert_eq!(
        rig.sent(&[]).header("cookie"),
        Some(&*format!("lang=en; {SESSION}"))
    );
    rig.tool("t", "request: {service: api, path: /away}")
        .run(0, &[]);
    assert_eq!(other.requests()[0].header("cookie"), None);
}

#[test]
fn json_lines_are_a_list_however_many_there_are() {
    for content_type in ["application/x-ndjson", "application/jsonl; charset=utf-8"] {
        for (body, list) in [
            ("", json!([])),
            ("{\"a\":1}\n", json!([{"a": 1}])),
            ("{\"a\":1}\r\n\r\n[2]", json!([{"a": 1}, [2]])),
        ] {
            let rig = Rig::replying(
                [Response::new(200, body).header("content-type", content_type)],
                GET,
            );
            assert_eq!(rig.result(&[]), list);
        }
    }
}

#[test]
fn xml_is_read_in_the_encoding_that_it_declares() {
    let xml = b"<?xml version=\"1.0\" encoding=\"windows-1251\"?><a>\xe4\xe0</a>";
    let rig = Rig::replying(
        [Response::new(200, xml.as_slice()).header("content-type", "application/xml")],
        GET,
    );
    assert_has(&rig.result(&[]), &["<a>да</a>"]);
}

#[test]
fn a_value_of_several_segments_keeps_its_slashes_and_cannot_climb() {
    let rig = Rig::new(&format!(
        "{OPEN}request: {{service: api, path: '/v1/{{{{ args.name }}}}:get', path_style: {{name: segments}}}}"
    ));
    assert_eq!(
        rig.sent(&["name=projects/a b/%2F?x"]).target,
        "/v1/projects/a%20b/%252F%3Fx:get"
    );
    for name in ["name=a/../b", "name=../a", "name=a/.", "name=/"] {
        rig.fails(&[name], 2, "api_call", &["a segment of a URL's path"]);
    }
}

#[test]
fn a_form_is_shown_as_it_was_sent() {
    for (style, body, shown) in [
        ("repeat", "n=1", json!({"n": 1})),
        ("comma", "tags=&n=1", json!({"tags": "", "n": 1})),
        ("brackets", "tags=&n=1", json!({"tags": "", "n": 1})),
        (
            "{tags: json}",
            "tags=%5B%5D&n=1",
            json!({"tags": [], "n": 1}),
        ),
    ] {
        let rig = Rig::new(&format!(
            "{OPEN}request: {{service: api, method: POST, form: {{tags: '{{{{ args.tags }}}}', meta: {{}}, n: 1}}, form_style: {style}}}"
        ));
        assert_eq!(
            rig.run(0, &["tags:=[]"])["request"]["body"],
            shown,
            "{style}"
        );
        assert_eq!(rig.api.requests()[0].text(), body, "{style}");
    }
}

#[test]
fn what_looks_like_a_number_is_sent_as_it_is_written() {
    let rig = Rig::new(
        "parameters: {properties: {sha: {type: string}}}
args_fixture: {sha: 12e34567}
request:
  service: api
  method: POST
  query: {ref: 12345e6, a: 1E3, b: .50, sha: '{{ args.sha }}', var: '{{ vars.ref }}'}
  json: {n: 12345e6}",
    )
    .settings("vars: {ref: 54321e6}");
    let sent = rig.sent(&[]);
    assert_eq!(
        sent.target,
        "/?ref=12345e6&a=1E3&b=.50&sha=12e34567&var=54321e6"
    );
    assert_eq!(sent.json()["n"].as_f64(), Some(12345e6));
}

#[test]
fn a_variable_of_several_lines_is_never_sent_in_part() {
    let rig = Rig::new("request: {service: api, method: POST, text: '{{ secrets.PEM }}'}");
    let (known, pem) = (
        rig.project.read(".env"),
        "-----BEGIN KEY-----\nTUlJQg\nQUJD==\n-----END KEY-----",
    );
    rig.project.write(".env", format!("PEM={pem}\n{known}"));
    assert_eq!(rig.sent(&[]).text(), pem);
    rig.project
        .write(".env", format!("PEM=TUlJQg\nQUJD/x+\n{known}"));
    rig.fails(&[], 2, "placeholders", &[".env:2", "double quotes"]);
}
