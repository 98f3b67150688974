//! Internal to Toolmill: placeholders, jq and JavaScript.
