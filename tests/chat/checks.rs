//! What `tm check` says of an agent's model. Nothing here calls one.

use toolmill_testkit::{Project, assert_has};

use crate::support::*;

const SETTINGS: &str = "providers:
  first: {kind: openai-chat, base_url: 'http://127.0.0.1/v1'}
  second: {kind: anthropic, base_url: 'http://127.0.0.1/v1', accounts: {team: {}}}
presets:
  default: {provider: first, model: small-1}
  strict: {provider: second, model: large-1, fallback: backed}
  backed: {provider: first, model: small-1, fallback: strict}
";

/// Each problem's message and help, one problem a line.
#[track_caller]
fn problems(project: &Project, code: i32) -> String {
    let checked = project.json(code, &["check"]);
    let problems = checked["problems"].as_array().unwrap().iter();
    problems
        .map(|it| format!("{} {}\n", it["message"], it["help"]))
        .collect()
}

#[test]
fn it_warns_once_of_what_a_provider_or_its_fallback_cannot_take() {
    let tool = "description: Find\nparameters: {properties: {'filter[name]': {type: string}}}\nhandler: return 1";
    let project = workspace_with(SETTINGS).with("tools/find.yaml", tool);
    assert_eq!(problems(&project, 0), "");
    for preset in ["strict", "backed"] {
        project.write(
            "agents/clerk.md",
            agent(&format!("tools: [find]\npreset: {preset}")),
        );
        let said = problems(&project, 0);
        assert_has(
            &said,
            &["`second` cannot take the tool `find`", "filter[name]"],
        );
        assert_eq!(said.lines().count(), 1, "{said}");
    }
}

#[test]
fn it_checks_efforts_accounts_and_clis() {
    let project = workspace_with(SETTINGS);
    for (front_matter, code, said) in [
        (
            "preset: strict\nreasoning_effort: minimal",
            0,
            "low, medium, high",
        ),
        ("preset: strict\naccount: other", 2, "these accounts: team"),
    ] {
        project.write("agents/clerk.md", agent(front_matter));
        assert_has(&problems(&project, code), &[said]);
    }
}

#[test]
fn it_warns_of_an_unpriced_model_only_under_a_dollar_budget_that_covers_it() {
    for (budget, warns) in [
        ("scope: user, usd: 1", true),
        ("scope: agent, id: clerk, usd: 1", true),
        ("scope: agent, id: other, usd: 1", false),
        ("scope: user, tokens: 1", false),
    ] {
        let project = workspace_with(&format!("{SETTINGS}budgets: [{{period: day, {budget}}}]"));
        assert_eq!(
            problems(&project, 0).contains("`small-1` has no price"),
            warns,
            "{budget}"
        );
    }
}

#[test]
fn it_warns_once_of_a_built_in_providers_unset_key() {
    for entry in ["", "providers: {gemini: {retries: 1}}"] {
        let project = workspace_with(&format!(
            "presets: {{default: {{provider: gemini, model: m}}}}\n{entry}"
        ));
        let said = problems(&project, 0);
        assert_has(&said, &["GEMINI_API_KEY"]);
        assert_eq!(said.lines().count(), 1, "{said}");
        project.write(".env", "GEMINI_API_KEY=some-key-123");
        assert_eq!(problems(&project, 0), "");
    }
}
