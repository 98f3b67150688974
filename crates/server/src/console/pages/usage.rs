//! The ledger as charts, against the budgets.

use askama::Template;
use jiff::tz::TimeZone;
use jiff::{Timestamp, ToSpan};
use serde_json::{Value, json};
use toolmill_workbench::Result;

use crate::console::chart::{DayChart, Measure, percent};
use crate::console::fields::{Fields, dollars, grouped, rounded};
use crate::console::shell::View;
use crate::console::visit::Visit;

const RANKED: usize = 8;
const SPENDERS_OF_A_BUDGET: usize = 3;

struct Bar {
    label: String,
    amount: String,
    share: f64,
}

/// The greatest first, then all the rest as one.
fn ranking(rows: &[Value], by: &str, measure: Measure) -> Vec<Bar> {
    let name = |row: &Value| match row.text("key") {
        "" => format!("No {by}"),
        key => key.to_owned(),
    };
    let mut sums = Vec::from_iter(rows.iter().map(|row| (name(row), measure.of(row))));
    sums.sort_by(|a, b| b.1.total_cmp(&a.1));
    let rest = sums.split_off(if sums.len() > RANKED + 1 {
        RANKED
    } else {
        sums.len()
    });
    let most = sums.first().map_or(0.0, |it| it.1);
    let bar = |(label, sum)| Bar {
        label,
        amount: measure.brief(sum),
        share: percent(sum, most),
    };
    let others = (!rest.is_empty()).then(|| Bar {
        label: format!("{} others", grouped(rest.len() as u64)),
        amount: measure.brief(rest.iter().map(|it| it.1).sum()),
        // It has no bar, since that would dwarf the others.
        share: 0.0,
    });
    sums.into_iter().map(bar).chain(others).collect()
}

/// For each limit of a budget, those who are nearest to it.
fn meters(budget: &Value) -> Vec<Bar> {
    let scope = budget.text("scope");
    let period = if budget["period"] == "day" {
        "today"
    } else {
        "this month"
    };
    let mut meters = Vec::new();
    for (field, measure) in [("tokens", Measure::Tokens), ("usd", Measure::Cost)] {
        let Some(most) = budget[field].as_f64() else {
            continue;
        };
        let mut spenders = Vec::from_iter(budget.list("spent"));
        spenders.sort_by(|a, b| b.number(field).total_cmp(&a.number(field)));
        if spenders.is_empty() {
            spenders.push(&Value::Null);
        }
        for spender in spenders.into_iter().take(SPENDERS_OF_A_BUDGET) {
            let who = match (scope, spender.text("id")) {
                ("workspace", _) => "The workspace".to_owned(),
                _ if spender.is_null() => format!("Each {scope}"),
                (_, "") => "Runs with no user".to_owned(),
                ("user", id) => format!("User {id}"),
                (_, key) => format!("Agent {key}"),
            };
            let spent = spender.number(field);
            let unit = if measure == Measure::Tokens {
                " tokens"
            } else {
                ""
            };
            meters.push(Bar {
                label: format!("{who}, {period}"),
                amount: format!("{} of {}{unit}", measure.brief(spent), measure.brief(most)),
                share: if spent >= most {
                    100.0
                } else {
                    percent(spent, most).min(99.9)
                },
            });
        }
    }
    meters
}

#[derive(Template)]
#[template(path = "usage.html")]
struct Charts<'a> {
    visit: &'a Visit,
    days: u8,
    by_cost: bool,
    by_day: &'a [Value],
    totals: [(&'static str, String); 4],
    has_unpriced: bool,
    chart: DayChart,
    rankings: Vec<(&'static str, Vec<Bar>)>,
    meters: Vec<Bar>,
}

pub async fn charts(visit: Visit) -> Result<View> {
    let days: u8 = visit.word("days").parse().unwrap_or(30).clamp(1, 90);
    let (measure, limit) = match visit.word("measure") {
        "cost" => (Measure::Cost, "usd"),
        _ => (Measure::Tokens, "tokens"),
    };
    let today = TimeZone::UTC.to_datetime(Timestamp::now()).date();
    let first = today.saturating_sub(i32::from(days - 1).days());
    let usage = |by| visit.ask("usage", json!({"by": by, "since": first}));
    let by_day = usage("day").await?;
    let by_day = by_day.list("rows");
    let mut rankings = Vec::new();
    for by in ["agent", "model", "user"] {
        rankings.push((by, ranking(usage(by).await?.list("rows"), by, measure)));
    }
    let budgets = visit.ask("list_budgets", json!({})).await?;
    let budgets = budgets.list("budgets");
    let daily = (budgets.iter()).filter(|it| it["scope"] == "workspace" && it["period"] == "day");
    let daily = daily.filter_map(|it| it[limit].as_f64()).reduce(f64::min);
    let sum = |path| by_day.iter().map(|row| row.number(path)).sum::<f64>();
    let page = Charts {
        visit: &visit,
        days,
        by_cost: measure == Measure::Cost,
        by_day,
        totals: [
            ("Cost", dollars(sum("knownCost"))),
            ("Tokens", rounded(sum("usage.total_tokens"))),
            ("Runs", grouped(sum("runs") as u64)),
            ("Model calls", grouped(sum("calls") as u64)),
        ],
        has_unpriced: by_day.iter().any(|row| !row.has("cost")),
        chart: DayChart::new(by_day, first, days, measure, daily),
        rankings,
        meters: budgets.iter().flat_map(meters).collect(),
    };
    Ok(View::new("Usage", &page))
}
