//! Messages to and from a program, one on each line.

use std::collections::HashMap;
use std::future::pending;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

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
use super::{McpError, Program, handle_unsolicited, lock, message, result_of};

/// For a server to end by itself once its stdin is closed, and then once it has been told to.
const EXIT_GRACE: Duration = Duration::from_millis(500);
const TERM_GRACE: Duration = Duration::from_secs(2);
/// For what is still in a pipe that a grandchild keeps open.
const DRAIN_TIME: Duration = Duration::from_millis(200);
const MAX_STRAY_LINES: u32 = 10_000;
/// Of answers to a server's own requests that it has yet to read.
const MAX_UNREAD_BYTES: usize = 1 << 20;

/// A line to write. An answer holds its share of [`MAX_UNREAD_BYTES`] until then.
type Line = (String, Option<OwnedSemaphorePermit>);

pub(super) struct Pipe {
    outgoing: mpsc::UnboundedSender<Line>,
    shared: Arc<PipeState>,
    /// Dropping the sender stops the program.
    supervisor: Mutex<Option<(oneshot::Sender<()>, JoinHandle<()>)>>,
}

#[derive(Default)]
struct PipeState {
    /// By request id. `None` once the program has ended.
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
        let task = tokio::spawn(async move {
            supervisor.run(process, queue, stopped).await;
        });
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
        lock(&self.shared.waiting).as_mut().map(move |waiting| {
            waiting.retain(|_, abandoned| !abandoned.is_closed());
            waiting.insert(id, sender)
        });
        self.send(message);
        result_of(response.await.map_err(|_| {
            let ending = self.shared.ending.get().cloned();
            McpError::Ended(ending.unwrap_or_else(|| "was stopped.".to_owned()))
        })?)
    }

    pub fn stderr(&self, secrets: &Redactor) -> Option<String> {
        lock(&self.shared.stderr).shown(secrets)
    }

    /// What it printed on stdout that is no message, since this was last asked.
    pub fn take_noise(&self, secrets: &Redactor) -> Option<String> {
        std::mem::take(&mut *lock(&self.shared.noise)).shown(secrets)
    }

    pub async fn close(&self) {
        let task = lock(&self.supervisor).take().map(|(_, task)| task);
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

/// Also when the runtime drops the task, so that nobody waits for ever.
impl Drop for Supervisor {
    fn drop(&mut self) {
        lock(&self.shared.waiting).take();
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
        let (stdin, mut stdout) = (child.stdin.take()?, BufReader::new(child.stdout.take()?));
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
        process.ask_to_end();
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

    /// Until the output ends, or until the fault that it gives.
    async fn read(&self, stdout: &mut BufReader<ChildStdout>) -> Option<String> {
        let mut stray_lines = 0;
        while stray_lines < MAX_STRAY_LINES {
            let (mut line, mut limited) = (Vec::new(), stdout.take(self.max_bytes + 1));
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
            let message = message::read(&line[start..]);
            // After other text, a broken message is more likely a log's excerpt of one.
            let message = message.filter(|it| start == 0 || it.get(message::UNREADABLE).is_none());
            match message.filter(|it: &Value| it.get("jsonrpc").is_some()) {
                Some(message) => {
                    lock(&self.shared.noise).push(&line[..start]);
                    if message.get("method").is_none() {
                        self.deliver(message);
                    } else if let Some(answer) = handle_unsolicited(&message, &self.changes)
                        && !self.queue(&answer)
                    {
                        return Some("sends requests without reading the answers, and was stopped. Report that to its makers.".to_owned());
                    }
                    stray_lines = 0;
                }
                None => {
                    lock(&self.shared.noise).push(&line);
                    stray_lines += 1;
                }
            }
        }
        Some("floods its stdout with text that is not MCP, and was stopped. Check its `command` and `args`.".to_owned())
    }

    /// Whether there was room for it.
    fn queue(&self, answer: &Value) -> bool {
        let line = format!("{answer}\n");
        let size = u32::try_from(line.len()).unwrap_or(u32::MAX);
        let share = self.room.clone().try_acquire_many_owned(size);
        (share.map(|share| drop(self.answers.send((line, Some(share)))))).is_ok()
    }

    fn deliver(&self, message: Value) -> Option<()> {
        let id = message["id"].as_u64()?;
        let waiter = lock(&self.shared.waiting).as_mut()?.remove(&id)?;
        waiter.send(message).ok()
    }
}

/// A task's work rather than each caller's, so that a cancelled call never leaves half a line.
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
        lock(&shared.stderr).push(&buffer[..size]);
    }
}
