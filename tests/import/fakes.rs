use serde_json::{Value, json};
use toolmill_testkit::assert_has;

use crate::support::*;

const TRACKER: &str = r"
paths:
  /repos/{owner}/{repo}/issues:
    get:
      operationId: list
      tags: [issues]
      responses:
        200: {content: {application/json: {schema: {properties: {data: {items: {$ref: '#/components/schemas/Issue'}}}}}}}
    post:
      operationId: create
      tags: [issues]
      requestBody: &body {content: {application/json: {schema: {properties: {title: {type: string}, state: {type: string}}}}}}
      responses: &issue
        200: {content: {application/json: {schema: {$ref: '#/components/schemas/Issue'}}}}
  /repos/{owner}/{repo}/issues/{index}:
    get: {operationId: read, tags: [issues], responses: *issue}
    patch: {operationId: update, tags: [issues], requestBody: *body, responses: *issue}
  /teams/{id}/issues:
    post: {operationId: assign, responses: *issue}
  /teams/{id}/issues/{issue_id}:
    get:
      operationId: assigned
      parameters:
        - {name: id, in: path, schema: {type: integer}, example: 3}
        - {name: issue_id, in: path, schema: {type: integer}, example: 55}
      responses: *issue
  /labels:
    get:
      operationId: labels
      parameters: [{name: page, in: query, schema: {type: integer}}]
      responses: {200: {content: {application/json: {schema: {items: {type: string, example: bug}}}}}}
  /events:
    get:
      operationId: events
      parameters: [{name: cursor, in: query, schema: {type: string}}]
      responses:
        200:
          content:
            application/json:
              schema: {properties: {items: {items: {type: string}}, next_cursor: {type: string}}}
              example: {items: [opened], next_cursor: abc}
components:
  schemas:
    Issue:
      required: [id, number, title, owner]
      properties:
        id: {type: integer, example: 900}
        number: {type: integer, example: 7}
        title: {type: string, example: First}
        state: {type: string, enum: [open, closed]}
        owner: {required: [login], properties: {login: {type: string, example: ada}}}
";

#[track_caller]
fn faked(rest: &str, flags: &[&str]) -> (Rig, Value) {
    let rig = Rig::new(&document(rest));
    let reply = rig.import(&[&["--fake"], flags].concat());
    rig.project.json(0, &["check"]);
    (rig, reply)
}

#[track_caller]
fn result(rig: &Rig, tool: &str, args: &[&str]) -> Value {
    let command = [&["test-tool", tool, "--fake", "shop"], args].concat();
    rig.project.json(0, &command)["result"].take()
}

#[test]
fn the_imported_tools_create_read_update_and_list() {
    let (rig, reply) = faked(TRACKER, &[]);
    assert_eq!(
        reply["fakes"],
        json!([{"service": "shop", "file": "fakes/shop.yaml", "added": true, "collections": 2, "routes": 2}])
    );
    assert_has(reply["next"].as_str().unwrap(), &["--fake shop"]);
    let job = "description: A whole job
handler: |
  const at = {owner: 'ada', repo: 'mill'};
  const {number} = await ctx.call('shop_create', {...at, title: 'Second'});
  const index = String(number);
  const read = await ctx.call('shop_read', {...at, index});
  await ctx.call('shop_update', {...at, index, state: 'closed'});
  const {data} = await ctx.call('shop_list', at);
  return [read.owner, read.state, data.map((it) => [it.number, it.title, it.state])];
";
    rig.project.write("tools/job.yaml", job);
    assert_eq!(
        result(&rig, "job", &[]),
        json!([{"login": "ada"}, "open", [[7, "First", "open"], [8, "Second", "closed"]]])
    );
    let assigned = result(&rig, "shop_assigned", &[]);
    assert_eq!(assigned["title"], "First");
    assert_eq!(result(&rig, "shop_events", &[]), json!(["opened"]));
    let labels = rig
        .project
        .json(0, &["test-tool", "shop_labels", "--fake", "shop"]);
    assert_eq!(labels["result"], json!(["bug"]));
    assert!(labels["incomplete"].is_null(), "{labels}");
    assert!(rig.api.requests().is_empty());
}

#[test]
fn it_has_only_the_selected_operations() {
    for (flags, collections, routes) in [
        (["--tag", "issues"], 1, 0),
        (["--only", "events"], 0, 1),
        (["--method", "get"], 1, 3),
    ] {
        let (_, reply) = faked(TRACKER, &flags);
        let fake = &reply["fakes"][0];
        assert_eq!(fake["collections"], collections, "{flags:?}");
        assert_eq!(fake["routes"], routes, "{flags:?}");
    }
}

#[test]
fn a_wrapped_item_keeps_its_documented_shape() {
    let paths = "paths:
  /pets: {post: {operationId: add}}
  /pets/{id}:
    get:
      operationId: read
      responses: {200: {content: {application/json: {schema: {properties: {data: {properties: {id: {type: integer}}}}}}}}}";
    let (rig, _) = faked(paths, &[]);
    let pet = result(&rig, "shop_read", &["id=1"]);
    assert_eq!(pet, json!({"data": {"id": 1}}));
}

#[test]
fn hostile_text_stays_data() {
    let example = json!({
        "a\"}; throw 1; //": "`${state.x = 1}` */ \\ \u{2028}\n'",
        "__proto__": {"b": "{{ secrets.KEY }}"},
    });
    let get = |id: &str| json!({"get": {"operationId": id, "responses": {"200": {"content": {"application/json": {"example": example}}}}}});
    let paths = json!({
        "/a b/:c/{{ secrets.KEY }}/{x'y}/{x'y}": get("odd"),
        "/../../up": get("up"),
        "/a%2Fb": get("slash"),
        "/files/{+path}": get("file"),
        "/same?v=1": get("one"),
        "/same?v=2": get("two"),
    });
    let (rig, reply) = faked(
        &format!("paths: {paths}").replace('\u{2028}', "\\u2028"),
        &[],
    );
    let rig = rig.env("KEY=hidden-value");
    assert_eq!(result(&rig, "shop_odd", &["x_y=1"]), example);
    assert_eq!(result(&rig, "shop_two", &[]), example);
    assert_has(
        &reply["notes"].to_string(),
        &[
            "cannot express the path of GET /../../up",
            "cannot express the path of GET /a%2Fb",
            "GET /files/{+path} only while",
            "cannot tell GET /same?v=2 from GET /same?v=1",
        ],
    );
}

#[test]
fn a_fake_that_exists_is_left_alone() {
    for file in ["fakes/shop.yaml", "fakes/shop.yml", "fakes/shop.json"] {
        let rig = Rig::new(&document(TRACKER));
        let own = r#"{"routes": {"GET /events": "return {body: []}"}}"#;
        rig.project.write(file, own);
        assert_eq!(rig.import(&["--fake"])["fakes"][0]["added"], false);
        let again = rig
            .project
            .tm(&["import", "openapi", "api/doc.yaml", "--fake"]);
        assert_has(&again.exits(0).stdout, &[&format!("Left {file} as it is")]);
        assert_eq!(rig.project.read(file), own);
        assert_eq!(rig.project.path("fakes").read_dir().unwrap().count(), 1);
    }
}

#[test]
fn nothing_is_written_in_a_dry_run_or_without_the_flag() {
    let rig = Rig::new(&document(TRACKER));
    let command = ["import", "openapi", "api/doc.yaml", "--fake", "--dry-run"];
    assert_has(
        &rig.project.tm(&command).exits(0).stdout,
        &["Would write fakes/shop.yaml, with 2 collections and 2 routes"],
    );
    assert_eq!(rig.import(&[]).get("fakes"), None);
    assert!(!rig.project.path("fakes").exists());
}

#[test]
fn each_service_gets_its_own() {
    let rig = Rig::new("");
    let url = &rig.api.url;
    let rest = format!(
        "servers: [{{url: '{url}'}}]
paths:
  /a: {{get: {{operationId: a}}}}
  /b: {{servers: [{{url: '{url}/upload'}}], get: {{operationId: b}}}}"
    );
    rig.project.write("api/doc.yaml", document(&rest));
    let command = ["import", "openapi", "api/doc.yaml", "--fake"];
    assert_has(
        &rig.project.tm(&command).exits(0).stdout,
        &["Wrote fakes/shop.yaml", "Wrote fakes/shop_upload.yaml"],
    );
    rig.project.json(0, &["check"]);
    rig.project
        .json(0, &["test-tool", "shop_b", "--fake", "shop_upload"]);
    assert!(rig.api.requests().is_empty());
}
