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

/// The first argument of a supervisor. Then come its parent's id, a stdio and the command.
pub const SUPERVISOR_ARGUMENT: &str = "__supervise";

/// Between asking processes to end and killing them.
const GRACE: Duration = Duration::from_secs(2);
const POLL: Duration = Duration::from_millis(100);

/// Gives the program's exit code, as a shell would.
pub fn supervisor_main(arguments: &[OsString]) -> i32 {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build();
    runtime
        .and_then(|it| it.block_on(supervise(arguments)))
        .unwrap_or_else(|error| {
            let _ = writeln!(io::stderr(), "tm could not start the program: {error}");
            127
        })
}

async fn supervise(arguments: &[OsString]) -> io::Result<i32> {
    let [parent, stdio, program, arguments @ ..] = arguments else {
        return Err(io::Error::other("no command was given"));
    };
    let parent = parent
        .to_str()
        .and_then(|id| Pid::from_raw(id.parse().ok()?));
    if stdio != "here" {
        process::setsid()?;
    }
    if stdio == "pty" {
        process::ioctl_tiocsctty(io::stdin())?;
    }
    #[cfg(target_os = "linux")]
    process::set_child_subreaper(Some(process::getpid()))?;
    // The terminal sends these two to the program as well, and they are its business.
    let _heard = (
        signal(SignalKind::interrupt())?,
        signal(SignalKind::quit())?,
    );
    let (mut asked, mut hung_up) = (
        signal(SignalKind::terminate())?,
        signal(SignalKind::hangup())?,
    );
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
    tree.end();
    Ok(tree.code.unwrap_or(1))
}

/// The program, and all that descends from it.
struct ProcessTree {
    child: Pid,
    code: Option<i32>,
}

impl ProcessTree {
    /// Whether any process is left.
    fn reap(&mut self) -> bool {
        loop {
            match process::wait(WaitOptions::NOHANG) {
                Ok(Some((id, status))) if id == self.child => {
                    self.code = status
                        .exit_status()
                        .or(status.terminating_signal().map(|it| 128 + it));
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

    /// It gives up on a process that it may not kill, such as one that sudo started.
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

/// Empty where there is no /proc.
fn descendants() -> Vec<Pid> {
    let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
    let with_parent = |entry: std::fs::DirEntry| {
        let id = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?;
        let status = std::fs::read(entry.path().join("stat")).ok()?;
        // The name before it may hold spaces and brackets.
        let status = String::from_utf8_lossy(&status);
        let parent = status.rsplit_once(')')?.1.split_whitespace().nth(1)?;
        Some((id, Pid::from_raw(parent.parse().ok()?)?))
    };
    let mut others: Vec<_> = entries.filter_map(with_parent).collect();
    let (mut found, mut next) = (vec![process::getpid()], 0);
    while let Some(&ancestor) = found.get(next) {
        found.extend(
            others
                .extract_if(.., |(_, parent)| *parent == ancestor)
                .map(|(id, _)| id),
        );
        next += 1;
    }
    found.split_off(1)
}
