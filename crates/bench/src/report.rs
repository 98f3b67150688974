//! Prints figures as Markdown. A missed target is reported, and is no failure.

use std::io::{Write, stdout};

use crate::Result;
use crate::program::Timings;

pub fn line(text: &str) -> Result {
    Ok(writeln!(stdout(), "{text}")?)
}

pub fn time(milliseconds: f64) -> String {
    match milliseconds {
        ..2.0 => format!("{milliseconds:.2} ms"),
        ..100.0 => format!("{milliseconds:.1} ms"),
        ..1000.0 => format!("{milliseconds:.0} ms"),
        _ => format!("{:.2} s", milliseconds / 1000.0),
    }
}

pub fn table<'a>(title: &str, rows: impl IntoIterator<Item = &'a Timings>) -> Result {
    line(&format!(
        "\n| {title} | Median | 10th to 90th percentile | Runs | Peak memory |\n|---|---|---|---|---|"
    ))?;
    for row in rows {
        let [low, median, high] = [10, 50, 90].map(|percent| time(row.percentile(percent)));
        let (name, runs, memory) = (&row.name, row.samples.len(), row.memory);
        line(&format!(
            "| {name} | {median} | {low} to {high} | {runs} | {memory:.1} MiB |"
        ))?;
    }
    line("")
}

pub fn at_least(what: &str, value: f64, target: f64) -> Result {
    verdict(what, value, "at least", target, value >= target)
}

pub fn at_most(what: &str, value: f64, target: f64) -> Result {
    verdict(what, value, "at most", target, value <= target)
}

fn verdict(what: &str, value: f64, bound: &str, target: f64, holds: bool) -> Result {
    let word = if holds { "holds" } else { "MISSED" };
    line(&format!("- {what}: {value:.2} ({bound} {target}: {word})"))
}
