//! Reads the log by its cursor, so that a lost connection costs no event and repeats none.

use std::cell::OnceCell;
use std::io::{ErrorKind, Write};
use std::time::Duration;

use serde_json::{Value, json};
use toolmill_workbench::{Error, LogPage, Outcome, Result, Start};

use crate::cli::Desk;
use crate::cli::output::{tell, warn};
use crate::cli::signals::interruption;
use crate::cli::style::items;

const RETRY: Duration = Duration::from_millis(500);

pub struct Reader<'a> {
    desk: &'a Desk,
    start: Start,
    kinds: Vec<String>,
}

/// Stdout, and why it stopped taking lines.
#[derive(Default)]
struct Printer(OnceCell<std::io::Error>);

impl Printer {
    /// False once it takes no more.
    fn write(&self, text: &str) -> bool {
        let mut stdout = anstream::stdout();
        let written = (stdout.write_all(text.as_bytes())).and_then(|()| stdout.flush());
        written.map_err(|error| self.0.set(error)).is_ok()
    }

    /// A reader that has left is no failure, but a full disk is.
    fn finish(&self) -> Result<()> {
        match self.0.get().filter(|it| it.kind() != ErrorKind::BrokenPipe) {
            None => Ok(()),
            Some(error) => Err(Error::Failed(format!(
                "The output cannot be written: {error}. Check where it goes."
            ))),
        }
    }
}

impl<'a> Reader<'a> {
    pub fn new(desk: &'a Desk, start: Start, kinds: Vec<String>) -> Self {
        Self { desk, start, kinds }
    }

    /// That of the last event that was read.
    pub fn cursor(&self) -> i64 {
        match self.start {
            Start::After(cursor) => cursor,
            Start::Last(_) => 0,
        }
    }

    async fn page(&self) -> Result<LogPage> {
        if self.desk.remote.is_none() {
            return self
                .desk
                .bench
                .read_log(&Desk::caller(), self.start, &self.kinds);
        }
        let mut args = json!({"kinds": self.kinds.join(",")});
        match self.start {
            Start::After(cursor) => args["after"] = cursor.into(),
            Start::Last(count) => args["last"] = count.into(),
        }
        let page = self.desk.call("list_events", args).await?.body;
        Ok(LogPage {
            events: items(&page["events"]).to_vec(),
            cursor: page["cursor"].as_i64().unwrap_or_default(),
            has_more: page["hasMore"] == true,
        })
    }

    /// Gives `take` each event up to the log's end. Both return whether more are wanted.
    pub async fn catch_up(&mut self, mut take: impl FnMut(&Value) -> bool) -> Result<bool> {
        loop {
            let page = self.page().await?;
            self.start = Start::After(page.cursor);
            let wants_more = page.events.iter().all(&mut take);
            if !(wants_more && page.has_more) {
                return Ok(wants_more);
            }
        }
    }

    /// Prints events up to the log's end.
    pub async fn print(&mut self, line: impl Fn(&Value) -> String) -> Result<()> {
        let printer = Printer::default();
        self.catch_up(|event| printer.write(&line(event))).await?;
        printer.finish()
    }

    /// Prints events until Ctrl-C. `ready` is called once none can be missed any more.
    pub async fn follow(
        &mut self,
        line: impl Fn(&Value) -> String,
        ready: impl Fn(),
    ) -> Result<()> {
        let (stop, printer) = (interruption(), Printer::default());
        let show = |event: &Value| printer.write(&line(event));
        let following = async {
            let mut wants_more = self.catch_up(show).await?;
            ready();
            while wants_more {
                match self.listen(show).await {
                    Ok(()) => break,
                    Err(error) if error.outcome() == Outcome::Failed => {
                        warn(&format!(
                            "{error} Trying again, from where the log was left."
                        ));
                    }
                    Err(error) => return Err(error),
                }
                wants_more = self.resume(show).await?;
                tell("The log is back.");
            }
            printer.finish()
        };
        stop.run_until_cancelled(following).await.unwrap_or(Ok(()))
    }

    async fn resume(&mut self, show: impl Fn(&Value) -> bool) -> Result<bool> {
        loop {
            tokio::time::sleep(RETRY).await;
            match self.catch_up(&show).await {
                Err(error) if error.outcome() == Outcome::Failed => {}
                outcome => return outcome,
            }
        }
    }

    /// Succeeds only when no more is wanted.
    async fn listen(&mut self, show: impl Fn(&Value) -> bool) -> Result<()> {
        let Some(remote) = &self.desk.remote else {
            let mut changes = self.desk.bench.log_changes();
            while self.catch_up(&show).await? && changes.changed().await.is_ok() {}
            return Ok(());
        };
        let mut events = remote
            .follow_log(self.cursor(), &self.kinds.join(","))
            .await?;
        while let Some(message) = events.next().await? {
            let event: Value = serde_json::from_str(&message.data).unwrap_or_default();
            self.start = event["cursor"].as_i64().map_or(self.start, Start::After);
            if message.name != "ready" && !show(&event) {
                return Ok(());
            }
        }
        Err(Error::Failed(format!(
            "{} ended the stream.",
            remote.origin()
        )))
    }
}
