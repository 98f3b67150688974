//! A tool's program, under a supervisor that leaves no process of it behind.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::sync::Semaphore;
use toolmill_secrets::BASIC_VARIABLES;
use toolmill_terminal::{Program, StdioMode};
use toolmill_text::human_bytes;

use crate::Transport;

/// How much of the end of stderr is kept.
const STDERR_BYTES: usize = 16 << 10;

/// The programs that may run at once. Each takes two processes and three pipes.
static PERMITS: Semaphore = Semaphore::const_new(32);

/// A program to run once.
pub struct Command<'a> {
    /// The executable that becomes its supervisor.
    pub supervisor: &'a Path,
    /// The program, then its arguments.
    pub words: Vec<String>,
    pub folder: PathBuf,
    pub variables: BTreeMap<String, String>,
    pub stdin: String,
    pub is_write: bool,
    pub timeout: Duration,
    pub max_bytes: u64,
}

/// What a program left when it ended by itself.
pub struct Exit {
    /// As a shell would give it.
    pub code: i32,
    pub stdout: Vec<u8>,
    /// The end of it.
    pub stderr: String,
}

/// Why a program did not end by itself, or did not start.
pub struct Stopped {
    /// It continues "The command ".
    pub reason: String,
    /// The end of it.
    pub stderr: String,
}

impl From<String> for Stopped {
    fn from(reason: String) -> Self {
        Self {
            reason,
            stderr: String::new(),
        }
    }
}

async fn read_end(mut stream: impl AsyncRead + Unpin, end: &mut Vec<u8>) {
    let mut chunk = vec![0; STDERR_BYTES];
    while let Ok(size @ 1..) = stream.read(&mut chunk).await {
        end.extend(&chunk[..size]);
        end.drain(..end.len().saturating_sub(STDERR_BYTES));
    }
}

impl Transport {
    /// Runs `command` to its end.
    pub async fn run_command(&self, command: Command<'_>) -> Result<Exit, Stopped> {
        self.admit(command.is_write)?;
        let _permit = PERMITS.acquire().await;
        let inherit = |name: &&str| Some(((*name).to_owned(), std::env::var_os(name)?));
        let program = Program {
            supervisor: command.supervisor,
            command: &command.words,
            folder: &command.folder,
            inherited: &BASIC_VARIABLES.iter().filter_map(inherit).collect(),
            variables: &command.variables,
        };
        let mut running = program.start(StdioMode::Pipes).map_err(|error| {
            let advice = match error.kind() {
                io::ErrorKind::ArgumentListTooLong | io::ErrorKind::InvalidInput => {
                    "Pass a long value, or one with a NUL character, in `stdin`."
                }
                _ => "Check that its `cwd` exists.",
            };
            format!("could not be started: {error}. {advice}")
        })?;
        let (mut stdin, stdout, stderr) =
            running.pipes().ok_or_else(|| "has no pipes.".to_owned())?;
        let (mut output, mut errors) = (Vec::new(), Vec::new());
        let work = async {
            let write = async {
                // A program need not read its input.
                let _ = stdin.write_all(command.stdin.as_bytes()).await;
                drop(stdin);
                Ok(())
            };
            let read = async {
                let read = stdout
                    .take(command.max_bytes + 1)
                    .read_to_end(&mut output)
                    .await;
                if read.map_err(|error| format!("could not be read: {error}"))? as u64
                    > command.max_bytes
                {
                    let most = human_bytes(command.max_bytes);
                    return Err(format!(
                        "wrote more than {most}, and was stopped. Have it write less, or raise `limits.response_size`."
                    ));
                }
                Ok(())
            };
            let read_errors = async {
                read_end(stderr, &mut errors).await;
                Ok(())
            };
            tokio::try_join!(write, read, read_errors)?;
            Ok(running.wait().await)
        };
        let too_slow = || {
            format!(
                "took more than {:?}, and was stopped. Raise its `timeout` if it needs longer.",
                command.timeout
            )
        };
        let ended = tokio::time::timeout(command.timeout, work).await;
        let stderr = String::from_utf8_lossy(&errors).into_owned();
        match ended.unwrap_or_else(|_| Err(too_slow())) {
            Ok(code) => Ok(Exit {
                code: code.unwrap_or(-1),
                stdout: output,
                stderr,
            }),
            Err(mut reason) => {
                running.stop().await;
                reason.extend(
                    command
                        .is_write
                        .then_some(" It may have taken effect: check before you repeat it."),
                );
                Err(Stopped { reason, stderr })
            }
        }
    }
}
