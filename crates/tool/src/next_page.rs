//! What changes in a tool's request from one page to the next.

use serde_json::{Map, Value};
use toolmill_secrets::{REDACTED, STAND_IN};
use toolmill_text::{excerpt, plain_text};
use toolmill_workspace::{PageParam, Service};
use url::{Position, Url};

use crate::Scope;
use crate::api_call::ApiCall;
use crate::body::Payload;
use crate::builder::RequestBuilder;
use crate::marks::Pair;

/// How the request for a page differs from the first.
pub(crate) enum PageChange<'a> {
    Set(&'a PageParam, Value),
    /// A link to follow, absolute or relative to the page before.
    Follow {
        link: String,
        from: Url,
    },
}

impl PageChange<'_> {
    /// Changes `builder`, which is the first page's request, with what its service adds.
    pub fn apply(&self, builder: &mut RequestBuilder, api: &ApiCall<'_>) -> Result<(), String> {
        match self {
            Self::Set(PageParam::Query(name), value) => {
                leave_out(&mut builder.address.text, |key| key == name);
                builder.query.real.insert(name.clone(), value.clone());
                builder.query.marked.insert(name.clone(), value.clone());
                Ok(())
            }
            Self::Set(PageParam::Body(path), value) => {
                let done = builder.body.as_mut().and_then(|body| {
                    set(&mut body.real, path, value)?;
                    set(&mut body.marked, path, value)
                });
                done.ok_or_else(|| {
                    "`paginate` says `in: body`, and the request has no `json` or `form` object that could hold `param`. Add one, or use `in: query`.".to_owned()
                })
            }
            Self::Follow { link, from } => follow(builder, link, from, api.service, api.scope),
        }
    }
}

/// What `builder` sends as `param`, if anything.
pub(crate) fn sent_as(builder: &RequestBuilder, param: &PageParam) -> Option<String> {
    let text = match param {
        PageParam::Query(name) => {
            let url = Url::parse(&builder.full_address().text.real).ok()?;
            let (_, value) = url.query_pairs().find(|(key, _)| key == name)?;
            value.into_owned()
        }
        PageParam::Body(path) => {
            let body = builder.body.as_ref()?.real.to_value();
            let value = path.iter().fold(&body, |value, key| &value[key]);
            plain_text(Some(value).filter(|value| !value.is_null())?).into_owned()
        }
    };
    Some(text).filter(|text| !text.is_empty())
}

fn set(payload: &mut Payload, path: &[String], value: &Value) -> Option<()> {
    let mut fields = match payload {
        Payload::Json(Value::Object(fields)) | Payload::Form(fields, _) => fields,
        _ => return None,
    };
    let (last, outer) = path.split_last()?;
    for key in outer {
        let inner = fields.entry(key).or_insert_with(|| Map::new().into());
        fields = inner.as_object_mut()?;
    }
    fields.insert(last.clone(), value.clone());
    Some(())
}

/// Takes keys out of the URL's query, and leaves the others spelt as they are.
fn leave_out(url: &mut Pair<String>, is_unwanted: impl Fn(&str) -> bool) {
    for url in [&mut url.real, &mut url.marked] {
        let Some((address, query)) = url.split_once('?') else {
            continue;
        };
        let is_wanted = |pair: &&str| {
            !url::form_urlencoded::parse(pair.as_bytes()).any(|(key, _)| is_unwanted(&key))
        };
        *url = match query.split('&').filter(is_wanted).collect::<Vec<_>>() {
            kept if kept.is_empty() => address.to_owned(),
            kept => format!("{address}?{}", kept.join("&")),
        };
    }
}

fn follow(
    builder: &mut RequestBuilder,
    link: &str,
    from: &Url,
    service: Option<&Service>,
    scope: &Scope<'_>,
) -> Result<(), String> {
    let own = builder.address.parse(scope)?;
    // In a recording, that is what is left of a base URL that a secret supplied.
    let link = match link.strip_prefix(REDACTED).filter(|_| scope.is_answered) {
        Some(rest) => format!("{STAND_IN}{rest}"),
        None => link.to_owned(),
    };
    let next = from.join(&link).map_err(|_| {
        let link = scope.shown_excerpt(&link);
        format!("The link to it, '{link}', is not a URL. Check `paginate`.")
    })?;
    // A recording or a mock matches on no host, and nothing is sent.
    if next.origin() != own.origin() && !scope.is_answered {
        return Err(format!(
            "The link to it leads to another origin, {}, and was not followed: credentials stay with their own. If that is the API's real address, make it the base URL.",
            excerpt(&next.origin().ascii_serialization(), 260)
        ));
    }
    let real = format!(
        "{}{}",
        &own[..Position::BeforePath],
        &next[Position::BeforePath..Position::AfterQuery]
    );
    let secrets = scope.marks.secrets_in(&builder.address.text.marked);
    let marked = scope.marks.mark_found(&real.as_str().into(), &secrets);
    let marked = plain_text(&marked).into_owned();
    builder.address.text = Pair { real, marked };
    // The link has the query. Only credentials, and what the service always sends, are added to it.
    let is_linked = |key: &str| next.query_pairs().any(|(linked, _)| linked == key);
    let query = &mut builder.query;
    query.marked.retain(|key, value| {
        scope.marks.is_in(&value.to_string())
            || (service.is_some_and(|service| service.query.contains_key(key)) && !is_linked(key))
    });
    query.real.retain(|key, _| query.marked.contains_key(key));
    leave_out(&mut builder.address.text, |key| {
        query.real.contains_key(key)
    });
    Ok(())
}

/// The target of `rel="next"` in a Link header.
pub(crate) fn next_link(mut header: &str) -> Option<&str> {
    loop {
        let (target, rest) = header.split_once('<')?.1.split_once('>')?;
        let mut is_quoted = false;
        let mut outside_quotes = |c: char, end: char| {
            is_quoted ^= c == '"';
            c == end && !is_quoted
        };
        let end = rest.find(|c| outside_quotes(c, ','));
        let parameters;
        (parameters, header) = rest.split_at(end.unwrap_or(rest.len()));
        let mut relations = parameters
            .split(|c| outside_quotes(c, ';'))
            .filter_map(|parameter| parameter.split_once('='))
            .filter(|(name, _)| name.trim().eq_ignore_ascii_case("rel"))
            .flat_map(|(_, value)| value.split(['"', ' ']));
        if relations.any(|relation| relation.eq_ignore_ascii_case("next")) {
            return Some(target);
        }
    }
}
