//! Internal to Toolmill: the model-and-tool loop.
