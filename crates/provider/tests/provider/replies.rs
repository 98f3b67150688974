//! Text, calls and token counts, read from replies.

use serde_json::{Value, json};
use toolmill_provider::Format;
use toolmill_trace::{Stop, Usage};

use crate::client::{Client, assert_has, call, clients};
use crate::mock::Answer;
use crate::wire::{USAGE, WireTurn, chat_stream, sse};

#[tokio::test]
async fn text_calls_and_tokens_are_read_whole_and_byte_by_byte() {
    let turn = WireTurn::full();
    for mut client in clients() {
        for bytewise in [false, true] {
            let outcome = client.ask([client.answer(&turn).bytewise(bytewise)]).await;
            let reply = outcome.reply();
            let mut calls = turn.calls.clone();
            if client.format() == Format::Gemini {
                calls.iter_mut().for_each(|call| call.id.clear());
            }
            assert_eq!(reply.message.content, turn.text);
            assert_eq!(reply.message.tool_calls, calls);
            assert_eq!((reply.stop, reply.usage), (Stop::Complete, USAGE));
            assert_eq!(outcome.heard.pieces.concat(), turn.text);
            assert_eq!(
                outcome.heard.pieces.len(),
                1 + usize::from(client.endpoint.stream)
            );
            assert_eq!(outcome.heard.usage, USAGE);
            assert_eq!(outcome.heard.notes, [""; 0]);
        }
    }
}

#[tokio::test]
async fn a_call_with_no_arguments_gets_an_empty_object() {
    for mut client in clients() {
        let outcome = client.receive(&WireTurn::call("now", "")).await;
        assert_eq!(outcome.reply().message.tool_calls[0].arguments, "{}");
    }
}

#[tokio::test]
async fn tokens_written_to_the_cache_are_counted_once() {
    let details = json!({"cached_tokens": 60, "cache_write_tokens": 15});
    for (format, usage) in [
        (
            Format::OpenAiChat,
            json!({"prompt_tokens": 100, "prompt_tokens_details": details, "completion_tokens": 30}),
        ),
        (
            Format::OpenAiResponses,
            json!({"input_tokens": 100, "input_tokens_details": details, "output_tokens": 30}),
        ),
        (
            Format::Anthropic,
            json!({"input_tokens": 25, "cache_read_input_tokens": 60, "cache_creation_input_tokens": 15, "output_tokens": 30}),
        ),
    ] {
        let mut body = WireTurn::text("Hi").written(format).0;
        body["usage"] = usage;
        let outcome = Client::new(format).ask([Answer::json(200, body)]).await;
        let expected = Usage {
            cache_write_tokens: 15,
            thinking_tokens: 0,
            ..USAGE
        };
        assert_eq!(outcome.reply().usage, expected, "{format:?}");
    }
}

#[tokio::test]
async fn running_totals_in_a_chat_stream_are_not_summed() {
    let events = [1, 2, 3].map(|count| json!({
        "choices": [{"delta": {"content": "a"}, "finish_reason": (count == 3).then_some("stop")}],
        "usage": {"prompt_tokens": 7, "completion_tokens": count},
    }));
    let outcome = Client::new(Format::OpenAiChat)
        .ask([Answer::ok(sse(&events))])
        .await;
    assert_eq!(outcome.reply().usage, Usage::new(7, 3));
}

#[tokio::test]
async fn missing_token_counts_are_noted() {
    let stream = chat_stream(&[json!({"content": "Hi"})]);
    let outcome = Client::new(Format::OpenAiChat)
        .ask([Answer::ok(stream)])
        .await;
    assert_eq!(outcome.reply().usage, Usage::default());
    assert_has(&outcome.heard.notes[0], "no token counts");
}

#[tokio::test]
async fn chat_calls_are_told_apart_however_a_server_numbers_them() {
    let function = |name: &str, arguments: Value| json!({"name": name, "arguments": arguments});
    let (one, two) = (r#"{"n":1}"#, r#"{"n":2}"#);
    let cases = [
        (
            "interleaved",
            ["a", "b"],
            vec![
                json!({"index": 0, "id": "a", "function": function("f", "{\"n\"".into())}),
                json!({"index": 1, "id": "b", "function": function("f", "{\"n\"".into())}),
                json!({"index": 0, "function": {"arguments": ":1}"}}),
                json!({"index": 1, "function": {"arguments": ":2}"}}),
            ],
        ),
        (
            "always index 0",
            ["a", "b"],
            vec![
                json!({"index": 0, "id": "a", "function": function("f", one.into())}),
                json!({"index": 0, "id": "b", "function": function("f", two.into())}),
            ],
        ),
        (
            "no index, no id, objects",
            ["", ""],
            vec![
                json!({"function": function("f", json!({"n": 1}))}),
                json!({"function": function("f", json!({"n": 2}))}),
            ],
        ),
        (
            "id and name restated",
            ["a", "b"],
            vec![
                json!({"index": 0, "id": "a", "function": function("f", "{\"n\"".into())}),
                json!({"index": 0, "id": "a", "function": function("f", ":1}".into())}),
                json!({"index": 1, "id": "b", "function": function("f", two.into())}),
            ],
        ),
        (
            "no index, interleaved by id",
            ["a", "b"],
            vec![
                json!({"id": "a", "function": function("f", "{\"n\"".into())}),
                json!({"id": "b", "function": function("f", "{\"n\"".into())}),
                json!({"id": "a", "function": {"arguments": ":1}"}}),
                json!({"id": "b", "function": {"arguments": ":2}"}}),
            ],
        ),
    ];
    for (case, [first, second], fragments) in cases {
        let deltas: Vec<Value> = fragments
            .iter()
            .map(|one| json!({"tool_calls": [one]}))
            .collect();
        let outcome = Client::new(Format::OpenAiChat)
            .ask([Answer::ok(chat_stream(&deltas))])
            .await;
        let expected = [call(first, "f", one), call(second, "f", two)];
        assert_eq!(outcome.reply().message.tool_calls, expected, "{case}");
    }
}

/// A reply with any one value replaced is read or refused, and what was read can be sent back.
#[tokio::test]
async fn values_of_the_wrong_type_cause_no_panic() {
    fn pointers(value: &Value, at: &str, found: &mut Vec<String>) {
        let children: Vec<(String, &Value)> = match value {
            Value::Object(fields) => fields
                .iter()
                .map(|(key, child)| (key.clone(), child))
                .collect(),
            Value::Array(items) => (0..)
                .map(|index: u32| index.to_string())
                .zip(items)
                .collect(),
            _ => Vec::new(),
        };
        for (key, child) in children {
            found.push(format!("{at}/{key}"));
            pointers(child, &format!("{at}/{key}"), found);
        }
    }

    for mut client in clients() {
        let (whole, events) = WireTurn::full().written(client.format());
        let original = if client.endpoint.stream {
            events.into()
        } else {
            whole
        };
        let mut places = Vec::new();
        pointers(&original, "", &mut places);
        for place in places {
            for odd in [json!(u64::MAX), json!([null])] {
                let mut reply = original.clone();
                *reply.pointer_mut(&place).unwrap() = odd;
                let body = reply
                    .as_array()
                    .map_or_else(|| reply.to_string(), |events| sse(events));
                let outcome = client.ask([Answer::ok(body)]).await;
                assert_eq!(outcome.requests.len(), 1, "{place}");
                client.messages.truncate(1);
                match outcome.result {
                    Ok(reply) => client.messages.push(reply.message),
                    Err(error) => assert_has(&error.message, "Provider 'acme'"),
                }
            }
        }
    }
}
