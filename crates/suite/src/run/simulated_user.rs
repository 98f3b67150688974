//! A model that plays the user. Recordings hold these texts, so a change outdates every one that has it.

use serde_json::json;
use toolmill_provider::ToolSpec;
use toolmill_runtime::{DEFAULT_PRESET, PresetQuestion, RequestContext, RunSpec, ask_preset};
use toolmill_text::excerpt;
use toolmill_trace::{Message, Run};
use toolmill_workspace::Simulation;

const PROMPT: &str = "You play a user who talks to an assistant. The messages that you get are the assistant's. Reply with only what the user says next, one short message at a time. Never act as the assistant, and never say that this is a test. Keep to the goal below: make up no fact that it does not give, and say so if you are asked for one. When the goal has been reached, or plainly cannot be, call end_conversation. Wait until the assistant has done what you agreed to before you end.\n\nThe user's goal:";
const OPENING: &str = "(The assistant is waiting for your first message.)";
const NO_ANSWER: &str = "(The assistant said nothing.)";
const END: &str = "end_conversation";

/// What the user does next.
pub(super) struct UserMessage {
    pub text: Option<String>,
    pub is_last: bool,
}

/// Asks for the user's message after the agent's `runs`, of which it sees only the answers. Its own
/// run is added to `user_runs`.
pub(super) async fn next_message(
    cx: &RequestContext,
    user: &Simulation,
    runs: &[Run],
    spec: RunSpec,
    user_runs: &mut Vec<Run>,
) -> Result<UserMessage, String> {
    // The roles are swapped, since a model always speaks as the assistant.
    let mut messages = vec![Message::user(OPENING)];
    for run in runs {
        let answer = run.answer.as_deref().filter(|it| !it.trim().is_empty());
        let said = run.input.clone().unwrap_or_default();
        messages.push(Message::assistant(said, Vec::new()));
        messages.push(Message::user(answer.unwrap_or(NO_ANSWER)));
    }
    let question = PresetQuestion {
        name: "(user)",
        preset: user.preset.as_deref().unwrap_or(DEFAULT_PRESET),
        system: &format!("{PROMPT}\n{}", user.goal),
        messages,
        tools: &[ToolSpec {
            name: END.to_owned(),
            description: "End the conversation, once nothing is left to do.".to_owned(),
            parameters: json!({"type": "object", "properties": {}}),
            example: None,
        }],
    };
    let run = ask_preset(cx, question, spec).await;
    let run = run.map_err(|error| error.to_string())?;
    let message = read_reply(&run, runs.is_empty());
    user_runs.push(run);
    message
}

fn read_reply(run: &Run, is_first: bool) -> Result<UserMessage, String> {
    if let Some(error) = &run.error {
        return Err(error.clone());
    }
    let calls = run.turns.last().map_or(&[][..], |turn| &turn.tool_calls);
    let text = run.answer.as_deref().unwrap_or_default().trim();
    let reason = match calls.iter().find(|call| call.name != END) {
        Some(other) => &format!(
            "It called {}, which it does not have",
            excerpt(&other.name, 100)
        ),
        None if text.is_empty() && calls.is_empty() => "It said nothing",
        // The agent would pass many expectations by never having run.
        None if text.is_empty() && is_first => "It ended the conversation before it began",
        None => {
            return Ok(UserMessage {
                text: (!text.is_empty()).then(|| text.to_owned()),
                is_last: !calls.is_empty(),
            });
        }
    };
    Err(format!(
        "{reason}. Name a stronger model with `preset`, or make the `goal` clearer."
    ))
}
