//! The runs that a server takes from the store: those that are queued, were decided on, or lost their process.

use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use tokio::sync::Notify;
use toolmill_api::{Caller, Result};
use toolmill_runtime::{RequestContext, claim_if_due};
use toolmill_store::Durability;
use toolmill_workbench::tasks::queue_scheduled;

use super::App;
use super::limits::RunPermit;
use crate::logging::log_notice;

/// Nothing announces that a lease has lapsed.
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// A busy store changes all the time.
const SHORTEST_PAUSE: Duration = Duration::from_millis(50);
const BETWEEN_RENEWALS: Duration = Duration::from_secs(3);

/// Tells commands that this server continues the store's runs, so that they leave those to it.
pub(super) struct Presence {
    id: String,
    renewed: Option<Instant>,
}

impl Presence {
    pub fn announce(app: &App) -> Self {
        let mut presence = Self {
            id: ulid::Ulid::generate().to_string(),
            renewed: None,
        };
        // The first round reports a failure.
        let _ = presence.renew(app);
        presence
    }

    fn renew(&mut self, app: &App) -> Result<()> {
        if self
            .renewed
            .is_some_and(|at| at.elapsed() < BETWEEN_RENEWALS)
        {
            return Ok(());
        }
        let (storage, home) = (&app.runtime.storage, &app.runtime.home);
        let (environment, process) = (home.environment.as_deref(), storage.process_lock());
        storage.write(Durability::Crash, |store| {
            store.renew_server(
                &self.id,
                environment.unwrap_or_default(),
                process.as_deref(),
            )
        })?;
        self.renewed = Some(Instant::now());
        Ok(())
    }
}

/// Starts what is due, until the server drains.
pub(super) async fn run_due_work(app: Arc<App>, mut presence: Presence) {
    let (mut changes, freed) = (app.runtime.storage.changes(), Arc::new(Notify::new()));
    let mut was_failing = false;
    loop {
        changes.mark_unchanged();
        let round = presence.renew(&app).and_then(|()| start_due(&app, &freed));
        if !was_failing && let Err(error) = &round {
            tracing::warn!("Tasks and waiting runs cannot be started for now. {error}");
        }
        was_failing = round.is_err();
        let until_next = round
            .ok()
            .flatten()
            .map(|next| Timestamp::now().duration_until(next));
        let pause = until_next.map_or(LONGEST_PAUSE, |it| it.try_into().unwrap_or_default());
        tokio::select! {
            () = tokio::time::sleep(pause.min(LONGEST_PAUSE)) => {}
            Ok(()) = changes.changed() => {}
            () = freed.notified() => {}
            () = app.options.drain.cancelled() => {}
        }
        if !app.goes_on_after(SHORTEST_PAUSE).await {
            break;
        }
    }
    let if_lost = "Commands will leave runs to this server for a few seconds more.";
    app.runtime
        .storage
        .write_or_log(if_lost, |store| store.remove_server(&presence.id));
}

/// Queues the scheduled tasks, and takes the runs that there is room for. Gives the next scheduled time.
fn start_due(app: &Arc<App>, freed: &Arc<Notify>) -> Result<Option<Timestamp>> {
    let cx = app.runtime.request(Caller::automation("tm".to_owned()))?;
    let cx = cx
        .observed_by(Arc::new(log_notice))
        .cancelled_by(app.options.abort.clone());
    let next = queue_scheduled(&cx)?;
    let room = RunPermit::room_for_background(app, &cx);
    for id in cx.lookup(|store| Ok(store.due_runs(cx.environment_name(), room)?))? {
        if app.options.drain.is_cancelled() {
            break;
        }
        take(app, &cx, id, freed.clone())?;
    }
    Ok(next)
}

fn take(app: &Arc<App>, cx: &RequestContext, id: String, freed: Arc<Notify>) -> Result<()> {
    let Ok(permit) = RunPermit::acquire(app, cx) else {
        return Ok(());
    };
    // Another replica may have been quicker, and have set it aside again.
    let claimed = cx.change(|store| claim_if_due(cx, store, &id))?;
    let (Some(claimed), cx) = (claimed, cx.clone()) else {
        return Ok(());
    };
    app.tasks.spawn(async move {
        if let Err(error) = claimed.finish(&cx).await {
            tracing::warn!("The run {id} did not go on. {error}");
        }
        drop(permit);
        freed.notify_one();
    });
    Ok(())
}
