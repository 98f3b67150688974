//! What is sent again, how often, and after what wait.

use std::time::Duration;

use serde_json::{Value, json};
use toolmill_provider::Format;

use crate::client::{Client, FORMATS, Outcome, assert_has, city_schema, tool};
use crate::mock::{Answer, Ending};
use crate::wire::{SIGNATURE, USAGE, WireTurn, sse};

fn busy(status: u16) -> Answer {
    Answer::json(status, json!({"error": {"message": "Busy"}})).header("retry-after", "0")
}

fn rejection(message: &str) -> Answer {
    Answer::json(400, json!({"error": {"message": message}}))
}

/// The first answer is `failure`, and a second would succeed.
async fn after(format: Format, failure: Answer) -> Outcome {
    let mut client = Client::new(format);
    client.endpoint.retries = 3;
    client
        .ask([failure, client.answer(&WireTurn::text("Sunny."))])
        .await
}

#[tokio::test]
async fn passing_failures_are_retried_with_the_same_request() {
    for format in FORMATS {
        for status in [408, 429, 500, 502, 503, 504, 529] {
            let outcome = after(format, busy(status)).await;
            assert_eq!(outcome.reply().message.content, "Sunny.");
            assert_eq!(outcome.requests[0].body, outcome.requests[1].body);
            assert_has(
                &outcome.heard.notes[0],
                &format!("retry 1 of 3 after HTTP {status}"),
            );
        }
    }
}

#[tokio::test]
async fn a_connection_that_closes_unanswered_is_retried() {
    let outcome = after(
        Format::OpenAiChat,
        Answer::ok("").ending(Ending::Unanswered),
    )
    .await;
    assert_eq!(outcome.reply().message.content, "Sunny.");
    assert_has(&outcome.heard.notes[0], "after a connection failure");
}

#[tokio::test]
async fn retries_are_bounded() {
    for (retries, attempts) in [(3, 4), (1, 2), (0, 1)] {
        let mut client = Client::new(Format::Anthropic);
        client.endpoint.retries = retries;
        let outcome = client.ask(vec![busy(529); 9]).await;
        assert_eq!(outcome.requests.len(), attempts);
        assert_eq!(outcome.heard.notes.len(), attempts - 1);
        let error = outcome.error();
        assert_has(&error.message, "(HTTP 529)");
        assert_eq!(
            error
                .message
                .contains(&format!("after {attempts} attempts")),
            attempts > 1
        );
        assert!(error.transient);
    }
}

#[tokio::test]
async fn the_wait_is_the_one_that_the_provider_asks_for() {
    let limited = || Answer::new(429, "");
    let in_body = json!({"error": {"details": [{"retryDelay": "0.009s"}]}});
    for (answer, wait) in [
        (limited().header("retry-after", "0.005"), "5ms"),
        (
            limited()
                .header("retry-after-ms", "7")
                .header("retry-after", "1"),
            "7ms",
        ),
        (
            limited().header("retry-after", "Sun, 06 Nov 1994 08:49:37 GMT"),
            "0ns",
        ),
        (Answer::json(429, in_body), "9ms"),
    ] {
        let outcome = after(Format::Gemini, answer).await;
        assert_eq!(
            outcome.heard.notes,
            [format!("retry 1 of 3 after HTTP 429, waiting {wait}")]
        );
    }
}

#[tokio::test]
async fn a_long_wait_is_left_to_the_caller() {
    let answer = Answer::new(429, "").header("retry-after", "61");
    let outcome = after(Format::OpenAiChat, answer).await;
    assert_has(&outcome.error().message, "It asks to wait 61s");
    assert!(outcome.error().transient);
}

#[tokio::test]
async fn a_provider_may_forbid_a_retry() {
    let outcome = after(
        Format::OpenAiChat,
        busy(500).header("x-should-retry", "false"),
    )
    .await;
    assert_has(&outcome.error().message, "(HTTP 500): Busy");
}

#[tokio::test]
async fn an_exhausted_quota_is_not_retried_but_allows_a_fallback() {
    let daily = json!([{"violations": [{"quotaId": "GenerateRequestsPerDayPerProjectPerModel"}]}]);
    for (format, status, error) in [
        (
            Format::OpenAiResponses,
            429,
            json!({"code": "insufficient_quota"}),
        ),
        (
            Format::OpenAiResponses,
            200,
            json!({"code": "insufficient_quota"}),
        ),
        (
            Format::OpenAiChat,
            402,
            json!({"message": "Insufficient credits"}),
        ),
        (
            Format::Anthropic,
            429,
            json!({"details": {"error_code": "enforced_spend_limit_reached"}}),
        ),
        (
            Format::Anthropic,
            400,
            json!({"message": "Your credit balance is too low"}),
        ),
        (Format::Gemini, 429, json!({"details": daily})),
    ] {
        let outcome = after(format, Answer::json(status, json!({"error": error}))).await;
        assert_has(&outcome.error().message, "quota or credit is used up");
        assert!(outcome.error().transient);
        assert_eq!(outcome.requests.len(), 1);
    }
}

#[tokio::test]
async fn a_bad_key_or_request_is_not_retried() {
    for format in FORMATS {
        for status in [400, 401, 403, 404, 413, 422] {
            let outcome = after(format, busy(status)).await;
            assert!(!outcome.error().transient);
            assert_eq!(outcome.requests.len(), 1);
        }
    }
}

#[tokio::test]
async fn a_stream_that_fails_before_any_text_is_retried_and_its_calls_dropped() {
    let begun = WireTurn::call("send_mail", "{}").unfinished(Format::Anthropic);
    let overload = sse(&[json!({"type": "error", "error": {"type": "overloaded_error"}})]);
    for failure in [
        Answer::ok(begun.clone()),
        Answer::ok(begun.clone()).ending(Ending::Broken),
        Answer::ok(begun + &overload),
    ] {
        let outcome = after(Format::Anthropic, failure).await;
        let reply = outcome.reply();
        assert_eq!(reply.message.tool_calls, []);
        assert_eq!(reply.usage.prompt_tokens, 2 * USAGE.prompt_tokens);
        assert_eq!(outcome.heard.usage, reply.usage);
    }
}

#[tokio::test]
async fn a_stream_that_fails_after_text_is_not_retried() {
    for format in FORMATS {
        let outcome = after(
            format,
            Answer::ok(WireTurn::text("Rainy.").unfinished(format)),
        )
        .await;
        assert!(outcome.error().transient);
        assert_eq!(outcome.heard.pieces.concat(), "Rainy.");
        assert_eq!(outcome.requests.len(), 1);
    }
}

#[tokio::test]
async fn a_timeout_is_not_retried() {
    let mut client = Client::new(Format::OpenAiChat);
    client.endpoint.retries = 3;
    client.endpoint.timeout = Duration::from_millis(50);
    let outcome = client.ask([Answer::ok("").ending(Ending::Stalled)]).await;
    assert_has(&outcome.error().message, "timed out after 50ms");
    assert!(outcome.error().transient);
    assert_eq!(outcome.heard.notes, [""; 0]);
}

/// The request that follows `complaint`. Repeating the complaint must end the call.
async fn resent(client: &mut Client, complaint: &str) -> Value {
    let mut outcome = client.ask(vec![rejection(complaint); 3]).await;
    assert_has(&outcome.error().message, "refused the request");
    assert_eq!(outcome.requests.len(), 2, "{complaint}");
    assert_has(&outcome.heard.notes[0], "sent again");
    outcome.requests.remove(1).body
}

#[tokio::test]
async fn a_field_that_a_server_refuses_is_replaced_once() {
    let mut chat = Client::new(Format::OpenAiChat);
    chat.sampling.max_output_tokens = Some(64);
    let body = resent(&mut chat, "Use 'max_completion_tokens' instead.").await;
    assert_eq!(
        (body.get("max_tokens"), &body["max_completion_tokens"]),
        (None, &json!(64))
    );
    let body = resent(&mut chat, "Unknown field: stream_options").await;
    assert_eq!(body.get("stream_options"), None);

    let mut responses = Client::new(Format::OpenAiResponses);
    let body = resent(
        &mut responses,
        "Encrypted content is not supported with this model.",
    )
    .await;
    assert_eq!(body.get("include"), None);
}

#[tokio::test]
async fn reasoning_that_its_provider_no_longer_accepts_is_left_out() {
    for (format, complaint) in [
        (
            Format::Anthropic,
            "messages.1.content.0: Invalid `signature` in `thinking` block.",
        ),
        (
            Format::OpenAiResponses,
            "The encrypted content for item rs_1 could not be verified.",
        ),
    ] {
        let mut client = Client::new(format);
        let first = client.receive(&WireTurn::full()).await;
        client.go_on(first.reply(), &["Snow", "Rain"]);
        let body = resent(&mut client, complaint).await.to_string();
        for gone in [SIGNATURE, "thinking", "rs_1", "msg_1", "fc_c1"] {
            assert!(!body.contains(gone), "{gone} is in {body}");
        }
        for kept in [WireTurn::full().text, "Tromsø", "Rain"] {
            assert_has(&body, kept);
        }
    }
}

#[tokio::test]
async fn gemini_is_told_the_schema_in_words_where_it_cannot_combine_it_with_tools() {
    let complaint = "Function calling with a response mime type: 'application/json' is unsupported";
    for system in ["", "Be brief."] {
        let mut client = Client::new(Format::Gemini);
        client.system = system;
        client.tools = vec![tool("weather", city_schema())];
        client.sampling.output_schema = Some(json!({"type": "array"}));
        let body = resent(&mut client, complaint).await;
        assert_eq!(body.get("generationConfig"), None);
        let parts = body["systemInstruction"]["parts"].as_array().unwrap();
        let told: String = parts
            .iter()
            .map(|part| part["text"].as_str().unwrap())
            .collect();
        assert!(
            told.starts_with(system) && told.ends_with(r#"{"type":"array"}"#),
            "{told}"
        );
    }
}
