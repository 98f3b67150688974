//! What is going on now, in any process: which agents are at work, and what has changed.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use serde_json::{Value, json};
use toolmill_store::{Durability, SessionState, Transaction};

use crate::sessions::has_host;
use crate::{Caller, EVENT_KINDS, Error, Operation, Result, Workbench};

/// A run that ends sooner costs no write.
const FIRST_SIGN: Duration = Duration::from_millis(250);
const BETWEEN_SIGNS: Duration = Duration::from_secs(3);
/// How long a killed process leaves its agent looking busy.
const SIGN_HOLDS: Duration = Duration::from_secs(10);

/// The agents that are `running`, or `waiting` for a session to be approved. The others are idle.
pub(crate) fn agent_states(store: &Transaction<'_>) -> Result<BTreeMap<String, &'static str>> {
    let mut states = BTreeMap::new();
    for session in store.live_sessions()? {
        if session.state == SessionState::Pending {
            states.entry(session.agent_id).or_insert("waiting");
        } else if has_host(&session, store.now) {
            states.insert(session.agent_id, "running");
        }
    }
    states.extend(store.busy_agents()?.into_iter().map(|key| (key, "running")));
    Ok(states)
}

/// Takes a run's sign away, however the run ends.
struct Sign<'a>(&'a Workbench, String);

impl Drop for Sign<'_> {
    fn drop(&mut self) {
        // If this fails, the sign lapses.
        let _ = (self.0).write(Durability::Crash, |store| store.end_work(&self.1));
    }
}

/// Within what JavaScript holds exactly.
fn stamp(of: impl Hash) -> u32 {
    let mut hasher = DefaultHasher::new();
    of.hash(&mut hasher);
    hasher.finish() as u32
}

impl Workbench {
    /// Shows the agent as running to every process, until `work` ends.
    pub(crate) async fn while_busy<T>(
        &self,
        agent: &str,
        work: impl Future<Output = T> + Unpin,
    ) -> T {
        let show = async {
            tokio::time::sleep(FIRST_SIGN).await;
            let sign = Sign(self, ulid::Ulid::generate().to_string());
            loop {
                // A store that fails is no reason to end the run.
                let _ = self.write(Durability::Crash, |store| {
                    store.show_work(&sign.1, agent, store.now + SIGN_HOLDS)
                });
                tokio::time::sleep(BETWEEN_SIGNS).await;
            }
        };
        tokio::select! {
            biased;
            outcome = work => outcome,
            never = show => never,
        }
    }

    /// For each kind of thing, a number that differs after a change. It opens no workspace.
    pub fn change_stamps(&self, caller: &Caller) -> Result<Value> {
        caller.allow(Operation::ListChanges)?;
        self.read(|store| {
            let mut stamps = json!({
                "activity": stamp(agent_states(store)?),
                "tests": stamp(store.newest_test_report()?),
            });
            for kind in EVENT_KINDS {
                stamps[kind] = store.newest_event(kind)?.into();
            }
            Ok::<_, Error>(stamps)
        })
    }
}
