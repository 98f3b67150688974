//! `tm sync`, `tm watch` and `tm revisions`.

use std::time::{Duration, Instant};

use clap::{Args, Subcommand};
use toolmill_api::admin::{
    FileChanges, ListRevisions, Publication, PublishRevision, RevisionList, RollBackRevision,
    WhoAmI,
};
use toolmill_api::{Caller, Outcome, Reply, Result};
use toolmill_runtime::Gatherer;
use toolmill_store::Release;
use toolmill_text::head;
use toolmill_workbench::revisions::as_arguments;
use toolmill_workspace::Problem;

use crate::cli::output::{Output, hint, print, tell, tell_error, warn};
use crate::cli::style::{BAD, DIM, GOOD, WARN, cell, paint, table, time, when};
use crate::cli::{CommandContext, caller, interruption};

const PATHS_SHOWN: usize = 20;
const SHORTEST_POLL: Duration = Duration::from_millis(150);
const LONGEST_POLL: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_secs(2);

#[derive(Args)]
pub struct Sync {
    /// Check the files and show what would change, but publish nothing
    #[arg(long)]
    dry_run: bool,
    /// A note to keep with the revision, such as a commit's id
    #[arg(short = 'm', long)]
    reason: Option<String>,
}

#[derive(Subcommand)]
pub enum Revisions {
    /// List the revisions, the newest first
    List {
        /// How many revisions to list
        #[arg(short = 'n', long, default_value_t = 20)]
        limit: u32,
    },
    /// Serve an earlier revision again
    Rollback {
        /// The revision. Default: the one before the current revision
        #[arg(value_name = "NUMBER|ID")]
        to: Option<String>,
        /// A note to keep with the revision
        #[arg(short = 'm', long)]
        reason: Option<String>,
    },
}

/// Fails unless the caller may publish. It is asked first, since a server that refuses a large
/// upload may hang up before its reason is read.
async fn may_publish(cmd: &CommandContext) -> Result<()> {
    if cmd.remote.is_none() {
        return caller().allow::<PublishRevision>();
    }
    let me = cmd.ask(WhoAmI {}).await?;
    Caller::with_token(me.role, &me.name, me.agent.as_deref()).allow::<PublishRevision>()
}

pub async fn sync(cmd: &CommandContext, options: Sync) -> Result<Output> {
    may_publish(cmd).await?;
    let operation = PublishRevision {
        reason: options.reason,
        dry_run: options.dry_run,
        ..as_arguments(Gatherer::new(cmd.root()?).read()?)
    };
    let render = |publication| {
        hint(&format!("To {}:", destination(cmd)));
        report(publication)
    };
    cmd.show(operation, render).await
}

fn destination(cmd: &CommandContext) -> String {
    match &cmd.remote {
        Some(remote) => remote.origin(),
        None if cmd.runtime.storage.is_shared() => "the database".to_owned(),
        None => "this folder's own store".to_owned(),
    }
}

/// Publishes on every save. It polls, since file events are lost on some mounts, and a checkout
/// may hold more folders than can be watched.
pub async fn watch(cmd: &CommandContext) -> Result<Output> {
    let mut gatherer = Gatherer::new(cmd.root()?);
    // A bad token or address would otherwise look like a broken edit.
    may_publish(cmd).await?;
    let place = destination(cmd);
    hint(&format!(
        "Publishing to {place} on every save. Ctrl-C stops."
    ));
    let watching = async {
        let mut tried = None;
        let mut failure = None;
        let mut problems = Vec::new();
        loop {
            let stamp = settled(&mut gatherer, tried, &problems).await;
            let outcome = async { cmd.perform(as_arguments(gatherer.read()?)).await }.await;
            let text = outcome.as_ref().err().map(ToString::to_string);
            problems = outcome
                .as_ref()
                .err()
                .map_or(Vec::new(), |error| error.problems().to_vec());
            let is_transient = matches!(&outcome, Err(error) if error.outcome() == Outcome::Failed);
            let is_news = match &outcome {
                Ok((_, done)) => done.published || failure.is_some() || tried.is_none(),
                Err(_) => text != failure,
            };
            if is_news {
                announce(cmd, outcome);
            }
            tried = (!is_transient).then_some(stamp);
            failure = text;
            if is_transient {
                tokio::time::sleep(RETRY).await;
            }
        }
    };
    let _: Option<()> = interruption().run_until_cancelled(watching).await;
    Ok(Output::streamed())
}

/// The files' stamp, once it differs from `tried` and has stopped changing.
async fn settled(gatherer: &mut Gatherer, tried: Option<u64>, problems: &[Problem]) -> u64 {
    let mut last = None;
    loop {
        let started = Instant::now();
        // The fix may be to write a hook's file that was missing.
        gatherer.look_again_at(problems);
        let stamp = Some(gatherer.stamp());
        if let Some(stamp) = stamp.filter(|_| stamp == last && stamp != tried) {
            return stamp;
        }
        last = stamp;
        // A large workspace is looked at less often, to spare the processor.
        let pause = (started.elapsed() * 30).clamp(SHORTEST_POLL, LONGEST_POLL);
        tokio::time::sleep(pause).await;
    }
}

fn announce(cmd: &CommandContext, outcome: Result<(Reply, Publication)>) {
    match outcome {
        Ok((reply, _)) if cmd.json => print(&format!("{}\n", reply.body)),
        Err(error) if cmd.json => print(&format!("{}\n", Reply::from(error).body)),
        Ok((_, publication)) => print(&report(publication)),
        Err(error) => {
            tell_error(&error);
            let comfort = "Nothing was published; the last good revision is still served.";
            tell(&paint(WARN, comfort));
        }
    }
}

pub async fn run(cmd: &CommandContext, command: Option<Revisions>) -> Result<Output> {
    match command.unwrap_or(Revisions::List { limit: 20 }) {
        Revisions::List { limit } => cmd.show(ListRevisions { limit: Some(limit) }, list).await,
        Revisions::Rollback { to, reason } => {
            cmd.show(RollBackRevision { to, reason }, report).await
        }
    }
}

fn list(list: RevisionList) -> String {
    let none = "Nothing is published. `tm sync` publishes the files.";
    table(&list.revisions, none, |entry| {
        let release = &entry.release;
        let current = when(entry.is_current, " (current)");
        [
            ("NUMBER", cell(release.number) + current),
            ("ID", cell(short_id(release))),
            ("WHEN (UTC)", time(release.created_at)),
            ("WHO", cell(&release.author)),
            ("FILES", counts(&entry.changes)),
            ("WHY", cell(&release.reason)),
        ]
    })
}

fn short_id(release: &Release) -> &str {
    head(&release.revision, 12)
}

/// How many files were added, changed and removed. It is empty if none was.
pub fn counts(changes: &FileChanges) -> String {
    let count =
        |paths: &[String], kind| (!paths.is_empty()).then(|| format!("{} {kind}", paths.len()));
    let mut counts = Vec::from_iter(count(&changes.added, "added"));
    counts.extend(count(&changes.changed, "changed"));
    counts.extend(count(&changes.removed, "removed"));
    counts.join(", ")
}

/// What came of publishing, on one line.
pub fn summary(publication: &Publication) -> String {
    let counts = counts(&publication.changes);
    let name = |release: &Release| format!("revision {} ({})", release.number, short_id(release));
    match publication.release.as_ref().map(name) {
        Some(name) if publication.published => format!("Published {name}: {counts}."),
        Some(name) if counts.is_empty() => format!("Nothing changed: {name} is current."),
        _ => format!("Not published: {counts}."),
    }
}

fn report(publication: Publication) -> String {
    for problem in publication.problems.iter().flatten() {
        let place = format!("{}:{}", problem.file, problem.line);
        warn(&format!("{place}: {}. {}", problem.message, problem.help));
    }
    let mut text = String::new();
    for (paths, style, mark) in [
        (&publication.changes.added, GOOD, '+'),
        (&publication.changes.changed, WARN, '~'),
        (&publication.changes.removed, BAD, '-'),
    ] {
        for path in paths.iter().take(PATHS_SHOWN) {
            text += &(paint(style, &format!("{mark} {path}")) + "\n");
        }
        if let more @ 1.. = paths.len().saturating_sub(PATHS_SHOWN) {
            text += &paint(DIM, &format!("{mark} and {more} more\n"));
        }
    }
    text + &summary(&publication) + "\n"
}
