//! Internal to Toolmill: events, usage, secrets and their redaction.
