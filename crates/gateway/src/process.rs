//! A program's process: its start, its output and its end.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::sync::mpsc;
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;
use toolmill_terminal::{LEFT_PROCESSES, Program, RunningProgram, ScratchDir, StdioMode};

use crate::Gateway;
use crate::isolation::Isolation;

/// How much of the end of a program's stderr is kept.
const KEPT_BYTES: usize = 16 << 10;

/// Is given each part of a program's output as it comes, and whether that is of stdout.
pub type OutputWatcher = Arc<dyn Fn(&[u8], bool) + Send + Sync>;

/// All that a program is started with.
pub struct Launch<'a> {
    /// An executable that can supervise and isolate it.
    pub helper: &'a Path,
    /// Waits for the process, also when nothing else does any more.
    pub tasks: &'a TaskTracker,
    /// Stops it.
    pub stop: CancellationToken,
    pub command: Vec<String>,
    pub folder: &'a Path,
    pub inherited: BTreeMap<String, OsString>,
    pub variables: BTreeMap<String, String>,
    /// Present if it is to be isolated: the Unix sockets that it may still reach.
    pub allowed_sockets: Option<Vec<PathBuf>>,
    /// The port of a web service.
    pub service_port: Option<u16>,
    pub stdin: mpsc::Receiver<Vec<u8>>,
    /// The most that it may write to stdout, and to stderr.
    pub max_output: u64,
    pub watcher: Option<OutputWatcher>,
}

/// Why a program did not start.
pub enum StartError {
    /// The system would not isolate it.
    Isolation(io::Error),
    Other(io::Error),
}

impl From<io::Error> for StartError {
    fn from(error: io::Error) -> Self {
        Self::Other(error)
    }
}

/// How a program ended.
#[derive(Clone, Copy, PartialEq)]
pub enum Ending {
    Exited(i32),
    /// It succeeded, but other processes that it had started were still running.
    LeftProcesses,
    /// It wrote too much, and was stopped.
    Flooded,
    Stopped,
}

/// A started program with its gateway. Dropping it ends both.
pub struct Process {
    pub gateway: Gateway,
    pub child: Child,
    /// The port on which this process reaches a web service.
    pub port: Option<u16>,
}

/// The program itself.
pub struct Child {
    output: Arc<Mutex<Output>>,
    /// Cancelled once it, and all that it started, has gone.
    gone: CancellationToken,
    stop: CancellationToken,
    _stop_on_drop: DropGuard,
}

#[derive(Default)]
struct Output {
    stdout: Vec<u8>,
    stderr: Vec<u8>,
    ending: Option<Ending>,
}

impl Process {
    /// Starts the program. `scratch` is removed when it has gone.
    pub async fn start(
        mut gateway: Gateway,
        scratch: ScratchDir,
        mut launch: Launch<'_>,
    ) -> Result<Self, StartError> {
        let mut port = launch.service_port;
        let isolation = launch.allowed_sockets.take();
        let isolation = isolation.map(|it| Isolation::new(&gateway, scratch.path(), it, port));
        let isolation = isolation.transpose()?;
        let mut command = Vec::new();
        match &isolation {
            Some(isolation) => {
                command.push(launch.helper.to_string_lossy().into_owned());
                command.extend(isolation.arguments()?);
            }
            None => gateway.listen()?,
        }
        command.append(&mut launch.command);
        let variables = &mut gateway.proxy_variables(scratch.path(), isolation.is_some())?;
        variables.append(&mut launch.variables);
        let program = Program {
            supervisor: launch.helper,
            command: &command,
            folder: launch.folder,
            inherited: &launch.inherited,
            variables,
        };
        let child = Child::follow(program.start(StdioMode::Strict)?, scratch, launch);
        if let Some(isolation) = isolation {
            // Its report may come at the very moment of its end.
            let silent_end = async {
                child.ended().await;
                tokio::time::sleep(Duration::from_secs(1)).await;
            };
            port = tokio::select! {
                entered = isolation.enter(&mut gateway) => entered.map_err(StartError::Isolation)?,
                () = silent_end => return Err(io::Error::other(child.stderr()).into()),
            };
        }
        Ok(Self {
            gateway,
            child,
            port,
        })
    }
}

/// Gives `take` all that comes from `pipe`. Fails once that is more than `most`.
async fn read_pipe(
    mut pipe: impl AsyncRead + Unpin,
    most: u64,
    take: impl Fn(&[u8]),
) -> Result<(), Ending> {
    let (mut buffer, mut total) = (vec![0; 16 << 10], 0);
    while let Ok(count @ 1..) = pipe.read(&mut buffer).await {
        total += count as u64;
        if total > most {
            return Err(Ending::Flooded);
        }
        take(&buffer[..count]);
    }
    Ok(())
}

impl Child {
    fn follow(mut running: RunningProgram, scratch: ScratchDir, launch: Launch<'_>) -> Self {
        let stop = launch.stop;
        let child = Self {
            output: Arc::default(),
            gone: CancellationToken::new(),
            stop: stop.clone(),
            _stop_on_drop: stop.clone().drop_guard(),
        };
        let (output, gone) = (child.output.clone(), child.gone.clone().drop_guard());
        let Launch {
            mut stdin,
            max_output,
            watcher,
            service_port,
            ..
        } = launch;
        launch.tasks.spawn(async move {
            let Some((mut input, stdout, stderr)) = running.pipes() else {
                return;
            };
            let take = |bytes: &[u8], is_stdout: bool| {
                watcher.iter().for_each(|watcher| watcher(bytes, is_stdout));
                let output = &mut *output.lock();
                // A web service's stdout is only its log.
                if is_stdout && service_port.is_none() {
                    return output.stdout.extend(bytes);
                }
                output.stderr.extend(bytes);
                output
                    .stderr
                    .drain(..output.stderr.len().saturating_sub(KEPT_BYTES));
            };
            let feed = async move {
                while let Some(bytes) = stdin.recv().await
                    && input.write_all(&bytes).await.is_ok()
                {}
                drop(input);
                std::future::pending::<Ending>().await
            };
            let read = futures_util::future::try_join(
                read_pipe(stdout, max_output, |bytes| take(bytes, true)),
                read_pipe(stderr, max_output, |bytes| take(bytes, false)),
            );
            let cut_short = tokio::select! {
                read = read => read.err(),
                never = feed => Some(never),
                () = stop.cancelled() => Some(Ending::Stopped),
            };
            let code = match cut_short {
                Some(_) => running.stop().await,
                None => running.wait().await,
            };
            drop(scratch);
            let output = &mut *output.lock();
            let own_length = output
                .stderr
                .strip_suffix(LEFT_PROCESSES.as_bytes())
                .map(<[u8]>::len);
            output.stderr.truncate(own_length.unwrap_or(usize::MAX));
            let left = own_length.map(|_| Ending::LeftProcesses);
            output.ending = cut_short.or(left).or(code.map(Ending::Exited));
            drop(gone);
        });
        child
    }

    /// Waits until the program, and all that it started, has gone.
    pub async fn ended(&self) -> Ending {
        self.gone.cancelled().await;
        self.output.lock().ending.unwrap_or(Ending::Stopped)
    }

    pub async fn stop(&self) {
        self.stop.cancel();
        self.ended().await;
    }

    pub fn stdout(&self) -> String {
        String::from_utf8_lossy(&self.output.lock().stdout).into_owned()
    }

    /// The end of what it has written to stderr since this was last asked.
    pub fn stderr(&self) -> String {
        String::from_utf8_lossy(&std::mem::take(&mut self.output.lock().stderr)).into_owned()
    }
}
