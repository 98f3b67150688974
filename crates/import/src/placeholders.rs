//! Placeholders, and text that must not become one.

use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use serde_json::Value;
use toolmill_text::excerpt;

pub(crate) fn secret(variable: &str) -> String {
    format!("{{{{ secrets.{variable} }}}}")
}

/// The expression that reads an argument. `name` comes from [`crate::arguments::Arguments`], so it
/// holds no quote.
pub(crate) fn access(name: &str) -> String {
    let is_identifier =
        !name.contains(['-', '.']) && !name.starts_with(|c: char| c.is_ascii_digit());
    if is_identifier {
        format!("args.{name}")
    } else {
        format!("args['{name}']")
    }
}

pub(crate) fn argument(name: &str) -> String {
    format!("{{{{ {} }}}}", access(name))
}

/// A template that gives exactly `text`.
pub(crate) fn literal(text: &str) -> String {
    if !text.contains("{{") {
        return text.to_owned();
    }
    text.replace('{', "{{ '{' }}")
}

/// `text` as literal text in a URL's path or query, where an escape means the same as a brace.
pub(crate) fn in_url(text: &str) -> String {
    const ESCAPED: &AsciiSet = &CONTROLS.add(b'{').add(b'}').add(b' ').add(b'\\');
    utf8_percent_encode(text, ESCAPED).to_string()
}

/// Checks that `name` can be a key in a tool file. Its maps take none with braces, and there is no
/// way to quote them.
pub(crate) fn key(name: &str) -> Result<String, String> {
    if !name.contains("{{") && name.len() <= 256 {
        return Ok(name.to_owned());
    }
    let name = Value::from(excerpt(name, 60));
    Err(format!(
        "the field name {name} is too long, or would read as a placeholder"
    ))
}

/// Checks the name of a header or of a cookie.
pub(crate) fn token(name: &str) -> Result<String, String> {
    if http::HeaderName::from_bytes(name.as_bytes()).is_ok() {
        return key(name);
    }
    let name = Value::from(excerpt(name, 60));
    Err(format!("{name} cannot be the name of a header or a cookie"))
}

/// Checks the user's own `--base-url`, which may hold placeholders but no credentials.
pub(crate) fn base_url(given: &str) -> Result<String, String> {
    let given = given.trim().trim_end_matches('/');
    match url::Url::parse(given) {
        Ok(url) if url.password().is_some() || !url.username().is_empty() => Err(
            "--base-url holds a user name or a password, and tm.yaml is committed. Leave them out, and give the service an `auth`.".to_owned(),
        ),
        Ok(url) if ["http", "https"].contains(&url.scheme()) => Ok(given.to_owned()),
        _ if given.contains("{{") && given.contains("}}") => Ok(given.to_owned()),
        _ => Err("--base-url is not an http or https URL. Give a whole one, such as https://api.example.com/v1.".to_owned()),
    }
}
