//! Replies that real providers gave. Other projects recorded them, so they are kept outside this one.

use serde_json::{Value, json};
use toolmill_provider::Format;
use toolmill_trace::Stop;

use crate::client::{Client, Outcome};
use crate::mock::Answer;

/// The words that each recorded error must be reported with.
const ERRORS: [(&str, &str); 9] = [
    (
        "anthropic--error-401",
        "rejected the key (HTTP 401): invalid x-api-key",
    ),
    ("gemini--error-429", "It asks to wait 48s"),
    (
        "openai-chat--deepseek-error-400-octet-stream",
        "refused the request (HTTP 400): This model's maximum context",
    ),
    (
        "openai-chat--error-400",
        "refused the request (HTTP 400): Web search",
    ),
    (
        "openai-chat--groq-stream-error-in-200",
        "refused the request: Tool choice is required",
    ),
    (
        "openai-chat--mistral-error-401",
        "rejected the key (HTTP 401)",
    ),
    (
        "openai-chat--openrouter-error-429",
        "is limiting the rate of requests (HTTP 429)",
    ),
    (
        "openai-chat--openrouter-stream-error-in-200",
        "refused the request: Token limit reached",
    ),
    (
        "openai-responses--error-400",
        "refused the request (HTTP 400): Your input exceeds",
    ),
];

/// The files do not say how a turn ended, but their names do.
fn stop_of(name: &str) -> Stop {
    let marks = [
        ("length", Stop::Length),
        ("refusal", Stop::Refusal),
        ("safety", Stop::Safety),
        ("blocked", Stop::Safety),
    ];
    let marked = marks.into_iter().find(|(mark, _)| name.contains(mark));
    marked.map_or(Stop::Complete, |(_, stop)| stop)
}

fn check(name: &str, expected: &Value, outcome: &Outcome) {
    if expected["error"] == true {
        let (_, words) = ERRORS.iter().find(|(known, _)| *known == name).unwrap();
        return crate::client::assert_has(&outcome.error().message, words);
    }
    let reply = outcome.reply();
    let calls = reply.message.tool_calls.iter();
    let calls =
        calls.map(|call| json!({"name": call.name, "args": call.parsed_arguments().unwrap()}));
    let read = json!({
        "text": reply.message.content,
        "tool_calls": calls.collect::<Value>(),
        "prompt_tokens": reply.usage.prompt_tokens,
        "completion_tokens": reply.usage.completion_tokens,
        "total_tokens": reply.usage.total_tokens,
    });
    assert_eq!(&read, expected);
    assert_eq!(outcome.heard.pieces.concat(), reply.message.content);
    assert_eq!(reply.stop, stop_of(name));
}

#[tokio::test]
#[ignore = "needs the recordings in $TM_PROVIDER_RECORDINGS"]
async fn recorded_replies_are_read_whole_and_byte_by_byte() {
    let folder = std::env::var_os("TM_PROVIDER_RECORDINGS")
        .expect("set TM_PROVIDER_RECORDINGS to the folder of recorded replies");
    let paths: Vec<_> = (std::fs::read_dir(folder).unwrap())
        .map(|entry| entry.unwrap().path())
        .filter(|path| {
            path.extension()
                .is_some_and(|extension| extension == "json")
        })
        .collect();
    assert_eq!(paths.len(), 50);
    for path in paths {
        let name = path.file_stem().unwrap().to_str().unwrap();
        let recording: Value = serde_json::from_slice(&std::fs::read(&path).unwrap()).unwrap();
        let text = |key: &str| recording[key].as_str().unwrap();
        let mut client = Client::new(match text("provider") {
            "openai-chat" => Format::OpenAiChat,
            "openai-responses" => Format::OpenAiResponses,
            "anthropic" => Format::Anthropic,
            "gemini" => Format::Gemini,
            other => panic!("{name} is in the unknown format {other}"),
        });
        client.endpoint.stream = text("content_type").contains("event-stream");
        let status = recording["status"].as_u64().unwrap().try_into().unwrap();
        let answer = Answer::new(status, text("body")).header("content-type", text("content_type"));
        for bytewise in [false, true] {
            println!("{name}, bytewise: {bytewise}");
            let outcome = client.ask([answer.clone().bytewise(bytewise)]).await;
            check(name, &recording["expect"], &outcome);
        }
    }
}
