//! The signs by which a response says that it is one page of a longer list.

use std::fmt;

use serde_json::{Map, Value};
use toolmill_payload::Payload;
use toolmill_secrets::is_cursor_name;
use toolmill_text::{excerpt, is_listed, plain_text};
use toolmill_trace::ShownResponse;
use toolmill_workspace::did_you_mean;

use crate::next_page::next_link;

const FLAGS: &str = "hasmore hasnext hasnextpage hasmoreresults hasmoreitems more istruncated";
const CURSORS: &str = "next nextcursor nextpagetoken nexttoken nextpage nexturl nextlink nextpageurl \
    nextpageuri nextoffset odatanextlink nextrecordsurl continuationtoken nextcontinuationtoken";
const TOTALS: &str =
    "totalcount totalresults totalitems totalelements totalrecords totalentries totalsize";
/// Beside one of these, a bare `total` counts items and not money.
const PAGE_SIZES: &str = "page perpage pagesize limit offset skip startat maxresults";
const PAGE_NUMBERS: &str = "page currentpage pagenumber";
const PAGE_COUNTS: &str = "totalpages lastpage pages pagecount";

/// Paging is described near the top of a body.
const DEEPEST: usize = 5;

/// A sign that more pages follow.
pub(crate) struct MorePages {
    /// Where it stands, in the words of a message.
    source: String,
    /// The cursor, which tells a reader as much as a notice would.
    cursor: Option<String>,
}

impl fmt::Display for MorePages {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} says that there is more", self.source)
    }
}

/// The headers that [`MorePages::of`] and paging read, which a recording must therefore keep.
pub(crate) fn paging_headers(response: &ShownResponse) -> impl Iterator<Item = (&String, &Value)> {
    response
        .headers
        .iter()
        .filter(|(name, value)| match name.as_str() {
            "link" => value.as_str().and_then(next_link).is_some(),
            name => ["x-next-page", "x-total-count"].contains(&name),
        })
}

/// The objects of `body` that lie in no list, the outermost first.
fn objects(body: &Value) -> Vec<&Map<String, Value>> {
    let mut all = Vec::from_iter(body.as_object());
    let mut level_start = 0;
    for _ in 1..DEEPEST {
        let level = all[level_start..].iter().flat_map(|object| object.values());
        let inner: Vec<_> = level.filter_map(Value::as_object).collect();
        level_start = all.len();
        all.extend(inner);
    }
    all
}

/// The length of the longest list in `body`, if it has any.
pub(crate) fn longest_list(body: &Value) -> Option<usize> {
    let values = objects(body)
        .into_iter()
        .flat_map(Map::values)
        .chain([body]);
    values.filter_map(Value::as_array).map(Vec::len).max()
}

fn leads_on(value: &Value) -> bool {
    let target = if value.is_object() {
        value.get("href").or(value.get("after"))
    } else {
        Some(value)
    };
    target.is_some_and(|target| {
        (target.is_string() || target.is_number())
            && !["", "0", "-1"].contains(&&*plain_text(target))
    })
}

fn says_last(body: &Value) -> bool {
    let fields = objects(body).into_iter().flatten();
    let mut flags = fields
        .filter(|(name, value)| value.is_boolean() && is_listed(FLAGS, name))
        .peekable();
    flags.peek().is_some() && flags.all(|(_, value)| *value == false)
}

impl MorePages {
    /// The sign in `response`, if any. `reached` counts the items so far, if not just this response's.
    pub fn of(response: &ShownResponse, reached: Option<u64>) -> Option<Self> {
        let body = response.body.outline();
        let longest = longest_list(&body.value).max(body.longest_cut);
        let length = longest.map(|length| reached.unwrap_or(length as u64));
        let header = paging_headers(response).find(|(name, value)| match name.as_str() {
            "link" => true,
            "x-next-page" => leads_on(value),
            _ => length.is_some_and(|length| exceeds(value, length)),
        });
        match header {
            Some((name, value)) => Some(Self {
                source: format!("the response's `{name}` header"),
                cursor: value.as_str().and_then(next_link).map(str::to_owned),
            }),
            None => Self::in_body(&body.value, length?),
        }
    }

    fn in_body(body: &Value, length: u64) -> Option<Self> {
        if says_last(body) {
            return None;
        }
        // FHIR lists its links.
        let mut links = body["link"].as_array().into_iter().flatten();
        if let Some(next) = links.find(|link| link["relation"] == "next") {
            return Some(Self::field("link", &next["url"]));
        }
        objects(body).into_iter().find_map(|object| {
            // A record's `next` or `total` is about that record.
            let is_record = object.contains_key("id") || body.get("id").is_some();
            let is_paged = || object.keys().any(|name| is_listed(PAGE_SIZES, name));
            let page = object
                .iter()
                .find(|(name, _)| is_listed(PAGE_NUMBERS, name));
            let page = page.and_then(|(_, number)| number.as_u64());
            let (name, value) = object.iter().find(|(name, value)| {
                let is_total = is_listed(TOTALS, name) || (*name == "total" && is_paged());
                // The spellings of DynamoDB, Airtable and Elasticsearch.
                let is_vendors = match name.as_str() {
                    "LastEvaluatedKey" => value.is_object(),
                    "offset" => value.as_str().is_some_and(|text| text.starts_with("itr")),
                    "total" => object.contains_key("hits") && exceeds(&value["value"], length),
                    _ => false,
                };
                is_vendors
                    || (is_listed(PAGE_COUNTS, name)
                        && page.is_some_and(|page| exceeds(value, page.max(1))))
                    || (**value == true && is_listed(FLAGS, name))
                    || (**value == false && is_listed("islast islastpage", name))
                    || (!is_record && is_listed(CURSORS, name) && leads_on(value))
                    || (!is_record && is_total && exceeds(value, length))
            })?;
            Some(Self::field(name, value))
        })
    }

    /// A field that a `paginate.next` which reads the absent field `wanted` probably meant.
    pub fn meant_by(wanted: &str, body: &Value) -> Option<Self> {
        let mut fields = objects(body).into_iter().flatten();
        let (name, value) = fields.find(|(name, value)| {
            let mentions = |parts: &str| {
                parts
                    .split(' ')
                    .any(|part| name.to_lowercase().contains(part))
            };
            let is_cursor =
                is_cursor_name(name) && mentions("next cursor token after continu scroll marker");
            // A short name is like too many others.
            let is_alike = wanted.len() > 5 && did_you_mean(wanted, [name.as_str()]).is_some();
            (is_cursor || is_alike)
                && !mentions("prev sync start")
                && value.is_string()
                && leads_on(value)
        })?;
        (!says_last(body)).then(|| Self::field(name, value))
    }

    fn field(name: &str, value: &Value) -> Self {
        Self {
            source: format!("the response's `{}`", excerpt(name, 100)),
            cursor: value
                .as_str()
                .filter(|text| text.len() > 3)
                .map(str::to_owned),
        }
    }

    /// Whether the tool's `result` says so itself, as that of a tool whose caller turns the pages.
    pub fn shows_in(&self, result: &Payload) -> bool {
        let outline = result.outline();
        let result = &*outline.value;
        let length = longest_list(result)
            .max(outline.longest_cut)
            .unwrap_or_default() as u64;
        let mut values = objects(result).into_iter().flat_map(Map::values);
        Self::in_body(result, length).is_some()
            || self
                .cursor
                .as_ref()
                .is_some_and(|cursor| values.any(|value| value == cursor))
    }
}

fn exceeds(total: &Value, length: u64) -> bool {
    plain_text(total)
        .parse()
        .is_ok_and(|total: u64| total > length)
}
