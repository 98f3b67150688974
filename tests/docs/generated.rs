//! What tm prints for shells, man and editors. checks/package gives it to bash and man.

use serde_json::json;
use toolmill_testkit::{Project, assert_fits, assert_has};

#[test]
fn completions_need_no_workspace() {
    for shell in ["bash", "zsh", "fish", "elvish", "powershell"] {
        let shown = Project::empty().tm(&["completions", shell]).exits(0);
        assert_has(&shown.stdout, &["test-tool", "print-config"]);
    }
}

#[test]
fn the_help_lists_the_commands_by_job() {
    let help = Project::empty().tm(&["--help"]).exits(0).stdout;
    let parts = [
        "\nGet started:\n  demo  ",
        "\nTest:\n  test  ",
        "\nOptions:\n",
        "--json",
    ];
    assert_has(&help, &parts);
    assert_eq!(help.matches("\n  test-tool ").count(), 1, "{help}");
    assert_eq!(Project::empty().tm(&["help"]).exits(0).stdout, help);
    assert_eq!(Project::empty().tm(&[]).exits(2).stderr, help);
}

#[test]
fn each_command_has_a_man_page() {
    let project = Project::empty();
    let first = project.tm(&["man"]).exits(0).stdout;
    assert_has(&first, &[".TH tm 1", ".SS Run\n.TP\ntm\\-test\\-tool(1)"]);
    project.tm(&["man", "man/man1"]).exits(0);
    assert_eq!(project.read("man/man1/tm.1"), first);
    assert_has(
        &project.read("man/man1/tm-agents-save.1"),
        &[
            "SYNOPSIS\ntm agents save [OPTIONS]",
            "\\-\\-expected\\-version",
            "SEE ALSO",
        ],
    );
    let shown = project.tm(&["man", "man/man1/tm.1"]);
    assert_ne!(shown.code, Some(0));
    assert_has(&shown.stderr, &["man/man1/tm.1"]);
}

#[test]
fn the_schema_of_the_settings_requires_no_key() {
    let schema = Project::empty().json(0, &["schema", "settings"]);
    assert_fits(&json!({}), &schema, "an empty tm.yaml");
}

#[test]
fn the_schemas_forbid_the_keys_that_the_reader_refuses() {
    let forbidden = |schema: &serde_json::Value| {
        let properties = schema["properties"].as_object().unwrap().iter();
        let marked = properties.filter(|(_, property)| property["not"] == json!({}));
        let mut keys = Vec::from_iter(marked.map(|(key, _)| key.as_str()));
        keys.sort_unstable();
        keys.join(" ")
    };
    let [agent, tool, test] =
        ["agent", "tool", "test"].map(|kind| Project::empty().json(0, &["schema", kind]));
    let request = &agent["properties"]["program"]["properties"]["request"];
    assert_eq!(forbidden(request), "auth error_when retries service sign");
    assert_eq!(forbidden(&tool["properties"]["request"]), "");
    let case = &test["properties"]["cases"]["items"]["properties"];
    let turn = &case["input"]["items"]["properties"];
    assert_eq!(forbidden(&turn["expect"]), "error snapshot");
    assert_eq!(forbidden(&case["expect"]), "");
}
