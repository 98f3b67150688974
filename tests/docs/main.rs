//! Follows the README and each page of the manual, through the real binary and loopback mocks.
//!
//! | A fenced block of | Is |
//! |---|---|
//! | `sh`, or `console` after `$ ` | Run line by line; `commands.rs` lists the exceptions. A line must succeed unless its comment says `exit code N`. |
//! | `yaml`, `python` or `sh` that starts with `# PATH`, or `markdown PATH` | Written and checked. Outside a guide, a tool, an agent or tests are also run. |
//! | `text output` | Looked for, line by line, in what the last commands printed. `…` stands for any text. |
//! | `json` | Parsed. With `json from COMMAND`, its fields are compared with that command's. |
//! | A language in `NOT_RUN` | Left alone |
//!
//! A guide starts in an empty folder, and all its commands run, in one shell. Only its model is a mock.
//! `reader.rs` fills in what a reader would copy from earlier output: `tm_...`, `ID`, `DEBUG_ID`, the server's address
//! and the demo's folder.
//!
//! `DOCS_PAGE=guides/sql cargo test --test docs every_example` follows only the pages with that in their path.
#![expect(
    clippy::unwrap_used,
    clippy::panic,
    reason = "a test fails by panicking"
)]

mod architecture;
mod commands;
mod generated;
mod links;
mod markdown;
mod mocks;
mod reader;

use std::panic::catch_unwind;

use toolmill_testkit::assert_has;

use markdown::{Page, pages};
use reader::Reader;

/// Each with its reason.
const NOT_RUN: [(&str, &str); 6] = [
    ("text", "a drawing, a message or a part of some output"),
    (
        "rust",
        "src/lib.rs compiles docs/reference/library.md as a doctest",
    ),
    (
        "python",
        "checks/openai runs that of docs/guides/call-an-agent.md",
    ),
    ("mermaid", "a diagram"),
    ("toml", "another program's manifest"),
    ("nginx", "another program's settings"),
];

fn follow(page: &Page) {
    let mut reader = Reader::new(page);
    for block in page.blocks() {
        reader.place = format!("{}:{}", page.name, block.line);
        if let Some(path) = block.path() {
            reader.file(path, &block.text);
        } else if matches!(block.language, "sh" | "console") {
            reader.commands(&block.commands());
        } else if (block.language, block.label) == ("text", "output") {
            reader.output(&block.text);
        } else if block.language == "json" {
            reader.json(&block.text, block.label.strip_prefix("from "));
        } else {
            let is_exempt = NOT_RUN.iter().any(|it| it.0 == block.language);
            let has_command = block.text.lines().any(|it| it.starts_with("tm "));
            assert!(
                is_exempt && !has_command,
                "{}: nothing tries this block. See the top of tests/docs/main.rs.",
                reader.place
            );
        }
    }
    reader.assert_stayed_on_loopback();
}

#[test]
fn every_example_holds() {
    let pages = pages();
    assert!(pages.iter().flat_map(Page::blocks).count() > 50);
    let wanted = std::env::var("DOCS_PAGE").unwrap_or_default();
    let is_chosen = |page: &&Page| !page.runs_programs() && page.name.contains(&wanted);
    let chosen = Vec::from_iter(pages.iter().filter(is_chosen));
    assert!(!chosen.is_empty(), "no page has `{wanted}` in its path");
    let failed = chosen
        .iter()
        .filter(|it| catch_unwind(|| follow(it)).is_err());
    assert_eq!(Vec::from_iter(failed.map(|it| &it.name)), [""; 0]);
}

#[test]
#[ignore = "checks/programs runs it"]
fn the_examples_of_programs_hold() {
    let followed = pages()
        .into_iter()
        .filter(Page::runs_programs)
        .map(|it| follow(&it));
    assert_eq!(followed.count(), 2);
}

#[test]
fn a_wrong_example_is_noticed() {
    for (block, complaint) in [
        ("sh\ntm test-tool getInvoices", "getInvoices"),
        ("sh\ntm monitor --tools x", "--tools"),
        ("sh\nmake test", "is not tm"),
        ("yaml\n# tm.yaml\nservice: {}", "service"),
        ("yaml\n# tools/a.yaml\nhandler: throw 'broken'", "broken"),
        ("yaml\nvars: {}", "nothing tries"),
        ("text\ntm check", "nothing tries"),
        ("text output\n1 passed", "`1 passed` is not in"),
        ("json from tm check --json\n{\"faults\": []}", "faults"),
    ] {
        let page = Page {
            name: "wrong.md".to_owned(),
            text: format!("```{block}\n```\n"),
        };
        let panic = catch_unwind(|| follow(&page)).unwrap_err();
        let said = panic.downcast_ref::<String>().unwrap();
        assert_has(said, &["wrong.md:1", complaint]);
    }
}
