//! A function for each page. It performs operations, and hands the replies to its template.

pub(super) mod agents;
pub(super) mod approvals;
pub(super) mod conversation;
pub(super) mod editor;
pub(super) mod history;
pub(super) mod runs;
pub(super) mod sessions;
pub(super) mod tasks;
pub(super) mod tests;
pub(super) mod tools;
pub(super) mod usage;
