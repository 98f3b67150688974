//! Collects requests for `checks/providers/validate_requests.py`.

use serde_json::json;
use toolmill_provider::{Format, Sampling};
use toolmill_trace::{Attachment, Message};

use crate::client::{Client, city_schema, clients, tool};
use crate::wire::WireTurn;

fn files() -> Vec<Attachment> {
    let starts: [&[u8]; 5] = [
        b"\x89PNG\r\n\x1a\n",
        b"%PDF-1.7",
        b"\xff\xd8\xff",
        b"GIF89a",
        b"RIFF0000WEBP",
    ];
    let file = |bytes| Attachment::from_bytes("", "", bytes).unwrap();
    starts.into_iter().map(file).collect()
}

#[tokio::test]
#[ignore = "writes to the file $TM_PROVIDER_REQUESTS"]
async fn requests_of_a_tool_conversation_are_written_for_the_sdks() {
    let file =
        std::env::var_os("TM_PROVIDER_REQUESTS").expect("set TM_PROVIDER_REQUESTS to a file");
    let mut requests = Vec::new();
    for mut client in clients() {
        let format = client.format();
        let mut keep = |case: &str, body| {
            requests.push(json!({"format": format!("{format:?}"), "case": case, "body": body}));
        };
        // Anthropic's SDK has dropped these two, which its older models still take.
        let sampling = (format != Format::Anthropic).then_some(0.5);
        client.system = "Be brief.";
        client.tools = vec![tool("weather", city_schema()), tool("clock.now", json!({}))];
        client.sampling = Sampling {
            skips_cache: false,
            temperature: sampling,
            top_p: sampling,
            max_output_tokens: Some(2048),
            reasoning_effort: None,
            output_schema: Some(city_schema()),
        };
        // OpenAI's own Chat replies hold no reasoning, so its SDK has no field to return it in.
        let turn = WireTurn {
            thinks: format != Format::OpenAiChat,
            ..WireTurn::full()
        };
        let first = client.receive(&turn).await;
        keep("first turn", first.requests[0].body.clone());
        client.go_on(first.reply(), &["Snow", "Error: no such city"]);
        keep("second turn", client.sent().await);

        let other = if format == Format::Gemini {
            Format::Anthropic
        } else {
            Format::Gemini
        };
        client.messages.truncate(1);
        client.go_on(
            Client::new(other).receive(&WireTurn::full()).await.reply(),
            &["Snow", "Rain"],
        );
        client.messages.extend([
            Message::assistant("Wet.", Vec::new()),
            Message::user("Thanks."),
        ]);
        keep("another provider's history", client.sent().await);

        for level in format.effort_levels() {
            client.sampling.reasoning_effort = Some((*level).to_owned());
            keep(&format!("effort {level}"), client.sent().await);
        }
        let without_files = client.messages.clone();
        // The user's first message, and the two results.
        for index in [0, 2, 3] {
            client.messages[index].files = files();
        }
        for model in ["gemini-3-pro", "m1"] {
            client.model = model;
            keep(&format!("files for {model}"), client.sent().await);
        }
        client.messages = without_files;

        client.model = match format {
            Format::Anthropic => "claude-haiku-4-5",
            Format::OpenAiResponses => "gpt-6.2-sol",
            Format::OpenAiChat | Format::Gemini => continue,
        };
        keep(client.model, client.sent().await);
    }
    assert_eq!(requests.len(), 92);
    std::fs::write(file, json!(requests).to_string()).unwrap();
}
