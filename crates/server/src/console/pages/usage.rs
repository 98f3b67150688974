//! The ledger as charts, against the budgets.

use jiff::civil::Date;
use jiff::tz::TimeZone;
use jiff::{Timestamp, ToSpan};
use toolmill_api::UserId;
use toolmill_api::admin::{BudgetStatus, GetUsage, ListBudgets, Spending};
use toolmill_store::{Grouping, UsageRow};
use toolmill_trace::add_costs;

use crate::console::chart::{DayChart, Measure, cost, percent};
use crate::console::prelude::*;

const RANKED: usize = 8;
/// The longest period that has a column for each day.
const MOST_DAYS_CHARTED: u16 = 366;
/// A budget shows its greatest spenders, and all who have used this share of it.
const SPENDERS_OF_A_BUDGET: usize = 3;
const NEAR_PERCENT: f64 = 80.0;

/// The filters that links set, each with the words that show it.
const FILTERS: [(&str, &str); 3] = [("agent", "Agent"), ("model", "Model"), ("user", "User")];

struct Bar {
    label: String,
    amount: String,
    share: f64,
    /// The page for its own spending alone.
    link: Option<String>,
}

/// One row for all of `rows`. A run that is in several of them is counted in each.
fn total(rows: &[UsageRow]) -> UsageRow {
    let mut total = UsageRow {
        key: String::new(),
        runs: rows.iter().map(|row| row.runs).sum(),
        calls: rows.iter().map(|row| row.calls).sum(),
        usage: Default::default(),
        cost: rows.iter().map(|row| row.cost).fold(Some(0.0), add_costs),
        known_cost: Some(rows.iter().filter_map(|row| row.known_cost).sum()),
    };
    rows.iter().for_each(|row| total.usage += row.usage);
    total
}

/// The ledger by agent, by model or by user, the greatest first.
struct Ranking {
    by: Grouping,
    rows: Vec<UsageRow>,
}

impl Ranking {
    fn label(&self, row: &UsageRow) -> String {
        match row.key.as_str() {
            "" => format!("No {}", self.by.plain()),
            key => key.to_owned(),
        }
    }

    fn link(&self, row: &UsageRow, request: &ConsoleRequest) -> Option<String> {
        let link = request.link(&[(&self.by.plain(), &row.key), ("by", "")]);
        Some(link).filter(|_| !row.key.is_empty())
    }

    /// A bar for each of the greatest rows, then one for all the rest.
    fn bars(&self, measure: &Measure, request: &ConsoleRequest) -> Vec<Bar> {
        let has_rest = self.rows.len() > RANKED + 1;
        let (first, rest) = self
            .rows
            .split_at(if has_rest { RANKED } else { self.rows.len() });
        let most = first.first().map_or(0.0, |row| measure.of(row));
        let bars = first.iter().map(|row| Bar {
            label: self.label(row),
            amount: measure.exact(row),
            share: percent(measure.of(row), most),
            link: self.link(row, request),
        });
        let others = has_rest.then(|| Bar {
            label: format!("{} others", rest.len().grouped()),
            amount: measure.exact(&total(rest)),
            // It has no bar, since that would dwarf the others.
            share: 0.0,
            link: Some(request.link_with("by", &self.by.plain())),
        });
        bars.chain(others).collect()
    }
}

fn limit(budget: &BudgetStatus, measure: Measure) -> Option<f64> {
    measure.pick(budget.tokens.map(|tokens| tokens as f64), budget.usd)
}

/// For each limit of a budget, the bars of those who are near it, or else nearest.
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
        let exact = |amount: f64| measure.pick((amount as u64).grouped(), amount.exact_dollars());
        let mut spenders = Vec::from_iter(&budget.spent);
        spenders.sort_by(|left, right| amount(right).total_cmp(&amount(left)));
        let is_near = |spent: &&&Spending| percent(amount(spent), most) >= NEAR_PERCENT;
        let near = spenders.iter().filter(is_near).count();
        // A budget of which nothing is spent still gets a bar.
        let shown = spenders.len().clamp(1, SPENDERS_OF_A_BUDGET).max(near);
        for rank in 0..shown {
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
                amount: format!("{} of {}{unit}", exact(spent), exact(most)),
                share: if spent >= most { 100.0 } else { unfinished },
                link: None,
            });
        }
        meters.extend((spenders.len() > shown).then(|| Bar {
            label: format!(
                "{}, {period}",
                (spenders.len() - shown).counted(&format!("other {}", budget.scope))
            ),
            amount: format!("each below {NEAR_PERCENT}% of {}{unit}", exact(most)),
            share: 0.0,
            link: None,
        }));
    }
    meters
}

/// Some days, with both ends included.
#[derive(Clone, Copy, PartialEq)]
struct Period {
    first: Date,
    last: Date,
}

impl Period {
    /// The periods that have a button. The first is the usual one, since budgets and bills go by the month.
    fn usual(today: Date) -> [(&'static str, Self); 5] {
        let up_to = |last: Date, first: Date| Self { first, last };
        let days = |count: i32| up_to(today, today.saturating_sub((count - 1).days()));
        let month_ago = today.first_of_month().saturating_sub(1.day());
        [
            ("This month", up_to(today, today.first_of_month())),
            ("Last month", up_to(month_ago, month_ago.first_of_month())),
            ("7 days", days(7)),
            ("30 days", days(30)),
            ("90 days", days(90)),
        ]
    }

    fn link(&self, request: &ConsoleRequest) -> String {
        request.link(&[
            ("since", &self.first.to_string()),
            ("until", &self.last.to_string()),
        ])
    }

    fn days_charted(self) -> Option<u16> {
        let days = u16::try_from((self.last - self.first).get_days() + 1).ok();
        days.filter(|days| (1..=MOST_DAYS_CHARTED).contains(days))
    }
}

#[derive(Template)]
#[template(path = "usage.html")]
struct Charts<'a> {
    request: &'a ConsoleRequest,
    period: Period,
    periods: [(&'static str, Period); 5],
    measure: Measure,
    by_day: Vec<UsageRow>,
    total: UsageRow,
    chart: Option<DayChart>,
    rankings: Vec<Ranking>,
    meters: Vec<Bar>,
}

impl Charts<'_> {
    /// The ranking that the address asks to see whole, with one page of its rows.
    fn table(&self) -> Option<(&Ranking, Vec<&UsageRow>, Pager)> {
        let wanted = self.request.param_text("by");
        let ranking = self.rankings.iter().find(|it| it.by.plain() == wanted)?;
        let offset = self.request.offset() as usize;
        let rows = Vec::from_iter(ranking.rows.iter().skip(offset).take(PAGE_SIZE as usize));
        let next = Some(offset + rows.len()).filter(|next| *next < ranking.rows.len());
        let pager = self.request.pager_without_total(rows.len(), next);
        Some((ranking, rows, pager))
    }
}

pub async fn charts(request: ConsoleRequest) -> Result<View> {
    let measure = match request.param_text("measure") {
        "cost" => Measure::Cost,
        _ => Measure::Tokens,
    };
    let periods = Period::usual(TimeZone::UTC.to_datetime(Timestamp::now()).date());
    let (_, usual) = periods[0];
    let day = |name, usual| request.param_text(name).parse().unwrap_or(usual);
    let period = Period {
        first: day("since", usual.first),
        last: day("until", usual.last),
    };
    let usage = async |by| {
        let wanted = GetUsage {
            by: Some(by),
            since: Some(period.first.to_string()),
            until: Some(period.last.to_string()),
            user_id: request.param("user").map(UserId),
            agent_key: request.param("agent"),
            model: request.param("model"),
        };
        match request.perform(wanted).await {
            // The page says so, and keeps the days to be mended.
            Err(Error::Refused(_)) if period.first > period.last => Ok(Vec::new()),
            report => report.map(|report| report.rows),
        }
    };
    let by_day = usage(Grouping::Day).await?;
    let mut rankings = Vec::new();
    for by in [Grouping::Agent, Grouping::Model, Grouping::User] {
        let mut rows = usage(by).await?;
        rows.sort_by(|left, right| measure.of(right).total_cmp(&measure.of(left)));
        rankings.push(Ranking { by, rows });
    }
    let budgets = request.perform(ListBudgets {}).await?.budgets;
    let is_whole = FILTERS
        .iter()
        .all(|(name, _)| request.param(name).is_none());
    let daily = budgets
        .iter()
        .filter(|budget| is_whole && budget.scope == "workspace" && budget.period == "day")
        .filter_map(|budget| limit(budget, measure))
        .reduce(f64::min);
    let chart = |days| DayChart::new(&by_day, period.first, days, measure, daily);
    let page = Charts {
        request: &request,
        period,
        periods,
        measure,
        total: total(&by_day),
        chart: period.days_charted().map(chart),
        by_day,
        rankings,
        meters: budgets.iter().flat_map(meters).collect(),
    };
    Ok(View::new("Usage", &page))
}
