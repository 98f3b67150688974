//! Limits on spending, and the report of it.

use jiff::civil::Date;
use serde_json::{Value, json};
use toolmill_store::{Grouping, Spender, Spent, Transaction};
use toolmill_workspace::{Budget, BudgetScope, Period};

use crate::{Error, Operation, Result, Session};

pub(crate) fn covers(budget: &Budget, spender: Spender<'_>) -> bool {
    let names = |id: Option<&str>| budget.id.is_none() || budget.id.as_deref() == id;
    match (budget.scope, spender) {
        (BudgetScope::Workspace, Spender::Workspace) => true,
        (BudgetScope::User, Spender::User(id)) => names(id),
        (BudgetScope::Agent, Spender::Agent(key)) => names(Some(key)),
        _ => false,
    }
}

fn describe(budget: &Budget, spender: Spender<'_>) -> String {
    let period = match budget.period {
        Period::Day => "daily",
        Period::Month => "monthly",
    };
    let whose = match spender {
        Spender::Workspace => "the workspace".to_owned(),
        Spender::User(Some(id)) => format!("the user '{id}'"),
        Spender::User(None) => "runs with no user".to_owned(),
        Spender::Agent(key) => format!("the agent '{key}'"),
    };
    format!("{period} budget of {whose}")
}

fn first_day(store: &Transaction<'_>, budget: &Budget) -> Date {
    match budget.period {
        Period::Day => store.today(),
        Period::Month => store.today().first_of_month(),
    }
}

/// A budget that names nobody holds for each user or agent, so it lists all who have spent.
fn standing(store: &Transaction<'_>, budget: &Budget) -> Result<Value> {
    let (since, id) = (first_day(store, budget), budget.id.as_deref());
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
    let row = |(id, spent): (String, Spent)| json!({"id": (!id.is_empty()).then_some(id), "tokens": spent.tokens, "usd": spent.usd});
    Ok(json!({
        "scope": scope,
        "id": id,
        "period": if budget.period == Period::Day { "day" } else { "month" },
        "since": since,
        "tokens": budget.tokens,
        "usd": budget.usd,
        "spent": spenders.into_iter().map(row).collect::<Value>(),
    }))
}

impl Session {
    pub(crate) fn budgets(&self) -> Result<Value> {
        let budgets = self.workspace.settings().budgets();
        let rows: Vec<_> =
            self.read(|store| budgets.iter().map(|it| standing(store, it)).collect())?;
        Ok(json!({"count": rows.len(), "budgets": rows}))
    }

    /// Fails if a budget that covers one of `spenders` is spent. `unpriced` names a model with no price.
    pub(crate) fn check_budgets(
        &self,
        spenders: &[Spender<'_>],
        unpriced: Option<&str>,
    ) -> Result<()> {
        for budget in self.workspace.settings().budgets() {
            for &spender in spenders.iter().filter(|&&spender| covers(budget, spender)) {
                self.check_budget(budget, spender, unpriced)?;
            }
        }
        Ok(())
    }

    fn check_budget(
        &self,
        budget: &Budget,
        spender: Spender<'_>,
        unpriced: Option<&str>,
    ) -> Result<()> {
        if let Some(model) = unpriced.filter(|_| budget.usd.is_some()) {
            return Err(Error::Refused(format!(
                "The {} is in dollars, and the model '{model}' has no price. Add one under `prices` in tm.yaml (0 if it is free), or run `tm prices import`.",
                describe(budget, spender)
            )));
        }
        let spent = self.read(|store| Ok(store.spent(spender, first_day(store, budget))?))?;
        let amount = match (budget.tokens, budget.usd) {
            (Some(most), _) if spent.tokens >= most => format!("{} of {most} tokens", spent.tokens),
            (_, Some(most)) if spent.usd >= most => format!("${} of ${most}", spent.usd),
            _ => return Ok(()),
        };
        let renewal = match budget.period {
            Period::Day => "midnight UTC",
            Period::Month => "the next month (UTC)",
        };
        Err(Error::Failed(format!(
            "The {} is spent: {amount}. Wait until {renewal}, or raise it under `budgets` in tm.yaml.",
            describe(budget, spender)
        )))
    }

    /// The ledger between two days, both included.
    pub fn usage(&self, by: Grouping, since: Option<Date>, until: Option<Date>) -> Result<Value> {
        self.caller.allow(Operation::Usage)?;
        if let Some((since, until)) = since.zip(until).filter(|(since, until)| since > until) {
            return Err(Error::Refused(format!(
                "The first day, {since}, is after the last, {until}. Swap them."
            )));
        }
        self.bench.settle_all_now();
        let rows = self.read(|store| Ok(store.usage(by, since, until)?))?;
        Ok(json!({"rows": rows}))
    }
}
