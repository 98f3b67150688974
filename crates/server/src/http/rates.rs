//! How often an application, and each of its end users, may ask.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use toolmill_api::ErrorCode;
use toolmill_runtime::RequestContext;
use toolmill_text::head;

use super::response::HttpError;

const MINUTE: Duration = Duration::from_secs(60);

/// A token's name, and the end user unless the token as a whole is meant.
type Asker = (String, Option<String>);

/// For each asker, when its allowance will be whole again. A minute's worth may be used at once.
#[derive(Default)]
pub(super) struct Rates(Mutex<HashMap<Asker, Instant>>);

impl Rates {
    /// Counts a request of an application.
    pub fn count_request(&self, cx: &RequestContext) -> Result<(), HttpError> {
        let most = cx.settings().limits.token_requests_per_minute;
        self.count(cx, None, most).map_err(|wait| {
            let what = format!("This token is past its limit of {most} requests a minute");
            refusal(&what, "token_requests_per_minute", wait)
        })
    }

    /// Counts a run for an end user of an application.
    pub fn count_run(&self, cx: &RequestContext, user: Option<&str>) -> Result<(), HttpError> {
        let Some(user) = user.filter(|id| !id.is_empty()) else {
            return Ok(());
        };
        let most = cx.settings().limits.user_runs_per_minute;
        self.count(cx, Some(user), most).map_err(|wait| {
            let what = format!("This user is past the limit of {most} runs a minute");
            refusal(&what, "user_runs_per_minute", wait)
        })
    }

    fn count(&self, cx: &RequestContext, user: Option<&str>, most: u32) -> Result<(), Duration> {
        if !cx.caller.is_app() {
            return Ok(());
        }
        // A longer id is refused later, and must not be held until then.
        let asker = (cx.caller.name(), user.map(|id| head(id, 1000).to_owned()));
        self.take(asker, most, Instant::now())
    }

    /// Takes one of `most` a minute, or gives the time until there is one.
    fn take(&self, asker: Asker, most: u32, now: Instant) -> Result<(), Duration> {
        let mut askers = self.0.lock();
        // Those whose allowance is whole are forgotten before the map would grow.
        if askers.len() == askers.capacity() {
            askers.retain(|_, whole_at| *whole_at > now);
        }
        let whole_at = askers.entry(asker).or_insert(now);
        let later = (*whole_at).max(now) + MINUTE / most.max(1);
        if later > now + MINUTE {
            return Err(later - (now + MINUTE));
        }
        *whole_at = later;
        Ok(())
    }
}

fn refusal(what: &str, setting: &str, wait: Duration) -> HttpError {
    let seconds = wait.as_secs() + 1;
    let text = format!("{what}. Try again in {seconds} s, or raise `limits.{setting}` in tm.yaml.");
    HttpError::new(ErrorCode::RateLimited, text).retried_after(seconds)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_allowance_comes_back_evenly_and_idle_askers_are_forgotten() {
        let (rates, start) = (Rates::default(), Instant::now());
        let take = |user: u32, seconds| {
            let asker = ("web".to_owned(), Some(user.to_string()));
            rates.take(asker, 2, start + Duration::from_secs(seconds))
        };
        assert_eq!([take(1, 0), take(1, 0), take(2, 0)], [Ok(()); 3]);
        assert_eq!(take(1, 10), Err(Duration::from_secs(20)));
        assert_eq!(take(1, 30), Ok(()));
        assert_eq!(take(1, 30), Err(Duration::from_secs(30)));
        (3..10_000).for_each(|user| assert_eq!(take(user, user.into()), Ok(())));
        assert!(rates.0.lock().len() < 500);
    }
}
