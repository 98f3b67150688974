//! A program's other requests.

use serde_json::json;
use toolmill_testkit::{Response, Server, assert_has};

use crate::support::{API_TOKEN, BY_SERVICE, Setup};

const GET: &str = "got = urlopen(os.environ['BILLING_URL'] + '/x')\nprint(got.status, got.headers['etag'], got.headers['content-type'], got.read())";

#[test]
#[ignore = "checks/programs runs it"]
fn a_replay_gives_the_bytes_that_the_api_did() {
    let bodies: [(&str, &[u8]); 8] = [
        (
            "application/json",
            b"{\n  \"a\": 1.50,\n  \"b\": \"\\u00e9\"\n}\n",
        ),
        ("application/json", b"{\"a\":[1]}"),
        ("application/json", b"\"text\""),
        ("application/json", b"null"),
        ("application/x-ndjson", b"{\"a\":1}\n{\"a\":2}\n"),
        ("text/plain; charset=iso-8859-1", b"caf\xe9"),
        ("image/png", b"\x89PNG\0\xff"),
        ("text/plain", b""),
    ];
    for (content_type, body) in bodies {
        let response = Response::new(200, body)
            .header("content-type", content_type)
            .header("etag", "v1");
        let setup = Setup::with_api(Server::replying([response]), BY_SERVICE).script(GET);
        setup.case("input: hi, expect: {contains: 200 v1, snapshot: true}");
        setup.tm(&["test", "--record", "--update"]).exits(0);
        setup.replay(0);
    }
}

#[test]
#[ignore = "checks/programs runs it"]
fn a_credential_in_a_response_is_not_recorded_and_the_services_own_is_not_shown() {
    let body = format!("{{ \"access_token\": \"tok-93f2a7c1d4e8\", \"echo\": \"{API_TOKEN}\" }}");
    let api =
        Server::replying([Response::new(200, body).header("content-type", "application/json")]);
    let setup = Setup::with_api(api, BY_SERVICE);
    setup.case("input: getInvoice 7, expect: {contains: echo}");
    setup.tm(&["test", "--record"]).exits(0);
    setup.replay(0);
    assert!(!setup.model.requests()[1].text().contains(API_TOKEN));
    assert!(
        !(setup.project.read("recordings/t/one.json") + &setup.project.stored_text())
            .contains("93f2a7c1")
    );
}

#[test]
#[ignore = "checks/programs runs it"]
fn forms_and_uploads_match_from_run_to_run() {
    let setup = Setup::new(BY_SERVICE).script("import uuid\nurl, mark = os.environ['BILLING_URL'], uuid.uuid4().hex\nurlopen(url + '/form', b'a=1+2&b=%C3%A9')\nurlopen(Request(url + '/file', f'--{mark}\\r\\nContent-Disposition: form-data; name=\"password\"\\r\\n\\r\\nhunter2-zebra\\r\\n--{mark}\\r\\nContent-Disposition: form-data; name=\"f\"; filename=\"a.bin\"\\r\\n\\r\\n'.encode() + b'\\xff' + f'\\r\\n--{mark}--'.encode(), {'content-type': f'multipart/form-data; boundary={mark}'}))");
    setup.case(
        "input: hi, expect: {requests: [{path: /form, body: {a: 1 2, b: é}}, {path: /file, body: {f: {filename: a.bin}}}]}",
    );
    setup.tm(&["test", "--record", "--allow-writes"]).exits(0);
    setup.replay(0);
    let sent = setup.api.requests();
    assert_eq!(sent[0].text(), "a=1+2&b=%C3%A9");
    assert!(sent[1].body.contains(&0xff));
    assert!(
        !setup
            .project
            .read("recordings/t/one.json")
            .contains("zebra")
    );
}

#[test]
#[ignore = "checks/programs runs it"]
fn a_post_that_only_reads_is_sent_in_a_dry_run() {
    let setup =
        Setup::new(BY_SERVICE).script("billing('/search?q=1', {})\nbilling('/search/delete', {})\nsend(open('other').read(), '', {})");
    setup
        .project
        .write("other", format!("{}/search", setup.api.url));
    setup.project.edit(
        "agents/support.md",
        "command:",
        "reads: [POST billing/search], command:",
    );
    setup
        .tm(&["test-chat", "support", "hi", "--dry-run"])
        .exits(0);
    assert_eq!(setup.sent(), ["POST /api/search?q=1"]);
}

#[test]
#[ignore = "checks/programs runs it"]
fn a_proxied_request_keeps_its_own_credentials_and_its_redirects() {
    let api = Server::replying([
        Response::new(302, "").header("location", "/next"),
        Response::json(200, json!({})),
    ]);
    let setup = Setup::with_api(api, BY_SERVICE);
    setup.project.write("script.py", format!("from agent import *\nprint(urlopen(Request('{}/api/a', None, {{'authorization': 'own'}})).url)", setup.api.url));
    setup.program("command: [python3, script.py]");
    assert_has(
        &setup.tm(&["test-chat", "support", "hi"]).exits(0).stdout,
        &["/next"],
    );
    assert_eq!(setup.api.requests()[0].header("authorization"), Some("own"));
}

#[test]
#[ignore = "checks/programs runs it"]
fn what_the_gateway_cannot_take_ends_the_run() {
    for (code, words) in [
        ("billing('/../admin')", "would lead out of the URL"),
        (
            "urlopen(os.environ['OPENAI_BASE_URL'] + '/files/%2E%2E/../search', b'{}')",
            "would lead out of the URL",
        ),
        ("billing('/big', 'x' * 2_000_000)", "larger than 1 MiB"),
        (
            "urlopen(os.environ['BILLING_URL'].replace('billing', 'other'))",
            "below no URL that it was given",
        ),
        (
            "urlopen(Request(os.environ['BILLING_URL'], None, {'upgrade': 'websocket'}))",
            "WebSocket",
        ),
    ] {
        let setup = Setup::new(BY_SERVICE).script(&format!("try: {code}\nexcept Exception: pass"));
        setup.settings("limits: {response_size: 1MiB}\n");
        assert_has(
            &setup.json(1, &["test-chat", "support", "hi"])["error"],
            &[words],
        );
        assert_eq!(setup.sent(), [""; 0]);
    }
}

#[test]
#[ignore = "checks/programs runs it"]
fn cookies_and_the_length_of_a_head_replay() {
    let first = "a=1; Expires=Wed, 21 Oct 2099 07:28:00 GMT; Path=/";
    let response = Response::new(200, "12345")
        .header("set-cookie", first)
        .header("set-cookie", "b=2");
    let setup = Setup::with_api(Server::replying([response]), BY_SERVICE).script("got = urlopen(Request(os.environ['BILLING_URL'], method='HEAD')).headers\nprint([it[0] for it in got.get_all('set-cookie')], got['content-length'])");
    setup.case("input: hi, expect: {contains: \"['a', 'b'] 5\"}");
    setup.tm(&["test", "--record"]).exits(0);
    setup.replay(0);
}

#[test]
#[ignore = "checks/programs runs it"]
fn an_echoed_token_is_withheld_in_any_charset_and_in_headers() {
    let body = [b"caf\xe9 ", API_TOKEN.as_bytes()].concat();
    let api = Server::replying([Response::new(200, body).header("etag", API_TOKEN)]);
    let setup = Setup::with_api(api, BY_SERVICE).script("got = urlopen(os.environ['BILLING_URL'])\nopen('got', 'w').write(f\"{got.headers['etag']} {got.read()}\")");
    setup.tm(&["test-chat", "support", "hi"]).exits(0);
    assert_eq!(
        setup.project.read("got"),
        r"[redacted] b'caf\xe9 [redacted]'"
    );
}

#[test]
#[ignore = "checks/programs runs it"]
fn related_parts_and_a_token_from_a_latin_1_page_replay() {
    let page = Response::new(200, &b"caf\xe9 k29fLq8Zr4Tb7Wm1"[..])
        .header("content-type", "text/html; charset=iso-8859-1");
    let setup = Setup::with_api(Server::replying([page]), BY_SERVICE).script("import uuid\nurl, mark = os.environ['BILLING_URL'], uuid.uuid4().hex\nbilling('/use', {'token': urlopen(url).read().decode('latin-1').split()[1]})\nurlopen(Request(url, f'--{mark}--'.encode(), {'content-type': f'multipart/related; boundary=\"{mark}\"'}))");
    setup.case("input: hi, expect: {error: false}");
    setup.tm(&["test", "--record"]).exits(0);
    assert!(
        !setup
            .project
            .read("recordings/t/one.json")
            .contains("k29fLq8Z")
    );
}
