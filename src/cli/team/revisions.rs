//! `tm sync`, `tm watch` and `tm revisions`.

use std::time::{Duration, Instant};

use clap::{Args, Subcommand};
use serde_json::{Value, json};
use toolmill_text::head;
use toolmill_workbench::{
    Caller, Gatherer, Operation, Outcome, Reply, Result, Role, files_as_arguments,
};

use super::on_store;
use crate::cli::Desk;
use crate::cli::lists::time;
use crate::cli::output::{Shown, print, tell, tell_error, warn};
use crate::cli::signals::interruption;
use crate::cli::style::{BAD, DIM, GOOD, WARN, cell, items, paint, safe, table};

const PATHS_SHOWN: usize = 20;
const SHORTEST_POLL: Duration = Duration::from_millis(150);
const RETRY: Duration = Duration::from_secs(2);

#[derive(Args, Default)]
pub struct Sync {
    /// Check, and show what would change
    #[arg(long)]
    dry_run: bool,
    /// Kept with the revision, such as a commit's id
    #[arg(short = 'm', long)]
    reason: Option<String>,
}

#[derive(Subcommand)]
pub enum Revisions {
    /// List them, the newest first
    List {
        /// How many
        #[arg(short = 'n', long, default_value_t = 20)]
        limit: u32,
    },
    /// Serve an earlier one again
    Rollback {
        /// Default: the one before the current
        #[arg(value_name = "NUMBER|ID")]
        to: Option<String>,
        /// Kept with the revision
        #[arg(short = 'm', long)]
        reason: Option<String>,
    },
}

async fn publish(desk: &Desk, gatherer: &mut Gatherer, options: &Sync) -> Result<Reply> {
    let mut args = files_as_arguments(gatherer.read()?);
    args["reason"] = json!(options.reason);
    args["dryRun"] = options.dry_run.into();
    desk.call("publish_revision", args).await
}

/// Asked first, since a server that refuses a large upload may hang up before its reason is read.
async fn may_publish(desk: &Desk) -> Result<()> {
    if desk.remote.is_none() {
        return Desk::caller().allow(Operation::PublishRevision);
    }
    let me = desk.call("who_am_i", json!({})).await?.body;
    let role = serde_json::from_value(me["role"].clone()).unwrap_or(Role::Viewer);
    let caller =
        (me["agent"].as_str()).map_or(Caller::person(role), |key| Caller::agent(role, key));
    caller.allow(Operation::PublishRevision)
}

pub async fn sync(desk: &Desk, options: &Sync) -> Result<Shown> {
    may_publish(desk).await?;
    let reply = publish(desk, &mut Gatherer::new(desk.root()?), options).await?;
    if !desk.json {
        tell(&paint(DIM, &format!("To {}:", destination(desk))));
    }
    Ok(shown(desk, reply))
}

fn destination(desk: &Desk) -> String {
    match &desk.remote {
        Some(remote) => remote.origin(),
        None if desk.bench.is_store_shared() => "the database".to_owned(),
        None => "this folder's own store".to_owned(),
    }
}

fn shown(desk: &Desk, reply: Reply) -> Shown {
    let text = if desk.json {
        String::new()
    } else {
        report(&reply.body)
    };
    Shown::text(reply, text)
}

/// Polls, since file events are lost on some mounts, and a checkout may hold more folders than can be watched.
pub async fn watch(desk: &Desk) -> Result<Shown> {
    let mut gatherer = Gatherer::new(desk.root()?);
    // A bad token or address would otherwise look like a broken edit.
    may_publish(desk).await?;
    let place = destination(desk);
    tell(&paint(
        DIM,
        &format!("Publishing to {place} on every save. Ctrl-C stops."),
    ));
    let watching = async {
        let (mut tried, mut failure) = (None, None);
        loop {
            let stamp = settled(&mut gatherer, tried, failure.is_some()).await;
            let outcome = publish(desk, &mut gatherer, &Sync::default()).await;
            let text = outcome.as_ref().err().map(ToString::to_string);
            let is_passing = (outcome.as_ref()).is_err_and(|it| it.outcome() == Outcome::Failed);
            let is_news = match &outcome {
                Ok(reply) => {
                    reply.body["published"] == true || failure.is_some() || tried.is_none()
                }
                Err(_) => text != failure,
            };
            if is_news {
                announce(desk, outcome);
            }
            (tried, failure) = ((!is_passing).then_some(stamp), text);
            if is_passing {
                tokio::time::sleep(RETRY).await;
            }
        }
    };
    let _: Option<()> = interruption().run_until_cancelled(watching).await;
    Ok(Shown::already())
}

/// The files' stamp, once it differs from `tried` and has stopped changing.
async fn settled(gatherer: &mut Gatherer, tried: Option<u64>, is_broken: bool) -> u64 {
    let mut last = None;
    loop {
        let started = Instant::now();
        if is_broken {
            // The mend may be to write a hook's file that was missing.
            gatherer.look_again();
        }
        let stamp = Some(gatherer.stamp());
        if let Some(stamp) = stamp.filter(|_| stamp == last && stamp != tried) {
            return stamp;
        }
        last = stamp;
        // A large workspace is looked at less often, to stay at a few percent of a core.
        tokio::time::sleep(SHORTEST_POLL.max(started.elapsed() * 30)).await;
    }
}

fn announce(desk: &Desk, outcome: Result<Reply>) {
    match outcome {
        outcome if desk.json => print(&format!("{}\n", outcome.unwrap_or_else(Reply::from).body)),
        Ok(reply) => print(&report(&reply.body)),
        Err(error) => {
            tell_error(&error);
            tell(&paint(
                WARN,
                "Nothing was published; the last good revision is still served.",
            ));
        }
    }
}

pub async fn run(desk: &Desk, command: Option<Revisions>) -> Result<Shown> {
    let limit = match command.unwrap_or(Revisions::List { limit: 20 }) {
        Revisions::List { limit } => limit,
        Revisions::Rollback { to, reason } => {
            let args = json!({"to": to, "reason": reason});
            return Ok(shown(
                desk,
                on_store(desk, "roll_back_revision", args).await?,
            ));
        }
    };
    let reply = on_store(desk, "list_revisions", json!({"limit": limit})).await?;
    let headings = ["NUMBER", "ID", "WHEN (UTC)", "WHO", "FILES", "WHY"];
    let none = "Nothing is published. `tm sync` publishes the files.";
    let text = table(headings, &reply.body["revisions"], none, |it| {
        let current = if it["isCurrent"] == true {
            " (current)"
        } else {
            ""
        };
        [
            cell(&it["number"]) + current,
            short_id(it),
            time(&it["createdAt"]),
            cell(&it["author"]),
            counts(&it["changes"]),
            cell(&it["reason"]),
        ]
    });
    Ok(Shown::text(reply, text))
}

fn short_id(release: &Value) -> String {
    head(&cell(&release["revision"]), 12).to_string()
}

/// Empty if nothing changed.
fn counts(changes: &Value) -> String {
    let kinds = ["added", "changed", "removed"].map(|kind| (items(&changes[kind]).len(), kind));
    let counted = kinds.iter().filter(|(count, _)| *count > 0);
    let parts: Vec<_> = counted
        .map(|(count, kind)| format!("{count} {kind}"))
        .collect();
    parts.join(", ")
}

/// Whether the files differ from the revision that was current.
pub fn has_changes(outcome: &Value) -> bool {
    !counts(&outcome["changes"]).is_empty()
}

/// What came of publishing, on one line.
pub fn summary(outcome: &Value) -> String {
    let (release, counts) = (&outcome["release"], counts(&outcome["changes"]));
    let name = format!("revision {} ({})", release["number"], short_id(release));
    match outcome["published"] == true {
        true => format!("Published {name}: {counts}."),
        false if counts.is_empty() => format!("Nothing changed: {name} is current."),
        false => format!("Not published: {counts}."),
    }
}

fn report(outcome: &Value) -> String {
    for problem in items(&outcome["problems"]) {
        let [file, line, message, help] =
            ["file", "line", "message", "help"].map(|it| cell(&problem[it]));
        warn(&format!("{file}:{line}: {message}. {help}"));
    }
    let mut text = String::new();
    for (kind, style, mark) in [
        ("added", GOOD, '+'),
        ("changed", WARN, '~'),
        ("removed", BAD, '-'),
    ] {
        let paths = items(&outcome["changes"][kind]);
        for path in paths.iter().take(PATHS_SHOWN) {
            text += &(paint(style, &format!("{mark} {}", safe(&cell(path)))) + "\n");
        }
        if paths.len() > PATHS_SHOWN {
            text += &paint(
                DIM,
                &format!("{mark} and {} more\n", paths.len() - PATHS_SHOWN),
            );
        }
    }
    text + &summary(outcome) + "\n"
}
