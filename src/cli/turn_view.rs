//! A call to a model for people, and the passages of text that it is shown in.

use toolmill_text::{excerpt, human_duration};
use toolmill_trace::Turn;

use super::style::{BAD, BOLD, DIM, WARN, cost, indent, paint, safe, shortened};

const LINES_OF_A_TEXT: usize = 40;

/// A title, with its text below it.
pub fn section(title: &str, text: &str, verbose: bool) -> String {
    format!("{}\n{}", paint(BOLD, title), passage(text, verbose))
}

/// A text, indented and cut short unless `verbose`.
pub fn passage(text: &str, verbose: bool) -> String {
    indent(&shortened(text, LINES_OF_A_TEXT, verbose), 2)
}

/// One call to a model, with what a hook asked if one did.
pub fn question(turn: &Turn, verbose: bool) -> String {
    let usage = turn.usage;
    let facts = format!(
        "{}/{} · {} in, {} out · {} · {}",
        turn.provider,
        turn.model,
        usage.prompt_tokens,
        usage.completion_tokens,
        cost(turn.cost),
        human_duration(turn.duration_ms)
    );
    let title = if turn.is_summary {
        "to summarise"
    } else {
        "ctx.ask"
    };
    let mut text = String::from_iter(
        turn.question
            .iter()
            .map(|text| section(title, text, verbose)),
    );
    if let Some(compaction) = &turn.compaction {
        text += &(paint(WARN, &compaction.describe()) + "\n");
        text.extend((compaction.summarized > 0).then(|| passage(&compaction.preamble(), verbose)));
    }
    text += &format!("{}  {}\n", paint(BOLD, "model"), paint(DIM, &facts));
    text.extend(turn.notes.iter().map(|note| indent(&paint(WARN, note), 2)));
    text += &passage(&turn.text, verbose);
    for call in &turn.tool_calls {
        let args = excerpt(&call.arguments, 200);
        text += &safe(&format!("  calls {} {args}\n", call.name));
    }
    text.extend(turn.error.iter().map(|error| indent(&paint(BAD, error), 2)));
    text
}
