//! Placeholders and hooks that would never end, or fill memory.

use serde_json::json;
use toolmill_testkit::{Project, assert_has};

use crate::support::*;

#[test]
fn a_placeholder_cannot_build_a_huge_value() {
    for expression in [
        "args.text | replace('a', args.text)",
        "[[args.text] * 99999] * 99999",
    ] {
        let tool = json!({
            "description": "Grow",
            "parameters": {"properties": {"text": {"type": "string"}}},
            "request": {"url": "http://127.0.0.1:1", "method": "POST", "json": [format!("{{{{ {expression} }}}}")]},
        });
        let project = Project::new("")
            .with("tools/t.json", tool.to_string())
            .with("text", "a".repeat(99_999));
        let refusal = capped(&project, 2, &words("test-tool t text@text --dry-run"));
        assert_has(&refusal["error"], &[expression, "too large"]);
    }
}

#[test]
fn calls_that_multiply_stop_at_a_total() {
    // Three levels of two calls each are 2 + 4 + 8.
    let tool = "description: Split
parameters: {properties: {n: {type: integer}}}
handler: |
  if (!args.n) return 1;
  return await ctx.call('t', {n: args.n - 1}) + await ctx.call('t', {n: args.n - 1});";
    let project = Project::new("limits: {max_nested_calls: 14, script_time: 1h}");
    project.write("tools/t.yaml", tool);
    assert_eq!(capped(&project, 0, &words("test-tool t n=3"))["result"], 8);
    project.write("tm.yaml", "limits: {max_nested_calls: 13, script_time: 1h}");
    let error = &capped(&project, 1, &words("test-tool t n=3"))["error"];
    assert_has(error, &["limit of 13", "limits.max_nested_calls"]);
}
