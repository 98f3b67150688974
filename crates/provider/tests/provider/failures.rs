//! What errors say, and what they keep back.

use serde_json::json;
use toolmill_provider::Format;

use crate::client::{Client, FORMATS, KEY, assert_has};
use crate::mock::{Answer, Ending, Mock};
use crate::wire::{WireTurn, sse};

#[tokio::test]
async fn a_rejected_key_names_its_variable_and_is_not_shown() {
    let message = format!("Wrong key {KEY}.");
    for (format, status, error) in [
        (Format::OpenAiChat, 401, json!({"message": message})),
        (Format::OpenAiResponses, 401, json!({"message": message})),
        (
            Format::Anthropic,
            401,
            json!({"type": "authentication_error", "message": message}),
        ),
        (
            Format::Gemini,
            400,
            json!({"message": message, "details": [{"reason": "API_KEY_INVALID"}]}),
        ),
    ] {
        let outcome = Client::new(format)
            .ask([Answer::json(status, json!({"error": error}))])
            .await;
        let expected = format!(
            "Provider 'acme' rejected the key (HTTP {status}): Wrong key {}. \
             Set ACME_API_KEY to a valid key, in .env or the environment.",
            toolmill_secrets::REDACTED
        );
        assert_eq!(outcome.error().message, expected);
    }
}

#[tokio::test]
async fn a_missing_key_names_where_to_set_it() {
    let mut client = Client::new(Format::OpenAiChat);
    client.endpoint.api_key = Some(" ".to_owned());
    let outcome = client.ask([Answer::new(401, "")]).await;
    assert_eq!(outcome.requests[0].header("authorization"), [""; 0]);
    assert_has(
        &outcome.error().message,
        "needs a key (HTTP 401). Set ACME_API_KEY",
    );

    client.endpoint.key_variable = None;
    let outcome = client.ask([Answer::new(401, "")]).await;
    assert_has(
        &outcome.error().message,
        "Set `providers.acme.api_key` in tm.yaml.",
    );
}

#[tokio::test]
async fn a_key_with_a_line_break_inside_is_not_sent() {
    let mut client = Client::new(Format::Anthropic);
    client.endpoint.api_key = Some(format!("{KEY}\nmore"));
    let outcome = client.receive(&WireTurn::text("Hi")).await;
    assert_has(&outcome.error().message, "holds a line break");
    assert!(!outcome.error().message.contains(KEY));
    assert_eq!(outcome.requests.len(), 0);
}

#[tokio::test]
async fn secrets_reach_no_error_and_no_note() {
    let in_query = "query-secret-0123456789";
    let cookie = "cookie-secret-0123456789";
    // The second key lies across the point where a quotation is cut.
    let echo = format!("/v1?key={in_query} {KEY} {}{KEY}", "x".repeat(535));
    let overload = sse(&[json!({"error": {"code": 503, "message": echo}})]);
    for format in FORMATS {
        for (answer, retries) in [
            (Answer::new(500, echo.clone()).header("retry-after", "0"), 1),
            (Answer::ok(overload.clone()), 1),
            (Answer::ok(echo.clone()), 0),
            (Answer::ok("").ending(Ending::Broken), 0),
        ] {
            let mock = Mock::start(vec![answer.header("set-cookie", cookie); 2]);
            let mut client = Client::new(format);
            client.secrets.add(in_query);
            client.endpoint.retries = retries;
            client.endpoint.base_url = format!("{}?key={in_query}", mock.url).parse().unwrap();
            let outcome = client.call().await;
            assert_has(&mock.received()[0].target, in_query);
            let shown = format!("{:?} {:?}", outcome.error(), outcome.heard);
            for secret in [in_query, cookie, KEY] {
                assert!(!shown.contains(&secret[..7]), "{shown}");
            }
        }
    }
}

#[tokio::test]
async fn the_key_does_not_follow_a_redirect_to_another_origin() {
    for format in FORMATS {
        let mut client = Client::new(format);
        let other = Mock::start([client.answer(&WireTurn::text("Hi"))]);
        let outcome = client
            .ask([Answer::new(307, "").header("location", other.url.as_str())])
            .await;
        assert_has(&outcome.heard.notes[0], "without credentials");
        for name in ["authorization", "x-api-key", "x-goog-api-key"] {
            assert_eq!(other.received()[0].header(name), [""; 0]);
        }
    }
}

#[tokio::test]
async fn a_wrong_address_or_format_is_told_as_such() {
    for format in FORMATS {
        let other = if format == Format::Gemini {
            Format::Anthropic
        } else {
            Format::Gemini
        };
        for answer in [
            Answer::new(404, "404 page not found"),
            Answer::ok("<html>Sign in</html>"),
            Answer::ok(WireTurn::text("Hi").body(other, false)),
            Answer::ok(format!("{}{}", "[".repeat(100_000), "]".repeat(100_000))),
        ] {
            let outcome = Client::new(format).ask([answer]).await;
            assert_has(&outcome.error().message, "`base_url`");
            assert!(!outcome.error().transient);
        }
    }
}

#[tokio::test]
async fn a_reply_over_the_size_limit_is_refused() {
    let mut client = Client::new(Format::OpenAiChat);
    client.endpoint.max_bytes = 100;
    let outcome = client.receive(&WireTurn::full()).await;
    assert_has(&outcome.error().message, "`limits.response_size`");
}
