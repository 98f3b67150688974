//! Internal to Toolmill: test doubles, and the one function that answers an effect.
//!
//! Whatever a run asks of the outside is an [`Effect`]. [`Seam::answer`] takes its response from a
//! mock, a fake, a dry run's stub, a recording, the run's own journal or the real thing, and records
//! the step.

mod activity;
mod approval;
mod doubles;
mod fakes;
mod journal;
mod marks;
mod matching;
mod refresh;
mod resumption;
mod seam;

pub use activity::{Activity, Busy, Work};
pub use approval::Approver;
pub use doubles::TestDoubles;
pub use fakes::{Change, FakeState, Fakes, RunningFake};
pub use journal::{Behavior, Edition, Journal};
pub use matching::{is_same, is_same_number, without_origins};
pub use resumption::Resumption;
pub use seam::{Answered, Effect, FakedRequest, Origin, Seam, WriteAhead};
