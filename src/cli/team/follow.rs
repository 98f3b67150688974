//! Reads the log by its cursor, so that a lost connection costs no event and repeats none.

use std::time::Duration;

use serde_json::Value;
use toolmill_api::admin::{EventPage, ListEvents};
use toolmill_api::{Error, Outcome, Result};
use toolmill_workbench::log::read_log;

use crate::cli::output::{check_written, tell, try_print, warn};
use crate::cli::{CommandContext, caller, interruption};

const RETRY: Duration = Duration::from_millis(500);

/// Gives the text to print for an event.
type Render<'a> = &'a dyn Fn(&Value) -> String;

/// A position in the log, from which events are read or printed.
pub struct LogReader<'a> {
    cmd: &'a CommandContext,
    query: ListEvents,
    /// How the last write to stdout went. Reading stops once one fails.
    printed: std::io::Result<()>,
}

impl<'a> LogReader<'a> {
    /// Starts past the cursor `after`, or else `last` events before the end.
    pub fn new(cmd: &'a CommandContext, after: Option<u64>, last: u32, kinds: String) -> Self {
        let query = ListEvents {
            after: after.map(|cursor| cursor.try_into().unwrap_or(i64::MAX)),
            last: Some(last),
            kinds: Some(kinds),
        };
        Self {
            cmd,
            query,
            printed: Ok(()),
        }
    }

    pub async fn next_page(&mut self) -> Result<EventPage> {
        let page = match self.cmd.remote {
            Some(_) => self.cmd.ask(self.query.clone()).await?,
            None => read_log(&self.cmd.runtime, &caller(), self.query.clone())?,
        };
        self.query.after = Some(page.cursor);
        Ok(page)
    }

    /// Prints events up to the log's end.
    pub async fn print(mut self, render: Render<'_>) -> Result<()> {
        self.catch_up(render).await?;
        check_written(self.printed)
    }

    /// Prints events until Ctrl-C. `ready` is called once none can be missed any more.
    pub async fn follow(mut self, render: Render<'_>, ready: impl Fn()) -> Result<()> {
        let following = async {
            self.catch_up(render).await?;
            ready();
            while let Err(error) = self.listen(render).await {
                if error.outcome() != Outcome::Failed {
                    return Err(error);
                }
                warn(&format!(
                    "{error} Trying again, from where the log was left."
                ));
                self.resume(render).await?;
                tell("The log is back.");
            }
            check_written(self.printed)
        };
        let stop = interruption();
        stop.run_until_cancelled(following).await.unwrap_or(Ok(()))
    }

    async fn catch_up(&mut self, render: Render<'_>) -> Result<()> {
        let mut has_more = true;
        while has_more && self.printed.is_ok() {
            let page = self.next_page().await?;
            let mut lines = page.events.iter().map(render);
            self.printed = lines.try_for_each(|line| try_print(&line));
            has_more = page.has_more;
        }
        Ok(())
    }

    async fn resume(&mut self, render: Render<'_>) -> Result<()> {
        loop {
            tokio::time::sleep(RETRY).await;
            match self.catch_up(render).await {
                Err(error) if error.outcome() == Outcome::Failed => {}
                outcome => return outcome,
            }
        }
    }

    /// Prints events as they come. It succeeds only when stdout takes no more.
    async fn listen(&mut self, render: Render<'_>) -> Result<()> {
        let Some(remote) = &self.cmd.remote else {
            let mut changes = self.cmd.runtime.storage.changes();
            self.catch_up(render).await?;
            while self.printed.is_ok() && changes.changed().await.is_ok() {
                self.catch_up(render).await?;
            }
            return Ok(());
        };
        let after = self.query.after.unwrap_or_default();
        let kinds = self.query.kinds.as_deref().unwrap_or_default();
        let mut events = remote.follow_log(after, kinds).await?;
        while self.printed.is_ok() {
            let ended = || Error::Failed(format!("{} ended the stream.", remote.origin()));
            let message = events.next().await?.ok_or_else(ended)?;
            let event: Value = serde_json::from_str(&message.data).unwrap_or_default();
            self.query.after = event["cursor"].as_i64().or(self.query.after);
            if message.event != "ready" {
                self.printed = try_print(&render(&event));
            }
        }
        Ok(())
    }
}
