//! `tm prices import` and `tm models`, on made-up models.

use serde_json::{Value, json};
use toolmill_testkit::model::says;
use toolmill_testkit::{Project, Response, Server, assert_has};

use crate::support::*;

fn catalogue() -> Value {
    let entry = |provider: &str, mode: &str, input: f64| json!({"litellm_provider": provider, "mode": mode, "input_cost_per_token": input, "output_cost_per_token": 2.5e-6});
    let mut tiered = entry("anthropic", "chat", 3e-7);
    tiered["cache_read_input_token_cost"] = json!(3e-8);
    tiered["cache_creation_input_token_cost"] = json!(3.75e-7);
    tiered["input_cost_per_token_above_200k_tokens"] = json!(6e-7);
    json!({
        "sample_spec": {"mode": "one of: chat, embedding"},
        "fable-1": tiered,
        "openrouter/acme/small-1": entry("openrouter", "chat", 1e-6),
        "gemini/twice-1": entry("gemini", "chat", 1e-6),
        "twice-1": entry("gemini", "chat", 9e-6),
        "embedder-1": entry("openai", "embedding", 1e-6),
        "negative-1": entry("openai", "chat", -1.0),
        "elsewhere-1": entry("acme", "chat", 1e-6),
        "unpriced-1": {"litellm_provider": "openai", "mode": "chat"},
    })
}

fn import(project: &Project) -> Value {
    project.write("catalogue.json", catalogue().to_string());
    project.json(0, &["prices", "import", "catalogue.json"])
}

#[test]
fn an_import_keeps_the_priced_chat_models_of_built_in_providers() {
    let project = Project::new("");
    let reply = import(&project);
    assert_eq!([&reply["imported"], &reply["tiered"]], [3, 1]);
    let file: Value = serde_json::from_str(&project.read("prices.json")).unwrap();
    let expected = json!({
        "anthropic/fable-1": {"input": 0.3, "output": 2.5, "cache_read": 0.03, "cache_write": 0.375, "tiers": [{"above": 200_000, "input": 0.6}]},
        "gemini/twice-1": {"input": 1.0, "output": 2.5},
        "openrouter/acme/small-1": {"input": 1.0, "output": 2.5},
    });
    assert_eq!(file["prices"], expected);
    let shown = project.tm(&["prices", "import", "catalogue.json"]).exits(0);
    assert_has(&shown.stdout, &["3 models", "1 of them", "long prompts"]);
}

#[test]
fn an_import_from_a_url_does_not_record_its_query() {
    let server = Server::replying([Response::json(200, catalogue())]);
    let project = Project::new("");
    let reply = project.json(
        0,
        &[
            "prices",
            "import",
            &format!("{}/p.json?token=hush-hush", server.url),
        ],
    );
    assert_eq!(reply["source"], format!("{}/p.json", server.url));
    assert_eq!(server.requests()[0].target, "/p.json?token=hush-hush");
    assert!(!project.read("prices.json").contains("hush"));
}

#[test]
fn a_bad_source_leaves_the_prices_as_they_were() {
    let server = Server::replying([Response::new(404, "")]);
    let project = Project::new("")
        .with("page.html", "<html>")
        .with("empty.json", "{}");
    import(&project);
    let before = project.read("prices.json");
    for (source, code, said) in [
        ("missing.json", 2, "Check the path"),
        ("page.html", 2, "not a price catalogue"),
        ("empty.json", 2, "prices no model"),
        (server.url.as_str(), 1, "404"),
    ] {
        assert_has(
            &project.json(code, &["prices", "import", source])["error"],
            &[said],
        );
        assert_eq!(project.read("prices.json"), before);
    }
}

#[test]
fn an_imported_price_holds_at_its_own_provider_and_tm_yaml_wins() {
    let model = Server::replying([says("A")]);
    let provider = json!({"kind": "openai-chat", "base_url": model.url});
    let providers = format!(
        "providers: {}\n",
        json!({"openrouter": provider, "gateway": provider})
    );
    let project = workspace_with(&providers);
    import(&project);
    for (provider, prices, cost) in [
        ("openrouter", "", Some(0.0000225)),
        ("gateway", "", None),
        (
            "openrouter",
            "acme/small-1: {input: 2, output: 0}",
            Some(0.00002),
        ),
        (
            "gateway",
            "acme/small-1: {input: 2, output: 0}, gateway/acme/small-1: {input: 3, output: 0}",
            Some(0.00003),
        ),
    ] {
        project.write("tm.yaml", format!("{providers}prices: {{{prices}}}"));
        project.write(
            "agents/clerk.md",
            agent(&format!("provider: {provider}\nmodel: acme/small-1")),
        );
        assert_eq!(
            ask(&project, 0)["cost"].as_f64(),
            cost,
            "{provider} {prices}"
        );
    }
}

#[test]
fn a_damaged_price_file_is_reported_and_can_be_replaced() {
    let (project, _model) = setup([says("A")]);
    import(&project);
    let sound = project.read("prices.json");
    for damaged in [
        "<<<<<<<".to_owned(),
        sound.replace("\"version\": 1", "\"version\": 2"),
        sound.replace("2.5", "-2.5"),
    ] {
        project.write("prices.json", damaged);
        assert_has(
            &ask(&project, 2)["error"],
            &["prices.json", "tm prices import"],
        );
        assert_has(&project.json(2, &["check"]), &["prices.json"]);
    }
    import(&project);
    ask(&project, 0);
}

#[test]
fn models_are_listed_with_their_presets_and_prices() {
    let model = Server::replying([says("A")]);
    let project = workspace(&model, "prices: {own-1: {input: 4, output: 8}}");
    import(&project);
    let listed = project.json(0, &["call", "list_models"]);
    assert_eq!(
        column(&listed["models"], "model"),
        json!(["small-1", "own-1", "fable-1", "twice-1", "acme/small-1"])
    );
    assert_eq!(
        listed["models"][0],
        json!({"provider": "mock", "model": "small-1", "price": null, "presets": ["default"]})
    );
    assert_eq!(project.json(0, &["models"])["models"], listed["models"]);
    assert_eq!(
        project.json(0, &["call", "list_models", "provider=gemini"])["count"],
        1
    );
    let table = project.tm(&["models", "fable"]).exits(0).stdout;
    let cells: Vec<_> = table
        .lines()
        .skip(1)
        .flat_map(str::split_whitespace)
        .collect();
    assert_eq!(cells, ["anthropic", "fable-1", "0.3", "2.5"]);
}

#[test]
fn a_newer_price_file_is_refused_as_that_whatever_its_shape() {
    let (project, _model) = setup([says("A")]);
    project.write("prices.json", r#"{"version": 2, "models": []}"#);
    assert_has(&ask(&project, 2)["error"], &["version 2", "upgrade tm"]);
}

#[test]
fn a_failed_download_is_told_in_whole_sentences() {
    let server = Server::replying([Response::new(200, " ".repeat(2048))]);
    let project = Project::new("limits: {response_size: 1KiB}");
    let reply = project.json(1, &["prices", "import", &server.url]);
    assert_has(
        &reply["error"],
        &["`limits.response_size` in tm.yaml. Check the URL"],
    );
}

#[test]
fn a_long_prompt_is_booked_and_budgeted_at_its_tier() {
    let using = |prompt: u64| {
        let choice =
            json!({"message": {"role": "assistant", "content": "A"}, "finish_reason": "stop"});
        Response::json(
            200,
            json!({"choices": [choice], "usage": {"prompt_tokens": prompt, "completion_tokens": 1000}}),
        )
    };
    let suffixed = json!({
        "input_cost_per_token": 1e-6, "output_cost_per_token": 2e-6,
        "input_cost_per_token_above_32k_tokens": 2e-6,
        "input_cost_per_token_above_128k_tokens": 5e-6, "output_cost_per_token_above_128k_tokens": 1e-5,
    });
    let range = |from, to, input, output| json!({"range": [from, to], "input_cost_per_token": input, "output_cost_per_token": output});
    let ranged = json!({"tiered_pricing": [
        range(0, 32_000, 1e-6, 2e-6), range(32_000, 128_000, 2e-6, 2e-6), range(128_000, 256_000, 5e-6, 1e-5),
    ]});
    for mut entry in [suffixed, ranged] {
        let model = Server::replying([32_000, 32_001, 150_000].map(using));
        let project = workspace_with(&format!(
            "providers: {{openrouter: {{base_url: '{}', api_key: k}}}}\npresets: {{default: {{provider: openrouter, model: long-1}}}}\nbudgets: [{{scope: workspace, period: day, usd: 0.5}}]",
            model.url
        ));
        (entry["litellm_provider"], entry["mode"]) = (json!("openrouter"), json!("chat"));
        project.write("catalogue.json", json!({"long-1": entry}).to_string());
        project.json(0, &["prices", "import", "catalogue.json"]);
        let costs = [0; 3].map(|_| ask(&project, 0)["cost"].as_f64().unwrap());
        assert_eq!(costs, [0.034, 0.066_002, 0.76]);
        assert_has(&ask(&project, 1)["error"], &["is spent"]);
    }
}

#[test]
fn a_tier_can_be_written_by_hand_and_must_say_where_it_starts() {
    let model = Server::replying([says("A")]);
    let priced = |tier| {
        workspace(
            &model,
            &format!("prices: {{small-1: {{input: 0, output: 0, tiers: [{{{tier}}}]}}}}"),
        )
    };
    assert_eq!(
        ask(&priced("above: 9, input: 1000"), 0)["cost"].as_f64(),
        Some(0.01)
    );
    assert_has(
        &ask(&priced("input: 1000"), 2)["error"],
        &["`above` is missing"],
    );
}
