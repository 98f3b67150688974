//! Reports of spending: the ledger, and where each budget stands.

use jiff::civil::Date;
use toolmill_api::admin::{BudgetList, BudgetStatus, GetUsage, ListBudgets, Spending, UsageReport};
use toolmill_api::{Error, Result, non_blank};
use toolmill_runtime::{RequestContext, first_day};
use toolmill_store::{Grouping, Spender, Spent, Transaction, UsageFilter};
use toolmill_text::excerpt;
use toolmill_workspace::{Budget, BudgetScope, Period};

use crate::handler::Handler;

impl Handler for GetUsage {
    async fn handle(self, cx: &RequestContext) -> Result<UsageReport> {
        let since = day("since", &self.since)?;
        let until = day("until", &self.until)?;
        if let Some((since, until)) = since.zip(until).filter(|(since, until)| since > until) {
            return Err(Error::Refused(format!(
                "The first day, {since}, is after the last, {until}. Swap them."
            )));
        }
        cx.runtime.storage.queue.flush_all_now();
        let by = self.by.unwrap_or(Grouping::Agent);
        let user = self.user_id.map(|id| id.0);
        let filter = UsageFilter {
            since,
            until,
            user: user.as_deref(),
            agent: self.agent_key.as_deref(),
            model: non_blank(&self.model),
        };
        let rows = cx.read(|store| Ok(store.usage(by, &filter)?))?;
        Ok(UsageReport { rows })
    }
}

fn day(name: &str, given: &Option<String>) -> Result<Option<Date>> {
    let parse = |text: &str| {
        text.parse().map_err(|_| {
            Error::Refused(format!(
                "Invalid argument `{name}`: '{}' is not a day. Write it as YYYY-MM-DD.",
                excerpt(text, 100)
            ))
        })
    };
    non_blank(given).map(parse).transpose()
}

impl Handler for ListBudgets {
    async fn handle(self, cx: &RequestContext) -> Result<BudgetList> {
        let budgets = cx.settings().budgets.iter();
        let budgets: Vec<_> =
            cx.read(|store| budgets.map(|budget| status(store, budget)).collect())?;
        Ok(BudgetList {
            count: budgets.len(),
            budgets,
        })
    }
}

/// Where a budget stands. One that names nobody holds for each user or agent, so it lists all spenders.
fn status(store: &Transaction<'_>, budget: &Budget) -> Result<BudgetStatus> {
    let since = first_day(store, budget);
    let id = budget.id.as_deref();
    let is_daily = budget.period == Period::Day;
    let (scope, only) = match budget.scope {
        BudgetScope::Workspace => ("workspace", Some(Spender::Workspace)),
        BudgetScope::User => ("user", id.map(|id| Spender::User(Some(id)))),
        BudgetScope::Agent => ("agent", id.map(Spender::Agent)),
    };
    let spenders = match only {
        Some(spender) => vec![(
            id.unwrap_or_default().to_owned(),
            store.spent(spender, since)?,
        )],
        None => store.spenders(scope, since)?,
    };
    let spending = |(id, spent): (String, Spent)| Spending {
        id: Some(id).filter(|id| !id.is_empty()),
        tokens: spent.tokens,
        usd: spent.usd,
    };
    Ok(BudgetStatus {
        scope: scope.to_owned(),
        id: budget.id.clone(),
        period: if is_daily { "day" } else { "month" }.to_owned(),
        since,
        tokens: budget.tokens,
        usd: budget.usd,
        spent: spenders.into_iter().map(spending).collect(),
    })
}
