//! A trace's model calls, tool calls and nested runs, in the order in which they led to one another.

use std::collections::HashSet;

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
            name => (name.split_at_checked(1))
                .map_or_else(String::new, |(first, rest)| first.to_uppercase() + rest),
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

struct Walk<'a> {
    run: &'a Value,
    steps: Vec<Step<'a>>,
    placed: HashSet<(&'static str, usize)>,
}

impl<'a> Walk<'a> {
    /// Those of `list` that are wanted and have no step yet.
    fn open(&self, list: &'static str, is_wanted: impl Fn(&Value) -> bool) -> Vec<usize> {
        let items = self.run.list(list).iter().enumerate();
        let open = items.filter(|(at, it)| !self.placed.contains(&(list, *at)) && is_wanted(it));
        open.map(|(at, _)| at).collect()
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
                    let calls = self.open("toolCalls", |call| call["callId"] == asked["id"]);
                    calls
                        .first()
                        .inspect(|at| self.place("toolCalls", **at, depth));
                }
            }
            "toolCalls" => {
                self.add("tool", item, depth);
                self.place_all("toolCalls", depth + 1, |call| call["parent"] == at);
                self.place_all("turns", depth + 1, |turn| turn["askedBy"] == at);
                let started = item.text("result.debugId");
                self.place_all("nestedRuns", depth + 1, |run| run["debugId"] == started);
            }
            _ => self.add("run", item, depth),
        }
    }

    fn place_all(&mut self, list: &'static str, depth: usize, is_wanted: impl Fn(&Value) -> bool) {
        for at in self.open(list, is_wanted) {
            self.place(list, at, depth);
        }
    }
}

pub(super) fn steps(run: &Value) -> Vec<Step<'_>> {
    let (steps, placed) = Default::default();
    let mut walk = Walk { run, steps, placed };
    if run.has("handler") {
        walk.add("tool", &run["handler"], 0);
    }
    walk.place_all("turns", 0, |turn| !turn.has("askedBy"));
    for list in ["toolCalls", "turns", "nestedRuns"] {
        walk.place_all(list, 0, |_| true);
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
