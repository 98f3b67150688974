use serde_json::json;
use toolmill_testkit::{Response, Server, assert_has};

use crate::support::*;

#[test]
fn a_query_is_spelt_as_declared() {
    let (list, map) = (json!(["a,1", "b"]), json!({"r": 1, "g": true}));
    for (keys, value, expected) in [
        ("", &list, "k=a%2C1&k=b"),
        ("explode: false,", &list, "k=a%2C1,b"),
        ("style: pipeDelimited,", &list, "k=a%2C1%7Cb"),
        ("style: spaceDelimited,", &list, "k=a%2C1%20b"),
        ("style: deepObject,", &list, "k%5B%5D=a%2C1&k%5B%5D=b"),
        ("", &map, "r=1&g=true"),
        ("explode: false,", &map, "k=r,1,g,true"),
        ("style: deepObject,", &map, "k%5Br%5D=1&k%5Bg%5D=true"),
    ] {
        let kind = if value.is_array() { "array" } else { "object" };
        let rig = Rig::imported(&operation(&format!(
            "parameters: [{{name: k, in: query, {keys} schema: {{type: {kind}}}}}]"
        )));
        assert_eq!(
            rig.sent("op", json!({"k": value})).target,
            format!("/x?{expected}")
        );
        assert_eq!(rig.sent("op", json!({})).target, "/x");
    }
}

#[test]
fn paths_headers_and_cookies_are_spelt_as_declared() {
    let rig = Rig::imported(&document(
        r#"
paths:
  /a/{id}/{m}/{l}/{loose}.json#variant:
    parameters:
      - $ref: '#/components/parameters/id'
      - {name: limit, in: query, required: true, schema: {type: string}}
    get:
      operationId: op
      parameters:
        - {name: limit, in: query, schema: {type: integer, default: 20}}
        - {name: m, in: path, style: matrix, explode: true, schema: {type: array}}
        - {name: l, in: path, style: label, schema: {type: string}}
        - {name: id, in: query, schema: {type: string}}
        - {name: 'filter[a b]', in: query, content: {application/json: {schema: {type: object}}}}
        - {name: 'Sent<', in: query, schema: {type: string}}
        - {name: X-Tags, in: header, schema: {type: array}}
        - {name: X-Map, in: header, explode: true, schema: {type: object}}
        - {name: Accept, in: header, schema: {type: string}}
        - {name: theme, in: cookie, schema: {type: string}}
        - {name: version, in: query, required: true, schema: {type: string, enum: [v2]}}
      responses: {200: {content: {application/pdf: {}}}}
components:
  parameters:
    id: {name: id, in: path, schema: {type: string}}"#,
    ));
    let required = json!({"id": "Q1/plan #2", "m": [1, 2], "l": "x", "loose": "y"});
    let path = "/a/Q1%2Fplan%20%232/;m=1;m=2/.x/y.json";
    assert_eq!(
        rig.sent("op", required.clone()).target,
        format!("{path}?version=v2")
    );
    let mut all = required;
    let more = json!({"limit": 0, "query_id": "q", "filter_a_b": {"a": 1}, "Sent_lt": "z",
        "X-Tags": ["a", 2], "X-Map": {"a": 1, "b": true}, "theme": "a; admin=1"});
    all.as_object_mut()
        .unwrap()
        .extend(more.as_object().unwrap().clone());
    let sent = rig.sent("op", all);
    let query = "limit=0&id=q&filter%5Ba%20b%5D=%7B%22a%22%3A1%7D&Sent%3C=z&version=v2";
    assert_eq!(sent.target, format!("{path}?{query}"));
    assert_eq!(sent.header("x-tags"), Some("a,2"));
    assert_eq!(sent.header("x-map"), Some("a=1,b=true"));
    assert_eq!(sent.header("cookie"), Some("theme=a%3B%20admin=1"));
    assert_eq!(sent.header("accept"), Some("application/pdf"));
}

#[test]
fn swagger_has_csv_by_default_and_forms_and_files() {
    let rig = Rig::imported(
        r"
swagger: 2.0
info: {title: Shop}
paths:
  /x:
    post:
      operationId: form
      parameters:
        - {name: a, in: query, type: array, items: {type: integer}}
        - {name: b, in: query, type: array, collectionFormat: multi}
        - {name: c, in: formData, type: array, collectionFormat: pipes, required: true}
        - {name: d, in: header, type: array, collectionFormat: tsv}
    put:
      operationId: upload
      parameters: [{name: scan, in: formData, type: file}, {name: note, in: formData, type: string}]
    patch:
      operationId: json
      parameters: [{name: pet, in: body, schema: {properties: {name: {type: string}}}}]",
    );
    let sent = rig.sent(
        "form",
        json!({"a": [1, 2], "b": [3, 4], "c": [5, 6], "d": [7, 8]}),
    );
    assert_eq!(
        (sent.target.as_str(), sent.text().as_str()),
        ("/x?a=1,2&b=3&b=4", "c=5%7C6")
    );
    assert_eq!(sent.header("d"), Some("7\t8"));
    let sent = rig.sent(
        "upload",
        json!({"scan": "aGk=", "scan_filename": "a.txt", "note": "n"}),
    );
    assert_has(
        &sent.text(),
        &[
            "name=\"scan\"; filename=\"a.txt\"",
            "\r\n\r\nhi\r\n",
            "name=\"note\"",
        ],
    );
    assert!(
        !rig.sent("upload", json!({"note": "n"}))
            .text()
            .contains("scan")
    );
    assert_eq!(
        rig.sent("json", json!({"name": "Rex"})).json(),
        json!({"name": "Rex"})
    );
}

fn body(media_type: &str, media: &str) -> Rig {
    Rig::imported(&operation(&format!(
        "requestBody: {{required: true, content: {{'{media_type}': {media}}}}}"
    )))
}

#[test]
fn a_nested_form_uses_brackets() {
    let rig = body(
        "application/x-www-form-urlencoded",
        "{schema: {properties: {items: {type: array}, meta: {type: object}, tags: {type: array}}},
          encoding: {items: {style: deepObject}, meta: {style: deepObject}}}",
    );
    let sent = rig.sent(
        "op",
        json!({"items": [{"price": "p", "tax": ["t"]}], "meta": {"a": "b c"}, "tags": [1, 2]}),
    );
    let form = sent.text().replace("%5B", "[").replace("%5D", "]");
    assert_eq!(
        form,
        "items[0][price]=p&items[0][tax][]=t&meta[a]=b%20c&tags=1&tags=2"
    );
}

#[test]
fn multipart_has_json_parts_and_files() {
    let rig = body(
        "multipart/form-data",
        "{schema: {properties: {about: {type: object}, pages: {type: array, items: {format: binary}}}}}",
    );
    let sent = rig.sent(
        "op",
        json!({"about": {"a": 1}, "pages": [{"filename": "1.png", "base64": "aGk="}]}),
    );
    assert_has(
        &sent.text(),
        &[
            "name=\"about\"\r\nContent-Type: application/json\r\n\r\n{\"a\":1}",
            "filename=\"1.png\"",
        ],
    );
}

#[test]
fn other_bodies_are_one_argument() {
    for (media_type, schema, value, bytes) in [
        (
            "application/octet-stream",
            "{format: binary}",
            json!("AP8="),
            &b"\0\xff"[..],
        ),
        ("image/png", "{}", json!("AP8="), b"\0\xff"),
        ("application/xml", "{type: object}", json!("<a/>"), b"<a/>"),
        (
            "application/json-patch+json",
            "{type: array}",
            json!([1]),
            b"[1]",
        ),
        (
            "application/json",
            "{additionalProperties: {type: integer}}",
            json!({"a": 1}),
            b"{\"a\":1}",
        ),
    ] {
        let sent =
            body(media_type, &format!("{{schema: {schema}}}")).sent("op", json!({"body": value}));
        assert_eq!(
            (sent.header("content-type"), &sent.body[..]),
            (Some(media_type), bytes)
        );
    }
}

#[test]
fn examples_become_the_fixture_and_the_stub() {
    let rig = Rig::imported(&document(
        r"
paths:
  /orders/{id}:
    post:
      operationId: op
      summary: Ship it
      description: <p>Sends an <a href='/x'>order</a> &amp; its <code>note</code>.</p><p>Legal text.</p>
      parameters:
        - {name: id, in: path, example: 7, schema: {type: string}}
        - {name: cursor, in: query, example: abc, schema: {type: string}}
      requestBody:
        content:
          application/json:
            schema: {properties: {note: {type: string}, at: {readOnly: true}}}
            examples: {first: {value: {note: hi, at: noon}}}
      responses:
        201:
          content:
            application/json:
              schema: {properties: {state: {type: string, example: sent}, other: {type: string}}}",
    ));
    let tool = rig.tool("op");
    assert_eq!(tool["description"], "Ship it. Sends an order & its `note`.");
    assert_eq!(tool["args_fixture"], json!({"id": "7", "note": "hi"}));
    let run = rig.project.json(0, &["test-tool", "shop_op", "--dry-run"]);
    assert_eq!(
        run["response"],
        json!({"status": 201, "body": {"state": "sent"}, "stubbed": true})
    );
    assert!(rig.api.requests().is_empty());
}

#[test]
fn a_declared_path_parameter_is_placed_or_reported() {
    let rig = Rig::new(&document(
        "paths:
  /invites/:token/:tokens/x:go: {get: {operationId: op, parameters: [{name: token, in: path}]}}
  /lost: {get: {parameters: [{name: id, in: path}]}}
  /padded: {get: {parameters: [{name: q, in: ' query '}]}}",
    ));
    let reply = rig.import(&[]);
    assert_has(&reply["notes"][0], &["GET /lost", "\"id\""]);
    assert_has(&reply["skipped"][0]["reason"], &["\" query \""]);
    assert_eq!(
        rig.sent("op", json!({"token": "t"})).target,
        "/invites/t/:tokens/x:go"
    );
}

#[test]
fn a_file_stays_one_among_the_choices_of_a_multipart_body() {
    let rig = Rig::imported(&operation(
        "requestBody: {content: {multipart/form-data: {schema: {oneOf: [
      {properties: {scan: {type: string, format: binary}, kind: {enum: [a]}}, required: [scan, kind]},
      {properties: {link: {type: string}, kind: {enum: [b]}}, required: [link, kind]}]}}}}",
    ));
    assert_eq!(rig.tool("op")["parameters"]["required"], json!(["kind"]));
    let sent = rig.sent("op", json!({"scan": "aGk=", "kind": "a"}));
    assert_has(&sent.text(), &["filename=\"scan\"", "\r\nhi\r\n"]);
    assert!(
        !rig.sent("op", json!({"link": "l", "kind": "b"}))
            .text()
            .contains("scan")
    );
}

#[test]
fn a_response_that_breaks_its_documents_schema_is_returned() {
    let schema = "{required: [name, id], properties: {name: {type: string}}}";
    let responses =
        format!("responses: {{200: {{content: {{application/json: {{schema: {schema}}}}}}}}}");
    let rig = Rig {
        api: Server::replying([Response::json(200, json!({"name": null}))]),
        ..Rig::new(&operation(&responses))
    };
    rig.import(&[]);
    assert_eq!(
        rig.call(0, "op", json!({}))["result"],
        json!({"name": null})
    );
}
