//! Follows a CLI to its end.

use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::sync::mpsc::UnboundedSender;
use tokio_util::sync::CancellationToken;
use toolmill_api::Result;
use toolmill_coding::{CliOutcome, OutputParser};
use toolmill_terminal::{Pty, RunningProgram};
use toolmill_text::human_bytes;
use toolmill_trace::{Tracer, Usage};

use super::model::CliEvent;
use crate::context::HostedSession;

const STDERR_KEPT: usize = 4000;

/// How long output is still read once the program has gone.
const LAST_WORDS: Duration = Duration::from_secs(5);

/// A running CLI, with the channel on which its run hears from it.
pub(super) struct CliWatcher {
    pub name: String,
    pub running: RunningProgram,
    pub events: UnboundedSender<CliEvent>,
    pub tracer: Arc<Tracer>,
}

/// Waits for the program and for the end of its output, which a process that escaped the
/// supervisor may hold open for ever.
async fn with_output<T>(program: impl Future<Output = T>, output: impl Future<Output = ()>) -> T {
    tokio::pin!(program, output);
    tokio::select! {
        () = &mut output => program.await,
        ended = &mut program => {
            let _ = tokio::time::timeout(LAST_WORDS, output).await;
            ended
        }
    }
}

fn without_usage(answer: Result<String, String>) -> CliOutcome {
    CliOutcome {
        answer,
        usage: Usage::default(),
        model: None,
        cost: None,
    }
}

async fn keep_tail(mut stream: impl AsyncRead + Unpin, kept: &mut Vec<u8>) {
    while stream.read_buf(kept).await.is_ok_and(|count| count > 0) {
        kept.drain(..kept.len().saturating_sub(STDERR_KEPT * 4));
    }
}

impl CliWatcher {
    /// Feeds `input` to the CLI and parses its output, for at most `time` and `most` bytes.
    pub async fn headless(
        &mut self,
        mut output: OutputParser,
        input: Option<String>,
        time: Duration,
        most: u64,
    ) -> CliOutcome {
        let Some((mut stdin, stdout, stderr)) = self.running.pipes() else {
            return without_usage(Err("The CLI has no pipes.".to_owned()));
        };
        let write = async move { stdin.write_all(input.unwrap_or_default().as_bytes()).await };
        let too_much = CancellationToken::new();
        let read = async {
            let mut lines = BufReader::new(stdout.take(most));
            let mut line = Vec::new();
            while let Ok(1..) = lines.read_until(b'\n', &mut line).await {
                let text = String::from_utf8_lossy(&line);
                for call in output.line(text.trim_end_matches(['\n', '\r'])) {
                    let _ = self.events.send(CliEvent::BuiltinCall(call));
                }
                line.clear();
            }
            if lines.get_ref().limit() == 0 {
                too_much.cancel();
            }
        };
        let wait = async {
            let waited =
                tokio::time::timeout(time, too_much.run_until_cancelled(self.running.wait())).await;
            self.running.stop().await;
            waited
        };
        let mut said = Vec::new();
        let pipes = async {
            let _ = tokio::join!(write, read, keep_tail(stderr, &mut said));
        };
        let waited = with_output(wait, pipes).await;
        // Redacted before it is cut, since half a secret would not be recognised.
        let said = String::from_utf8_lossy(&said);
        let said = self.tracer.redactor().redacted(&said);
        let said = said[said.ceil_char_boundary(said.len().saturating_sub(STDERR_KEPT))..].trim();
        let name = &self.name;
        let code = waited.as_ref().ok().copied().flatten().flatten();
        let mut ending = output.finish(code, said);
        let last_words = if said.is_empty() {
            String::new()
        } else {
            format!(" Its stderr ended with: {said}")
        };
        if too_much.is_cancelled() {
            ending.answer = Err(format!(
                "The CLI '{name}' wrote more than {}, and was stopped. Raise `limits.response_size` in tm.yaml if that is meant.",
                human_bytes(most)
            ));
        } else if waited.is_err() {
            ending.answer = Err(format!(
                "The CLI '{name}' had not ended after {time:?}, and was stopped. It may be waiting for a login; if it only needs longer, raise the provider's `timeout`.{last_words}"
            ));
        }
        ending
    }

    /// Connects the CLI to a session's terminal until it exits.
    pub async fn on_terminal(&mut self, hosted: &HostedSession, pty: &Pty) -> CliOutcome {
        hosted.terminal.keep_secrets_of(self.tracer.clone());
        let code = with_output(self.running.wait(), hosted.terminal.connect(pty)).await;
        if let Some(code) = code {
            hosted.exit_code.get_or_init(|| code);
        }
        self.interactive_ending(code)
    }

    pub fn interactive_ending(&self, code: Option<i32>) -> CliOutcome {
        without_usage(match code {
            Some(0) => Ok(String::new()),
            Some(code) => Err(format!(
                "The CLI '{}' exited with code {code}. Its last output says why.",
                self.name
            )),
            None => Err(format!("The CLI '{}' was ended by a signal.", self.name)),
        })
    }

    /// Tells the run how the CLI ended.
    pub fn end(&self, mut ending: CliOutcome, has_dropped_tools: bool) {
        if has_dropped_tools && ending.answer.is_ok() {
            ending.answer = Err(format!(
                "The CLI '{}' ended well, but never asked tm's MCP server for its tools, so the agent ran without them. Check its options and its own settings for one that turns MCP servers off.",
                self.name
            ));
        }
        let _ = self.events.send(CliEvent::End(ending));
    }
}
