use serde_json::json;
use toolmill_testkit::{Output, Response, Server, assert_has};

use crate::support::*;

const TYPED: &str = r#"
parameters:
  properties:
    code: {type: string}
    flag: {type: boolean}
    limit: {type: integer, minimum: 0}
    ratio: {type: number}
    tags: {type: array, items: {type: integer}}
    owner: {type: object, properties: {name: {type: string}}, required: [name]}
    note: {type: [string, "null"]}
    level: {enum: [1, low]}
    day: {type: string, format: date}
    blob: {type: string, contentEncoding: base64}
request: {service: api, method: POST, path: /, json: "{{ args }}"}
"#;

#[test]
fn text_takes_its_type_from_the_schema() {
    let rig = Rig::new(TYPED);
    for (given, expected) in [
        ("code=007", r#"{"code":"007"}"#),
        ("code=false", r#"{"code":"false"}"#),
        ("code=", r#"{"code":""}"#),
        ("code=a=b@c", r#"{"code":"a=b@c"}"#),
        ("flag=false", r#"{"flag":false}"#),
        ("limit=007", r#"{"limit":7}"#),
        (
            "limit:=7.0 tags:=[1.00] ratio:=2.0",
            r#"{"limit":7,"tags":[1],"ratio":2.0}"#,
        ),
        ("ratio=-.5", r#"{"ratio":-0.5}"#),
        ("tags=1 tags=2", r#"{"tags":[1,2]}"#),
        ("tags=[3]", r#"{"tags":[3]}"#),
        ("level=1", r#"{"level":1}"#),
        (r#"owner:={"name":"A"}"#, r#"{"owner":{"name":"A"}}"#),
        ("limit:=null", "{}"),
        ("note:=null", r#"{"note":null}"#),
        (
            r#"--args {"limit":1,"flag":true} limit=2"#,
            r#"{"limit":2,"flag":true}"#,
        ),
    ] {
        let args: Vec<_> = given.split(' ').collect();
        assert_eq!(rig.sent(&args).text(), expected, "{given}");
    }
}

#[test]
fn a_bad_value_is_named_and_nothing_is_sent() {
    let rig = Rig::new(TYPED);
    for (given, named) in [
        ("flag=maybe", "`flag`"),
        ("limit=1.5", "`limit`"),
        ("limit=-1", "`limit`"),
        ("code:=7", "`code`"),
        ("tags=[1,", "`tags`"),
        ("owner:={}", "`owner.name` is missing"),
        ("level=high", r#"[1,"low"]"#),
        ("day=tomorrow", "`day`"),
        ("limt=1", "Did you mean `limit`?"),
    ] {
        let reply = rig.fails(&[given], 2, "arguments", &[named]);
        assert_eq!([&reply["request"], &reply["response"]], [&json!(null); 2]);
    }
    assert_eq!(rig.seen(), [""; 0]);
}

#[test]
fn bad_syntax_says_how_to_write_it() {
    let rig = Rig::new(TYPED);
    rig.project.write("image.png", [0x89, 0, 0xff]);
    for (given, advice) in [
        ("code", "key=value"),
        ("code:=text", "without the colon"),
        ("code=a code=b", "given twice"),
        ("code@missing.txt", "missing.txt cannot be read"),
        ("code@image.png", "contentEncoding"),
        ("--args [1]", "not a JSON object"),
        ("--args {", "not valid JSON"),
    ] {
        let args: Vec<_> = given.split(' ').collect();
        assert_has(&rig.run(2, &args)["error"], &[advice]);
    }
}

#[test]
fn files_and_stdin_are_read_on_the_command_line_only() {
    let rig = Rig::new(TYPED);
    rig.project.write("note.txt", "two\nlines");
    rig.project.write("image.png", [0x89, 0, 0xff]);
    rig.project
        .write("args.json", "\u{feff}{\"code\": \"@note.txt\"}");
    let sent = rig.sent(&["code@note.txt", "blob@image.png"]);
    assert_eq!(sent.json(), json!({"code": "two\nlines", "blob": "iQD/"}));
    assert_eq!(
        rig.sent(&["--args", "@args.json"]).json()["code"],
        "@note.txt"
    );

    let mut command = rig
        .project
        .command(&["test-tool", "t", "--args", "-", "--json"]);
    let reply = Output::of(&mut command, r#"{"limit": 3}"#).exits(0).json();
    assert_eq!(reply["args"], json!({"limit": 3}));
}

#[test]
fn the_fixture_serves_only_when_nothing_is_given() {
    let rig = Rig::new(
        "
parameters:
  properties: {id: {type: string}, to: {type: string}, copies: {type: integer, default: 1}}
  required: [id]
args_fixture: {id: A, to: B}
handler: return args",
    );
    assert_eq!(rig.result(&[]), json!({"id": "A", "to": "B", "copies": 1}));
    assert_eq!(
        rig.result(&["id=C", "copies:=null"]),
        json!({"id": "C", "copies": 1})
    );
    for args in [&["to=C"][..], &["--args", "{}"], &["id:=null"]] {
        rig.fails(args, 2, "arguments", &["`id`"]);
    }
}

#[test]
fn undeclared_arguments_need_additional_properties() {
    Rig::new(GET).fails(&["x=1"], 2, "arguments", &["`x`", "takes none"]);
    let rig = Rig::new("parameters: {additionalProperties: {type: integer}}\nhandler: return args");
    assert_eq!(rig.result(&["x=1"]), json!({"x": 1}));
    rig.fails(&["x=a"], 2, "arguments", &["`x`"]);
}

#[test]
fn an_absent_optional_is_left_out_and_an_empty_one_is_sent() {
    let rig = Rig::new(
        r#"
parameters: {properties: {limit: {type: integer}, all: {type: boolean}, q: {type: string}}}
request:
  service: api
  path: /
  query: {limit: "{{ args.limit }}", all: "{{ args.all }}", q: "{{ args.q | upper }}"}
  headers: {X-Limit: "{{ args.limit }}"}"#,
    );
    for args in [&[][..], &["limit:=null", "q:=null"]] {
        let sent = rig.sent(args);
        assert_eq!((&*sent.target, sent.header("x-limit")), ("/", None));
    }
    let sent = rig.sent(&["limit=0", "all=false", "q="]);
    assert_eq!(sent.target, "/?limit=0&all=false&q=");
    assert_eq!(sent.header("x-limit"), Some("0"));
}

#[test]
fn every_digit_survives_every_stage_and_the_store() {
    let tool = r#"
parameters: {properties: {id: {type: integer}}}
preprocess: "return {...args}"
request: {service: api, method: POST, path: "/{{ args.id }}", query: {id: "{{ args.id }}"}, json: {id: "{{ args.id }}"}}
mapping: "{id, given: $args.id}"
postprocess: "return {...result, kind: typeof result.id, next: result.id + 1n}"
"#;
    for (id, next) in [
        ("9007199254740993", "9007199254740994"),
        ("-9223372036854775809", "-9223372036854775808"),
        (
            "340282366920938463463374607431768211457",
            "340282366920938463463374607431768211458",
        ),
    ] {
        let rig = Rig::over(Server::start(|it| Response::json(200, it.json())), tool);
        let reply = rig.run(0, &[&format!("id={id}"), "--verbose"]);
        let expected = parse(&format!(
            r#"{{"id":{id},"given":{id},"kind":"bigint","next":{next}}}"#
        ));
        assert_eq!(reply["result"], expected);
        assert_eq!(rig.seen(), [format!("POST /{id}?id={id}")]);
        let stored = rig
            .project
            .json(0, &["inspect", reply["debugId"].as_str().unwrap()]);
        assert_eq!(stored["toolCalls"][0]["result"], expected);
    }
}

#[test]
fn a_reference_may_be_escaped_as_in_a_url() {
    let rig = Rig::new(
        "parameters: {properties: {n: {$ref: '#/$defs/a%20count'}}, $defs: {a count: {type: integer}}}\nhandler: return args",
    );
    assert_eq!(rig.result(&["n=7"]), json!({"n": 7}));
}

#[test]
fn a_misspelt_keyword_in_a_condition_is_a_warning() {
    let rig = Rig::new(
        "parameters: {properties: {a: {}}, if: {required: [a]}, then: {requird: [a]}}\nhandler: return 1",
    );
    let report = rig.project.json(0, &["check"]);
    assert_has(
        &report["problems"],
        &["`requird`", "Did you mean `required`", "warning"],
    );
    assert_eq!(rig.result(&[]), 1);
}

#[test]
fn only_a_bad_reference_gets_advice_on_references() {
    for (schema, is_advised) in [("{$ref: '#/$defs/lost'}", true), ("{items: string}", false)] {
        let rig = Rig::new(&format!(
            "parameters: {{properties: {{a: {schema}}}}}\nhandler: return 1"
        ));
        let help = rig.project.json(2, &["check"])["problems"][0]["help"].to_string();
        assert_eq!(help.contains("`$ref`"), is_advised, "{help}");
    }
}
