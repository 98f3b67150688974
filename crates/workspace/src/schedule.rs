//! The times at which a task starts.

use croner::Cron;
use croner::parser::{CronParser, FixedTimeRule, Seconds, Year};
use jiff::tz::TimeZone;
use jiff::{Timestamp, ZonedDateTime};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::reader::Reader;

/// A cron expression in a time zone.
#[derive(Debug)]
pub struct Schedule {
    /// The expression as it was written.
    pub cron: String,
    pub time_zone: String,
    parsed: Cron,
    zone: TimeZone,
}

#[derive(Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub(crate) struct ScheduleFile {
    /// A cron expression: minute, hour, day, month and weekday, such as `0 7 * * 1-5`. An extra first field gives the second.
    cron: Option<String>,
    /// An IANA time zone, such as Europe/Berlin. Default: UTC.
    time_zone: Option<String>,
}

/// As in Vixie cron, a list of hours names fixed times, each of which comes once a day.
fn parse(cron: &str) -> Result<Cron, croner::errors::CronError> {
    let parser = CronParser::builder()
        .seconds(Seconds::Optional)
        .year(Year::Disallowed)
        .fixed_time_rule(FixedTimeRule::NoWildcard);
    parser.build().parse(cron)
}

impl ScheduleFile {
    pub(crate) fn check(self, reader: &mut Reader) -> Option<Schedule> {
        let help = "Write minute, hour, day, month and weekday, such as \"0 7 * * 1-5\".";
        let cron = reader.require("/schedule", "cron", self.cron, help)?;
        let time_zone = self.time_zone.unwrap_or_else(|| "UTC".to_owned());
        let zone = TimeZone::get(&time_zone).map_err(|_| {
            let help = "Write an IANA name, such as Europe/Berlin or UTC.";
            reader.error("/schedule/time_zone", "there is no such time zone", help);
        });
        let parsed = parse(&cron).map_err(|error| {
            let message = format!("this is not a cron expression: {error}");
            reader.error("/schedule/cron", message, help);
        });
        let schedule = Schedule {
            cron,
            time_zone,
            parsed: parsed.ok()?,
            zone: zone.ok()?,
        };
        if schedule.next_after(Timestamp::now()).is_none() {
            reader.error("/schedule/cron", "this time never comes", help);
        }
        Some(schedule)
    }
}

impl Schedule {
    fn in_zone(&self, instant: Timestamp) -> Option<ZonedDateTime> {
        let whole = Timestamp::from_second(instant.as_second()).ok()?;
        Some(whole.to_zoned_datetime(self.zone.clone()))
    }

    /// Its first time that is later than `instant`.
    pub fn next_after(&self, instant: Timestamp) -> Option<Timestamp> {
        let next = self
            .parsed
            .find_next_occurrence(&self.in_zone(instant)?, false);
        Some(next.ok()?.timestamp())
    }

    /// Its last time that is not later than `instant`.
    pub fn latest_until(&self, instant: Timestamp) -> Option<Timestamp> {
        let latest = self
            .parsed
            .find_previous_occurrence(&self.in_zone(instant)?, true);
        Some(latest.ok()?.timestamp())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The first three times of `cron` in Berlin after `start`, in UTC.
    fn times(cron: &str, start: &str) -> Vec<String> {
        let schedule = Schedule {
            cron: cron.to_owned(),
            time_zone: String::new(),
            parsed: parse(cron).unwrap(),
            zone: TimeZone::get("Europe/Berlin").unwrap(),
        };
        let all = std::iter::successors(start.parse().ok(), |at| schedule.next_after(*at));
        let shown = |at: Timestamp| {
            assert_eq!(schedule.latest_until(at), Some(at));
            at.strftime("%d %H:%M").to_string()
        };
        all.skip(1).take(3).map(shown).collect()
    }

    #[test]
    fn a_time_that_the_clocks_skip_comes_right_after_the_gap() {
        let start = "2027-03-27T00:00:00Z";
        assert_eq!(
            times("30 2 * * *", start),
            ["27 01:30", "28 01:00", "29 00:30"]
        );
        assert_eq!(
            times("0 7 * * *", start),
            ["27 06:00", "28 05:00", "29 05:00"]
        );
    }

    #[test]
    fn a_time_that_the_clocks_repeat_comes_once() {
        let start = "2027-10-30T00:00:00Z";
        assert_eq!(
            times("30 2 * * *", start),
            ["30 00:30", "31 00:30", "01 01:30"]
        );
    }

    #[test]
    fn an_interval_keeps_its_pace() {
        assert_eq!(
            times("30 * * * *", "2027-03-28T00:00:00Z"),
            ["28 00:30", "28 01:30", "28 02:30"]
        );
        assert_eq!(
            times("30 * * * *", "2027-10-31T00:00:00Z"),
            ["31 00:30", "31 01:30", "31 02:30"]
        );
    }
}
