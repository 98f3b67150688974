//! The rules of docs/contributing/architecture.md that the compiler does not hold.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use crate::markdown::checkout;

const MIDDLE: [&str; 3] = ["runtime", "suite", "workbench"];

/// Each source file of a crate, by its path from `src`.
fn sources(name: &str) -> Vec<(String, String)> {
    let root = checkout().join("crates").join(name).join("src");
    let entries = walkdir::WalkDir::new(&root).into_iter();
    let paths = entries.map(|entry| entry.unwrap().into_path());
    let read = |path: &Path| {
        let name = path.strip_prefix(&root).unwrap().to_str().unwrap();
        (name.to_owned(), std::fs::read_to_string(path).unwrap())
    };
    paths
        .filter(|path| path.is_file())
        .map(|path| read(&path))
        .collect()
}

fn first_word(text: &str) -> &str {
    let is_past_word = |c: char| !c.is_alphanumeric() && c != '_';
    text.split(is_past_word).next().unwrap()
}

#[test]
fn modules_import_in_one_direction() {
    for name in MIDDLE {
        let sources = sources(name);
        let mut imports: BTreeMap<_, _> = sources
            .iter()
            .map(|(path, _)| (first_word(path), BTreeSet::new()))
            .collect();
        for (path, text) in &sources {
            let code = text
                .lines()
                .filter(|line| !line.trim_start().starts_with("//"));
            for used in code
                .flat_map(|line| line.split("crate::").skip(1))
                .map(first_word)
            {
                assert!(
                    imports.contains_key(used),
                    "{name}/{path} imports through lib.rs"
                );
                if used != first_word(path) {
                    imports.get_mut(first_word(path)).unwrap().insert(used);
                }
            }
        }
        assert!(imports.values().any(|used| !used.is_empty()), "{name}");
        // What is left once the modules that import nothing are taken away holds a cycle.
        while let Some((&leaf, _)) = imports.iter().find(|(_, used)| used.is_empty()) {
            imports.remove(leaf);
            for used in imports.values_mut() {
                used.remove(leaf);
            }
        }
        assert!(imports.is_empty(), "{name} has a cycle among {imports:#?}");
    }
}

#[test]
fn no_type_has_methods_in_more_than_three_files() {
    for name in MIDDLE {
        let sources = sources(name);
        let mut files = BTreeMap::<_, BTreeSet<_>>::new();
        for (path, text) in &sources {
            for header in text.lines().filter(|line| line.starts_with("impl")) {
                let target = header.trim_end_matches(" {").rsplit(' ').next().unwrap();
                files.entry(first_word(target)).or_default().insert(path);
            }
        }
        assert!(!files.is_empty(), "{name}");
        files.retain(|_, files| files.len() > 3);
        assert!(files.is_empty(), "{name}: {files:#?}");
    }
}

#[test]
fn the_page_lists_every_crate() {
    let page =
        std::fs::read_to_string(checkout().join("docs/contributing/architecture.md")).unwrap();
    for entry in checkout().join("crates").read_dir().unwrap() {
        let name = entry.unwrap().file_name().into_string().unwrap();
        assert!(page.contains(&format!("| `{name}` |")), "{name} has no row");
    }
}
