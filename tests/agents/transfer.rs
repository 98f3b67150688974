use serde_json::json;
use toolmill_testkit::assert_has;

use crate::support::*;

#[test]
fn an_exported_agent_runs_the_same_as_a_file_and_imports_back() {
    let (project, model) = setup();
    let mut mcp = person(&project);
    let fields = json!({
        "name": "No: \"1\" #x",
        "description": "Two\nlines\u{85}\u{7f}",
        "role": "support",
        "customSystemPrompt": "---\nKeep {{ secrets.KEY }}, {{{ and }} as text.",
        "modelPresetKey": "large",
        "reasoningEffort": "low",
        "customColor": "#112233",
        "alwaysMemorize": true,
        "skillIds": ["refunds"],
        "toolNames": ["*Invoice"],
        "maxTurns": 4,
    });
    let key = "no_1_x";
    mcp.ok("agents_save", fields.clone());
    mcp.ok("agents_save", json!({"agentId": key, "avatarRole": "qa"}));
    project.json(0, &["test-chat", key, "Hi"]);
    let as_stored = last_request(&model);

    assert_eq!(
        column(
            &project.json(0, &["agents", "export", key])["notCarried"],
            "field"
        ),
        json!(["avatarRole"])
    );
    assert_has(
        &project.json(2, &["agents", "export", key])["error"],
        &["--force"],
    );
    assert_eq!(
        project.tm(&["agents", "export", key, "-o", "-"]).stdout,
        project.read("agents/no_1_x.md")
    );
    mcp.ok("delete_agent", json!({"agentKey": key}));
    assert_eq!(project.json(0, &["check"])["errors"], 0);
    assert_eq!(project.json(0, &["test-chat", key, "Hi"])["source"], "code");
    assert_eq!(last_request(&model), as_stored);

    let imported = project.json(0, &["agents", "import", "agents/no_1_x.md"])["agents"][0].take();
    assert_eq!(
        (&imported["agent"]["agentId"], &imported["notCarried"]),
        (&json!("no_1_x_2"), &json!([]))
    );
    for (field, value) in fields.as_object().unwrap() {
        assert_eq!(&imported["agent"][field], value, "{field}");
    }
}

#[test]
fn claude_agents_are_imported_with_a_report_of_what_was_left() {
    let (project, _model) = setup();
    let reviewer = "---\r\nname: code-reviewer\r\ndescription: Reviews code\r\ntools: Read, getInvoice, sendInvoice\r\ndisallowedTools: sendInvoice\r\nmodel: sonnet\r\ncolor: blue\r\nmemory: project\r\nmaxTurns: 5\r\nmcpServers: {x: {env: {KEY: hunter2-hunter2}}}\r\n---\r\nReview {{ this }}.\r\n";
    project.write(
        ".claude/agents/code-reviewer.md",
        format!("\u{feff}{reviewer}"),
    );
    project.write(
        ".claude/agents/Plain One.md",
        "---\nname: plain\ndescription: Plain\nmodel: inherit\n---\nHi.",
    );
    project.write(".claude/agents/torn.md", "---\nname: torn\n");

    let reply = project.json(1, &["agents", "import"]);
    assert_eq!(reply["imported"], 2);
    assert_has(&reply["failed"], &["torn.md:1", "never closed"]);
    assert!(!reply.to_string().contains("hunter2"));
    let (plain, reviewer) = (&reply["agents"][0], &reply["agents"][1]);
    assert_eq!(plain["agent"]["agentId"], "plain_one");
    assert_eq!(column(&plain["notCarried"], "field"), json!(["tools"]));
    assert_eq!(
        column(&reviewer["notCarried"], "field"),
        json!(["model", "mcpServers", "tools"])
    );
    assert_eq!(
        column(&reviewer["droppedOverrides"], "value"),
        json!(["Read"])
    );
    let agent = shown(&project, "code-reviewer");
    for (field, value) in [
        ("toolNames", json!(["getInvoice"])),
        ("customSystemPrompt", json!("Review {{ this }}.")),
        ("customColor", json!("#2563eb")),
        ("alwaysMemorize", json!(true)),
        ("maxTurns", json!(5)),
        ("model", json!(null)),
    ] {
        assert_eq!(agent[field], value, "{field}");
    }
}

#[test]
fn a_description_that_is_not_strict_yaml_is_imported_as_its_author_meant() {
    let (project, _model) = setup();
    let description = "Use it when: tests fail. Examples: <example>Context: a user asks</example>";
    project.write(
        ".claude/agents/fixer.md",
        format!("---\nname: fixer\ndescription: {description}\ntools: getInvoice\n---\nFix."),
    );
    project.json(0, &["agents", "import"]);
    assert_eq!(shown(&project, "fixer")["description"], description);
}

#[test]
fn front_matter_is_found_whatever_ends_its_lines() {
    let (project, _model) = setup();
    project.write("old.md", "---\rname: Named\r---\rHi.\r");
    project.json(0, &["agents", "import", "old.md"]);
    assert_eq!(shown(&project, "old")["name"], "Named");
}

#[test]
fn an_export_escapes_what_reorders_text_and_a_folder_is_imported_as_a_workspace_reads_it() {
    let (project, _model) = setup();
    let description = "a\u{202e}b";
    person(&project).ok(
        "agents_save",
        json!({"name": "A", "description": description}),
    );
    project.json(0, &["agents", "export", "a", "-o", "out/b.MD"]);
    assert_has(&project.read("out/b.MD"), &[r#""a\u202eb""#]);
    project.write("out/README.md", "Not an agent.");
    assert_eq!(project.json(0, &["agents", "import", "out"])["imported"], 1);
    assert_eq!(shown(&project, "b")["description"], description);
}
