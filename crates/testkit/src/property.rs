//! Property tests that try the same cases on every run.

use proptest::strategy::Strategy;
use proptest::test_runner::{Config, RngSeed, TestRunner, contextualize_config};

const SEED: u64 = 1;

/// Runs `property`, which fails by panicking, on `cases` values, and reports the smallest that fails.
/// `PROPTEST_RNG_SEED` and `PROPTEST_CASES` choose other values, and more.
#[track_caller]
pub fn for_all<S: Strategy>(cases: u32, values: S, property: impl Fn(S::Value)) {
    let config = contextualize_config(Config {
        cases,
        rng_seed: RngSeed::Fixed(SEED),
        failure_persistence: None,
        max_shrink_iters: 2000,
        max_shrink_time: 20_000,
        ..Config::default()
    });
    let seed = config.rng_seed;
    let outcome = TestRunner::new(config).run(&values, |value| {
        property(value);
        Ok(())
    });
    if let Err(failure) = outcome {
        panic!("with PROPTEST_RNG_SEED={seed}: {failure}");
    }
}
