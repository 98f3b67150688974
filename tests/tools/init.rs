//! `tm init`, and the steps that it suggests.

use std::os::unix::fs::PermissionsExt;

use serde_json::json;
use toolmill_testkit::{Output, Project, Server, assert_has, model};

const KEY: &str = "made-up-key-1234567890";

/// The commands under "Next:", each as its words.
fn next_steps(printed: &str) -> Vec<Vec<String>> {
    let (_, steps) = printed.split_once("Next:\n").unwrap();
    let lines = steps.lines().take_while(|line| !line.is_empty());
    lines.map(|line| shlex::split(line).unwrap()).collect()
}

#[test]
fn the_starters_test_passes_with_no_model_and_no_key() {
    let project = Project::empty();
    let printed = project.tm(&["init"]).exits(0).stdout;
    assert!(!printed.contains("_API_KEY"), "{printed}");
    assert_eq!(project.json(0, &["check"])["problems"], json!([]));
    assert_eq!(project.json(0, &["test"])["passed"], 2);
    assert_eq!(project.json(0, &["test", "--replay"])["passed"], 2);

    let tool = project.read("tools/daysBetween.yaml");
    project.write("tools/daysBetween.yaml", tool.replace("24 *", "12 *"));
    assert_eq!(project.json(1, &["test"])["failed"], 1);
}

#[test]
fn each_next_step_works() {
    let project = Project::empty();
    let steps = next_steps(&project.tm(&["init", "Ada's app"]).exits(0).stdout);
    assert_eq!(steps[0], ["cd", "Ada's app"]);
    assert_eq!(steps.len(), 4);

    let server = Server::replying([model::says("358 days.")]);
    let settings = format!(
        "providers: {{mock: {{kind: openai-chat, base_url: '{}'}}}}\npresets: {{default: {{provider: mock, model: m}}}}",
        server.url
    );
    project.write("Ada's app/tm.yaml", settings);
    for (step, said) in steps[1..].iter().zip(["2 passed", "358", "358 days."]) {
        let mut command = project.command(&[]);
        command.args(&step[1..]);
        let output = Output::of(command.current_dir(project.path("Ada's app")), "");
        assert_has(&output.exits(0).stdout, &[said]);
    }
}

#[test]
fn no_file_is_replaced() {
    let project = Project::empty()
        .with(".gitignore", "target")
        .with(".env", "MINE=1")
        .with("agents/assistant.md", "Be mine.")
        .with("tests/test_app.py", "assert True");
    std::fs::create_dir(project.path("tools")).unwrap();
    let link = project.path("tools/getUser.yaml.example");
    std::os::unix::fs::symlink("../elsewhere", link).unwrap();

    let printed = project.tm(&["init"]).exits(0).stdout;
    assert_has(
        &printed,
        &["Wrote tm.yaml", "Kept your agents/assistant.md"],
    );
    assert_eq!(project.read(".gitignore"), "target\n.env\n");
    assert_eq!(project.read(".env"), "MINE=1");
    assert_eq!(project.read("agents/assistant.md"), "Be mine.");
    assert!(!project.path("elsewhere").exists());
    assert_eq!(project.json(0, &["test"])["passed"], 2);
}

#[test]
fn a_file_that_would_stop_the_tests_is_named() {
    let project = Project::empty().with("tests/fixtures/user.json", r#"{"id": 1}"#);
    let printed = project.tm(&["init"]).exits(0).stdout;
    assert_eq!(next_steps(&printed), [["tm", "check"]]);
    assert_has(
        &printed,
        &[
            "tests/fixtures/user.json",
            "delete the files",
            "tm init my-agents",
        ],
    );

    project.tm(&["init", "my-agents"]).exits(0);
    assert_eq!(project.json(0, &["-C", "my-agents", "test"])["passed"], 2);
}

#[test]
fn a_key_is_explained_but_neither_shown_nor_used() {
    for (variable, provider) in [
        ("OPENAI_API_KEY", "openai"),
        ("ANTHROPIC_API_KEY", "anthropic"),
        ("GEMINI_API_KEY", "gemini"),
        ("OPENROUTER_API_KEY", "openrouter"),
    ] {
        let project = Project::empty();
        let tm = |args: &[&str]| Output::of(project.command(args).env(variable, KEY), "").exits(0);
        let printed = tm(&["init"]).stdout;
        assert_has(&printed, &[&format!("{variable} is set")]);
        let settings = project.read("tm.yaml");
        let all = [printed.clone(), settings.clone(), project.read(".env")].concat();
        assert!(!all.contains(KEY), "{all}");
        assert!(!settings.contains("\npresets:"), "{settings}");

        let lines = &printed[printed.find("presets:").unwrap()..];
        assert_has(lines, &[&format!("provider: {provider},")]);
        project.write("tm.yaml", settings + lines);
        assert_eq!(tm(&["check", "--json"]).json()["problems"], json!([]));
        assert_has(
            &project.json(0, &["check"])["problems"].to_string(),
            &[variable],
        );
    }
}

#[test]
fn keys_in_dot_env_count_unless_they_are_empty() {
    let keys = format!("OPENAI_API_KEY=\nGEMINI_API_KEY={KEY}\nOPENROUTER_API_KEY={KEY}\n");
    let project = Project::empty().with(".env", &keys);
    let printed = project.tm(&["init"]).exits(0).stdout;
    assert_has(
        &printed,
        &["GEMINI_API_KEY is set", "with OPENROUTER_API_KEY"],
    );
    assert!(
        !printed.contains("OPENAI") && !printed.contains(KEY),
        "{printed}"
    );
    let lines = &printed[printed.find("presets:").unwrap()..];
    project.write("tm.yaml", project.read("tm.yaml") + lines);
    assert_eq!(project.json(0, &["check"])["problems"], json!([]));
}

#[test]
fn the_starters_commented_examples_are_sound() {
    let project = Project::empty();
    project.tm(&["init"]).exits(0);
    let settings = project.read("tm.yaml").replace("#   ", "  ");
    project.write(
        "tm.yaml",
        settings
            .replace("# presets", "presets")
            .replace("# services", "services"),
    );
    project.write(
        "tools/getUser.yaml",
        project.read("tools/getUser.yaml.example"),
    );
    project.write(".env", "CRM_TOKEN=1\nOPENAI_API_KEY=2");
    let checked = project.json(0, &["check"]);
    assert_eq!(
        [&checked["tools"], &checked["problems"]],
        [&json!(2), &json!([])]
    );
}

#[test]
fn dot_env_is_private_and_git_ignores_it() {
    for (rules, added) in [
        ("  .env\n", ".env\n"),
        (".env\n!.env\n", ".env\n"),
        (".env\n!/.env*\n", ".env\n"),
        (".env \r\n!.env.example\r\n", ""),
    ] {
        let project = Project::empty().with(".gitignore", rules);
        project.tm(&["init"]).exits(0);
        assert_eq!(project.read(".gitignore"), [rules, added].concat());
        let mode = project
            .path(".env")
            .metadata()
            .unwrap()
            .permissions()
            .mode();
        assert_eq!(mode & 0o777, 0o600);
    }
}

#[test]
fn a_file_with_another_extension_takes_the_place_of_the_starters() {
    let project = Project::empty();
    project.tm(&["init", "other"]).exits(0);
    let tool = project.read("other/tools/daysBetween.yaml");
    project.write("tools/daysBetween.yml", tool);
    let printed = project.tm(&["init"]).exits(0).stdout;
    assert_has(&printed, &["Kept your tools/daysBetween.yml"]);
    assert_eq!(project.json(0, &["test"])["passed"], 2);
}

#[test]
fn a_folder_is_not_taken_for_an_option_of_cd() {
    let printed = Project::empty().tm(&["init", "--", "-x"]).exits(0).stdout;
    assert_eq!(next_steps(&printed)[0], ["cd", "./-x"]);
}
