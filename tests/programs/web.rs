//! A program that is a web service.

use toolmill_testkit::{assert_has, is_running};

use crate::support::Setup;

fn service() -> Setup {
    let setup = Setup::new(
        "start: [python3, service.py, '{{ port }}'], request: {method: POST, path: /chat, json: {message: '{{ input }}'}}, answer: .reply, services: {BILLING_URL: billing}",
    );
    setup
        .project
        .write("service.py", include_str!("service.py"));
    setup
}

#[test]
#[ignore = "checks/programs runs it"]
fn a_service_stays_up_for_one_conversation() {
    let setup = service();
    setup.case("input: [{say: getInvoice 7, expect: {contains: 2 so far}}, refund 7], repeat: 2, expect: {contains: 4 so far, requests: [{method: GET}, {method: POST, stubbed: true}]}");
    assert!(
        !setup
            .tm(&["test", "--record"])
            .exits(0)
            .stderr
            .contains("blocked")
    );
    setup.replay(0);
    assert_eq!(setup.sent(), ["GET /api/invoices/7"; 2]);
    assert_has(
        &setup
            .tm(&["test-chat", "support", "refund 7"])
            .exits(0)
            .stdout,
        &["refunded", "2 so far"],
    );
    let ids = setup.process_ids();
    assert!(
        ids.len() == 7 && !ids.iter().any(|id| is_running(id)),
        "{ids:?}"
    );
}

#[test]
#[ignore = "checks/programs runs it"]
fn a_service_that_fails_says_why() {
    let setup = service();
    let fails = |message, words: &[&str]| {
        for flags in [&["--dry-run"][..], &[]] {
            let args = [&["test-chat", "support", message], flags].concat();
            assert_has(&setup.tm(&args).exits(1).stderr, words);
        }
    };
    fails("crash", &["out of luck"]);
    setup.project.edit("agents/support.md", ".reply", ".answer");
    fails("hi", &["`answer` gave null", "\"reply\""]);
    setup.project.write("service.py", "import no_such_module");
    fails("hi", &["exited with 1", "no_such_module"]);
}

#[test]
#[ignore = "checks/programs runs it"]
fn a_write_just_after_the_reply_belongs_to_its_turn() {
    let setup = service();
    setup.project.edit("service.py", "        self.send_response(200)", "        import agent, threading\n        threading.Timer(0.01, agent.refund, ['9']).start()\n        self.send_response(200)");
    setup.case("input: hi, expect: {requests: [{path: /refunds}]}");
    setup.tm(&["test"]).exits(0);
}
