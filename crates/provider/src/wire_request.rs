//! A model call as a program wrote it, in the provider's own format.

use serde_json::{Map, Value, json};
use toolmill_transport::check_density;

use crate::Format;
use crate::codec::{list, text};

/// A program's request for a model's next turn.
pub struct WireRequest {
    pub format: Format,
    pub model: String,
    system: Value,
    tools: Value,
    messages: Vec<Value>,
    /// All else that its body has.
    settings: Map<String, Value>,
}

/// What a program tells a model of a tool call.
pub struct ToolResult<'a> {
    /// The call's id and its tool's name. A format may have only one, and the other is then empty.
    pub id: &'a str,
    pub tool: &'a str,
    pub content: &'a Value,
    pub is_error: bool,
    /// Whether it comes after the model's last turn.
    pub is_new: bool,
}

/// The text of a message's content, which may be a list of parts.
fn text_of(content: &Value) -> String {
    let parts = list(content.get("parts").unwrap_or(content)).iter();
    let texts = parts.filter_map(|part| part["text"].as_str());
    Vec::from_iter(content.as_str().into_iter().chain(texts)).join("\n")
}

/// Takes out what changes from call to call, and changes nothing that a model reads: Anthropic's cache
/// marks, and the ids that frameworks make up for Gemini's calls, which pair by their order.
fn drop_incidentals(message: &mut Value) {
    let places = [
        ("content", "", "cache_control"),
        ("parts", "/functionCall", "id"),
        ("parts", "/functionResponse", "id"),
    ];
    for (list, within, field) in places {
        for item in message
            .get_mut(list)
            .and_then(Value::as_array_mut)
            .into_iter()
            .flatten()
        {
            if let Some(Value::Object(fields)) = item.pointer_mut(within) {
                fields.shift_remove(field);
            }
        }
    }
}

/// Whether a tool is an MCP server that the provider calls.
fn is_remote(tool: &Value) -> bool {
    tool["type"] == "mcp" || tool.get("mcpServers").is_some()
}

/// The model and the action in the path of a call to Gemini.
fn gemini_call(path: &str) -> Option<(&str, &str)> {
    let (model, action) = path.strip_prefix("/models/")?.rsplit_once(':')?;
    matches!(action, "generateContent" | "streamGenerateContent").then_some((model, action))
}

impl WireRequest {
    /// The format of a POST to `path` below a provider's base URL, if it asks for a model's turn.
    pub fn format_at(path: &str) -> Option<Format> {
        match path.split('?').next()?.trim_end_matches('/') {
            // Azure and Gemini have it further down.
            path if path.ends_with("/chat/completions") => Some(Format::OpenAiChat),
            "/responses" => Some(Format::OpenAiResponses),
            "/messages" => Some(Format::Anthropic),
            path => gemini_call(path).map(|_| Format::Gemini),
        }
    }

    /// The error says why `body` cannot be read.
    pub fn parse(format: Format, path: &str, body: &[u8], max_bytes: u64) -> Result<Self, String> {
        check_density(body, max_bytes).map_err(|_| "it has too many JSON values")?;
        let mut settings: Map<String, Value> = serde_json::from_slice(body)
            .map_err(|error| format!("it is no JSON object ({error})"))?;
        let mut take = |name: &str| settings.shift_remove(name);
        let (system, messages) = match format {
            Format::OpenAiChat => (None, take("messages")),
            Format::OpenAiResponses => (take("instructions"), take("input")),
            Format::Anthropic => (take("system"), take("messages")),
            Format::Gemini => (take("systemInstruction"), take("contents")),
        };
        let mut messages = match messages {
            Some(Value::Array(messages)) => messages,
            one => Vec::from_iter(one),
        };
        let tools = take("tools").unwrap_or_default();
        let mut model = take("model").map_or(String::new(), |it| text(&it).to_owned());
        if let Some((name, action)) = path.split('?').next().and_then(gemini_call) {
            name.clone_into(&mut model);
            settings.insert("action".to_owned(), action.into());
        }
        let is_plain_system = |first: &Value| {
            first["content"].is_string()
                && *first == json!({"role": "system", "content": first["content"]})
        };
        let system = system.or_else(|| {
            let is_first = messages.first().is_some_and(is_plain_system);
            is_first.then(|| messages.remove(0)["content"].take())
        });
        Ok(Self {
            format,
            model,
            system: system.unwrap_or_default(),
            tools,
            messages,
            settings,
        })
    }

    /// The same call's `path` and `body` for another model.
    pub fn with_model(&mut self, model: &str, path: &str, body: &[u8]) -> (String, Vec<u8>) {
        let own = std::mem::replace(&mut self.model, model.to_owned());
        if self.format == Format::Gemini {
            let model = model.trim_start_matches("models/");
            return (
                path.replacen(&format!("/{own}:"), &format!("/{model}:"), 1),
                body.to_vec(),
            );
        }
        let mut fields: Map<String, Value> = serde_json::from_slice(body).unwrap_or_default();
        fields.insert("model".to_owned(), model.into());
        (path.to_owned(), Value::from(fields).to_string().into())
    }

    pub fn system_prompt(&self) -> String {
        let is_system = |it: &&Value| matches!(text(&it["role"]), "system" | "developer");
        let first = self.messages.first().filter(is_system);
        text_of(first.map_or(&self.system, |first| &first["content"]))
    }

    /// All that stands in the user's messages.
    pub fn user_text(&self) -> String {
        let said = self
            .messages
            .iter()
            .filter(|it| it.is_string() || it["role"] == "user");
        Vec::from_iter(said.map(|it| text_of(it.get("content").unwrap_or(it)))).join("\n")
    }

    /// Whether it has the provider call an MCP server, where no gateway stands between.
    pub fn has_remote_tools(&self) -> bool {
        list(&self.tools).iter().any(is_remote)
            || self
                .settings
                .get("mcp_servers")
                .is_some_and(|it| !list(it).is_empty())
    }

    /// The offered tools whose calls show in a reply as function calls, and the kinds of the others.
    pub fn tool_names(&self) -> (Vec<&str>, Vec<&str>) {
        let (mut functions, mut others) = (Vec::new(), Vec::new());
        for tool in list(&self.tools) {
            let declared =
                ["functionDeclarations", "function_declarations"].map(|it| list(&tool[it]));
            let declared = declared.into_iter().flatten().map(|it| text(&it["name"]));
            let count = functions.len();
            functions.extend(declared);
            match text(&tool["type"]) {
                "function" => functions.push(text(&tool.get("function").unwrap_or(tool)["name"])),
                _ if tool.get("input_schema").is_some() => functions.push(text(&tool["name"])),
                "" if functions.len() > count => {}
                "" => others.extend(
                    tool.as_object()
                        .and_then(|it| it.keys().next())
                        .map(String::as_str),
                ),
                kind => others.push(kind),
            }
        }
        others.extend(
            self.settings
                .contains_key("functions")
                .then_some("functions"),
        );
        (functions, others)
    }

    /// The parts in which a program gives the provider credentials for another server.
    pub fn logins(&self) -> impl Iterator<Item = &Value> {
        const SCHEMAS: [&str; 5] = [
            "response_format",
            "text",
            "output_config",
            "generationConfig",
            "functions",
        ];
        let settings = self
            .settings
            .iter()
            .filter(|(name, _)| !SCHEMAS.contains(&name.as_str()));
        let remote = list(&self.tools).iter().filter(|tool| is_remote(tool));
        settings.map(|(_, value)| value).chain(remote)
    }

    pub fn tool_results(&self) -> Vec<ToolResult<'_>> {
        let is_models = |it: &Value| matches!(text(&it["role"]), "assistant" | "model");
        let last_turn = self.messages.iter().rposition(is_models);
        let mut results = Vec::new();
        for (index, message) in self.messages.iter().enumerate() {
            let blocks = list(&message["content"])
                .iter()
                .chain(list(&message["parts"]));
            for item in blocks.chain([message]) {
                let gemini = &item["functionResponse"];
                let (id, content, is_error) = match text(item.get("type").unwrap_or(&item["role"]))
                {
                    "tool" => (&item["tool_call_id"], &item["content"], false),
                    "function_call_output" => (&item["call_id"], &item["output"], false),
                    "tool_result" => (
                        &item["tool_use_id"],
                        &item["content"],
                        item["is_error"] == true,
                    ),
                    _ if gemini.is_object() => (&gemini["id"], &gemini["response"], false),
                    _ => continue,
                };
                results.push(ToolResult {
                    id: text(id),
                    tool: text(gemini.get("name").unwrap_or(&item["name"])),
                    content,
                    is_error,
                    is_new: Some(index) > last_turn,
                });
            }
        }
        results
    }

    /// The request as a step has it. Its conversation is under `messages` in every format, so
    /// that a step can continue an earlier one.
    pub fn into_step_request(mut self, provider: &str) -> Value {
        let mut request =
            json!({"provider": provider, "format": self.format.kind(), "model": self.model});
        request["settings"] = self.settings.into();
        match self.system {
            Value::Null => {}
            Value::String(_) => request["system"] = self.system,
            _ => request["systemParts"] = self.system,
        }
        match self.tools {
            Value::Array(_) => request["tools"] = self.tools,
            Value::Null => {}
            _ => request["settings"]["tools"] = self.tools,
        }
        self.messages.iter_mut().for_each(drop_incidentals);
        request["messages"] = self.messages.into();
        request
    }
}

impl ToolResult<'_> {
    /// The result as the tool is likely to have returned it, before the program made text of it.
    pub fn value(&self) -> Value {
        let parts = list(self.content);
        let is_text = |part: &Value| part["text"].is_string() && part["type"].is_string();
        if !self.content.is_string() && (parts.is_empty() || !parts.iter().all(is_text)) {
            return self.content.clone();
        }
        let text = text_of(self.content);
        let parsed = serde_json::from_str::<Value>(&text).ok();
        parsed
            .filter(|it| it.is_object() || it.is_array())
            .unwrap_or_else(|| text.into())
    }
}
