//! Runs and times whole commands.

use std::fs::File;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::Instant;

use serde_json::Value;

use crate::memory::Sampler;
use crate::{Result, require};

#[derive(Clone)]
pub struct Program {
    pub path: PathBuf,
    pub args: Vec<String>,
    pub folder: PathBuf,
    pub mock_url: String,
    /// A file that `run` gives it on stdin.
    pub input: Option<PathBuf>,
}

pub struct Ended {
    pub milliseconds: f64,
    pub stdout: String,
}

impl Program {
    pub fn command(&self) -> Command {
        let mut command = Command::new(&self.path);
        command.args(&self.args).current_dir(&self.folder);
        command.env("MOCK_URL", &self.mock_url).stdin(Stdio::null());
        command
    }

    /// The same, started by another program.
    pub fn under(&self, program: &str, options: impl IntoIterator<Item = String>) -> Self {
        let mut args = Vec::from_iter(options);
        args.push(self.path.display().to_string());
        args.extend(self.args.iter().cloned());
        Self {
            path: program.into(),
            args,
            ..self.clone()
        }
    }

    /// From before its start to its exit, which must be a success.
    pub fn run(&self) -> Result<Ended> {
        self.run_with(|_| ())
    }

    /// `on_start` gets the id of the process.
    fn run_with(&self, on_start: impl FnOnce(u32)) -> Result<Ended> {
        let mut command = self.command();
        command.stdout(Stdio::piped()).stderr(Stdio::piped());
        if let Some(input) = &self.input {
            command.stdin(File::open(input)?);
        }
        let started = Instant::now();
        let child = command
            .spawn()
            .map_err(|error| format!("{command:?}: {error}"))?;
        on_start(child.id());
        let output = child.wait_with_output()?;
        let milliseconds = milliseconds_since(started);
        let stdout = String::from_utf8(output.stdout)?;
        require(output.status.success(), || {
            let stderr = String::from_utf8_lossy(&output.stderr);
            let (path, args) = (self.path.display(), self.args.join(" "));
            format!(
                "`{path} {args}` failed: {} {}",
                ending(&stdout),
                ending(&stderr)
            )
        })?;
        Ok(Ended {
            milliseconds,
            stdout,
        })
    }

    pub fn json(&self) -> Result<Value> {
        Ok(serde_json::from_str(&self.run()?.stdout)?)
    }

    /// With its peak resident memory in MiB, that of its workers included.
    pub fn run_weighed(&self) -> Result<(Ended, f64)> {
        let (ended, memory) = self.try_weighed()?;
        Ok((ended?, memory))
    }

    /// The same, but with the memory of a run that failed too.
    pub fn try_weighed(&self) -> Result<(Result<Ended>, f64)> {
        let report = tempfile::NamedTempFile::new()?;
        let output = format!("--output={}", report.path().display());
        let weighed = self.under("time", ["--quiet".into(), "--format=%M".into(), output]);
        let mut sampler = Err("GNU time did not start.".into());
        let ended = weighed.run_with(|process| sampler = Sampler::start(process));
        let together = sampler?.peak()?.memory;
        // GNU time misses no peak, but knows only that of the largest process.
        let kibibytes: f64 = std::fs::read_to_string(report.path())?.trim().parse()?;
        Ok((ended, together.max(kibibytes / 1024.0)))
    }
}

/// The last words of an output, on one line. That is where a program says why it failed.
fn ending(output: &str) -> String {
    let mut words = Vec::from_iter(output.split_whitespace().rev().take(100));
    words.reverse();
    format!("{:.2000}", words.join(" "))
}

pub fn milliseconds_since(started: Instant) -> f64 {
    started.elapsed().as_secs_f64() * 1000.0
}

/// A process that is killed when this is dropped.
pub struct Running(pub Child);

impl Running {
    /// In MiB.
    pub fn peak_memory(&self) -> Result<f64> {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.0.id()))?;
        let (_, rest) = status
            .split_once("VmHWM:")
            .ok_or("The process has ended.")?;
        let kibibytes: f64 = rest.split_whitespace().next().unwrap_or_default().parse()?;
        Ok(kibibytes / 1024.0)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// A command, and how to tell that what it printed and did is right.
pub struct Contender<'a> {
    pub name: String,
    pub program: Program,
    pub rounds: usize,
    pub check: Box<dyn Fn(&str) -> Result + 'a>,
}

/// Runs each once to warm it up, then all in turns, so that a noisy spell hits all alike, and once
/// more to weigh it.
pub fn race<const N: usize>(contenders: [Contender<'_>; N]) -> Result<[Timings; N]> {
    let mut timings = contenders.each_ref().map(|it| Timings::of(&it.name));
    let most = contenders.iter().map(|it| it.rounds).max().unwrap_or(1);
    for round in 0..=most + 1 {
        for (contender, timings) in contenders.iter().zip(&mut timings) {
            let ended = if round == 0 {
                contender.program.run()?
            } else if round > most {
                let (ended, memory) = contender.program.run_weighed()?;
                timings.memory = memory;
                ended
            } else if round * contender.rounds / most > timings.samples.len() {
                let ended = contender.program.run()?;
                timings.samples.push(ended.milliseconds);
                ended
            } else {
                continue;
            };
            (contender.check)(&ended.stdout).map_err(|it| format!("{}: {it}", contender.name))?;
        }
    }
    Ok(timings)
}

pub struct Timings {
    pub name: String,
    /// In milliseconds.
    pub samples: Vec<f64>,
    /// The peak, in MiB.
    pub memory: f64,
}

impl Timings {
    pub fn of(name: &str) -> Self {
        Self {
            name: name.to_owned(),
            samples: Vec::new(),
            memory: 0.0,
        }
    }

    /// By nearest rank.
    pub fn percentile(&self, percent: usize) -> f64 {
        let mut sorted = self.samples.clone();
        sorted.sort_by(f64::total_cmp);
        let rank = (sorted.len() * percent).div_ceil(100);
        (sorted.get(rank.saturating_sub(1)).copied()).unwrap_or(f64::NAN)
    }

    pub fn median(&self) -> f64 {
        self.percentile(50)
    }
}
