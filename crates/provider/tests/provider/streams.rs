//! Framing, and streams that end badly.

use std::time::Duration;

use serde_json::json;
use toolmill_provider::Format;
use toolmill_secrets::Redactor;
use toolmill_transport::{Purpose, Request, Retries, Rules, Timeout, Transport};

use crate::client::{Client, Ear, FORMATS, assert_has, clients};
use crate::mock::{Answer, Ending, Mock};
use crate::wire::{USAGE, WireTurn, sse};

/// Every byte-by-byte test rests on this: a decoder is fed what `StreamingResponse::chunk` gives.
#[tokio::test]
async fn a_bytewise_answer_is_read_one_byte_at_a_time() {
    let body = WireTurn::full().body(Format::Anthropic, true);
    let mock = Mock::start([Answer::ok(body.clone()).bytewise(true)]);
    let rules = Rules {
        purpose: Purpose::Model,
        timeout: Timeout::Total(Duration::from_secs(300)),
        max_bytes: u64::MAX,
        retries: Retries::default(),
    };
    let request = Request::new(http::Method::POST, mock.url.clone());
    let mut incoming = (Transport::default().with_loopback_unproxied())
        .open(&request, &rules, &Redactor::default(), &mut Vec::new())
        .await
        .unwrap();
    let mut lengths = Vec::new();
    while let Some(chunk) = incoming.chunk().await.unwrap() {
        lengths.push(chunk.len());
    }
    assert_eq!(lengths, vec![1; body.len()]);
}

#[tokio::test]
async fn servers_may_frame_a_reply_loosely() {
    let turn = WireTurn::full();
    for format in FORMATS {
        let (stream, whole) = (turn.body(format, true), turn.body(format, false));
        for (case, body) in [
            ("CRLF", stream.replace('\n', "\r\n")),
            ("no space", stream.replace("data: ", "data:")),
            ("comments", stream.replace("\n\n", "\n\n: waiting\n\n")),
            ("no last blank line", stream.trim_end().to_owned()),
            ("byte-order mark", format!("\u{feff}{stream}")),
            ("not streamed after all", format!("\u{feff}\n \n{whole}")),
        ] {
            for bytewise in [false, true] {
                let answer = Answer::ok(body.clone()).bytewise(bytewise);
                let outcome = Client::new(format).ask([answer]).await;
                let reply = outcome.reply();
                let read = (
                    reply.message.content.as_str(),
                    reply.message.tool_calls.len(),
                    reply.usage,
                );
                assert_eq!(read, (turn.text, 2, USAGE), "{format:?}, {case}");
            }
        }
    }
}

#[tokio::test]
async fn gemini_events_may_come_as_a_list() {
    let events = WireTurn::text("Sunny.").written(Format::Gemini).1;
    let outcome = Client::new(Format::Gemini)
        .ask([Answer::json(200, events.into())])
        .await;
    assert_eq!(outcome.reply().message.content, "Sunny.");
}

#[tokio::test]
async fn an_empty_error_field_is_no_error() {
    for empty in [json!(null), json!(""), json!({})] {
        let mut body = WireTurn::text("Sunny.").written(Format::OpenAiChat).0;
        body["error"] = empty;
        let outcome = Client::new(Format::OpenAiChat)
            .ask([Answer::json(200, body)])
            .await;
        assert_eq!(outcome.reply().message.content, "Sunny.");
    }
}

#[tokio::test]
async fn a_reply_cut_at_any_byte_fails_unless_its_turn_was_finished() {
    let turn = WireTurn {
        text: "é",
        ..WireTurn::call("f", r#"{"a":1}"#)
    };
    for mut client in clients() {
        let format = client.format();
        let body = turn.body(format, client.endpoint.stream);
        let finished_at = if client.endpoint.stream {
            let closing = turn.unfinished(format).len();
            closing + body[closing..].find("\n\n").unwrap()
        } else {
            body.len()
        };
        for length in 0..body.len() {
            let outcome = client.ask([Answer::ok(&body.as_bytes()[..length])]).await;
            let case = format!("{format:?} cut at {length} of {body}: {:?}", outcome.result);
            match outcome.result {
                Ok(reply) => {
                    assert!(length >= finished_at, "{case}");
                    assert_eq!(reply.message.tool_calls[0].arguments, r#"{"a":1}"#);
                }
                Err(error) => {
                    assert!(error.transient, "{case}");
                    assert_has(&error.message, "stopped before its reply was complete");
                }
            }
        }
    }
}

#[tokio::test]
async fn a_connection_that_breaks_fails_the_call() {
    for format in FORMATS {
        let answer = Answer::ok(WireTurn::full().unfinished(format)).ending(Ending::Broken);
        let outcome = Client::new(format).ask([answer]).await;
        assert_has(&outcome.error().message, "broke off");
        assert!(outcome.error().transient);
    }
}

#[tokio::test]
async fn an_error_event_after_status_200_fails_the_call_and_keeps_its_tokens() {
    let error = json!({"code": "server_error", "message": "It fell over"});
    let usage = json!({"input_tokens": 100});
    for (format, event, prompt_tokens) in [
        (
            Format::OpenAiChat,
            json!({"error": error, "usage": {"prompt_tokens": 100}}),
            100,
        ),
        (
            Format::OpenAiChat,
            json!({"choices": [{"finish_reason": "error", "error": error}]}),
            0,
        ),
        (
            Format::OpenAiResponses,
            json!({"type": "error", "code": "server_error", "message": "It fell over"}),
            0,
        ),
        (
            Format::OpenAiResponses,
            json!({"type": "response.failed", "response": {"error": error, "usage": usage}}),
            100,
        ),
        (
            Format::Anthropic,
            json!({"type": "error", "error": {"type": "overloaded_error", "message": "It fell over"}}),
            100,
        ),
        (
            Format::Gemini,
            json!({"error": {"code": 503, "message": "It fell over"}}),
            100,
        ),
    ] {
        let body = WireTurn::full().unfinished(format) + &sse(&[event]) + "data: [DONE]\n\n";
        let outcome = Client::new(format).ask([Answer::ok(body)]).await;
        let error = outcome.error();
        assert_has(&error.message, "is failing or overloaded: It fell over");
        assert_eq!(error.usage.prompt_tokens, prompt_tokens, "{format:?}");
    }
}

#[tokio::test]
async fn text_and_tokens_are_heard_before_a_call_is_cancelled() {
    let stream = WireTurn::text("Sunny.").unfinished(Format::Anthropic);
    let mock = Mock::start([Answer::ok(stream).ending(Ending::Stalled)]);
    let mut client = Client::new(Format::Anthropic);
    client.endpoint.base_url = mock.url.clone();
    let ear = Ear::default();
    let heard_all = async {
        while ear.0.lock().unwrap().pieces.concat() != "Sunny." {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    };
    tokio::select! {
        result = client.complete(&ear) => panic!("the call ended: {result:?}"),
        () = heard_all => assert_eq!(ear.0.lock().unwrap().usage.prompt_tokens, 100),
    }
}

#[tokio::test]
async fn a_finished_stream_need_not_be_closed() {
    for format in [
        Format::OpenAiChat,
        Format::OpenAiResponses,
        Format::Anthropic,
    ] {
        let mut client = Client::new(format);
        let answer = client
            .answer(&WireTurn::text("Sunny."))
            .ending(Ending::Stalled);
        assert_eq!(client.ask([answer]).await.reply().usage, USAGE);
    }
}
