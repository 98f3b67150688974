//! Any series of patches, beside a model of the rules in docs/reference/stored-agents.md.

use std::cell::RefCell;
use std::collections::BTreeSet;

use serde_json::{Map, Value, json};
use toolmill_testkit::proptest::collection::vec;
use toolmill_testkit::proptest::option::weighted;
use toolmill_testkit::proptest::prelude::*;
use toolmill_testkit::proptest::sample::{select, subsequence};
use toolmill_testkit::{Text, awkward, for_all};

use crate::support::{column, person, setup};

/// A value that names nothing in the workspace.
const UNKNOWN: &str = "nope";

/// Each field but `name`, with the values to try. The provider comes before what depends on it.
fn fields() -> Vec<(&'static str, BoxedStrategy<Value>)> {
    let one_of = |values: Value| select(values.as_array().unwrap().clone()).boxed();
    let text = || awkward::text().prop_map_into().boxed();
    let list = |names: Vec<&'static str>| {
        let some = subsequence(names, 0..=2).prop_shuffle();
        let spelt = |(it, is_joined): (Vec<_>, _)| match is_joined {
            true => json!(it.join(", ")),
            false => json!(it),
        };
        (some, any::<bool>()).prop_map(spelt).boxed()
    };
    let passable = || awkward::text().prop_map(|it| it.replace('\0', ""));
    vec![
        ("description", text()),
        ("customSystemPrompt", text()),
        ("role", one_of(json!(["qa", "custom", UNKNOWN]))),
        ("avatarRole", one_of(json!(["qa", "security", UNKNOWN]))),
        (
            "customColor",
            one_of(json!(["#00aaff", "#112233", UNKNOWN])),
        ),
        (
            "provider",
            one_of(json!(["mock", "other", "codex", "codex", UNKNOWN])),
        ),
        ("model", one_of(json!(["big-1", "big-2"]))),
        (
            "reasoningEffort",
            one_of(json!(["high", "minimal", UNKNOWN])),
        ),
        ("accountProfileId", one_of(json!(["team", "work", UNKNOWN]))),
        ("cliOptions", vec(passable(), 0..3).prop_map_into().boxed()),
        (
            "envVars",
            passable().prop_map(|it| json!({"NOTE": it})).boxed(),
        ),
        ("toolNames", list(vec!["getInvoice", "send*", UNKNOWN])),
        ("skillIds", list(vec!["refunds", UNKNOWN])),
        ("alwaysMemorize", one_of(json!([true, false]))),
        ("browserAccess", one_of(json!([true, false]))),
        ("maxTurns", one_of(json!([1, 1000]))),
    ]
}

fn patch() -> impl Strategy<Value = Map<String, Value>> {
    let name = prop_oneof![3 => "[A-Z][a-zé🌦\"{]{1,5}".prop_map_into(), 1 => Just(json!("a\nb"))];
    let all = fields().into_iter().chain([("name", name.boxed())]);
    let entries = all.map(|(field, values)| {
        let value = prop_oneof![6 => values, 1 => Just(Value::Null), 1 => Just(json!(""))];
        weighted(0.4, value.prop_map(|value| (field.to_owned(), value)))
    });
    Vec::from_iter(entries).prop_map(|entries| entries.into_iter().flatten().collect())
}

fn unset(field: &str) -> Value {
    match field {
        "role" => json!("custom"),
        "toolNames" | "skillIds" | "cliOptions" => json!([]),
        _ => Value::Null,
    }
}

fn applies(field: &str, value: &Value, provider: &Value) -> bool {
    match (field, value.as_str()) {
        (_, Some(UNKNOWN)) => false,
        ("reasoningEffort", Some("minimal")) => provider != "other" && provider != "codex",
        ("accountProfileId", Some("team")) => provider == "other",
        ("accountProfileId" | "cliOptions" | "envVars", _) => {
            provider == "codex" || *value == unset(field)
        }
        _ => true,
    }
}

/// Patches `agent`, and gives the fields of which something is dropped.
fn apply(agent: &mut Value, patch: &Map<String, Value>) -> BTreeSet<String> {
    let mut dropped = BTreeSet::new();
    let mut drop = |field: &str| dropped.insert(field.to_owned());
    let is_provider_unknown = patch.get("provider").is_some_and(|it| it == UNKNOWN);
    for (field, given) in patch.iter().filter(|(_, it)| !it.is_null()) {
        match field.as_str() {
            "provider" | "model" if given == "" => {}
            _ if given.text().trim().is_empty() => agent[field] = unset(field),
            "toolNames" | "skillIds" => {
                let items: Vec<_> = match given {
                    Value::Array(items) => items.iter().map(Text::text).collect(),
                    joined => joined.text().split(", ").map(str::to_owned).collect(),
                };
                let kept: Vec<_> = items.iter().filter(|it| *it != UNKNOWN).collect();
                if kept.len() < items.len() {
                    drop(field);
                }
                if !kept.is_empty() || items.is_empty() {
                    agent[field] = json!(kept);
                }
            }
            _ if !applies(field, given, &agent["provider"])
                || (field == "model" && is_provider_unknown) =>
            {
                drop(field);
            }
            _ => agent[field] = given.clone(),
        }
    }
    for field in [
        "reasoningEffort",
        "accountProfileId",
        "cliOptions",
        "envVars",
    ] {
        if !agent[field].is_null() && !applies(field, &agent[field], &agent["provider"]) {
            agent[field] = unset(field);
            drop(field);
        }
    }
    dropped
}

fn names(list: &Value) -> BTreeSet<String> {
    list.as_array().unwrap().iter().map(Text::text).collect()
}

#[test]
fn patches_change_and_report_what_the_rules_say() {
    let (project, _model) = setup();
    let mcp = RefCell::new(person(&project));
    let all: Vec<_> = fields().iter().map(|it| it.0).chain(["name"]).collect();
    let own = |agent: &Value| Value::from_iter(all.iter().map(|&it| (it, agent[it].clone())));
    let series = vec((patch(), prop::bool::weighted(0.1)), 1..8);
    for_all(50, series, |series| {
        let mut mcp = mcp.borrow_mut();
        let created = mcp.ok("agents_save", json!({"name": "Patched"}));
        let key = &created["agent"]["agentId"];
        let mut expected = Value::from_iter(all.iter().map(|&it| (it, unset(it))));
        expected["name"] = "Patched".into();
        let mut version = 1;
        for (patch, is_stale) in series {
            let mut args = json!(patch);
            args["agentId"] = key.clone();
            args["expectedVersion"] = json!(version + u32::from(is_stale));
            if is_stale || patch.get("name").is_some_and(|it| it == "" || it == "a\nb") {
                mcp.error("agents_save", args);
                continue;
            }
            let before = expected.clone();
            let dropped = apply(&mut expected, &patch);
            let changed = all.iter().filter(|&&it| before[it] != expected[it]);
            let changed: BTreeSet<_> = changed.map(|&it| it.to_owned()).collect();
            version += u32::from(!changed.is_empty());
            let reply = mcp.ok("agents_save", args);
            assert_eq!(own(&reply["agent"]), expected);
            assert_eq!(names(&reply["changed"]), changed);
            assert_eq!(names(&column(&reply["droppedOverrides"], "field")), dropped);
        }
        let stored = &mcp.ok("get_agent", json!({"agentKey": key}))["agent"];
        assert_eq!(
            (own(stored), &stored["version"]),
            (expected, &json!(version))
        );
    });
}
