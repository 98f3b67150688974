//! The commands that a team's server brings: running it, publishing to it and watching it.

mod follow;
mod log;
mod revisions;
mod serve;
mod store;
mod tokens;

use clap::Subcommand;
use toolmill_api::Result;

pub use store::Store;

use super::CommandContext;
use super::output::Output;

#[derive(Subcommand)]
#[command(defer = true)]
pub enum Team {
    /// Serve the console, the REST API, OpenAI's API and MCP over HTTP
    Serve(serve::Serve),
    /// Check the workspace's files, and publish them as a revision
    Sync(revisions::Sync),
    /// Publish a revision whenever a file changes
    Watch,
    /// List the published revisions, or roll back to one
    Revisions {
        #[command(subcommand)]
        command: Option<revisions::Revisions>,
    },
    /// Watch tool calls as they happen, in every process
    Monitor(log::Monitor),
    /// Show the log of runs and changes
    Logs(log::Logs),
    /// Create, list and revoke the server's tokens
    #[command(alias = "tokens")]
    Token {
        #[command(subcommand)]
        command: Option<tokens::Token>,
    },
    /// Back up, move or prune the store
    #[command(subcommand)]
    Store(Store),
}

impl Team {
    /// Whether the command needs only the store, and so works while tm.yaml is broken.
    pub fn tolerates_broken_files(&self) -> bool {
        match self {
            Self::Serve(_) | Self::Revisions { .. } | Self::Token { .. } => true,
            Self::Store(command) => !matches!(command, Store::Prune { .. }),
            Self::Sync(_) | Self::Watch | Self::Monitor(_) | Self::Logs(_) => false,
        }
    }
}

pub async fn run(cmd: &CommandContext, command: Team) -> Result<Output> {
    match command {
        Team::Serve(options) => serve::run(cmd, &options).await,
        Team::Sync(options) => revisions::sync(cmd, options).await,
        Team::Watch => revisions::watch(cmd).await,
        Team::Revisions { command } => revisions::run(cmd, command).await,
        Team::Monitor(options) => log::monitor(cmd, &options).await,
        Team::Logs(options) => log::logs(cmd, &options).await,
        Team::Token { command } => tokens::run(cmd, command).await,
        Team::Store(command) => store::run(cmd, command).await,
    }
}
