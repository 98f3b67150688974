//! `paginate`, where a document shows how an operation pages.

use serde_json::{Value, json};
use toolmill_text::{is_listed, plain_name};
use toolmill_workspace::is_made_of;

use super::Operation;
use super::document::{entries, text};
use super::shape::{Shape, schema_of};
use crate::arguments::present;

const LISTS: &str = "data items results value values records entries content";
const CURSOR_PARAMETERS: &str = "cursor pagetoken nexttoken nextpagetoken marker after continuationtoken \
    paginationtoken startcursor pagecursor nextcursor startingafter";
const NEXT_CURSORS: &str = "nextcursor nextpagetoken nexttoken nextmarker nextcontinuationtoken \
    continuationtoken endcursor aftercursor";
const NEXT_LINKS: &str = "nextlink odatanextlink nexturl nextpageurl nextpageuri";
const FLAGS: &str = "hasmore hasnext hasnextpage";
const TOTALS: &str =
    "total totalcount totalitems totalelements totalresults totalentries totalrecords";
/// Parameters that say how many items are wanted in all.
const LIMITS: &str = "limit top maxresults maxitems";
const PAGE_SIZES: &str = "count size pagesize perpage take rows num";
/// Fields beside a list that only describe the page or the response.
const PAGE_FIELDS: &str = "page pages pagenumber pagesize perpage totalpages count size limit \
    offset start paging pagination meta metadata links ok success status object kind errors warnings";
/// The most fields of a page. A response with more is a record.
const MOST_FIELDS: usize = 40;

/// A field of a response that lies in no list.
struct Field<'a> {
    name: &'a str,
    /// The jq filter that reads it.
    filter: String,
    shape: Shape<'a>,
}

impl Field<'_> {
    fn is_outer(&self) -> bool {
        !self.filter[1..].contains('.')
    }
}

/// The fields of `body` and of its objects, the outer ones first.
fn fields<'a>(body: &Shape<'a>) -> Vec<Field<'a>> {
    let below = |outer: &str, shape: &Shape<'a>| -> Vec<_> {
        let field = |(name, shape): (&'a str, _)| {
            let is_plain = is_made_of(name, "_") && !name.starts_with(|c: char| c.is_ascii_digit());
            let filter = if is_plain {
                format!("{outer}.{name}")
            } else {
                format!("{outer}.{}", json!(name))
            };
            Field {
                name,
                filter,
                shape,
            }
        };
        shape.properties().into_iter().map(field).collect()
    };
    let mut all = below("", body);
    if all.len() > MOST_FIELDS {
        return Vec::new();
    }
    for index in 0..all.len() {
        all.extend(below(&all[index].filter, &all[index].shape));
    }
    all
}

/// The list that a page is about, unless that is in doubt.
fn list_in<'f, 'a>(fields: &'f [Field<'a>]) -> Option<&'f Field<'a>> {
    let is_list = |field: &&Field<'_>| {
        field.shape.kind() == "array"
            && !is_listed("errors warnings messages links order", field.name)
    };
    let is_outer = |field: &&Field<'_>| field.is_outer();
    // Paging would throw away the other fields of a single record.
    if fields.iter().any(|field| field.filter == ".id") {
        return None;
    }
    let mut lists: Vec<_> = fields.iter().filter(is_list).collect();
    if lists.iter().any(is_outer) {
        lists.retain(is_outer);
    }
    match lists[..] {
        [only] => Some(only),
        _ => lists.into_iter().find(|field| is_listed(LISTS, field.name)),
    }
}

/// The `paginate` of an operation's tool, if its parameters and response show how it pages.
pub(super) fn paginate(operation: &Operation<'_>, parameters: &[&Value]) -> Option<Value> {
    let (_, response) = operation.success().filter(|_| operation.method == "GET")?;
    let body = Shape::new(operation.document, schema_of(response));
    let fields = fields(&body);
    let (items, list) = match body.kind() {
        "array" => (None, &body),
        _ => list_in(&fields).map(|field| (Some(field.filter.as_str()), &field.shape))?,
    };
    let field = |names: &str, kind: &str| {
        let is_it = |field: &&Field<'_>| is_listed(names, field.name) && field.shape.kind() == kind;
        fields.iter().find(is_it)
    };
    let parameter = |names: &str| {
        let mut in_query = parameters.iter().filter(|given| given["in"] == "query");
        let found = in_query.find(|given| is_listed(names, text(&given["name"])))?;
        let shape = Shape::new(operation.document, found.get("schema").unwrap_or(found));
        Some((text(&found["name"]), shape))
    };
    let filter = |field: Option<&Field<'_>>| Value::from(field.map(|field| field.filter.as_str()));
    let has_more = field(FLAGS, "boolean");
    let paging = |style: &str, next: Value, param: Option<&str>| {
        present([
            ("style", style.into()),
            ("items", items.into()),
            ("next", next),
            ("param", param.into()),
            ("has_more", filter(has_more)),
        ])
    };
    // Stripe's searches call their cursor `page`.
    if let Some((name, shape)) = parameter("page")
        && shape.kind() == "string"
        && let Some(next) = field("nextpage", "string")
    {
        return Some(paging("cursor", filter(Some(next)), Some(name)));
    }
    let cursor = parameter(CURSOR_PARAMETERS);
    let by_page = parameter("page pagenumber pageno").map(|found| ("page", found));
    let by_offset = || parameter("offset skip startat").map(|found| ("offset", found));
    let counter = by_page.or_else(by_offset);
    let counter = counter.filter(|(_, (_, shape))| matches!(shape.kind(), "integer" | "number"));

    let has_link_header =
        entries(&response["headers"]).any(|(name, _)| name.eq_ignore_ascii_case("link"));
    let bare_next = field("next", "string");
    let is_address = |field: &&Field<'_>| {
        let format = text(field.shape.get("format"));
        matches!(format, "uri" | "url" | "uri-reference") || field.filter.contains("links.")
    };
    let link = field(NEXT_LINKS, "string").or(bare_next.filter(is_address));
    if link.is_some() || has_link_header {
        return Some(paging("link", filter(link), None));
    }
    let total = field(TOTALS, "integer");
    // An API that offers both may give cursors only when it is asked to.
    if let Some((name, _)) = cursor.filter(|_| counter.is_none() || total.is_none()) {
        // Stripe's cursor is the id of a page's last item.
        let is_by_id = plain_name(name) == "startingafter"
            && has_more.is_some()
            && list.items().properties().contains_key("id");
        let next = match field(NEXT_CURSORS, "string") {
            Some(next) => next.filter.clone(),
            None if is_by_id => format!("{}[-1].id", items?),
            None => return None,
        };
        return Some(paging("cursor", next.into(), Some(name)));
    }
    let (style, (name, shape)) = counter?;
    let is_counted = total.is_some() || has_more.is_some();
    // A number in the request does not show that a small list in a record is what it counts.
    let is_about_the_list = |field: &Field<'_>| match items {
        Some(items) if items.starts_with(&field.filter) => true,
        _ => is_listed(PAGE_FIELDS, field.name),
    };
    let mut outer = fields.iter().filter(|field| field.is_outer());
    let is_page = items.is_none_or(|items| is_listed(LISTS, items)) || outer.all(is_about_the_list);
    // An offset with no size beside it may be a record's number, as in Xero's journals.
    let counts_items = style == "page" || parameter(LIMITS).or(parameter(PAGE_SIZES)).is_some();
    let default = shape.get("default").as_u64();
    let minimum = shape.get("minimum").as_u64();
    // A minimum of 0 may only say that the number is unsigned, and a wrong guess loses a page.
    let is_start_in_doubt = style == "page" && (default, minimum) == (None, Some(0));
    if is_start_in_doubt || !(is_counted || (is_page && counts_items)) {
        return None;
    }
    let mut paging = paging(style, Value::Null, Some(name));
    if let ("page", Some(first @ 0)) | ("offset", Some(first @ 1)) = (style, default.or(minimum)) {
        paging["start"] = first.into();
    }
    if let Some(total) = total {
        paging["total"] = total.filter.as_str().into();
    }
    Some(paging)
}

/// The items of a list's response, and the field that holds them unless it is the list itself.
pub(super) fn items<'a>(body: &Shape<'a>) -> Option<(Option<&'a str>, Shape<'a>)> {
    if matches!(body.kind(), "array" | "") {
        return Some((None, body.items()));
    }
    let fields = fields(body);
    let list = list_in(&fields).filter(|field| field.is_outer())?;
    Some((Some(list.name), list.shape.items()))
}

/// Makes an example say that no page follows it, down to `levels` of objects below its own.
pub(super) fn make_last(body: &mut Value, levels: usize) {
    for (name, value) in body.as_object_mut().into_iter().flatten() {
        let leads_on = [NEXT_CURSORS, NEXT_LINKS, "next nextpage"];
        if value.is_string() && leads_on.iter().any(|names| is_listed(names, name)) {
            *value = Value::Null;
        } else if value.is_boolean() && is_listed(FLAGS, name) {
            *value = false.into();
        } else if value.is_u64() && is_listed(TOTALS, name) {
            *value = 1.into();
        } else if levels > 0 {
            make_last(value, levels - 1);
        }
    }
}

/// Whether `parameter` pages backwards, which an API refuses beside the cursor that leads forwards.
pub(super) fn leads_backwards(parameter: &Value) -> bool {
    is_listed("endingbefore", text(&parameter["name"]))
}

/// The filter for `paginate.limit`, if an argument in `query` says how many items are wanted.
pub(super) fn limit(query: &Value) -> Option<String> {
    let (_, value) = entries(query).find(|(name, _)| is_listed(LIMITS, name))?;
    let argument = text(value).strip_prefix("{{ args.")?.strip_suffix(" }}")?;
    (!argument.contains(' ')).then(|| format!("$args.{argument}"))
}
