//! The limits on files and on requests.

use serde_json::{Value, json};
use toolmill_testkit::assert_has;

use crate::support::*;

/// A PNG file of about `size` bytes.
fn image(size: usize) -> Value {
    let base64 = PNG.to_owned() + &"AAAA".repeat(size / 3);
    json!({"name": "shot.png", "contentType": "image/png", "base64": base64})
}

#[test]
fn files_may_pass_the_limit_on_text_and_have_limits_of_their_own() {
    let limits =
        "limits: {server_request_size: 10KiB, attachment_size: 50KiB, upload_size: 200KiB}";
    let scene = Scene::with(limits, |_| {});
    let with_files = |files: Vec<Value>| json!({"input": "Look", "files": files});
    scene
        .app
        .ok(RUN, &with_files(vec![image(50_000), image(40_000)]));
    for (body, part) in [
        (with_files(vec![image(52_000)]), "`limits.attachment_size`"),
        (with_files(vec![image(50_000); 4]), "`limits.upload_size`"),
        (with_files(vec![image(3); 21]), "limit of 20 files"),
        (
            json!({"input": "x".repeat(11_000)}),
            "`limits.server_request_size`",
        ),
    ] {
        assert_has(&scene.app.ask(RUN, &body).is(413).json()["error"], &[part]);
    }
    let long = scene.app.ask(CHAT, &chat(None, &[&"x".repeat(11_000)]));
    assert_has(&refusal(long, 413), &["`limits.server_request_size`"]);
    assert_eq!(scene.count("/v1/chat/completions"), 1);
}

#[test]
fn a_user_and_a_token_each_have_a_rate_that_spares_the_others() {
    let limits = "limits: {user_runs_per_minute: 1, token_requests_per_minute: 4}";
    let scene = Scene::with(limits, |_| {});
    let hi = |user| chat(Some(user), &["Hi"]);
    scene.app.ok(CHAT, &hi("ada"));
    let refused = scene.app.ask(CHAT, &hi("ada"));
    assert!(
        refused
            .header("retry-after")
            .unwrap()
            .parse::<u32>()
            .unwrap()
            > 1
    );
    assert_has(&refusal(refused, 429), &["`limits.user_runs_per_minute`"]);
    scene.app.ok(CHAT, &hi("bob"));
    let mut answers = (0..20).map(|_| scene.app.get("/api/v1/runs/none/answer"));
    let refused = answers.find(|it| it.status != 404).unwrap().is(429).json();
    assert_eq!(refused["code"], "rate_limited");
    assert_has(&refused["error"], &["`limits.token_requests_per_minute`"]);
    scene.other_app().ok(CHAT, &hi("ada"));
    for _ in 0..5 {
        scene.served.admin.ok(CHAT, &hi("ada"));
    }
}

#[test]
fn a_spent_budget_is_told_whatever_the_users_id() {
    let scene = Scene::with("budgets: [{scope: user, period: day, tokens: 1}]", |_| {});
    let request = chat(Some("shop: kim"), &["Hello"]);
    scene.app.ok(CHAT, &request);
    let refused = scene.app.ask(CHAT, &chat(Some("shop: kim"), &["Again"]));
    assert_has(&refused.text, &["of the user 'shop: kim' is spent"]);

    // This run has begun when its second call is refused.
    let refused = scene.app.ask(CHAT, &chat(Some("shop: lee"), &["do look"]));
    assert_has(&refused.text, &["of the user 'shop: lee' is spent"]);
}
