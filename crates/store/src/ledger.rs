//! Every model call, and the sums that budgets are checked against.

use jiff::civil::Date;
use jiff::tz::TimeZone;
use rusqlite::params;
use serde::Serialize;
use serde_json::Value;
use toolmill_trace::{Usage, add_costs};

use crate::columns::{Count, Json};
use crate::{Result, Transaction};

#[derive(Debug)]
pub struct Booking<'a> {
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
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Spender<'a> {
    Workspace,
    /// Runs with no user count as one more user.
    User(Option<&'a str>),
    Agent(&'a str),
}

impl<'a> Spender<'a> {
    fn columns(self) -> (&'static str, &'a str) {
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

#[derive(Clone, Copy, Debug)]
pub enum Grouping {
    User,
    Agent,
    Model,
    Day,
}

#[derive(Debug, Serialize)]
pub struct UsageRow {
    /// Empty for calls with no user, or no agent.
    pub key: String,
    pub runs: u64,
    pub calls: u64,
    pub usage: Usage,
    pub cost: Option<f64>,
    /// That of the calls that have one.
    #[serde(rename = "knownCost")]
    pub known_cost: Option<f64>,
}

impl Transaction<'_> {
    /// In UTC.
    pub fn today(&self) -> Date {
        TimeZone::UTC.to_datetime(self.now).date()
    }

    pub fn book(&self, booking: &Booking<'_>) -> Result<()> {
        let (day, usage) = (self.today().to_string(), booking.usage);
        self.execute(
            "INSERT INTO ledger VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            params![
                self.time(),
                day,
                booking.run_id,
                booking.root_id,
                booking.user,
                booking.agent,
                booking.provider,
                booking.model,
                Count(usage.prompt_tokens),
                Count(usage.completion_tokens),
                Count(usage.total_tokens),
                Count(usage.cached_tokens),
                Count(usage.cache_write_tokens),
                Count(usage.thinking_tokens),
                booking.cost,
                booking.price.as_ref().map(Json),
            ],
        )?;
        let (tokens, usd) = (Count(booking.counted.tokens), booking.counted.usd);
        for (scope, id) in booking.spenders.iter().map(|spender| spender.columns()) {
            self.execute(
                "INSERT INTO spend VALUES (?, ?, ?, ?, ?) ON CONFLICT DO UPDATE
                 SET tokens = tokens + excluded.tokens, usd = round(usd + excluded.usd, 12)",
                params![scope, id, day, tokens, usd],
            )?;
        }
        Ok(())
    }

    pub fn spent(&self, spender: Spender<'_>, since: Date) -> Result<Spent> {
        let (scope, id) = spender.columns();
        let mut sums = self.rows(
            "SELECT coalesce(sum(tokens), 0), round(total(usd), 12) FROM spend
             WHERE scope = ? AND id = ? AND day >= ?",
            params![scope, id, since.to_string()],
            |row| {
                Ok(Spent {
                    tokens: row.get::<_, Count>(0)?.0,
                    usd: row.get(1)?,
                })
            },
        )?;
        Ok(sums.pop().unwrap_or_default())
    }

    /// The ledger between two days, both included.
    pub fn usage(
        &self,
        by: Grouping,
        since: Option<Date>,
        until: Option<Date>,
    ) -> Result<Vec<UsageRow>> {
        // A nested run is part of its outermost one, except to the agent that it ran.
        let (key, run) = match by {
            Grouping::User => ("coalesce(user_id, '')", "root_id"),
            Grouping::Agent => ("coalesce(agent, '')", "run_id"),
            Grouping::Model => ("model", "root_id"),
            Grouping::Day => ("day", "root_id"),
        };
        let sql = format!(
            "SELECT {key}, count(DISTINCT {run}), count(*), sum(prompt_tokens),
                    sum(completion_tokens), sum(total_tokens), sum(cached_tokens),
                    sum(cache_write_tokens), sum(thinking_tokens),
                    CASE WHEN count(cost) = count(*) THEN sum(cost) END, sum(cost)
             FROM ledger WHERE (?1 IS NULL OR day >= ?1) AND (?2 IS NULL OR day <= ?2)
             GROUP BY 1 ORDER BY 1"
        );
        let days = [since, until].map(|day| day.map(|day| day.to_string()));
        self.rows(&sql, days, |row| {
            let count = |index: usize| row.get(index).map(|Count(count)| count);
            Ok(UsageRow {
                key: row.get(0)?,
                runs: count(1)?,
                calls: count(2)?,
                usage: Usage {
                    prompt_tokens: count(3)?,
                    completion_tokens: count(4)?,
                    total_tokens: count(5)?,
                    cached_tokens: count(6)?,
                    cache_write_tokens: count(7)?,
                    thinking_tokens: count(8)?,
                },
                cost: add_costs(row.get(9)?, Some(0.0)),
                known_cost: add_costs(row.get(10)?, Some(0.0)),
            })
        })
    }
}
