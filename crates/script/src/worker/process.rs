//! The parent's handle on a worker. Dropping it kills the process.

use std::path::Path;
use std::process::Stdio;
use std::time::Duration;
use std::{env, io, mem};

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, BufWriter};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};
use tokio::time::timeout;

use super::memory;
use super::protocol::{self, END_OF_LINE, EXIT_OUT_OF_TIME, ParentMessage, WorkerMessage};
use crate::limits::MIB;
use crate::{Limits, ScriptError};

/// The variables that a worker needs to load and to tell local time. No secret may reach it this
/// way.
const INHERITED_VARIABLES: &[&str] = &["TZ", "TZDIR", "LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH"];
/// Memory that mimalloc had set aside beforehand would escape the limit on a job's, so it must commit
/// its arenas as it goes, and give large blocks back at once. With no arenas at all, a job of 2 GiB
/// would run out of mappings.
const ALLOCATOR_SETTINGS: [(&str, &str); 2] = [
    ("MIMALLOC_ARENA_EAGER_COMMIT", "0"),
    ("MIMALLOC_ARENA_MAX_OBJECT_SIZE", "1MiB"),
];
const MAX_STDERR_BYTES: u64 = 4096;
const TIME_TO_EXIT: Duration = Duration::from_secs(5);
/// The memory past which a worker is large.
const LARGE_PEAK: u64 = 64 * MIB as u64;
/// A payload that is likely to make a worker large, for systems that do not tell its memory.
const LARGE_PAYLOAD: usize = 4 * MIB;

pub(crate) struct Worker {
    child: Child,
    input: BufWriter<ChildStdin>,
    output: BufReader<ChildStdout>,
    /// The start of the next message, kept so that an interrupted `receive` loses nothing.
    partial_line: Vec<u8>,
    largest_payload: usize,
}

impl Worker {
    pub fn start(program: &Path, args: &[String]) -> Result<Self, ScriptError> {
        let inherited = |name| Some((name, env::var_os(name)?));
        let mut command = Command::new(program);
        command
            .args(args)
            .env_clear()
            .envs(INHERITED_VARIABLES.iter().filter_map(inherited))
            .envs(ALLOCATOR_SETTINGS)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .kill_on_drop(true);
        // Ctrl-C is for the parent, which would otherwise report it as a dead worker.
        command.process_group(0);

        let unstarted = |error| {
            ScriptError::Worker(format!("could not start ({}): {error}", program.display()))
        };
        let mut child = command.spawn().map_err(unstarted)?;
        let (Some(input), Some(output)) = (child.stdin.take(), child.stdout.take()) else {
            return Err(unstarted(io::ErrorKind::BrokenPipe.into()));
        };
        Ok(Self {
            child,
            input: BufWriter::new(input),
            output: BufReader::new(output),
            partial_line: Vec::new(),
            largest_payload: 0,
        })
    }

    pub fn is_alive(&mut self) -> bool {
        matches!(self.child.try_wait(), Ok(None))
    }

    /// Whether it has held much memory, which its allocator may never give back.
    pub fn has_grown_large(&self) -> bool {
        match self.child.id().and_then(memory::peak_of) {
            Some(peak) => peak > LARGE_PEAK,
            None => self.largest_payload > LARGE_PAYLOAD,
        }
    }

    pub async fn send(&mut self, order: &ParentMessage, payload: &str) -> io::Result<()> {
        self.largest_payload = self.largest_payload.max(payload.len());
        let header = protocol::encode_header(order)?;
        for part in [&header, payload.as_bytes(), END_OF_LINE] {
            self.input.write_all(part).await?;
        }
        self.input.flush().await
    }

    /// Reads the next message, and is safe to cancel. `None` means that the worker is lost: ask
    /// [`Worker::cause_of_death`].
    pub async fn receive(&mut self) -> Option<(WorkerMessage, String)> {
        let line = &mut self.partial_line;
        self.output.read_until(b'\n', line).await.ok()?;
        protocol::decode(mem::take(line))
    }

    pub async fn cause_of_death(mut self, limits: Limits) -> ScriptError {
        drop(self.input);
        let mut stderr = Vec::new();
        let exit = timeout(TIME_TO_EXIT, async {
            if let Some(errors) = self.child.stderr.take() {
                let mut errors = errors.take(MAX_STDERR_BYTES);
                let _ = errors.read_to_end(&mut stderr).await;
            }
            self.child.wait().await
        });
        let Ok(Ok(status)) = exit.await else {
            return ScriptError::Worker("stopped answering".to_owned());
        };
        // Rust's runtime says these things just before it aborts.
        let stderr = String::from_utf8_lossy(&stderr);
        if status.code() == Some(EXIT_OUT_OF_TIME.into()) {
            ScriptError::TimeLimit(limits.compute)
        } else if stderr.contains("memory allocation of") {
            ScriptError::MemoryLimit(limits.memory)
        } else if stderr.contains("overflowed its stack") {
            ScriptError::failed(
                "too much recursion or nesting: look for a function that calls itself without end",
            )
        } else {
            let message = format!("ended unexpectedly ({status}) {}", stderr.trim());
            ScriptError::Worker(message.trim_end().to_owned())
        }
    }
}
