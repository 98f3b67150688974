//! Internal to Toolmill: test doubles, and the one function that answers an effect.
//!
//! Whatever a run asks of the outside is an [`Effect`]. [`Seam::answer`] takes its response from a
//! mock, a dry run's stub, a recording or the real thing, and records the step.

mod doubles;
mod journal;
mod matching;
mod seam;

pub use doubles::TestDoubles;
pub use journal::{Behavior, Edition, Journal};
pub use matching::{is_same, is_same_number, without_origins};
pub use seam::{Effect, Origin, Seam};
