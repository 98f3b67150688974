//! Every model call, and the sums that budgets are checked against.

use jiff::civil::Date;
use jiff::tz::TimeZone;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use toolmill_trace::{Usage, add_costs};

use crate::columns::{Count, Json, Row, params};
use crate::transaction::Dialect;
use crate::{Result, Transaction};

/// One model call, to be booked in the ledger.
#[derive(Debug)]
pub struct LedgerEntry<'a> {
    pub run_id: &'a str,
    /// The outermost run.
    pub root_id: &'a str,
    pub user: Option<&'a str>,
    /// The agent that made the call.
    pub agent: Option<&'a str>,
    pub provider: &'a str,
    pub model: &'a str,
    pub usage: Usage,
    pub cost: Option<f64>,
    /// The price that held.
    pub price: Option<Value>,
    /// Everyone whose budget the call counts against.
    pub spenders: &'a [Spender<'a>],
    /// What it counts as for them: `usage` and `cost`, or an estimate if the provider reported none.
    pub counted: Spent,
    /// The reservation that it replaces.
    pub reservation: Option<&'a str>,
}

/// Someone whose budget a call counts against.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Spender<'a> {
    Workspace,
    /// An end user. Runs with no user count as one more.
    User(Option<&'a str>),
    Agent(&'a str),
}

impl<'a> Spender<'a> {
    pub(crate) fn columns(self) -> (&'static str, &'a str) {
        match self {
            Self::Workspace => ("workspace", ""),
            Self::User(id) => ("user", id.unwrap_or_default()),
            Self::Agent(key) => ("agent", key),
        }
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Spent {
    pub tokens: u64,
    pub usd: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Grouping {
    User,
    Agent,
    Model,
    Day,
}

/// The calls to sum. A field that is `None` matches every call.
#[derive(Clone, Copy, Debug, Default)]
pub struct UsageFilter<'a> {
    /// The first day.
    pub since: Option<Date>,
    /// The last day.
    pub until: Option<Date>,
    /// Empty for the calls that have no user.
    pub user: Option<&'a str>,
    /// Empty for the calls that have no agent.
    pub agent: Option<&'a str>,
    pub model: Option<&'a str>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct UsageRow {
    /// Empty for calls with no user, or no agent.
    pub key: String,
    pub runs: u64,
    pub calls: u64,
    pub usage: Usage,
    pub cost: Option<f64>,
    /// The cost of those calls that have one.
    #[serde(rename = "knownCost")]
    pub known_cost: Option<f64>,
}

pub(crate) fn read_spent(row: &Row<'_>) -> Result<Spent> {
    Ok(Spent {
        tokens: row.get("tokens")?,
        usd: row.get("usd")?,
    })
}

impl Transaction<'_> {
    /// Returns the transaction's date, in UTC.
    pub fn today(&self) -> Date {
        TimeZone::UTC.to_datetime(self.now).date()
    }

    /// Whether the entry is in the ledger. It reads the whole day, but too rarely to be worth an index.
    fn was_booked(&self, entry: &LedgerEntry<'_>) -> Result<bool> {
        let sql = "SELECT count(*) FROM ledger WHERE day = ?1 AND run_id = ?2 AND at = ?3";
        let day = self.today().to_string();
        self.scalar(sql, params![day, entry.run_id, self.now])
    }

    /// Adds a call to the ledger and to the sums of its spenders, and ends its reservation.
    pub fn book(&self, entry: &LedgerEntry<'_>) -> Result<()> {
        if self.is_repeat && self.was_booked(entry)? {
            return Ok(());
        }
        if let Some(call) = entry.reservation {
            self.end_reservation(call)?;
        }
        let day = self.today().to_string();
        let usage = entry.usage;
        self.put(
            "INSERT INTO ledger (at, day, run_id, root_id, user_id, agent, provider, model,
                 prompt_tokens, completion_tokens, total_tokens, cached_tokens, cache_write_tokens,
                 thinking_tokens, cost, price)
             VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12, ?13, ?14, ?15, ?16)",
            params![
                self.now,
                day,
                entry.run_id,
                entry.root_id,
                entry.user,
                entry.agent,
                entry.provider,
                entry.model,
                Count(usage.prompt_tokens),
                Count(usage.completion_tokens),
                Count(usage.total_tokens),
                Count(usage.cached_tokens),
                Count(usage.cache_write_tokens),
                Count(usage.thinking_tokens),
                entry.cost,
                entry.price.as_ref().map(Json),
            ],
        )?;
        // The workspace's row first, or two transactions could each hold one that the other waits for.
        let mut spenders: Vec<_> = entry.spenders.iter().map(|who| who.columns()).collect();
        spenders.sort_unstable_by(|a, b| b.cmp(a));
        for spender in spenders {
            self.add_spend(spender, &day, entry.counted)?;
        }
        Ok(())
    }

    pub(crate) fn add_spend(
        &self,
        (scope, id): (&str, &str),
        day: &str,
        spent: Spent,
    ) -> Result<()> {
        let sql = format!(
            "INSERT INTO spend VALUES (?1, ?2, ?3, ?4, ?5) ON CONFLICT (scope, id, day) DO UPDATE
             SET tokens = spend.tokens + ?4, usd = {}",
            self.rounded("spend.usd + ?5")
        );
        let tokens = Count(spent.tokens);
        self.put(&sql, params![scope, id, day, tokens, spent.usd])
    }

    pub fn spent(&self, spender: Spender<'_>, since: Date) -> Result<Spent> {
        let (scope, id) = spender.columns();
        let sql = format!(
            "SELECT CAST(coalesce(sum(tokens), 0) AS BIGINT) AS tokens, {} AS usd FROM spend
             WHERE scope = ?1 AND id = ?2 AND day >= ?3",
            self.rounded(&format!("coalesce({}, 0)", self.exact_sum("usd")))
        );
        let sums = self.row(&sql, params![scope, id, since.to_string()], read_spent)?;
        Ok(sums.unwrap_or_default())
    }

    /// Lists each user or agent that has spent since a day, the most tokens first. `scope` is `user` or
    /// `agent`, and the id is empty for runs with no user.
    pub fn spenders(&self, scope: &str, since: Date) -> Result<Vec<(String, Spent)>> {
        let sql = format!(
            "SELECT id, CAST(sum(tokens) AS BIGINT) AS tokens, {} AS usd FROM spend
             WHERE scope = ?1 AND day >= ?2 GROUP BY id ORDER BY 2 DESC, id",
            self.rounded(&self.exact_sum("usd"))
        );
        self.rows(&sql, params![scope, since.to_string()], |row| {
            Ok((row.get("id")?, read_spent(row)?))
        })
    }

    /// Sums the ledger.
    pub fn usage(&self, by: Grouping, filter: &UsageFilter<'_>) -> Result<Vec<UsageRow>> {
        // A nested run is part of its outermost one, except to the agent that it ran.
        let (key, run) = match by {
            Grouping::User => ("coalesce(user_id, '')", "root_id"),
            Grouping::Agent => ("coalesce(agent, '')", "run_id"),
            Grouping::Model => ("model", "root_id"),
            Grouping::Day => ("day", "root_id"),
        };
        let kinds = "prompt completion total cached cache_write thinking";
        let sum = |kind| format!("CAST(sum({kind}_tokens) AS BIGINT) AS {kind}");
        let sums = kinds.split(' ').map(sum).collect::<Vec<_>>().join(", ");
        let sql = format!(
            "SELECT {key} AS key, count(DISTINCT {run}) AS runs, count(*) AS calls, {sums},
                    count(cost) AS priced, {} AS cost
             FROM ledger WHERE day >= ?1 AND day <= ?2
                 AND (?3 IS NULL OR coalesce(user_id, '') = ?3)
                 AND (?4 IS NULL OR coalesce(agent, '') = ?4) AND (?5 IS NULL OR model = ?5)
             GROUP BY 1 ORDER BY 1",
            self.rounded(&self.exact_sum("cost"))
        );
        // Always two bounds, so that an index can serve them.
        let since = filter.since.unwrap_or(Date::MIN).to_string();
        let until = filter.until.unwrap_or(Date::MAX).to_string();
        let values = params![since, until, filter.user, filter.agent, filter.model];
        self.rows(&sql, values, |row| {
            let calls: u64 = row.get("calls")?;
            let priced: u64 = row.get("priced")?;
            let known_cost = add_costs(row.get("cost")?, Some(0.0));
            Ok(UsageRow {
                key: row.get("key")?,
                runs: row.get("runs")?,
                calls,
                usage: Usage {
                    prompt_tokens: row.get("prompt")?,
                    completion_tokens: row.get("completion")?,
                    total_tokens: row.get("total")?,
                    cached_tokens: row.get("cached")?,
                    cache_write_tokens: row.get("cache_write")?,
                    thinking_tokens: row.get("thinking")?,
                },
                cost: known_cost.filter(|_| priced == calls),
                known_cost,
            })
        })
    }

    /// Returns SQL for a sum. SQLite makes up for the error of adding doubles, and PostgreSQL does not.
    fn exact_sum(&self, column: &str) -> String {
        match self.sql.dialect() {
            Dialect::Sqlite => format!("sum({column})"),
            Dialect::Postgres => format!("sum({column}::numeric)"),
        }
    }

    fn rounded(&self, usd: &str) -> String {
        match self.sql.dialect() {
            Dialect::Sqlite => format!("round({usd}, 12)"),
            Dialect::Postgres => format!("round(({usd})::numeric, 12)::float8"),
        }
    }
}
