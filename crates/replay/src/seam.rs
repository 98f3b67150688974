//! The one place that chooses between a mock, a stub, a recording and the real thing.

use serde_json::{Value, json};
use toolmill_secrets::Redactor;
use toolmill_trace::{Step, StepKind, Tracer};
use toolmill_workspace::fill_arguments;

use crate::{Behavior, TestDoubles};

/// Something that a run asks of the outside.
pub struct Effect<'a> {
    /// The step to match and to record, without its response.
    pub step: Step,
    /// The index of the tool call that asks, whose arguments say what a recording's references mean.
    pub call: Option<usize>,
    /// The tool whose mock may answer. A hook's request has none.
    pub tool: Option<&'a str>,
    /// The arguments that placeholders in a mock or a stub read.
    pub args: &'a Value,
    /// The response, in a step's form, if a dry run holds the effect back.
    pub stub: Option<Value>,
}

impl Effect<'_> {
    /// An effect that no mock and no stub answers.
    pub fn new(kind: StepKind, request: Value) -> Self {
        Self {
            step: Step::new(kind, request, Value::Null),
            call: None,
            tool: None,
            args: &Value::Null,
            stub: None,
        }
    }
}

/// Where the answer to an effect came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    Mock,
    Stub,
    Recording,
    Live,
}

/// A run's way to the outside.
#[derive(Clone, Copy)]
pub struct Seam<'a> {
    pub tracer: &'a Tracer,
    /// Present in a test.
    pub doubles: Option<&'a TestDoubles>,
}

impl<'a> Seam<'a> {
    /// Answers `effect` from its mock, else its stub, else the recording, else by calling `live`,
    /// and records the step.
    ///
    /// `decode` reads a step's response, which is `{"error": ...}` if the recording lacks the step
    /// or a placeholder fails. `encode` writes the response into the step, or leaves it null for an
    /// outcome that is not to be recorded.
    pub async fn answer<T, Live: Future<Output = T>>(
        self,
        mut effect: Effect<'_>,
        live: impl FnOnce() -> Live,
        decode: impl FnOnce(Value, Origin) -> T,
        encode: impl FnOnce(&T, &mut Step),
    ) -> (T, Origin) {
        let (outcome, origin) = match self.substitute(&mut effect) {
            Some((response, origin)) => {
                let response = response.unwrap_or_else(|error| json!({"error": error}));
                (decode(response, origin), origin)
            }
            None => (live().await, Origin::Live),
        };
        // Expectations read a run's requests, whoever answered them. Other steps serve only a replay.
        let mut step = effect.step;
        if origin == Origin::Live || step.kind.is_request() {
            encode(&outcome, &mut step);
        }
        if step.response.is_null() {
            return (outcome, origin);
        }
        if origin == Origin::Mock {
            step.response["stubbed"] = true.into();
        }
        if step.kind.is_lasting() {
            self.tracer.record_step_once(step);
        } else {
            self.tracer.record_steps([step]);
        }
        (outcome, origin)
    }

    /// The response that takes the place of the real one, if any does.
    fn substitute(self, effect: &mut Effect<'_>) -> Option<(Result<Value, String>, Origin)> {
        let fill = |response: Value| {
            if self.has(Behavior::FillMockPlaceholders) {
                fill_arguments(&response, effect.args)
            } else {
                Ok(response)
            }
        };
        if let Some(mock) = self.doubles.and_then(|doubles| doubles.mock(effect)) {
            return Some((fill(mock), Origin::Mock));
        }
        if let Some(stub) = effect.stub.take() {
            return Some((fill(stub), Origin::Stub));
        }
        let doubles = self.replay()?;
        let args = effect.call.map(|call| self.tracer.args_of(call));
        let recorded = doubles.play(&effect.step, &args.unwrap_or_default());
        Some((recorded, Origin::Recording))
    }

    /// In a replay, the recorded response to something that a recording may lack: a variable, an
    /// agent's notes, or a hook's clock.
    pub fn recall(self, kind: StepKind, request: &Value) -> Option<Value> {
        self.replay()?
            .recall(kind, [request, &Value::Null], &Value::Null)
    }

    fn replay(self) -> Option<&'a TestDoubles> {
        self.doubles.filter(|doubles| doubles.is_replay())
    }

    pub fn is_replay(self) -> bool {
        self.replay().is_some()
    }

    /// Whether a mock answers the request of `tool`.
    pub fn is_mocked(self, tool: &str) -> bool {
        self.doubles.is_some_and(|doubles| doubles.is_mocked(tool))
    }

    /// Whether this run has `behavior`. Only the replay of an older recording lacks one.
    pub fn has(self, behavior: Behavior) -> bool {
        self.doubles
            .is_none_or(|doubles| doubles.edition() >= behavior.since())
    }

    /// The redactor for the results of tools that a model is shown.
    pub fn redactor_for_models(self) -> Redactor {
        let redactor = self.tracer.redactor();
        if self.has(Behavior::HideCredentialsFromModels) {
            redactor.clone()
        } else {
            redactor.configured()
        }
    }
}
