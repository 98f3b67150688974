//! The log: what ran and who changed what, in one order for every process.

use serde_json::{Map, Value, json};
use tokio::sync::watch;
use toolmill_store::{Durability, StoredEvent};

use crate::arguments::Arguments;
use crate::reply::merged;
use crate::{Caller, Error, Operation, Result, Workbench};

const PAGE: u32 = 500;

/// Those that say who changed what. They are never pruned.
pub const CHANGE_KINDS: [&str; 8] = [
    "session", "agent", "preset", "notes", "approval", "token", "revision", "prune",
];

pub const EVENT_KINDS: [&str; 11] = [
    "tool", "run", "session", "agent", "preset", "notes", "approval", "token", "revision", "prune",
    "notice",
];

/// Where reading the log begins.
#[derive(Clone, Copy, Debug)]
pub enum Start {
    /// Just past this cursor.
    After(i64),
    /// So many events before the end.
    Last(u32),
}

impl Start {
    /// The start and the kinds in the arguments of `list_events`.
    pub fn of(args: &Map<String, Value>, usual_last: u32) -> (Self, Vec<String>) {
        let args = Arguments(args.clone());
        let start = match args.number("after") {
            Some(cursor) => Self::After(cursor as i64),
            None => Self::Last(args.count("last").unwrap_or(usual_last)),
        };
        (start, args.list("kinds").unwrap_or_default())
    }
}

#[derive(Debug)]
pub struct LogPage {
    /// Each has `cursor`, `time`, `kind` and `actor`.
    pub events: Vec<Value>,
    /// Where the next page starts.
    pub cursor: i64,
    pub has_more: bool,
}

fn shown(event: StoredEvent) -> Value {
    let head = json!({
        "cursor": event.cursor,
        "time": format!("{:.3}", event.at),
        "kind": event.kind,
        "actor": event.actor,
    });
    merged([head, event.details.into()])
}

impl Workbench {
    /// No `kinds` asks for all. It opens no workspace, since a follower asks at every change.
    pub fn read_log(&self, caller: &Caller, start: Start, kinds: &[String]) -> Result<LogPage> {
        caller.allow(Operation::ListEvents)?;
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
            [_, ..] if caller.asking_agent().is_none() => &self.session(caller.clone())?.caller,
            _ => caller,
        };
        let is_visible = |event: &StoredEvent| {
            let is_own = event.actor == caller.name() && !event.details.contains_key("byHook");
            is_own
                || caller.sees_only_runs_of().is_none()
                || !["tool", "run"].contains(&&*event.kind)
        };
        self.read(|store| {
            let after = match start {
                // A cursor from before the store was replaced would hide all that follows.
                Start::After(cursor) => cursor.min(store.cursor_before_last(0, &[])?),
                Start::Last(count) => store.cursor_before_last(count, &kinds)?,
            };
            let events = store.events(after, &kinds, PAGE)?;
            Ok(LogPage {
                cursor: events.last().map_or(after, |event| event.cursor),
                has_more: events.len() == PAGE as usize,
                events: events.into_iter().filter(is_visible).map(shown).collect(),
            })
        })
    }

    /// Marked changed when the log may have grown, through any process.
    pub fn log_changes(&self) -> watch::Receiver<()> {
        self.store.changes()
    }

    /// Something that happened to a server. A store that fails has more urgent readers.
    pub fn log_notice(&self, message: &str) {
        let _ = self.write(Durability::Crash, |store| {
            Ok::<_, Error>(store.add_event("notice", "tm", &json!({"message": message}))?)
        });
    }
}
