//! Files as other programs read them, and results that are files.

use serde_json::json;
use toolmill_testkit::{Response, Server, assert_has, model};

use crate::support::*;

#[test]
fn a_skill_loads_as_it_does_in_a_coding_cli() {
    let (project, model) = setup([model::says("Hi.")]);
    project.write("agents/clerk.md", agent("skills: [pdf]"));
    let long = "Reads PDFs. ".repeat(100);
    for description in [
        "Use when: a PDF is named",
        "Fixes issue #12 and more",
        "First line\nand a second: here",
        long.trim(),
    ] {
        let text = format!(
            "---\nname: pdf\ndescription: {description}\nargument-hint: [file] [page]\n---\nBody"
        );
        project.write("skills/pdf/SKILL.md", text);
        ask(&project, 0);
        assert_has(
            &last_messages(&model)[0]["content"],
            &[&format!("- pdf: {description}")],
        );
    }
}

#[test]
fn a_subagent_with_an_untidy_description_is_imported() {
    let (project, _model) = setup([model::says("Hi.")]);
    let dialogue = "Use this agent to review. Examples:\n\n<example>\nContext: a change\nuser: \"Review it\"\ntools: all of them\n</example>\nuser: again\nassistant: yes";
    for (key, description) in [
        ("untidy", dialogue.to_owned()),
        ("unclosed", "Reviews: all.\n<example>\nuser: hi".to_owned()),
        ("long", "Reviews. ".repeat(900) + "Done"),
    ] {
        let path = format!("in/{key}.md");
        project.write(
            &path,
            format!(
                "---\nname: r\ndescription: {description}\ncolor: red\ntools: echo\n---\nReview."
            ),
        );
        project.json(0, &["agents", "import", &path]);
        let shown = project.json(0, &["agents", "show", key]).to_string();
        assert_has(
            &shown,
            &[&json!(description).to_string(), "#dc2626", "[\"echo\"]"],
        );
    }
}

#[test]
fn a_subagent_may_give_its_colour_without_quotes() {
    let (project, _model) = setup([model::says("Hi.")]);
    project.write(
        "in/a.md",
        "---\nname: a\ndescription: d\ncolor: #ff6b6b\n---\nReview.",
    );
    project.json(0, &["agents", "import", "in/a.md"]);
    assert_has(
        &project.json(0, &["agents", "show", "a"]).to_string(),
        &["#ff6b6b"],
    );
}

#[test]
fn the_text_of_a_result_has_a_note_in_the_place_of_a_file() {
    let pdf = [b"%PDF-1.7\n".as_slice(), &[0xff; 100_000]].concat();
    let api = Server::replying([Response::new(200, pdf).header("content-type", "application/pdf")]);
    let (project, model) = setup([
        model::calls(&[("scan", json!({"id": "1"}))]),
        model::says("Done."),
    ]);
    project.write("tools/scan.yaml", api_tool(&api, "GET"));
    ask(&project, 0);
    let messages = last_messages(&model);
    let (result, label) = messages[3]["content"]
        .as_str()
        .unwrap()
        .split_once('\n')
        .unwrap();
    assert!(label.starts_with("[Attached file \"scan.pdf\"") && label.len() < 200);
    assert_eq!(
        result,
        r#"{"contentType":"application/pdf","size":100009,"note":"The bytes are not shown as text."}"#
    );
    assert!(project.json(0, &["test-tool", "scan", "id=1"])["result"]["base64"].is_string());
}
