//! A model's reply, read as each wire format.

use std::sync::Mutex;
use std::time::Duration;

use toolmill_provider::{Endpoint, Format, Listener, ModelRequest, Sampling, complete_from};
use toolmill_trace::{Message, Stop, Usage};

#[derive(Default)]
struct Ear(Mutex<String>);

impl Listener for Ear {
    fn text(&self, delta: &str) {
        self.0.lock().unwrap().push_str(delta);
    }

    fn note(&self, _: String) {}

    fn usage(&self, _: Usage) {}
}

type Reply = (Message, Stop, Usage);

fn read(format: Format, messages: &[Message], chunks: &[&[u8]]) -> Result<Reply, String> {
    let endpoint = Endpoint {
        name: "fuzzed".to_owned(),
        format,
        base_url: "unset:".parse().unwrap(),
        api_key: None,
        key_variable: None,
        headers: Default::default(),
        timeout: Duration::ZERO,
        max_bytes: 0,
        retries: 0,
        stream: true,
    };
    let request = ModelRequest {
        model: "m1",
        system: "",
        messages,
        tools: &[],
        sampling: &Sampling::default(),
    };
    let ear = Ear::default();
    let reply = complete_from(chunks, &endpoint, request, &ear)?;
    // That format repeats the text at its end, which counts if the two differ.
    if !matches!(format, Format::OpenAiResponses) {
        assert_eq!(*ear.0.lock().unwrap(), reply.message.content);
    }
    Ok((reply.message, reply.stop, reply.usage))
}

/// Chunks make no difference, what is heard is the answer, and the turn can be sent back.
pub(crate) fn check(input: &[u8]) -> bool {
    let chunks: Vec<_> = input.chunks(1 + input.len() % 7).collect();
    let accepts = |format| {
        let whole = read(format, &[], &[input]);
        let mut history = vec![Message::user("Hello")];
        if let Ok((message, ..)) = &whole {
            history.push(message.clone());
            let calls = message.tool_calls.iter();
            history.extend(calls.map(|call| Message::tool_result(call, "{}".to_owned(), false)));
        }
        assert_eq!(read(format, &history, &chunks), whole, "{format:?}");
        whole.is_ok()
    };
    let formats = [
        Format::OpenAiChat,
        Format::OpenAiResponses,
        Format::Anthropic,
        Format::Gemini,
    ];
    formats.map(accepts).contains(&true)
}
