//! Names and schemas, adapted for each format.

use std::collections::HashSet;

use serde_json::{Map, Value, json};
use toolmill_provider::{Format, tool_warnings};

use crate::client::{Client, FORMATS, assert_has, city_schema, tool};
use crate::wire::WireTurn;

/// The name and schema of each tool, as the model sees them.
async fn offered(client: &mut Client) -> Vec<(String, Value)> {
    let (list, within, schema) = match client.format() {
        Format::OpenAiChat => ("/tools", "/function", "parameters"),
        Format::OpenAiResponses => ("/tools", "", "parameters"),
        Format::Anthropic => ("/tools", "", "input_schema"),
        Format::Gemini => ("/tools/0/functionDeclarations", "", "parametersJsonSchema"),
    };
    let body = client.sent().await;
    (body.pointer(list).unwrap().as_array().unwrap().iter())
        .map(|entry| entry.pointer(within).unwrap())
        .map(|entry| {
            (
                entry["name"].as_str().unwrap().to_owned(),
                entry[schema].clone(),
            )
        })
        .collect()
}

/// The schema that is sent, and the warnings about it.
async fn adapted(format: Format, schema: Value) -> (Value, String) {
    let mut client = Client::new(format);
    client.tools = vec![tool("t", schema)];
    let warnings = tool_warnings(format, &client.tools[0]).join("\n");
    (offered(&mut client).await.remove(0).1, warnings)
}

#[tokio::test]
async fn a_plain_schema_is_sent_as_it_is_with_no_warning() {
    for format in FORMATS {
        assert_eq!(
            adapted(format, city_schema()).await,
            (city_schema(), String::new())
        );
    }
}

#[tokio::test]
async fn odd_names_become_distinct_ones_that_lead_back_to_their_tools() {
    let long = "x".repeat(130);
    let names = [
        "a.b",
        "a_b",
        "a b",
        "1st",
        "天気",
        &format!("{long}1"),
        &format!("{long}2"),
    ];
    for format in FORMATS {
        let (punctuation, longest) = if format == Format::Gemini {
            ("_-.:", 128)
        } else {
            ("_-", 64)
        };
        let mut client = Client::new(format);
        client.tools = names.map(|name| tool(name, json!({}))).into();
        let seen: Vec<String> = offered(&mut client)
            .await
            .into_iter()
            .map(|(name, _)| name)
            .collect();
        assert_eq!(seen.iter().collect::<HashSet<_>>().len(), names.len());
        assert_eq!(seen[1], "a_b");
        assert_eq!(
            seen[3],
            if format == Format::Gemini {
                "_1st"
            } else {
                "1st"
            }
        );
        for (own, seen) in names.iter().zip(&seen) {
            let fits = seen
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c));
            assert!(fits && seen.len() <= longest, "{seen}");
            client.messages.truncate(1);
            let first = client.receive(&WireTurn::call(seen, "{}")).await;
            assert_eq!(first.reply().message.tool_calls[0].name, *own);
            client.go_on(first.reply(), &["Done"]);
            let mentions = client
                .sent()
                .await
                .to_string()
                .matches(&format!("\"{seen}\""))
                .count();
            assert_eq!(
                mentions,
                if format == Format::Gemini { 3 } else { 2 },
                "{seen}"
            );
        }
    }
}

#[test]
fn a_changed_name_is_warned_of() {
    let dotted = tool("crm.find", city_schema());
    assert_eq!(
        tool_warnings(Format::OpenAiResponses, &dotted),
        ["The openai format cannot take the name 'crm.find'; the model sees 'crm_find'."]
    );
    assert_eq!(tool_warnings(Format::Gemini, &dotted), [""; 0]);
}

#[tokio::test]
async fn anthropic_sees_argument_names_that_it_accepts() {
    let schema =
        |name: &str| json!({"type": "object", "properties": {name: {}}, "required": [name]});
    let (sent, warnings) = adapted(Format::Anthropic, schema("page[size]")).await;
    assert_eq!(sent, schema("page_size_"));
    assert_has(
        &warnings,
        "argument name 'page[size]'; the model sees 'page_size_'",
    );

    let mut client = Client::new(Format::Anthropic);
    client.tools = vec![tool("t", schema("page[size]"))];
    let first = client
        .receive(&WireTurn::call("t", r#"{"page_size_":5}"#))
        .await;
    assert_eq!(
        first.reply().message.tool_calls[0].arguments,
        r#"{"page[size]":5}"#
    );
    client.go_on(first.reply(), &["Done"]);
    assert_eq!(
        client.sent().await["messages"][1]["content"][0]["input"],
        json!({"page_size_": 5})
    );
}

#[tokio::test]
async fn references_are_inlined_and_gaps_filled() {
    let schema = json!({
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "$defs": {"list": {"type": "array", "description": "Any."}, "Page<Ü>": {"type": "integer"}},
        "properties": {
            "tags": {"$ref": "#/$defs/list", "description": "Tags."},
            "page": {"$ref": "#/$defs/Page%3C%C3%9C%3E"},
            "definitions": {"default": {"$ref": "data"}},
        },
    });
    let expected = json!({"type": "object", "properties": {
        "tags": {"type": "array", "description": "Tags.", "items": {}},
        "page": {"type": "integer"},
        "definitions": {"default": {"$ref": "data"}},
    }});
    for format in FORMATS {
        assert_eq!(
            adapted(format, schema.clone()).await,
            (expected.clone(), String::new())
        );
    }
}

#[tokio::test]
async fn gemini_gets_a_constant_as_an_enum() {
    let schema = json!({"properties": {"const": {"const": "v1"}}});
    let sent = adapted(Format::Gemini, schema).await.0;
    assert_eq!(sent["properties"], json!({"const": {"enum": ["v1"]}}));
}

#[tokio::test]
async fn references_that_cannot_be_inlined_are_left_out_with_a_warning() {
    let schema = json!({"type": "object", "properties": {
        "parent": {"$ref": "#"},
        "far": {"$ref": "other.json#/a"},
    }});
    let (sent, warnings) = adapted(Format::OpenAiChat, schema).await;
    assert_eq!(
        sent["properties"],
        json!({"parent": {"type": "object"}, "far": {}})
    );
    assert_has(&warnings, "'#' contains itself");
    assert_has(&warnings, "'other.json#/a' cannot be followed");
}

#[tokio::test]
async fn references_that_fan_out_stay_bounded() {
    let level = |depth: u32| {
        let next = json!({"$ref": format!("#/$defs/{}", depth + 1)});
        (
            depth.to_string(),
            json!({"type": "object", "properties": {"a": next, "b": next}}),
        )
    };
    let schema = json!({"$ref": "#/$defs/0", "$defs": (0..60).map(level).collect::<Map<_, _>>()});
    let (sent, warnings) = adapted(Format::Anthropic, schema).await;
    let sent = sent.to_string();
    assert!(sent.len() < 100_000 && !sent.contains("$ref"));
    assert_has(&warnings, "too many or too deep");
}

#[tokio::test]
async fn combinators_at_the_root_become_one_object() {
    let choice = |kind: &str, field: &str| json!({"properties": {"kind": {"enum": [kind]}, field: {}}, "required": ["kind", field]});
    let schema = json!({
        "allOf": [{"properties": {"id": {}}, "required": ["id"]}],
        "oneOf": [choice("card", "number"), choice("bank", "iban")],
    });
    let expected = json!({"type": "object", "required": ["id", "kind"], "properties": {
        "id": {}, "number": {}, "iban": {},
        "kind": {"anyOf": [{"enum": ["card"]}, {"enum": ["bank"]}]},
    }});
    for format in FORMATS {
        let (sent, warnings) = adapted(format, schema.clone()).await;
        assert_eq!(sent, expected);
        assert_has(&warnings, "`oneOf` at the top of the schema");
        assert_eq!(warnings.lines().count(), 1);
    }
}
