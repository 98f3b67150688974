//! The grammar of the commands on stored runs.

use std::path::PathBuf;

use clap::Args;
use toolmill_api::UserId;
use toolmill_api::lists::ListRuns;
use toolmill_store::Rating;
use toolmill_trace::Status;

use super::arguments::one_of;

#[derive(Args)]
pub struct Inspect {
    pub debug_id: String,
    /// Show long values in full, and response headers
    #[arg(short, long)]
    pub verbose: bool,
    /// Turn the run into a test case, with its recording, in tests/NAME.yaml
    #[arg(long, value_name = "NAME")]
    pub save_test: Option<Option<String>>,
}

#[derive(Args)]
pub struct Resume {
    pub debug_id: String,
    /// Send the variable NAME as the end user's secret of that name; repeatable
    #[arg(long, value_name = "NAME")]
    pub user_secret: Vec<String>,
}

#[derive(Args)]
pub struct Runs {
    #[command(flatten)]
    pub filter: RunFilter,
    /// Turn the listed runs into test cases, with their recordings, in tests/NAME.yaml
    #[arg(long, value_name = "NAME")]
    pub save_tests: Option<String>,
}

#[derive(Args)]
pub struct Score {
    /// A YAML file with the keys of a test case's `expect`
    #[arg(long, value_name = "FILE")]
    pub expect: PathBuf,
    /// The name to store the scores under. Default: the file's name
    #[arg(long)]
    pub name: Option<String>,
    #[command(flatten)]
    pub filter: RunFilter,
}

#[derive(Args)]
pub struct RunFilter {
    /// Only this agent's runs
    #[arg(long, value_name = "KEY")]
    pub agent: Option<String>,
    /// Only direct runs of this tool
    #[arg(long, value_name = "NAME", conflicts_with = "agent")]
    pub tool: Option<String>,
    /// Only this task's runs
    #[arg(long, value_name = "NAME", conflicts_with_all = ["agent", "tool"])]
    pub task: Option<String>,
    /// Only this end user's runs
    #[arg(long, value_name = "ID", allow_negative_numbers = true)]
    pub user: Option<String>,
    /// Only runs with this status
    #[arg(long, value_parser = one_of::<Status>(["success", "error", "cancelled", "running", "interrupted", "waiting"]))]
    pub status: Option<Status>,
    /// Only runs with all of these words in their id, user, tools or text
    #[arg(long, value_name = "TEXT")]
    pub search: Option<String>,
    /// Only runs that called this tool
    #[arg(long, value_name = "TOOL")]
    pub called: Option<String>,
    /// Only runs in which a tool call failed; with --called, a call of that tool
    #[arg(long)]
    pub tool_failed: bool,
    /// Only runs since this day (in UTC), time or age, such as 2026-01-31 or 2h
    #[arg(long, value_name = "WHEN")]
    pub since: Option<String>,
    /// Only runs up to this day, time or age
    #[arg(long, value_name = "WHEN")]
    pub until: Option<String>,
    /// Only runs with this rating
    #[arg(long, value_name = "RATING", value_parser = one_of::<Rating>(["up", "down"]))]
    pub feedback: Option<Rating>,
    /// Take this many of the newest runs
    #[arg(short = 'n', long, default_value_t = 20)]
    pub limit: u32,
    /// Take this many runs at random, instead of the newest
    #[arg(long, value_name = "COUNT", conflicts_with = "limit", value_parser = clap::value_parser!(u32).range(1..))]
    pub sample: Option<u32>,
}

impl From<RunFilter> for ListRuns {
    fn from(filter: RunFilter) -> Self {
        Self {
            agent_key: filter.agent,
            tool: filter.tool,
            task: filter.task,
            user_id: filter.user.map(UserId),
            status: filter.status,
            search: filter.search,
            called: filter.called,
            tool_failed: filter.tool_failed,
            feedback: filter.feedback,
            since: filter.since,
            until: filter.until,
            sample: filter.sample.is_some(),
            limit: filter.sample.or(Some(filter.limit)),
            ..Self::default()
        }
    }
}
