//! Samples the memory and the number of a process and its descendants, since the kernel keeps no
//! peak for a group.

use std::fs;
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use crate::Result;
use crate::mock::number_after;

#[derive(Default)]
pub struct Usage {
    /// In MiB.
    pub memory: f64,
    pub processes: usize,
}

fn read(process: u32, file: &str) -> String {
    // A process may end at any moment, and then counts as nothing.
    fs::read_to_string(format!("/proc/{process}/{file}")).unwrap_or_default()
}

fn children(process: u32) -> Vec<u32> {
    let threads = fs::read_dir(format!("/proc/{process}/task"))
        .into_iter()
        .flatten()
        .flatten();
    let lists =
        threads.filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok());
    let ids = String::from_iter(lists);
    ids.split_whitespace()
        .filter_map(|id| id.parse().ok())
        .collect()
}

pub fn sample(root: u32) -> Usage {
    let (mut own, mut code, mut processes) = (0, 0, 0);
    let mut pending = vec![(root, String::new())];
    while let Some((process, parent_command)) = pending.pop() {
        let command = read(process, "cmdline");
        // Until a child starts its program, it shows its parent's memory.
        if command.is_empty() || command == parent_command {
            continue;
        }
        let status = read(process, "status");
        let kibibytes = |field| number_after(&status, field).unwrap_or(0);
        own += kibibytes("RssAnon:") + kibibytes("RssShmem:");
        // Workers are the same executable, so they share its pages.
        code = code.max(kibibytes("RssFile:"));
        processes += 1;
        pending.extend(
            children(process)
                .into_iter()
                .map(|child| (child, command.clone())),
        );
    }
    Usage {
        memory: (own + code) as f64 / 1024.0,
        processes,
    }
}

pub struct Sampler(Sender<()>, JoinHandle<Usage>);

impl Sampler {
    pub fn start(root: u32) -> Result<Self> {
        fs::metadata("/proc/thread-self/children")
            .map_err(|_| "This kernel does not list a process's children.")?;
        let (stop, stopped) = channel();
        let thread = std::thread::spawn(move || {
            let mut peak = Usage::default();
            loop {
                let started = Instant::now();
                let now = sample(root);
                peak.memory = peak.memory.max(now.memory);
                peak.processes = peak.processes.max(now.processes);
                // Reading hundreds of processes must not take a core from them.
                let pause = (started.elapsed() * 4)
                    .clamp(Duration::from_millis(5), Duration::from_millis(100));
                if stopped.recv_timeout(pause) != Err(RecvTimeoutError::Timeout) {
                    return peak;
                }
            }
        });
        Ok(Self(stop, thread))
    }

    pub fn peak(self) -> Result<Usage> {
        drop(self.0);
        Ok(self.1.join().map_err(|_| "The sampler panicked.")?)
    }
}
