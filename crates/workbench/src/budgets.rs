//! Limits on spending, and the report of it.

use std::convert::Infallible;
use std::time::Duration;

use jiff::civil::Date;
use serde_json::{Value, json};
use toolmill_store::{Durability, Grouping, Spender, Spent, Transaction};
use toolmill_workspace::{Budget, BudgetScope, Period};

use crate::{Error, Operation, Result, Session, Workbench};

const BETWEEN_RENEWALS: Duration = Duration::from_secs(5);
/// How long the call of a killed process can keep others waiting.
const RESERVATION_HOLDS: Duration = Duration::from_secs(30);
/// Between the looks of a call that waits for room in a budget.
const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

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

/// How much of the budget `spent` is, if it is all of it.
fn excess(budget: &Budget, spent: Spent) -> Option<String> {
    match (budget.tokens, budget.usd) {
        (Some(most), _) if spent.tokens >= most => {
            Some(format!("{} of {most} tokens", spent.tokens))
        }
        (_, Some(most)) if spent.usd >= most => Some(format!("${} of ${most}", spent.usd)),
        _ => None,
    }
}

/// What `spender` has spent, or an error if that is the whole budget.
fn unspent(store: &Transaction<'_>, budget: &Budget, spender: Spender<'_>) -> Result<Spent> {
    let spent = store.spent(spender, first_day(store, budget))?;
    let Some(amount) = excess(budget, spent) else {
        return Ok(spent);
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

/// A call's estimate in the store. The call's booking replaces it.
pub(crate) struct Reservation {
    bench: Workbench,
    pub id: String,
}

impl Reservation {
    /// Renews it for as long as this is polled.
    pub async fn renew_forever(&self) -> Infallible {
        loop {
            tokio::time::sleep(BETWEEN_RENEWALS).await;
            // If this keeps failing, the reservation lapses and counts as spent.
            let _ = self.bench.write(Durability::Crash, |store| {
                store.renew_reservation(&self.id, store.now + RESERVATION_HOLDS)
            });
        }
    }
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
        for (budget, spender) in self.budgets_of(spenders) {
            if let Some(model) = unpriced.filter(|_| budget.usd.is_some()) {
                return Err(Error::Refused(format!(
                    "The {} is in dollars, and the model '{model}' has no price. Add one under `prices` in tm.yaml (0 if it is free), or run `tm prices import`.",
                    describe(budget, spender)
                )));
            }
            self.read(|store| unspent(store, budget, spender))?;
        }
        Ok(())
    }

    fn budgets_of<'a>(
        &'a self,
        spenders: &'a [Spender<'a>],
    ) -> impl Iterator<Item = (&'a Budget, Spender<'a>)> {
        let budgets = self.workspace.settings().budgets().iter();
        let pairs =
            budgets.flat_map(|budget| spenders.iter().map(move |&spender| (budget, spender)));
        pairs.filter(|&(budget, spender)| covers(budget, spender))
    }

    /// Sets `estimate` aside for a call, if a budget covers it. While the calls under way could
    /// spend what is left, it waits to see what they do spend.
    pub(crate) async fn reserve(
        &self,
        spenders: &[Spender<'_>],
        estimate: Spent,
    ) -> Result<Option<Reservation>> {
        if self.budgets_of(spenders).next().is_none() {
            return Ok(None);
        }
        let id = ulid::Ulid::generate().to_string();
        // The inner error is a refusal, which must not undo the counting of lapsed reservations.
        let try_to_reserve = |store: &Transaction<'_>| -> Result<Result<bool>> {
            store.begin_reserving()?;
            let mut has_room = true;
            for (budget, spender) in self.budgets_of(spenders) {
                // In this order, a call that is booked meanwhile is counted twice and not missed.
                let reserved = store.reserved(spender)?;
                let spent = match unspent(store, budget, spender) {
                    Err(error @ Error::Store(_)) => return Err(error),
                    Err(refusal) => return Ok(Err(refusal)),
                    Ok(spent) => spent,
                };
                let both = Spent {
                    tokens: spent.tokens.saturating_add(reserved.tokens),
                    usd: spent.usd + reserved.usd,
                };
                has_room &= excess(budget, both).is_none();
            }
            if has_room {
                store.reserve(&id, spenders, estimate, store.now + RESERVATION_HOLDS)?;
            }
            Ok(Ok(has_room))
        };
        let mut pause = FIRST_PAUSE;
        loop {
            // Calls that cannot be booked would never use a budget up.
            self.bench.check_writes()?;
            let tried = self.write(Durability::Crash, try_to_reserve);
            if tried.inspect_err(|_| self.bench.note_lost_write())?? {
                let bench = self.bench.clone();
                return Ok(Some(Reservation { bench, id }));
            }
            tokio::time::sleep(pause).await;
            pause = LONGEST_PAUSE.min(pause * 2);
        }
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
