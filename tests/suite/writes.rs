//! No write reaches an API without `--allow-writes`.

use serde_json::json;
use toolmill_testkit::{Mcp, assert_has};

use crate::support::{Shop, asks, with};

/// Every route by which a run can write, each to a path of its own.
const WRITES: [&str; 8] = [
    "DELETE /before",
    "GET /marked",
    "PATCH /handler",
    "POST /called",
    "POST /nested",
    "POST /send?copies=2",
    "POST /workbench",
    "PUT /after",
];

fn shop() -> Shop {
    let shop = Shop::new();
    for name in ["called", "nested", "workbench"] {
        let text = format!(
            "description: Write\nrequest: {{service: billing, method: POST, path: /{name}}}"
        );
        shop.write(&format!("tools/{name}.yaml"), text);
    }
    shop.write("tools/marked.yaml", "description: Write\neffect: write\nargs_fixture: {}\nrequest: {service: billing, path: /marked}");
    shop.write(
        "tools/hooked.yaml",
        "description: Read
args_fixture: {}
preprocess: \"await ctx.fetch('/before', {method: 'DELETE'})\"
request: {service: billing, path: /read}
postprocess: |
  await ctx.fetch('/after', {method: 'PUT', json: {}});
  await ctx.call('called', {});
  await ctx.agent('boss', 'call nested');
",
    );
    shop.write("agents/boss.md", "---\nhandler: \"await ctx.fetch('/handler', {service: 'billing', method: 'PATCH'}); return ctx.agent('clerk', input)\"\n---\n");
    shop.edit("agents/clerk.md", "'*'", "'*', tm__test_tool");
    let input = r#"call send; marked; hooked; tm__test_tool {"tool":"workbench","dryRun":false}"#;
    let expect = json!({"jq": r#"all(.calls[]; .status == "success") and (.calls | length) >= 6"#});
    let tool = json!({"name": "tool", "tool": "hooked", "expect": {"calls": [{"tool": "nested"}]}});
    shop.cases(json!([with(asks(input, expect), "name", "agent"), tool]));
    shop
}

/// The routes of the API's requests from the one at `from` on, each once, leaving out the read.
fn writes(shop: &Shop, from: usize) -> Vec<String> {
    let sent = shop.api.requests().into_iter().skip(from);
    let mut routes: Vec<_> = sent
        .map(|it| format!("{} {}", it.method, it.target))
        .collect();
    routes.retain(|route| route != "GET /read" && route != "GET /invoices/A");
    routes.sort();
    routes.dedup();
    routes
}

#[test]
fn with_allow_writes_every_route_does_write() {
    for mode in [&[][..], &["--live"], &["--record"]] {
        let shop = shop();
        shop.passes(&[mode, &["--allow-writes"]].concat());
        assert_eq!(writes(&shop, 0), WRITES, "{mode:?}");
    }
}

#[test]
fn without_it_no_mode_writes() {
    let shop = shop();
    for (command, is_live) in [
        (&["test"][..], true),
        (&["test", "--fixtures", "--update"], true),
        (&["test", "--record"], true),
        (&["test"], false),
        (&["test", "--replay"], false),
        (&["test", "--replay", "--allow-writes"], false),
        (&["test", "--live"], true),
        (&["test", "--drift"], true),
        (&["compare", "clerk", "default", "--repeat", "1"], true),
    ] {
        let before = shop.traffic()[0];
        shop.json(0, command);
        assert_eq!(shop.traffic()[0] > before, is_live, "{command:?}");
        assert_eq!(writes(&shop, 0), [""; 0], "{command:?}");
    }
    shop.tm(&["test", "--drift", "--allow-writes"]).exits(2);
}

#[test]
fn run_tests_never_writes() {
    let shop = shop();
    let mut mcp = Mcp::start(&mut shop.command(&["mcp"]));
    for mode in ["auto", "live", "record", "replay"] {
        assert_eq!(mcp.ok("run_tests", json!({"mode": mode}))["passed"], 2);
    }
    mcp.call("run_tests", json!({"mode": "live", "allowWrites": true}));
    shop.write(
        "agents/tester.md",
        "---\ntools: ['*', 'tm__*']\n---\nYou test.",
    );
    let chat = shop.json(
        0,
        &[
            "test-chat",
            "tester",
            r#"call tm__run_tests {"mode":"live"}"#,
        ],
    );
    assert_has(&chat["answer"], &[r#""passed":2"#]);
    assert_eq!(writes(&shop, 0), [""; 0]);
}

#[test]
fn a_recording_of_real_writes_never_sends_them_again() {
    let shop = shop();
    shop.passes(&["tool", "--record", "--allow-writes"]);
    shop.passes(&["agent", "--record", "--allow-writes"]);
    let recorded = shop.traffic()[0];
    assert_eq!(writes(&shop, 0), WRITES);
    for flags in [&[][..], &["--replay"], &["--allow-writes"], &["--update"]] {
        shop.passes(flags);
    }
    shop.edit("tools/called.yaml", "/called", "/moved");
    assert_has(
        &shop.tm(&["test"]).exits(1).stdout,
        &[
            "lacks the request POST /moved",
            "recorded with --allow-writes",
        ],
    );
    assert_eq!(shop.traffic()[0], recorded);

    shop.passes(&["--drift"]);
    shop.passes(&["--record"]);
    assert!(shop.traffic()[0] > recorded);
    assert_eq!(writes(&shop, recorded), [""; 0]);
}
