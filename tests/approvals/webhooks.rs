//! Each signed delivery starts one run, and nothing else starts any.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use hmac::{Hmac, KeyInit, Mac};
use serde_json::json;
use sha2::Sha256;
use toolmill_testkit::{Answer, Client, Served, assert_has};

use crate::support::*;

const BODY: &str = r#"{"action": "opened", "n": "7"}"#;
const TASK: &str = "tool: note\nargs: {to: '{{ event.n }}'}\nwebhook: {secret: '{{ secrets.HOOK_SECRET }}', when: .action == \"opened\"}";

fn serve(bank: &Bank) -> Served {
    Served::start(
        bank.project("")
            .with("tasks/t.yaml", TASK)
            .with("tasks/quiet.yaml", "handler: return 1"),
    )
}

fn signature(key: &[u8], text: &str) -> Vec<u8> {
    let mac = Hmac::<Sha256>::new_from_slice(key)
        .unwrap()
        .chain_update(text);
    mac.finalize().into_bytes().to_vec()
}

fn as_github(client: &Client, secret: &str, id: &str, body: &str) -> Client {
    let hex = toolmill_text::hex(&signature(secret.as_bytes(), body));
    client
        .with("x-hub-signature-256", &format!("sha256={hex}"))
        .with("x-github-delivery", id)
}

fn as_standard(client: &Client, key: &[u8], id: &str, age: i64) -> Client {
    let time = jiff::Timestamp::now().as_second() - age;
    let signed = STANDARD.encode(signature(key, &format!("{id}.{time}.{BODY}")));
    let client = client
        .with("webhook-id", id)
        .with("webhook-timestamp", &time.to_string());
    client.with("webhook-signature", &format!("v1,b2xk v1,{signed}"))
}

fn post(client: &Client, body: &str) -> Answer {
    client.send_bytes("POST /hooks/t", body).answer()
}

#[test]
fn a_delivery_starts_one_run_however_often_and_wherever_it_arrives() {
    let bank = Bank::open();
    let served = serve(&bank);
    let (_process, other) = served.replica();
    let clients = [served.stranger(), other].map(|it| as_github(&it, HOOK_SECRET, "d1", BODY));
    let receipts = std::thread::scope(|scope| {
        let tries = clients.iter().cycle().take(8);
        let tries =
            Vec::from_iter(tries.map(|client| scope.spawn(|| post(client, BODY).is(202).json())));
        Vec::from_iter(tries.into_iter().map(|it| it.join().unwrap()))
    });
    assert!(
        receipts
            .iter()
            .all(|it| it["debugId"] == receipts[0]["debugId"])
    );
    assert_eq!(
        receipts.iter().filter(|it| it["isRepeat"] == false).count(),
        1
    );
    reaches(&served.project, &receipts[0]["debugId"], "success");
    bank.assert_writes(&["/note/7"]);
    assert_eq!(runs_of(&served.project, "t").len(), 1);
}

#[test]
fn standard_webhooks_are_checked_with_their_time() {
    let (bank, key) = (Bank::open(), b"\x00\xff twenty-four bytes long");
    let project = bank.project("").with("tasks/t.yaml", TASK);
    let served = Served::start(project.with(
        ".env",
        format!("KEY={KEY}\nHOOK_SECRET=whsec_{}", STANDARD.encode(key)),
    ));
    let stranger = &served.stranger();
    for age in [400, -400] {
        assert_has(
            &post(&as_standard(stranger, key, "m1", age), BODY)
                .is(401)
                .text,
            &["five minutes"],
        );
    }
    post(
        &as_standard(stranger, key, "m1", 0).with("webhook-id", "m2"),
        BODY,
    )
    .is(401);
    let receipt = post(&as_standard(stranger, key, "m1", 100), BODY)
        .is(202)
        .json();
    assert_eq!(
        post(&as_standard(stranger, key, "m1", 0), BODY)
            .is(202)
            .json()["isRepeat"],
        true
    );
    reaches(&served.project, &receipt["debugId"], "success");
    bank.assert_writes(&["/note/7"]);
}

#[test]
fn what_is_unsigned_wrongly_signed_or_oversized_starts_nothing() {
    let bank = Bank::open();
    let served = serve(&bank);
    let stranger = &served.stranger();
    let signed = |body: &str| as_github(stranger, HOOK_SECRET, "d1", body);
    for client in [
        stranger.clone(),
        served.admin.clone(),
        as_github(stranger, "another", "d1", BODY),
        as_github(stranger, "", "d1", BODY),
        signed("{}"),
        stranger.with("x-hub-signature-256", "sha256="),
        stranger.with("x-hub-signature-256", "sha256=é1"),
        stranger.with("webhook-signature", "v1,"),
    ] {
        post(&client, BODY).is(401);
    }
    let large = &json!({"action": "opened", "n": "7".repeat(5 << 20)}).to_string();
    post(&signed(large), large).is(413);
    assert_has(&post(&signed("a=1"), "a=1").is(400).text, &["not JSON"]);
    for path in ["quiet", "nobody", "..%2Ftm", "%ff"] {
        signed(BODY)
            .send_bytes(&format!("POST /hooks/{path}"), BODY)
            .answer()
            .is(404);
    }
    let closed = r#"{"action": "closed"}"#;
    for answer in [
        post(&signed(closed), closed),
        post(&signed(BODY).with("x-github-event", "ping"), BODY),
    ] {
        assert_eq!(answer.is(202).json()["debugId"], json!(null));
    }
    assert_eq!(served.project.json(0, &["runs"])["count"], 0);
}

#[test]
fn a_server_without_the_secret_accepts_no_signature() {
    for variables in ["", "HOOK_SECRET="] {
        let bank = Bank::open();
        let served = Served::start(
            bank.project("")
                .with("tasks/t.yaml", TASK)
                .with(".env", variables),
        );
        let answer = post(&as_github(&served.stranger(), "", "d1", BODY), BODY);
        assert!([401, 500].contains(&answer.status), "{answer:?}");
        assert_eq!(served.project.json(0, &["runs"])["count"], 0);
    }
}

#[test]
fn the_secret_in_a_body_is_not_stored() {
    let bank = Bank::open();
    let served = serve(&bank);
    let body = &json!({"action": "opened", "n": "7", "signed_with": HOOK_SECRET}).to_string();
    let receipt = post(
        &as_github(&served.stranger(), HOOK_SECRET, "d1", body),
        body,
    )
    .is(202)
    .json();
    reaches(&served.project, &receipt["debugId"], "success");
    assert!(!served.project.stored_text().contains(HOOK_SECRET));
}
