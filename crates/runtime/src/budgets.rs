//! Limits on spending.

use std::convert::Infallible;
use std::time::Duration;

use jiff::civil::Date;
use toolmill_api::{Error, Result};
use toolmill_store::{Durability, Spender, Spent, Transaction};
use toolmill_workspace::{Budget, BudgetScope, Period};

use crate::context::RunContext;
use crate::storage::Storage;

const BETWEEN_RENEWALS: Duration = Duration::from_secs(5);
/// How long the call of a killed process can keep others waiting.
const RESERVATION_HOLDS: Duration = Duration::from_secs(30);
/// The first pause of a call that waits for room in a budget.
const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

/// Whether `budget` limits what `spender` spends.
pub fn covers(budget: &Budget, spender: Spender<'_>) -> bool {
    let names = |id: Option<&str>| budget.id.is_none() || budget.id.as_deref() == id;
    match (budget.scope, spender) {
        (BudgetScope::Workspace, Spender::Workspace) => true,
        (BudgetScope::User, Spender::User(id)) => names(id),
        (BudgetScope::Agent, Spender::Agent(key)) => names(Some(key)),
        _ => false,
    }
}

fn title(period: Period) -> &'static str {
    match period {
        Period::Day => "daily budget of",
        Period::Month => "monthly budget of",
    }
}

fn describe(budget: &Budget, spender: Spender<'_>) -> String {
    let whose = match spender {
        Spender::Workspace => "the workspace".to_owned(),
        Spender::User(Some(id)) => format!("the user '{id}'"),
        Spender::User(None) => "runs with no user".to_owned(),
        Spender::Agent(key) => format!("the agent '{key}'"),
    };
    format!("{} {whose}", title(budget.period))
}

/// The first day of the budget's current period.
pub fn first_day(store: &Transaction<'_>, budget: &Budget) -> Date {
    match budget.period {
        Period::Day => store.today(),
        Period::Month => store.today().first_of_month(),
    }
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
fn spent_within(store: &Transaction<'_>, budget: &Budget, spender: Spender<'_>) -> Result<Spent> {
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

/// Whether a run's `error` is that of [`spent_within`].
pub fn is_spent_budget(error: &str) -> bool {
    let names = |period| error.starts_with(&format!("The {} ", title(period)));
    (names(Period::Day) || names(Period::Month)) && error.contains(" is spent: ")
}

/// Keeps the reservation `id`, if there is one, from lapsing for as long as this is polled.
pub(crate) async fn renew_forever(storage: &Storage, id: Option<&str>) -> Infallible {
    let Some(id) = id else {
        return std::future::pending().await;
    };
    loop {
        tokio::time::sleep(BETWEEN_RENEWALS).await;
        // If this keeps failing, the reservation lapses and counts as spent.
        storage.write_or_log("A reservation in a budget was not renewed.", |store| {
            store.renew_reservation(id, store.now + RESERVATION_HOLDS)
        });
    }
}

/// Fails if a budget that covers the run is spent. `unpriced` names a model with no price.
pub(crate) fn check_budgets(run: &RunContext, unpriced: Option<&str>) -> Result<()> {
    for (budget, spender) in budgets_of(run) {
        if let Some(model) = unpriced.filter(|_| budget.usd.is_some()) {
            return Err(Error::Refused(format!(
                "The {} is in dollars, and the model '{model}' has no price. Add one under `prices` in tm.yaml (0 if it is free), or run `tm prices import`.",
                describe(budget, spender)
            )));
        }
        run.storage()
            .lookup(|store| spent_within(store, budget, spender))?;
    }
    Ok(())
}

/// Each budget that covers the run, with the spender that it counts.
fn budgets_of(run: &RunContext) -> impl Iterator<Item = (&Budget, Spender<'_>)> {
    run.cx.settings().budgets.iter().flat_map(move |budget| {
        let covered = run
            .spenders()
            .into_iter()
            .filter(move |spender| covers(budget, *spender));
        covered.map(move |spender| (budget, spender))
    })
}

/// Sets `estimate` aside for a call if a budget covers it, and returns the reservation's id. While
/// the calls under way could spend what is left, it waits to see what they do spend.
pub(crate) async fn reserve(
    run: &RunContext,
    estimate: impl FnOnce() -> Spent,
) -> Result<Option<String>> {
    if budgets_of(run).next().is_none() {
        return Ok(None);
    }
    let storage = run.storage();
    let estimate = estimate();
    let id = ulid::Ulid::generate().to_string();
    // The inner error is a refusal, which must not undo the counting of lapsed reservations.
    let try_to_reserve = |store: &Transaction<'_>| -> Result<Result<bool>> {
        store.begin_reserving()?;
        let mut has_room = true;
        for (budget, spender) in budgets_of(run) {
            // In this order, a call that is booked meanwhile is counted twice and not missed.
            let reserved = store.reserved(spender)?;
            let spent = match spent_within(store, budget, spender) {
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
            store.reserve(
                &id,
                &run.spenders(),
                estimate,
                store.now + RESERVATION_HOLDS,
            )?;
        }
        Ok(Ok(has_room))
    };
    let mut pause = FIRST_PAUSE;
    loop {
        // Calls that cannot be booked would never use a budget up.
        storage.check_writes()?;
        let tried = storage.write(Durability::Crash, try_to_reserve);
        if tried.inspect_err(|_| storage.note_lost_write())?? {
            return Ok(Some(id));
        }
        tokio::time::sleep(pause).await;
        pause = LONGEST_PAUSE.min(pause * 2);
    }
}
