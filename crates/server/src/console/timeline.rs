//! A trace's model calls, tool calls and nested runs, in the order in which they led to one another.

use std::collections::{HashMap, HashSet};

use serde_json::{Value, json};
use toolmill_api::TOOL_PREFIX;
use toolmill_trace::{
    Attachment, Exchange, HANDLER, NestedRun, Run, RunKind, Stage, StageRecord, Status, ToolCall,
    Turn,
};

use super::format::Text;

#[derive(Clone, Copy)]
pub(super) enum Item<'a> {
    Model(&'a Turn),
    Tool(&'a ToolCall),
    Run(&'a NestedRun),
}

/// An item, as a row of the timeline.
pub(super) struct Step<'a> {
    pub item: Item<'a>,
    /// How many tool calls it is within.
    pub depth: usize,
    pub run_id: &'a str,
    /// Its index among the items of its kind, which stays the same while the run goes on.
    pub index: usize,
    /// The name of its status, or `held` for a success with a write that was not sent.
    pub look: &'static str,
    pub duration_ms: Option<f64>,
    pub started_ms: Option<f64>,
    /// Its start and its length, in percent of the whole run.
    pub bar: Option<(f64, f64)>,
    /// Whether it is what a reader came for: a failure, or a run's only step.
    pub is_open: bool,
    /// Whether its run is a program's, whose tools have no pages.
    pub is_of_program: bool,
    pub is_run_under_way: bool,
    /// The files that a tool gave the model.
    pub files: &'a [Attachment],
}

impl Step<'_> {
    pub fn is_handler(&self) -> bool {
        self.index == HANDLER
    }

    /// The agent's turn in the conversation, unless this is a tool, a run, or a hook's question.
    pub fn speech(&self) -> Option<&Turn> {
        match self.item {
            Item::Model(turn) if self.depth == 0 && !turn.question.has_text() => Some(turn),
            _ => None,
        }
    }
}

pub(super) fn stage_name(stage: &Stage) -> String {
    match stage {
        Stage::ApiCall => "API call".to_owned(),
        _ => stage.as_str().sentence(),
    }
}

/// The exchanges of a stage that never ended.
pub(super) fn unstaged_exchanges(call: &ToolCall) -> Vec<&Exchange> {
    let has_ended = |stage| call.stages.iter().any(|record| record.stage == stage);
    let exchanges = call.exchanges.iter();
    exchanges.filter(|sent| !has_ended(sent.stage)).collect()
}

/// The name of the icon for `status`. What was not really done must not look done.
pub(super) fn look(status: Status, is_held: bool) -> &'static str {
    match status {
        Status::Success if is_held => "held",
        other => other.as_str(),
    }
}

pub(super) fn call_look(call: &ToolCall) -> &'static str {
    look(call.status, call.is_held_back())
}

pub(super) fn stage_look(call: &ToolCall, record: &StageRecord) -> &'static str {
    let own = call
        .exchanges
        .iter()
        .filter(|sent| sent.stage == record.stage);
    let is_held = own.flat_map(|sent| &sent.response).any(|it| it.stubbed);
    look(record.status, is_held)
}

/// Whether the tool is of a kind that has a page. tm's own tools and those of a coding CLI have none.
pub(super) fn has_page(call: &ToolCall) -> bool {
    let is_built_in = call.tool.starts_with(TOOL_PREFIX)
        || toolmill_runtime::BUILT_IN_TOOLS.contains(&&*call.tool);
    !is_built_in && !call.tool.contains(':')
}

/// What a task's run was started with.
pub(super) fn event(run: &Run) -> Value {
    serde_json::from_str(run.input.text()).unwrap_or_else(|_| run.input.text().into())
}

pub(super) fn is_blank(value: &Value) -> bool {
    [json!(null), json!(false), json!(""), json!([]), json!({})].contains(value)
}

/// Whether the call's result is the output that its last stage shows.
pub(super) fn repeats_last_stage(call: &ToolCall) -> bool {
    let last = call
        .stages
        .last()
        .filter(|last| !last.output.as_parsed().is_some_and(is_blank));
    last.is_some_and(|last| last.stage != Stage::ApiCall && last.output == call.result)
}

/// What led to an item.
#[derive(PartialEq, Eq, Hash)]
enum Cause<'a> {
    /// A model asked for a call with this id.
    Request(&'a str),
    /// A hook of the tool call with this index.
    Hook(usize),
    /// A tool call, whose result has this id of a run.
    Start(&'a str),
}

/// The walk that orders a run's items. They are numbered with the tool calls first, as hooks do.
struct Walk<'a> {
    run: &'a Run,
    items: Vec<Item<'a>>,
    /// The items of each cause. Hooks may make a thousand calls, too many to search for each.
    effects: HashMap<Cause<'a>, Vec<usize>>,
    placed: HashSet<usize>,
    has_tool_files: bool,
    steps: Vec<Step<'a>>,
}

impl<'a> Walk<'a> {
    fn new(run: &'a Run) -> Self {
        let mut items = Vec::from_iter(run.tool_calls.iter().map(Item::Tool));
        items.extend(run.turns.iter().map(Item::Model));
        items.extend(run.nested_runs.iter().map(Item::Run));
        let mut effects = HashMap::<_, Vec<_>>::new();
        for (index, item) in items.iter().enumerate() {
            let (cause, hook) = match item {
                Item::Tool(call) => (call.call_id.as_deref().map(Cause::Request), call.parent),
                Item::Model(turn) => (None, turn.asked_by),
                Item::Run(nested) => (Some(Cause::Start(&nested.debug_id)), None),
            };
            for cause in cause.into_iter().chain(hook.map(Cause::Hook)) {
                effects.entry(cause).or_default().push(index);
            }
        }
        Self {
            run,
            items,
            effects,
            placed: HashSet::new(),
            has_tool_files: run
                .history
                .iter()
                .any(|it| it.tool.is_some() && !it.files.is_empty()),
            steps: Vec::new(),
        }
    }

    /// The items that `cause` led to, and that have no step yet.
    fn unplaced(&self, cause: Cause<'a>) -> Vec<usize> {
        let all = self.effects.get(&cause).into_iter().flatten().copied();
        all.filter(|index| !self.placed.contains(index)).collect()
    }

    fn add(&mut self, item: Item<'a>, index: usize, depth: usize) {
        let (look, started_ms, duration_ms) = match item {
            Item::Model(turn) => {
                let look = turn.error.as_ref().map_or("success", |_| "error");
                (look, turn.started_ms, Some(turn.duration_ms))
            }
            Item::Tool(call) => {
                let started = call.started_ms.or((index == HANDLER).then_some(0.0));
                let has_ended = matches!(call.status, Status::Success | Status::Error);
                (
                    call_look(call),
                    started,
                    has_ended.then_some(call.duration_ms),
                )
            }
            Item::Run(nested) => (
                look(nested.status, nested.holds_back),
                nested.started_ms,
                nested.duration_ms,
            ),
        };
        let share = |part: f64| (part / self.run.duration_ms.max(0.001) * 1000.0).round() / 10.0;
        let bar = started_ms.map(|started| {
            let start = share(started).clamp(0.0, 98.0);
            let length = duration_ms.map_or(100.0, share);
            (start, length.clamp(2.0, 100.0 - start))
        });
        self.steps.push(Step {
            item,
            depth,
            run_id: &self.run.debug_id,
            index,
            look,
            duration_ms,
            started_ms,
            bar,
            is_of_program: self.run.is_of_program(),
            is_run_under_way: self.run.run_status == Status::Running,
            files: match item {
                Item::Tool(_) if self.has_tool_files => self.run.files_of_call(index),
                _ => &[],
            },
            is_open: (look == "error" && !matches!(item, Item::Run(_)))
                || (self.run.kind == RunKind::Tool && depth == 0),
        });
    }

    /// Adds an item's step, and then those of the items that it led to.
    fn place(&mut self, index: usize, depth: usize) {
        if !self.placed.insert(index) {
            return;
        }
        let calls = self.run.tool_calls.len();
        let first = self.steps.len();
        self.add(
            self.items[index],
            index.checked_sub(calls).unwrap_or(index),
            depth,
        );
        match self.items[index] {
            Item::Model(turn) => {
                for request in &turn.tool_calls {
                    // Some models number their calls anew in each turn.
                    if let Some(call) = self.unplaced(Cause::Request(&request.id)).first() {
                        self.place(*call, depth);
                    }
                }
            }
            Item::Tool(call) => {
                let result = call.result.value();
                let started = result["debugId"].as_str().map(Cause::Start);
                for cause in [Cause::Hook(index)].into_iter().chain(started) {
                    for inner in self.unplaced(cause) {
                        self.place(inner, depth + 1);
                    }
                }
                if self.steps[first..].iter().any(|step| step.look == "held") {
                    self.steps[first].look = look(call.status, true);
                }
            }
            Item::Run(_) => {}
        }
    }
}

pub(super) fn steps(run: &Run) -> Vec<Step<'_>> {
    let mut walk = Walk::new(run);
    if let Some(handler) = &run.handler {
        walk.add(Item::Tool(handler), HANDLER, 0);
    }
    let all = 0..walk.items.len();
    let is_own_turn =
        |index: &usize| matches!(walk.items[*index], Item::Model(turn) if turn.asked_by.is_none());
    let conversation = Vec::from_iter(all.clone().filter(is_own_turn));
    for index in conversation.into_iter().chain(all) {
        walk.place(index, 0);
    }
    if let Some(handler) = &run.handler {
        walk.steps[0].look = look(handler.status, run.holds_back());
    }
    walk.steps
}

#[cfg(test)]
mod tests {
    use serde_json::from_value;
    use toolmill_trace::{CallRequest, Usage};

    use super::*;

    #[test]
    fn each_step_follows_what_led_to_it() {
        let turn = |name: &str, asked_by, calls| Turn {
            model: name.to_owned(),
            asked_by,
            tool_calls: vec![
                CallRequest {
                    id: "c0".to_owned(),
                    ..CallRequest::default()
                };
                calls
            ],
            ..Turn::default()
        };
        let call = |name: &str, id: Option<&str>, parent: Option<usize>, result: Value| {
            from_value(json!({
                "tool": name, "callId": id, "parent": parent, "result": result, "args": {},
                "status": "success", "stages": [], "exchanges": [], "logs": [], "durationMs": 0,
            }))
            .unwrap()
        };
        let nested = |name: &str, id: &str| NestedRun {
            debug_id: id.to_owned(),
            kind: RunKind::Agent,
            name: name.to_owned(),
            status: Status::Success,
            usage: Usage::default(),
            cost: None,
            started_ms: None,
            duration_ms: None,
            tools: Default::default(),
            holds_back: false,
        };
        let mut run = Run::new("R".to_owned(), RunKind::Agent, "clerk");
        run.turns = vec![
            turn("first", None, 1),
            turn("hook's", Some(0), 0),
            turn("second", None, 1),
            turn("last", None, 0),
        ];
        run.tool_calls = vec![
            call("a", Some("c0"), None, json!(1)),
            call("inner", None, Some(0), json!(1)),
            call("b", Some("c0"), None, json!({"debugId": "N"})),
        ];
        run.nested_runs = vec![nested("unlinked", "M"), nested("nested", "N")];
        let shown = steps(&run).into_iter().map(|step| {
            let name = match step.item {
                Item::Model(turn) => &turn.model,
                Item::Tool(call) => &call.tool,
                Item::Run(run) => &run.name,
            };
            ">".repeat(step.depth) + name
        });
        assert_eq!(
            Vec::from_iter(shown).join(" "),
            "first a >inner >hook's second b >nested last unlinked"
        );
    }
}
