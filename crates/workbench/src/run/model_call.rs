//! One call to a model: budgets before it, the ledger and the trace after it, however it ends.

use serde_json::{Value, json};
use toolmill_provider::{Endpoint, Listener, ModelError, ModelReply, ModelRequest, ToolSpec};
use toolmill_replay::Effect;
use toolmill_secrets::{REFERENCE_HINT, text_has_reference};
use toolmill_store::{Spender, Spent};
use toolmill_text::excerpt;
use toolmill_trace::{Message, StepKind, Usage, estimate_tokens};
use toolmill_workspace::{Price, ProviderKind};

use super::Frame;
use super::coding::Coding;
use super::model_steps::{decode_reply, encode_reply, encode_request};
use super::open_turn::OpenTurn;
use crate::budgets::Reservation;
use crate::models::Model;
use crate::reply::merged;
use crate::{Error, Result};

/// What a budget sets aside for the reply of a preset that has no `max_output_tokens`.
const USUAL_REPLY_TOKENS: u32 = 4096;

pub(super) struct Question<'a> {
    pub system: &'a str,
    pub messages: &'a [Message],
    pub tools: &'a [ToolSpec],
    pub output_schema: Option<&'a Value>,
    pub audience: Audience,
}

impl Question<'_> {
    pub fn estimated_tokens(&self) -> u64 {
        let tools = self.tools.iter().map(|tool| {
            estimate_tokens(&tool.description) + estimate_tokens(&tool.parameters.to_string())
        });
        let texts = self.messages.iter().flat_map(|message| {
            let calls = message
                .tool_calls
                .iter()
                .map(|call| call.arguments.as_str());
            calls.chain([message.content.as_str()])
        });
        texts
            .chain([self.system])
            .map(estimate_tokens)
            .chain(tools)
            .sum()
    }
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
            let mut has_replied = false;
            let reply = self.call_model(&model, question, &mut has_replied).await;
            // An answer's booking shares the commit of its run. Any other is on disk before more happens.
            let is_answer = |it: &Message| it.tool_calls.is_empty();
            let ends_run =
                question.audience == Audience::User && reply.as_ref().is_ok_and(is_answer);
            if !ends_run && !self.seam().is_replay() {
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
                if !has_replied {
                    self.note_outage(&failures);
                }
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

    /// Tells a test that a model gave no reply at all, which says nothing of its quality.
    pub(super) fn note_outage(&self, reason: &str) {
        self.seam()
            .doubles
            .inspect(|doubles| doubles.note_outage(reason));
    }

    /// Fails if the call may not or cannot be made.
    pub(super) fn prepare_call(&self, model: &Model) -> Result<Prepared> {
        let session = &self.session;
        let price = session.price(Some(&model.provider.name), &model.name)?;
        if self.seam().is_replay() {
            return Ok(Prepared {
                endpoint: None,
                price,
            });
        }
        if self
            .seam()
            .doubles
            .is_some_and(|doubles| doubles.forbids_models)
        {
            return Err(Error::Refused(
                "A check for drift calls no model.".to_owned(),
            ));
        }
        let endpoint = session.endpoint(model, self.user.as_deref(), self.tracer.redactor());
        let endpoint = endpoint.map_err(Error::Refused)?;
        let unpriced = price.is_none().then_some(model.name.as_str());
        session.check_budgets(&self.spenders(), unpriced)?;
        Ok(Prepared { endpoint, price })
    }

    /// An agent pays for the agents that it runs, or it could spend through them without limit.
    pub(super) fn spenders(&self) -> Vec<Spender<'_>> {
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
        has_replied: &mut bool,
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
        let refusal = |error: Error| ModelError::new(error.to_string());
        let Prepared {
            endpoint,
            mut price,
        } = self.prepare_call(model).map_err(refusal)?;
        if is_cli {
            // A CLI reports the sum of many calls, which says nothing of any one prompt's length.
            price = price.map(|price| price.at(0));
        }
        let request = ModelRequest {
            model: &model.name,
            system: question.system,
            messages: question.messages,
            tools: question.tools,
            sampling: &model.sampling(question.output_schema.cloned()),
        };
        // A terminal waits for its person, and would keep other calls waiting with it.
        let reservation =
            if self.seam().is_replay() || coding.is_some_and(|coding| coding.settings.is_none()) {
                None
            } else {
                self.reserve(question, request, price.as_ref())
                    .await
                    .map_err(refusal)?
            };
        let mut turn = OpenTurn::new(self, model, price, question);
        turn.reservation = reservation
            .as_ref()
            .map(|reservation| reservation.id.clone());
        let provider = &model.provider.name;
        let call = async {
            match coding {
                Some(coding) => self.call_cli(coding, provider, request, &mut turn).await,
                None => {
                    self.call_api(endpoint.as_ref(), provider, request, &turn)
                        .await
                }
            }
        };
        let reply = match &reservation {
            Some(reservation) => tokio::select! {
                reply = call => reply,
                never = reservation.renew_forever() => match never {},
            },
            None => call.await,
        };
        *has_replied = reply.is_ok();
        turn.close(reply)
    }

    async fn reserve(
        &self,
        question: &Question<'_>,
        request: ModelRequest<'_>,
        price: Option<&Price>,
    ) -> Result<Option<Reservation>> {
        if self.session.workspace.settings().budgets().is_empty() {
            return Ok(None);
        }
        let longest_reply = request
            .sampling
            .max_output_tokens
            .unwrap_or(USUAL_REPLY_TOKENS);
        let usage = Usage::new(question.estimated_tokens(), longest_reply.into());
        let estimate = Spent {
            tokens: usage.total_tokens,
            usd: price.map_or(0.0, |price| price.of(&usage)),
        };
        self.session.reserve(&self.spenders(), estimate).await
    }

    /// With no `endpoint`, it is the embedded model.
    async fn call_api(
        &self,
        endpoint: Option<&Endpoint>,
        provider: &str,
        request: ModelRequest<'_>,
        turn: &OpenTurn<'_>,
    ) -> Result<ModelReply, ModelError> {
        let effect = Effect::new(StepKind::Model, encode_request(provider, request));
        let answer = self.seam().answer(
            effect,
            || self.call_api_live(endpoint, request, turn),
            |response, _| decode_reply(&response),
            |reply, step| step.response = encode_reply(reply),
        );
        answer.await.0
    }

    async fn call_api_live(
        &self,
        endpoint: Option<&Endpoint>,
        mut request: ModelRequest<'_>,
        turn: &OpenTurn<'_>,
    ) -> Result<ModelReply, ModelError> {
        // The hint is in no recording, so that its wording is free to change.
        let hinted;
        if !request.tools.is_empty()
            && request
                .messages
                .iter()
                .any(|message| text_has_reference(&message.content))
        {
            hinted = format!("{}\n\n{REFERENCE_HINT}", request.system);
            request.system = hinted.trim_start();
        }
        let mut reply = match endpoint {
            Some(endpoint) => {
                let secrets = self.tracer.redactor();
                toolmill_provider::complete(endpoint, request, &self.transport, secrets, turn).await
            }
            None => self.call_local(request, turn).await,
        };
        turn.set_reasoning_aside(&mut reply);

        reply
    }

    async fn call_cli(
        &self,
        coding: &Coding,
        provider: &str,
        request: ModelRequest<'_>,
        turn: &mut OpenTurn<'_>,
    ) -> Result<ModelReply, ModelError> {
        let live = || async {
            turn.progress(0);
            let (mut reply, said) = coding.step(request.messages).await;
            turn.set_reasoning_aside(&mut reply);
            (reply, said)
        };
        let (reply, said) = match &coding.settings {
            // A person at a terminal cannot be replayed.
            None => live().await,
            Some(cli) => {
                let key = merged([encode_request(provider, request), json!({"cli": cli})]);
                let answer = self.seam().answer(
                    Effect::new(StepKind::Model, key),
                    live,
                    |response, _| (decode_reply(&response), response["cli"].clone()),
                    |(reply, said), step| {
                        step.response = encode_reply(reply);
                        if !said.is_null() {
                            step.response["cli"] = said.clone();
                        }
                    },
                );
                answer.await.0
            }
        };
        if let Some(name) = said["model"].as_str().filter(|_| request.model == provider) {
            turn.set_model(excerpt(name, 200));
            let of_model = || Some(self.session.price(Some(provider), name).ok()??.at(0));
            turn.price = turn.price.take().or_else(of_model);
        }
        turn.stated_cost = said["cost"].as_f64();
        if let Ok(reply) = &reply {
            turn.is_step = !reply.message.tool_calls.is_empty();
            turn.text(&reply.message.content);
        }
        reply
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
