//! What can answer a model call.

use futures_util::future::{BoxFuture, FutureExt};
use serde_json::Value;
use toolmill_api::Result;
use toolmill_provider::{Endpoint, ModelError, ModelReply, ModelRequest};

use super::open_turn::OpenTurn;
use super::steps::encode_request;

pub(crate) type Completing<'a> = BoxFuture<'a, Completion>;

/// Something that takes a conversation and gives its next turn.
pub(crate) trait Model: Sync {
    /// Asks for real. Budgets, replay and the ledger are the caller's.
    fn complete<'a>(&'a self, request: ModelRequest<'a>, turn: &'a OpenTurn) -> Completing<'a>;

    /// The request as a recording must match it. `None` for a call that cannot be replayed.
    fn recorded_request(&self, provider: &str, request: ModelRequest<'_>) -> Option<Value> {
        Some(encode_request(provider, request))
    }

    /// Whether it waits for a person, and so must not keep a part of a budget from other calls.
    fn is_interactive(&self) -> bool {
        false
    }

    /// Adds to the turn what only the completion, live or replayed, can tell.
    fn annotate(&self, _turn: &mut OpenTurn<'_>, _completion: &Completion) {}
}

/// A model's reply.
pub(crate) struct Completion {
    pub reply: Result<ModelReply, ModelError>,
    /// What a coding CLI said of its model and its cost.
    pub cli: Value,
}

impl From<Result<ModelReply, ModelError>> for Completion {
    fn from(reply: Result<ModelReply, ModelError>) -> Self {
        Self {
            reply,
            cli: Value::Null,
        }
    }
}

/// A model behind a provider's API.
impl Model for Endpoint {
    fn complete<'a>(&'a self, request: ModelRequest<'a>, turn: &'a OpenTurn) -> Completing<'a> {
        let run = turn.run;
        let secrets = run.redactor();
        let reply = toolmill_provider::complete(self, request, &run.transport, secrets, turn);
        Box::pin(reply.map(Completion::from))
    }
}

/// The model that runs in this process.
pub(crate) struct EmbeddedModel;

impl Model for EmbeddedModel {
    #[cfg(feature = "local-model")]
    fn complete<'a>(&'a self, request: ModelRequest<'a>, turn: &'a OpenTurn) -> Completing<'a> {
        let run = turn.run;
        Box::pin(async move {
            let on_text = |text: &str| toolmill_provider::Listener::text(turn, text);
            let home = run.cx.workspace.home();
            let local = &run.cx.runtime.local;
            let reply = local.complete(request, home, &run.transport, &run.tracer, &on_text);
            reply.await.into()
        })
    }

    #[cfg(not(feature = "local-model"))]
    fn complete<'a>(&'a self, _: ModelRequest<'a>, _: &'a OpenTurn) -> Completing<'a> {
        let error = ModelError::new(
            "This tm was built without the embedded model. Name another provider in `presets.default` of tm.yaml, or build with the feature `local-model`.",
        );
        Box::pin(std::future::ready(Err(error).into()))
    }
}
