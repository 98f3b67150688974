use serde_json::json;
use toolmill_testkit::{Response, assert_has};

use crate::support::*;

const AWKWARD: &str = "say \"hi\" & a=b+c\n\\ 100% é {{ secrets.KEY }}";

fn request(fields: &str) -> Rig {
    Rig::new(&format!("{OPEN}request: {{service: api, {fields}}}"))
}

#[test]
fn the_stages_run_in_order() {
    let rig = Rig::replying(
        [Response::json(201, json!({"ok": true, "sent_at": "noon"})).header("X-Id", "7")],
        r#"
parameters:
  properties: {id: {type: string}, to: {type: string}, copies: {type: integer, default: 1}}
  required: [id]
args_fixture: {id: inv-1}
preprocess: "return {...args, id: args.id.toUpperCase()}"
request:
  service: api
  method: POST
  path: /invoices/{{ args.id }}/send
  query: {lang: "{{ vars.region }}"}
  json: {to: "{{ args.to }}", copies: "{{ args.copies }}"}
mapping: "{sent: .ok, status: $status, of: $args.id}"
postprocess: "return {...result, invoice: args.id}"
handler: {file: handlers/audit.js}"#,
    )
    .settings("vars: {region: eu}");
    let code = "return {...result, at: response.body.sent_at, id: response.headers['x-id']};";
    rig.project.write("handlers/audit.js", code);

    let expected = json!({
        "status": "success", "tool": "t", "dryRun": false, "args": {"id": "inv-1", "copies": 1},
        "request": {
            "method": "POST", "url": format!("{}/invoices/INV-1/send?lang=eu", rig.api.url),
            "headers": {"Content-Type": "application/json"}, "body": {"copies": 1},
        },
        "response": {"status": 201, "body": {"ok": true, "sent_at": "noon"}, "stubbed": false},
        "result": {"sent": true, "status": 201, "of": "INV-1", "invoice": "INV-1", "at": "noon", "id": "7"},
    });
    assert_eq!(rig.run(0, &[]), expected);
    let verbose = rig.run(0, &["--verbose"]);
    let stages = verbose["stages"].as_array().unwrap().iter();
    let names: Vec<_> = stages.map(|it| it["stage"].as_str().unwrap()).collect();
    assert_eq!(
        names.join(" "),
        "arguments placeholders preprocess api_call mapping postprocess handler"
    );
}

#[test]
fn a_value_is_one_path_segment() {
    let rig = request("path: '/files/{{ args.v }}/x'");
    for (value, segment) in [
        ("Q1/plan #2", "Q1%2Fplan%20%232"),
        ("../admin", "..%2Fadmin"),
        ("%2e%2e", "%252e%252e"),
        ("a?b=c", "a%3Fb%3Dc"),
        ("a\\é", "a%5C%C3%A9"),
    ] {
        assert_eq!(
            rig.sent(&[&format!("v={value}")]).target,
            format!("/files/{segment}/x")
        );
    }
    for given in ["v=.", "v=..", "v=", "v:=[]", "v:=[\"..\"]"] {
        rig.fails(&[given], 2, "api_call", &["args.v", "segment"]);
    }
    assert_eq!(rig.seen().len(), 5);
}

#[test]
fn a_path_joins_its_base_url_with_one_slash() {
    for (base, path, target) in [
        ("/v1", "/a", "/v1/a"),
        ("/v1/", "/a/", "/v1/a/"),
        ("/v1", "a", "/v1/a"),
        ("/v1", "", "/v1"),
        ("/v1?v=2", "/a?b=1", "/v1/a?b=1&v=2"),
    ] {
        let rig = request(&format!("path: '{path}'"));
        let url = format!("{}{base}", rig.api.url);
        assert_eq!(rig.variable("URL", &url).sent(&[]).target, target);
    }
}

#[test]
fn a_value_is_one_query_value() {
    let rig = request("path: /, query: {q: '{{ args.v }}', fixed: 1}");
    for (given, query) in [
        ("v=a&b=c #+é", "q=a%26b%3Dc%20%23%2B%C3%A9&fixed=1"),
        ("v:=[1,\"a b\"]", "q=1&q=a%20b&fixed=1"),
        ("v:=[]", "fixed=1"),
        ("v:={\"k\":true}", "q%5Bk%5D=true&fixed=1"),
    ] {
        assert_eq!(rig.sent(&[given]).target, format!("/?{query}"));
    }
    assert_eq!(
        request("path: '/?q={{ args.v }}'").sent(&["v=a&b"]).target,
        "/?q=a%26b"
    );
    let joined = request(r#"path: /, query: {q: "{{ args.v | join('|') }}"}"#);
    assert_eq!(joined.sent(&["v:=[1,2]"]).target, "/?q=1%7C2");
}

#[test]
fn a_value_is_one_header() {
    let rig = request("path: /, headers: {X-V: 'is {{ args.v }}', x-region: own}")
        .service("headers: {X-Region: eu, X-Team: core}");
    let sent = rig.sent(&["v=a: b"]);
    let headers = ["x-v", "x-region", "x-team"].map(|name| sent.header(name).unwrap());
    assert_eq!(headers, ["is a: b", "own", "core"]);
    rig.fails(
        &["v=a\r\nX-Admin: 1"],
        2,
        "api_call",
        &["X-V", "line break"],
    );
    assert_eq!(rig.seen().len(), 1);
}

#[test]
fn a_json_body_keeps_its_shape_and_types() {
    let rig = request(
        "method: PUT, json: {a: {b: ['{{ args.v }}', '<{{ args.v }}>']}, n: '{{ args.n }}', s: 'n={{ args.n }}', gone: '{{ args.gone }}', nil: null, raw: '{% x %} $HOME {a}'}",
    );
    let sent = rig.sent(&[&format!("v={AWKWARD}"), "n:=[1.5,true]"]);
    let expected = json!({
        "a": {"b": [AWKWARD, format!("<{AWKWARD}>")]}, "n": [1.5, true], "s": "n=[1.5,true]",
        "nil": null, "raw": "{% x %} $HOME {a}",
    });
    assert_eq!(sent.json(), expected);
    assert_eq!(sent.header("content-type"), Some("application/json"));
}

#[test]
fn an_absent_argument_inside_longer_text_is_an_error() {
    for fields in [
        "path: '/a/{{ args.v }}'",
        "query: {q: 'a {{ args.v }}'}",
        "method: POST, json: ['a {{ args.v }}']",
    ] {
        let rig = request(fields);
        rig.fails(&[], 2, "api_call", &["Pass the argument `v`"]);
        assert_eq!(rig.seen(), [""; 0]);
    }
}

#[test]
fn forms_and_text_are_encoded_as_declared() {
    for (fields, content_type, body) in [
        (
            "form: {a: '{{ args.v }}', b: [1, 2], c: '{{ args.gone }}'}",
            Some("application/x-www-form-urlencoded"),
            "a=x%26%20%22y%22%0A&b=1&b=2",
        ),
        (
            "text: '<{{ args.v }}>'",
            Some("text/plain; charset=utf-8"),
            "<x& \"y\"\n>",
        ),
        (
            "text: a, headers: {content-type: text/csv}",
            Some("text/csv"),
            "a",
        ),
        ("path: /", None, ""),
    ] {
        let sent = request(&format!("method: POST, {fields}")).sent(&["v=x& \"y\"\n"]);
        assert_eq!(
            (sent.header("content-type"), &*sent.text()),
            (content_type, body)
        );
        assert_eq!(
            sent.header("content-length"),
            Some(&*body.len().to_string())
        );
    }
}

#[test]
fn multipart_carries_text_and_bytes() {
    let rig = request(
        "method: POST, multipart: {note: '{{ args.v }}', gone: '{{ args.gone }}', csv: {filename: '{{ args.v }}', content_type: text/csv, text: 'a,b'}, image: {filename: i.png, base64: '{{ args.image }}'}}",
    );
    let sent = rig.sent(&["v=a\"\r\nb", "image=iQD/"]);
    let content_type = sent.header("content-type").unwrap();
    let boundary = content_type
        .strip_prefix("multipart/form-data; boundary=")
        .unwrap();
    let start = format!("--{boundary}\r\nContent-Disposition: form-data; name=");
    let text = format!(
        "{start}\"note\"\r\n\r\na\"\r\nb\r\n\
         {start}\"csv\"; filename=\"a%22%0D%0Ab\"\r\nContent-Type: text/csv\r\n\r\na,b\r\n\
         {start}\"image\"; filename=\"i.png\"\r\nContent-Type: application/octet-stream\r\n\r\n"
    );
    let end = format!("\r\n--{boundary}--\r\n");
    assert_eq!(
        sent.body,
        [text.as_bytes(), &[0x89, 0, 0xff], end.as_bytes()].concat()
    );
    rig.fails(
        &["v=a", "image=!"],
        2,
        "api_call",
        &["`image`", "not base64"],
    );
}

#[test]
fn placeholders_are_expressions_over_five_roots() {
    let rig = request(
        r#"method: POST, json: ["{{ args.n + 1 }}", "{{ vars.a.b }}", "{{ env.PLAIN }}", "{{ secrets.KEY }}", "{{ user.id }}",
    "{{ env.UNSET | default('d') }}", "{{ 'a:b' | b64encode }}", "{{ 'y' if args.n == 1 else 'n' }}", "{{ '{{' }}"]"#,
    )
    .settings("vars: {a: {b: 2}}")
    .variable("PLAIN", "p");
    let sent = rig.sent(&["n:=1", "--user", "42"]);
    assert_eq!(
        sent.json(),
        json!([2, 2, "p", KEY, "42", "d", "YTpi", "y", "{{"])
    );
    assert_eq!(rig.sent(&["n:=1"]).json()[4], json!(null));
}

#[test]
fn missing_variables_are_all_named_before_any_hook() {
    let rig = Rig::new(
        r#"
preprocess: "await ctx.fetch('/early')"
request: {service: api, query: {a: "{{ env.FIRST }}", b: "{{ vars.regoin }}"}}"#,
    )
    .settings("    auth: {bearer: '{{ secrets.SECOND }}'}\nvars: {region: eu}");
    let reply = rig.fails(&[], 2, "placeholders", &["FIRST", "SECOND", ".env"]);
    assert_has(&reply["error"], &["Did you mean `region`?"]);
    assert_eq!(rig.seen(), [""; 0]);
}

#[test]
fn sign_sees_the_finished_request_and_adds_headers() {
    let rig = Rig::new(
        r#"
secrets: [KEY]
request:
  service: api
  method: POST
  path: /a b
  query: {q: 1}
  json: {n: 1}
  sign: |
    return {
      "X-Signed": [request.method, request.path, request.headers["x-team"], request.body].join(" "),
      "X-Mac": ctx.crypto.hmac("sha256", "key", "The quick brown fox jumps over the lazy dog"),
    }"#,
    )
    .service("headers: {X-Team: core}");
    let sent = rig.sent(&[]);
    assert_eq!(
        sent.header("x-signed"),
        Some(r#"POST /a%20b?q=1 core {"n":1}"#)
    );
    let mac = "f7bc83f430538424b13298e6aa6fb143ef4d59a14946175997479dbc2d1a3cd8";
    assert_eq!(sent.header("x-mac"), Some(mac));
    assert_eq!(rig.run(0, &[])["request"]["headers"]["X-Mac"], "[redacted]");
    request("sign: return 1").fails(&[], 1, "api_call", &["tools/t.yaml:3", "object of headers"]);
}

#[test]
fn lists_and_maps_are_spelt_in_their_styles() {
    let args = ["a:=[1,2]", r#"m:={"x":"y z"}"#];
    let fields = "{a: '{{ args.a }}', m: '{{ args.m }}'}";
    for (style, expected) in [
        ("comma", "a=1,2&m=x,y%20z"),
        ("{a: pipe, m: spread}", "a=1%7C2&x=y%20z"),
        ("brackets", "a%5B%5D=1&a%5B%5D=2&m%5Bx%5D=y%20z"),
        ("{a: json}", "a=%5B1%2C2%5D&m%5Bx%5D=y%20z"),
    ] {
        let keys =
            format!("query: {fields}, query_style: {style}, form: {fields}, form_style: {style}");
        let sent = request(&format!("method: POST, {keys}")).sent(&args);
        assert_eq!(sent.target, format!("/?{expected}"));
        assert_eq!(sent.text(), expected);
    }
    for (style, expected) in [
        ("simple", "/1,2/x,y%20z"),
        ("label*", "/.1.2/.x=y%20z"),
        ("matrix", "/;a=1,2/;m=x,y%20z"),
        ("matrix*", "/;a=1;a=2/;x=y%20z"),
    ] {
        let rig = request(&format!(
            "path: '/{{{{ args.a }}}}/{{{{ args.m }}}}', path_style: {style}"
        ));
        assert_eq!(rig.sent(&args).target, expected);
    }
    let refused = request("query: {a: 1}, query_style: csv").run(2, &[]);
    assert_has(&refused["error"], &["\"csv\" is not a style", "`comma`"]);
}

#[test]
fn cookies_of_the_tool_and_the_service_share_one_header() {
    let rig = request("headers: {Cookie: a=1}, cookies: {b: '{{ args.b }}', c: '{{ args.c }}'}")
        .service("cookies: {b: other, session: '{{ secrets.KEY }}'}");
    let expected = format!("a=1; b=x%3By; session={KEY}");
    assert_eq!(
        rig.sent(&["b=x;y"]).header("cookie"),
        Some(expected.as_str())
    );
    rig.never_shows(0, &[], &[KEY]);
}

#[test]
fn a_base64_body_is_sent_as_its_bytes() {
    let rig = request("method: PUT, base64: '{{ args.data }}'");
    assert_eq!(rig.sent(&["data=AP8"]).body, [0, 255]);
    assert_has(
        &rig.view(&["data=AP8"]).stdout,
        &["printf %s 'AP8=' | base64 -d | curl", "--data-binary '@'-"],
    );
    rig.fails(&["data=%"], 2, "api_call", &["is not base64"]);
}
