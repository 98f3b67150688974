//! An agent's file.

use tempfile::TempDir;
use toolmill_workspace::{LoadError, Problem, Workspace, decode_text, split_front_matter};

const FILE: &str = "agents/fuzzed.md";

fn assert_points_into(problem: &Problem, text: &str) {
    let lines = 1..=text.split('\n').count();
    assert!(lines.contains(&problem.line), "{problem:?}");
    let (start, end) = problem.highlight;
    let shown = problem.source.as_deref().unwrap_or_default();
    assert!(shown.get(start..end).is_some(), "{problem:?}");
}

/// Line ends make no difference, the prompt is the file's own text, and problems point into the file.
pub(crate) fn check(input: &[u8]) -> bool {
    let Ok(text) = decode_text(input) else {
        return false;
    };
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let parts = split_front_matter(FILE, &text);
    assert_eq!(split_front_matter(FILE, &text.replace('\n', "\r\n")), parts);
    match parts {
        Ok((_, prompt)) => assert!(text.trim_end().ends_with(&prompt)),
        Err(problem) => {
            assert_points_into(&problem, &text);
            return false;
        }
    }
    let folder = TempDir::new().unwrap();
    std::fs::create_dir(folder.path().join("agents")).unwrap();
    std::fs::write(folder.path().join(FILE), input).unwrap();
    let workspace = Workspace::open(folder.path(), None).unwrap();
    match workspace.agent("fuzzed") {
        Ok(_) => true,
        Err(LoadError::Broken(problems)) => {
            let own = problems.iter().filter(|it| it.file == FILE);
            own.for_each(|it| assert_points_into(it, &text));
            false
        }
        Err(other) => panic!("{other}"),
    }
}
