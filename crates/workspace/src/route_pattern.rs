//! A way to name some of a program's requests, such as `POST /invoices/*/refund`.

use std::fmt;

use wildmatch::WildMatch;

use crate::METHODS;

/// A method and a path, in which `*` stands for any text within one segment.
#[derive(Clone, Debug)]
pub struct RoutePattern {
    method: String,
    /// The service or the host. Empty means any.
    place: String,
    path: String,
}

impl RoutePattern {
    pub const HELP: &str = "Write a method and a path with no query, such as \"GET /invoices/*\".";
    pub const HELP_FOR_READ: &str = "Write a method, a service or a host, and a path with no query, such as \"POST billing/search\" or \"POST api.example.com/graphql\".";

    pub fn parse(text: &str) -> Option<Self> {
        let (method, target) = text.split_once(' ')?;
        let (place, path) = target.split_at(target.find('/')?);
        let is_sound = !target.contains([' ', '?']) && !target.contains("://");
        (METHODS.contains(&method) && is_sound).then(|| Self {
            method: method.to_owned(),
            place: place.to_owned(),
            path: path.to_owned(),
        })
    }

    /// A pattern that lets requests be sent must say where, since another API may write at the same path.
    pub fn parse_read(text: &str) -> Option<Self> {
        Self::parse(text).filter(|it| !it.place.is_empty())
    }

    /// `place` is the request's service, or else its host, with the port unless that is the usual one.
    pub fn matches(&self, method: &str, place: &str, path: &str) -> bool {
        let fits = |(own, asked): (&str, &str)| {
            // A fake's routes write it this way.
            let is_parameter = own.starts_with('{') && own.ends_with('}');
            is_parameter || WildMatch::new(own).matches(asked)
        };
        let [own, asked] = [&self.path, path].map(|path| path.trim_end_matches('/').split('/'));
        self.method == method
            && (self.place.is_empty() || self.place == place)
            && own.clone().count() == asked.clone().count()
            && own.zip(asked).all(fits)
    }
}

impl fmt::Display for RoutePattern {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} {}{}", self.method, self.place, self.path)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_star_stays_within_its_segment() {
        for written in ["POST /indexes/*/search", "POST /indexes/{name}/search"] {
            let pattern = RoutePattern::parse(written).unwrap();
            assert!(pattern.matches("POST", "shop", "/indexes/a/search"));
            assert!(!pattern.matches("POST", "shop", "/indexes/a/delete/search"));
            assert!(!pattern.matches("DELETE", "shop", "/indexes/a/search"));
        }
        let read = RoutePattern::parse_read("POST billing/search").unwrap();
        assert!(
            read.matches("POST", "billing", "/search") && !read.matches("POST", "shop", "/search")
        );
        assert!(RoutePattern::parse_read("POST /search").is_none());
    }
}
