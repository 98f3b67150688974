//! Internal to Toolmill: finding credentials and redacting them.

mod credentials;
mod http;
mod redact;

pub use credentials::{
    FieldRules, is_credential_variable, is_cursor_name, may_hold_credential, vendor_keys,
};
pub use http::{cookie_value, is_credential_header, may_be_session, split_scheme};
pub use redact::references::{
    REFERENCE_HINT, Vault, blank_references, has_reference, is_numbered_reference, is_redacted,
    number_references, redacted_ranges, replace_references, text_has_reference, without_references,
};
pub use redact::{REDACTED, Redactor, STAND_IN};

/// The variables that any program needs to run at all. A child inherits no others unasked.
pub const BASIC_VARIABLES: [&str; 11] = [
    "HOME", "LANG", "LC_ALL", "LC_CTYPE", "LOGNAME", "PATH", "SHELL", "TERM", "TMPDIR", "TZ",
    "USER",
];
