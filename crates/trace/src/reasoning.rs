//! Reasoning that a model writes into its text, as open models do behind many servers.

/// What opens a block, and what closes it.
const TAGS: [(&str, &str); 9] = [
    ("<think>", "</think>"),
    ("<THINK>", "</THINK>"),
    ("<thinking>", "</thinking>"),
    ("<thought>", "</thought>"),
    ("<reasoning>", "</reasoning>"),
    ("[THINK]", "[/THINK]"),
    ("◁think▷", "◁/think▷"),
    (
        "<|channel|>analysis<|message|>",
        "<|channel|>final<|message|>",
    ),
    ("<|channel>thought", "<channel|>"),
];

/// The reasoning at the start of `text`, and the answer that follows it.
///
/// A block that never ends leaves no answer. A tag further on is part of the answer, which may
/// well be about such tags.
pub fn split_reasoning(text: &str) -> (&str, &str) {
    let mut answer = after_unopened_block(text).map_or(text, str::trim_start);
    while let Some(rest) = after_block(answer) {
        answer = rest.trim_start();
    }
    (text[..text.len() - answer.len()].trim(), answer)
}

fn after_block(text: &str) -> Option<&str> {
    let start = text.trim_start();
    let (_, close) = TAGS.iter().find(|(open, _)| start.starts_with(open))?;
    Some(start.split_once(close).map_or("", |(_, rest)| rest))
}

/// What follows a block whose opening tag a chat template put into the prompt. A closing tag
/// within a sentence, in code or in JSON is only being spoken of.
fn after_unopened_block(text: &str) -> Option<&str> {
    let (open, close) = TAGS[0];
    let (before, rest) = text.split_once(close)?;
    let ends_thought = before
        .trim_end_matches(' ')
        .ends_with(['\n', '.', '?', '!'])
        || rest.starts_with("\n\n");
    let is_quoted = before.matches('`').count() % 2 == 1
        || serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok();
    (ends_thought && !is_quoted && !before.contains(open)).then_some(rest)
}

/// Lets a stream's answer through, and holds back a block of reasoning at its start.
#[derive(Default)]
pub struct AnswerFilter {
    held: String,
    is_answering: bool,
}

impl AnswerFilter {
    /// The part of the answer that `delta` brings.
    pub fn push(&mut self, delta: &str) -> String {
        if self.is_answering {
            return delta.to_owned();
        }
        self.held.push_str(delta);
        let answer = split_reasoning(&self.held).1.trim_start();
        self.is_answering = !TAGS.iter().any(|(open, _)| open.starts_with(answer));
        if self.is_answering {
            self.finish()
        } else {
            String::new()
        }
    }

    /// What was held back of the answer.
    pub fn finish(&mut self) -> String {
        split_reasoning(&std::mem::take(&mut self.held))
            .1
            .to_owned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_block_at_the_start_is_reasoning() {
        for (text, answer) in [
            ("\n<think>Paid? No.</think>\n\nOverdue.", "Overdue."),
            ("<think>a</think><thinking>b</thinking>Overdue.", "Overdue."),
            ("Paid? No.\n</think>\nOverdue.", "Overdue."),
            ("<think>Paid? I", ""),
            (
                "Write <think>a</think> first.",
                "Write <think>a</think> first.",
            ),
            ("Paid? No.</think>Overdue.", "Overdue."),
            ("<think>a</think>Strip it.</think>", "Strip it.</think>"),
            ("End it with `</think>`.", "End it with `</think>`."),
            ("Cut at </think> here.", "Cut at </think> here."),
            (r#"{"a": "x.</think>y"}"#, r#"{"a": "x.</think>y"}"#),
            (
                "<|channel|>analysis<|message|>Paid?<|end|><|channel|>final<|message|>No.",
                "No.",
            ),
            (" <b>Overdue</b>", " <b>Overdue</b>"),
        ] {
            assert_eq!(split_reasoning(text).1, answer, "{text}");
        }
    }

    #[test]
    fn a_stream_shows_the_answer_alone_however_it_is_cut() {
        for (text, answer) in [
            ("<think>Paid?</think> Overdue.", "Overdue."),
            ("<th", "<th"),
        ] {
            let mut filter = AnswerFilter::default();
            let shown: String = text.chars().map(|c| filter.push(&c.to_string())).collect();
            assert_eq!(shown + &filter.finish(), answer);
        }
    }
}
