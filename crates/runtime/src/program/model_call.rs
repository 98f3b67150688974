//! A program's call to a model. It goes on as it was written, and its reply comes back as it was sent.

use bytes::Bytes;
use http::Method;
use http::header::CONTENT_TYPE;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;
use toolmill_gateway::Responder;
use toolmill_provider::{Endpoint, Listener, ReplyTap, WireRequest};
use toolmill_replay::{Answered, Effect, Origin};
use toolmill_tool::{headers_without_secrets, without_secrets};
use toolmill_trace::StepKind;
use toolmill_transport::{Request, StreamingResponse};

use super::calls::name_calls;
use super::model_step::{Passed, decode, encode, encode_wire, replay_wire};
use super::routing::ProviderRoute;
use super::traffic::{Asked, Traffic};
use crate::model::{Audience, OpenTurn, Question, note_outage, prepare_call};

/// Words with which a stream begins a tool call, in any format.
const CALL_MARKS: [&str; 4] = [
    "\"tool_calls\"",
    "function_call",
    "tool_use",
    "functionCall",
];

/// How long a server gets to end a stream after its last event.
const CLOSING_TIME: std::time::Duration = std::time::Duration::from_millis(200);

impl Traffic<'_> {
    pub(super) async fn call_model(
        &self,
        route: ProviderRoute,
        asked: Asked,
    ) -> Result<(), String> {
        let run = self.run;
        let ProviderRoute {
            mut model,
            format,
            mut path,
        } = route;
        let Asked {
            headers,
            mut body,
            responder,
            ..
        } = asked;
        let most = run.cx.settings().limits.response_size;
        let mut wire = WireRequest::parse(format, &path, &body, most)
            .map_err(|reason| format!("The program's model call cannot be read: {reason}."))?;
        if !model.name.is_empty() {
            let changed = wire.with_model(&model.name, &path, &body);
            (path, body) = (changed.0, changed.1.into());
        }
        model.name.clone_from(&wire.model);
        let offered = self.note_request(&wire, &model.provider.name)?;
        let refusal = |error: toolmill_api::Error| {
            note_outage(run, &error.to_string());
            error.to_string()
        };
        let (mut endpoint, price) = prepare_call(run, &model).map_err(refusal)?;
        endpoint.iter_mut().for_each(|it| it.format = format);
        let request = endpoint
            .as_ref()
            .map(|it| it.pass_on(Method::POST, &path, headers, body.clone()));
        let request = request.transpose().map_err(|error| error.message)?;
        // Only an estimate of its tokens reads this.
        let whole = String::from_utf8_lossy(&body);
        let question = Question {
            system: &whole,
            messages: &[],
            tools: &[],
            output_schema: None,
            audience: Audience::Hook(None),
        };
        let reserved = OpenTurn::reserved(run, &model, price, &question);
        let mut turn = reserved.await.map_err(refusal)?;
        let mut effect = Effect::new(
            StepKind::Model,
            wire.into_step_request(&model.provider.name),
        );
        effect.step.by = json!({"program": true});
        let mut responder = Some(responder);
        let live = async |_| match (endpoint.as_ref().zip(request), responder.take()) {
            (Some((endpoint, request)), Some(responder)) => {
                self.pass(endpoint, &request, &turn, responder).await
            }
            _ => decode(Answered::new(
                json!({"error": "The provider has no address."}),
                Origin::Live,
            )),
        };
        let (mut passed, origin) = tokio::select! {
            answered = run.seam().answer(effect, live, decode, encode) => answered,
            never = turn.keep_reserved() => match never {},
        };
        let error = passed.reply.as_ref().err().map(|it| it.message.clone());
        match responder {
            Some(responder) if passed.wire.is_null() => {
                responder.fail(error.as_deref().unwrap_or_default())
            }
            Some(responder) => replay_wire(&passed.wire, responder),
            None => {}
        }
        if let Ok(reply) = &mut passed.reply {
            if reply.usage.total_tokens == 0 {
                turn.note("the provider reported no token counts for this call".to_owned());
            }
            name_calls(&mut reply.message.tool_calls);
        }
        let calls = passed
            .reply
            .as_ref()
            .ok()
            .map(|it| it.message.tool_calls.clone());
        turn.is_booked = origin == Origin::Recording;
        // What a reply that was cut off means is for the program to say.
        let _ = turn.close(passed.reply);
        self.calls.open(run, &calls.unwrap_or_default(), &offered);
        // A request that the provider finds wrong is the program's to deal with.
        let is_rejected = matches!(passed.wire["status"].as_u64(), Some(400 | 413 | 422));
        self.seen.lock().model_error = error.map(|error| (error, !is_rejected));
        Ok(())
    }

    /// Takes from a model call what it shows of the program, and gives the names of the tools that it offers.
    fn note_request(&self, wire: &WireRequest, provider: &str) -> Result<Vec<String>, String> {
        let run = self.run;
        wire.logins()
            .for_each(|part| run.redactor().learn(part, &run.fields));
        self.calls.close(run, wire.tool_results());
        if run.transport.is_dry_run() && wire.has_remote_tools() {
            return Err("The program has the provider call an MCP server, whose writes a dry run cannot hold back. Run it without dry-run; for `tm test`, pass --allow-writes.".to_owned());
        }
        let seen = &mut *self.seen.lock();
        seen.turns += 1;
        if seen.turns > self.max_turns {
            return Err(format!(
                "The program reached its limit of {} model calls, and was stopped. See why in the trace, or raise `max_turns`.",
                self.max_turns
            ));
        }
        if seen.turns == 1 {
            (seen.system, seen.first_question) = (wire.system_prompt(), wire.user_text());
            seen.add_sample(&format!("{}\n{}", wire.model, seen.system));
            seen.described["provider"] = provider.into();
            seen.described["model"] = wire.model.as_str().into();
            run.tracer.set_agent(&seen.system, seen.described.clone());
        }
        let (functions, others) = wire.tool_names();
        let offered = Vec::from_iter(functions.into_iter().map(str::to_owned));
        seen.tools.extend(offered.iter().cloned());
        seen.other_tools
            .extend(others.into_iter().map(str::to_owned));
        Ok(offered)
    }

    /// Sends `request`, and gives the program the response as it comes.
    async fn pass(
        &self,
        endpoint: &Endpoint,
        request: &Request,
        turn: &OpenTurn<'_>,
        responder: Responder,
    ) -> Passed {
        let run = self.run;
        request
            .secrets
            .iter()
            .for_each(|key| self.withheld.add(key));
        let mut tap = ReplyTap::new(endpoint, run.redactor(), turn);
        let (rules, mut notes) = (endpoint.rules(), Vec::new());
        let opened = run
            .transport
            .open(request, &rules, run.redactor(), &mut notes)
            .await;
        notes.into_iter().for_each(|note| turn.note(note));
        let is_stream = |it: &StreamingResponse| {
            let content_type = it
                .headers()
                .get(CONTENT_TYPE)
                .and_then(|it| it.to_str().ok());
            it.status().is_success() && content_type.is_some_and(|it| it.contains("event-stream"))
        };
        let whole = match opened {
            Ok(incoming) if is_stream(&incoming) => {
                turn.progress(0);
                return self.pass_stream(incoming, tap, responder).await;
            }
            Ok(incoming) => incoming.read_to_end().await,
            Err(error) => Err(error),
        };
        let response = match whole {
            Ok(response) => response,
            Err(error) => {
                tap.broke_off(error);
                let reply = tap.finish();
                responder.fail(reply.as_ref().err().map_or("", |it| &it.message));
                return Passed {
                    reply,
                    wire: Value::Null,
                    _stream: None,
                };
            }
        };
        let (status, headers) = (
            response.status,
            &headers_without_secrets(&response.headers, &self.withheld),
        );
        let body = Bytes::from(without_secrets(&response.body, &self.withheld));
        responder.send(status, headers.clone(), body.clone());
        if status.is_success() {
            tap.push(&body);
        } else {
            tap.refused(status, headers, &body);
        }
        Passed {
            reply: tap.finish(),
            wire: encode_wire(status, headers, &body, false),
            _stream: None,
        }
    }

    async fn pass_stream(
        &self,
        mut incoming: StreamingResponse,
        mut tap: ReplyTap<'_>,
        responder: Responder,
    ) -> Passed {
        let (status, headers) = (
            incoming.status(),
            headers_without_secrets(incoming.headers(), &self.withheld),
        );
        let sender = responder.stream(status, headers.clone());
        let (mut body, mut unsent, mut stream) = (Vec::new(), Vec::new(), None);
        let mut send = |lines: Vec<u8>| {
            let lines = without_secrets(&lines, &self.withheld);
            let text = String::from_utf8_lossy(&lines);
            if stream.is_none() && CALL_MARKS.iter().any(|mark| text.contains(mark)) {
                let token = CancellationToken::new();
                let streams = &mut self.seen.lock().streams;
                streams.retain(|it| !it.is_cancelled());
                streams.push(token.clone());
                stream = Some(token.drop_guard());
            }
            body.extend_from_slice(&lines);
            sender.send(lines.into());
        };
        let (mut whole_lines, mut is_broken) = (0, false);
        loop {
            let next = if tap.is_closed() {
                // The last lines wait for the end, or the program's next call might come before this
                // one's tool calls are open.
                let late = tokio::time::timeout(CLOSING_TIME, incoming.chunk()).await;
                Ok(late.ok().and_then(Result::ok).flatten())
            } else {
                let mut next = std::pin::pin!(incoming.chunk());
                tokio::select! {
                    biased;
                    next = &mut next => next,
                    // What has arrived together goes on in one write. It is whole lines, so that no secret is split.
                    () = tokio::task::yield_now(), if whole_lines > 0 => {
                        send(unsent.drain(..std::mem::take(&mut whole_lines)).collect());
                        next.await
                    }
                }
            };
            match next {
                Ok(Some(chunk)) => {
                    tap.push(&chunk);
                    if let Some(at) = chunk.iter().rposition(|it| *it == b'\n') {
                        whole_lines = unsent.len() + at + 1;
                    }
                    unsent.extend_from_slice(&chunk);
                }
                Ok(None) => break,
                Err(error) => {
                    tap.broke_off(error);
                    is_broken = true;
                    break;
                }
            }
        }
        if !unsent.is_empty() {
            send(unsent);
        }
        let mut wire = encode_wire(status, &headers, &body, true);
        if is_broken {
            sender.break_off();
            wire = Value::Null;
        }
        Passed {
            reply: tap.finish(),
            wire,
            _stream: stream,
        }
    }
}
