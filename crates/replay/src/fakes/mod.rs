//! The fakes of one run, and what its calls have made of their states.

mod response;

use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::{Value, json};
use toolmill_payload::Payload;
use toolmill_script::{DifferingPart, Engine, Limits, ScriptError, State, StateScript};
use toolmill_text::{excerpt, plain_text};
use toolmill_trace::StepKind;
use toolmill_workspace::{Fake, FakeSetup, Hook, RouteLogic};

const COLLECTION: &str = concat!(
    include_str!("collection.js"),
    "return serveCollection(request, params, collection, state);"
);

/// The fakes of one run of a case, or of one chat.
#[derive(Default)]
pub struct Fakes(Vec<RunningFake>);

/// A fake, with a state of its own.
pub struct RunningFake {
    pub fake: Arc<Fake>,
    engine: Engine,
    limits: Limits,
    /// Held while it answers. It is fair, so requests are answered in the order in which they came.
    turn: tokio::sync::Mutex<()>,
    current: Mutex<FakeState>,
}

/// A fake's state at one moment, and how it came about.
#[derive(Clone)]
pub struct FakeState {
    pub name: String,
    pub state: State,
    pub changes: Vec<Arc<Change>>,
}

/// What one request did to a state.
pub struct Change {
    /// The tool call that sent it, or else the request itself.
    pub cause: String,
    /// Each has the value before, and then the value after.
    pub parts: Vec<DifferingPart>,
}

impl Fakes {
    pub fn new(setups: &[FakeSetup], engine: &Engine, limits: Limits) -> Self {
        let start = |FakeSetup { fake, state }: &FakeSetup| RunningFake {
            fake: fake.clone(),
            engine: engine.clone(),
            limits,
            turn: tokio::sync::Mutex::default(),
            current: Mutex::new(FakeState {
                name: fake.name.clone(),
                state: state.clone(),
                changes: Vec::new(),
            }),
        };
        Self(setups.iter().map(start).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn states(&self) -> Vec<FakeState> {
        let each = self.0.iter();
        each.map(|running| running.current.lock().clone()).collect()
    }

    /// The fakes that answer steps of `kind`: those of services, or those of MCP servers.
    pub fn answering(&self, kind: StepKind) -> impl Iterator<Item = &RunningFake> {
        self.0.iter().filter(move |running| match kind {
            StepKind::Http => !running.fake.routes.is_empty(),
            StepKind::Mcp | StepKind::ToolList => !running.fake.tools.is_empty(),
            _ => false,
        })
    }

    pub fn find(&self, kind: StepKind, name: &str) -> Option<&RunningFake> {
        self.answering(kind).find(|it| it.fake.name == name)
    }
}

impl RunningFake {
    /// The response to `request`, which has the form of a step's, and perhaps `headers`. `by` is the
    /// tool call that sent it. An error is a fault of the fake, and changes nothing.
    pub async fn answer(
        &self,
        kind: StepKind,
        request: &Value,
        by: &Value,
        log: &(dyn Fn(String) + Sync),
    ) -> Result<Value, String> {
        let Fake { name, file, .. } = &*self.fake;
        if kind == StepKind::ToolList {
            let tools = self.fake.tools.values();
            return Ok(tools.map(|tool| tool.listed.clone()).collect());
        }
        let [method, path] = ["method", "path"].map(|field| plain_text(&request[field]));
        let asked = excerpt(&format!("{method} {path}"), 200);
        let cause = match by["tool"].as_str() {
            Some(tool) => format!("{tool} {}", excerpt(&by["args"].to_string(), 200)),
            None => asked.clone(),
        };
        let (code, inputs) = if kind == StepKind::Mcp {
            let Some(tool) = self.fake.tools.get(&*path) else {
                return Err(format!(
                    "The fake `{name}` has no tool {path}. Add it to {file}."
                ));
            };
            (Some(&tool.code), vec![("args", request["body"].clone())])
        } else {
            let Some((route, params)) = self.fake.route(&method, &path) else {
                return Err(format!(
                    "The fake `{name}` has no route for {asked}. If that request is right, add one to {file}."
                ));
            };
            let part = |field: &str| request.get(field).cloned().unwrap_or_else(|| json!({}));
            let request = json!({"method": method, "path": path, "query": part("query"), "headers": part("headers"), "body": request["body"]});
            let mut inputs = vec![("request", request), ("params", params.into())];
            match &route.logic {
                RouteLogic::Code(hook) => (Some(hook), inputs),
                RouteLogic::Collection(collection) => {
                    inputs.push(("collection", json!(collection)));
                    (None, inputs)
                }
            }
        };
        let decode = |returned| match kind {
            StepKind::Mcp => Ok(response::of_tool(returned)),
            _ => response::of_route(returned),
        };
        let answered = self.run(code, inputs, cause, log, decode).await;
        answered.map_err(|error| {
            let (line, reason) = match error {
                ScriptError::Failed { message, line } => (line, message),
                other => (None, format!("{other}.")),
            };
            let place = code.map_or_else(|| file.clone(), |code| code.place(line));
            format!("The fake `{name}` failed at {place}, on {asked}: {reason}")
        })
    }

    /// Runs `code`, or that of collections, and keeps its changes if it gives a sound response.
    async fn run(
        &self,
        code: Option<&Hook>,
        inputs: Vec<(&str, Value)>,
        cause: String,
        log: &(dyn Fn(String) + Sync),
        decode: impl FnOnce(Value) -> Result<Value, String>,
    ) -> Result<Value, ScriptError> {
        let _turn = self.turn.lock().await;
        let (before, seed) = {
            let current = self.current.lock();
            (current.state.clone(), current.changes.len())
        };
        let inputs = Vec::from_iter(
            inputs
                .into_iter()
                .map(|(name, it)| (name, Payload::from(it))),
        );
        let script = StateScript {
            body: code.map_or(COLLECTION, |code| &code.body),
            inputs: &Vec::from_iter(inputs.iter().map(|(name, value)| (*name, value))),
            seed,
        };
        let running = self.engine.run_on_state(script, &before, log, self.limits);
        let (returned, after) = running.await?;
        let response = decode(returned).map_err(|message| ScriptError::Failed {
            message,
            line: None,
        })?;
        if let Some(after) = after {
            let parts = before.differing_parts(&after);
            let mut current = self.current.lock();
            current.changes.push(Arc::new(Change { cause, parts }));
            current.state = after;
        }
        Ok(response)
    }
}
