//! One call to a model: budgets before it, the ledger and the trace after it, however it ends.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use serde_json::{Value, json};
use toolmill_provider::{Endpoint, Listener, ModelError, ModelReply, ModelRequest, ToolSpec};
use toolmill_store::{Booking, Durability, Spender, Spent};
use toolmill_trace::{
    Clip, Event, Message, Stop, Track, Turn, Usage, elapsed_ms, estimate_tokens, excerpt,
};
use toolmill_workspace::{Price, ProviderKind};

use super::Frame;
use super::coding::Coding;
use super::taping::{played_reply, taped_reply, taped_request};
use crate::models::Model;
use crate::reply::merged;
use crate::{Error, Result};

pub(super) struct Question<'a> {
    pub system: &'a str,
    pub messages: &'a [Message],
    pub tools: &'a [ToolSpec],
    pub output_schema: Option<&'a Value>,
    pub audience: Audience,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Audience {
    /// The text is shown as it comes, unless it must first be checked against a schema.
    User,
    /// That of this tool call, or the agent's handler.
    Hook(Option<usize>),
}

pub(super) struct Prepared {
    /// `None` for the embedded model, and in a replay.
    endpoint: Option<Endpoint>,
    price: Option<Price>,
}

impl Frame {
    /// The reply of `model`, or of its fallbacks if it is out of service.
    pub(super) async fn ask_model(
        &self,
        model: &Model,
        question: &Question<'_>,
    ) -> Result<Message, String> {
        let session = &self.session;
        let mut model = model.clone();
        let mut tried = Vec::new();
        let mut failures = String::new();
        loop {
            let reply = self.call_model(&model, question).await;
            // An answer's booking shares the commit of its run. Any other is on disk before more happens.
            let is_answer = |it: &Message| it.tool_calls.is_empty();
            let ends_run =
                question.audience == Audience::User && reply.as_ref().is_ok_and(is_answer);
            if !ends_run && !self.tracer.is_replay() {
                session.bench.settle_all().await;
            }
            let error = match reply {
                Ok(message) => return Ok(message),
                Err(error) => error,
            };
            failures.push_str(&error.message);
            tried.extend(model.preset_key);
            let fallback = model.preset.fallback;
            let Some(next) = fallback.filter(|key| error.transient && !tried.contains(key)) else {
                return Err(failures);
            };
            self.notice(format!(
                "{} Falling back to the preset '{next}'.",
                error.message
            ));
            failures.push_str(&format!(" The fallback '{next}' failed too: "));
            model = (session.read(|store| session.model_of_preset(store, &next)))
                .map_err(|error| format!("{failures}{error}"))?;
        }
    }

    /// Fails if the call may not or cannot be made.
    pub(super) fn prepare_call(&self, model: &Model) -> Result<Prepared> {
        let session = &self.session;
        let price = session.price(Some(&model.provider.name), &model.name)?;
        if self.tracer.is_replay() {
            return Ok(Prepared {
                endpoint: None,
                price,
            });
        }
        if self.tracer.rig().is_some_and(|rig| rig.forbids_models) {
            return Err(Error::Refused(
                "A check for drift calls no model.".to_owned(),
            ));
        }
        let endpoint = session.endpoint(model, self.user.as_deref(), self.tracer.redactor());
        let endpoint = endpoint.map_err(Error::Refused)?;
        let unpriced = price.is_none().then_some(model.name.as_str());
        session.check_budgets(&self.spenders(), unpriced)?;
        if !session.workspace.settings().budgets().is_empty() {
            // Calls that cannot be booked would never use a budget up.
            session.write(Durability::Crash, |_| Ok::<_, Error>(()))?;
        }
        Ok(Prepared { endpoint, price })
    }

    /// An agent pays for the agents that it runs, or it could spend through them without limit.
    fn spenders(&self) -> Vec<Spender<'_>> {
        let mut spenders = vec![Spender::Workspace, Spender::User(self.user.as_deref())];
        let own = self.agent.as_ref().map(|agent| &agent.key);
        for key in self.session.caller.agents().iter().chain(own) {
            if !spenders.contains(&Spender::Agent(key)) {
                spenders.push(Spender::Agent(key));
            }
        }
        spenders
    }

    async fn call_model(
        &self,
        model: &Model,
        question: &Question<'_>,
    ) -> Result<Message, ModelError> {
        let is_cli = model.provider.kind == ProviderKind::Cli;
        let coding =
            (self.coding.as_ref()).filter(|_| is_cli && question.audience == Audience::User);
        if is_cli && coding.is_none() {
            return Err(ModelError::new(format!(
                "The provider '{}' is a coding CLI, which answers only for an agent of its own. Give a hook, a judge or a fallback a preset on a model API.",
                model.provider.name
            )));
        }
        let prepared = self.prepare_call(model);
        let Prepared { endpoint, price } =
            prepared.map_err(|it| ModelError::new(it.to_string()))?;
        let request = ModelRequest {
            model: &model.name,
            system: question.system,
            messages: question.messages,
            tools: question.tools,
            sampling: &model.sampling(question.output_schema.cloned()),
        };
        let turn = OpenTurn::new(self, model, price, question);
        if let Some(coding) = coding {
            return self
                .call_cli(coding, &model.provider.name, request, turn)
                .await;
        }
        let key = taped_request(&model.provider.name, request);
        let reply = match (self.tracer.play(Track::Model, &key), &endpoint) {
            (Some(played), _) => played
                .map_err(ModelError::new)
                .and_then(|it| played_reply(&it)),
            (None, Some(endpoint)) => {
                let secrets = self.tracer.redactor();
                toolmill_provider::complete(endpoint, request, &self.transport, secrets, &turn)
                    .await
            }
            (None, None) => self.call_local(request, &turn).await,
        };
        if !self.tracer.is_replay() {
            (self.tracer).tape([Clip::new(Track::Model, key, taped_reply(&reply))]);
        }
        turn.close(reply)
    }

    async fn call_cli(
        &self,
        coding: &Coding,
        provider: &str,
        request: ModelRequest<'_>,
        mut turn: OpenTurn<'_>,
    ) -> Result<Message, ModelError> {
        let key = (coding.settings.clone())
            .map(|cli| merged([taped_request(provider, request), json!({"cli": cli})]));
        let (reply, said) = match key
            .as_ref()
            .and_then(|key| self.tracer.play(Track::Model, key))
        {
            Some(Ok(played)) => (played_reply(&played), played["cli"].clone()),
            Some(Err(miss)) => (Err(ModelError::new(miss)), Value::Null),
            None => coding.step(request.messages).await,
        };
        if let Some(key) = key.filter(|_| !self.tracer.is_replay()) {
            let mut taped = taped_reply(&reply);
            if !said.is_null() {
                taped["cli"] = said.clone();
            }
            self.tracer.tape([Clip::new(Track::Model, key, taped)]);
        }
        if let Some(name) = said["model"].as_str().filter(|_| request.model == provider) {
            turn.progress().turn.model = excerpt(name, 200);
            turn.price = turn
                .price
                .or(self.session.price(Some(provider), name).ok().flatten());
        }
        turn.stated_cost = said["cost"].as_f64();
        if let Ok(reply) = &reply {
            turn.is_step = !reply.message.tool_calls.is_empty();
            turn.text(&reply.message.content);
        }
        turn.close(reply)
    }

    #[cfg(feature = "local-model")]
    async fn call_local(
        &self,
        request: ModelRequest<'_>,
        turn: &OpenTurn<'_>,
    ) -> Result<ModelReply, ModelError> {
        let (local, root) = (&self.session.bench.local, self.session.workspace.home());
        let on_text = |text: &str| turn.text(text);
        (local.complete(request, root, &self.transport, &self.tracer, &on_text)).await
    }

    #[cfg(not(feature = "local-model"))]
    async fn call_local(
        &self,
        _: ModelRequest<'_>,
        _: &OpenTurn<'_>,
    ) -> Result<ModelReply, ModelError> {
        Err(ModelError::new(
            "This tm was built without the embedded model. Name another provider in `presets.default` of tm.yaml, or build with the feature `local-model`.",
        ))
    }
}

/// A call under way. It is booked and traced when dropped, so a cancelled one is too.
struct OpenTurn<'a> {
    frame: &'a Frame,
    price: Option<Price>,
    question: &'a Question<'a>,
    is_shown: bool,
    /// A CLI's call of a tool. Its tokens are reported with its answer, so it books nothing.
    is_step: bool,
    /// What a CLI says that it cost, which holds if the model has no price.
    stated_cost: Option<f64>,
    started: Instant,
    progress: Mutex<Progress>,
}

struct Progress {
    turn: Turn,
    /// Text that is held back because it may be the start of a secret.
    unshown: String,
}

impl<'a> OpenTurn<'a> {
    fn new(
        frame: &'a Frame,
        model: &Model,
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
            turn.question = question.messages.last().map(|it| it.content.clone());
        }
        Self {
            frame,
            price,
            question,
            is_shown: question.audience == Audience::User && question.output_schema.is_none(),
            is_step: false,
            stated_cost: None,
            started: Instant::now(),
            progress: Mutex::new(Progress {
                turn,
                unshown: String::new(),
            }),
        }
    }

    fn progress(&self) -> MutexGuard<'_, Progress> {
        self.progress.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn close(self, reply: Result<ModelReply, ModelError>) -> Result<Message, ModelError> {
        let turn = &mut self.progress().turn;
        let outcome = match reply {
            Ok(reply) => {
                (turn.usage, turn.stop) = (reply.usage, Some(reply.stop));
                turn.text.clone_from(&reply.message.content);
                turn.tool_calls.clone_from(&reply.message.tool_calls);
                let said = self.frame.tracer.redactor().redacted(&turn.text);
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

    /// Or a server that reports no tokens would never use a budget up.
    fn estimate(&self, turn: &Turn) -> Usage {
        let question = self.question;
        let tools = question.tools.iter().map(|it| {
            estimate_tokens(&it.description) + estimate_tokens(&it.parameters.to_string())
        });
        let texts = question
            .messages
            .iter()
            .map(|it| it.content.as_str())
            .chain([question.system]);
        let written = turn
            .tool_calls
            .iter()
            .map(|call| call.arguments.as_str())
            .chain([turn.text.as_str()]);
        Usage::new(
            texts.map(estimate_tokens).chain(tools).sum(),
            written.map(estimate_tokens).sum(),
        )
    }

    fn book(&self, turn: &Turn, is_unreported: bool) {
        let frame = self.frame;
        let counted = if is_unreported {
            self.estimate(turn)
        } else {
            turn.usage
        };
        let counted = Spent {
            tokens: counted.total_tokens,
            usd: (self.price.map(|price| price.of(&counted)).or(turn.cost)).unwrap_or(0.0),
        };
        let (payer, price) = (frame.clone(), self.price);
        let (provider, model) = (turn.provider.clone(), turn.model.clone());
        let (usage, cost, bench) = (turn.usage, turn.cost, &frame.session.bench);
        let ticket = bench.keep(
            "A model call was not booked.",
            &frame.losses,
            move |store| {
                store.book(&Booking {
                    run_id: &payer.run_id,
                    root_id: &payer.root_id,
                    user: payer.user.as_deref(),
                    agent: payer.agent.as_ref().map(|agent| agent.key.as_str()),
                    provider: &provider,
                    model: &model,
                    usage,
                    cost,
                    price: price.map(|price| json!(price)),
                    spenders: &payer.spenders(),
                    counted,
                })
            },
        );
        // The next check of a budget, in any process, must see it.
        match frame.session.workspace.settings().budgets() {
            [] => bench.settle_soon(),
            _ => bench.settle_now(ticket),
        }
    }
}

/// Why a turn that ended with `stop` is no answer.
fn unfinished(stop: Stop, said: &str) -> Option<String> {
    let (what, advice) = match stop {
        Stop::Complete => return None,
        Stop::Length => (
            "The answer was cut off at the model's length limit",
            "Raise the preset's `max_output_tokens`, or ask for less.",
        ),
        Stop::Refusal => (
            "The model refused to answer",
            "Change the request or the prompt.",
        ),
        Stop::Safety => (
            "The provider's safety filter stopped the answer",
            "Change the request or the prompt.",
        ),
    };
    Some(match excerpt(said, 300) {
        said if said.is_empty() => format!("{what}. {advice}"),
        said => format!("{what}: \"{said}\". {advice}"),
    })
}

impl Listener for OpenTurn<'_> {
    fn text(&self, delta: &str) {
        let Progress { turn, unshown } = &mut *self.progress();
        turn.text.push_str(delta);
        if !self.is_shown {
            return;
        }
        unshown.push_str(delta);
        let tracer = &self.frame.tracer;
        let settled = tracer.redactor().settled_length(unshown);
        if settled > 0 {
            tracer.emit(Event::Text(unshown.drain(..settled).collect()));
        }
    }

    fn note(&self, note: String) {
        self.frame.notice(note.clone());
        self.progress().turn.notes.push(note);
    }

    fn usage(&self, so_far: Usage) {
        self.progress().turn.usage = so_far;
    }
}

impl Drop for OpenTurn<'_> {
    fn drop(&mut self) {
        let Progress { turn, unshown } = &mut *self.progress();
        if !unshown.is_empty() {
            self.frame.tracer.emit(Event::Text(std::mem::take(unshown)));
        }
        let mut turn = std::mem::take(turn);
        let has_written = turn.stop.is_some() || !turn.text.is_empty();
        let is_unreported = has_written && !self.is_step && turn.usage.total_tokens == 0;
        if is_unreported && turn.stop.is_none() {
            let note = "the call ended before its tokens were reported, so they are not counted";
            self.frame.notice(note.to_owned());
            turn.notes.push(note.to_owned());
        }
        turn.cost = self
            .price
            .filter(|_| !is_unreported)
            .map(|price| price.of(&turn.usage))
            .or(self.stated_cost)
            .or(self.is_step.then_some(0.0));
        turn.duration_ms = elapsed_ms(self.started);
        if !self.frame.tracer.is_replay() && !self.is_step {
            self.book(&turn, is_unreported);
        }
        self.frame.tracer.emit(Event::TurnFinished(turn));
    }
}
