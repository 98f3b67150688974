//! Which of a fake's routes answers a request.

use std::cmp::Reverse;

use percent_encoding::percent_decode_str;
use regex::Regex;
use serde_json::{Map, Value};

use super::Collection;
use crate::Hook;

/// A method and a path, with what answers them.
#[derive(Debug)]
pub struct Route {
    pub method: String,
    pub path: PathPattern,
    pub logic: RouteLogic,
}

#[derive(Debug)]
pub enum RouteLogic {
    Code(Hook),
    Collection(Collection),
}

/// A path such as `/issues/{number}`.
#[derive(Clone, Debug)]
pub struct PathPattern {
    pub text: String,
    pub(super) names: Vec<String>,
    regex: Regex,
    fixed_length: usize,
}

impl Route {
    pub fn collection(&self) -> Option<&Collection> {
        match &self.logic {
            RouteLogic::Collection(collection) => Some(collection),
            RouteLogic::Code(_) => None,
        }
    }
}

impl PathPattern {
    /// The error says what is wrong, without a full stop.
    pub(super) fn parse(text: &str) -> Result<Self, String> {
        if !text.starts_with('/') {
            return Err("a path starts with `/`".to_owned());
        }
        if text.contains(['?', '#']) || text.contains(char::is_whitespace) {
            return Err("a path has no query and no space".to_owned());
        }
        let mut names: Vec<String> = Vec::new();
        let mut expression = "^".to_owned();
        let mut fixed_length = 0;
        for (at, piece) in text.trim_end_matches('/').split('{').enumerate() {
            let fixed = match piece.split_once('}') {
                None if at == 0 => piece,
                Some((name, fixed)) if at > 0 && !name.is_empty() && !fixed.contains('}') => {
                    if names.iter().any(|known| known == name) {
                        return Err(format!("the path has `{{{name}}}` twice"));
                    }
                    names.push(name.to_owned());
                    expression += "([^/]+)";
                    fixed
                }
                _ => return Err("a parameter of a path is written `{name}`".to_owned()),
            };
            if fixed.contains("/:") {
                return Err("a parameter of a path is written `{name}`, not `:name`".to_owned());
            }
            expression += &regex::escape(&percent_decode_str(fixed).decode_utf8_lossy());
            fixed_length += fixed.len();
        }
        Ok(Self {
            text: text.to_owned(),
            names,
            regex: Regex::new(&(expression + "/?$")).map_err(|error| error.to_string())?,
            fixed_length,
        })
    }

    /// The values of its parameters in `path`, if that fits.
    pub fn params(&self, path: &str) -> Option<Map<String, Value>> {
        // A slash within a segment must not end it, and an escaped `%` must not be decoded twice.
        let segments = path.split('/').map(|segment| {
            let plain = percent_decode_str(segment).decode_utf8_lossy();
            plain.replace('%', "%25").replace('/', "%2F")
        });
        let path = Vec::from_iter(segments).join("/");
        let found = self.regex.captures(&path)?;
        let values = found.iter().skip(1).flatten();
        let values = values.map(|it| percent_decode_str(it.as_str()).decode_utf8_lossy().into());
        Some(self.names.iter().cloned().zip(values).collect())
    }

    /// Whether both fit the same paths.
    pub(super) fn is_like(&self, other: &Self) -> bool {
        self.regex.as_str() == other.regex.as_str()
    }
}

/// Puts first the route that wins: code before a collection, and then the most fixed text.
pub(super) fn rank(routes: &mut [Route]) {
    routes.sort_by_key(|route| {
        (
            route.collection().is_some(),
            Reverse(route.path.fixed_length),
        )
    });
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::PathPattern;

    #[test]
    fn parameters_are_whole_or_partial_segments_and_are_decoded_once() {
        for (pattern, path, expected) in [
            ("/a/{x}", "/a/b%2Fc%2520", json!({"x": "b/c%20"})),
            ("/a/{x}", "/a/b/", json!({"x": "b"})),
            ("/a/{x}", "/a/b/c", Value::Null),
            ("/a/{x}.json", "/a/1.2.json", json!({"x": "1.2"})),
            ("/{x}:stop", "/job%3Astop", json!({"x": "job"})),
            ("/café", "/caf%C3%A9", json!({})),
            ("/a.b", "/axb", Value::Null),
            ("/", "/", json!({})),
        ] {
            let found = PathPattern::parse(pattern).unwrap().params(path);
            assert_eq!(json!(found), expected, "{pattern} {path}");
        }
    }
}
