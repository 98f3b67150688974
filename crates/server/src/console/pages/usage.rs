//! The ledger as charts, against the budgets.

use jiff::tz::TimeZone;
use jiff::{Timestamp, ToSpan};
use toolmill_api::admin::{BudgetStatus, GetUsage, ListBudgets, Spending};
use toolmill_store::{Grouping, UsageRow};

use crate::console::chart::{DayChart, Measure, percent};
use crate::console::format::rounded;
use crate::console::prelude::*;

const RANKED: usize = 8;
const SPENDERS_OF_A_BUDGET: usize = 3;

struct Bar {
    label: String,
    amount: String,
    share: f64,
}

/// A bar for each of the greatest rows, then one for all the rest.
fn ranking(mut rows: Vec<UsageRow>, by: Grouping, measure: Measure) -> Vec<Bar> {
    rows.sort_by(|left, right| measure.of(right).total_cmp(&measure.of(left)));
    let has_rest = rows.len() > RANKED + 1;
    let (first, rest) = rows.split_at(if has_rest { RANKED } else { rows.len() });
    let most = first.first().map_or(0.0, |row| measure.of(row));
    let bars = first.iter().map(|row| Bar {
        label: match row.key.as_str() {
            "" => format!("No {}", by.plain()),
            key => key.to_owned(),
        },
        amount: measure.brief(measure.of(row)),
        share: percent(measure.of(row), most),
    });
    let others = (!rest.is_empty()).then(|| Bar {
        label: format!("{} others", rest.len().grouped()),
        amount: measure.brief(rest.iter().map(|row| measure.of(row)).sum()),
        // It has no bar, since that would dwarf the others.
        share: 0.0,
    });
    bars.chain(others).collect()
}

fn limit(budget: &BudgetStatus, measure: Measure) -> Option<f64> {
    measure.pick(budget.tokens.map(|tokens| tokens as f64), budget.usd)
}

/// For each limit of a budget, the bars of those who are nearest to it.
fn meters(budget: &BudgetStatus) -> Vec<Bar> {
    let period = if budget.period == "day" {
        "today"
    } else {
        "this month"
    };
    let mut meters = Vec::new();
    for (measure, unit) in [(Measure::Tokens, " tokens"), (Measure::Cost, "")] {
        let Some(most) = limit(budget, measure) else {
            continue;
        };
        let amount = |spent: &Spending| measure.pick(spent.tokens as f64, spent.usd);
        let mut spenders = Vec::from_iter(&budget.spent);
        spenders.sort_by(|left, right| amount(right).total_cmp(&amount(left)));
        // A budget of which nothing is spent still gets a bar.
        for rank in 0..spenders.len().clamp(1, SPENDERS_OF_A_BUDGET) {
            let spender = spenders.get(rank).copied();
            let who = match (&*budget.scope, spender.map(|spender| spender.id.text())) {
                ("workspace", _) => "The workspace".to_owned(),
                (scope, None) => format!("Each {scope}"),
                (_, Some("")) => "Runs with no user".to_owned(),
                ("user", Some(id)) => format!("User {id}"),
                (_, Some(key)) => format!("Agent {key}"),
            };
            let spent = spender.map_or(0.0, amount);
            let unfinished = percent(spent, most).min(99.9);
            meters.push(Bar {
                label: format!("{who}, {period}"),
                amount: format!("{} of {}{unit}", measure.brief(spent), measure.brief(most)),
                share: if spent >= most { 100.0 } else { unfinished },
            });
        }
    }
    meters
}

#[derive(Template)]
#[template(path = "usage.html")]
struct Charts<'a> {
    request: &'a ConsoleRequest,
    days: u8,
    measure: Measure,
    by_day: &'a [UsageRow],
    totals: [(&'static str, String); 4],
    has_unpriced: bool,
    chart: DayChart,
    rankings: Vec<(Grouping, Vec<Bar>)>,
    meters: Vec<Bar>,
}

pub async fn charts(request: ConsoleRequest) -> Result<View> {
    let days: u8 = request.param_text("days").parse().unwrap_or(30);
    let days = days.clamp(1, 90);
    let measure = match request.param_text("measure") {
        "cost" => Measure::Cost,
        _ => Measure::Tokens,
    };
    let today = TimeZone::UTC.to_datetime(Timestamp::now()).date();
    let first = today.saturating_sub(i32::from(days - 1).days());
    let usage = |by| GetUsage {
        by: Some(by),
        since: Some(first.to_string()),
        until: None,
    };
    let by_day = &request.perform(usage(Grouping::Day)).await?.rows;
    let mut rankings = Vec::new();
    for by in [Grouping::Agent, Grouping::Model, Grouping::User] {
        let rows = request.perform(usage(by)).await?.rows;
        rankings.push((by, ranking(rows, by, measure)));
    }
    let budgets = request.perform(ListBudgets {}).await?.budgets;
    let daily = budgets
        .iter()
        .filter(|budget| budget.scope == "workspace" && budget.period == "day")
        .filter_map(|budget| limit(budget, measure));
    let sum = |amount: fn(&UsageRow) -> f64| by_day.iter().map(amount).sum::<f64>();
    let count = |of: fn(&UsageRow) -> f64| (sum(of) as u64).grouped();
    let page = Charts {
        request: &request,
        days,
        measure,
        by_day,
        totals: [
            ("Cost", sum(|row| Measure::Cost.of(row)).dollars()),
            ("Tokens", rounded(sum(|row| Measure::Tokens.of(row)))),
            ("Runs", count(|row| row.runs as f64)),
            ("Model calls", count(|row| row.calls as f64)),
        ],
        has_unpriced: by_day.iter().any(|row| row.cost.is_none()),
        chart: DayChart::new(by_day, first, days, measure, daily.reduce(f64::min)),
        rankings,
        meters: budgets.iter().flat_map(meters).collect(),
    };
    Ok(View::new("Usage", &page))
}
