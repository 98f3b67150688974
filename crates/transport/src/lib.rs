//! Internal to Toolmill: the only way out of the process.
