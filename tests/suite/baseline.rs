//! Comparing with the workspace as git has it.

use std::process::Command;

use serde_json::{Value, json};
use toolmill_testkit::{Output, assert_has};

use crate::support::{LOOK_UP, Shop, asks, files_in, with};

fn git(shop: &Shop, args: &[&str]) -> String {
    let mut command = Command::new("git");
    command.args(["-c", "user.name=Test", "-c", "user.email=test@example.com"]);
    command.args(args).current_dir(shop.root()).env_clear();
    command.env("PATH", std::env::var_os("PATH").unwrap());
    Output::of(&mut command, "").exits(0).stdout
}

fn commit(shop: &Shop) {
    shop.write(".gitignore", ".env\n.tm\n");
    git(shop, &["init", "--quiet"]);
    git(shop, &["add", "--all"]);
    git(shop, &["commit", "--quiet", "--message", "A version"]);
}

fn tm(shop: &Shop, args: &[&str]) -> Output {
    let mut command = shop.command(args);
    Output::of(command.env("PATH", std::env::var_os("PATH").unwrap()), "")
}

fn case(name: &str, input: impl Into<Value>, said: &str) -> Value {
    with(asks(input, json!({"contains": said})), "name", name)
}

#[test]
fn a_baseline_tells_what_broke_was_fixed_and_changed_with_no_request() {
    let shop = Shop::new();
    let same = case("same", "say yes", "yes");
    let broke = "broke `@team` <b>";
    shop.cases(json!([
        same,
        case(broke, "say yes", "yes"),
        case("fixed", "say no", "yes"),
        case("other calls", LOOK_UP, "paid"),
        case("dearer", "say yes", "yes"),
        case("gone", "say yes", "yes"),
    ]));
    shop.fails(&["--record"]);
    commit(&shop);
    shop.cases(json!([
        same,
        case(broke, "say yes", "no"),
        case("fixed", "say yes", "yes"),
        case("other calls", r#"call get {"id":"B"}"#, "paid"),
        case("dearer", json!(["Hello", "say yes"]), "yes"),
        case("new", "say yes", "yes"),
    ]));
    shop.fails(&["--refresh"]);
    shop.write(".env", "");
    let before = (
        shop.traffic(),
        git(&shop, &["status", "--short"]),
        files_in(shop.root()),
    );

    let report = tm(&shop, &["test", "--baseline", "HEAD", "--json"])
        .exits(1)
        .json();
    assert_eq!(
        (
            shop.traffic(),
            git(&shop, &["status", "--short"]),
            files_in(shop.root())
        ),
        before
    );
    let lists =
        ["broke", "fixed", "changed", "added", "removed"].map(|key| &report["baseline"][key]);
    assert_eq!(
        json!(lists),
        json!([
            [broke],
            ["fixed"],
            ["other calls", "dearer"],
            ["new"],
            ["gone"]
        ])
    );

    let text = tm(
        &shop,
        &["test", "--baseline", "HEAD", "--markdown", "report.md"],
    )
    .exits(1)
    .stdout;
    let parts = [
        "1 broke, 1 fixed, 2 changed, 1 new, 1 removed",
        r#"now calls get {"id":"B"}"#,
        "tokens, from",
    ];
    assert_has(&text, &parts);
    assert_has(&shop.read("report.md"), &parts);
    assert_has(&shop.read("report.md"), &["- `` broke `@team` <b> ``"]);
}

#[test]
fn a_workspace_in_a_folder_of_the_repository_has_a_baseline_too() {
    let shop = Shop::new();
    shop.write("inner/tm.yaml", "");
    shop.write(
        "inner/tools/one.yaml",
        "description: One\nhandler: return 1",
    );
    shop.write(
        "inner/tests/t.yaml",
        "cases: [{name: c, tool: one, expect: {result: 1}}]",
    );
    commit(&shop);
    shop.edit("inner/tools/one.yaml", "return 1", "return 2");
    let report = tm(
        &shop,
        &["-C", "inner", "test", "--baseline", "HEAD", "--json"],
    )
    .exits(1);
    assert_eq!(report.json()["baseline"]["broke"], json!(["c"]));
}

#[test]
fn a_ref_that_git_lacks_is_refused_before_anything_runs() {
    let shop = Shop::new();
    shop.case(asks("say yes", json!({"contains": "yes"})));
    commit(&shop);
    for name in ["--baseline=nowhere", "--baseline=--output=x"] {
        assert_has(
            &tm(&shop, &["test", name]).exits(2).stderr,
            &["git has no commit"],
        );
    }
    assert_eq!(shop.traffic(), [0, 0]);
}

#[test]
fn a_side_of_a_comparison_may_be_a_git_ref() {
    let shop = Shop::new();
    shop.case(asks(LOOK_UP, json!({"contains": "paid"})));
    commit(&shop);
    shop.append("tools/get.yaml", "mapping: .total\n");
    let compared = tm(&shop, &["compare", "git:HEAD", "clerk", "--json"])
        .exits(0)
        .json();
    assert_eq!(compared["cases"][0]["passes"], json!([5, 0]));
    assert_eq!(compared["better"], "git:HEAD");
}

#[test]
fn a_side_whose_service_has_no_fake_is_refused() {
    let shop = Shop::new();
    commit(&shop);
    for file in ["tm.yaml", "tools/get.yaml", "tools/send.yaml"] {
        shop.edit(file, "billing", "renamed");
    }
    shop.write(
        "fakes/renamed.yaml",
        "routes: {'GET /invoices/{id}': return}",
    );
    shop.case(with(
        asks(LOOK_UP, json!({"error": false})),
        "fakes",
        "renamed",
    ));
    let refused = tm(&shop, &["compare", "git:HEAD", "clerk"]).exits(2);
    assert_has(&refused.stderr, &["no service `renamed`"]);
    assert_eq!(shop.traffic(), [0, 0]);
}
