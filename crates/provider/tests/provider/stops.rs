//! Why a turn ended.

use serde_json::json;
use toolmill_provider::Format::{Anthropic, Gemini, OpenAiChat, OpenAiResponses};
use toolmill_trace::Stop;

use crate::client::{Client, assert_has, clients};
use crate::mock::Answer;
use crate::wire::{USAGE, WireTurn, chat_stream};

#[tokio::test]
async fn a_turn_that_was_stopped_keeps_its_text_and_tokens_but_no_calls() {
    let cases = [
        (OpenAiChat, "length", Stop::Length),
        (OpenAiChat, "content_filter", Stop::Safety),
        (OpenAiResponses, "max_output_tokens", Stop::Length),
        (OpenAiResponses, "content_filter", Stop::Safety),
        (OpenAiResponses, "something_new", Stop::Length),
        (Anthropic, "max_tokens", Stop::Length),
        (Anthropic, "model_context_window_exceeded", Stop::Length),
        (Anthropic, "pause_turn", Stop::Length),
        (Anthropic, "refusal", Stop::Refusal),
        (Gemini, "MAX_TOKENS", Stop::Length),
        (Gemini, "SAFETY", Stop::Safety),
        (Gemini, "RECITATION", Stop::Safety),
    ];
    for mut client in clients() {
        let format = client.format();
        for &(_, reason, stop) in cases.iter().filter(|case| case.0 == format) {
            let turn = WireTurn {
                reason: Some(reason),
                ..WireTurn::full()
            };
            let outcome = client.receive(&turn).await;
            let reply = outcome.reply();
            assert_eq!((reply.stop, reply.usage), (stop, USAGE), "{reason}");
            assert_eq!(reply.message.content, turn.text);
            assert_eq!(reply.message.tool_calls, []);
            assert_eq!(reply.message.native, None);
        }
    }
}

#[tokio::test]
async fn a_turn_that_the_provider_gave_up_on_is_an_error_with_its_tokens() {
    for (format, reason, words) in [
        (
            OpenAiChat,
            "insufficient_system_resource",
            "`insufficient_system_resource`",
        ),
        (Anthropic, "schema_enforcement_failed", "its schema"),
        (
            Gemini,
            "MALFORMED_FUNCTION_CALL",
            "`MALFORMED_FUNCTION_CALL`",
        ),
    ] {
        let mut client = Client::new(format);
        client.endpoint.stream = false;
        let outcome = client
            .receive(&WireTurn {
                reason: Some(reason),
                ..WireTurn::full()
            })
            .await;
        assert_has(&outcome.error().message, words);
        assert_eq!(outcome.error().usage, USAGE);
    }
}

#[tokio::test]
async fn an_unknown_reason_is_noted() {
    for format in [OpenAiChat, Anthropic] {
        let turn = WireTurn {
            reason: Some("eos"),
            ..WireTurn::text("Hi")
        };
        let outcome = Client::new(format).receive(&turn).await;
        assert_eq!(outcome.reply().stop, Stop::Complete);
        assert_eq!(outcome.heard.notes, ["the model stopped for `eos`"]);
    }
}

#[tokio::test]
async fn a_refusal_is_not_an_answer() {
    let chat = chat_stream(&[json!({"refusal": "I will "}), json!({"refusal": "not."})]);
    let message =
        json!({"type": "message", "content": [{"type": "refusal", "refusal": "I will not."}]});
    let responses = json!({"status": "completed", "output": [message]}).to_string();
    for (format, body) in [(OpenAiChat, chat), (OpenAiResponses, responses)] {
        let outcome = Client::new(format).ask([Answer::ok(body)]).await;
        assert_eq!(outcome.reply().stop, Stop::Refusal);
        assert_eq!(outcome.reply().message.content, "");
        assert_eq!(outcome.heard.notes[0], "the model refused: I will not.");
    }
}

#[tokio::test]
async fn a_blocked_prompt_is_a_safety_stop() {
    let blocked = json!({"promptFeedback": {"blockReason": "OTHER"}});
    let outcome = Client::new(Gemini).ask([Answer::json(200, blocked)]).await;
    assert_eq!(outcome.reply().stop, Stop::Safety);
    assert_has(&outcome.heard.notes[0], "`OTHER`");
}

/// llama-server calls every response `completed`.
#[tokio::test]
async fn a_response_that_used_up_its_limit_was_cut_off() {
    let used = u32::try_from(USAGE.completion_tokens).unwrap();
    for (limit, stop) in [
        (used, Stop::Length),
        (used + 1, Stop::Complete),
        (used - 1, Stop::Complete),
    ] {
        let mut client = Client::new(OpenAiResponses);
        client.sampling.max_output_tokens = Some(limit);
        assert_eq!(
            client.receive(&WireTurn::full()).await.reply().stop,
            stop,
            "{limit}"
        );
    }
}
