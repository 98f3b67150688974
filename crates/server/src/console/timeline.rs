//! A trace's model calls, tool calls and nested runs, in the order in which they led to one another.

use std::collections::{HashMap, HashSet};

use serde_json::Value;

use super::fields::Fields;

pub(super) struct Step<'a> {
    /// `model`, `tool` or `run`.
    pub kind: &'static str,
    pub data: &'a Value,
    /// How many tool calls it is within.
    pub depth: usize,
    /// Of the whole run's time, in percent.
    pub share: f64,
    /// What a reader came for: a failure, or a run's only step.
    pub is_open: bool,
}

impl Step<'_> {
    /// Whether it is the agent's turn in the conversation, and not a question of a hook or handler.
    pub fn is_speech(&self) -> bool {
        self.kind == "model" && self.depth == 0 && !self.data.has("question")
    }

    pub fn status(&self) -> &str {
        match self.kind {
            "model" if self.data.has("error") => "error",
            "model" => "success",
            _ => self.data.text("status"),
        }
    }
}

/// What templates ask of a tool call and its stages.
pub(super) trait Pass: Fields {
    fn stage_name(&self) -> String {
        match self.text("stage") {
            "api_call" => "API call".to_owned(),
            _ => self.sentence("stage"),
        }
    }

    /// Those of a stage that never ended.
    fn unstaged_exchanges(&self) -> Vec<&Value> {
        let has_stage = |sent: &Value| {
            self.list("stages")
                .iter()
                .any(|it| it["stage"] == sent["stage"])
        };
        self.list("exchanges")
            .iter()
            .filter(|it| !has_stage(it))
            .collect()
    }

    fn repeats_last_stage(&self) -> bool {
        let last = self.list("stages").last();
        last.is_some_and(|it| {
            it.has("output") && it["stage"] != "api_call" && it["output"] == *self.at("result")
        })
    }
}

impl Pass for Value {}

/// A list of the trace, and the field by which its items name what led to them.
type Link = (&'static str, &'static str);

const ASKED_FOR: Link = ("toolCalls", "callId");
const CALLED_BY_HOOK: Link = ("toolCalls", "parent");
const ASKED_BY_HOOK: Link = ("turns", "askedBy");
const STARTED: Link = ("nestedRuns", "debugId");

struct Walk<'a> {
    run: &'a Value,
    steps: Vec<Step<'a>>,
    placed: HashSet<(&'static str, usize)>,
    /// Hooks may make a thousand calls, too many to search for each.
    linked: HashMap<(Link, &'a Value), Vec<usize>>,
}

impl<'a> Walk<'a> {
    fn new(run: &'a Value) -> Self {
        let mut linked = HashMap::<_, Vec<_>>::new();
        for link @ (list, field) in [ASKED_FOR, CALLED_BY_HOOK, ASKED_BY_HOOK, STARTED] {
            let items = run.list(list).iter().enumerate();
            for (at, item) in items.filter(|(_, it)| it.has(field)) {
                linked.entry((link, &item[field])).or_default().push(at);
            }
        }
        let (steps, placed) = Default::default();
        Self {
            run,
            steps,
            placed,
            linked,
        }
    }

    /// The items that `cause` led to, and that have no step yet.
    fn open(&self, link: Link, cause: &Value) -> Vec<usize> {
        let found = self.linked.get(&(link, cause)).into_iter().flatten();
        (found
            .copied()
            .filter(|at| !self.placed.contains(&(link.0, *at))))
        .collect()
    }

    fn add(&mut self, kind: &'static str, data: &'a Value, depth: usize) {
        let share = data.number("durationMs") / self.run.number("durationMs").max(0.001);
        let share = (share * 100.0).round().clamp(1.0, 100.0);
        let is_open = data.has("error") || (self.run["kind"] == "tool" && depth == 0);
        self.steps.push(Step {
            kind,
            data,
            depth,
            share,
            is_open,
        });
    }

    fn place(&mut self, list: &'static str, at: usize, depth: usize) {
        if !self.placed.insert((list, at)) {
            return;
        }
        let item = &self.run[list][at];
        match list {
            "turns" => {
                self.add("model", item, depth);
                for asked in item.list("toolCalls") {
                    // Some models number their calls anew in each turn.
                    if let Some(at) = self.open(ASKED_FOR, &asked["id"]).first() {
                        self.place("toolCalls", *at, depth);
                    }
                }
            }
            "toolCalls" => {
                self.add("tool", item, depth);
                let (own, started) = (&Value::from(at), item.at("result.debugId"));
                for (link, cause) in [
                    (CALLED_BY_HOOK, own),
                    (ASKED_BY_HOOK, own),
                    (STARTED, started),
                ] {
                    for inner in self.open(link, cause) {
                        self.place(link.0, inner, depth + 1);
                    }
                }
            }
            _ => self.add("run", item, depth),
        }
    }

    fn place_all(&mut self, list: &'static str, is_wanted: impl Fn(&Value) -> bool) {
        let items = self.run.list(list).iter().enumerate();
        for (at, _) in items.filter(|(_, it)| is_wanted(it)) {
            self.place(list, at, 0);
        }
    }
}

pub(super) fn steps(run: &Value) -> Vec<Step<'_>> {
    let mut walk = Walk::new(run);
    if run.has("handler") {
        walk.add("tool", &run["handler"], 0);
    }
    walk.place_all("turns", |turn| !turn.has("askedBy"));
    for list in ["toolCalls", "turns", "nestedRuns"] {
        walk.place_all(list, |_| true);
    }
    walk.steps
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    #[test]
    fn each_step_follows_what_led_to_it() {
        let asks = |name: &str| json!({"name": name, "toolCalls": [{"id": "c0"}]});
        let run = json!({
            "turns": [asks("first"), {"name": "hook's", "askedBy": 0}, asks("second"), {"name": "last"}],
            "toolCalls": [
                {"name": "a", "callId": "c0"},
                {"name": "inner", "parent": 0},
                {"name": "b", "callId": "c0", "result": {"debugId": "N"}},
            ],
            "nestedRuns": [{"name": "unlinked", "debugId": "M"}, {"name": "nested", "debugId": "N"}],
        });
        let shown = (super::steps(&run).into_iter())
            .map(|it| ">".repeat(it.depth) + it.data["name"].as_str().unwrap());
        assert_eq!(
            Vec::from_iter(shown).join(" "),
            "first a >inner >hook's second b >nested last unlinked"
        );
    }
}
