//! Safe names for services, tools, arguments and variables.

use heck::{ToShoutySnakeCase, ToSnakeCase};
use sha2::{Digest, Sha256};
use toolmill_text::{excerpt, head, hex};

pub(crate) const LONGEST: usize = 64;
pub(crate) const LONGEST_SERVICE: usize = 32;

/// Whether `word` is among those that spaces separate in `list`.
pub(crate) fn is_among(list: &str, word: &str) -> bool {
    list.split(' ').any(|known| known == word)
}

pub(crate) fn digest(text: &str, digits: usize) -> String {
    head(&hex(&Sha256::digest(text)), digits).to_owned()
}

/// `text` as letters, digits and the characters of `also`, with one `_` for each run of anything
/// else.
pub(crate) fn safe(text: &str, also: &str) -> String {
    let ascii = deunicode::deunicode(head(text, 1024));
    let words = ascii.split(|c: char| !c.is_ascii_alphanumeric() && !also.contains(c));
    let words: Vec<_> = words.filter(|word| !word.is_empty()).collect();
    words.join("_")
}

pub(crate) fn snake(text: &str) -> String {
    safe(text, "").to_snake_case()
}

pub(crate) fn variable(service: &str, what: &str) -> String {
    let what = safe(what, "").to_shouty_snake_case();
    let name = format!("{}_{}", service.replace('-', "_"), head(&what, LONGEST));
    name.to_uppercase()
}

/// A tool's name, ending in a digest of `identity` if it is too long or `is_shared`.
pub(crate) fn tool(service: &str, operation: &str, identity: &str, is_shared: bool) -> String {
    const DIGITS: usize = 6;
    let name = format!("{service}_{operation}");
    if name.len() <= LONGEST && !is_shared {
        return name;
    }
    let start = head(&name, LONGEST - DIGITS - 1).trim_end_matches('_');
    format!("{start}_{}", digest(identity, DIGITS))
}

/// A service's name from a document's title: `Swagger Petstore - OpenAPI 3.0` gives `petstore`.
pub(crate) fn service_from_title(title: &str) -> String {
    const FILLERS: &str = "api apis docs documentation for http oas openapi platform public \
        reference rest spec specification swagger the web";
    let title = safe(title.split('(').next().unwrap_or_default(), "").to_lowercase();
    let words = title.split('_').filter(|word| {
        let number = word.strip_prefix('v').unwrap_or(word);
        !is_among(FILLERS, word) && !number.chars().all(|c| c.is_ascii_digit())
    });
    let name = words.take(2).collect::<Vec<_>>().join("_");
    let name = head(&name, 24).trim_end_matches('_');
    match service(name) {
        Ok(name) => name,
        Err(_) if name.is_empty() => "api".to_owned(),
        Err(_) => format!("api_{name}"),
    }
}

/// Checks a service's name. It names a folder and begins the names of tools and variables, where
/// `tm` is reserved.
pub(crate) fn service(name: &str) -> Result<String, String> {
    let is_fit = name.len() <= LONGEST_SERVICE
        && name.starts_with(|c: char| c.is_ascii_alphabetic())
        && name.ends_with(|c: char| c.is_ascii_alphanumeric())
        && toolmill_workspace::is_made_of(name, "_-")
        && !name.contains("__")
        && !["tm", "tm_database", "node_modules"].contains(&name.to_lowercase().as_str());
    if is_fit {
        return Ok(name.to_owned());
    }
    let name = excerpt(name, 60);
    Err(format!(
        "'{name}' cannot name a service. Give --service up to {LONGEST_SERVICE} letters, digits, `_` and `-`, starting with a letter; `tm` is reserved."
    ))
}
