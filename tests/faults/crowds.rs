//! More hooks at once than there are workers for.

use serde_json::{Value, json};
use toolmill_testkit::Project;

use crate::support::*;

/// A tool whose handler makes 16 calls of `inner` at once, and adds up their results.
fn fan_out(inner: &str) -> String {
    let handler = format!(
        "const all = await Promise.all(Array.from({{length: 16}}, () => ctx.{inner}));
         return all.reduce((sum, part) => sum + Number(part), 0);"
    );
    json!({"description": "Fan out", "handler": handler}).to_string()
}

/// The result of the tool `t`, with too few files for a worker for each hook.
fn result_with_few_files(project: &Project) -> Value {
    let setup = "ulimit -n 192 && export TOKIO_WORKER_THREADS=2";
    let output = limited(project, setup, &words("test-tool t --json"));
    output.exits(0).json()["result"].take()
}

#[test]
fn nested_calls_wait_for_workers() {
    let project = Project::new("")
        .with("tools/t.yaml", fan_out("call('middle')"))
        .with("tools/middle.yaml", fan_out("call('leaf')"))
        .with("tools/leaf.yaml", "description: Count\nhandler: return 1");
    assert_eq!(result_with_few_files(&project), 256);
}

/// A handler's tools run at its own depth, yet must not share its queue.
#[test]
fn handlers_that_take_every_worker_can_still_call_tools() {
    let agent =
        "---\ntools: [middle]\nhandler: return String(await ctx.call('middle'))\n---\nCount.";
    let project = Project::new("")
        .with("tools/t.yaml", fan_out("agent('a', 'Go')"))
        .with("agents/a.md", agent)
        .with(
            "tools/middle.yaml",
            "description: Pass on\nhandler: return ctx.call('leaf')",
        )
        .with("tools/leaf.yaml", "description: Count\nhandler: return 1");
    assert_eq!(result_with_few_files(&project), 16);
}
