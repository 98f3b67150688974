//! Finding runs, and listing an agent's conversations.

use jiff::civil::{Date, DateTime};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use toolmill_api::lists::{ListRuns, RunList};
use toolmill_api::runs::{ConversationList, InspectAgentDebug, ListConversations};
use toolmill_api::{Error, Result, non_blank};
use toolmill_runtime::RequestContext;
use toolmill_store::{RunFilter, stored_id};
use toolmill_text::excerpt;
use toolmill_trace::Status;
use toolmill_workspace::parse_retention;

use crate::agents::times_of_other_agents;
use crate::handler::Handler;
use crate::runs::user_of;

const USUAL_RUNS: u32 = 20;
/// How many of the times in which other agents had a key are left out of its conversations.
const MOST_TIMES: usize = 100;

/// The filter for all the runs that the caller may see.
fn visible_runs(cx: &RequestContext) -> RunFilter<'_> {
    RunFilter {
        user: cx.bound_user(),
        started_by: cx.caller.sees_only_runs_of(),
        with_text: cx.caller.allow::<InspectAgentDebug>().is_ok(),
        ..RunFilter::default()
    }
}

/// Reads a time, an age or a day. A day stands for `into_day` after its start.
fn instant(
    name: &str,
    given: &Option<String>,
    into_day: SignedDuration,
) -> Result<Option<Timestamp>> {
    let Some(text) = non_blank(given) else {
        return Ok(None);
    };
    let in_utc = |time: DateTime| TimeZone::UTC.to_timestamp(time).ok();
    let as_day = || {
        let day: Date = text
            .parse()
            .ok()
            .filter(|_| !text.contains([' ', 'T', 't']))?;
        in_utc(day.into())?.checked_add(into_day).ok()
    };
    let as_time = || text.parse().ok().or_else(|| in_utc(text.parse().ok()?));
    // A bare number might be a year.
    let as_age = || {
        let age = parse_retention(text).filter(|_| text.ends_with(char::is_alphabetic))?;
        Timestamp::now().checked_sub(age).ok()
    };
    let instant = as_day().or_else(as_time).or_else(as_age);
    instant.map(Some).ok_or_else(|| {
        Error::Refused(format!(
            "Invalid argument `{name}`: '{}' is not a day, a time or an age. Write one like 2026-01-31, 2026-01-31T09:30Z, 90min, 12h or 7d.",
            excerpt(text, 100)
        ))
    })
}

impl Handler for ListRuns {
    async fn handle(self, cx: &RequestContext) -> Result<RunList> {
        let names = [
            ("agent", &self.agent_key),
            ("tool", &self.tool),
            ("task", &self.task),
        ];
        let mut given = names
            .into_iter()
            .filter_map(|(kind, name)| Some((kind, non_blank(name)?)));
        let (kind, name) = given.next().unzip();
        if given.next().is_some() {
            return Err(Error::refused(
                "Pass only one of `agentKey`, `tool` and `task`.",
            ));
        }
        let since = instant("since", &self.since, SignedDuration::ZERO)?;
        let before = instant("until", &self.until, SignedDuration::from_hours(24))?;
        if since
            .zip(before)
            .is_some_and(|(since, before)| since >= before)
        {
            return Err(Error::refused(
                "The period ends before it begins. Swap its two ends.",
            ));
        }
        let user = user_of(self.user_id);
        let limit = self.limit.unwrap_or(USUAL_RUNS);
        let offset = self.offset.unwrap_or(0);
        let visible = visible_runs(cx);
        let filter = RunFilter {
            kind,
            name,
            status: self.status.map(Status::as_str),
            user: visible.user.or(user.as_deref().map(Some)),
            since,
            before,
            called: non_blank(&self.called),
            tool_failed: self.tool_failed,
            any_failure: self.any_failure,
            search: non_blank(&self.search),
            feedback: self.feedback,
            testable: self.testable,
            is_sample: self.sample,
            // One more tells whether there is another page, which a sample never has.
            limit: limit + u32::from(!self.sample),
            offset,
            ..visible
        };
        if filter.needs_index() {
            cx.runtime.storage.index_runs(&cx.cancel)?;
        }
        // A search is only slower without it, and must work on a full disk too.
        if (filter.search.is_some() || filter.called.is_some())
            && let Err(error) = cx.runtime.storage.update_search_index(&cx.cancel)
        {
            tracing::warn!("The search index was not updated. {error}");
        }
        let mut runs = cx.read(|store| Ok(store.runs(&filter)?))?;
        let next_offset = (runs.len() > limit as usize).then(|| offset.saturating_add(limit));
        runs.truncate(limit as usize);
        Ok(RunList {
            count: runs.len(),
            next_offset,
            runs,
        })
    }
}

impl Handler for ListConversations {
    async fn handle(self, cx: &RequestContext) -> Result<ConversationList> {
        cx.read(|store| {
            let others = times_of_other_agents(store, &self.agent_key)?;
            let filter = RunFilter {
                kind: Some("agent"),
                name: Some(&self.agent_key),
                except: &others[others.len().saturating_sub(MOST_TIMES)..],
                by_conversation: true,
                limit: USUAL_RUNS,
                ..visible_runs(cx)
            };
            // A caller that sees only some runs must not learn the id of another.
            let asked = non_blank(&self.debug_id).filter(|_| filter.started_by.is_none());
            let later = asked.map(|id| store.later_in_conversation(&stored_id(id)));
            Ok(ConversationList {
                conversations: store.runs(&filter)?,
                other_agents: others.iter().map(|time| [time.start, time.end]).collect(),
                continued_by: later.transpose()?.flatten(),
            })
        })
    }
}
