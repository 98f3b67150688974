//! A real llama-server at `$TM_LLAMA_SERVER`, which `checks/providers/run` starts.

use serde_json::{Value, json};
use toolmill_provider::Format;
use toolmill_trace::{Message, Stop};

use crate::client::{Client, assert_has, call, city_schema, clients, tool};

/// Its three formats, streamed and not.
fn served() -> impl Iterator<Item = Client> {
    let url = std::env::var("TM_LLAMA_SERVER").unwrap();
    let key = std::env::var("TM_LLAMA_KEY").unwrap();
    let spoken = clients().filter(|client| client.format() != Format::Gemini);
    spoken.map(move |mut client| {
        client.endpoint.base_url = url.parse().unwrap();
        client.endpoint.api_key = Some(key.clone());
        // It promises to keep a stream's connection alive and then closes it, which a quick next
        // call can run into.
        client.endpoint.retries = 3;
        client.messages = vec![Message::user("What is the capital of France?")];
        client.sampling.temperature = Some(0.0);
        client.sampling.max_output_tokens = Some(64);
        client
    })
}

fn question(city: &str) -> Message {
    Message::user(format!("What is the weather in {city}?"))
}

#[tokio::test]
#[ignore = "needs a llama-server"]
async fn a_tool_conversation_is_completed() {
    let mut usages = Vec::new();
    for mut client in served() {
        client.tools = vec![tool("weather", city_schema())];
        client.messages.clear();
        // A model this small calls a tool only after it has seen that done.
        for (city, weather) in [("Oslo", "snowy"), ("Rome", "sunny")] {
            let shown = call(city, "weather", &json!({"city": city}).to_string());
            client.messages.extend([
                question(city),
                Message::assistant("", vec![shown.clone()]),
                Message::tool_result(&shown, weather.to_owned(), false),
                Message::assistant(format!("It is {weather} in {city}."), Vec::new()),
            ]);
        }
        client.messages.push(question("Paris"));
        let first = client.call().await;
        client.go_on(first.reply(), &["foggy"]);
        let asked = &first.reply().message.tool_calls[0];
        assert_eq!(asked.name, "weather");
        assert_eq!(
            Value::from(asked.parsed_arguments().unwrap()),
            json!({"city": "Paris"})
        );

        let second = client.call().await;
        let reply = second.reply();
        assert_eq!(reply.stop, Stop::Complete);
        assert_has(&reply.message.content, "foggy");
        assert_eq!(second.heard.pieces.concat(), reply.message.content);
        assert_eq!(second.heard.pieces.len() > 1, client.endpoint.stream);
        assert!(reply.usage.cached_tokens > 0, "{:?}", reply.usage);
        usages.push((reply.usage.prompt_tokens, reply.usage.completion_tokens));
    }
    // Each format reports cached tokens in its own way, for what is the same conversation.
    assert_eq!(usages, [usages[0]; 6]);
}

#[tokio::test]
#[ignore = "needs a llama-server"]
async fn a_cut_off_is_reported() {
    for mut client in served() {
        client.sampling.max_output_tokens = Some(3);
        let outcome = client.call().await;
        let reply = outcome.reply();
        assert_eq!(
            (reply.stop, reply.usage.completion_tokens),
            (Stop::Length, 3)
        );
    }
}

#[tokio::test]
#[ignore = "needs a llama-server"]
async fn a_wrong_key_names_its_variable() {
    for mut client in served() {
        client.endpoint.api_key = Some("not-the-key".to_owned());
        assert_has(&client.call().await.error().message, "Set ACME_API_KEY");
    }
}

/// The server ignores the schema in its other formats.
#[tokio::test]
#[ignore = "needs a llama-server"]
async fn a_chat_answer_fits_its_schema() {
    for mut client in served().filter(|client| client.format() == Format::OpenAiChat) {
        let mut schema = city_schema();
        schema["properties"]["city"]["enum"] = json!(["Paris"]);
        client.sampling.output_schema = Some(schema);
        let outcome = client.call().await;
        let answer: Value = serde_json::from_str(&outcome.reply().message.content).unwrap();
        assert_eq!(answer, json!({"city": "Paris"}));
    }
}
