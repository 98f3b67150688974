//! Shows every process which agents are at work.

use std::time::Duration;

use crate::storage::Storage;

/// A run that ends sooner costs no write.
const FIRST_HEARTBEAT: Duration = Duration::from_millis(250);
const BETWEEN_HEARTBEATS: Duration = Duration::from_secs(3);
/// How long a killed process leaves its agent looking busy.
const HEARTBEAT_HOLDS: Duration = Duration::from_secs(10);

/// The store's record that an agent is at work. It is removed however the run ends.
struct Heartbeat<'a> {
    storage: &'a Storage,
    id: String,
}

impl Drop for Heartbeat<'_> {
    fn drop(&mut self) {
        // If this fails, the record lapses.
        let if_lost = "An agent still shows as running.";
        self.storage
            .write_or_log(if_lost, |store| store.end_work(&self.id));
    }
}

/// Shows the agent as running to every process, until `work` ends.
pub(crate) async fn while_busy<T>(
    storage: &Storage,
    agent: &str,
    work: impl Future<Output = T> + Unpin,
) -> T {
    let show = async {
        tokio::time::sleep(FIRST_HEARTBEAT).await;
        let id = ulid::Ulid::generate().to_string();
        let heartbeat = Heartbeat { storage, id };
        loop {
            // A store that fails is no reason to end the run.
            storage.write_or_log("An agent does not show as running.", |store| {
                store.show_work(&heartbeat.id, agent, store.now + HEARTBEAT_HOLDS)
            });
            tokio::time::sleep(BETWEEN_HEARTBEATS).await;
        }
    };
    tokio::select! {
        biased;
        outcome = work => outcome,
        never = show => never,
    }
}
