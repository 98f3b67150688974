//! Reasoning that a model writes into its text.

use serde_json::json;
use toolmill_testkit::assert_has;
use toolmill_testkit::model::says;

use crate::support::*;

#[test]
fn it_is_in_the_trace_and_not_in_the_answer_or_the_stream() {
    let pieces = [
        "<thi",
        "nk>Is it paid? No.</th",
        "ink>\n\nIt is ",
        "overdue.",
    ]
    .map(delta);
    let (project, _model) = setup([stream(&[&pieces[..], &[ending("stop")]].concat())]);
    assert_eq!(
        project.tm(&["test-chat", "clerk", "Hi"]).exits(0).stdout,
        "It is overdue.\n"
    );
    let trace = last_trace(&project, "clerk");
    assert_eq!(trace["answer"], "It is overdue.");
    assert_has(&trace["turns"][0]["reasoning"], &["Is it paid?"]);
}

#[test]
fn a_hook_and_an_output_schema_get_the_answer_alone() {
    let (project, _model) = setup([says("Paid? No.</think>{\"paid\": false}")]);
    project.write(
        "agents/clerk.md",
        agent("output_schema: {properties: {paid: {type: boolean}}}"),
    );
    assert_eq!(ask(&project, 0)["output"], json!({"paid": false}));
    project.write(
        "agents/clerk.md",
        handler("return `[${await ctx.ask(input)}]`"),
    );
    assert_eq!(ask(&project, 0)["answer"], "[{\"paid\": false}]");
}
