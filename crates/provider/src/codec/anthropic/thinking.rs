//! How each generation of Claude is asked to think, and how long it may write.

use serde_json::{Map, Value, json};

use crate::ModelRequest;
use crate::codec::text;
use crate::family::version;

/// The `max_tokens` for a model whose own maximum is not known. The format requires a limit.
const USUAL_LIMIT: u32 = 16_384;
const SMALLEST_BUDGET: u64 = 1024;

/// The fields of a request that follow from its reasoning effort.
pub(super) struct Thinking<'a> {
    pub max_tokens: u32,
    pub setting: Option<Value>,
    pub effort: Option<&'a str>,
}

impl<'a> Thinking<'a> {
    pub fn of(request: ModelRequest<'a>) -> Self {
        let claude = version(request.model, "claude-");
        let asked = request.sampling.reasoning_effort.as_deref();
        // Thinking counts against the limit, and the newest models think unasked.
        let usual = match claude {
            Some(version) if version >= (4, 6) => 128_000,
            Some((4, 5)) => 64_000,
            _ if asked.is_some() => 32_000,
            _ => USUAL_LIMIT,
        };
        let max_tokens = request.sampling.max_output_tokens.unwrap_or(usual);
        let takes_budget = claude.is_some_and(|version| version < (4, 6));
        let is_opus = request.model.contains("opus");
        let effort = match (claude, asked) {
            (Some((4, 6)), Some("xhigh")) => Some("max"),
            _ if !takes_budget => asked,
            // Of the models that take a budget, only Opus 4.5 also takes an effort.
            (Some((4, 5)), Some("xhigh" | "max")) if is_opus => Some("high"),
            (Some((4, 5)), _) if is_opus => asked,
            _ => None,
        };
        let setting = match asked {
            Some(level) if takes_budget => with_budget(budget_of(level), max_tokens),
            _ => asked.map(|_| json!({"type": "adaptive"})),
        };
        Self {
            max_tokens,
            setting,
            effort,
        }
    }
}

fn budget_of(effort: &str) -> u64 {
    match effort {
        "low" => 2048,
        "medium" => 8192,
        "high" => 16_384,
        _ => 32_000,
    }
}

/// The `thinking` setting with a budget that leaves half of the limit for the answer. The smallest
/// budget may not fit at all.
fn with_budget(wanted: u64, max_tokens: u32) -> Option<Value> {
    let limit = u64::from(max_tokens);
    let budget = wanted.min(limit / 2).max(SMALLEST_BUDGET);
    (budget < limit).then(|| json!({"type": "enabled", "budget_tokens": budget}))
}

fn set_budget(body: &mut Map<String, Value>, wanted: u64, max_tokens: u32) {
    match with_budget(wanted, max_tokens) {
        Some(setting) => body.insert("thinking".to_owned(), setting),
        None => body.shift_remove("thinking"),
    };
}

/// Changes the thinking settings of a refused request. A gateway's name for a model need not tell
/// its generation, which a refusal then does.
pub(super) fn work_around(body: &mut Map<String, Value>, complaint: &str) -> Option<&'static str> {
    let limit = u32::try_from(body.get("max_tokens")?.as_u64()?).ok()?;
    if let Some(most) = stated_maximum(complaint).filter(|most| (1..limit).contains(most)) {
        body.insert("max_tokens".to_owned(), most.into());
        let thinking = body.get("thinking");
        if let Some(budget) = thinking.and_then(|setting| setting["budget_tokens"].as_u64()) {
            set_budget(body, budget, most);
        }
        return Some("sent again with the largest `max_tokens` that this model takes");
    }
    let is_adaptive = body.get("thinking")?["type"] == "adaptive";
    if is_adaptive && (complaint.contains("adaptive") || complaint.contains("effort parameter")) {
        let config = body.get_mut("output_config")?.as_object_mut()?;
        let effort = config.shift_remove("effort")?;
        body.retain(|_, value| !value.as_object().is_some_and(Map::is_empty));
        set_budget(body, budget_of(text(&effort)), limit);
        return Some("sent again with a budget for thinking, since this model takes no effort");
    }
    // A turn that another provider began has no thinking to go on from.
    (complaint.contains("redacted_thinking") && complaint.contains("but found"))
        .then(|| body.shift_remove("thinking"))
        .map(|_| "sent again without thinking, since this turn began without any")
}

/// The limit that fits, by `max_tokens: 128000 > 64000, which is the maximum allowed` or by
/// `exceed context limit: 190000 + 64000 > 200000`.
fn stated_maximum(complaint: &str) -> Option<u32> {
    let leading = |text: &str| -> Option<u32> {
        let digits = text.split(|c: char| !c.is_ascii_digit()).next()?;
        digits.parse().ok()
    };
    let (taken, rest) = match complaint.split_once("context limit: ") {
        Some((_, rest)) => (leading(rest)?, rest),
        None => (0, complaint.split_once("max_tokens: ")?.1),
    };
    leading(rest.split_once(" > ")?.1)?.checked_sub(taken)
}
