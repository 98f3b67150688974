//! Answers the requests of a program during one run.

use std::collections::BTreeSet;

use http::{HeaderMap, Method};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;
use toolmill_gateway::{Incoming, Responder};
use toolmill_provider::{WireRequest, is_read_of_provider};
use toolmill_secrets::{Redactor, may_hold_credential};
use toolmill_text::{excerpt, method_reads};
use toolmill_tool::{Destination, ForwardError, ProgramRequest};
use toolmill_workspace::RoutePattern;

use super::calls::{OpenCalls, Sender};
use super::routing::{ProviderRoute, Route, Router};
use crate::budgets::check_budgets;
use crate::context::{HookContext, RunContext};
use crate::model::note_outage;

/// How much of its traffic `tm exec` searches for the values of variables.
const MOST_SAMPLED: usize = 1 << 20;

/// The traffic of one run of a program.
pub(super) struct Traffic<'a> {
    pub run: &'a RunContext,
    pub router: Router<'a>,
    pub calls: OpenCalls,
    pub max_turns: u32,
    /// The workspace's secrets, which a server may echo and the program must not see.
    pub withheld: Redactor,
    pub seen: Mutex<Seen>,
}

/// What the traffic has shown so far.
#[derive(Default)]
pub(super) struct Seen {
    /// The `presetConfig` of the trace.
    pub described: Value,
    pub system: String,
    /// The user's messages in the first model call.
    pub first_question: String,
    pub turns: u32,
    pub requests: u32,
    /// The offered tools whose calls can be seen, and the kinds of the others.
    pub tools: BTreeSet<String>,
    pub other_tools: BTreeSet<String>,
    /// Why the last model call got no reply, if it got none, and whether that says nothing of the program.
    pub model_error: Option<(String, bool)>,
    /// The streams that have begun a tool call. Each token is cancelled when its calls are open.
    pub streams: Vec<CancellationToken>,
    /// The addresses, the headers, the model and the prompt that the program has sent.
    pub sample: String,
}

impl Seen {
    pub fn add_sample(&mut self, text: &str) {
        if self.sample.len() < MOST_SAMPLED {
            self.sample.extend([text, "\n"]);
        }
    }
}

/// A request of the program, on its way.
pub(super) struct Asked {
    pub method: Method,
    pub headers: HeaderMap,
    pub body: bytes::Bytes,
    pub responder: Responder,
}

impl<'a> Traffic<'a> {
    pub fn new(run: &'a RunContext, router: Router<'a>, max_turns: u32, described: Value) -> Self {
        // Many programs load the workspace's .env themselves.
        let variables = run.cx.workspace.variables();
        for name in variables.names_in_file() {
            let value = variables.get(name).unwrap_or_default();
            if may_hold_credential(name, &value, &run.fields) {
                run.redactor().add(&value);
            }
        }
        run.tracer.set_agent("", described.clone());
        Self {
            run,
            router,
            calls: OpenCalls::default(),
            max_turns,
            withheld: run.cx.secrets(),
            seen: Mutex::new(Seen {
                described,
                ..Seen::default()
            }),
        }
    }

    /// Answers one request. After an error, the run must not go on.
    pub async fn handle(&self, incoming: Incoming) -> Result<(), String> {
        let Incoming {
            method,
            target,
            headers,
            body,
            responder,
        } = incoming;
        let route = self.router.route(target, &headers)?;
        let asked = Asked {
            method,
            headers,
            body,
            responder,
        };
        let is_post = asked.method == Method::POST;
        match route {
            Route::Provider(route) => match WireRequest::format_at(&route.path).filter(|_| is_post)
            {
                Some(format) => {
                    self.call_model(ProviderRoute { format, ..route }, asked)
                        .await?
                }
                None => {
                    let is_read = is_post && is_read_of_provider(&route.path);
                    self.forward(self.at_provider(route, &asked)?, is_read, asked)
                        .await?;
                }
            },
            Route::Http(destination) => self.forward(destination, false, asked).await?,
        }
        // The program would only wait and try again, or make an answer of the error.
        let doubles = self.run.doubles.as_deref();
        if doubles.is_some_and(|it| it.has_missed()) {
            return Err("The recording has no such request.".to_owned());
        }
        doubles
            .and_then(|it| it.fault().cloned())
            .map_or(Ok(()), Err)
    }

    /// The destination of a request to a provider that asks for no model's turn.
    fn at_provider(&self, route: ProviderRoute, asked: &Asked) -> Result<Destination, String> {
        let run = self.run;
        let ProviderRoute {
            model,
            format,
            path,
        } = route;
        let (mut request, mut timeout) = (None, None);
        if !run.is_replay() {
            check_budgets(run, None).map_err(|error| error.to_string())?;
            let endpoint =
                model.endpoint(&run.cx.workspace, run.user.as_deref(), run.redactor())?;
            if let Some(mut endpoint) = endpoint {
                endpoint.format = format;
                let passed = endpoint.pass_on(
                    asked.method.clone(),
                    &path,
                    asked.headers.clone(),
                    asked.body.clone(),
                );
                request = Some(Box::new(passed.map_err(|error| error.message)?));
                timeout = Some(endpoint.rules().timeout);
            }
        }
        let name = model.provider.name.clone();
        Ok(Destination::Provider {
            name,
            path,
            request,
            timeout,
        })
    }

    async fn forward(
        &self,
        destination: Destination,
        is_known_read: bool,
        asked: Asked,
    ) -> Result<(), String> {
        let run = self.run;
        let streams = self.count_request(&destination, &asked.headers)?;
        // A framework may run a tool while its call is still streaming. A replay has all calls open by then.
        for stream in streams {
            stream.cancelled().await;
        }
        let method = asked.method.as_str();
        let path = destination.path().split('?').next().unwrap_or_default();
        let place = destination.place();
        let reads = &self.router.program.reads;
        let is_read = is_known_read
            || method_reads(method)
            || reads.iter().any(|it| it.matches(method, place, path));
        if matches!(destination, Destination::Url(_)) && path.ends_with("/chat/completions") {
            run.notice(format!(
                "{method} {} is taken for an ordinary request. If it calls a model, add that server under `providers` in tm.yaml.",
                excerpt(path, 200)
            ));
        }
        let sender = self.calls.sender_of(destination.path(), &asked.body);
        let mock = self.mock_for(&sender, method, place, path)?;
        let hook = HookContext {
            run: run.clone(),
            index: sender.index,
            setup: None,
        };
        let request = ProgramRequest {
            method: asked.method,
            destination,
            headers: asked.headers,
            body: asked.body,
            is_read,
            by: sender.by(),
            mock: mock.as_deref(),
            withheld: &self.withheld,
        };
        match hook.pipeline().forward(request).await {
            Ok(response) => asked
                .responder
                .send(response.status, response.headers, response.body),
            Err(ForwardError::Failed(error)) => {
                asked.responder.fail(&self.withheld.redacted(&error))
            }
            Err(ForwardError::Unsent(error)) => {
                if let Some(doubles) = &run.doubles {
                    doubles.note_fault(&error);
                }
                return Err(error);
            }
        }
        Ok(())
    }

    /// Counts a request against its limit, and gives the streams that it must wait for.
    fn count_request(
        &self,
        destination: &Destination,
        headers: &HeaderMap,
    ) -> Result<Vec<CancellationToken>, String> {
        let seen = &mut *self.seen.lock();
        let most = self.run.cx.settings().limits.max_nested_calls;
        seen.requests += 1;
        if seen.requests > most {
            return Err(format!(
                "The program made more than the limit of {most} requests, and was stopped. Make fewer, or raise `limits.max_nested_calls` in tm.yaml."
            ));
        }
        match destination {
            Destination::Url(url) => seen.add_sample(url.as_str()),
            other => seen.add_sample(other.path()),
        }
        let is_usual = |name: &str| name == "user-agent" || name.starts_with("accept");
        let own = headers.iter().filter(|(name, _)| !is_usual(name.as_str()));
        own.flat_map(|(_, it)| it.to_str())
            .for_each(|text| seen.add_sample(text));
        seen.streams.retain(|it| !it.is_cancelled());
        Ok(seen.streams.clone())
    }

    /// The key of the mock for a request: the narrowest pattern that it fits, or else its tool.
    fn mock_for(
        &self,
        sender: &Sender,
        method: &str,
        place: &str,
        path: &str,
    ) -> Result<Option<String>, String> {
        let Some(doubles) = &self.run.doubles else {
            return Ok(None);
        };
        let mut keys = doubles.mock_keys();
        keys.sort_by_cached_key(|key| (key.matches(['*', '{']).count(), key.clone()));
        let fits = |key: &&String| {
            RoutePattern::parse(key).is_some_and(|it| it.matches(method, place, path))
        };
        if let Some(key) = keys.iter().find(fits) {
            return Ok(Some(key.clone()));
        }
        let Some(tool) = sender.tools.iter().find(|tool| keys.contains(tool)) else {
            return Ok(None);
        };
        if sender.tools.len() > 1 {
            let asked = format!("{method} {}", excerpt(path, 200));
            let fault = format!(
                "mocks: the gateway cannot see whether {tool} sent {asked}, since {} ran together. Mock by request instead, as in \"{asked}\".",
                sender.tools.join(" and ")
            );
            doubles.note_fault(&fault);
            return Err(fault);
        }
        Ok(Some(tool.clone()))
    }

    /// Says that the last model call failed, which is the likely reason for whatever the program did then.
    pub fn blame_provider(&self, has_answered: bool) -> Option<String> {
        let (error, is_outage) = self.seen.lock().model_error.take()?;
        let blame = format!("The program's last model call failed. {error}");
        if is_outage {
            note_outage(self.run, &error);
        }
        // An apology for a wrong key could pass a case, and become its recording.
        if let Some(doubles) = self
            .run
            .doubles
            .as_ref()
            .filter(|_| is_outage && has_answered)
        {
            doubles.note_fault(&blame);
        }
        Some(blame)
    }

    /// Completes the trace with what only the whole traffic shows.
    pub fn end(&self, may_have_bypassed: bool) {
        self.calls.end(self.run);
        let seen = &mut *self.seen.lock();
        seen.described["tools"] = json!(seen.tools);
        let fakes = self.run.doubles.iter().flat_map(|it| it.fakes.states());
        let fakes = Vec::from_iter(fakes.map(|it| it.name));
        if !fakes.is_empty() {
            seen.described["fakes"] = fakes.into();
        }
        if may_have_bypassed {
            seen.described["unseenRequests"] = true.into();
        }
        if !seen.other_tools.is_empty() {
            seen.described["otherTools"] = json!(seen.other_tools);
        }
        self.run
            .tracer
            .set_agent(&seen.system, seen.described.clone());
    }
}
