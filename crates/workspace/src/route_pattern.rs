//! A way to name some of a program's requests, such as `POST /invoices/*/refund`.

use std::fmt;

use wildmatch::WildMatch;

use crate::METHODS;

/// A method and a path, in which `*` stands for any text within one segment.
#[derive(Clone, Debug)]
pub struct RoutePattern {
    method: String,
    path: String,
}

impl RoutePattern {
    pub const HELP: &str =
        "Write a method and a path with no query, such as \"POST /search\" or \"GET /invoices/*\".";

    pub fn parse(text: &str) -> Option<Self> {
        let (method, path) = text.split_once(' ')?;
        let is_path = path.starts_with('/') && !path.contains([' ', '?']);
        (METHODS.contains(&method) && is_path).then(|| Self {
            method: method.to_owned(),
            path: path.to_owned(),
        })
    }

    pub fn matches(&self, method: &str, path: &str) -> bool {
        let fits = |(own, asked): (&str, &str)| {
            // A fake's routes write it this way.
            let is_parameter = own.starts_with('{') && own.ends_with('}');
            is_parameter || WildMatch::new(own).matches(asked)
        };
        let [own, asked] = [&self.path, path].map(|path| path.trim_end_matches('/').split('/'));
        self.method == method
            && own.clone().count() == asked.clone().count()
            && own.zip(asked).all(fits)
    }
}

impl fmt::Display for RoutePattern {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} {}", self.method, self.path)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_star_stays_within_its_segment() {
        for written in ["POST /indexes/*/search", "POST /indexes/{name}/search"] {
            let pattern = RoutePattern::parse(written).unwrap();
            assert!(pattern.matches("POST", "/indexes/a/search"));
            assert!(!pattern.matches("POST", "/indexes/a/delete/search"));
            assert!(!pattern.matches("DELETE", "/indexes/a/search"));
        }
        assert!(RoutePattern::parse("/search").is_none());
    }
}
