//! Files that are too large or too deep, or that would grow in memory.

use toolmill_testkit::{Project, assert_has};

use crate::support::*;

/// Each kind of YAML, with a command that reads it.
const KINDS: [(&str, &str); 7] = [
    ("tm.yaml", "check"),
    ("tools/t.yaml", "test-tool t"),
    ("tests/t.yaml", "test"),
    ("agents/a.md", "test-chat a Hi"),
    ("skills/s/SKILL.md", "check"),
    ("other.md", "agents import other.md"),
    ("api.yaml", "import openapi api.yaml"),
];

#[track_caller]
fn refused(kinds: &[(&str, &str)], yaml: &str, cause: &str) {
    for (path, command) in kinds {
        let text = match path.ends_with(".md") {
            true => format!("---\n{yaml}\n---\nText"),
            false => yaml.to_owned(),
        };
        let project = Project::new("").with(path, text);
        assert_has(&capped(&project, 2, &words(command)), &[path, cause]);
    }
}

fn nested(depth: usize) -> String {
    "[".repeat(depth) + "1" + &"]".repeat(depth)
}

#[test]
fn aliases_that_multiply_are_refused_in_every_kind_of_file() {
    let doubling = (0..60).map(|n| format!("a{}: &a{0} [*a{n}, *a{n}]\n", n + 1));
    let yaml = format!("a0: &a0 {}\n", "x".repeat(1000)) + &doubling.collect::<String>();
    refused(&KINDS, &yaml, "aliases expand to more than 16 MiB");
}

#[test]
fn values_nest_128_deep_in_every_kind_of_file() {
    let at_the_limit = Project::new(&format!("vars: {{a: {}}}", nested(126)));
    capped(&at_the_limit, 0, &["check"]);
    for depth in [128, 100_000] {
        let yaml = format!("a: {}", nested(depth));
        refused(&KINDS, &yaml, "nested more than 128 deep");
    }
}

#[test]
fn long_keys_do_not_multiply_with_the_values_below_them() {
    let (key, values) = ("k".repeat(1000), "0, ".repeat(10_000));
    let yaml = format!("{key}:\n {key}:\n  {key}: [{values}]");
    // The places in an OpenAPI document are not kept.
    refused(&KINDS[..6], &yaml, "below very long keys");
}

#[test]
fn a_file_may_reach_its_limit_and_not_pass_it() {
    for (path, text, command, setting) in [
        (
            "tools/t.yaml",
            "description: A\nhandler: return 1",
            "test-tool t",
            "file_size",
        ),
        ("agents/a.md", "Greet.", "agents show a", "file_size"),
        ("other.md", "Greet.", "agents import other.md", "file_size"),
        (
            "api.yaml",
            "openapi: 3.0.0\npaths: {/a: {get: {}}}",
            "import openapi api.yaml",
            "openapi_size",
        ),
    ] {
        let project = Project::new(&format!("limits: {{{setting}: 1KiB}}"));
        project.write(path, format!("{text:\n<1024}"));
        capped(&project, 0, &words(command));
        project.write(path, format!("{text:\n<1025}"));
        let refusal = capped(&project, 2, &words(command));
        assert_has(&refusal, &["larger than 1 KiB", setting]);
    }
}

#[test]
fn tm_yaml_is_not_told_to_raise_its_own_limit() {
    let project = Project::new(&"#".repeat((4 << 20) + 1));
    let problem = &capped(&project, 2, &["check"])["problems"][0];
    assert_has(&problem["message"], &["larger than 4 MiB"]);
    assert_eq!(problem["help"], "Make it smaller.");
}

#[test]
fn an_endless_file_is_not_read_to_its_end() {
    for (command, cause) in [
        ("import openapi", "larger than 64 MiB"),
        ("agents import", "larger than 64 MiB"),
        ("prices import", "larger than 32 MiB"),
        ("store import", "not a file that `tm store export` wrote"),
    ] {
        let command = format!("{command} /dev/zero");
        assert_has(&capped(&Project::new(""), 2, &words(&command)), &[cause]);
    }
}
