//! One request of a tool, over HTTP or to an MCP server, from the seam into the trace.

use std::time::Instant;

use serde_json::{Map, Value, json};
use toolmill_payload::Payload;
use toolmill_replay::{Answered, Effect, Origin};
use toolmill_secrets::REDACTED;
use toolmill_text::elapsed_ms;
use toolmill_trace::{Event, Exchange, HELD_BACK, Remark, ShownResponse, Step, dry_run_stub};
use toolmill_workspace::Stub;

use crate::Call;

/// What came of a request.
pub(crate) struct Reply {
    pub response: Result<ShownResponse, String>,
    /// Redirects, retries and the like, for the trace.
    pub notes: Vec<String>,
    /// Why the response may not be what it seems.
    pub warning: Option<String>,
    /// What an MCP server said beside a structured result.
    pub text: Option<String>,
}

/// A response with the status 200 and no headers, for what is not HTTP.
pub(crate) fn success(body: impl Into<Payload>) -> ShownResponse {
    ShownResponse {
        status: 200,
        headers: Map::new(),
        body: body.into(),
        stubbed: false,
    }
}

/// What a dry run answers, in the form of a step's response.
pub(crate) fn stub_response(stub: Option<&Stub>) -> Value {
    let Some(stub) = stub else {
        return json!({"body": dry_run_stub()});
    };
    let headers = stub.headers.iter();
    let headers: Value = headers
        .map(|(name, value)| (name.to_lowercase(), value.as_str()))
        .collect();
    json!({"status": stub.status, "headers": headers, "body": stub.body})
}

impl Reply {
    pub fn of(response: Result<ShownResponse, String>) -> Self {
        Self {
            response,
            notes: Vec::new(),
            warning: None,
            text: None,
        }
    }

    pub fn failure(error: String) -> Self {
        Self::of(Err(error))
    }

    pub fn held_back(body: Value) -> Self {
        Self {
            notes: vec!["not sent, because this is a dry run".to_owned()],
            ..Self::decode(Answered::new(json!({"body": body}), Origin::Stub))
        }
    }

    /// Reads the response of a step, a mock or a stub.
    fn decode(answered: Answered) -> Self {
        let Answered {
            response: mut recorded,
            body,
            origin,
        } = answered;
        let text = |key: &str| recorded[key].as_str().map(str::to_owned);
        let (error, warning, text) = (text("error"), text("warning"), text("text"));
        let status = recorded["status"]
            .as_u64()
            .and_then(|status| status.try_into().ok());
        let response = ShownResponse {
            status: status.unwrap_or(200),
            headers: recorded["headers"].as_object().cloned().unwrap_or_default(),
            body: body
                .or_else(|| Some(recorded.get_mut("body")?.take().into()))
                .unwrap_or_default(),
            stubbed: origin == Origin::Stub || recorded[HELD_BACK] == true,
        };
        Self {
            response: error.map_or(Ok(response), Err),
            notes: Vec::new(),
            warning,
            text,
        }
    }

    /// Writes the response of `step`, with `write_response` if the request was answered.
    fn encode(&self, step: &mut Step, write_response: impl FnOnce(&ShownResponse, &mut Step)) {
        match &self.response {
            Ok(response) => write_response(response, step),
            Err(error) => step.response = json!({"error": error}),
        }
        for (key, text) in [("text", &self.text), ("warning", &self.warning)] {
            if let Some(text) = text {
                step.response[key] = text.as_str().into();
            }
        }
    }
}

impl Call<'_> {
    /// Answers `effect` through the seam, and traces it as the exchange `opened`.
    ///
    /// `stub_note` says why a dry run holds it back, and `write_response` puts a response in a step.
    pub(crate) async fn exchange<Live: Future<Output = Reply>>(
        self,
        mut opened: Exchange,
        effect: Effect<'_>,
        stub_note: &str,
        live: impl FnOnce() -> Live,
        write_response: impl FnOnce(&ShownResponse, &mut Step),
    ) -> Result<ShownResponse, String> {
        let tracer = self.context.tracer;
        if effect.step.meta.is_write && effect.stub.is_none() && effect.faked.is_none() {
            opened.mark_as_write();
        }
        let exchange = tracer.start_request(self.index, opened);
        let started = Instant::now();
        let encode = |reply: &Reply, step: &mut Step| reply.encode(step, write_response);
        let live = async |_| self.learn_from(live().await);
        let decode = |answered| self.learn_from(Reply::decode(answered));
        let (mut reply, origin) = self.context.seam.answer(effect, live, decode, encode).await;
        let note = match origin {
            Origin::Mock => Some("not sent: the response is the test's mock"),
            Origin::Fake => Some("not sent: the response is from a fake"),
            Origin::Stub => reply.response.is_ok().then_some(stub_note),
            Origin::Recording => Some("not sent: the response is from the test's recording"),
            Origin::Journal => Some("from the journal: it was sent before the run was continued"),
            Origin::Live => None,
        };
        reply.notes.extend(note.map(str::to_owned));
        let mut shown = reply.response.as_ref().ok().cloned();
        if let Some(cookies) = shown
            .as_mut()
            .and_then(|it| it.headers.get_mut("set-cookie"))
        {
            *cookies = REDACTED.into();
        }
        if let Some(text) = reply.text {
            tracer.remark(self.index, Remark::Text, text);
        }
        if let Some(warning) = reply.warning {
            self.remark(Remark::Warning, warning);
        }
        tracer.emit(Event::RequestFinished {
            call: self.index,
            exchange,
            response: shown,
            notes: reply.notes,
            duration_ms: elapsed_ms(started),
        });
        reply.response
    }

    /// Learns the credentials in `reply`, and puts a large body aside until a stage needs it.
    fn learn_from(self, mut reply: Reply) -> Reply {
        if let Ok(response) = &mut reply.response {
            self.learn(&response.headers.clone().into());
            let redactor = self.context.redactor();
            redactor.learn_payload(&response.body, self.context.fields, response.status >= 400);
            response.body.pack_if_large(self.context.tracer.spool());
        }
        if let Some(text) = &reply.text {
            self.learn(&text.as_str().into());
        }
        reply
    }
}
