//! Filters over inputs that are larger than their limits.

use std::time::Duration;

use serde_json::{Value, json};
use toolmill_script::{Limits, ScriptError};

use crate::support::{CRAMPED, HASTY, PATIENT, engine, run_jq};

/// About 2 MiB of text, which takes over 50 MiB as values.
fn records() -> Value {
    vec![json!({"n": 1}); 250_000].into()
}

#[tokio::test]
async fn the_input_does_not_count_as_a_filters_memory() {
    let (engine, input, args) = (engine(), records(), json!({}));
    let run = |filter| run_jq(&engine, filter, &input, None, &args, CRAMPED);
    assert_eq!(run("map(.n) | add").await, Ok(json!(250_000)));
    #[cfg(target_os = "linux")]
    assert_eq!(
        run(r#"[repeat("a" * 100000)]"#).await,
        Err(ScriptError::MemoryLimit(CRAMPED.memory))
    );
}

#[tokio::test]
async fn a_large_input_adds_time_but_an_endless_filter_still_ends() {
    let (engine, input, args) = (engine(), json!("a".repeat(8 << 20)), json!({}));
    let no_time = Limits {
        compute: Duration::ZERO,
        ..PATIENT
    };
    let size = run_jq(&engine, "utf8bytelength", &input, None, &args, no_time);
    assert_eq!(size.await, Ok(json!(8 << 20)));
    let endless = run_jq(&engine, "last(repeat(1))", &input, None, &args, HASTY);
    assert_eq!(endless.await, Err(ScriptError::TimeLimit(HASTY.compute)));
}

#[tokio::test]
async fn strings_that_share_the_inputs_memory_change_apart() {
    let input = json!({"a": "x", "b": "y", "c": "\"\n", "": ""});
    let filter = r#"reduce range(2) as $_ (.; .a += "-long" | .c += .b)"#;
    let changed = run_jq(&engine(), filter, &input, None, &json!({}), PATIENT).await;
    let expected = json!({"a": "x-long-long", "b": "y", "c": "\"\nyy", "": ""});
    assert_eq!(changed, Ok(expected));
}
