use serde_json::{Value, json};
use toolmill_testkit::assert_has;

use crate::support::*;

fn with_operations(operations: &[(&str, &str)]) -> String {
    let path = |(id, summary): &(&str, &str)| {
        format!("\n  /{id}: {{get: {{operationId: {id}, summary: {summary}}}}}")
    };
    document(&format!(
        "paths:{}",
        operations.iter().map(path).collect::<String>()
    ))
}

#[test]
fn it_reports_each_kind_of_change_and_keeps_edits() {
    let ids = ["same", "newer", "edited", "both", "gone", "moved"];
    let rig = Rig::imported(&with_operations(&ids.map(|id| (id, "Old"))));
    let file = |id: &str| format!("tools/shop/shop_{id}.yaml");
    // As a clone on Windows has them.
    let _ = std::fs::remove_dir_all(rig.project.path(".tm"));
    for id in ids {
        let edit = if ["edited", "both"].contains(&id) {
            "# mine\n"
        } else {
            ""
        };
        let text = rig.project.read(&file(id)) + edit;
        rig.project.write(&file(id), text.replace('\n', "\r\n"));
    }
    std::fs::rename(
        rig.project.path(&file("moved")),
        rig.project.path("tools/shop_moved.yaml"),
    )
    .unwrap();
    let own = "description: Mine\nhandler: return 1\n";
    rig.project.write(&file("own"), own);
    rig.project.write(&file("helper"), own);
    let newer = [
        ("same", "Old"),
        ("newer", "New"),
        ("edited", "Old"),
        ("both", "New"),
        ("moved", "New"),
        ("fresh", "New"),
        ("own", "New"),
    ];
    rig.project.write("api/doc.yaml", with_operations(&newer));

    let view = rig
        .project
        .tm(&["import", "openapi", "api/doc.yaml", "--dry-run", "--diff"])
        .exits(0)
        .stdout;
    assert_has(
        &view,
        &[
            "Would import 7",
            "- description: Old\n+ description: New",
            "3 edited, and kept",
            "1 no longer",
        ],
    );
    assert_eq!(rig.tool("newer")["description"], "Old");

    let reply = rig.import(&[]);
    let kinds = ["added", "changed", "unchanged", "kept", "outdated", "gone"];
    let expected = json!([
        ["shop_fresh"],
        ["shop_newer", "shop_moved"],
        ["shop_same"],
        ["shop_edited", "shop_both", "shop_own"],
        ["shop_both"],
        ["shop_gone"],
    ]);
    assert_eq!(
        kinds.iter().map(|it| reply[it].clone()).collect::<Value>(),
        expected
    );
    assert_eq!(rig.tool("newer")["description"], "New");
    assert_eq!(rig.read("tools/shop_moved.yaml")["description"], "New");
    assert_has(&rig.project.read(&file("both")), &["Old", "# mine"]);
    assert_eq!(rig.project.read(&file("own")), own);
    assert_eq!(rig.project.json(0, &["check"])["tools"], 9);
}

#[test]
fn operations_are_selected_by_glob_tag_and_method() {
    let rig = Rig::imported(&document(
        "paths:
  /pets: {get: {operationId: listPets, tags: [Pets]}, post: {operationId: addPet, tags: [Pets]}}
  /users: {get: {operationId: listUsers}}",
    ));
    for (flags, expected) in [
        (
            &["--only", "list*"][..],
            json!(["shop_listPets", "shop_listUsers"]),
        ),
        (
            &["--only", "/users", "--only", "shop_add*"],
            json!(["shop_addPet", "shop_listUsers"]),
        ),
        (&["--only", "users"], json!(["shop_listUsers"])),
        (
            &["--tag", "pets", "--method", "post,put"],
            json!(["shop_addPet"]),
        ),
    ] {
        let reply = rig.import(flags);
        assert_eq!(
            (&reply["unchanged"], &reply["gone"]),
            (&expected, &json!([]))
        );
    }
    let reply = rig
        .project
        .json(2, &["import", "openapi", "api/doc.yaml", "--tag", "cats"]);
    assert_has(
        &reply["error"],
        &[
            "None of the document's 3 operations",
            "that --tag. Its tags are: Pets.",
        ],
    );
    assert!(!reply["error"].to_string().contains("--only"));
}

#[test]
fn a_dry_run_writes_nothing() {
    let rig = Rig::new(&operation(""));
    assert_eq!(rig.import(&["--dry-run"])["imported"], 1);
    assert_eq!(rig.project.read("tm.yaml"), "");
    assert!(!rig.project.path("tools").exists());
}

#[test]
fn a_renamed_tool_is_followed() {
    let rig = Rig::imported(&with_operations(&[("a", "Old"), ("b", "Old")]));
    let [before, after] =
        ["shop_a", "mine"].map(|it| rig.project.path(&format!("tools/shop/{it}.yaml")));
    std::fs::rename(&before, after).unwrap();
    assert_eq!(rig.import(&["--only", "b"])["gone"], json!([]));
    assert_eq!(
        rig.import(&["--service", "other"])["added"],
        json!(["other_a", "other_b"])
    );
    rig.project.write(
        "api/doc.yaml",
        with_operations(&[("a", "New"), ("b", "Old")]),
    );
    let reply = rig.import(&[]);
    assert_eq!(
        json!([reply["added"], reply["changed"], reply["gone"]]),
        json!([[], ["mine"], []])
    );
    assert!(!before.exists());
}
