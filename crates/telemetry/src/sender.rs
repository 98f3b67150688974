//! Gathers spans into batches and posts them, on a thread of its own.

use std::sync::Arc;

use http::header::{CONTENT_TYPE, HeaderValue};
use opentelemetry_proto::tonic::collector::trace::v1::{
    ExportTraceServiceRequest, ExportTraceServiceResponse,
};
use opentelemetry_proto::tonic::common::v1::InstrumentationScope;
use opentelemetry_proto::tonic::resource::v1::Resource;
use opentelemetry_proto::tonic::trace::v1::{ResourceSpans, ScopeSpans, Span};
use parking_lot::Mutex;
use prost::Message;
use tokio::sync::{OwnedSemaphorePermit, mpsc::UnboundedReceiver, oneshot};
use tokio::time::{Instant, timeout_at};
use toolmill_secrets::Redactor;
use toolmill_text::{excerpt, plain_text};
use toolmill_transport::{
    Effect, HostAllowlist, Purpose, Request, Retries, Rules, Timeout, Transport,
};
use url::{Origin, Url};

use crate::conventions::attribute;
use crate::settings::{Protocol, Settings};

const BATCH_SPANS: usize = 512;
const BATCH_BYTES: usize = 1 << 20;
const RETRIES: u32 = 4;

pub(crate) enum Job {
    /// Spans to send, with the room that they take in the queue.
    Send(Vec<Span>, OwnedSemaphorePermit),
    Flush(oneshot::Sender<()>),
}

pub(crate) struct Sender {
    pub settings: Settings,
    pub transport: Transport,
    /// How many spans were lost, and the latest reason.
    pub lost: Mutex<(usize, String)>,
}

/// Confines redirects to the collector's origin, since the headers hold its key.
#[derive(Debug)]
struct SameOrigin(Origin);

impl HostAllowlist for SameOrigin {
    fn allows(&self, url: &Url) -> bool {
        url.origin() == self.0
    }
}

impl Sender {
    pub fn count_lost(&self, spans: usize, reason: String) {
        let mut lost = self.lost.lock();
        *lost = (lost.0.saturating_add(spans), reason);
    }

    pub fn start(self: Arc<Self>, mut queue: UnboundedReceiver<Job>) -> std::io::Result<()> {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        let work = async move {
            while let Some(first) = queue.recv().await {
                self.gather_and_send(first, &mut queue).await;
            }
        };
        let thread = std::thread::Builder::new().name("telemetry".to_owned());
        thread.spawn(move || runtime.block_on(work)).map(drop)
    }

    async fn gather_and_send(&self, first: Job, queue: &mut UnboundedReceiver<Job>) {
        let deadline = Instant::now() + self.settings.delay;
        let mut batch = Vec::new();
        let mut bytes = 0;
        let mut held = Vec::new();
        let mut job = Some(first);
        while let Some(Job::Send(spans, room)) = job {
            batch.extend(spans);
            bytes += room.num_permits();
            held.push(room);
            let is_full = batch.len() >= BATCH_SPANS || bytes >= BATCH_BYTES;
            job = if is_full {
                None
            } else {
                timeout_at(deadline, queue.recv()).await.ok().flatten()
            };
        }
        let count = batch.len();
        // A command that is ending does not wait for a collector to come back.
        let retries = job.is_none().then_some(RETRIES);
        if count > 0
            && let Err(reason) = self.send(batch, retries).await
        {
            self.count_lost(count, reason);
        }
        drop(held);
        if let Some(Job::Flush(done)) = job {
            done.send(()).ok();
        }
    }

    async fn send(&self, spans: Vec<Span>, retries: Option<u32>) -> Result<(), String> {
        let rules = Rules {
            purpose: Purpose::Tool(Effect::Write),
            timeout: Timeout::Total(self.settings.timeout),
            max_bytes: 1 << 20,
            retries: Retries {
                most: retries,
                idempotent: true,
            },
        };
        let request = self.request(spans)?;
        let secrets = Redactor::default();
        let notes = &mut Vec::new();
        let response = self.transport.send(&request, &rules, &secrets, notes).await;
        let response = response.map_err(|error| error.to_string())?;
        if !response.status.is_success() {
            return Err(format!(
                "It answered {}. Check the endpoint, the protocol and the headers in OTEL_EXPORTER_OTLP_*.",
                response.status
            ));
        }
        if let Some((count @ 1.., why)) = rejected(self.settings.protocol, &response.body) {
            let reason = format!("It rejected them: {:?}.", excerpt(&why, 200));
            self.count_lost(count, reason);
        }
        Ok(())
    }

    fn request(&self, spans: Vec<Span>) -> Result<Request, String> {
        let settings = &self.settings;
        let scope = InstrumentationScope {
            name: "toolmill".to_owned(),
            version: env!("CARGO_PKG_VERSION").to_owned(),
            ..InstrumentationScope::default()
        };
        let pairs = settings.resource.iter();
        let attributes = pairs.map(|(key, value)| attribute(key, value.as_str()));
        let message = ExportTraceServiceRequest {
            resource_spans: vec![ResourceSpans {
                resource: Some(Resource {
                    attributes: attributes.collect(),
                    ..Resource::default()
                }),
                scope_spans: vec![ScopeSpans {
                    scope: Some(scope),
                    spans,
                    ..ScopeSpans::default()
                }],
                ..ResourceSpans::default()
            }],
        };
        let (media_type, body) = match settings.protocol {
            Protocol::Protobuf => ("application/x-protobuf", message.encode_to_vec()),
            Protocol::Json => {
                let body = serde_json::to_vec(&message).map_err(|error| error.to_string())?;
                ("application/json", body)
            }
        };
        let mut request = Request::new(http::Method::POST, settings.endpoint.clone());
        request.headers = settings.headers.clone();
        let media_type = HeaderValue::from_static(media_type);
        request.headers.insert(CONTENT_TYPE, media_type);
        request.body = body.into();
        request.allowlist = Some(Arc::new(SameOrigin(settings.endpoint.origin())));
        Ok(request)
    }
}

/// Returns how many spans of a batch the collector rejected, and why.
fn rejected(protocol: Protocol, body: &[u8]) -> Option<(usize, String)> {
    match protocol {
        Protocol::Protobuf => {
            let answer = ExportTraceServiceResponse::decode(body).ok()?;
            let partial = answer.partial_success?;
            let count = partial.rejected_spans.try_into().ok()?;
            Some((count, partial.error_message))
        }
        // The count comes as a string or as a number.
        Protocol::Json => {
            let answer: serde_json::Value = serde_json::from_slice(body).ok()?;
            let partial = &answer["partialSuccess"];
            let count = plain_text(&partial["rejectedSpans"]).parse().ok()?;
            let reason = partial["errorMessage"].as_str().unwrap_or_default();
            Some((count, reason.to_owned()))
        }
    }
}
