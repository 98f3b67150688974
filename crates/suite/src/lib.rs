//! Internal to Toolmill: what a test makes of runs. It judges and files them, and starts none.

mod diff;
mod drift;
mod files;
mod mask;
mod miss;
mod observed;
mod phrase;
mod recording;
mod report;
mod snapshot;
mod statistics;
mod verdict;

pub use diff::{describe_differences, varying_fields};
pub use drift::{Drift, drift};
pub use files::{Shelf, file_key, parse_versioned, slug};
pub use mask::{MASK, mask};
pub use miss::explain_miss;
pub use observed::{Observed, Views};
pub use recording::Recording;
pub use report::{CaseReport, Source, junit};
pub use snapshot::Snapshot;
pub use statistics::{chance_of_difference, interval_over_cases};
pub use verdict::{is_expected_error, unmet};
