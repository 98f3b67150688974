//! One program for every target, so that there is one build. fuzz/run starts it.
#![no_main]

static TARGET: std::sync::LazyLock<toolmill_fuzzing::Target> = std::sync::LazyLock::new(|| {
    toolmill_fuzzing::target(&std::env::var("FUZZ_TARGET").unwrap_or_default())
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    TARGET(input);
});
