//! Addresses, headers and settings, as each format takes them.

use serde_json::{Value, json};
use toolmill_provider::{Format, Sampling};

use crate::client::{Client, KEY, city_schema, clients, tool};
use crate::mock::Mock;
use crate::wire::WireTurn;

#[tokio::test]
async fn each_format_has_its_path_and_key_header() {
    for mut client in clients() {
        let (target, header, scheme) = match (client.format(), client.endpoint.stream) {
            (Format::OpenAiChat, _) => ("chat/completions", "authorization", "Bearer "),
            (Format::OpenAiResponses, _) => ("responses", "authorization", "Bearer "),
            (Format::Anthropic, _) => ("messages", "x-api-key", ""),
            (Format::Gemini, true) => (
                "models/m1:streamGenerateContent?alt=sse",
                "x-goog-api-key",
                "",
            ),
            (Format::Gemini, false) => ("models/m1:generateContent", "x-goog-api-key", ""),
        };
        client.endpoint.api_key = Some(format!("{KEY}\n"));
        let request = client
            .receive(&WireTurn::text("Hi"))
            .await
            .requests
            .remove(0);
        assert_eq!(request.target, format!("/v1/{target}"));
        assert_eq!(request.header(header), [format!("{scheme}{KEY}")]);
        assert_eq!(request.header("content-type"), ["application/json"]);
        let version = (client.format() == Format::Anthropic).then_some("2023-06-01");
        assert_eq!(request.header("anthropic-version"), version.as_slice());
    }
}

#[tokio::test]
async fn the_base_url_keeps_its_query_and_custom_headers_win() {
    let mut client = Client::new(Format::Gemini);
    let mock = Mock::start([client.answer(&WireTurn::text("Hi"))]);
    client.endpoint.base_url = format!("{}/?tenant=7", mock.url).parse().unwrap();
    client
        .endpoint
        .headers
        .insert("x-goog-api-key", "other".parse().unwrap());
    client.model = "models/a/b?c";
    client.call().await;
    let request = &mock.received()[0];
    assert_eq!(
        request.target,
        "/v1/models/a%2Fb%3Fc:streamGenerateContent?tenant=7&alt=sse"
    );
    assert_eq!(request.header("x-goog-api-key"), ["other"]);
}

#[tokio::test]
async fn what_is_not_set_is_not_sent() {
    let user = json!([{"role": "user", "content": "Weather?"}]);
    for (format, expected) in [
        (
            Format::OpenAiChat,
            json!({"model": "m1", "messages": user, "stream": false}),
        ),
        (
            Format::OpenAiResponses,
            json!({
                "model": "m1", "input": user, "stream": false,
                "store": false, "include": ["reasoning.encrypted_content"],
            }),
        ),
        (
            Format::Anthropic,
            json!({
                "model": "m1", "max_tokens": 16384, "stream": false,
                "messages": [{"role": "user", "content": [{"type": "text", "text": "Weather?"}]}],
            }),
        ),
        (
            Format::Gemini,
            json!({"contents": [{"role": "user", "parts": [{"text": "Weather?"}]}]}),
        ),
    ] {
        let mut client = Client::new(format);
        client.endpoint.stream = false;
        assert_eq!(client.sent().await, expected);
    }
}

#[tokio::test]
async fn every_setting_has_its_place() {
    let schema = city_schema();
    let description = "The weather in a city.";
    let cases = [
        (
            Format::OpenAiChat,
            json!({
                "messages": [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Weather?"}],
                "tools": [{"type": "function", "function": {"name": "weather", "description": description, "parameters": schema}}],
                "temperature": 0.0, "top_p": 0.5, "max_tokens": 64, "reasoning_effort": "low",
                "response_format": {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema, "strict": true}},
                "stream": true, "stream_options": {"include_usage": true},
            }),
        ),
        (
            Format::OpenAiResponses,
            json!({
                "instructions": "Be brief.",
                "tools": [{"type": "function", "name": "weather", "description": description, "parameters": schema, "strict": false}],
                "temperature": 0.0, "top_p": 0.5, "max_output_tokens": 64, "reasoning": {"effort": "low"},
                "text": {"format": {"type": "json_schema", "name": "answer", "schema": schema, "strict": true}},
                "stream": true,
            }),
        ),
        (
            Format::Anthropic,
            json!({
                "system": [{"type": "text", "text": "Be brief.", "cache_control": {"type": "ephemeral"}}],
                "thinking": {"type": "adaptive"},
                "tools": [{"name": "weather", "description": description, "input_schema": schema}],
                "temperature": 0.0, "top_p": 0.5, "max_tokens": 64,
                "output_config": {"effort": "low", "format": {"type": "json_schema", "schema": schema}},
                "stream": true,
            }),
        ),
        (
            Format::Gemini,
            json!({
                "systemInstruction": {"parts": [{"text": "Be brief."}]},
                "tools": [{"functionDeclarations": [{"name": "weather", "description": description, "parametersJsonSchema": schema}]}],
                "generationConfig": {
                    "temperature": 0.0, "topP": 0.5, "maxOutputTokens": 64,
                    "thinkingConfig": {"thinkingLevel": "LOW"},
                    "responseMimeType": "application/json", "responseJsonSchema": schema,
                },
            }),
        ),
    ];
    for (format, expected) in cases {
        let mut client = Client::new(format);
        client.system = "Be brief.";
        client.tools = vec![tool("weather", schema.clone())];
        client.sampling = Sampling {
            skips_cache: false,
            temperature: Some(0.0),
            top_p: Some(0.5),
            max_output_tokens: Some(64),
            reasoning_effort: Some("low".to_owned()),
            output_schema: Some(schema.clone()),
        };
        let body = client.sent().await;
        for (key, value) in expected.as_object().unwrap() {
            assert_eq!(&body[key], value, "{format:?} {key}");
        }
    }
}

#[tokio::test]
async fn gemini_2_takes_effort_as_a_budget() {
    let mut client = Client::new(Format::Gemini);
    client.model = "gemini-2.5-flash";
    client.sampling.reasoning_effort = Some("medium".to_owned());
    let thinking = &client.sent().await["generationConfig"]["thinkingConfig"];
    assert_eq!(thinking, &json!({"thinkingBudget": 8192}));
}

async fn with_output_schema(format: Format, schema: &Value) -> Value {
    let mut client = Client::new(format);
    client.sampling.output_schema = Some(schema.clone());
    client.sent().await
}

#[tokio::test]
async fn an_output_schema_is_strict_only_where_openai_would_accept_that() {
    for (key, value) in [
        ("required", json!([])),
        ("additionalProperties", json!(true)),
        ("properties", json!({"city": {"type": "object"}})),
        ("properties", json!({"city": {"type": "array"}})),
        (
            "properties",
            json!({"city": {"type": "array", "items": true}}),
        ),
        ("properties", json!({"city": true})),
        (
            "properties",
            json!({"city": {"oneOf": [{"type": "string"}]}}),
        ),
    ] {
        let mut schema = city_schema();
        schema[key] = value;
        let format = &with_output_schema(Format::OpenAiResponses, &schema).await["text"]["format"];
        assert_eq!(
            (&format["strict"], &format["schema"]),
            (&json!(false), &schema)
        );
    }
}

#[tokio::test]
async fn a_dialect_line_does_not_cost_an_output_schema_its_strictness() {
    let mut schema = city_schema();
    schema["$schema"] = "https://json-schema.org/draft/2020-12/schema".into();
    let format = &with_output_schema(Format::OpenAiResponses, &schema).await["text"]["format"];
    assert_eq!(format["strict"], true);
}

#[tokio::test]
async fn anthropic_gets_the_rules_that_it_cannot_enforce_in_words() {
    let schema = json!({"type": "object", "properties": {
        "minimum": {"type": "integer", "description": "Degrees.", "minimum": 0},
    }});
    let body = with_output_schema(Format::Anthropic, &schema).await;
    let expected = json!({"type": "object", "additionalProperties": false, "properties": {
        "minimum": {"type": "integer", "description": r#"Degrees. {"minimum":0}"#},
    }});
    assert_eq!(body["output_config"]["format"]["schema"], expected);
}
