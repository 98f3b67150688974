//! Internal to Toolmill: every operation and every permission rule.
