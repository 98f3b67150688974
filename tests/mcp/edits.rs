//! Files that change while a server runs.

use serde_json::{Value, json};
use toolmill_testkit::{Mcp, Server, assert_has, model};

use crate::support::*;

const EXTRA: &str = "description: One more\nhandler: 'return {extra: true}'";

fn list_changed(mcp: &mut Mcp) -> Value {
    (mcp.receive(|message| message["method"] == "notifications/tools/list_changed")).unwrap()
}

#[test]
fn the_next_call_sees_new_prompts_tools_and_secrets() {
    let server = Server::replying([model::says("Hello.")]);
    let project = workspace(&server);
    let mut mcp = serve(&project, &[]);
    let last = || server.requests().pop().unwrap();
    for edition in ["first-edition", "later-edition"] {
        project.write(
            "agents/clerk.md",
            format!("---\nname: Clerk\n---\n{edition}"),
        );
        project.write(".env", format!("TOKEN=token-{edition}"));
        project.write(
            "tools/extra.yaml",
            format!("description: Says\nhandler: return '{edition}'"),
        );

        mcp.ok(
            "run_agent_test",
            json!({"agentKey": "clerk", "input": "Hi"}),
        );
        assert_eq!(last().json()["messages"][0]["content"], edition);
        mcp.ok("test_tool", json!({"tool": "getInvoice"}));
        assert_eq!(
            last().header("authorization").unwrap(),
            format!("Bearer token-{edition}")
        );
        assert_eq!(
            mcp.ok("test_tool", json!({"tool": "extra"}))["result"],
            edition
        );
    }
}

#[test]
fn broken_settings_are_an_error_only_until_they_are_mended() {
    let (project, _api) = setup();
    let (mut workbench, mut tools) = (serve(&project, &[]), serve(&project, &["--tools"]));
    let (sound, invoice) = (project.read("tm.yaml"), json!({"tool": "getInvoice"}));
    let call = tool_call("getInvoice", json!({"id": "7"}));

    project.write("tm.yaml", "services: [");
    assert_has(&workbench.error("test_tool", invoice.clone()), &["tm.yaml"]);
    let failed = result(&mut tools, "tools/call", call.clone());
    assert_eq!(failed["isError"], true);
    assert_has(&failed["content"][0]["text"], &["tm.yaml"]);

    project.write("tm.yaml", sound);
    workbench.ok("test_tool", invoice);
    assert_eq!(result(&mut tools, "tools/call", call)["isError"], false);
}

#[test]
fn older_revisions_are_told_when_the_list_changes() {
    for revision in OLDER {
        let (project, _api) = setup();
        let mut mcp = Mcp::spawn(&mut project.command(&["mcp", "--tools"]));
        let greeting = result(&mut mcp, "initialize", hello(revision));
        assert_eq!(greeting["capabilities"]["tools"]["listChanged"], true);
        mcp.notify("notifications/initialized", json!({}));

        project.write("tools/extra.yaml", EXTRA);
        list_changed(&mut mcp);
        assert_eq!(
            tool_names(&mut mcp),
            json!(["extra", "getInvoice", "sendInvoice"])
        );
        std::fs::remove_file(project.path("tools/extra.yaml")).unwrap();
        list_changed(&mut mcp);
        assert_eq!(tool_names(&mut mcp), json!(["getInvoice", "sendInvoice"]));
    }
}

#[test]
fn the_newest_revision_is_told_on_its_subscription_of_any_change_since_it_listed() {
    let (project, _api) = setup();
    let mut mcp = Mcp::spawn(&mut project.command(&["mcp", "--tools"]));
    let count = |mcp: &mut Mcp| {
        result(mcp, "tools/list", newest(json!({})))["tools"]
            .as_array()
            .unwrap()
            .len()
    };
    assert_eq!(count(&mut mcp), 2);
    project.write("tools/extra.yaml", EXTRA);

    let filter = json!({"notifications": {"toolsListChanged": true, "promptsListChanged": true}});
    let id = mcp.send("subscriptions/listen", newest(filter));
    let first = mcp.receive(|_| true).unwrap();
    assert_eq!(first["method"], "notifications/subscriptions/acknowledged");
    assert_eq!(
        first["params"]["notifications"],
        json!({"toolsListChanged": true})
    );
    assert_eq!(
        list_changed(&mut mcp)["params"]["_meta"]["io.modelcontextprotocol/subscriptionId"],
        id
    );
    assert_eq!(count(&mut mcp), 3);

    project.write("tools/more/another.yaml", EXTRA);
    list_changed(&mut mcp);
    assert_eq!(count(&mut mcp), 4);
}
