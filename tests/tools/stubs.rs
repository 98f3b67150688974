//! Placeholders in a `dry_run_response`.

use serde_json::json;
use toolmill_testkit::assert_has;

use crate::support::*;

fn with_stub(body: &str) -> Rig {
    Rig::new(&format!(
        "parameters: {{properties: {{title: {{type: string}}, count: {{type: integer}}, to: {{type: object}}}}}}
request: {{service: api, method: POST}}
dry_run_response: {{body: {body}}}"
    ))
}

#[test]
fn a_stub_reads_the_arguments_and_leaves_other_braces_alone() {
    let rig = with_stub(
        r#"{title: "{{ args.title }}", count: "{{ args.count }}", line: "x{{ args.count }}", city: "{{ args.to.city | default('Oslo') }}", theirs: "Hi {{ name }} {{#if a}}"}"#,
    );
    let theirs = "Hi {{ name }} {{#if a}}";
    assert_eq!(
        rig.result(&["--dry-run", "title={{ args.count }}", "count=2"]),
        json!({"title": "{{ args.count }}", "count": 2, "line": "x2", "city": "Oslo", "theirs": theirs})
    );
    assert_eq!(
        rig.result(&["--dry-run"]),
        json!({"line": "x", "city": "Oslo", "theirs": theirs})
    );
}

#[test]
fn a_misspelt_argument_in_a_stub_is_an_error() {
    let checked = with_stub("'{{ args.titel }}'").project.json(2, &["check"]);
    assert_has(&checked.to_string(), &["Did you mean `title`?"]);
}
