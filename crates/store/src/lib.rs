//! Internal to Toolmill: the SQLite store of runs.
