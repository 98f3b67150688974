//! Internal to Toolmill: model wire formats.
