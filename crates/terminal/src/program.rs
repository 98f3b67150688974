//! Starts a program under a supervisor.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};
use tokio::process::{Child, ChildStderr, ChildStdin, ChildStdout, Command};

use crate::SUPERVISOR_ARGUMENT;

/// A program to start under a supervisor.
pub struct Program<'a> {
    /// An executable that becomes a supervisor when given [`SUPERVISOR_ARGUMENT`].
    pub supervisor: &'a Path,
    /// The program, then its arguments. No shell reads them.
    pub command: &'a [String],
    pub folder: &'a Path,
    /// The variables of this process that it gets.
    pub inherited: &'a BTreeMap<String, OsString>,
    /// The variables that are added to those.
    pub variables: &'a BTreeMap<String, String>,
}

/// What a program's stdin, stdout and stderr are connected to.
pub enum StdioMode {
    Pipes,
    /// As `Pipes`, for a program that fails if it leaves a process running. Its stderr then ends
    /// with [`crate::LEFT_PROCESSES`].
    Strict,
    /// The terminal of this process.
    Here,
    /// The program's end of a [`crate::Pty`].
    Pty(OwnedFd),
}

/// A started program. Dropping this ends the program too, without waiting for that.
pub struct RunningProgram(Child);

impl Program<'_> {
    pub fn start(&self, stdio: StdioMode) -> io::Result<RunningProgram> {
        let mut command = Command::new(self.supervisor);
        command.env_clear().envs(self.inherited);
        command.args([SUPERVISOR_ARGUMENT, &std::process::id().to_string()]);
        match stdio {
            StdioMode::Here => command.arg("here"),
            StdioMode::Pipes | StdioMode::Strict => command
                .arg(if matches!(stdio, StdioMode::Strict) {
                    "strict"
                } else {
                    "pipes"
                })
                .stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .stderr(Stdio::piped()),
            StdioMode::Pty(end) => command
                .arg("pty")
                .env("TERM", "xterm-256color")
                .stdin(end.try_clone()?)
                .stdout(end.try_clone()?)
                .stderr(end),
        };
        command.args(self.command).current_dir(self.folder);
        // Some programs trust it over their real folder.
        command.env("PWD", self.folder).envs(self.variables);
        command.spawn().map(RunningProgram)
    }
}

impl RunningProgram {
    /// Takes the pipes of a program that was started with [`StdioMode::Pipes`].
    pub fn pipes(&mut self) -> Option<(ChildStdin, ChildStdout, ChildStderr)> {
        let child = &mut self.0;
        Some((
            child.stdin.take()?,
            child.stdout.take()?,
            child.stderr.take()?,
        ))
    }

    /// Waits until the program and all that it started have gone, and returns its exit code.
    pub async fn wait(&mut self) -> Option<i32> {
        self.0.wait().await.ok()?.code()
    }

    pub async fn stop(&mut self) -> Option<i32> {
        self.ask_to_end();
        self.wait().await
    }

    fn ask_to_end(&self) {
        if let Some(id) = self.0.id().and_then(|id| Pid::from_raw(id as i32)) {
            let _ = kill_process(id, Signal::TERM);
            let _ = kill_process(id, Signal::CONT);
        }
    }
}

impl Drop for RunningProgram {
    fn drop(&mut self) {
        self.ask_to_end();
    }
}
