//! A bounded pool of connections, some of which slow reads can never take.

use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

/// The kind of work that a connection is wanted for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Lane {
    /// A read that may be slow. These get only a share of the pool.
    Query,
    /// A lookup or a write, which may take any connection.
    Priority,
}

/// Why a wait for a connection failed.
pub(crate) enum WaitError {
    TimedOut,
    /// The reason that was given to [`Pool::fail_waiters`].
    Outage(String),
}

pub(crate) struct Pool<C> {
    state: Mutex<State<C>>,
    /// One for each lane, so that a wakeup is not spent on a waiter whose lane is full.
    freed: [Condvar; 2],
}

struct State<C> {
    idle: Vec<C>,
    free: usize,
    free_for_queries: usize,
    outage: Option<(Instant, String)>,
}

/// The right to use one connection. Dropping it returns both to the pool.
pub(crate) struct Lease<'a, C> {
    pool: &'a Pool<C>,
    lane: Lane,
    /// `None` if none was idle. The holder then opens one, so a pool opens only what is needed.
    pub connection: Option<C>,
}

impl<C> Pool<C> {
    pub fn new(size: usize, max_queries: usize) -> Self {
        Self {
            state: Mutex::new(State {
                idle: Vec::new(),
                free: size,
                free_for_queries: max_queries,
                outage: None,
            }),
            freed: Default::default(),
        }
    }

    /// Waits up to `limit` for room in `lane`.
    pub fn take(&self, lane: Lane, limit: Duration) -> Result<Lease<'_, C>, WaitError> {
        let started = Instant::now();
        let freed = &self.freed[lane as usize];
        let mut state = self.state.lock();
        while state.free == 0 || (lane == Lane::Query && state.free_for_queries == 0) {
            let left = limit.checked_sub(started.elapsed());
            freed.wait_for(&mut state, left.ok_or(WaitError::TimedOut)?);
            if let Some((_, reason)) = state.outage.as_ref().filter(|(at, _)| *at > started) {
                freed.notify_one();
                return Err(WaitError::Outage(reason.clone()));
            }
        }
        Ok(self.lease(&mut state, lane))
    }

    /// Takes a connection for priority work, if one is open and idle right now.
    pub fn take_idle(&self) -> Option<Lease<'_, C>> {
        let mut state = self.state.lock();
        let is_ready = state.free > 0 && !state.idle.is_empty();
        is_ready.then(|| self.lease(&mut state, Lane::Priority))
    }

    fn lease(&self, state: &mut State<C>, lane: Lane) -> Lease<'_, C> {
        state.free -= 1;
        state.free_for_queries -= usize::from(lane == Lane::Query);
        Lease {
            pool: self,
            lane,
            connection: state.idle.pop(),
        }
    }

    pub fn close_idle(&self) {
        self.state.lock().idle.clear();
    }

    /// Fails all who wait now. Otherwise each would wait for a failure of its own in turn.
    pub fn fail_waiters(&self, reason: &str) {
        self.state.lock().outage = Some((Instant::now(), reason.to_owned()));
        for freed in &self.freed {
            freed.notify_all();
        }
    }
}

impl<C> Drop for Lease<'_, C> {
    fn drop(&mut self) {
        let mut state = self.pool.state.lock();
        state.idle.extend(self.connection.take());
        state.free += 1;
        state.free_for_queries += usize::from(self.lane == Lane::Query);
        for freed in &self.pool.freed {
            freed.notify_one();
        }
    }
}
