//! Blocking work that reports to its caller and stops when the caller is gone.

use tokio::sync::mpsc;
use toolmill_provider::ModelError;
use toolmill_trace::{Event, Tracer};

use crate::Result;

enum Report {
    Event(Box<Event>),
    Text(String),
}

/// How blocking work reports to its caller. Nobody listening is not an error until
/// [`Reporter::check_cancelled`].
pub struct Reporter(mpsc::UnboundedSender<Report>);

impl Reporter {
    pub fn emit(&self, event: Event) {
        self.0.send(Report::Event(Box::new(event))).ok();
    }

    pub fn text(&self, text: &str) {
        self.0.send(Report::Text(text.to_owned())).ok();
    }

    /// Fails once the caller's future has been dropped.
    pub fn check_cancelled(&self) -> Result<()> {
        if self.0.is_closed() {
            return Err(ModelError::new("The call was cancelled."));
        }
        Ok(())
    }
}

/// Runs `work` on a blocking thread, passing its reports on as they come.
pub async fn run<T: Send + 'static>(
    tracer: &Tracer,
    on_text: &(dyn Fn(&str) + Send + Sync),
    work: impl FnOnce(&Reporter) -> Result<T> + Send + 'static,
) -> Result<T> {
    let (sender, mut reports) = mpsc::unbounded_channel();
    let thread = tokio::task::spawn_blocking(move || work(&Reporter(sender)));
    while let Some(report) = reports.recv().await {
        match report {
            Report::Event(event) => tracer.emit(*event),
            Report::Text(text) => on_text(&text),
        }
    }
    thread.await.map_err(|error| {
        ModelError::new(format!(
            "The embedded model stopped unexpectedly: {error}. Try again, or use another model."
        ))
    })?
}

/// Turns counts into progress events, at most one for each hundredth of the task.
pub struct Progress {
    task: String,
    total: u64,
    bytes: bool,
    percent_shown: Option<u128>,
}

impl Progress {
    pub fn of_bytes(task: String, total: u64) -> Self {
        Self {
            bytes: true,
            ..Self::of_items(task, total)
        }
    }

    pub fn of_items(task: String, total: u64) -> Self {
        Self {
            task,
            total,
            bytes: false,
            percent_shown: None,
        }
    }

    pub fn show(&mut self, done: u64, emit: impl FnOnce(Event)) {
        let percent = u128::from(done) * 100 / u128::from(self.total.max(1));
        if self.percent_shown.replace(percent) != Some(percent) {
            emit(Event::Progress {
                task: self.task.clone(),
                done,
                total: self.total,
                bytes: self.bytes,
            });
        }
    }
}
