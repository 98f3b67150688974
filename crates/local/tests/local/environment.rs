//! Settings from the environment, which only a process of its own can be given.

use std::path::Path;
use std::process::Output;

use tokio::process::Command;
use toolmill_local::LocalModels;

use crate::mock_hub::MockHub;
use crate::support::{Caller, assert_has};

const IS_CHILD: &str = "TOOLMILL_TEST_CHILD";
const TEST: &str = "environment::processes_follow_their_variables_and_share_one_download";

async fn child(hub: &MockHub, offline: &str) -> Output {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command
        .args(["--exact", TEST])
        .env_remove("RUST_TEST_NOCAPTURE")
        .env(IS_CHILD, "1")
        .env("HF_ENDPOINT", &hub.settings.hub)
        .env("HF_TOKEN", " hf_not-a-real-token\n")
        .env("HF_HUB_OFFLINE", offline)
        .env("TM_CACHE_DIR", &hub.settings.cache_dir);
    command.output().await.unwrap()
}

#[track_caller]
fn assert_printed(output: &Output, part: &str) {
    assert_has(&String::from_utf8_lossy(&output.stdout), &[part]);
}

#[tokio::test]
async fn processes_follow_their_variables_and_share_one_download() {
    if std::env::var_os(IS_CHILD).is_some() {
        let mut caller = Caller::new(LocalModels::default(), "acme/tiny", Path::new("."));
        caller.sampling.max_output_tokens = Some(1);
        caller.ask("Hello").await.unwrap();
        return;
    }
    let hub = MockHub::start(&[]).await;
    assert_printed(&child(&hub, "TRUE").await, "HF_HUB_OFFLINE forbids");

    let (one, other) = tokio::join!(child(&hub, "0"), child(&hub, ""));
    for output in [one, other, child(&hub, "1").await] {
        assert_printed(&output, "1 passed");
    }
    assert!(hub.cached("q8_0.gguf").exists());
    let served = hub.served();
    assert_eq!(served.offsets, [0]);
    assert_eq!(
        served.authorization.as_deref(),
        Some("Bearer hf_not-a-real-token")
    );
}
