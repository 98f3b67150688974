//! The log: what ran and who changed what, in one order for every process.

use std::hash::{DefaultHasher, Hash, Hasher};

use indexmap::IndexMap;
use serde_json::Value;
use toolmill_api::admin::{ChangeStamps, EVENT_KINDS, EventPage, ListChanges, ListEvents};
use toolmill_api::{Caller, Error, OrText, Result};
use toolmill_runtime::{RequestContext, Runtime, agent_states};
use toolmill_store::StoredEvent;

use crate::handler::Handler;

const PAGE: u32 = 500;
const USUAL_LAST: u32 = 100;

impl Handler for ListEvents {
    async fn handle(self, cx: &RequestContext) -> Result<EventPage> {
        read_log(&cx.runtime, &cx.caller, self)
    }
}

/// Reads a page of the log. It opens no workspace, since a follower asks at every change.
pub fn read_log(runtime: &Runtime, caller: &Caller, wanted: ListEvents) -> Result<EventPage> {
    caller.allow::<ListEvents>()?;
    let kinds = OrText::Text(wanted.kinds.unwrap_or_default()).items();
    let kinds: Vec<_> = kinds.iter().map(String::as_str).collect();
    if let Some(unknown) = kinds.iter().find(|kind| !EVENT_KINDS.contains(kind)) {
        return Err(Error::Refused(format!(
            "The log has no events of the kind '{}'. It has: {}.",
            toolmill_text::excerpt(unknown, 100),
            EVENT_KINDS.join(", ")
        )));
    }
    // A follower's caller comes without the tool list of its agent.
    let caller = match caller.agents() {
        [_, ..] if caller.asking_agent().is_none() => &runtime.request(caller.clone())?.caller,
        _ => caller,
    };
    let is_visible = |event: &StoredEvent| {
        let is_own = event.actor == caller.name() && !event.details.contains_key("byHook");
        is_own || caller.sees_only_runs_of().is_none() || !["tool", "run"].contains(&&*event.kind)
    };
    runtime.storage.read(|store| {
        let after = match wanted.after {
            // A cursor from before the store was replaced would hide all that follows.
            Some(cursor) => cursor.min(store.cursor_before_last(0, &[])?),
            None => store.cursor_before_last(wanted.last.unwrap_or(USUAL_LAST), &kinds)?,
        };
        let events = store.events(after, &kinds, PAGE)?;
        let cursor = events.last().map_or(after, |event| event.cursor);
        let has_more = events.len() == PAGE as usize;
        let events: Vec<_> = events.into_iter().filter(is_visible).map(as_json).collect();
        Ok(EventPage {
            count: events.len(),
            cursor,
            has_more,
            events,
        })
    })
}

fn as_json(event: StoredEvent) -> Value {
    let head = [
        ("cursor", event.cursor.into()),
        ("time", format!("{:.3}", event.at).into()),
        ("kind", event.kind.into()),
        ("actor", event.actor.into()),
    ];
    let head = head.map(|(name, value)| (name.to_owned(), value));
    head.into_iter().chain(event.details).collect()
}

impl Handler for ListChanges {
    async fn handle(self, cx: &RequestContext) -> Result<ChangeStamps> {
        change_stamps(&cx.runtime, &cx.caller)
    }
}

/// For each kind of thing, a number that differs after a change. It opens no workspace.
pub fn change_stamps(runtime: &Runtime, caller: &Caller) -> Result<ChangeStamps> {
    caller.allow::<ListChanges>()?;
    runtime.storage.read(|store| {
        let busy = store.busy_submissions()?.into_iter();
        let busy = Vec::from_iter(busy.map(|submission| (submission.id, submission.is_stopped)));
        let mut screens = Vec::new();
        for session in store.live_sessions()? {
            screens.push(store.screen_version(&session.session_id)?);
        }
        let mut stamps = IndexMap::from([
            ("progress".to_owned(), stamp((store.progress()?, busy))),
            ("screen".to_owned(), stamp(screens)),
            ("activity".to_owned(), stamp(agent_states(store)?)),
            ("tests".to_owned(), stamp(store.newest_test_report()?)),
        ]);
        for kind in EVENT_KINDS {
            stamps.insert(kind.to_owned(), store.newest_event(kind)?);
        }
        Ok(ChangeStamps { stamps })
    })
}

/// A hash that is small enough for JavaScript to hold exactly.
fn stamp(of: impl Hash) -> i64 {
    let mut hasher = DefaultHasher::new();
    of.hash(&mut hasher);
    i64::from(hasher.finish() as u32)
}
