//! Internal to Toolmill: the embedded model.
