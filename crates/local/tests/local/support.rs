//! A caller that keeps all that it is told.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};
use toolmill_local::{LocalModels, Settings};
use toolmill_provider::{ModelError, ModelReply, ModelRequest, Sampling, ToolSpec};
use toolmill_secrets::Redactor;
use toolmill_trace::{Event, Message, Run, RunKind, Tracer};
use toolmill_transport::Transport;

pub struct Caller {
    pub models: LocalModels,
    pub model: String,
    pub base: PathBuf,
    pub system: String,
    pub tools: Vec<ToolSpec>,
    pub sampling: Sampling,
    pub tracer: Tracer,
    pub events: Arc<Mutex<Vec<Event>>>,
}

impl Caller {
    pub fn new(models: LocalModels, model: &str, base: &Path) -> Self {
        let events = Arc::new(Mutex::new(Vec::new()));
        let seen = events.clone();
        let observer = Arc::new(move |event: &Event| seen.lock().unwrap().push(event.clone()));
        Self {
            models,
            model: model.to_owned(),
            base: base.to_owned(),
            system: String::new(),
            tools: Vec::new(),
            sampling: Sampling::default(),
            tracer: Tracer::new(
                Run::new(String::new(), RunKind::Agent, "test"),
                Some(observer),
                Redactor::default(),
            ),
            events,
        }
    }

    /// A caller of short replies, whose workspace is `root` and whose cache is inside it.
    pub fn in_folder(root: &Path, model: &str, settings: Settings) -> Self {
        let mut caller = Self::new(LocalModels::with_settings(settings), model, root);
        caller.sampling.max_output_tokens = Some(8);
        caller
    }

    pub async fn ask(&self, question: &str) -> Result<ModelReply, ModelError> {
        self.complete(&[Message::user(question)]).await
    }

    pub async fn refusal(&self) -> String {
        self.ask("Hello").await.unwrap_err().message
    }

    pub async fn complete(&self, messages: &[Message]) -> Result<ModelReply, ModelError> {
        let streamed = Mutex::new(String::new());
        let on_text = |text: &str| streamed.lock().unwrap().push_str(text);
        let reply = self.stream(messages, &on_text).await?;
        assert_eq!(*streamed.lock().unwrap(), reply.message.content);
        Ok(reply)
    }

    pub fn stream<'a>(
        &'a self,
        messages: &'a [Message],
        on_text: &'a (dyn Fn(&str) + Send + Sync),
    ) -> impl Future<Output = Result<ModelReply, ModelError>> + Send {
        let request = ModelRequest {
            model: &self.model,
            system: &self.system,
            messages,
            tools: &self.tools,
            sampling: &self.sampling,
        };
        async move {
            let transport = Transport::default().with_loopback_unproxied();
            self.models
                .complete(request, &self.base, &transport, &self.tracer, on_text)
                .await
        }
    }

    pub fn notices(&self) -> String {
        let events = self.events.lock().unwrap();
        let notices = events.iter().filter_map(|event| match event {
            Event::Notice(text) => Some(text.as_str()),
            _ => None,
        });
        notices.collect::<Vec<_>>().join("\n")
    }
}

pub fn offline(root: &Path) -> Settings {
    Settings {
        hub: String::new(),
        token: None,
        offline: true,
        cache_dir: root.join("cache"),
    }
}

#[track_caller]
pub fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in {text:?}");
    }
}

pub fn support_tools() -> Vec<ToolSpec> {
    let text = |description: &str| json!({"type": "string", "description": description});
    let tool =
        |name: &str, description: &str, required: &str, properties: Value, example| ToolSpec {
            name: name.to_owned(),
            description: description.to_owned(),
            parameters: json!({"type": "object", "properties": properties, "required": [required]}),
            example: Some(example),
        };
    vec![
        tool(
            "getInvoice",
            "Get an invoice's status, amount and due date.",
            "id",
            json!({"id": text("The invoice id")}),
            json!({"id": "INV-2025-417"}),
        ),
        tool(
            "listOrders",
            "List a customer's orders.",
            "customerId",
            json!({
                "customerId": text("The customer id"),
                "status": {"type": "string", "enum": ["open", "shipped", "cancelled"]},
                "limit": {"type": "integer"},
            }),
            json!({"customerId": "CUS-310"}),
        ),
        tool(
            "sendInvoice",
            "Send an invoice by email.",
            "id",
            json!({"id": text("The invoice id"), "to": text("An email address")}),
            json!({"id": "INV-2025-238", "to": "kim@example.com"}),
        ),
        tool(
            "classifyEmail",
            "Classify an email as billing, shipping or other.",
            "text",
            json!({"text": text("The email's text")}),
            json!({"text": "My parcel has not arrived."}),
        ),
    ]
}
