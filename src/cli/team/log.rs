//! `tm monitor` and `tm logs`.

use clap::Args;
use serde_json::{Value, json};
use toolmill_text::{excerpt, human_duration};
use toolmill_workbench::{CHANGE_KINDS, EVENT_KINDS, Reply, Result, Start};
use wildmatch::WildMatch;

use super::follow::Reader;
use crate::cli::Desk;
use crate::cli::output::{Shown, tell};
use crate::cli::style::{BAD, BOLD, DIM, GOOD, WARN, cell, paint, safe};

#[derive(Args)]
pub struct Monitor {
    /// A name or a glob
    #[arg(long, value_name = "NAME")]
    tool: Option<String>,
    /// Only the calls that this agent made
    #[arg(long, value_name = "KEY")]
    agent: Option<String>,
    /// Only those booked to this end user
    #[arg(long, value_name = "ID", allow_negative_numbers = true)]
    user: Option<String>,
    /// Only those that ended so
    #[arg(long, value_parser = ["success", "error", "cancelled"])]
    status: Option<String>,
    /// Start this many tool runs back
    #[arg(short = 'n', long, value_name = "COUNT", default_value_t = 0)]
    last: u32,
    /// Start just past this cursor
    #[arg(long, value_name = "CURSOR", conflicts_with = "last")]
    after: Option<u64>,
}

#[derive(Args)]
pub struct Logs {
    /// Go on with each new event; with --json, as JSON Lines
    #[arg(short, long)]
    follow: bool,
    /// Only events of these kinds
    #[arg(long, value_delimiter = ',', value_parser = EVENT_KINDS)]
    kind: Vec<String>,
    /// Only who changed what
    #[arg(long, conflicts_with = "kind")]
    changes: bool,
    /// Start this many events back
    #[arg(short = 'n', long, value_name = "COUNT", default_value_t = 100)]
    last: u32,
    /// Start just past this cursor; 0 is the log's start
    #[arg(long, value_name = "CURSOR", conflicts_with = "last")]
    after: Option<u64>,
}

fn start(after: Option<u64>, last: u32) -> Start {
    after.map_or(Start::Last(last), |it| {
        Start::After(it.try_into().unwrap_or(i64::MAX))
    })
}

impl Monitor {
    fn wants(&self, call: &Value) -> bool {
        let is = |wanted: &Option<String>, field: &str| {
            wanted.as_ref().is_none_or(|it| call[field] == *it)
        };
        let by_token = |key: &String| call["actor"] == format!("agent:{key}");
        (self.tool.as_ref()).is_none_or(|glob| WildMatch::new(glob).matches(&cell(&call["tool"])))
            && (is(&self.agent, "agentKey") || self.agent.as_ref().is_some_and(by_token))
            && is(&self.user, "userId")
            && is(&self.status, "status")
    }
}

pub async fn monitor(desk: &Desk, options: &Monitor) -> Result<Shown> {
    let mut reader = Reader::new(
        desk,
        start(options.after, options.last),
        vec!["tool".to_owned()],
    );
    let line = |call: &Value| match options.wants(call) {
        true if desk.json => format!("{call}\n"),
        true => readable(call),
        false => String::new(),
    };
    let ready = || {
        tell(&paint(
            DIM,
            "Watching tool runs; times are UTC. Ctrl-C stops.",
        ))
    };
    reader.follow(line, ready).await?;
    Ok(Shown::already())
}

pub async fn logs(desk: &Desk, options: &Logs) -> Result<Shown> {
    let kinds = match options.changes {
        true => CHANGE_KINDS.map(str::to_owned).to_vec(),
        false => options.kind.clone(),
    };
    let mut reader = Reader::new(desk, start(options.after, options.last), kinds);
    let line = |event: &Value| {
        if desk.json {
            format!("{event}\n")
        } else {
            raw(event)
        }
    };
    if options.follow {
        reader.follow(line, || {}).await?;
    } else if desk.json {
        let mut events = Vec::new();
        let keep = |event: &Value| {
            events.push(event.clone());
            true
        };
        reader.catch_up(keep).await?;
        let fields = json!({"count": events.len(), "cursor": reader.cursor(), "events": events});
        return Ok(Shown::json(Reply::success(fields)));
    } else {
        reader.print(line).await?;
    }
    Ok(Shown::already())
}

fn readable(call: &Value) -> String {
    let status = cell(&call["status"]);
    let style = match status.as_str() {
        "success" => GOOD,
        "error" => BAD,
        _ => WARN,
    };
    let caller =
        (call["agentKey"].as_str()).map_or(cell(&call["actor"]), |key| format!("agent:{key}"));
    let dry = if call["dryRun"] == true { " (dry)" } else { "" };
    let one_line = |text: &str, most| safe(&excerpt(text, most));
    let mut text = format!(
        "{}  {}  {:<20}  {}  {:>8}  {}  {}\n",
        paint(DIM, cell(&call["time"]).get(11..23).unwrap_or_default()),
        paint(
            BOLD,
            &format!("{:<24}", one_line(&cell(&call["tool"]), 100))
        ),
        one_line(&caller, 100),
        paint(style, &format!("{:<13}", status + dry)),
        human_duration(call["durationMs"].as_f64().unwrap_or_default()),
        paint(DIM, &cell(&call["debugId"])),
        one_line(&cell(&call["args"]), 160),
    );
    if let Some(error) = call["error"].as_str() {
        text += &format!("{:14}{}\n", "", paint(BAD, &one_line(error, 300)));
    }
    text
}

/// One line, whatever the event holds.
fn raw(event: &Value) -> String {
    let fields = event.as_object().into_iter().flatten();
    let pairs = fields
        .filter(|(name, value)| !["time", "kind"].contains(&name.as_str()) && !value.is_null());
    let is_bare = |text: &&str| {
        !text.is_empty()
            && text
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "_-.:@/".contains(c))
    };
    let pairs = pairs.map(|(name, value)| match value.as_str().filter(is_bare) {
        Some(word) => format!(" {name}={word}"),
        None => format!(" {name}={value}"),
    });
    let (time, kind) = (cell(&event["time"]), cell(&event["kind"]));
    safe(&format!("{time} {kind}{}", pairs.collect::<String>())) + "\n"
}
