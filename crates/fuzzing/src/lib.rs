//! Internal to Toolmill: what must hold of each parser, whatever its input.
//!
//! `fuzz/run` calls these targets from libFuzzer, and `cargo test` calls them on `fuzz/seeds`.

#![expect(
    clippy::unwrap_used,
    clippy::panic,
    reason = "a target fails by panicking"
)]

mod arguments;
mod events;
mod front_matter;
mod import;

/// Panics at a fault. Otherwise it says whether the parser accepted the input.
pub type Target = fn(&[u8]) -> bool;

/// By the name of its folder of seeds.
pub fn target(name: &str) -> Target {
    match name {
        "arguments" => arguments::check,
        "curl" => import::check_curl,
        "events" => events::check,
        "front_matter" => front_matter::check,
        "openapi" => import::check_openapi,
        _ => panic!("there is no target `{name}`"),
    }
}

#[cfg(test)]
mod tests {
    use std::path::{Path, PathBuf};

    fn entries(folder: &Path) -> Vec<PathBuf> {
        let entries = folder.read_dir().unwrap();
        entries.map(|entry| entry.unwrap().path()).collect()
    }

    /// A seed that is refused by mistake would keep the fuzzer at the parser's door.
    #[test]
    fn every_seed_is_accepted_unless_its_name_says_refused() {
        let folders = entries(&Path::new(env!("CARGO_MANIFEST_DIR")).join("../../fuzz/seeds"));
        assert_eq!(folders.len(), 5);
        let name = |path: &Path| path.file_name().unwrap().to_str().unwrap().to_owned();
        for folder in folders {
            let target = super::target(&name(&folder));
            for seed in entries(&folder) {
                let input = std::fs::read(&seed).unwrap();
                let is_accepted = std::panic::catch_unwind(|| target(&input)).ok();
                let expected = !name(&seed).starts_with("refused");
                assert_eq!(is_accepted, Some(expected), "{}", seed.display());
            }
        }
    }
}
