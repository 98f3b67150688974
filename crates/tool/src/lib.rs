//! Internal to Toolmill: the tool pipeline and request building.
