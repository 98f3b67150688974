//! The process between tm and a program, which outlives both just long enough to clean up.
//!
//! A coding CLI starts shells in groups and sessions of their own, so no signal reaches them all.
//! As a subreaper, the supervisor stays the ancestor of every one.

use std::ffi::OsString;
use std::io::{self, Write};
use std::process::Command;
use std::time::{Duration, Instant};

use rustix::process::{self, Pid, Signal, WaitOptions};
use tokio::signal::unix::{SignalKind, signal};

/// The first argument of a supervisor. Then come its parent's id, its stdio mode and the command.
pub const SUPERVISOR_ARGUMENT: &str = "__supervise";

/// What a supervisor adds to the stderr of a program that succeeded, but for the processes that it left.
pub const LEFT_PROCESSES: &str = "\ntm: processes were left running\n";

/// The time between asking processes to end and killing them.
const GRACE: Duration = Duration::from_secs(2);
const POLL: Duration = Duration::from_millis(100);

/// Runs as a supervisor, and returns the program's exit code as a shell would.
pub fn supervisor_main(arguments: &[OsString]) -> i32 {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build();
    runtime
        .and_then(|runtime| runtime.block_on(supervise(arguments)))
        .unwrap_or_else(|error| {
            let _ = writeln!(io::stderr(), "tm could not start the program: {error}");
            127
        })
}

async fn supervise(arguments: &[OsString]) -> io::Result<i32> {
    let [parent, stdio, program, arguments @ ..] = arguments else {
        return Err(io::Error::other("no command was given"));
    };
    let parent = parent.to_str().and_then(parse_pid);
    if stdio != "here" {
        process::setsid()?;
    }
    if stdio == "pty" {
        process::ioctl_tiocsctty(io::stdin())?;
    }
    #[cfg(target_os = "linux")]
    process::set_child_subreaper(Some(process::getpid()))?;
    // The terminal sends these two to the program as well, and they are its business.
    let _interrupt = signal(SignalKind::interrupt())?;
    let _quit = signal(SignalKind::quit())?;
    let mut asked = signal(SignalKind::terminate())?;
    let mut hung_up = signal(SignalKind::hangup())?;
    let mut child_changed = signal(SignalKind::child())?;
    let child = Pid::from_child(&Command::new(program).args(arguments).spawn()?);
    let mut tree = ProcessTree { child, code: None };
    while tree.reap() && tree.code.is_none() && process::getppid() == parent {
        tokio::select! {
            _ = asked.recv() => break,
            _ = hung_up.recv() => break,
            _ = child_changed.recv() => {}
            () = tokio::time::sleep(POLL) => {}
        }
    }
    if stdio == "strict" && tree.code == Some(0) && tree.lingers() {
        tree.end();
        io::stderr().write_all(LEFT_PROCESSES.as_bytes())?;
        return Ok(1);
    }
    tree.end();
    Ok(tree.code.unwrap_or(1))
}

/// The program, and all that descends from it.
struct ProcessTree {
    child: Pid,
    code: Option<i32>,
}

impl ProcessTree {
    /// Collects the processes that have exited, and returns whether any is left.
    fn reap(&mut self) -> bool {
        loop {
            match process::wait(WaitOptions::NOHANG) {
                Ok(Some((id, status))) if id == self.child => {
                    let killed = status.terminating_signal().map(|signal| 128 + signal);
                    self.code = status.exit_status().or(killed);
                }
                Ok(Some(_)) => {}
                outcome => return outcome.is_ok(),
            }
        }
    }

    fn signal(&self, signal: Signal) {
        let mut all = descendants();
        all.extend(Some(self.child).filter(|child| self.code.is_none() && !all.contains(child)));
        for id in all {
            let _ = process::kill_process(id, signal);
        }
    }

    /// Whether a process outlives the program for long. Helpers end a moment after their parent.
    fn lingers(&mut self) -> bool {
        let started = Instant::now();
        while self.reap() && started.elapsed() < GRACE {
            std::thread::sleep(Duration::from_millis(10));
        }
        self.reap()
    }

    /// Ends every process. It gives up on one that it may not kill, such as one that sudo started.
    fn end(&mut self) {
        let started = Instant::now();
        if self.reap() {
            self.signal(Signal::TERM);
        }
        while self.reap() && started.elapsed() < GRACE * 2 {
            if started.elapsed() > GRACE {
                self.signal(Signal::KILL);
            }
            std::thread::sleep(Duration::from_millis(10));
        }
    }
}

fn parse_pid(text: &str) -> Option<Pid> {
    Pid::from_raw(text.parse().ok()?)
}

/// Lists this process's descendants. It finds none where there is no /proc.
fn descendants() -> Vec<Pid> {
    let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
    let with_parent = |entry: std::fs::DirEntry| {
        let id = parse_pid(entry.file_name().to_str()?)?;
        let status = std::fs::read(entry.path().join("stat")).ok()?;
        // The name before it may hold spaces and brackets.
        let status = String::from_utf8_lossy(&status);
        let parent = status.rsplit_once(')')?.1.split_whitespace().nth(1)?;
        Some((id, parse_pid(parent)?))
    };
    let mut others: Vec<_> = entries.filter_map(with_parent).collect();
    let mut found = vec![process::getpid()];
    let mut next = 0;
    while let Some(&ancestor) = found.get(next) {
        let children = others.extract_if(.., |(_, parent)| *parent == ancestor);
        found.extend(children.map(|(id, _)| id));
        next += 1;
    }
    found.split_off(1)
}
