//! The grammar of `tm test` and `tm compare`.

use std::num::NonZeroU16;
use std::path::PathBuf;

use clap::Args;

#[derive(Args)]
#[command(
    after_help = "By default, a case with a recording is replayed and one without runs live. Writes are stubbed."
)]
pub struct Test {
    /// Only the cases with this text in their name or file, or that test this agent or tool
    pub filter: Option<String>,
    /// Run live, and save the recordings under recordings/
    #[arg(long, group = "mode")]
    pub record: bool,
    /// Replay, run live only the steps that a recording lacks, and save the result
    #[arg(long, group = "mode")]
    pub refresh: bool,
    /// Only replay, which needs no network and no secrets
    #[arg(long, group = "mode")]
    pub replay: bool,
    /// Run live, and ignore the recordings
    #[arg(long, group = "mode")]
    pub live: bool,
    /// Send the recorded reads to the live APIs, and report responses whose shape has changed
    #[arg(long, group = "mode", conflicts_with_all = ["update", "allow_writes", "shard", "junit", "markdown", "baseline", "watch"])]
    pub drift: bool,
    /// Compare the shape of the fakes' responses with the real services' recorded responses
    #[arg(long, group = "mode", conflicts_with_all = ["update", "allow_writes", "shard", "junit", "markdown", "baseline", "watch"])]
    pub check_fakes: bool,
    /// Run nothing; delete the recordings and snapshots that belong to no case
    #[arg(long, group = "mode", conflicts_with_all = ["filter", "update", "shard", "junit", "markdown", "baseline", "watch"])]
    pub prune: bool,
    /// Write the snapshots instead of comparing with them
    #[arg(long)]
    pub update: bool,
    /// Really send the writes of cases that run live
    #[arg(long)]
    pub allow_writes: bool,
    /// Also run each tool with its `args_fixture`
    #[arg(long)]
    pub fixtures: bool,
    /// How many cases run at once. Default: 8, or 1 with --allow-writes
    #[arg(short, long, value_name = "N")]
    pub jobs: Option<NonZeroU16>,
    /// Split the cases into N parts, and run only part I
    #[arg(long, value_name = "I/N", value_parser = shard)]
    pub shard: Option<(usize, usize)>,
    /// Also write a JUnit XML report
    #[arg(long, value_name = "FILE")]
    pub junit: Option<PathBuf>,
    /// Also write a report in Markdown, for a pull request
    #[arg(long, value_name = "FILE")]
    pub markdown: Option<PathBuf>,
    /// Also replay the cases as they are at this git ref, and report what differs
    #[arg(long, value_name = "REF")]
    pub baseline: Option<String>,
    /// Run again whenever a file changes
    #[arg(long, conflicts_with_all = ["record", "refresh", "update", "allow_writes", "json"])]
    pub watch: bool,
}

fn shard(text: &str) -> Result<(usize, usize), &'static str> {
    let numbers = text
        .split_once('/')
        .and_then(|(part, parts)| Some((part.parse().ok()?, parts.parse().ok()?)));
    let numbers = numbers.filter(|(part, parts)| (1..=*parts).contains(part));
    numbers.ok_or("write it like 2/4, counting from 1")
}

#[derive(Args)]
#[command(after_help = "Both sides run live, with writes stubbed.")]
pub struct Compare {
    /// The first side: an agent's key, a preset's name (or preset:NAME), a pending proposal's id, or git:REF
    pub a: String,
    /// The second side, in the same forms
    pub b: String,
    /// Only the cases with this text in their name or file
    pub filter: Option<String>,
    /// Give the agent B the prompt in this file; - is stdin
    #[arg(long, value_name = "FILE")]
    pub prompt: Option<PathBuf>,
    /// How many times each case runs on each side. Default: the case's `repeat`, and at least 5
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=1000))]
    pub repeat: Option<u32>,
    /// How many cases run at once. Default: 8
    #[arg(short, long, value_name = "N")]
    pub jobs: Option<NonZeroU16>,
}
