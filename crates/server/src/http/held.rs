//! The bound on how much of requests the server holds at once, and each caller's share of it.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use toolmill_api::ErrorCode;
use toolmill_text::human_bytes;

use super::response::HttpError;

/// What a request holds without counting, so that large ones never keep ordinary ones out. Its
/// connection's buffers are of the same order.
const FREE: u64 = 64 << 10;

/// The bytes that each caller's requests hold.
#[derive(Clone, Default)]
pub(super) struct HeldRequests(Arc<Mutex<HashMap<String, u64>>>);

/// One request's part of `limits.concurrent_request_size`, held until it is dropped.
pub(crate) struct BodyPermit {
    held: HeldRequests,
    caller: String,
    most: u64,
    /// All that the request holds.
    size: u64,
    /// The part of `size` that is counted in `held`.
    counted: u64,
}

impl HeldRequests {
    /// A permit for nothing yet. It grows with what arrives, since a declared length costs nothing
    /// to send.
    pub fn permit(&self, caller: String, most: u64) -> BodyPermit {
        BodyPermit {
            held: self.clone(),
            caller,
            most,
            size: 0,
            counted: 0,
        }
    }
}

impl BodyPermit {
    /// Makes room for `bytes` more of the request. It never waits: requests that each hold a part
    /// would wait for one another.
    pub(super) fn grow(&mut self, bytes: u64) -> Result<(), HttpError> {
        self.size += bytes;
        let more = self.size.saturating_sub(FREE + self.counted);
        if more == 0 {
            return Ok(());
        }
        let mut held = self.held.0.lock();
        let own = held.get(&self.caller).copied().unwrap_or(0);
        let others = held.values().sum::<u64>() - own;
        let left = self.most.saturating_sub(others);
        let room = match (own == self.counted, others) {
            // A request within its own limits must pass at some time.
            (true, 0) => u64::MAX,
            (true, _) => left,
            // However slowly one caller sends, half stays for the rest.
            (false, _) => left / 2,
        };
        if own + more > room {
            return Err(self.refusal());
        }
        held.insert(self.caller.clone(), own + more);
        self.counted += more;
        Ok(())
    }

    /// Gives back all that it holds.
    pub(super) fn release(&mut self) {
        if self.counted == 0 {
            return;
        }
        let mut held = self.held.0.lock();
        if let Some(own) = held.get_mut(&self.caller) {
            *own -= std::mem::take(&mut self.counted);
        }
        held.retain(|_, bytes| *bytes > 0);
    }

    fn refusal(&self) -> HttpError {
        let most = human_bytes(self.most);
        let text = format!(
            "The server has no room for this request now: it holds {most} of large requests at most, and half of what is free for one token. Try again shortly, send fewer at once, or raise `limits.concurrent_request_size` in tm.yaml."
        );
        HttpError::new(ErrorCode::ServerBusy, text)
    }
}

impl Drop for BodyPermit {
    fn drop(&mut self) {
        self.release();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hold(held: &HeldRequests, caller: &str, bytes: u64) -> Option<BodyPermit> {
        let mut permit = held.permit(caller.to_owned(), 100);
        permit.grow(FREE + bytes).ok().map(|()| permit)
    }

    #[test]
    fn a_caller_gets_half_of_what_the_others_leave() {
        let held = HeldRequests::default();
        let of_ann = [30, 20].map(|bytes| hold(&held, "ann", bytes).unwrap());
        assert!(hold(&held, "ann", 1).is_none());
        let of_bob = [20, 5].map(|bytes| hold(&held, "bob", bytes).unwrap());
        assert!(hold(&held, "bob", 1).is_none());
        assert!(hold(&held, "cy", 26).is_none());
        assert!(hold(&held, "cy", 25).is_some());
        drop((of_ann, of_bob));
        assert!(held.0.lock().is_empty());
    }

    #[test]
    fn a_request_that_is_alone_passes_and_so_does_a_small_one_beside_it() {
        let held = HeldRequests::default();
        let mut large = hold(&held, "ann", 60).unwrap();
        assert!(large.grow(500).is_ok());
        assert!(hold(&held, "bob", 1).is_none());
        assert!(hold(&held, "ann", 0).is_some());
        large.release();
        assert!(hold(&held, "bob", 1).is_some());
    }
}
