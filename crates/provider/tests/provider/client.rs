//! A conversation that calls a model, and all that a call gives.

use std::sync::Mutex;
use std::time::Duration;

use http::HeaderMap;
use serde_json::{Value, json};
use toolmill_provider::{
    Endpoint, Format, Listener, ModelError, ModelReply, ModelRequest, Sampling, ToolSpec, complete,
};
use toolmill_secrets::Redactor;
use toolmill_trace::{CallRequest, Message, Usage};
use toolmill_transport::Transport;

use crate::mock::{Answer, Mock, Received};
use crate::wire::WireTurn;

pub const KEY: &str = "sk-test-0123456789abcdef";

pub const FORMATS: [Format; 4] = [
    Format::OpenAiChat,
    Format::OpenAiResponses,
    Format::Anthropic,
    Format::Gemini,
];

/// Each format, streamed and not.
pub fn clients() -> impl Iterator<Item = Client> {
    let modes = FORMATS
        .into_iter()
        .flat_map(|format| [(format, true), (format, false)]);
    modes.map(|(format, stream)| {
        let mut client = Client::new(format);
        client.endpoint.stream = stream;
        client
    })
}

pub fn tool(name: &str, parameters: Value) -> ToolSpec {
    ToolSpec {
        name: name.to_owned(),
        description: "The weather in a city.".to_owned(),
        parameters,
        example: None,
    }
}

pub fn city_schema() -> Value {
    json!({
        "type": "object",
        "properties": {"city": {"type": "string"}},
        "required": ["city"],
        "additionalProperties": false,
    })
}

pub fn call(id: &str, name: &str, arguments: &str) -> CallRequest {
    CallRequest {
        id: id.to_owned(),
        name: name.to_owned(),
        arguments: arguments.to_owned(),
    }
}

pub struct Client {
    pub endpoint: Endpoint,
    pub model: &'static str,
    pub system: &'static str,
    pub messages: Vec<Message>,
    pub tools: Vec<ToolSpec>,
    pub sampling: Sampling,
    pub secrets: Redactor,
    transport: Transport,
}

#[derive(Debug, Default)]
pub struct Heard {
    pub pieces: Vec<String>,
    pub notes: Vec<String>,
    pub usage: Usage,
}

#[derive(Default)]
pub struct Ear(pub Mutex<Heard>);

impl Listener for Ear {
    fn text(&self, delta: &str) {
        self.0.lock().unwrap().pieces.push(delta.to_owned());
    }

    fn note(&self, note: String) {
        self.0.lock().unwrap().notes.push(note);
    }

    fn usage(&self, so_far: Usage) {
        self.0.lock().unwrap().usage = so_far;
    }
}

pub struct Outcome {
    pub result: Result<ModelReply, ModelError>,
    pub heard: Heard,
    pub requests: Vec<Received>,
}

impl Outcome {
    #[track_caller]
    pub fn reply(&self) -> &ModelReply {
        self.result.as_ref().unwrap()
    }

    #[track_caller]
    pub fn error(&self) -> &ModelError {
        self.result.as_ref().unwrap_err()
    }
}

#[track_caller]
pub fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in {text:?}");
}

impl Client {
    /// It streams and does not retry.
    pub fn new(format: Format) -> Self {
        Self {
            endpoint: Endpoint {
                name: "acme".to_owned(),
                format,
                base_url: "unset:".parse().unwrap(),
                api_key: Some(KEY.to_owned()),
                key_variable: Some("ACME_API_KEY".to_owned()),
                headers: HeaderMap::new(),
                timeout: Duration::from_secs(300),
                max_bytes: 1 << 20,
                retries: 0,
                stream: true,
            },
            model: "m1",
            system: "",
            messages: vec![Message::user("Weather?")],
            tools: Vec::new(),
            sampling: Sampling::default(),
            secrets: Redactor::default(),
            transport: Transport::default().with_loopback_unproxied(),
        }
    }

    pub fn format(&self) -> Format {
        self.endpoint.format
    }

    pub fn answer(&self, turn: &WireTurn) -> Answer {
        Answer::ok(turn.body(self.format(), self.endpoint.stream))
    }

    pub async fn complete(&self, ear: &Ear) -> Result<ModelReply, ModelError> {
        // Tests loop over the formats, and a failed one shows its output.
        println!("{:?}, stream: {}", self.format(), self.endpoint.stream);
        let request = ModelRequest {
            model: self.model,
            system: self.system,
            messages: &self.messages,
            tools: &self.tools,
            sampling: &self.sampling,
        };
        complete(&self.endpoint, request, &self.transport, &self.secrets, ear).await
    }

    /// Calls whatever `endpoint` names.
    pub async fn call(&self) -> Outcome {
        let ear = Ear::default();
        Outcome {
            result: self.complete(&ear).await,
            heard: ear.0.into_inner().unwrap(),
            requests: Vec::new(),
        }
    }

    /// Calls a new mock that gives `answers`.
    pub async fn ask(&mut self, answers: impl IntoIterator<Item = Answer>) -> Outcome {
        let mock = Mock::start(answers);
        self.endpoint.base_url = mock.url.clone();
        let mut outcome = self.call().await;
        outcome.requests = mock.received();
        outcome
    }

    pub async fn receive(&mut self, turn: &WireTurn<'_>) -> Outcome {
        self.ask([self.answer(turn)]).await
    }

    /// The body of the next request.
    pub async fn sent(&mut self) -> Value {
        self.receive(&WireTurn::text("Fine."))
            .await
            .requests
            .remove(0)
            .body
    }

    /// Goes on as an agent does: missing ids are made up, the turn passes through its stored form,
    /// and each call gets one of `results`.
    pub fn go_on(&mut self, reply: &ModelReply, results: &[&str]) {
        let stored = serde_json::to_string(&reply.message).unwrap();
        let mut message: Message = serde_json::from_str(&stored).unwrap();
        assert_eq!(message.tool_calls.len(), results.len(), "{message:?}");
        let mut answers = Vec::new();
        for (index, (call, &result)) in message.tool_calls.iter_mut().zip(results).enumerate() {
            if call.id.is_empty() {
                call.id = format!("made_up_{index}");
            }
            let is_error = result.starts_with("Error");
            answers.push(Message::tool_result(call, result.to_owned(), is_error));
        }
        self.messages.push(message);
        self.messages.extend(answers);
    }
}
