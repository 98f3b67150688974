//! Running a server: spending, the log, tokens, revisions and pruning.

use std::collections::BTreeMap;

use indexmap::IndexMap;
use jiff::civil::Date;
use serde_json::Value;
use toolmill_store::{Grouping, Release, Token, UsageRow};
use toolmill_workspace::Problem;

use crate::policy::Role;
use crate::values::UserId;

/// The kinds of event that say who changed what. They are never pruned.
pub const CHANGE_KINDS: [&str; 8] = [
    "session", "agent", "preset", "notes", "approval", "token", "revision", "prune",
];

pub const EVENT_KINDS: [&str; 11] = [
    "tool", "run", "session", "agent", "preset", "notes", "approval", "token", "revision", "prune",
    "notice",
];

operations! {
    /// Sum the ledger's tokens and cost.
    GetUsage("usage", "GET /usage", Admin) -> UsageReport {
        #[schemars(with = "Option<String>", extend("enum" = ["agent", "user", "model", "day"]))]
        by: Option<Grouping>,
        /// The first day, as YYYY-MM-DD in UTC.
        since: Option<String>,
        /// The last day.
        until: Option<String>,
        /// Only this end user's calls. Empty for those with no user.
        user_id: Option<UserId>,
        agent_key: Option<String>,
        model: Option<String>,
    }

    /// List the budgets, each with what is spent of it in the current period.
    ListBudgets("list_budgets", "GET /budgets", Admin) -> BudgetList {}

    /// Give a number for each kind of thing, which differs once something of that kind has changed.
    ListChanges("list_changes", "GET /changes", Viewer) -> ChangeStamps {}

    /// Read up to 500 events of the log, the oldest first.
    ListEvents("list_events", "GET /events", Admin) -> EventPage {
        /// The cursor of the last event that you have.
        #[schemars(range(min = 0))] after: Option<i64>,
        /// Without `after`, start this many events before the end. Default: 100.
        last: Option<u32>,
        /// Only these, separated by commas.
        kinds: Option<String>,
    }

    /// Say whom the token stands for, and which revision is served.
    WhoAmI("who_am_i", "GET /me", Viewer) -> Identity {}

    /// List the tokens, without their values.
    ListTokens("list_tokens", "GET /tokens", Person) -> TokenList {
        /// Also those that were revoked or have expired.
        #[serde(default)] all: bool,
    }

    /// Make a token. Its value is in this reply only.
    CreateToken("create_token", "POST /tokens", Person) -> NewToken {
        name: String,
        #[schemars(with = "String", extend("enum" = ["app", "viewer", "member", "admin"]))] role: Role,
        /// For the role app: the keys or globs of the agents that it may run.
        #[serde(default, skip_serializing_if = "Vec::is_empty")] #[schemars(length(max = 100))] runs: Vec<String>,
        /// The key of the agent that the token's holder acts as.
        agent: Option<String>,
        /// Such as 90d or 12h. Default: never.
        expires_in: Option<String>,
    }

    /// End a token, at once and on every replica.
    RevokeToken("revoke_token", "DELETE /tokens/{name}", Person) -> RevokedToken {
        name: String,
    }

    /// List what was published, the newest first.
    ListRevisions("list_revisions", "GET /revisions", Viewer) -> RevisionList {
        /// Default: 20.
        #[schemars(range(min = 1, max = 1000))] limit: Option<u32>,
    }

    /// Check a workspace's files and, if they are sound, serve them in place of the current ones.
    PublishRevision("publish_revision", "POST /revisions", Person) -> Publication {
        /// Each path from the workspace's root, with its text.
        files: BTreeMap<String, String>,
        /// Those that are not UTF-8, in base64.
        #[serde(default)] binary_files: BTreeMap<String, String>,
        #[schemars(length(max = 2000))] reason: Option<String>,
        /// Check and compare, and publish nothing.
        #[serde(default)] dry_run: bool,
    }

    /// List the files in which the server's own folder differs from the revision that it serves. On
    /// PostgreSQL there are none, since a replica's folder is not where files are edited.
    ListUnsyncedFiles("list_unsynced_files", "GET /revisions/unsynced", Admin) -> FileChanges {}

    /// Serve an earlier revision again.
    RollBackRevision("roll_back_revision", "POST /revisions/rollback", Person) -> Publication {
        /// A release's number, or the start of a revision's id. Default: the one before the current.
        to: Option<String>,
        #[schemars(length(max = 2000))] reason: Option<String>,
    }

    /// Delete old runs and their lines of the log. The ledger and the record of changes stay.
    PruneRuns("prune_runs", "POST /runs/prune", Person) -> PrunedRuns {
        /// Such as 30d. Default: limits.run_retention.
        older_than: Option<String>,
    }
}

records! {
    struct UsageReport {
        rows: Vec<UsageRow>,
    }

    struct BudgetList {
        count: usize,
        budgets: Vec<BudgetStatus>,
    }

    /// A budget, and what is spent of it in the current period.
    struct BudgetStatus {
        /// `workspace`, `user` or `agent`.
        scope: String,
        id: Option<String>,
        /// `day` or `month`.
        period: String,
        #[schemars(with = "String")] since: Date,
        tokens: Option<u64>,
        usd: Option<f64>,
        spent: Vec<Spending>,
    }

    struct Spending {
        id: Option<String>,
        tokens: u64,
        usd: f64,
    }

    struct ChangeStamps {
        stamps: IndexMap<String, i64>,
    }

    struct EventPage {
        count: usize,
        /// Where the next page starts.
        cursor: i64,
        has_more: bool,
        /// Each has `cursor`, `time`, `kind` and `actor`, and the fields of its kind.
        events: Vec<Value>,
    }

    #[derive(Default)]
    #[serde(default)]
    struct Identity {
        name: String,
        role: Role,
        agent: Option<String>,
        revision: Option<String>,
        version: String,
    }

    struct TokenList {
        count: usize,
        tokens: Vec<TokenSummary>,
    }

    struct TokenSummary {
        #[serde(flatten)] token: Token,
        /// `active`, `revoked` or `expired`.
        state: String,
    }

    struct NewToken {
        #[serde(flatten)] summary: TokenSummary,
        token: String,
        warnings: Vec<String>,
    }

    struct RevokedToken {
        name: String,
    }

    struct RevisionList {
        count: usize,
        revisions: Vec<RevisionSummary>,
    }

    struct RevisionSummary {
        #[serde(flatten)] release: Release,
        is_current: bool,
        changes: FileChanges,
    }

    /// What publishing or going back did.
    struct Publication {
        published: bool,
        /// The release that is current now.
        release: Option<Release>,
        changes: FileChanges,
        /// The warnings of the check. Going back checks nothing.
        #[serde(skip_serializing_if = "Option::is_none")] problems: Option<Vec<Problem>>,
    }

    /// The paths in which two revisions differ.
    #[derive(Default)]
    struct FileChanges {
        added: Vec<String>,
        changed: Vec<String>,
        removed: Vec<String>,
    }

    struct PrunedRuns {
        deleted: usize,
        older_than: String,
    }
}
