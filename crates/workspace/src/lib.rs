//! Internal to Toolmill: files to checked definitions, or diagnostics.
