//! Measures tm beside its peers, and checks every result. `checks/bench/run` installs the peers and
//! starts this; docs/performance.md has the method.

mod cases;
mod cold;
mod load;
mod mock;
mod program;
mod report;
mod stage;
mod stdio;
mod stored;

use std::path::PathBuf;

use clap::{Parser, ValueEnum};

use stage::Stage;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

#[derive(Parser)]
struct Options {
    #[arg(long)]
    tm: PathBuf,
    /// The folder with the workspace and the peers' files.
    #[arg(long)]
    files: PathBuf,
    /// Does a hundredth of the work, to show that the benchmark runs. Its figures mean nothing.
    #[arg(long)]
    rehearse: bool,
    /// Default: all.
    parts: Vec<Part>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Part {
    Cold,
    Stdio,
    Cases,
    Load,
    Stored,
}

fn main() -> Result {
    let options = Options::parse();
    let stage = Stage::new(&options)?;
    let parts = match options.parts.as_slice() {
        [] => Part::value_variants(),
        chosen => chosen,
    };
    for part in parts {
        match part {
            Part::Cold => cold::measure(&stage)?,
            Part::Stdio => stdio::measure(&stage)?,
            Part::Cases => cases::measure(&stage)?,
            Part::Load => load::measure(&stage)?,
            Part::Stored => stored::measure(&stage)?,
        }
    }
    Ok(())
}

/// A fast wrong answer must not count.
fn require(holds: bool, otherwise: impl FnOnce() -> String) -> Result {
    if holds {
        Ok(())
    } else {
        Err(otherwise().into())
    }
}
