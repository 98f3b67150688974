//! The geometry of the usage charts, in percent of their boxes.

use jiff::ToSpan;
use jiff::civil::Date;
use toolmill_store::UsageRow;

use super::format::{Amount, Count, rounded};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Measure {
    Tokens,
    Cost,
}

impl Measure {
    /// Chooses the amount that is measured.
    pub fn pick<T>(self, tokens: T, usd: T) -> T {
        if self == Self::Tokens { tokens } else { usd }
    }

    pub fn of(self, row: &UsageRow) -> f64 {
        self.pick(row.usage.total_tokens as f64, row.known_cost.unwrap_or(0.0))
    }

    pub fn exact(self, row: &UsageRow) -> String {
        self.pick(row.usage.total_tokens.counted("token"), cost(row))
    }

    pub fn brief(self, amount: f64) -> String {
        self.pick(rounded(amount), amount.exact_dollars())
    }
}

/// What a row cost, to a millionth of a dollar. A call with no price does not count as free.
pub(super) fn cost(row: &UsageRow) -> String {
    match (row.cost, row.known_cost) {
        (Some(usd), _) => usd.exact_dollars(),
        (None, Some(usd)) if usd > 0.0 => format!("at least {}", usd.exact_dollars()),
        (None, _) => "unknown".to_owned(),
    }
}

pub(super) fn percent(part: f64, whole: f64) -> f64 {
    let share = if whole > 0.0 { part / whole } else { 0.0 };
    (share * 10_000.0).round().clamp(0.0, 10_000.0) / 100.0
}

pub(super) struct Column {
    pub middle: f64,
    pub left: f64,
    pub height: f64,
    pub title: String,
    /// Its day, on those columns that have room for it.
    pub label: Option<String>,
}

/// A height from the bottom, with its label.
pub(super) type Level = (f64, String);

pub(super) struct DayChart {
    pub columns: Vec<Column>,
    pub width: f64,
    pub grid: Vec<Level>,
    pub budget: Option<Level>,
}

/// The least round number that is at least `least`.
fn round_step(least: f64) -> f64 {
    let unit = 10_f64.powf(least.log10().floor());
    let mut steps = [1.0, 2.0, 2.5, 5.0].map(|factor| factor * unit).into_iter();
    steps.find(|step| *step >= least).unwrap_or(unit * 10.0)
}

impl DayChart {
    /// Lays out `rows`, which are by day and lack the days on which nothing was spent.
    pub fn new(
        rows: &[UsageRow],
        first: Date,
        days: u16,
        measure: Measure,
        budget: Option<f64>,
    ) -> Self {
        let highest = rows.iter().map(|row| measure.of(row)).fold(0.0, f64::max);
        // A budget far above every day would flatten the columns.
        let budget = budget.filter(|budget| *budget <= highest * 20.0);
        let step = round_step(highest.max(budget.unwrap_or(0.0)).max(0.0004) / 4.0);
        let (top, slot) = (step * 4.0, 100.0 / f64::from(days));
        let column = |(index, day): (u16, Date)| {
            let row = rows.iter().find(|row| row.key == day.to_string());
            let amount = row.map_or(0.0, |row| measure.of(row));
            let name = day.strftime("%b %-d").to_string();
            let has_room = (days - 1 - index).is_multiple_of(days.div_ceil(5));
            Column {
                middle: slot * (f64::from(index) + 0.5),
                left: slot * (f64::from(index) + 0.16),
                height: percent(amount, top),
                title: format!(
                    "{name}: {}",
                    row.map_or("nothing".to_owned(), |row| measure.exact(row))
                ),
                label: has_room.then_some(name),
            }
        };
        let level = |amount: f64| (percent(amount, top), measure.brief(amount));
        Self {
            columns: (0..days).zip(first.series(1.day())).map(column).collect(),
            width: slot * 0.68,
            grid: (0..=4).map(|line| level(step * f64::from(line))).collect(),
            budget: budget.map(level),
        }
    }
}
