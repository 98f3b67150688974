//! A conversation as a chain of files, one for each message of the user with all that followed it.
//!
//! The runs of a chat share the earlier files, so each stores only what it adds. A file outlives the run
//! that added it for as long as a later one holds it.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use toolmill_payload::{Blob, Spool, hash_of};
use toolmill_trace::{Attachment, CallRequest, Compaction, Message, Native, Role};

use super::files::missing;
use crate::columns::{parse_json, unwritable};
use crate::{Result, Transaction};

/// The attached files that were read and are still held, by their hashes. Each run of a chat has all the
/// earlier ones, so whoever reads many runs would otherwise hold many copies.
static IN_USE: Mutex<BTreeMap<String, Weak<Blob>>> = Mutex::new(BTreeMap::new());

#[derive(Serialize, Deserialize)]
struct Link {
    /// The hash of the file before it.
    earlier: Option<String>,
    messages: Vec<StoredMessage>,
}

#[derive(Serialize, Deserialize)]
struct StoredMessage {
    role: Role,
    parts: Vec<MessagePart>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
enum MessagePart {
    Reasoning(Native),
    Text(String),
    /// A file's name, type and hash. Its bytes are a file of their own, which the link holds.
    File(Attachment),
    Compaction(Box<Compaction>),
    ToolCall(CallRequest),
    ToolResult {
        call_id: Option<String>,
        tool: Option<String>,
        is_error: bool,
        text: String,
    },
}

impl From<Message> for StoredMessage {
    fn from(message: Message) -> Self {
        let content = match message.role {
            Role::User | Role::Assistant => MessagePart::Text(message.content),
            Role::Tool => MessagePart::ToolResult {
                call_id: message.tool_call_id,
                tool: message.tool,
                is_error: message.is_error,
                text: message.content,
            },
        };
        let reasoning = message.native.into_iter().map(MessagePart::Reasoning);
        let calls = message.tool_calls.into_iter().map(MessagePart::ToolCall);
        let files = message.files.into_iter().map(MessagePart::File);
        Self {
            role: message.role,
            parts: reasoning
                .chain([content])
                .chain(files)
                .chain(calls)
                .chain(message.compaction.map(MessagePart::Compaction))
                .collect(),
        }
    }
}

impl From<StoredMessage> for Message {
    fn from(StoredMessage { role, parts }: StoredMessage) -> Self {
        let mut message = Self {
            role,
            ..Self::default()
        };
        for part in parts {
            match part {
                MessagePart::Reasoning(native) => message.native = Some(native),
                MessagePart::Text(text) => message.content += &text,
                MessagePart::File(file) => message.files.push(file),
                MessagePart::Compaction(compaction) => message.compaction = Some(compaction),
                MessagePart::ToolCall(call) => message.tool_calls.push(call),
                MessagePart::ToolResult {
                    call_id,
                    tool,
                    is_error,
                    text,
                } => {
                    (message.tool_call_id, message.tool) = (call_id, tool);
                    (message.is_error, message.content) = (is_error, text);
                }
            }
        }
        message
    }
}

/// The files of a conversation, the first one first.
#[derive(Default)]
pub(super) struct Chain(Vec<EncodedLink>);

struct EncodedLink {
    hash: String,
    text: String,
    /// The bytes of the images and documents of its messages.
    attached: Vec<Arc<Blob>>,
}

impl Chain {
    pub fn of(history: &[Message]) -> Result<Self> {
        let mut chain = Self::default();
        for messages in history.chunk_by(|_, next| next.role != Role::User) {
            let link = Link {
                earlier: chain.last().map(str::to_owned),
                messages: messages.iter().cloned().map(Into::into).collect(),
            };
            let text = serde_json::to_string(&link).map_err(unwritable)?;
            let files = messages.iter().flat_map(|message| &message.files);
            chain.0.push(EncodedLink {
                hash: hash_of(&text),
                text,
                attached: files.filter_map(Attachment::blob).cloned().collect(),
            });
        }
        Ok(chain)
    }

    pub fn last(&self) -> Option<&str> {
        self.0.last().map(|link| link.hash.as_str())
    }
}

impl Transaction<'_> {
    pub(super) fn add_conversation(&self, run_id: &str, chain: &Chain) -> Result<()> {
        let spool = Spool::default();
        let mut holder = run_id;
        for EncodedLink {
            hash,
            text,
            attached,
        } in chain.0.iter().rev()
        {
            self.hold_file(holder, hash)?;
            if self.has_file(hash)? {
                break;
            }
            self.add_file(&*spool.add(text).map_err(unwritable)?)?;
            self.add_blobs(hash, attached)?;
            holder = hash;
        }
        Ok(())
    }

    fn attached_file(&self, link: &str, hash: &str, spool: &Spool) -> Result<Option<Arc<Blob>>> {
        let held = IN_USE.lock().get(hash).and_then(Weak::upgrade);
        if held.is_some() {
            return Ok(held);
        }
        let blob = self.file(link, hash, spool)?;
        let in_use = &mut *IN_USE.lock();
        in_use.retain(|_, blob| blob.strong_count() > 0);
        in_use.extend(blob.iter().map(|it| (hash.to_owned(), Arc::downgrade(it))));
        Ok(blob)
    }

    /// The messages of the chain that ends with the file `last`.
    pub(super) fn conversation(&self, run_id: &str, last: String) -> Result<Vec<Message>> {
        let (mut links, spool) = (Vec::new(), Spool::default());
        let (mut holder, mut next) = (run_id.to_owned(), Some(last));
        while let Some(hash) = next {
            let blob = self.file(&holder, &hash, &Spool::default())?;
            let text = blob.and_then(|blob| blob.text().ok());
            // With its hash checked, a file cannot lead back to itself.
            let text = text.filter(|text| hash_of(text) == hash);
            let link: Link = parse_json(&text.ok_or_else(missing)?)?;
            let mut messages = Vec::from_iter(link.messages.into_iter().map(Message::from));
            for file in messages.iter_mut().flat_map(|message| &mut message.files) {
                // A file that is gone fails only the call that needs its bytes, so the trace still opens.
                if let Some(blob) = self.attached_file(&hash, &file.hash, &spool)? {
                    *file.content_mut() = blob.into();
                }
            }
            links.push(messages);
            (holder, next) = (hash, link.earlier);
        }
        Ok(links.into_iter().rev().flatten().collect())
    }
}
