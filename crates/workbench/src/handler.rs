//! What every operation goes through: its rule, the check of its arguments, then its handler.

use serde_json::{Map, Value};
use toolmill_api::{Effect, Operation, Outcome, Result};
use toolmill_payload::Payload;
use toolmill_runtime::{RequestContext, refuse_references};
use toolmill_workspace::Parameters;

/// The work of an operation.
pub trait Handler: Operation {
    /// Whether its arguments may be stored. If so, secrets are taken out of them, and an agent's
    /// change may hold no reference to a credential. A run redacts what it is given as it goes, and
    /// files and keystrokes must arrive as they are.
    const REDACTS_ARGUMENTS: bool = true;

    /// Does the work. Ask through [`perform`], which first checks the rule and the arguments.
    fn handle(self, cx: &RequestContext) -> impl Future<Output = Result<Self::Reply>> + Send;

    /// How a reply ended, for an operation that reports a failed run in its reply.
    fn outcome(_reply: &Self::Reply) -> Outcome {
        Outcome::Success
    }

    /// The values of a reply that may be large.
    fn payloads(_reply: &mut Self::Reply) -> Vec<&mut Payload> {
        Vec::new()
    }

    /// Takes out of a reply what would flood a model's context.
    fn shorten_for_model(_cx: &RequestContext, _reply: &mut Self::Reply) {}
}

/// Performs an operation for the caller of `cx`.
pub async fn perform<O: Handler>(cx: &RequestContext, operation: O) -> Result<O::Reply> {
    let operation: O = admit(cx, O::endpoint().parameters(), operation.arguments())?;
    operation.handle(cx).await
}

/// Decodes `args` as the operation `O`, if the caller may ask for it and they fit `parameters`.
pub(crate) fn admit<O: Handler>(
    cx: &RequestContext,
    parameters: &Parameters,
    mut args: Map<String, Value>,
) -> Result<O> {
    cx.caller.allow::<O>()?;
    if O::REDACTS_ARGUMENTS {
        cx.secrets().object(&mut args);
        if cx.calling_run.is_some() && O::endpoint().effect == Some(Effect::Change) {
            refuse_references(&args)?;
        }
    }
    O::endpoint().decode(parameters, args)
}
