//! What a run keeps in order to wait for a person, and to go on in another process.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use toolmill_api::Caller;
use toolmill_store::Definition;

/// What continuing a run needs besides its trace. Its JSON is stored, so fields may be added but never changed.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Setup {
    /// Whose rights the run has.
    pub(crate) caller: Caller,
    /// The revision that has its files. Without one it goes on with the files as they are then.
    pub(crate) revision: Option<String>,
    /// Each agent that it has run, with its definition if that came from the store.
    pub(crate) agents: BTreeMap<String, Option<Definition>>,
    pub(crate) is_preapproved: bool,
    /// The values behind its references, encrypted, as of when it was queued or last waited.
    pub(crate) sealed: Option<String>,
    /// The same, as of its last checkpoint. Its journal writes this.
    pub(crate) sealed_since: Option<String>,
}

/// The waiting of a root run and of the runs within it.
#[derive(Default)]
pub(crate) struct Waits {
    pub setup: Mutex<Setup>,
    /// Whether the store has it as a run that goes on by itself.
    pub is_durable: bool,
    /// Whether it tells a team of another run's approval, and so must tell of none itself.
    pub is_notification: bool,
    /// Whether it has to wait in this process, since no journal has all that it needs.
    pub must_stay: AtomicBool,
    /// What its code was given. It is searched for secrets only when the run has to wait, since a
    /// tool's own are not known before that tool is called.
    pub input: OnceLock<String>,
    pub has_asked: AtomicBool,
    /// The ids of the approvals that its branches wait for.
    pub pending: Mutex<Vec<String>>,
    /// Those ids, once it is being set aside.
    pub suspended_on: OnceLock<Vec<String>>,
}

/// A tool call that needs a person's approval.
pub(crate) struct Guard {
    pub run_id: String,
    pub call: usize,
    pub tool: String,
    /// The id that the model gave the call.
    pub call_id: Option<String>,
    pub args: Value,
    pub sends_more: bool,
    pub is_for_user: bool,
    pub clearance: OnceLock<Clearance>,
    /// That of the call whose hook made this one.
    pub outer: Option<Arc<Self>>,
}

/// How a call came past its guard.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Clearance {
    Approved,
    /// A dry run sends nothing of it, so nobody was asked.
    HeldBack,
}
