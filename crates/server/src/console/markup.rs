//! The only text that templates do not escape: what another template, or this file, has escaped.

use std::fmt;

use askama::Template;
use askama::filters::{Html, HtmlSafe, escape};
use axum::response::{IntoResponse, Response};
use pulldown_cmark::Event;
use pulldown_cmark::html::push_html;
use serde_json::Value;
use toolmill_text::{head, human_bytes};

/// Values are cut here so that a page stays quick. The run's JSON has the whole.
const LONGEST_VALUE: usize = 64 << 10;
const ONE_LINE: usize = 72;

/// HTML that is safe to put into a page as it is.
#[derive(Default)]
pub(super) struct Markup(String);

impl HtmlSafe for Markup {}

impl fmt::Display for Markup {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.0)
    }
}

impl IntoResponse for Markup {
    fn into_response(self) -> Response {
        axum::response::Html(self.0).into_response()
    }
}

impl Markup {
    /// Renders a template. Writing to a string cannot fail, and no template calls anything that can.
    pub fn of(template: &impl Template) -> Self {
        Self(template.render().unwrap_or_default())
    }

    /// Renders the events of a Markdown document. HTML in it stays text.
    pub(super) fn of_markdown<'a>(events: impl Iterator<Item = Event<'a>>) -> Self {
        let as_text = |event| match event {
            Event::Html(text) | Event::InlineHtml(text) => Event::Text(text),
            other => other,
        };
        let mut html = String::new();
        push_html(&mut html, events.map(as_text));
        Self(html)
    }

    fn add(&mut self, class: Option<&str>, text: &str) {
        let Ok(text) = escape(text, Html);
        self.0 += &match class {
            Some(class) => format!("<span class=\"{class}\">{text}</span>"),
            None => text.to_string(),
        };
    }
}

/// A value as JSON, on one line if that is short.
fn laid_out(value: &Value) -> String {
    let lines = format!("{value:#}");
    if lines.len() > ONE_LINE {
        return lines;
    }
    Vec::from_iter(lines.lines().map(str::trim)).join(" ")
}

/// Text as it is, and any other value as coloured JSON.
pub(super) fn highlighted(value: &Value) -> Markup {
    let whole = match value {
        Value::String(text) => text.clone(),
        other => laid_out(other),
    };
    let (mut markup, mut rest) = (Markup(String::new()), head(&whole, LONGEST_VALUE));
    let left_out = whole.len() - rest.len();
    if value.is_string() {
        markup.add(None, std::mem::take(&mut rest));
    }
    while !rest.is_empty() {
        let (class, length) = token(rest);
        markup.add(class, &rest[..length]);
        rest = &rest[length..];
    }
    if left_out > 0 {
        let size = human_bytes(left_out as u64);
        markup.add(Some("muted"), &format!("\n… and {size} more"));
    }
    markup
}

/// The class and the length of what `json` starts with.
fn token(json: &str) -> (Option<&'static str>, usize) {
    let is_filler = |c: char| " \n{}[],:".contains(c);
    if !json.starts_with('"') {
        let starts_filler = json.starts_with(is_filler);
        let end = json.find(|c| is_filler(c) != starts_filler);
        let class = (!starts_filler).then_some("literal");
        return (class, end.unwrap_or(json.len()));
    }
    let mut is_escaped = false;
    let close = json.bytes().skip(1).position(|byte| {
        let is_close = byte == b'"' && !is_escaped;
        is_escaped = byte == b'\\' && !is_escaped;
        is_close
    });
    let end = close.map_or(json.len(), |at| at + 2);
    let is_key = json[end..].starts_with(':');
    (Some(if is_key { "key" } else { "string" }), end)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn json_is_coloured_and_stays_text() {
        assert_eq!(
            highlighted(&json!({"<b>": ["é\\\"", 1]}))
                .0
                .replace(['\n', ' '], ""),
            r#"{<spanclass="key">&#34;&#60;b&#62;&#34;</span>:[<spanclass="string">&#34;é\\\&#34;&#34;</span>,<spanclass="literal">1</span>]}"#
        );
    }

    #[test]
    fn a_long_value_is_cut_and_says_so() {
        let shown = highlighted(&json!(["é".repeat(LONGEST_VALUE)])).0;
        assert!(shown.len() < LONGEST_VALUE + 200 && shown.contains("more</span>"));
    }
}
