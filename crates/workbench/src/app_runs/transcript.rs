//! Finds the stored run that a chat continues, from the text that its client sends back.

use jiff::{SignedDuration, Timestamp};
use sha2::{Digest, Sha256};
use toolmill_api::Result;
use toolmill_api::runs::{FileUpload, RunAgentTest};
use toolmill_runtime::{RequestContext, RunSpec};
use toolmill_text::hex;
use toolmill_trace::{Message, Role, Run};

use crate::runs::attachments;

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
        let parties = serde_json::json!([cx.caller.name(), asked.agent_key, user]);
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

    /// The run that left this transcript. Of several, a user's newest counts, and an unnamed user's is not known.
    fn run(&self, cx: &RequestContext, is_resent: bool) -> Result<Option<Run>> {
        let hash = self.clone().hex();
        let requests = cx.lookup(|store| Ok(store.run_requests_with(&hash)?))?;
        let found = requests.first().filter(|newest| {
            (self.has_user || requests.len() == 1)
                && (!is_resent || Timestamp::now() < newest.created_at + RESEND_WINDOW)
        });
        found.map_or(Ok(None), |it| cx.read(|store| Ok(store.run(&it.run_id)?)))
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
    let starts = transcripts.iter().enumerate().skip(1).rev();
    for (length, transcript) in starts.take(MOST_UNKNOWN) {
        if let Some(run) = transcript.run(cx, length > chat.earlier.len())? {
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
            files: attachments(cx, said.files)?,
            ..Message::user(said.text)
        });
    }
    spec.instructions = chat.instructions;
    Ok(())
}
