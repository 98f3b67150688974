//! A program that is a web service.

use toolmill_testkit::{assert_has, is_running};

use crate::support::Rig;

fn service() -> Rig {
    let rig = Rig::new(
        "start: [python3, service.py, '{{ port }}'], request: {method: POST, path: /chat, json: {message: '{{ input }}'}}, answer: .reply, services: {BILLING_URL: billing}",
    );
    rig.project.write("service.py", include_str!("service.py"));
    rig
}

#[test]
#[ignore = "checks/programs runs it"]
fn a_service_stays_up_for_one_conversation() {
    let rig = service();
    rig.case("input: [{say: getInvoice 7, expect: {contains: 2 so far}}, refund 7], repeat: 2, expect: {contains: 4 so far, requests: [{method: GET}, {method: POST, stubbed: true}]}");
    rig.tm(&["test", "--record"]).exits(0);
    rig.replay(0);
    assert_eq!(rig.sent(), ["GET /api/invoices/7"; 2]);
    assert_has(
        &rig.tm(&["test-chat", "support", "refund 7"])
            .exits(0)
            .stdout,
        &["refunded", "2 so far"],
    );
    let ids = rig.process_ids();
    assert!(
        ids.len() == 7 && !ids.iter().any(|id| is_running(id)),
        "{ids:?}"
    );
}

#[test]
#[ignore = "checks/programs runs it"]
fn a_service_that_fails_says_why() {
    let rig = service();
    let fails = |message, words: &[&str]| {
        for flags in [&["--dry-run"][..], &[]] {
            let args = [&["test-chat", "support", message], flags].concat();
            assert_has(&rig.tm(&args).exits(1).stderr, words);
        }
    };
    fails("crash", &["out of luck"]);
    rig.edit("agents/support.md", ".reply", ".answer");
    fails("hi", &["`answer` gave null", "\"reply\""]);
    rig.project.write("service.py", "import no_such_module");
    fails("hi", &["exited with 1", "no_such_module"]);
}
