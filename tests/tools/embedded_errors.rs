//! Errors inside a response whose status says success.

use serde_json::{Value, json};
use toolmill_testkit::{Response, assert_has};

use crate::support::*;

fn answering(body: Value, tool: &str) -> Rig {
    Rig::replying([Response::json(200, body)], tool)
}

#[test]
fn a_mapping_cannot_turn_an_error_into_null() {
    for body in [
        json!({"data": null, "errors": [{"message": "not allowed"}]}),
        json!({"ok": false, "error": "not allowed"}),
        json!({"status": "error", "message": "not allowed"}),
    ] {
        let rig = answering(body, &format!("{GET}\nmapping: .data.orders"));
        rig.fails(
            &[],
            1,
            "api_call",
            &["answered 200 with an error", "not allowed", "`error_when`"],
        );
    }
}

#[test]
fn data_beside_errors_is_marked_as_a_part() {
    let body = json!({"data": {"orders": [1], "total": null}, "errors": [{"message": "no total"}]});
    let reply = answering(body, &format!("{GET}\nmapping: .data.orders")).run(0, &[]);
    assert_eq!(reply["result"], json!([1]));
    assert_has(&reply["incomplete"], &["no total"]);
}

#[test]
fn a_service_states_its_own_convention_and_a_tool_overrides_it() {
    let body = json!({"rc": 7, "why": "locked", "ok": false});
    let request = |rule: &str| format!("request: {{service: api, path: /, error_when: {rule}}}");
    let rig = answering(body.clone(), GET).service("error_when: .rc != 0");
    rig.fails(&[], 1, "api_call", &["\"rc\":7"]);
    let rig = rig.tool("t", &request("'if .rc > 5 then .why else null end'"));
    rig.fails(&[], 1, "api_call", &["with an error: locked."]);
    assert_eq!(rig.tool("t", &request("false")).result(&[]), body);
}

#[test]
fn a_rule_that_cannot_work_is_refused() {
    for (rule, said) in [("true", "every response"), ("'.a |'", "does not parse")] {
        let rig = Rig::new(&format!(
            "request: {{service: api, path: /, error_when: {rule}}}"
        ));
        assert_has(&rig.run(2, &[])["error"], &[said]);
    }
}
