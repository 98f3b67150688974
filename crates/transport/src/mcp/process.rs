//! A server's process, with all that it starts.

use std::process::Stdio;
use std::{env, io};

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::process::{Child, Command};
use toolmill_secrets::BASIC_VARIABLES;

use super::Program;

/// Counts servers within servers: an entry that runs `tm mcp --tools` here would never end.
const DEPTH: &str = "TM_MCP_DEPTH";
const MAX_DEPTH: u32 = 3;

pub(super) struct Process {
    pub child: Child,
    /// Leads the process group, and ends it when its stdin closes. That happens however tm ends,
    /// and when this is dropped. While it lives, no other group can get its id.
    guard: Option<Child>,
}

impl Process {
    pub fn start(program: &Program) -> io::Result<Self> {
        let depth = env::var(DEPTH).ok().and_then(|text| text.parse().ok());
        let depth: u32 = depth.unwrap_or(0);
        if depth >= MAX_DEPTH {
            return Err(io::Error::other("it seems to start itself over and over"));
        }
        // Platforms differ on where a relative path starts once the folder is changed.
        let mut command = if program.command.contains(std::path::is_separator) {
            Command::new(program.folder.join(&program.command))
        } else {
            Command::new(&program.command)
        };
        let inherit = |name| Some((name, env::var_os(name)?));
        command
            .args(&program.args)
            .current_dir(&program.folder)
            .env_clear()
            .envs(BASIC_VARIABLES.iter().filter_map(inherit))
            .envs(program.env.iter().cloned())
            .env(DEPTH, (depth + 1).to_string())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        let guard = guard(&mut command);
        let child = command.kill_on_drop(guard.is_none()).spawn()?;
        Ok(Self { child, guard })
    }

    pub async fn kill(mut self) {
        self.signal(Signal::KILL);
        for process in self.guard.iter_mut().chain([&mut self.child]) {
            let _ = process.kill().await;
        }
    }

    pub fn signal(&self, signal: Signal) {
        let leader = self.guard.as_ref().unwrap_or(&self.child).id();
        if let Some(group) = leader.and_then(|id| Pid::from_raw(id as i32)) {
            let _ = kill_process_group(group, signal);
        }
    }
}

/// Puts `server` in a group of its own, which also keeps the terminal's Ctrl-C from it.
fn guard(server: &mut Command) -> Option<Child> {
    const SCRIPT: &str = "trap '' HUP INT TERM; read -r _; kill -s TERM 0; sleep 2; kill -s KILL 0";
    let guard = Command::new("/bin/sh")
        .args(["-c", SCRIPT, "tm-mcp-guard"])
        .current_dir("/")
        .env_clear()
        .envs(env::var_os("PATH").map(|path| ("PATH", path)))
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .process_group(0)
        .spawn()
        .inspect_err(|error| tracing::warn!(%error, "An MCP server has no guard process."))
        .ok();
    server.process_group(guard.as_ref().and_then(Child::id).unwrap_or(0) as i32);
    guard
}
