//! A real Ollama at `$TM_OLLAMA`, which `checks/providers/run` starts. Its model `usual` has the
//! default context, and `narrow` one of 512 tokens.

use toolmill_provider::Format;
use toolmill_trace::Message;

use crate::client::{Client, Outcome, assert_has, call, city_schema, tool};

async fn answer(model: &'static str, stream: bool, question: &str, result: &str) -> Outcome {
    let mut client = Client::new(Format::OpenAiChat);
    client.endpoint.base_url = std::env::var("TM_OLLAMA").unwrap().parse().unwrap();
    client.endpoint.stream = stream;
    client.model = model;
    client.sampling.max_output_tokens = Some(2);
    client.tools = vec![tool("weather", city_schema())];
    let asked = call("c1", "weather", r#"{"city":"Oslo"}"#);
    client.messages = vec![
        Message::user(question),
        Message::assistant("", vec![asked.clone()]),
        Message::tool_result(&asked, result.to_owned(), false),
    ];
    client.call().await
}

#[tokio::test]
#[ignore = "needs an Ollama"]
async fn a_dropped_question_or_a_cut_result_is_an_error() {
    let numbers = |count| "1042,".repeat(count);
    for stream in [true, false] {
        let dropped = answer("usual", stream, &numbers(1000), "Snow").await;
        assert_has(&dropped.error().message, "window of 4096 tokens");
        let cut = answer("narrow", stream, "Weather?", &numbers(200)).await;
        assert_has(&cut.error().message, "window of 512 tokens");
    }
}

#[tokio::test]
#[ignore = "needs an Ollama"]
async fn a_conversation_that_only_just_fits_is_answered() {
    let outcome = answer(
        "narrow",
        true,
        "Weather?",
        &"It snows in the north. ".repeat(50),
    )
    .await;
    assert!(outcome.reply().usage.prompt_tokens > 300);
}
