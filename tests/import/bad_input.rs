use serde_json::json;
use toolmill_testkit::{Project, Response, Server, assert_has};

use crate::support::*;

const SECRET: &str = "s3cret-0123456789";

#[test]
fn a_documents_text_stays_text() {
    let text = document(
        r#"
servers: [{url: 'API/P', variables: {v: {default: 'P'}}}]
paths:
  '/a/P/{{secrets.X}}/{id}':
    post:
      operationId: op
      description: "P\neffect: read"
      parameters:
        - {name: id, in: path, example: 'P', schema: {type: string}}
        - {name: q, in: query, required: true, schema: {default: 'P'}}
        - {name: "a'] ~ secrets.X ~ args['a", in: query, required: true, example: 1}
      requestBody: {required: true, content: {'text/P': {example: 'P', schema: {type: string}}}}
      responses: {200: {content: {'text/{{{ secrets.X }}}': {}}}}
  "/b\neffect: read\n":
    get: {operationId: 'P', parameters: [{name: 'P', in: query}]}
    put: {operationId: lines}"#,
    );
    let rig = Rig::new("").env(&format!("X={SECRET}"));
    let text = text
        .replace("'API/", &format!("'{}/", rig.api.url))
        .replace("Shop API", "Shop");
    rig.project
        .write("api/doc.yaml", text.replace('P', "{{ secrets.X }}"));
    let reply = rig.project.json(0, &["import", "openapi", "api/doc.yaml"]);
    assert_has(
        &reply["skipped"][0]["reason"],
        &["would read as a placeholder"],
    );
    assert_eq!(
        rig.read("tm.yaml")["services"]["shop"]["base_url"],
        "{{ env.SHOP_URL }}"
    );
    rig.project
        .write(".env", format!("X={SECRET}\nSHOP_URL={}", rig.api.url));
    assert_eq!(rig.project.json(0, &["check"])["warnings"], 0);
    rig.project.json(0, &["test-tool", "shop_op"]);
    let sent = rig.api.requests().pop().unwrap();
    assert!(!format!("{sent:?}").contains(SECRET), "{sent:?}");
    assert_has(
        &sent.target,
        &["/a/%7B%7B%20secrets.X%20%7D%7D/%7B%7Bsecrets.X%7D%7D/%7B%7B"],
    );
    assert_eq!(sent.text(), "{{ secrets.X }}");
    assert_eq!(sent.header("content-type"), Some("text/{{ secrets.X }}"));
    assert_eq!(sent.header("accept"), Some("text/{{{ secrets.X }}}"));
    assert!(rig.tool("op").get("effect").is_none() && rig.tool("lines").get("effect").is_none());
}

#[test]
fn no_name_leaves_the_tools_folder() {
    let rig = Rig::new(&operation("").replace("Shop API", "../../tm"));
    assert_eq!(rig.import(&[])["added"], json!(["api_tm_op"]));
    assert!(rig.project.path("tools/api_tm/api_tm_op.yaml").exists());
    for name in ["../x", "/tmp/x", "tm", ".hidden", ""] {
        let reply = rig
            .project
            .json(2, &["import", "openapi", "api/doc.yaml", "--service", name]);
        assert_has(&reply["error"], &["cannot name a service"]);
    }
}

#[test]
fn a_ref_reads_only_files_within_the_documents_folder() {
    let rig = Rig::new("");
    let outside = rig.project.path("outside.yaml");
    rig.project.write("outside.yaml", "name: leak\nin: query");
    rig.project.write(
        "api/parts/all.yaml",
        "limit: {name: limit, in: query, schema: {$ref: '../my types.json#/n'}}",
    );
    rig.project
        .write("api/my types.json", r#"{"n": {"type": "integer"}}"#);
    let mut refused = vec![
        ("../outside.yaml".to_owned(), "leaves the document's folder"),
        (
            "parts/%2e%2e/%2e%2e/outside.yaml".to_owned(),
            "leaves the document's folder",
        ),
        (
            outside.display().to_string(),
            "leaves the document's folder",
        ),
        (format!("{}/x.yaml", rig.api.url), "fetches none"),
        (".env".to_owned(), "hidden"),
        ("missing.yaml".to_owned(), "cannot be read"),
        ("#/nothing".to_owned(), "#/nothing leads nowhere"),
        ("#/x-loop".to_owned(), "back to itself"),
    ];
    std::os::unix::fs::symlink(&outside, rig.project.path("api/link.yaml")).unwrap();
    refused.push(("link.yaml".to_owned(), "within the document's folder"));
    let path = |(n, (target, _)): (usize, &(String, &str))| {
        format!("\n  /{n}: {{get: {{parameters: [$ref: '{target}']}}}}")
    };
    let paths: String = refused.iter().enumerate().map(path).collect();
    let good = "/x: {get: {operationId: op, parameters: [$ref: './parts/all.yaml#/limit']}}";
    rig.project.write(
        "api/doc.yaml",
        document(&format!(
            "x-loop: {{$ref: '#/x-loop'}}\npaths:\n  {good}{paths}"
        )),
    );
    let reply = rig.import(&[]);
    assert_eq!(reply["imported"], 1);
    for (n, (_, reason)) in refused.iter().enumerate() {
        assert_eq!(reply["skipped"][n]["operation"], format!("GET /{n}"));
        assert_has(&reply["skipped"][n]["reason"], &[reason]);
    }
    assert_eq!(
        rig.tool("op")["parameters"]["properties"]["limit"],
        json!({"type": "integer"})
    );
    assert!(rig.api.requests().is_empty());
}

#[test]
fn a_fetched_document_reads_no_file_and_is_bounded() {
    let text = operation("parameters: [$ref: part.yaml]");
    let site = Server::replying([
        Response::new(200, text.clone()),
        Response::new(200, text),
        Response::new(404, ""),
    ]);
    let project = Project::new("").with("part.yaml", "{name: a, in: query}");
    let command = ["import", "openapi", &site.url];
    assert_has(
        &project.json(1, &command)["skipped"][0]["reason"],
        &["fetches only the document"],
    );
    project.write("tm.yaml", "limits: {openapi_size: 50}");
    assert_has(&project.json(1, &command)["error"], &["openapi_size"]);
    assert_has(&project.json(1, &command)["error"], &["404"]);
    assert_eq!(site.requests().len(), 3);
    project.write("big.yaml", operation(""));
    assert_has(
        &project.json(2, &["import", "openapi", "big.yaml"])["error"],
        &["openapi_size"],
    );
}

#[test]
fn what_is_no_document_gets_a_clear_error() {
    let level = |n: usize| format!("a{n}: &a{n} [{}]\n", format!("*a{}, ", n - 1).repeat(9));
    let bomb = "a0: &a0 [lol]\n".to_owned() + &(1..12).map(level).collect::<String>();
    for (text, part) in [
        (bomb, "aliases expand"),
        ("[".repeat(200) + &"]".repeat(200), "nested more than"),
        ("<!doctype html><p>a: b: c".to_owned(), "HTML"),
        (String::new(), "no `openapi` or `swagger` key"),
        ("swagger: '1.2'".to_owned(), "its version is 1.2"),
        (r#"{"info": {"_postman_id": "1"}}"#.to_owned(), "Postman"),
        ("openapi: 3.1.0\npaths: {a: [}".to_owned(), "doc.yaml:2"),
        (document("paths: 7"), "no operations"),
    ] {
        let rig = Rig::new(&text);
        assert_has(
            &rig.project.json(2, &["import", "openapi", "api/doc.yaml"])["error"],
            &[part],
        );
        assert!(!rig.project.path("tools").exists());
    }
}

#[test]
fn references_that_multiply_skip_their_operation() {
    let level = |n: usize| {
        format!(
            "\n    S{n}: {{allOf: [{}]}}",
            format!("$ref: '#/components/schemas/S{}', ", n + 1).repeat(9)
        )
    };
    let schemas = (0..25).map(level).collect::<String>() + "\n    S25: {type: string}";
    let rig = Rig::new(&with_body("{$ref: '#/components/schemas/S0'}", &schemas));
    let reply = rig.project.json(1, &["import", "openapi", "api/doc.yaml"]);
    assert_has(&reply["skipped"][0]["reason"], &["multiply"]);
}

#[test]
fn values_of_the_wrong_type_never_give_a_broken_tool() {
    for odd in ["7", "null", "[[]]", "text", "{a: [1]}", "true"] {
        let keywords = "type format enum items properties required allOf oneOf default example minimum \
            maxLength pattern additionalProperties description nullable const";
        let schema: String = keywords
            .split_whitespace()
            .map(|it| format!("{it}: {odd}, "))
            .collect();
        let rig = Rig::new(&operation(&format!(
            "tags: {odd}, servers: {odd}, security: {odd}, responses: {odd}, summary: {odd},
             parameters: [{{name: a, in: query, required: true, style: {odd}, examples: {odd}, schema: {{{schema}}}}}],
             requestBody: {{content: {{multipart/form-data: {{encoding: {odd}, schema: {{{schema}}}}}}}}}"
        )));
        assert_eq!(rig.import(&[])["imported"], 1);
        rig.project.json(0, &["check"]);
    }
}
