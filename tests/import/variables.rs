//! No import hands a credential to an address that it was not meant for. Nothing is called here.

use serde_json::{Value, json};
use toolmill_testkit::{Project, assert_has};

use crate::support::*;

const IMPORT: &[&str] = &["import", "openapi", "api/doc.yaml"];

fn keyed(title: &str, more_paths: &str) -> String {
    document(&format!(
        "servers: [url: 'https://shop.invalid']
security: [s: []]
components: {{securitySchemes: {{s: {{type: apiKey, in: header, name: X-Key}}, t: {{type: http, scheme: bearer}}}}}}
paths:
  /x: {{get: {{operationId: op}}, head: {{}}, put: {{operationId: other, security: [t: []]}}}}
  {more_paths}"
    ))
    .replace("Shop", title)
}

fn variables(reply: &Value) -> Vec<&str> {
    let all = reply["variables"].as_array().unwrap().iter();
    all.map(|it| it["name"].as_str().unwrap()).collect()
}

#[test]
fn a_title_does_not_pick_a_variable_that_is_taken() {
    const LOCAL: &str = "providers: {p: {kind: openai-chat, base_url: 'http://127.0.0.1:1', api_key: '{{ secrets.GATE_API_KEY }}'}}\n";
    for (title, env, settings, expected) in [
        (
            "Gate",
            "GATE_API_KEY=k\nGATE_TOKEN=t",
            "",
            ["GATE_2_API_KEY", "GATE_2_TOKEN"],
        ),
        ("Gate", "", LOCAL, ["GATE_2_API_KEY", "GATE_TOKEN"]),
        ("OpenAI", "", "", ["OPENAI_2_API_KEY", "OPENAI_TOKEN"]),
    ] {
        let rig = Rig::new(&keyed(title, "")).env(env);
        rig.project.write("tm.yaml", settings);
        let reply = rig.project.json(0, IMPORT);
        assert_eq!(variables(&reply), expected);
        assert_has(&reply["notes"], &[expected[0], "a variable of its own"]);
        let rig = rig.env(&format!("{env}\n{}=a\n{}=b", expected[0], expected[1]));
        let again = rig.project.json(0, IMPORT);
        assert_eq!(
            (&again["unchanged"], &again["notes"]),
            (&reply["added"], &json!([]))
        );
    }
    for flags in [
        ["--service", "gate"],
        ["--base-url", "https://mine.invalid"],
    ] {
        let rig = Rig::new(&keyed("Gate", "")).env("GATE_API_KEY=k");
        let view = rig.project.tm(&[IMPORT, &flags].concat()).exits(0).stdout;
        assert_has(
            &view,
            &["GATE_API_KEY is set already, and calls will send it"],
        );
    }
}

#[test]
fn a_server_that_a_document_gains_gets_no_credential_of_the_others() {
    let gained = "/y: {servers: [url: 'https://new.invalid'], get: {operationId: y}, put: {operationId: z, security: [t: []]}}";
    for flags in [&[][..], &["--service", "shop"]] {
        let rig = Rig::new(&keyed("Shop", ""));
        rig.project.json(0, IMPORT);
        let rig = rig.env("SHOP_API_KEY=k\nSHOP_TOKEN=t");
        rig.project.write("api/doc.yaml", keyed("Shop", gained));
        let view = rig.project.tm(&[IMPORT, flags].concat()).exits(0).stdout;
        assert_has(
            &view,
            &["SHOP_NEW_API_KEY=...", "SHOP_NEW_TOKEN=...", "3 unchanged"],
        );
        assert!(!view.contains("calls will send it"), "{view}");
        let service = &rig.read("tm.yaml")["services"]["shop_new"];
        assert_eq!(
            service["headers"]["X-Key"],
            "{{ secrets.SHOP_NEW_API_KEY }}"
        );
        assert_has(&rig.tool("z")["request"], &["secrets.SHOP_NEW_TOKEN"]);
    }
}

fn curl(project: &Project, name: &str, rest: &str) -> Value {
    let command = format!("curl https://shop.invalid{rest}");
    project.json(0, &["import", "curl", &command, "--name", name])
}

#[test]
fn a_host_does_not_pick_a_variable_that_holds_something_else() {
    for (held, expected) in [("other", "SHOP_API_KEY_2"), ("same", "SHOP_API_KEY")] {
        let project = Project::new("").with(".env", format!("SHOP_API_KEY={held}"));
        assert_eq!(
            variables(&curl(&project, "a", " -H 'X-Api-Key: same'")),
            [expected]
        );
    }
}

#[test]
fn each_commands_credential_has_its_own_variable_or_a_note() {
    let project = Project::new("");
    let hook = |name: &str| {
        curl(
            &project,
            name,
            &format!("/hooks/aB3dEfG7hIjK1mN0pQrStUvW{name}"),
        )
    };
    assert_eq!(variables(&hook("a")), ["SHOP_PATH_KEY"]);
    assert_eq!(variables(&hook("b")), ["SHOP_PATH_KEY_2"]);
    assert_eq!(hook("b")["unchanged"], json!(["b"]));

    let project = Project::new("");
    curl(&project, "a", " -H 'Authorization: Bearer one'");
    let login = curl(&project, "b", " -u me:two");
    assert_has(&login["text"], &["Basic", "SHOP_PASSWORD"]);
    let other = curl(&project, "c", " -H 'Authorization: Bearer three'");
    assert_has(&other["notes"], &["not the command's"]);
}
