//! `tm monitor` and `tm logs`.

use clap::Args;
use serde_json::{Value, json};
use toolmill_api::admin::{CHANGE_KINDS, EVENT_KINDS};
use toolmill_api::{Reply, Result};
use toolmill_text::{excerpt, human_duration};
use wildmatch::WildMatch;

use super::follow::LogReader;
use crate::cli::CommandContext;
use crate::cli::output::{Output, hint};
use crate::cli::style::{BAD, BOLD, DIM, GOOD, WARN, cell, paint, safe, when};

#[derive(Args)]
pub struct Monitor {
    /// Only the calls of this tool, by name or glob
    #[arg(long, value_name = "NAME")]
    tool: Option<String>,
    /// Only the calls that this agent made
    #[arg(long, value_name = "KEY")]
    agent: Option<String>,
    /// Only this end user's calls
    #[arg(long, value_name = "ID", allow_negative_numbers = true)]
    user: Option<String>,
    /// Only the calls that ended with this status
    #[arg(long, value_parser = ["success", "error", "cancelled"])]
    status: Option<String>,
    /// First show this many earlier calls
    #[arg(short = 'n', long, value_name = "COUNT", default_value_t = 0)]
    last: u32,
    /// Continue after the event with this cursor
    #[arg(long, value_name = "CURSOR", conflicts_with = "last")]
    after: Option<u64>,
}

#[derive(Args)]
pub struct Logs {
    /// Keep printing new events; with --json, as JSON Lines
    #[arg(short, long)]
    follow: bool,
    /// Only events of these kinds
    #[arg(long, value_delimiter = ',', value_parser = EVENT_KINDS)]
    kind: Vec<String>,
    /// Only the events that say who changed what
    #[arg(long, conflicts_with = "kind")]
    changes: bool,
    /// Show this many of the latest events
    #[arg(short = 'n', long, value_name = "COUNT", default_value_t = 100)]
    last: u32,
    /// Continue after the event with this cursor; 0 is the start of the log
    #[arg(long, value_name = "CURSOR", conflicts_with = "last")]
    after: Option<u64>,
}

impl Monitor {
    fn wants(&self, call: &Value) -> bool {
        let is = |wanted: &Option<String>, field: &str| {
            wanted.as_ref().is_none_or(|value| call[field] == *value)
        };
        let by_token = |key: &String| call["actor"] == format!("agent:{key}");
        let fits = |glob: &String| WildMatch::new(glob).matches(&cell(&call["tool"]));
        self.tool.as_ref().is_none_or(fits)
            && (is(&self.agent, "agentKey") || self.agent.as_ref().is_some_and(by_token))
            && is(&self.user, "userId")
            && is(&self.status, "status")
    }
}

pub async fn monitor(cmd: &CommandContext, options: &Monitor) -> Result<Output> {
    let reader = LogReader::new(cmd, options.after, options.last, "tool".to_owned());
    let line = if cmd.json { json_line } else { call_line };
    let render = |call: &Value| {
        if options.wants(call) {
            line(call)
        } else {
            String::new()
        }
    };
    let ready = || hint("Watching tool runs; times are UTC. Ctrl-C stops.");
    reader.follow(&render, ready).await?;
    Ok(Output::streamed())
}

pub async fn logs(cmd: &CommandContext, options: &Logs) -> Result<Output> {
    let kinds = if options.changes {
        CHANGE_KINDS.join(",")
    } else {
        options.kind.join(",")
    };
    let mut reader = LogReader::new(cmd, options.after, options.last, kinds);
    let line = if cmd.json { json_line } else { event_line };
    if options.follow {
        reader.follow(&line, || {}).await?;
    } else if cmd.json {
        let mut page = reader.next_page().await?;
        let mut events = page.events;
        while page.has_more {
            page = reader.next_page().await?;
            events.extend(page.events);
        }
        let fields = json!({"count": events.len(), "cursor": page.cursor, "events": events});
        return Ok(Output::json(Reply::success(fields)));
    } else {
        reader.print(&line).await?;
    }
    Ok(Output::streamed())
}

fn json_line(event: &Value) -> String {
    format!("{event}\n")
}

/// A tool call in columns, with its error below.
fn call_line(call: &Value) -> String {
    let status = cell(&call["status"]);
    let style = match status.as_str() {
        "success" => GOOD,
        "error" => BAD,
        _ => WARN,
    };
    let status = status + when(call["dryRun"] == true, " (dry)");
    let agent = call["agentKey"].as_str().map(|key| format!("agent:{key}"));
    let one_line = |text: &str, most| safe(&excerpt(text, most));
    let tool = one_line(&cell(&call["tool"]), 100);
    let mut text = format!(
        "{}  {}  {:<20}  {}  {:>8}  {}  {}\n",
        paint(DIM, cell(&call["time"]).get(11..23).unwrap_or_default()),
        paint(BOLD, &format!("{tool:<24}")),
        one_line(&agent.unwrap_or_else(|| cell(&call["actor"])), 100),
        paint(style, &format!("{status:<13}")),
        human_duration(call["durationMs"].as_f64().unwrap_or_default()),
        paint(DIM, &cell(&call["debugId"])),
        one_line(&cell(&call["args"]), 160),
    );
    if let Some(error) = call["error"].as_str() {
        text += &format!("{:14}{}\n", "", paint(BAD, &one_line(error, 300)));
    }
    text
}

/// An event on one line, whatever it holds.
fn event_line(event: &Value) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "_-.:@/".contains(c);
    let mut line = format!("{} {}", cell(&event["time"]), cell(&event["kind"]));
    for (name, value) in event.as_object().into_iter().flatten() {
        line += &match value.as_str() {
            _ if name == "time" || name == "kind" || value.is_null() => continue,
            Some(word) if !word.is_empty() && word.chars().all(is_plain) => {
                format!(" {name}={word}")
            }
            _ => format!(" {name}={value}"),
        };
    }
    safe(&line) + "\n"
}
