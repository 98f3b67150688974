//! Getting a model from a hub into the cache.

use std::fs;

use axum::http::StatusCode;
use toolmill_trace::Event;

use crate::mock_hub::{HubFault, MockHub};
use crate::support::assert_has;

const PART: &str = "download/model.safetensors.part";

fn leave_part(hub: &MockHub, bytes: &[u8]) {
    fs::create_dir_all(hub.cached("download")).unwrap();
    fs::write(hub.cached(PART), bytes).unwrap();
}

fn weights(hub: &MockHub) -> Vec<u8> {
    fs::read(hub.original("model.safetensors")).unwrap()
}

#[tokio::test]
async fn says_the_size_first_and_finishes_each_progress() {
    let hub = MockHub::start(&[]).await;
    let caller = hub.caller();
    caller.ask("Hello").await.unwrap();

    assert_has(
        &caller.notices(),
        &["no SHA-256 for config.json, tokenizer.json"],
    );
    let events = caller.events.lock().unwrap();
    assert_has(
        &format!("{:?}", events[0]),
        &["Notice", "acme/tiny", "KiB", "tiny@main"],
    );
    let finished = events.iter().filter_map(|event| match event {
        Event::Progress {
            task, done, total, ..
        } if done == total => Some(task.as_str()),
        _ => None,
    });
    assert_eq!(
        finished.collect::<Vec<_>>(),
        [
            "Downloading config.json",
            "Downloading tokenizer.json",
            "Downloading model.safetensors",
            "Verifying model.safetensors",
            "Quantising the model",
        ]
    );
    assert!(!hub.cached("download").exists());
}

#[tokio::test]
async fn offline_refuses_until_the_model_is_cached() {
    let mut hub = MockHub::start(&[]).await;
    let online = hub.caller();
    hub.settings.offline = true;
    assert_has(
        &hub.caller().refusal().await,
        &["HF_HUB_OFFLINE", "another provider"],
    );
    assert!(hub.served().offsets.is_empty());

    let first = online.ask("Hello").await.unwrap();
    let caller = hub.caller();
    assert_eq!(caller.ask("Hello").await.unwrap().message, first.message);
    assert_eq!(caller.notices(), "");
}

#[tokio::test]
async fn resumes_what_an_earlier_run_left() {
    let hub = MockHub::start(&[]).await;
    leave_part(&hub, &weights(&hub)[..1000]);
    hub.caller().ask("Hello").await.unwrap();
    assert_eq!(hub.served().offsets, [1000]);
}

#[tokio::test]
async fn a_whole_part_is_only_verified() {
    let hub = MockHub::start(&[]).await;
    leave_part(&hub, &weights(&hub));
    hub.caller().ask("Hello").await.unwrap();
    assert!(hub.served().offsets.is_empty());
}

#[tokio::test]
async fn resumes_after_each_dropped_connection() {
    let hub = MockHub::start(&[HubFault::DropAfter(1000); 4]).await;
    hub.caller().ask("Hello").await.unwrap();
    assert_eq!(hub.served().offsets, [0, 1000, 2000, 3000, 4000]);
}

#[tokio::test]
async fn takes_the_whole_file_from_a_hub_that_ignores_range() {
    let hub = MockHub::start(&[HubFault::IgnoreRange]).await;
    leave_part(&hub, &weights(&hub)[..1000]);
    hub.caller().ask("Hello").await.unwrap();
    assert_eq!(hub.served().offsets, [1000]);
}

#[tokio::test]
async fn starts_again_when_the_range_is_refused() {
    let hub = MockHub::start(&[HubFault::Status(StatusCode::RANGE_NOT_SATISFIABLE)]).await;
    leave_part(&hub, &weights(&hub)[..1000]);
    hub.caller().ask("Hello").await.unwrap();
    assert_eq!(hub.served().offsets, [1000, 0]);
}

#[tokio::test]
async fn starts_again_when_the_old_part_was_wrong() {
    let hub = MockHub::start(&[]).await;
    leave_part(&hub, &[7; 1000]);
    hub.caller().ask("Hello").await.unwrap();
    assert_eq!(hub.served().offsets, [1000, 0]);
}

#[tokio::test]
async fn wrong_bytes_are_refused_and_the_next_run_works() {
    let hub = MockHub::start(&[HubFault::FlipByte, HubFault::ExtraByte]).await;
    assert_has(
        &hub.caller().refusal().await,
        &["wrong checksum", "Try again"],
    );
    assert_has(&hub.caller().refusal().await, &["longer than"]);
    assert!(!hub.cached("q8_0.gguf").exists());
    hub.caller().ask("Hello").await.unwrap();
}

#[tokio::test]
async fn gives_up_on_a_hub_that_keeps_failing() {
    let hub = MockHub::start(&[HubFault::Status(StatusCode::BAD_GATEWAY); 9]).await;
    assert_has(
        &hub.caller().refusal().await,
        &["502", "try again", "a folder"],
    );
    assert_eq!(hub.served().offsets.len(), 3);
}

#[tokio::test]
async fn a_forbidden_model_points_to_the_token() {
    let hub = MockHub::start(&[HubFault::Status(StatusCode::FORBIDDEN)]).await;
    assert_has(&hub.caller().refusal().await, &["403", "HF_TOKEN"]);
}

#[tokio::test]
async fn an_alias_names_a_pinned_model_whose_size_is_known() {
    let hub = MockHub::start(&[]).await;
    let mut caller = hub.caller();
    caller.model = "Granite-4.0-350M".to_owned();
    assert_has(
        &caller.refusal().await,
        &["404", "Check the name", "smaller model"],
    );
    assert_has(
        &caller.notices(),
        &[toolmill_local::DEFAULT_MODEL, "679.0 MiB", "@bd8a1497"],
    );
}

#[tokio::test]
async fn an_unreachable_hub_says_how_to_go_on() {
    let mut hub = MockHub::start(&[]).await;
    // Bound but not listening, so the port refuses connections and nothing else can take it.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    hub.settings.hub = format!("http://{}", socket.local_addr().unwrap());
    assert_has(
        &hub.caller().refusal().await,
        &["cannot be reached", "another provider"],
    );
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_full_disk_says_how_to_go_on() {
    let hub = MockHub::start(&[]).await;
    fs::create_dir_all(hub.cached("download")).unwrap();
    std::os::unix::fs::symlink("/dev/full", hub.cached(PART)).unwrap();
    assert_has(
        &hub.caller().refusal().await,
        &["disk is full", "TM_CACHE_DIR"],
    );
}

#[tokio::test]
async fn the_token_is_sent_and_redacted() {
    let mut hub = MockHub::start(&[]).await;
    hub.settings.token = Some("hf_not-a-real-token".to_owned());
    let caller = hub.caller();
    caller.ask("Hello").await.unwrap();
    assert_eq!(
        hub.served().authorization.as_deref(),
        Some("Bearer hf_not-a-real-token")
    );
    assert!(caller.tracer.redactor().finds("hf_not-a-real-token"));
}

#[tokio::test]
async fn another_architecture_is_refused_before_its_weights() {
    let hub = MockHub::start(&[]).await;
    fs::write(hub.original("config.json"), r#"{"model_type": "gpt2"}"#).unwrap();
    assert_has(
        &hub.caller().refusal().await,
        &["`gpt2`", "Granite", "openai-chat"],
    );
    assert!(hub.served().offsets.is_empty());
}

#[tokio::test]
async fn two_callers_at_once_download_once() {
    let hub = MockHub::start(&[]).await;
    let (one, other) = (hub.caller(), hub.caller());
    let (first, second) = tokio::join!(one.ask("Hello"), other.ask("Hello"));
    assert_eq!(first.unwrap().message, second.unwrap().message);
    assert_eq!(hub.served().offsets, [0]);
}

#[tokio::test]
async fn a_damaged_cache_is_made_again() {
    let hub = MockHub::start(&[]).await;
    hub.caller().ask("Hello").await.unwrap();
    let sound = fs::read(hub.cached("q8_0.gguf")).unwrap();
    let mut flipped = sound.clone();
    flipped[sound.len() / 2] ^= 1;
    for damaged in [&flipped[..], &sound[..1000], &[]] {
        fs::write(hub.cached("q8_0.gguf"), damaged).unwrap();
        let caller = hub.caller();
        caller.ask("Hello").await.unwrap();
        assert_has(&caller.notices(), &["is damaged"]);
        assert!(fs::read(hub.cached("q8_0.gguf")).unwrap() == sound);
    }
}

#[tokio::test]
async fn a_name_cannot_leave_the_cache() {
    let hub = MockHub::start(&[]).await;
    let mut caller = hub.caller();
    for name in [
        "../x-9f2/y",
        "a/..",
        "a/b@../../c",
        "a/b@",
        "a\\b/c",
        "a/b/c",
        "./gone",
        "gpt",
    ] {
        caller.model = name.to_owned();
        assert_has(
            &caller.refusal().await,
            &["is not a model name", "smollm2-135m"],
        );
    }
    assert!(!hub.settings.cache_dir.exists());
}
