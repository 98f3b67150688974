//! Earlier turns, as they go back to a provider.

use serde_json::{Value, json};
use toolmill_provider::Format;
use toolmill_trace::Message;

use crate::client::{Client, FORMATS, assert_has, call, clients};
use crate::mock::Answer;
use crate::wire::{SIGNATURE, THOUGHT, WireTurn, chat_stream, sse};

/// What the next request holds after the first question.
async fn history(client: &mut Client) -> Vec<Value> {
    let key = match client.format() {
        Format::OpenAiChat | Format::Anthropic => "messages",
        Format::OpenAiResponses => "input",
        Format::Gemini => "contents",
    };
    client.sent().await[key].as_array().unwrap()[1..].to_vec()
}

#[tokio::test]
async fn a_turn_goes_back_unchanged_and_each_call_gets_its_own_result() {
    let turn = WireTurn::full();
    for mut client in clients() {
        client.sampling.skips_cache = true;
        let first = client.receive(&turn).await;
        client.go_on(first.reply(), &["Snow", "Error: no such city"]);
        let given = turn.written(client.format()).0;
        let expected = match client.format() {
            Format::OpenAiChat => json!([
                given["choices"][0]["message"],
                {"role": "tool", "tool_call_id": "c1", "content": "Snow"},
                {"role": "tool", "tool_call_id": "c2", "content": "Error: no such city"},
            ]),
            Format::OpenAiResponses => json!([
                given["output"][0], given["output"][1], given["output"][2], given["output"][3],
                {"type": "function_call_output", "call_id": "c1", "output": "Snow"},
                {"type": "function_call_output", "call_id": "c2", "output": "Error: no such city"},
            ]),
            Format::Anthropic => json!([
                {"role": "assistant", "content": given["content"]},
                {"role": "user", "content": [
                    {"type": "tool_result", "tool_use_id": "c1", "content": "Snow"},
                    {"type": "tool_result", "tool_use_id": "c2", "content": "Error: no such city", "is_error": true},
                ]},
            ]),
            Format::Gemini => json!([
                given["candidates"][0]["content"],
                {"role": "user", "parts": [
                    {"functionResponse": {"name": "weather", "response": {"output": "Snow"}}},
                    {"functionResponse": {"name": "weather", "response": {"error": "Error: no such city"}}},
                ]},
            ]),
        };
        assert_eq!(Value::from(history(&mut client).await), expected);
    }
}

#[tokio::test]
async fn reasoning_goes_to_no_other_provider_but_text_and_calls_do() {
    for from in FORMATS {
        let first = Client::new(from).receive(&WireTurn::full()).await;
        for to in FORMATS {
            let mut client = Client::new(to);
            if to == from {
                client.endpoint.name = "other".to_owned();
            }
            client.go_on(first.reply(), &["Snow", "Rain"]);
            let sent = client.sent().await.to_string();
            assert!(
                !sent.contains(SIGNATURE) && !sent.contains(THOUGHT),
                "{sent}"
            );
            for kept in [WireTurn::full().text, "Tromsø", "東京", "Snow", "Rain"] {
                assert_has(&sent, kept);
            }
            let stand_ins = sent.matches("skip_thought_signature_validator").count();
            assert_eq!(stand_ins, usize::from(to == Format::Gemini));
        }
    }
}

#[tokio::test]
async fn malformed_arguments_are_handed_over_as_written_and_resent_as_valid_json() {
    let broken = r#"{"city": Oslo"#;
    for (format, pointer, resent, id_pointer) in [
        (
            Format::OpenAiChat,
            "/0/tool_calls/0/function/arguments",
            json!("{}"),
            "/1/tool_call_id",
        ),
        (
            Format::OpenAiResponses,
            "/1/arguments",
            json!("{}"),
            "/2/call_id",
        ),
        (
            Format::Anthropic,
            "/0/content/2/input",
            json!({}),
            "/1/content/0/tool_use_id",
        ),
    ] {
        let mut client = Client::new(format);
        let first = client
            .receive(&WireTurn {
                thinks: true,
                ..WireTurn::call("weather", broken)
            })
            .await;
        assert_eq!(
            first.reply().message.tool_calls,
            [call("c1", "weather", broken)]
        );
        client.go_on(first.reply(), &["Error: not JSON"]);
        let sent = Value::from(history(&mut client).await);
        assert_eq!(sent.pointer(pointer), Some(&resent), "{sent}");
        assert_eq!(sent.pointer(id_pointer), Some(&json!("c1")), "{sent}");
    }
}

#[tokio::test]
async fn long_numbers_keep_every_digit() {
    let arguments = r#"{"id":123456789012345678901234567890}"#;
    for mut client in clients() {
        let first = client.receive(&WireTurn::call("order", arguments)).await;
        assert_eq!(first.reply().message.tool_calls[0].arguments, arguments);
        client.go_on(first.reply(), &["Found"]);
        assert_has(
            &client.sent().await.to_string(),
            ":123456789012345678901234567890}",
        );
    }
}

#[tokio::test]
async fn empty_turns_are_left_out_where_they_are_refused() {
    for (format, key) in [(Format::Anthropic, "content"), (Format::Gemini, "parts")] {
        let mut client = Client::new(format);
        client.messages.extend([
            Message::assistant("Sunny.", Vec::new()),
            Message::user("And now?"),
            Message::assistant("", Vec::new()),
            Message::user("Hello?"),
        ]);
        let sent = history(&mut client).await;
        assert_eq!(
            (sent.len(), &sent[1][key][1]["text"]),
            (2, &json!("Hello?"))
        );
    }
}

#[tokio::test]
async fn anthropic_gets_call_ids_that_it_accepts() {
    let foreign = call("functions.weather:0", "weather", "{}");
    let mut client = Client::new(Format::Anthropic);
    client.messages.extend([
        Message::assistant("", vec![foreign.clone()]),
        Message::tool_result(&foreign, "Snow".to_owned(), false),
    ]);
    let sent = history(&mut client).await;
    let id = sent[0]["content"][0]["id"].as_str().unwrap();
    assert!(id.starts_with("functions_weather_0_"), "{id}");
    assert_eq!(sent[1]["content"][0]["tool_use_id"], id);
}

#[tokio::test]
async fn gemini_gets_back_its_ids_and_a_signature_on_an_empty_part() {
    let parts = json!([
        {"functionCall": {"id": "g1", "name": "now", "args": {}}},
        {"text": "", "thoughtSignature": SIGNATURE},
    ]);
    let event = json!({"candidates": [{"content": {"parts": parts}, "finishReason": "STOP"}]});
    let mut client = Client::new(Format::Gemini);
    let first = client.ask([Answer::ok(sse(&[event]))]).await;
    client.go_on(first.reply(), &["Noon"]);
    let sent = history(&mut client).await;
    assert_eq!(sent[0]["parts"], parts);
    assert_eq!(sent[1]["parts"][0]["functionResponse"]["id"], "g1");
}

#[tokio::test]
async fn chat_servers_get_back_their_own_kinds_of_signature() {
    let extra = json!({"google": {"thought_signature": SIGNATURE}});
    let detail = |text: &str, signature: Option<&str>| json!([{"type": "reasoning.text", "index": 0, "text": text, "signature": signature}]);
    let stream = chat_stream(&[
        json!({"reasoning": "One ", "reasoning_details": detail("One ", None)}),
        json!({"reasoning": "two", "reasoning_details": detail("two", Some(SIGNATURE))}),
        json!({"tool_calls": [{"id": "c1", "function": {"name": "now"}, "extra_content": extra}]}),
    ]);
    let mut client = Client::new(Format::OpenAiChat);
    let first = client.ask([Answer::ok(stream)]).await;
    client.go_on(first.reply(), &["Noon"]);
    let sent = history(&mut client).await;
    assert_eq!(
        sent[0]["reasoning_details"],
        detail("One two", Some(SIGNATURE))
    );
    assert_eq!(sent[0]["tool_calls"][0]["extra_content"], extra);
}
