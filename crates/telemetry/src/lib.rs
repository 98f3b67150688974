//! Internal to Toolmill: finished runs as OpenTelemetry traces, sent by OTLP over HTTP.

mod content;
mod conventions;
mod layout;
mod sender;
mod settings;

use std::sync::Arc;

use parking_lot::Mutex;
use prost::Message;
use tokio::sync::{Semaphore, mpsc, oneshot};
use toolmill_trace::Run;
use toolmill_transport::Transport;

use sender::{Job, Sender};
use settings::Settings;

/// The limit on the spans that wait or are being sent.
const QUEUE_BYTES: usize = 32 << 20;

/// Sends finished runs to a collector. Clones are cheap. When the last is dropped, what waits is sent
/// if the process lives that long.
#[derive(Clone)]
pub struct Exporter {
    sender: Arc<Sender>,
    jobs: mpsc::UnboundedSender<Job>,
    room: Arc<Semaphore>,
}

impl Exporter {
    /// Starts an exporter, if the standard `OTEL_*` variables ask for traces.
    pub fn from_environment(transport: Transport) -> Result<Option<Self>, String> {
        let variable = |name: &str| Some(std::env::var_os(name)?.to_string_lossy().into_owned());
        Self::from_variables(&variable, transport)
    }

    pub fn from_variables(
        variable: &dyn Fn(&str) -> Option<String>,
        transport: Transport,
    ) -> Result<Option<Self>, String> {
        let Some(settings) = Settings::read(variable)? else {
            return Ok(None);
        };
        let (jobs, queue) = mpsc::unbounded_channel();
        let sender = Arc::new(Sender {
            settings,
            transport: transport.with_dry_run(false),
            lost: Mutex::default(),
        });
        let started = sender.clone().start(queue);
        started.map_err(|error| format!("The sender of traces could not start: {error}."))?;
        let room = Arc::new(Semaphore::new(QUEUE_BYTES));
        Ok(Some(Self { sender, jobs, room }))
    }

    /// Queues a finished run, in the trace of its outermost run. It never waits, and needs no runtime.
    pub fn export(&self, run: &Run, root_id: &str) {
        // A replay did nothing, and promises to open no socket.
        if run.replayed || !layout::is_sampled(root_id, self.sender.settings.sampled_share) {
            return;
        }
        let spans = layout::spans_of(run, root_id, self.sender.settings.captures_content);
        let bytes: usize = spans.iter().map(Message::encoded_len).sum();
        let wanted = u32::try_from(bytes).unwrap_or(u32::MAX);
        let count = spans.len();
        let room = self.room.clone().try_acquire_many_owned(wanted);
        let is_queued = room.is_ok_and(|room| self.jobs.send(Job::Send(spans, room)).is_ok());
        if !is_queued {
            self.sender
                .count_lost(count, "The queue was full.".to_owned());
        }
    }

    /// Sends what waits, within the OTLP timeout. An error tells what was lost since the last call.
    pub async fn flush(&self) -> Result<(), String> {
        let (done, is_done) = oneshot::channel();
        let limit = self.sender.settings.timeout;
        let is_flushed = self.jobs.send(Job::Flush(done)).is_ok()
            && matches!(tokio::time::timeout(limit, is_done).await, Ok(Ok(())));
        let origin = self.sender.settings.endpoint.origin().ascii_serialization();
        let lost = std::mem::take(&mut *self.sender.lost.lock());
        match lost {
            (0, _) if is_flushed => Ok(()),
            (0, _) => Err(format!(
                "Traces were not all sent to {origin} within {limit:?}. Check the collector, or raise OTEL_EXPORTER_OTLP_TIMEOUT."
            )),
            (1, reason) => Err(format!("1 span did not reach {origin}. {reason}")),
            (count, reason) => Err(format!("{count} spans did not reach {origin}. {reason}")),
        }
    }
}
