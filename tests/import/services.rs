use serde_json::json;
use toolmill_testkit::{Project, Response, Server, assert_has};

use crate::support::*;

fn secured(scheme: &str) -> String {
    document(&format!(
        "security: [s: []]\ncomponents: {{securitySchemes: {{s: {scheme}}}}}
paths: {{/x: {{get: {{operationId: op}}, put: {{operationId: open, security: []}}}}}}"
    ))
}

#[test]
fn each_scheme_reads_secrets_and_a_public_operation_sends_none() {
    let variables = "SHOP_TOKEN=t\nSHOP_API_KEY=k\nSHOP_USERNAME=u\nSHOP_PASSWORD=p\n";
    for (scheme, header, value, target) in [
        (
            "{type: http, scheme: Bearer}",
            "authorization",
            Some("Bearer t"),
            "/x",
        ),
        (
            "{type: http, scheme: basic}",
            "authorization",
            Some("Basic dTpw"),
            "/x",
        ),
        (
            "{type: oauth2, flows: {implicit: {}}}",
            "authorization",
            Some("Bearer t"),
            "/x",
        ),
        (
            "{type: apiKey, in: header, name: X-Key}",
            "x-key",
            Some("k"),
            "/x",
        ),
        (
            "{type: apiKey, in: cookie, name: sid}",
            "cookie",
            Some("sid=k"),
            "/x",
        ),
        (
            "{type: apiKey, in: query, name: key}",
            "authorization",
            None,
            "/x?key=k",
        ),
    ] {
        let rig = Rig::imported(&secured(scheme)).env(variables);
        let sent = rig.sent("op", json!({}));
        assert_eq!((sent.header(header), sent.target.as_str()), (value, target));
        let sent = rig.sent("open", json!({}));
        assert_eq!((sent.header(header), sent.target.as_str()), (None, "/x"));
    }
}

#[test]
fn it_says_which_variables_to_set_and_what_to_run() {
    let rig = Rig::new(&secured(
        "{type: oauth2, flows: {clientCredentials: {tokenUrl: /token}}}",
    ));
    let command = [
        "import",
        "openapi",
        "api/doc.yaml",
        "--base-url",
        &rig.api.url,
    ];
    let view = rig.project.tm(&command).exits(0).stdout;
    assert_has(
        &view,
        &[
            "Imported 2 operations",
            "SHOP_CLIENT_ID=",
            "SHOP_CLIENT_SECRET=",
            "tm test-tool shop_op\n",
        ],
    );
    assert!(!view.contains("SHOP_TOKEN"), "{view}");
    let grant = &rig.read("tm.yaml")["services"]["shop"]["auth"]["oauth2"];
    assert_eq!(grant["token_url"], format!("{}/token", rig.api.url));
}

#[test]
fn a_credential_is_never_an_argument() {
    let rig = Rig::imported(&document(
        "security: [oauth: []]
components:
  securitySchemes: {oauth: {type: oauth2}, login: {type: http, scheme: basic}}
paths:
  /x:
    get:
      operationId: op
      parameters:
        - {name: token, in: header, required: true, description: Authentication token.}
        - {name: Authorization, in: header, required: true}
        - {name: token, in: query, description: From the confirmation mail.}
    put: {operationId: other, security: [login: []]}",
    ))
    .env("SHOP_TOKEN=t\nSHOP_USERNAME=u\nSHOP_PASSWORD=p\n");
    let sent = rig.sent("op", json!({"token": "mail"}));
    assert_eq!(
        (sent.header("token"), sent.target.as_str()),
        (Some("t"), "/x?token=mail")
    );
    assert_eq!(
        rig.sent("other", json!({})).header("authorization"),
        Some("Basic dTpw")
    );
}

const SERVERS: &str = "
servers: [{url: 'https://{region}.shop.invalid/v1/', variables: {region: {default: eu}}}]
paths:
  /x: {get: {operationId: op}, put: {operationId: up, servers: [url: 'https://files.shop.invalid']}}";

#[test]
fn each_server_is_a_service_unless_a_base_url_is_given() {
    let rig = Rig::new(&document(SERVERS));
    rig.project.json(0, &["import", "openapi", "api/doc.yaml"]);
    let expected = json!({"shop": {"base_url": "https://eu.shop.invalid/v1"}, "shop_files": {"base_url": "https://files.shop.invalid"}});
    assert_eq!(rig.read("tm.yaml")["services"], expected);
    assert_eq!(rig.tool("up")["request"]["service"], "shop_files");

    let rig = Rig::imported(&document(SERVERS));
    let again = rig.project.json(0, &["import", "openapi", "api/doc.yaml"]);
    assert_eq!(again["unchanged"], json!(["shop_op", "shop_up"]));
    assert_eq!(
        rig.read("tm.yaml")["services"],
        json!({"shop": {"base_url": rig.api.url}})
    );
}

#[test]
fn a_relative_server_starts_from_the_documents_url_or_from_a_variable() {
    let text = document("servers: [url: /v2]\npaths: {/x: {get: {operationId: op}}}");
    let rig = Rig::new(&text);
    let reply = rig.project.json(0, &["import", "openapi", "api/doc.yaml"]);
    assert_eq!(reply["variables"][0]["name"], "SHOP_URL");
    let line = format!("SHOP_URL={}", rig.api.url);
    assert_eq!(rig.env(&line).sent("op", json!({})).target, "/v2/x");

    let (site, project) = (
        Server::replying([Response::new(200, text)]),
        Project::new(""),
    );
    let url = format!(
        "http://me:hunter2@127.0.0.1:{}/docs/api.yaml?key=hunter2",
        site.port
    );
    let view = project.tm(&["import", "openapi", &url]).exits(0).stdout + &project.read("tm.yaml");
    assert_has(
        &project.read("tm.yaml"),
        &[&format!("base_url: {}/v2\n", site.url)],
    );
    assert!(!view.contains("hunter2"), "{view}");
}

#[test]
fn the_service_is_inserted_and_all_else_stays() {
    const NEW: &str = "  shop:\n    base_url: URL\n";
    for (file, before, after) in [
        ("tm.yaml", "# only\n", "# only\n\nservices:\nNEW"),
        (
            "tm.yaml",
            "vars: {a: 1} # why",
            "vars: {a: 1} # why\n\nservices:\nNEW",
        ),
        (
            "tm.yml",
            "services: # apis\nvars: {}\n",
            "services: # apis\nNEWvars: {}\n",
        ),
        ("tm.yaml", "services: {}\n", "services:\nNEW"),
        (
            "tm.yaml",
            "---\nvars: {}\n...\n",
            "---\nvars: {}\n\nservices:\nNEW...\n",
        ),
        (
            "tm.yaml",
            "services:\n    a:\n        base_url: http://a # x\n# out\n        timeout: 1s\n\n# next\nvars: {}\n",
            "services:\n    a:\n        base_url: http://a # x\n# out\n        timeout: 1s\n    shop:\n        base_url: URL\n\n# next\nvars: {}\n",
        ),
        (
            "tm.yaml",
            "\u{feff}# é\r\nservices:\r\n  a: {base_url: 'http://a'}\r\n",
            "\u{feff}# é\r\nservices:\r\n  a: {base_url: 'http://a'}\r\n  shop:\r\n    base_url: URL\r\n",
        ),
        (
            "tm.json",
            "{}",
            r#"{"services":{"shop":{"base_url":"URL"}}}"#,
        ),
        (
            "tm.json",
            "{\n  \"services\": {\n    \"a\": {\"base_url\": \"http://a\"}\n  }\n}\n",
            "{\n  \"services\": {\n    \"shop\": {\n      \"base_url\": \"URL\"\n    },\n    \"a\": {\"base_url\": \"http://a\"}\n  }\n}\n",
        ),
        (
            "tm.yaml",
            "services: {shop: {base_url: 'http://mine'}}",
            "services: {shop: {base_url: 'http://mine'}}",
        ),
    ] {
        let rig = Rig::new(&operation(""));
        std::fs::remove_file(rig.project.path("tm.yaml")).unwrap();
        rig.project.write(file, before);
        rig.import(&[]);
        assert_eq!(
            rig.project.read(file),
            after.replace("NEW", NEW).replace("URL", &rig.api.url)
        );
    }
}

#[test]
fn settings_that_cannot_be_edited_safely_stop_the_import() {
    let rig = Rig::new(&operation(""));
    let shared = "vars: &both {}\nservices: *both\nenvironments: {a: {services: [}}\n";
    let aliased =
        "services: &all\n  a: {base_url: 'http://a'}\nenvironments: {b: {services: *all}}\n";
    for (settings, part) in [
        (shared, "tm.yaml:3"),
        (aliased, "Put this under `services`"),
    ] {
        rig.project.write("tm.yaml", settings);
        assert_has(
            &rig.project.json(2, &["import", "openapi", "api/doc.yaml"])["error"],
            &[part],
        );
        assert_eq!(rig.project.read("tm.yaml"), settings);
        assert!(!rig.project.path("tools").exists());
    }
}
