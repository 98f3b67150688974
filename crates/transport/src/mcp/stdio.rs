//! Messages to and from a program, one on each line.

use std::collections::HashMap;
use std::future::pending;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use rustix::process::Signal;
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{ChildStderr, ChildStdin, ChildStdout};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};
use toolmill_secrets::Redactor;
use toolmill_text::human_bytes;

use super::process::Process;
use super::server::ChangeCounter;
use super::tail::OutputTail;
use super::{McpError, Program, handle_unsolicited, message, result_of};

/// The time for a server to end by itself once its stdin is closed, and then once it has been told to.
const EXIT_GRACE: Duration = Duration::from_millis(500);
const TERM_GRACE: Duration = Duration::from_secs(2);
/// The time to read what is still in a pipe that a grandchild keeps open.
const DRAIN_TIME: Duration = Duration::from_millis(200);
const MAX_STRAY_LINES: u32 = 10_000;
/// The limit on answers to a server's own requests that it has yet to read.
const MAX_UNREAD_BYTES: usize = 1 << 20;

/// A line to write. An answer holds its share of [`MAX_UNREAD_BYTES`] until then.
type Line = (String, Option<OwnedSemaphorePermit>);

type SupervisorTask = JoinHandle<Option<()>>;

/// The stdin and stdout of a running server.
pub(super) struct Pipe {
    outgoing: mpsc::UnboundedSender<Line>,
    shared: Arc<PipeState>,
    /// Dropping the sender stops the program.
    supervisor: Mutex<Option<(oneshot::Sender<()>, SupervisorTask)>>,
}

#[derive(Default)]
struct PipeState {
    /// The requests that await an answer, by id. It is `None` once the program has ended.
    waiting: Mutex<Option<HashMap<u64, oneshot::Sender<Value>>>>,
    ending: OnceLock<String>,
    stderr: Mutex<OutputTail>,
    noise: Mutex<OutputTail>,
}

impl Pipe {
    pub fn open(
        program: &Program,
        max_bytes: u64,
        changes: ChangeCounter,
    ) -> Result<Self, McpError> {
        if !program.folder.is_dir() {
            return Err(McpError::Failed(
                "could not be started: its `cwd` is not a folder. Create it, or correct `cwd` in tm.yaml, which starts from the workspace's root.".to_owned(),
            ));
        }
        let process = Process::start(program).map_err(|error| {
            McpError::Failed(format!(
                "could not be started: {error}. Check its `command` in tm.yaml, which is one program on the PATH; what follows that goes in `args`."
            ))
        })?;
        let shared = Arc::new(PipeState {
            waiting: Mutex::new(Some(HashMap::new())),
            ..PipeState::default()
        });
        let (outgoing, queue) = mpsc::unbounded_channel();
        let (stop, stopped) = oneshot::channel();
        let supervisor = Supervisor {
            shared: shared.clone(),
            answers: outgoing.clone(),
            room: Arc::new(Semaphore::new(MAX_UNREAD_BYTES)),
            max_bytes,
            changes,
        };
        let task = tokio::spawn(supervisor.run(process, queue, stopped));
        Ok(Self {
            outgoing,
            shared,
            supervisor: Mutex::new(Some((stop, task))),
        })
    }

    pub fn is_open(&self) -> bool {
        !self.outgoing.is_closed()
    }

    pub fn send(&self, message: Value) {
        let _ = self.outgoing.send((format!("{message}\n"), None));
    }

    pub async fn request(&self, id: u64, message: Value) -> Result<Value, McpError> {
        let (sender, response) = oneshot::channel();
        self.shared.waiting.lock().as_mut().map(move |waiting| {
            waiting.retain(|_, abandoned| !abandoned.is_closed());
            waiting.insert(id, sender)
        });
        self.send(message);
        result_of(response.await.map_err(|_| {
            let ending = self.shared.ending.get().cloned();
            McpError::Ended(ending.unwrap_or_else(|| "was stopped.".to_owned()))
        })?)
    }

    /// Returns what the server printed lately, to add to an error.
    pub fn recent_output(&self, secrets: &Redactor) -> String {
        let stderr = self.shared.stderr.lock().shown(secrets);
        let stderr = stderr.map(|text| format!("Its stderr ends:\n{text}"));
        let parts = self.take_noise(secrets).into_iter().chain(stderr);
        parts.map(|part| format!("\n{part}")).collect()
    }

    /// Takes what the server has printed on stdout that is no message.
    pub fn take_noise(&self, secrets: &Redactor) -> Option<String> {
        let noise = std::mem::take(&mut *self.shared.noise.lock()).shown(secrets);
        noise.map(|text| format!("It printed this on stdout, which is for MCP only:\n{text}"))
    }

    pub async fn close(&self) {
        let task = self.supervisor.lock().take().map(|(_, task)| task);
        if let Some(task) = task {
            let _ = task.await;
        }
    }
}

struct Supervisor {
    shared: Arc<PipeState>,
    answers: mpsc::UnboundedSender<Line>,
    room: Arc<Semaphore>,
    max_bytes: u64,
    changes: ChangeCounter,
}

/// Fails the waiting requests, also when the runtime drops the task, so that nobody waits for ever.
impl Drop for Supervisor {
    fn drop(&mut self) {
        self.shared.waiting.lock().take();
    }
}

impl Supervisor {
    async fn run(
        self,
        mut process: Process,
        queue: mpsc::UnboundedReceiver<Line>,
        stopped: oneshot::Receiver<()>,
    ) -> Option<()> {
        let child = &mut process.child;
        let stdin = child.stdin.take()?;
        let mut stdout = BufReader::new(child.stdout.take()?);
        let stderr = tokio::spawn(keep_stderr(child.stderr.take()?, self.shared.clone()));
        // Leaving this closes the program's stdin.
        let fault = tokio::select! {
            fault = self.read(&mut stdout) => fault,
            () = write(stdin, queue) => None,
            () = async { drop(child.wait().await); sleep(DRAIN_TIME).await } => None,
            _ = stopped => Some("was stopped.".to_owned()),
        };
        let status = timeout(EXIT_GRACE, child.wait()).await;
        let ending = fault.unwrap_or_else(|| match status {
            Ok(Ok(status)) => format!("ended ({status})."),
            _ => "closed its stdout.".to_owned(),
        });
        process.signal(Signal::TERM);
        let _ = timeout(DRAIN_TIME, stderr).await;
        self.shared.ending.get_or_init(|| ending);
        drop(self);
        // A launcher such as npx may go before the server, which has the same stdout.
        let gone = async {
            let _ = tokio::io::copy(&mut stdout, &mut tokio::io::sink()).await;
            process.child.wait().await
        };
        let _ = timeout(TERM_GRACE, gone).await;
        process.kill().await;
        Some(())
    }

    /// Reads messages until the output ends, or until a fault, which it returns.
    async fn read(&self, stdout: &mut BufReader<ChildStdout>) -> Option<String> {
        let mut stray_lines = 0;
        while stray_lines < MAX_STRAY_LINES {
            let mut line = Vec::new();
            let mut limited = stdout.take(self.max_bytes + 1);
            let size = limited.read_until(b'\n', &mut line).await.ok();
            if size.filter(|size| *size > 0)? as u64 > self.max_bytes {
                return Some(format!(
                    "sent a message larger than {}, and was stopped. Ask for less, or raise `limits.response_size` in tm.yaml.",
                    human_bytes(self.max_bytes)
                ));
            }
            // Noise with no line break, such as a progress bar, runs into the next message.
            let start = line.iter().position(|byte| *byte == b'{').unwrap_or(0);
            if let Err(error) = crate::density::check(&line[start..], self.max_bytes) {
                return Some(format!("was stopped. {error}"));
            }
            // After other text, a broken message is more likely a log's excerpt of one.
            let message = message::read(&line[start..])
                .filter(|message| start == 0 || message.get(message::UNREADABLE).is_none())
                .filter(|message| message.get("jsonrpc").is_some());
            let Some(message) = message else {
                self.shared.noise.lock().push(&line);
                stray_lines += 1;
                continue;
            };
            stray_lines = 0;
            self.shared.noise.lock().push(&line[..start]);
            if message.get("method").is_none() {
                self.deliver(message);
            } else if let Some(answer) = handle_unsolicited(&message, &self.changes)
                && !self.queue(&answer)
            {
                return Some("sends requests without reading the answers, and was stopped. Report that to its makers.".to_owned());
            }
        }
        Some("floods its stdout with text that is not MCP, and was stopped. Check its `command` and `args`.".to_owned())
    }

    /// Queues an answer to the server, and returns whether there was room for it.
    fn queue(&self, answer: &Value) -> bool {
        let line = format!("{answer}\n");
        let size = u32::try_from(line.len()).unwrap_or(u32::MAX);
        let Ok(share) = self.room.clone().try_acquire_many_owned(size) else {
            return false;
        };
        let _ = self.answers.send((line, Some(share)));
        true
    }

    fn deliver(&self, message: Value) -> Option<()> {
        let id = message["id"].as_u64()?;
        let waiter = self.shared.waiting.lock().as_mut()?.remove(&id)?;
        waiter.send(message).ok()
    }
}

/// Writes the queued lines. One task does that, so that a cancelled call never leaves half a line.
async fn write(mut stdin: ChildStdin, mut queue: mpsc::UnboundedReceiver<Line>) {
    while let Some((line, _share)) = queue.recv().await {
        if stdin.write_all(line.as_bytes()).await.is_err() {
            break;
        }
    }
    // Its output and its exit say more than a broken pipe does.
    drop(queue);
    pending().await
}

async fn keep_stderr(mut stderr: ChildStderr, shared: Arc<PipeState>) {
    let mut buffer = vec![0; 8192];
    while let Ok(size @ 1..) = stderr.read(&mut buffer).await {
        shared.stderr.lock().push(&buffer[..size]);
    }
}
