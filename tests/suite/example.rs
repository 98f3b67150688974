//! examples/billing, whose recordings are those of the embedded model.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::json;
use toolmill_testkit::{Project, Server, assert_has, model};

use crate::support::{column, failures, files_in};

fn files() -> BTreeMap<String, String> {
    files_in(&Path::new(env!("CARGO_MANIFEST_DIR")).join("examples/billing"))
}

fn copy() -> Project {
    let each = files().into_iter();
    each.fold(Project::empty(), |project, (name, text)| {
        project.with(&name, text)
    })
}

#[test]
fn its_suite_passes_with_no_variable_and_leaves_nothing_out() {
    let project = copy();
    let report = project.json(0, &["test"]);
    assert_eq!(
        column(&report["cases"], "source"),
        json!(vec!["replayed"; 11])
    );
    assert_eq!(report["unexercisedTools"], json!([]));
    assert_eq!(project.json(0, &["test", "--prune"])["pruned"], json!([]));
}

#[test]
fn breaking_a_mapping_the_prompt_or_a_hook_points_at_the_cause() {
    for (file, from, to, parts) in [
        (
            "tools/getInvoice.yaml",
            ".total",
            ".sum",
            [
                "The result of getInvoice changed: look at its mapping",
                ".amount: expected 89.5, saw null",
            ],
        ),
        (
            "agents/support_client.md",
            "briefly",
            "at length",
            ["The agent's prompt changed", "Answer at length."],
        ),
        (
            "tools/sendInvoice.yaml",
            "toUpperCase",
            "toLowerCase",
            [
                ".path: expected \"/invoices/INV-2026-002/send\"",
                "saw \"/invoices/inv-2026-002/send\"",
            ],
        ),
        (
            "tools/sendInvoice.yaml",
            "toUpperCase",
            "toUppercase",
            [
                "`preprocess` failed at tools/sendInvoice.yaml:8",
                "not a function",
            ],
        ),
    ] {
        let project = copy();
        project.edit(file, from, to);
        assert_has(&failures(&project.json(1, &["test"])), &parts);
    }
}

#[test]
fn the_demos_copy_has_every_file() {
    let model = Server::replying([model::says("Yes.")]);
    let project = Project::empty();
    let report = project.json(0, &["demo", "--base-url", &model.url, "--model", "small-1"]);
    assert_eq!(report["steps"][2]["passed"], 11);
    let (mut copied, mut own) = (
        files_in(Path::new(report["workspace"].as_str().unwrap())),
        files(),
    );
    // The demo adds its model to the settings.
    assert!(
        copied
            .remove("tm.yaml")
            .unwrap()
            .starts_with(&own.remove("tm.yaml").unwrap())
    );
    assert_eq!(copied, own);
}
