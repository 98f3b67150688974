//! Rows that are measured at their usual size and at ten times it, to show how their cost grows.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Instant;

use crate::program::{Program, milliseconds_since};
use crate::report::{at_most, line, time};
use crate::stage::Stage;
use crate::{Options, Result};

pub const MIB: f64 = 1024.0 * 1024.0;
/// How much a figure may grow with ten times the work.
pub const LINEAR: f64 = 11.0;
pub const FLAT: f64 = 1.5;

/// A row's name, and the function that measures it at one size.
pub type Row = (&'static str, fn(&mut Trial) -> Result);

/// One row at one size.
pub struct Trial<'a> {
    pub stage: &'a Stage,
    name: &'static str,
    /// 1 or 10.
    pub times: usize,
    /// The figures at the usual size.
    usual: Vec<(String, f64)>,
}

impl Trial<'_> {
    /// How many of something this trial does. Even a rehearsal does several.
    pub fn scaled(&self, usual: usize) -> usize {
        self.stage.scaled(usual * self.times).max(2)
    }

    /// A new workspace. `limits` are set only at ten times the size, so the usual one has the defaults.
    pub fn workspace(&self, limits: &str) -> Result<PathBuf> {
        let folder = self.stage.copy("growth", &self.folder_name())?;
        if self.times > 1 {
            let settings = folder.join("tm.yaml");
            fs::write(
                &settings,
                fs::read_to_string(&settings)? + &format!("limits: {{{limits}}}\n"),
            )?;
        }
        Ok(folder)
    }

    pub fn folder_name(&self) -> String {
        format!("{}-{}", self.name, self.times)
    }

    /// Judges a figure by `target` at the usual size, and by its `growth` at ten times that.
    pub fn figure(&mut self, what: &str, value: f64, target: Option<f64>, growth: f64) -> Result {
        if let Some((_, usual)) = self.usual.iter().find(|(name, _)| name == what) {
            return at_most(
                &format!("{what}: {value:.2}; times the usual"),
                value / usual,
                growth,
            );
        }
        self.usual.push((what.to_owned(), value));
        match target {
            Some(target) => at_most(what, value, (target * 100.0).round() / 100.0),
            None => line(&format!("- {what}: {value:.2}")),
        }
    }

    /// Runs a command and gives its output. Its memory is reported even if it fails.
    pub fn weigh(
        &mut self,
        what: &str,
        program: &Program,
        target: Option<f64>,
        growth: f64,
    ) -> Result<String> {
        let (ended, memory) = program.try_weighed()?;
        self.figure(&format!("{what}, MiB of memory"), memory, target, growth)?;
        Ok(ended?.stdout)
    }
}

/// The size of all files below a folder, in MiB.
pub fn folder_size(folder: &Path) -> Result<f64> {
    let sizes = fs::read_dir(folder)?.map(|entry| {
        let entry = entry?;
        match entry.metadata()? {
            metadata if metadata.is_dir() => folder_size(&entry.path()),
            metadata => Ok(metadata.len() as f64 / MIB),
        }
    });
    sizes.sum()
}

/// Gives the names of the rows that failed. A failure ends only its own row.
pub fn measure(stage: &Stage, options: &Options, rows: &[Row]) -> Result<Vec<&'static str>> {
    let sizes: &[usize] = if options.usual_size { &[1] } else { &[1, 10] };
    let mut failed = Vec::new();
    for &(name, measure) in rows {
        if !options.row.is_empty() && !options.row.iter().any(|chosen| chosen == name) {
            continue;
        }
        let mut trial = Trial {
            stage,
            name,
            times: 1,
            usual: Vec::new(),
        };
        for &times in sizes {
            trial.times = times;
            let size = if times == 1 {
                "the usual size"
            } else {
                "ten times the size"
            };
            line(&format!("\n`{name}`, at {size}:\n"))?;
            let started = Instant::now();
            let outcome = measure(&mut trial);
            let took = time(milliseconds_since(started));
            stage.remove(&trial.folder_name());
            if let Err(error) = outcome {
                line(&format!("- FAILED after {took}: {error}"))?;
                stage.mock.take_counts();
                failed.push(name);
                break;
            }
            line(&format!("- All results are right, after {took}."))?;
        }
    }
    Ok(failed)
}
