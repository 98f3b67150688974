//! A model call under way: what is shown of it, and what is booked however it ends.

use std::convert::Infallible;
use std::time::Instant;

use parking_lot::Mutex;
use serde_json::json;
use toolmill_api::Result;
use toolmill_provider::{Listener, ModelError, ModelReply};
use toolmill_store::{LedgerEntry, Spent};
use toolmill_text::{elapsed_ms, excerpt};
use toolmill_trace::{
    AnswerFilter, Event, Message, Stop, Turn, Usage, estimate_tokens, split_reasoning,
};
use toolmill_workspace::Price;

use super::question::{Audience, Question};
use crate::budgets::{renew_forever, reserve};
use crate::context::RunContext;
use crate::presets::ResolvedModel;
use crate::storage::Needs;

/// The tokens that a budget sets aside for the reply of a preset with no `max_output_tokens`.
const USUAL_REPLY_TOKENS: u32 = 4096;

/// A call under way. It is booked and traced when dropped, so a cancelled one is too.
pub(crate) struct OpenTurn<'a> {
    pub run: &'a RunContext,
    pub price: Option<Price>,
    /// The id of what was set aside for it in the budgets.
    reservation: Option<String>,
    question: &'a Question<'a>,
    is_shown: bool,
    /// Whether it is a CLI's call of a tool. That books nothing, since tokens come with the answer.
    pub is_step: bool,
    /// Whether it was booked before the run was interrupted.
    pub is_booked: bool,
    /// What a CLI says that it cost, which holds if the model has no price.
    pub stated_cost: Option<f64>,
    started: Instant,
    progress: Mutex<Progress>,
}

/// The part of a call that changes as the model streams.
#[derive(Default)]
struct Progress {
    turn: Turn,
    /// Text that is held back because it may be the start of a secret.
    unshown: String,
    answer_filter: AnswerFilter,
    /// Roughly how many tokens the model has sent. `None` until the provider is known to be at work.
    streamed: Option<u64>,
    is_closed: bool,
}

impl<'a> OpenTurn<'a> {
    /// Opens a call once the budgets have room for it. Poll [`Self::keep_reserved`] while it lasts.
    pub async fn reserved(
        run: &'a RunContext,
        model: &ResolvedModel,
        price: Option<Price>,
        question: &'a Question<'a>,
    ) -> Result<Self> {
        let estimate = || {
            let longest_reply = model.preset.max_output_tokens.unwrap_or(USUAL_REPLY_TOKENS);
            let usage = Usage::new(question.estimated_tokens(), longest_reply.into());
            Spent {
                tokens: usage.total_tokens,
                usd: price.as_ref().map_or(0.0, |price| price.of(&usage)),
            }
        };
        let reservation = if run.is_replay() {
            None
        } else {
            reserve(run, estimate).await?
        };
        let mut turn = Self::new(run, model, price, question);
        turn.reservation = reservation;
        Ok(turn)
    }

    /// Keeps its reservation from lapsing for as long as this is polled.
    pub async fn keep_reserved(&self) -> Infallible {
        renew_forever(self.run.storage(), self.reservation.as_deref()).await
    }

    /// Says why the call took no time.
    pub fn note_is_from_journal(&self) {
        let note = "from the journal: it was answered before the run was continued";
        self.progress.lock().turn.notes.push(note.to_owned());
    }

    pub fn new(
        run: &'a RunContext,
        model: &ResolvedModel,
        price: Option<Price>,
        question: &'a Question<'a>,
    ) -> Self {
        let mut turn = Turn {
            provider: model.provider.name.clone(),
            model: model.name.clone(),
            error: Some("The call was cancelled.".to_owned()),
            ..Turn::default()
        };
        if let Audience::Hook(call) = question.audience {
            turn.asked_by = call;
        }
        if question.audience != Audience::User {
            turn.is_summary = question.audience == Audience::Summary;
            turn.question = question
                .messages
                .last()
                .map(|message| message.content.clone());
        }
        Self {
            run,
            price,
            reservation: None,
            question,
            is_shown: question.audience == Audience::User && question.output_schema.is_none(),
            is_step: false,
            is_booked: false,
            stated_cost: None,
            started: Instant::now(),
            progress: Mutex::new(Progress {
                turn,
                ..Progress::default()
            }),
        }
    }

    /// Whether it is a turn of the conversation, and not a hook's question.
    pub fn is_of_conversation(&self) -> bool {
        self.question.audience == Audience::User
    }

    /// Takes the name and the price of the model that a CLI says it used, unless the agent names one.
    pub fn learn_model(&mut self, name: &str) {
        let turn = &mut self.progress.lock().turn;
        if turn.model != turn.provider {
            return;
        }
        turn.model = excerpt(name, 200);
        let of_model = || Some(self.run.cx.price(Some(&turn.provider), name).ok()??.at(0));
        self.price = self.price.take().or_else(of_model);
    }

    /// Moves reasoning that the model wrote into its text out of the reply, and into the trace.
    pub fn set_reasoning_aside(&self, reply: &mut Result<ModelReply, ModelError>) {
        let Ok(ModelReply { message, .. }) = reply else {
            return;
        };
        let (reasoning, answer) = split_reasoning(&message.content);
        self.progress.lock().turn.reasoning = reasoning.to_owned();
        message.content = answer.to_owned();
    }

    /// Ends the call with its reply. One that was cut off or refused becomes an error.
    pub fn close(self, reply: Result<ModelReply, ModelError>) -> Result<Message, ModelError> {
        let mut progress = self.progress.lock();
        progress.is_closed = true;
        let turn = &mut progress.turn;
        let outcome = match reply {
            Ok(reply) => {
                turn.usage = reply.usage;
                turn.stop = Some(reply.stop);
                turn.text.clone_from(&reply.message.content);
                turn.tool_calls.clone_from(&reply.message.tool_calls);
                self.run.redactor().learn_vendor_keys(&turn.text);
                let said = self.run.redactor().redacted(&turn.text);
                match unfinished(reply.stop, &said) {
                    Some(reason) => Err(ModelError::new(reason)),
                    None => Ok(reply.message),
                }
            }
            Err(error) => {
                turn.usage = error.usage;
                Err(error)
            }
        };
        turn.error = outcome.as_ref().err().map(|error| error.message.clone());
        outcome
    }

    /// The reported tokens, with an estimate for those that the provider did not get to report.
    /// Otherwise such calls would never use a budget up.
    fn estimate(&self, turn: &Turn, streamed: u64) -> Usage {
        let calls = turn.tool_calls.iter().map(|call| &call.arguments);
        let texts = calls.chain([&turn.text, &turn.reasoning]);
        let written = texts.map(|text| estimate_tokens(text));
        let prompt = match turn.usage.prompt_tokens {
            0 => self.question.estimated_tokens(),
            reported => reported,
        };
        let reported = turn.usage.completion_tokens;
        let completion = reported.max(streamed).max(written.sum());
        Usage {
            cached_tokens: turn.usage.cached_tokens,
            cache_write_tokens: turn.usage.cache_write_tokens,
            ..Usage::new(prompt, completion)
        }
    }

    /// Queues the ledger entry of the call. `counted` is what budgets count.
    fn book(&self, turn: &Turn, counted: Usage) {
        let run = self.run;
        let price = self.price.as_ref();
        let price = price.map(|price| price.at(counted.prompt_tokens));
        let usd = price.as_ref().map(|price| price.of(&counted)).or(turn.cost);
        let counted = Spent {
            tokens: counted.total_tokens,
            usd: usd.unwrap_or(0.0),
        };
        let payer = run.clone();
        let reservation = self.reservation.clone();
        let provider = turn.provider.clone();
        let model = turn.model.clone();
        let Turn { usage, cost, .. } = *turn;
        let queue = &run.storage().queue;
        let errors = &run.root.write_errors;
        let ticket = queue.enqueue(
            "A model call was not booked.",
            errors,
            Needs::default(),
            move |store| {
                store.book(&LedgerEntry {
                    run_id: &payer.run_id,
                    root_id: &payer.root.id,
                    user: payer.user.as_deref(),
                    agent: payer.agent.as_ref().map(|agent| agent.key.as_str()),
                    provider: &provider,
                    model: &model,
                    usage,
                    cost,
                    price: price.as_ref().map(|price| json!(price)),
                    spenders: &payer.spenders(),
                    counted,
                    reservation: reservation.as_deref(),
                })
            },
        );
        // The next check of a budget, in any process, must see it.
        match run.cx.settings().budgets.as_slice() {
            [] => queue.flush_soon(),
            _ => queue.flush_now(ticket),
        }
    }
}

/// Why a turn that ended with `stop` is no answer.
fn unfinished(stop: Stop, said: &str) -> Option<String> {
    let rephrase = "Change the request or the prompt.";
    let (what, advice) = match stop {
        Stop::Complete => return None,
        Stop::Length => (
            "The answer was cut off at the model's length limit",
            "Raise the preset's `max_output_tokens`, or ask for less.",
        ),
        Stop::Refusal => ("The model refused to answer", rephrase),
        Stop::Safety => ("The provider's safety filter stopped the answer", rephrase),
    };
    Some(match excerpt(said, 300) {
        said if said.is_empty() => format!("{what}. {advice}"),
        said => format!("{what}: \"{said}\". {advice}"),
    })
}

impl Listener for OpenTurn<'_> {
    fn text(&self, delta: &str) {
        let progress = &mut *self.progress.lock();
        progress.turn.text.push_str(delta);
        if !self.is_shown {
            return;
        }
        let unshown = &mut progress.unshown;
        unshown.push_str(&progress.answer_filter.push(delta));
        let tracer = &self.run.tracer;
        let settled = tracer.redactor().settled_length(unshown);
        if settled > 0 {
            tracer.emit(Event::Text(unshown.drain(..settled).collect()));
        }
    }

    fn note(&self, note: String) {
        self.run.notice(note.clone());
        self.progress.lock().turn.notes.push(note);
    }

    fn usage(&self, so_far: Usage) {
        self.progress.lock().turn.usage = so_far;
    }

    fn progress(&self, tokens: u64) {
        *self.progress.lock().streamed.get_or_insert(0) += tokens;
    }
}

impl Drop for OpenTurn<'_> {
    fn drop(&mut self) {
        let run = self.run;
        let state = &mut *self.progress.lock();
        let unshown = std::mem::take(&mut state.unshown) + &state.answer_filter.finish();
        if !unshown.is_empty() {
            run.tracer.emit(Event::Text(unshown));
        }
        let mut turn = std::mem::take(&mut state.turn);
        // A call that was cancelled, or that broke off, may still be charged for.
        let is_cut_short = turn.stop.is_none()
            && (!state.is_closed || state.streamed.is_some() || !turn.text.is_empty());
        if turn.stop.is_none() {
            let (reasoning, answer) = split_reasoning(&turn.text);
            (turn.reasoning, turn.text) = (reasoning.to_owned(), answer.to_owned());
        }
        let is_unreported =
            (is_cut_short || turn.stop.is_some()) && !self.is_step && turn.usage.total_tokens == 0;
        if is_unreported && is_cut_short {
            let note =
                "the call ended before its tokens were reported, so budgets count an estimate";
            turn.notes.push(note.to_owned());
            if !turn.text.is_empty() {
                run.notice(note.to_owned());
            }
        }
        // A call that was cut short costs what its reported tokens do, even if that is nothing.
        let is_priced = !is_unreported || is_cut_short;
        let price = self.price.as_ref().filter(|_| is_priced);
        let cost = price.map(|price| price.of(&turn.usage));
        turn.cost = cost.or(self.stated_cost).or(self.is_step.then_some(0.0));
        turn.duration_ms = elapsed_ms(self.started);
        if self.is_step || self.is_booked {
            if let Some(id) = &self.reservation {
                // If this fails, the reservation lapses.
                let if_lost = "A reservation in a budget was not released.";
                run.storage()
                    .write_or_log(if_lost, |store| store.end_reservation(id));
            }
        } else if !run.is_replay() {
            let counted = if is_unreported || is_cut_short {
                self.estimate(&turn, state.streamed.unwrap_or(0))
            } else {
                turn.usage
            };
            self.book(&turn, counted);
        }
        run.tracer.emit(Event::TurnFinished(turn));
    }
}
