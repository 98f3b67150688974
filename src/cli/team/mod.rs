//! The commands that a team's server brings: running it, publishing to it and watching it.

mod follow;
mod log;
mod revisions;
mod serve;
mod store;
mod tokens;

use clap::Subcommand;
use serde_json::Value;
use toolmill_workbench::{Error, Reply, Result, Session, endpoint};

pub use store::Store;

use super::Desk;
use super::output::Shown;

#[derive(Subcommand)]
#[command(defer = true)]
pub enum Team {
    /// Serve MCP and the REST API over HTTP
    Serve(serve::Serve),
    /// Check the files, and publish them as one revision
    Sync(revisions::Sync),
    /// Sync on every save
    Watch,
    /// List what was published, or go back to it
    Revisions {
        #[command(subcommand)]
        command: Option<revisions::Revisions>,
    },
    /// Watch tool runs as they happen, from every process
    Monitor(log::Monitor),
    /// Show the log: runs, and who changed what
    Logs(log::Logs),
    /// Make, list and revoke the server's tokens
    #[command(alias = "tokens")]
    Token {
        #[command(subcommand)]
        command: Option<tokens::Token>,
    },
    /// Back up, move or prune the store
    #[command(subcommand)]
    Store(Store),
}

/// A broken tm.yaml must not stand in the way of a revocation, a rollback or a backup.
fn store_session(desk: &Desk) -> Result<Session> {
    desk.session().or_else(|error| {
        let published = || desk.bench.clone().on_revisions().session(Desk::caller());
        let session = matches!(error, Error::Load(_)).then(published);
        let session = session.and_then(Result::ok);
        session.filter(|it| it.revision_id().is_some()).ok_or(error)
    })
}

/// As [`Desk::call`], for an operation that needs the store and not the files.
async fn on_store(desk: &Desk, name: &str, args: Value) -> Result<Reply> {
    match (&desk.remote, args) {
        (None, Value::Object(args)) => store_session(desk)?.perform(endpoint(name)?, args).await,
        (_, args) => desk.call(name, args).await,
    }
}

pub async fn run(desk: &Desk, command: Team) -> Result<Shown> {
    match command {
        Team::Serve(options) => serve::run(desk, &options).await,
        Team::Sync(options) => revisions::sync(desk, &options).await,
        Team::Watch => revisions::watch(desk).await,
        Team::Revisions { command } => revisions::run(desk, command).await,
        Team::Monitor(options) => log::monitor(desk, &options).await,
        Team::Logs(options) => log::logs(desk, &options).await,
        Team::Token { command } => tokens::run(desk, command).await,
        Team::Store(command) => store::run(desk, command).await,
    }
}
