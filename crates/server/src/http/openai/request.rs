//! A request for a chat completion, as a run's arguments.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;
use toolmill_api::runs::{FileUpload, RunAgentTest};
use toolmill_api::{Error, Result, UserId};
use toolmill_text::excerpt;
use toolmill_trace::Role;
use toolmill_workbench::app_runs::{Chat, ChatMessage};

use crate::http::rest::user_secrets;
use crate::mcp::without_byte_order_mark;

const OWN_TOOLS: &str = "An agent calls its own tools, on the server.";

/// Fields of the REST API. If they were ignored, a run would write or be another user's by mistake.
const OF_REST: [(&str, &str); 7] = [
    ("dryRun", NO_DRY_RUN),
    ("dry_run", NO_DRY_RUN),
    ("userId", "Call it `user`."),
    ("user_id", "Call it `user`."),
    ("userSecrets", "Call it `user_secrets`."),
    ("previousId", NO_PREVIOUS),
    ("previous_id", NO_PREVIOUS),
];
const NO_DRY_RUN: &str = "For a dry run, use POST /api/v1/agents/KEY/runs.";
const NO_PREVIOUS: &str = "Send the earlier turns in `messages`.";

/// The fields that count. Those that tune a model are the agent's to set, and clients send them unasked.
#[derive(Deserialize)]
struct Body {
    model: String,
    messages: Vec<Said>,
    stream: Option<bool>,
    stream_options: Option<Value>,
    user: Option<UserId>,
    /// OpenAI's newer name for `user`.
    safety_identifier: Option<UserId>,
    user_secrets: Option<Value>,
    tools: Option<Vec<Value>>,
    functions: Option<Vec<Value>>,
    n: Option<u64>,
    response_format: Option<Value>,
    #[serde(flatten)]
    others: BTreeMap<String, IgnoredAny>,
}

#[derive(Deserialize)]
struct Said {
    role: String,
    #[serde(default)]
    content: Value,
    tool_calls: Option<Vec<Value>>,
}

/// What a client asks for.
pub(super) struct Asked {
    pub operation: RunAgentTest,
    pub chat: Chat,
    pub wants_usage: bool,
    pub wants_json: bool,
}

impl Asked {
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let body: Body = serde_json::from_slice(without_byte_order_mark(bytes)).map_err(|error| {
            let error = excerpt(&error.to_string(), 300);
            Error::Refused(format!(
                "The body is not a request for a chat completion: {error}. Send a JSON object with `model` and `messages`."
            ))
        })?;
        if let Some((name, advice)) = OF_REST.iter().find(|it| body.others.contains_key(it.0)) {
            return Err(Error::Refused(format!(
                "/v1 has no field `{name}`. {advice}"
            )));
        }
        if body
            .tools
            .iter()
            .chain(&body.functions)
            .any(|it| !it.is_empty())
        {
            return Err(Error::Refused(format!("{OWN_TOOLS} Leave `tools` out.")));
        }
        if body.n.is_some_and(|count| count != 1) {
            return Err(Error::refused("A run gives one answer. Leave `n` out."));
        }
        let mut chat = chat_of(body.messages)?;
        let last = chat.earlier.pop().filter(|last| last.role == Role::User);
        let last = last.ok_or_else(|| {
            Error::refused(
                "`messages` does not end with a message of the user. Add the one to answer.",
            )
        })?;
        let format = body.response_format.unwrap_or_default();
        Ok(Self {
            operation: RunAgentTest {
                agent_key: body.model,
                input: last.text,
                files: last.files,
                user_id: body
                    .user
                    .filter(|id| !id.0.is_empty())
                    .or(body.safety_identifier),
                user_secrets: user_secrets("user_secrets", body.user_secrets)?,
                stream: body.stream == Some(true),
                ..RunAgentTest::default()
            },
            chat,
            wants_usage: body
                .stream_options
                .is_some_and(|it| it["include_usage"] == true),
            wants_json: !format.is_null() && format["type"] != "text",
        })
    }

    pub fn files(&self) -> impl Iterator<Item = &FileUpload> {
        let earlier = self.chat.earlier.iter().flat_map(|said| &said.files);
        earlier.chain(&self.operation.files)
    }
}

fn chat_of(messages: Vec<Said>) -> Result<Chat> {
    let (mut earlier, mut instructions) = (Vec::new(), Vec::new());
    for (index, said) in messages.into_iter().enumerate() {
        let refusal = |why: &str| Error::Refused(format!("messages[{index}]: {why}"));
        let (text, files) = content_of(said.content).map_err(|why| refusal(&why))?;
        let has_calls = said.tool_calls.is_some_and(|calls| !calls.is_empty());
        let role = match said.role.as_str() {
            "user" => Role::User,
            _ if !files.is_empty() => return Err(refusal("Only a user's message can have files.")),
            "system" | "developer" => {
                instructions.push(text);
                continue;
            }
            "assistant" if !has_calls => Role::Assistant,
            "assistant" | "tool" | "function" => {
                return Err(refusal(&format!(
                    "{OWN_TOOLS} Send only the text of earlier turns."
                )));
            }
            _ => {
                return Err(refusal(
                    "Its `role` must be system, developer, user or assistant.",
                ));
            }
        };
        earlier.push(ChatMessage { role, text, files });
    }
    let instructions = Some(instructions.join("\n\n")).filter(|text| !text.trim().is_empty());
    Ok(Chat {
        instructions,
        earlier,
    })
}

fn content_of(content: Value) -> Result<(String, Vec<FileUpload>), String> {
    let parts = match content {
        Value::Null => Vec::new(),
        Value::String(text) => return Ok((text, Vec::new())),
        Value::Array(parts) => parts,
        _ => return Err("Its `content` must be a text, or a list of parts.".to_owned()),
    };
    let (mut texts, mut files) = (Vec::new(), Vec::new());
    for mut part in parts {
        let mut take = |pointer: &str| match part.pointer_mut(pointer).map(Value::take) {
            Some(Value::String(text)) => Some(text),
            _ => None,
        };
        match take("/type").as_deref() {
            Some(kind @ ("text" | "refusal")) => {
                let text = take(&format!("/{kind}"));
                texts.push(text.ok_or(format!("A part of the type {kind} needs `{kind}`."))?);
            }
            Some("image_url") => {
                let url = take("/image_url/url").or_else(|| take("/image_url"));
                let name = format!("image-{}", files.len() + 1);
                files.push(from_data_url(name, url.unwrap_or_default()).map_err(|_| {
                    "tm fetches no image from a URL that a caller names. Send it as data:image/png;base64,... in `image_url.url`."
                })?);
            }
            Some("file") => {
                let data = take("/file/file_data");
                let data =
                    data.ok_or("A file needs `file.file_data`, since tm keeps no uploads.")?;
                let name = take("/file/filename").unwrap_or(format!("file-{}", files.len() + 1));
                files.push(
                    from_data_url(name.clone(), data).unwrap_or_else(|base64| FileUpload {
                        name,
                        content_type: String::new(),
                        base64,
                    }),
                );
            }
            _ => return Err("A part's `type` must be text, image_url or file.".to_owned()),
        }
    }
    Ok((texts.join("\n"), files))
}

/// The file in a `data:` URL, or else the text back. Many clients call every image a JPEG, so its bytes say its type.
fn from_data_url(name: String, mut url: String) -> Result<FileUpload, String> {
    let head = url.split_once(',').map(|(head, _)| head);
    let Some(head) = head.filter(|it| it.starts_with("data:") && it.ends_with(";base64")) else {
        return Err(url);
    };
    url.drain(..=head.len());
    Ok(FileUpload {
        name,
        content_type: String::new(),
        base64: url,
    })
}
