//! Finds the stored run that a chat continues, from the text that its client sends back.

use jiff::{SignedDuration, Timestamp};
use sha2::{Digest, Sha256};
use toolmill_api::runs::{FileUpload, RunAgentTest};
use toolmill_api::{Error, Result};
use toolmill_runtime::{RequestContext, RunSpec};
use toolmill_text::hex;
use toolmill_trace::{Attachment, Message, Role, Run};

use crate::runs::{attachments, refuse_unfinished};

/// How many of a conversation's last messages may be unknown, as after an edit or a failure.
const MOST_UNKNOWN: usize = 16;

/// For how long a message that failed after a write is recognised when it is sent again.
const RESEND_WINDOW: SignedDuration = SignedDuration::from_hours(1);

/// What a client that holds the conversation itself sends beside its new message.
#[derive(Default)]
pub struct Chat {
    /// Its system messages.
    pub instructions: Option<String>,
    pub earlier: Vec<ChatMessage>,
}

pub struct ChatMessage {
    pub role: Role,
    pub text: String,
    pub files: Vec<FileUpload>,
}

/// A running hash of who talks to which agent, and of what was said.
#[derive(Clone)]
pub(super) struct Transcript {
    hash: Sha256,
    has_user: bool,
}

impl Transcript {
    /// The transcripts of the conversation: empty, after each earlier message, and after the new one.
    /// There are none if the caller's secrets are all that tells it from other users.
    pub fn of(cx: &RequestContext, chat: &Chat, asked: &RunAgentTest) -> Vec<Self> {
        let user = asked.user_id.as_ref().map_or("", |id| &id.0);
        if user.is_empty() && !asked.user_secrets.is_empty() {
            return Vec::new();
        }
        // An application that names no user may tell the agent who it is.
        let instructions = chat.instructions.as_ref().filter(|_| user.is_empty());
        let parties = serde_json::json!([cx.caller.name(), asked.agent_key, user, instructions]);
        let mut all = vec![Self {
            hash: Sha256::new_with_prefix(parties.to_string()),
            has_user: !user.is_empty(),
        }];
        let earlier = chat.earlier.iter().map(|it| (it.role, &it.text));
        for (role, text) in earlier.chain([(Role::User, &asked.input)]) {
            all.extend(all.last().map(|last| last.clone().with(role, text)));
        }
        all
    }

    /// Clients trim and rewrap text, so white space does not count. That leaves it free to mark a message's start.
    fn with(mut self, role: Role, text: &str) -> Self {
        self.hash
            .update(if role == Role::User { "\n" } else { "\t" });
        text.split_whitespace().for_each(|it| self.hash.update(it));
        self
    }

    fn hex(self) -> String {
        hex(&self.hash.finalize())
    }

    /// The hash by which a run is found whose client got `answer`.
    pub fn answered(self, answer: &str) -> String {
        self.with(Role::Assistant, answer).hex()
    }

    /// The hash by which a run is found whose client got no answer. Anyone might send the same words.
    pub fn unanswered(self) -> Option<String> {
        self.has_user.then(|| self.hex())
    }

    /// The run that left this transcript, and has the `files` that its client sends with it. Of
    /// several, a user's newest counts, and an unnamed user's is not known.
    fn run(&self, cx: &RequestContext, files: &[String], is_resent: bool) -> Result<Option<Run>> {
        let hash = self.clone().hex();
        let mut requests = cx.lookup(|store| Ok(store.run_requests_with(&hash)?))?;
        if !self.has_user && requests.len() > 1 {
            return Ok(None);
        }
        requests.retain(|it| !is_resent || Timestamp::now() < it.created_at + RESEND_WINDOW);
        for request in requests {
            let run = cx.read(|store| Ok(store.run(&request.run_id)?))?;
            if let Some(run) = run.filter(|run| self.has_files(run, files)) {
                return Ok(Some(run));
            }
        }
        Ok(None)
    }

    /// Whether `files` are those of the user in `run`. A named user's client may leave some out.
    fn has_files(&self, run: &Run, files: &[String]) -> bool {
        let of_user = run.history.iter().filter(|it| it.role == Role::User);
        let mut stored = of_user.flat_map(|it| &it.files).map(|file| &file.hash);
        if self.has_user {
            files.iter().all(|sent| stored.any(|hash| hash == sent))
        } else {
            stored.eq(files)
        }
    }
}

fn of_earlier(error: Error) -> Error {
    match error {
        Error::Refused(why) => Error::Refused(format!("In an earlier message: {why}")),
        Error::TooLarge(why) => Error::TooLarge(format!("In an earlier message: {why}")),
        other => other,
    }
}

/// Gives `spec` the longest stored start of the conversation, with its tool calls, and the rest as the
/// client sent it.
pub(super) fn continue_chat(
    cx: &RequestContext,
    chat: Chat,
    transcripts: &[Transcript],
    spec: &mut RunSpec,
) -> Result<()> {
    let mut known = 0;
    let hashes = |said: &ChatMessage| {
        Vec::from_iter(said.files.iter().map(|it| Attachment::hash_of(&it.base64)))
    };
    let mut files = Vec::from_iter(chat.earlier.iter().map(hashes));
    files.push(spec.files.iter().map(|file| file.hash.clone()).collect());
    let starts = transcripts.iter().enumerate().skip(1).rev();
    for (length, transcript) in starts.take(MOST_UNKNOWN) {
        if let Some(run) = transcript.run(cx, &files[..length].concat(), length == files.len())? {
            refuse_unfinished(cx, &run)?;
            (spec.previous, spec.history) = (Some(run.debug_id), run.history);
            known = length;
            break;
        }
    }
    // What the client has of an answer that broke off is in the stored run, as far as it counts.
    let rest = chat.earlier.into_iter().skip(known);
    let rest = rest.skip_while(|it| known > 0 && it.role == Role::Assistant);
    for said in rest.filter(|it| !it.text.trim().is_empty() || !it.files.is_empty()) {
        spec.add_earlier(Message {
            role: said.role,
            files: attachments(cx, said.files).map_err(of_earlier)?,
            ..Message::user(said.text)
        });
    }
    spec.instructions = chat.instructions;
    Ok(())
}
