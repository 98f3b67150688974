//! A tool's `paginate`.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::hook::check_jq;
use crate::reader::Reader;
use crate::{Body, RequestTemplate, json};

/// How a tool fetches further pages.
#[derive(Debug)]
pub struct Paging {
    pub step: PageStep,
    /// jq: a page's list.
    pub items: String,
    /// jq: whether another page follows.
    pub has_more: Option<String>,
    /// jq: how many items there are in all.
    pub total: Option<String>,
    /// jq: how many items the caller asks for.
    pub limit: Option<String>,
    pub max_pages: u32,
    pub max_items: u32,
}

impl Paging {
    /// These settings as JSON, with the keys of a tool's file and the defaults filled in.
    pub fn settings(&self) -> Value {
        let (style, start) = match &self.step {
            PageStep::LinkHeader | PageStep::Url(_) => ("link", None),
            PageStep::Cursor { .. } => ("cursor", None),
            PageStep::Page { start, .. } => ("page", Some(start)),
            PageStep::Offset { start, .. } => ("offset", Some(start)),
        };
        let param = self.param().map(|param| match param {
            PageParam::Query(name) => (name.clone(), "query"),
            PageParam::Body(path) => (path.join("."), "body"),
        });
        let (param, place) = param.unzip();
        json::without_nulls(json!({
            "style": style,
            "items": self.items,
            "next": self.next(),
            "param": param,
            "in": place,
            "start": start,
            "has_more": self.has_more,
            "total": self.total,
            "limit": self.limit,
            "max_pages": self.max_pages,
            "max_items": self.max_items,
        }))
    }

    pub fn param(&self) -> Option<&PageParam> {
        match &self.step {
            PageStep::LinkHeader | PageStep::Url(_) => None,
            PageStep::Cursor { param, .. }
            | PageStep::Page { param, .. }
            | PageStep::Offset { param, .. } => Some(param),
        }
    }

    /// The jq filter for the next cursor or link.
    pub fn next(&self) -> Option<&str> {
        match &self.step {
            PageStep::Url(next) | PageStep::Cursor { next, .. } => Some(next),
            PageStep::LinkHeader | PageStep::Page { .. } | PageStep::Offset { .. } => None,
        }
    }

    /// The name of the field that `next` reads.
    pub fn next_field(&self) -> Option<&str> {
        let is_separator = |c: char| !c.is_alphanumeric() && c != '_';
        self.next()?
            .rsplit(is_separator)
            .find(|word| !word.is_empty())
    }

    /// The fields that carry its cursor, in a response and in a request.
    pub(crate) fn cursor_fields(&self) -> impl Iterator<Item = &str> {
        let sent = self.param().and_then(|param| match param {
            PageParam::Query(name) => Some(name.as_str()),
            PageParam::Body(path) => path.last().map(String::as_str),
        });
        sent.into_iter().chain(self.next_field())
    }

    pub(crate) fn check_with(&self, request: Option<&RequestTemplate>, reader: &mut Reader) {
        if !reader.mentions("/request") {
            let message = "`paginate` has no request to repeat";
            reader.key_error("/paginate", message, "Add a `request`, or remove it.");
        }
        if matches!(self.param(), Some(PageParam::Body(_)))
            && request
                .is_some_and(|request| !matches!(request.body, Some(Body::Json(_) | Body::Form(_))))
            && !reader.has_errors("/request")
        {
            let message = "the request has no `json` or `form` body to hold `param`";
            reader.error("/paginate/in", message, "Add one, or use `in: query`.");
        }
        if let Some(help) = self.advice_on_items() {
            let message = "`items` fails on a page of one item";
            reader.warn("/paginate/items", message, help);
        }
    }

    /// What to do if `items` gives the items one by one, which looks like a list only with two or more.
    pub fn advice_on_items(&self) -> Option<&'static str> {
        let is_spread = self.items.trim_end().trim_end_matches('?').ends_with("[]");
        is_spread.then_some("Remove the `[]` at its end: `items` is the list itself.")
    }
}

/// How one page leads to the next.
#[derive(Debug)]
pub enum PageStep {
    LinkHeader,
    /// jq: the next page's URL.
    Url(String),
    Cursor {
        next: String,
        param: PageParam,
    },
    Page {
        param: PageParam,
        start: u64,
    },
    Offset {
        param: PageParam,
        start: u64,
    },
}

/// Where a request says which page it wants.
#[derive(Debug)]
pub enum PageParam {
    Query(String),
    /// The keys that lead to a field of the body.
    Body(Vec<String>),
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum PagingStyle {
    Link,
    Cursor,
    Page,
    Offset,
    None,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum ParamLocation {
    Query,
    Body,
}

#[derive(Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub(crate) struct PagingFile {
    /// How the next page is asked for. `link` follows the Link header, or the URL that `next` finds. `cursor`, `page` and `offset` send that value in `param`. `none` says that one page is enough.
    style: Option<PagingStyle>,
    /// A jq filter that finds the list in a page. Default: the body is the list.
    items: Option<String>,
    /// A jq filter that finds the next cursor, or the next URL for the style `link`.
    next: Option<String>,
    /// The parameter that carries the cursor, the page number or the offset. Default: the style's name.
    param: Option<String>,
    /// Where `param` goes. In the body it may be a dotted path, such as `variables.after`. Default: `query`.
    #[serde(rename = "in")]
    place: Option<ParamLocation>,
    /// The number or the offset of the first page, if the request sends none. Default: page 1, or offset 0.
    start: Option<u32>,
    /// A jq filter that gives false on the last page.
    has_more: Option<String>,
    /// A jq filter that finds the number of items on all pages.
    total: Option<String>,
    /// A jq filter that gives the most items that this call wants, such as `$args.limit`. Null means no limit.
    limit: Option<String>,
    /// The most pages that one call fetches. Default: 10.
    #[schemars(range(min = 1, max = 1000))]
    max_pages: Option<u32>,
    /// The most items that one call returns. Default: 1000.
    #[schemars(range(min = 1))]
    max_items: Option<u32>,
}

impl PagingFile {
    pub(crate) fn wants_one_page(&self) -> bool {
        self.style == Some(PagingStyle::None)
    }

    pub(crate) fn check(self, reader: &mut Reader) -> Option<Paging> {
        const AT: &str = "/paginate";
        for (key, filter) in [
            ("items", &self.items),
            ("next", &self.next),
            ("has_more", &self.has_more),
            ("total", &self.total),
            ("limit", &self.limit),
        ] {
            if let Some(filter) = filter {
                check_jq(reader, &format!("{AT}/{key}"), filter);
            }
        }
        let help = "Use `link`, `cursor`, `page`, `offset` or `none`.";
        let style = reader.require(AT, "style", self.style, help)?;
        let is_counted = matches!(style, PagingStyle::Page | PagingStyle::Offset);
        for (key, is_idle) in [
            ("next", self.next.is_some() && is_counted),
            ("start", self.start.is_some() && !is_counted),
            ("param", self.param.is_some() && style == PagingStyle::Link),
            ("in", self.place.is_some() && style == PagingStyle::Link),
        ] {
            if is_idle {
                let message = format!("this `style` has no use for `{key}`");
                reader.key_error(&format!("{AT}/{key}"), message, "Remove it.");
            }
        }
        let param = |usual: &str| {
            let name = self.param.as_deref().unwrap_or(usual);
            match self.place {
                Some(ParamLocation::Body) => {
                    PageParam::Body(name.split('.').map(Into::into).collect())
                }
                Some(ParamLocation::Query) | None => PageParam::Query(name.to_owned()),
            }
        };
        let step = match style {
            PagingStyle::None => return None,
            PagingStyle::Link => self.next.map_or(PageStep::LinkHeader, PageStep::Url),
            PagingStyle::Cursor => {
                let help = "Say where a page has the next cursor, such as `.next_cursor`.";
                PageStep::Cursor {
                    param: param("cursor"),
                    next: reader.require(AT, "next", self.next, help)?,
                }
            }
            PagingStyle::Page => PageStep::Page {
                param: param("page"),
                start: self.start.unwrap_or(1).into(),
            },
            PagingStyle::Offset => PageStep::Offset {
                param: param("offset"),
                start: self.start.unwrap_or(0).into(),
            },
        };
        Some(Paging {
            step,
            items: self.items.unwrap_or_else(|| ".".to_owned()),
            has_more: self.has_more,
            total: self.total,
            limit: self.limit,
            max_pages: self.max_pages.unwrap_or(10),
            max_items: self.max_items.unwrap_or(1000),
        })
    }
}
