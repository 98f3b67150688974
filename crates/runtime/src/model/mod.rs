//! One call to a model: budgets before it, the ledger and the trace after it, however it ends.

mod backends;
mod files;
mod open_turn;
mod question;
mod steps;

use serde_json::{Value, json};
use toolmill_api::{Error, Result, TOOL_PREFIX};
use toolmill_provider::{Endpoint, ModelError, ModelRequest};
use toolmill_replay::{Answered, Effect, Origin, Work};
use toolmill_secrets::{REFERENCE_HINT, text_has_reference};
use toolmill_trace::{Message, Step, StepKind};
use toolmill_workspace::{Price, ProviderKind};

use crate::budgets::check_budgets;
use crate::context::RunContext;
use crate::presets::ResolvedModel;
use backends::EmbeddedModel;
use steps::WHOLE_MESSAGE;

pub(crate) use backends::{Completing, Completion, Model};
pub(crate) use files::check_files;
pub(crate) use open_turn::OpenTurn;
pub(crate) use question::{Audience, Question};
pub use steps::encode_messages;
pub(crate) use steps::{decode_reply, encode_reply, encode_request};

/// Why neither a model nor its fallbacks gave a turn.
pub(crate) struct Unanswered {
    message: String,
    /// Whether the last of them said that the conversation is too long for it.
    pub is_overflow: bool,
    /// Whether it gave no reply at all, not even a refusal.
    is_outage: bool,
}

impl Unanswered {
    /// Its message, once it is final.
    pub fn noted(self, run: &RunContext) -> String {
        if self.is_outage {
            note_outage(run, &self.message);
        }
        self.message
    }
}

/// The reply of `model`, or of its fallbacks if it is out of service. `cli` is the coding CLI
/// that the run has started, if `model` is one.
pub(crate) async fn ask_model(
    run: &RunContext,
    model: &ResolvedModel,
    question: &Question<'_>,
    cli: Option<&dyn Model>,
) -> Result<Message, String> {
    let reply = try_model(run, model, question, cli).await;
    reply.map_err(|failure| failure.noted(run))
}

/// As [`ask_model`], for a caller that may get over the failure.
pub(crate) async fn try_model(
    run: &RunContext,
    model: &ResolvedModel,
    question: &Question<'_>,
    cli: Option<&dyn Model>,
) -> Result<Message, Unanswered> {
    let cx = &run.cx;
    let mut model = model.clone();
    let _busy = run.root.activity.begin(Work::Computation);
    let mut tried = Vec::new();
    let mut failures = String::new();
    loop {
        model = model.keeping_recorded(run.seam());
        let mut has_replied = false;
        let reply = call_model(run, &model, question, cli, &mut has_replied).await;
        // An answer's booking shares the commit of its run. Any other is on disk before more happens.
        let is_answer = |message: &Message| message.tool_calls.is_empty();
        let ends_run = question.audience == Audience::User && reply.as_ref().is_ok_and(is_answer);
        if !ends_run && !run.is_replay() {
            cx.runtime.storage.queue.flush_all().await;
        }
        let error = match reply {
            Ok(message) => return Ok(message),
            Err(error) => error,
        };
        failures.push_str(&error.message);
        tried.extend(model.preset_key);
        let fallback = model.preset.fallback;
        let Some(next) = fallback.filter(|key| error.transient && !tried.contains(key)) else {
            return Err(Unanswered {
                message: failures,
                is_overflow: error.is_overflow,
                is_outage: !has_replied,
            });
        };
        run.notice(format!(
            "{} Falling back to the preset '{next}'.",
            error.message
        ));
        failures.push_str(&format!(" The fallback '{next}' failed too: "));
        let resolved = cx.lookup(|store| cx.model_of_preset(store, &next));
        model = resolved.map_err(|error| Unanswered {
            message: format!("{failures}{error}"),
            is_overflow: false,
            is_outage: false,
        })?;
    }
}

/// Asks `model` one question, with no history and no tools.
pub(crate) async fn ask_once(
    run: &RunContext,
    model: &ResolvedModel,
    system: &str,
    mut message: Message,
    audience: Audience,
) -> Result<String, String> {
    run.redactor().text(&mut message.content);
    let question = Question {
        system,
        messages: &[message],
        tools: &[],
        output_schema: None,
        audience,
    };
    Ok(ask_model(run, model, &question, None).await?.content)
}

/// Tells a test that a model gave no reply at all, which says nothing of its quality.
pub(crate) fn note_outage(run: &RunContext, reason: &str) {
    if let Some(doubles) = &run.doubles {
        doubles.note_outage(reason);
    }
}

/// The address and the price of a call, unless it may not or cannot be made. The embedded model and a
/// replay have no address.
pub(crate) fn prepare_call(
    run: &RunContext,
    model: &ResolvedModel,
) -> Result<(Option<Endpoint>, Option<Price>)> {
    let cx = &run.cx;
    let price = cx.price(Some(&model.provider.name), &model.name)?;
    if run.is_replay() {
        return Ok((None, price));
    }
    let doubles = run.doubles.as_ref();
    if doubles.is_some_and(|doubles| doubles.forbids_models) {
        return Err(Error::refused("A check for drift calls no model."));
    }
    let endpoint = model.endpoint(&cx.workspace, run.user.as_deref(), run.redactor());
    let endpoint = endpoint.map_err(Error::Refused)?;
    check_budgets(run, price.is_none().then_some(model.name.as_str()))?;
    Ok((endpoint, price))
}

/// Makes one call within the budgets. `has_replied` is set if the model replied, even with a
/// refusal.
async fn call_model(
    run: &RunContext,
    model: &ResolvedModel,
    question: &Question<'_>,
    cli: Option<&dyn Model>,
    has_replied: &mut bool,
) -> Result<Message, ModelError> {
    let is_cli = model.provider.kind == ProviderKind::Cli;
    let cli = cli.filter(|_| is_cli);
    if is_cli && cli.is_none() {
        return Err(ModelError::new(format!(
            "The provider '{}' is a coding CLI, which answers only for an agent of its own. Give a hook, a judge or a fallback a preset on a model API.",
            model.provider.name
        )));
    }
    let refusal = |error: Error| ModelError::new(error.to_string());
    let (endpoint, price) = prepare_call(run, model).map_err(refusal)?;
    // A CLI reports the sum of many calls, which says nothing of any one prompt's length.
    let price = price.map(|price| if is_cli { price.at(0) } else { price });
    let messages = files::fitted(model, question.messages).map_err(ModelError::new)?;
    let request = ModelRequest {
        model: &model.name,
        system: question.system,
        messages: &messages,
        tools: question.tools,
        sampling: &model.sampling(question.output_schema.cloned()),
    };
    let backend: &dyn Model = match (cli, &endpoint) {
        (Some(cli), _) => cli,
        (None, Some(endpoint)) => endpoint,
        (None, None) => &EmbeddedModel,
    };
    let mut turn = if backend.is_interactive() {
        OpenTurn::new(run, model, price, question)
    } else {
        let reserved = OpenTurn::reserved(run, model, price, question);
        reserved.await.map_err(refusal)?
    };
    let (completion, origin) = tokio::select! {
        answered = complete(backend, &model.provider.name, request, &turn) => answered,
        never = turn.keep_reserved() => match never {},
    };
    turn.is_booked = matches!(origin, Origin::Journal | Origin::Recording);
    if origin == Origin::Journal {
        turn.note_is_from_journal();
    }
    backend.annotate(&mut turn, &completion);
    *has_replied = completion.reply.is_ok();
    turn.close(completion.reply)
}

/// The completion of `request`, from the recording or from `backend`.
async fn complete(
    backend: &dyn Model,
    provider: &str,
    request: ModelRequest<'_>,
    turn: &OpenTurn<'_>,
) -> (Completion, Origin) {
    let live = || async {
        // The hint is in no recording, so that its wording is free to change.
        let mut messages = request.messages.iter();
        let has_reference = messages.any(|message| text_has_reference(&message.content));
        let hinted = (has_reference && !request.tools.is_empty())
            .then(|| format!("{}\n\n{REFERENCE_HINT}", request.system));
        let system = hinted.as_deref().map_or(request.system, str::trim_start);
        let request = ModelRequest { system, ..request };
        let mut completion = backend.complete(request, turn).await;
        turn.set_reasoning_aside(&mut completion.reply);
        completion
    };
    let request_from = |first: usize| {
        let messages = request.messages.get(first..).unwrap_or_default();
        let asked = backend.recorded_request(
            provider,
            ModelRequest {
                messages,
                ..request
            },
        )?;
        Some(with_recorded_operations(turn.run, asked))
    };
    let decode = |Answered { response, .. }| Completion {
        reply: decode_reply(&response),
        cli: response["cli"].clone(),
    };
    let seam = turn.run.seam();
    let is_own_chat = turn.run.parent.is_none() && turn.is_of_conversation();
    let quick = is_own_chat.then(|| seam.next_turn(request.messages, request_from));
    if let Some(response) = quick.flatten() {
        return (
            decode(Answered::new(response, Origin::Recording)),
            Origin::Recording,
        );
    }
    // A recording is matched on the whole conversation.
    let omits = turn.is_of_conversation() && !seam.is_replay() && !seam.is_refresh();
    let omitted = omits.then(|| turn.run.tracer.omitted_messages());
    let (omitted, first_sent) = omitted.unwrap_or_default();
    let Some(recorded) = request_from(first_sent) else {
        return (live().await, Origin::Live);
    };
    let encode = |completion: &Completion, step: &mut Step| {
        step.response = encode_reply(&completion.reply);
        // A provider wants its ids and its signed reasoning back, also from a resumed run.
        if let Ok(reply) = &completion.reply
            && (!reply.message.tool_calls.is_empty() || reply.message.native.is_some())
        {
            step.meta
                .extra
                .insert(WHOLE_MESSAGE.to_owned(), json!(reply.message));
        }
        if !completion.cli.is_null() {
            step.response["cli"] = completion.cli.clone();
        }
    };
    let mut effect = Effect::new(StepKind::Model, recorded);
    effect.step.meta.omitted_messages = omitted;
    seam.answer(effect, |_| live(), decode, encode).await
}

/// `request` with each operation among its tools as the recording has it. Its definition is tm's own, and
/// a newer tm must not outdate a recording.
fn with_recorded_operations(run: &RunContext, mut request: Value) -> Value {
    let tools = request.get_mut("tools").and_then(Value::as_array_mut);
    for tool in tools.into_iter().flatten() {
        let operation = tool["name"]
            .as_str()
            .filter(|name| name.starts_with(TOOL_PREFIX));
        if let Some(as_recorded) = operation.and_then(|name| run.recorded_tool(name)) {
            *tool = as_recorded;
        }
    }
    request
}
