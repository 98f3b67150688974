//! Measures tm beside its peers, and checks every result. `checks/bench/run` installs the peers and
//! starts this; docs/performance.md has the method.

mod bodies;
mod cases;
mod chat;
mod client;
mod cold;
mod conversations;
mod crowd;
mod data;
mod gateway;
mod growth;
mod load;
mod memory;
mod mock;
mod program;
mod report;
mod retail;
mod search;
mod sql;
mod stage;
mod stdio;
mod stored;
mod waiting;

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
    /// The folder with the data for `retail`.
    #[arg(long)]
    retail_data: Option<PathBuf>,
    /// Does a hundredth of the work, to show that the benchmark runs. Its figures mean nothing.
    #[arg(long)]
    rehearse: bool,
    /// Leaves out ten times the size in `chat`, `bodies`, `crowd`, `conversations` and `retail`.
    #[arg(long)]
    usual_size: bool,
    /// Measures only these rows of `chat`, `bodies` and `crowd`.
    #[arg(long, value_delimiter = ',', value_parser = row_names())]
    row: Vec<String>,
    /// Default: all.
    parts: Vec<Part>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    Cold,
    Stdio,
    Cases,
    Load,
    Stored,
    Chat,
    Bodies,
    Crowd,
    Conversations,
    Waiting,
    Sql,
    Search,
    Gateway,
    Retail,
}

fn row_names() -> Vec<&'static str> {
    let rows = [chat::ROWS, bodies::ROWS, crowd::ROWS].concat();
    rows.into_iter().map(|(name, _)| name).collect()
}

fn main() -> Result {
    if std::env::args_os().nth(1) == Some(gateway::agent::COMMAND.into()) {
        return gateway::agent::run();
    }
    let options = Options::parse();
    let stage = Stage::new(&options)?;
    let parts = match options.parts.as_slice() {
        [] if !options.row.is_empty() => &[Part::Chat, Part::Bodies, Part::Crowd],
        [] => Part::value_variants(),
        chosen => chosen,
    };
    // Only the rehearsal of all parts may go without the data. Any other run fails before it measures.
    let lacks_data = parts.contains(&Part::Retail) && options.retail_data.is_none();
    let may_lack_data = options.rehearse && options.parts.is_empty();
    require(!lacks_data || may_lack_data, || retail::NO_DATA.to_owned())?;
    let mut failed = Vec::new();
    let mut measure_rows =
        |rows| growth::measure(&stage, &options, rows).map(|names| failed.extend(names));
    for part in parts {
        match part {
            Part::Cold => cold::measure(&stage)?,
            Part::Stdio => stdio::measure(&stage)?,
            Part::Cases => cases::measure(&stage)?,
            Part::Load => load::measure(&stage)?,
            Part::Stored => stored::measure(&stage)?,
            Part::Chat => measure_rows(chat::ROWS)?,
            Part::Bodies => measure_rows(bodies::ROWS)?,
            Part::Crowd => measure_rows(crowd::ROWS)?,
            Part::Conversations => conversations::measure(&stage, options.usual_size)?,
            Part::Waiting => waiting::measure(&stage)?,
            Part::Sql => sql::measure(&stage)?,
            Part::Search => search::measure(&stage)?,
            Part::Gateway => gateway::measure(&stage)?,
            Part::Retail => match &options.retail_data {
                Some(data) => retail::measure(&stage, data, options.usual_size)?,
                None => report::line(&format!("\nNOT REHEARSED: {}", retail::NO_DATA))?,
            },
        }
    }
    require(failed.is_empty(), || {
        format!("These rows failed: {}", failed.join(", "))
    })
}

/// A fast wrong answer must not count.
fn require(holds: bool, otherwise: impl FnOnce() -> String) -> Result {
    if holds {
        Ok(())
    } else {
        Err(otherwise().into())
    }
}

fn require_text(text: &str, expected: impl ToString) -> Result {
    let expected = expected.to_string();
    require(text.contains(&expected), || {
        format!("no `{expected}` in {text:.2000}")
    })
}
