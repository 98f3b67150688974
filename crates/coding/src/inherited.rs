//! The variables of this process that a CLI gets. Its model can read them all, so they are few.

use std::collections::BTreeMap;
use std::ffi::OsString;

use toolmill_secrets::{BASIC_VARIABLES, FieldRules, is_credential_variable};

use crate::{Adapter, LaunchRequest};

/// The terminal, the user's folders, and the way out to the network. A final `*` matches any rest.
const COMMON: &str = "LANGUAGE LC_* COLORTERM NO_COLOR FORCE_COLOR TERM_PROGRAM TERM_PROGRAM_VERSION \
    TERMINFO EDITOR VISUAL XDG_* DO_NOT_TRACK TM_ENV HTTP_PROXY HTTPS_PROXY ALL_PROXY NO_PROXY \
    http_proxy https_proxy all_proxy no_proxy SSL_CERT_FILE SSL_CERT_DIR NODE_EXTRA_CA_CERTS \
    REQUESTS_CA_BUNDLE CURL_CA_BUNDLE";
/// How a built-in CLI reaches the system's keyring, and opens a browser to log in.
const DESKTOP: &str = "DBUS_SESSION_BUS_ADDRESS DISPLAY WAYLAND_DISPLAY BROWSER";

/// Whether the variable of this name is on for the CLI.
pub(crate) type IsSet<'a> = &'a dyn Fn(&str) -> bool;

fn is_listed(patterns: &str, name: &str) -> bool {
    let matches = |pattern: &str| match pattern.strip_suffix('*') {
        Some(start) => name.starts_with(start),
        None => name == pattern,
    };
    patterns.split(' ').any(matches)
}

/// Selects the variables that the CLI inherits. `own` are those that the launch sets itself.
pub(crate) fn variables(
    request: &LaunchRequest<'_>,
    adapter: Option<&Adapter>,
    own: &BTreeMap<String, String>,
) -> BTreeMap<String, OsString> {
    let is_set = |name: &str| {
        let value = own.get(name).cloned().or_else(|| std::env::var(name).ok());
        value.is_some_and(|value| !["", "0", "false"].contains(&value.as_str()))
    };
    let logins = match adapter {
        Some(adapter) if request.api_key.is_none() => (adapter.logins)(request, &is_set),
        _ => String::new(),
    };
    let cli = request.provider.cli.as_ref();
    let account = cli.and_then(|cli| cli.account_variable.as_deref());
    let is_inherited = |name: &str, value: &OsString| {
        let is_setting = |adapter: &Adapter| {
            is_listed(adapter.settings, name)
                && !is_credential_variable(name, &value.to_string_lossy(), &FieldRules::default())
        };
        BASIC_VARIABLES.contains(&name)
            || is_listed(COMMON, name)
            || is_listed(&logins, name)
            || account == Some(name)
            || adapter.is_some_and(|adapter| is_listed(DESKTOP, name) || is_setting(adapter))
    };
    std::env::vars_os()
        .filter_map(|(name, value)| Some((name.into_string().ok()?, value)))
        .filter(|(name, value)| is_inherited(name, value))
        .collect()
}
