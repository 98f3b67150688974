//! A tool's requests and variables as steps. Nothing here depends on a host or a credential.

use percent_encoding::percent_decode_str;
use serde_json::{Map, Value, json};
use toolmill_replay::Behavior;
use toolmill_script::{Part, Reference, Template};
use toolmill_secrets::{REDACTED, Redactor, text_has_reference};
use toolmill_text::{is_listed, plain_text};
use toolmill_trace::{ShownRequest, ShownResponse, Step};
use toolmill_workspace::{Auth, Body, Hook, RequestTemplate, Service, Target, Templated};

use crate::Scope;
use crate::address::Address;
use crate::body::add_repeatable;
use crate::builder::RequestBuilder;
use crate::scope::is_variable;

/// The reads that shape a request's address, query and body. Headers and `auth` are left out: they are where
/// credentials go, so a recording has their placeholders in the place of their values.
pub(crate) fn shaping_reads<'a>(
    service: Option<&'a Service>,
    request: Option<&'a RequestTemplate>,
) -> Vec<&'a Reference> {
    let mut templates: Vec<&Template> = Vec::new();
    let mut values: Vec<&Templated> = Vec::new();
    if let Some(service) = service {
        templates.push(&service.base_url);
        values.extend(service.query.values());
    }
    if let Some(request) = request {
        let (Target::Path(target) | Target::Url(target)) = &request.target;
        templates.push(target);
        values.extend(&request.query);
        values.extend(request.body.iter().map(Body::content));
    }
    while let Some(value) = values.pop() {
        match value {
            Templated::Literal(_) => {}
            Templated::Text(template) => templates.push(template),
            Templated::List(items) => values.extend(items),
            Templated::Map(entries) => values.extend(entries.values()),
        }
    }
    let reads = templates.into_iter().flat_map(Template::references);
    reads.collect()
}

/// What a recording matches a request on.
pub(crate) fn request_key(
    service: Option<&Service>,
    builder: &RequestBuilder,
    shown: &ShownRequest,
    scope: &Scope<'_>,
) -> Value {
    // As written rather than normalised, so that the base URL is a prefix whatever it is.
    let written = |address: Address| {
        scope
            .marks
            .shown(&address.text.marked)
            .replace("%5Bredacted%5D", REDACTED)
    };
    let url = written(builder.full_address());
    let base = service
        .and_then(|service| Address::of(&service.base_url, scope).ok())
        .map(written);
    let (address, query) = url.split_once('?').unwrap_or((&url, ""));
    let base = base.as_ref().and_then(|base| base.split('?').next());
    let below_base = base.and_then(|base| address.strip_prefix(base.trim_end_matches('/')));
    let path = below_base.unwrap_or_else(|| {
        let after_scheme = address.split_once("://").map_or(address, |(_, rest)| rest);
        after_scheme.find('/').map_or("", |at| &after_scheme[at..])
    });
    let mut fields = Map::new();
    for (name, value) in url::form_urlencoded::parse(query.as_bytes()) {
        add_repeatable(&mut fields, &name, value.into());
    }
    let mut key = Map::new();
    key.extend(service.map(|service| ("service".to_owned(), service.name.as_str().into())));
    key.insert("method".to_owned(), shown.method.as_str().into());
    let path = match path {
        "" => "/".to_owned(),
        _ if scope.has(Behavior::ReferenceSecretsInPaths) => with_references(path, scope.redactor),
        _ => path.to_owned(),
    };
    key.insert("path".to_owned(), path.into());
    key.extend((!fields.is_empty()).then(|| ("query".to_owned(), fields.into())));
    key.extend((!shown.body.is_null()).then(|| ("body".to_owned(), shown.body.clone())));
    key.into()
}

/// `path` with each hidden value as the reference that it has in a body, whatever its escapes.
fn with_references(path: &str, redactor: &Redactor) -> String {
    let segments = path.split('/').map(|segment| {
        let shown = redactor.redacted(&percent_decode_str(segment).decode_utf8_lossy());
        if text_has_reference(&shown) {
            shown
        } else {
            segment.to_owned()
        }
    });
    segments.collect::<Vec<_>>().join("/")
}

/// A header as a recording has it, if its value cannot be known in a replay.
pub(crate) fn written_header(value: &Templated, scope: &Scope<'_>) -> Option<String> {
    let Templated::Text(template) = value else {
        return None;
    };
    let reads = || template.references();
    // A hook that has a secret may derive an argument from it.
    let may_be_derived = !scope.with_hooks.is_empty() && reads().any(|read| read.root == "args");
    (may_be_derived || reads().any(is_variable)).then(|| written(template))
}

/// What a recording has in the place of the header that `auth` makes.
pub(crate) fn written_auth(auth: &Auth) -> String {
    let credential = |template: &Template| match template.sole_expression() {
        Some(_) => written(template),
        None => REDACTED.to_owned(),
    };
    match auth {
        Auth::Bearer(token) => format!("Bearer {}", credential(token)),
        Auth::Basic { username, password } => {
            format!("Basic {}:{}", credential(username), credential(password))
        }
        Auth::Login(_) => "Login".to_owned(),
        Auth::AuthorizationCode(_) => "OAuth2 authorization code".to_owned(),
        Auth::OAuth2(grant) => {
            let [id, secret] = [&grant.client_id, &grant.client_secret].map(credential);
            format!("OAuth2 {id}:{secret} {}", grant.scopes.join(" "))
                .trim_end()
                .to_owned()
        }
    }
}

/// The template's text, with one spacing for its placeholders.
fn written(template: &Template) -> String {
    let parts = template.parts().iter().map(|part| match part {
        Part::Text(text) => text.clone(),
        Part::Expression(expression) => format!("{{{{ {} }}}}", expression.source()),
    });
    parts.collect()
}

/// Puts `response` into `step`. Headers change every time, so they are kept only for a hook to read.
pub(crate) fn record_response(response: &ShownResponse, keeps_headers: bool, step: &mut Step) {
    step.response = json!({"status": response.status});
    if keeps_headers {
        let mut headers = response.headers.clone();
        hide_cookies(&mut headers);
        headers.sort_keys();
        step.response["headers"] = headers.into();
    }
    step.set_body(&response.body);
    if response.stubbed {
        step.response["stubbed"] = true.into();
    }
}

/// Takes the values out of `Set-Cookie`. The names and the attributes stay, so that a hook that
/// picks a cookie out, or passes the header on, does the same in a replay.
pub(crate) fn hide_cookies(headers: &mut Map<String, Value>) {
    const ATTRIBUTES: &str =
        "expires maxage domain path secure httponly samesite partitioned priority";
    let Some(cookies) = headers.get_mut("set-cookie") else {
        return;
    };
    let text = plain_text(cookies);
    let mut hidden = String::new();
    let mut before = "";
    for piece in text.split_inclusive([';', ',']) {
        let part = piece.trim_end_matches([';', ',']);
        let pair = part.split_once('=');
        let is_attribute =
            before.ends_with(';') && is_listed(ATTRIBUTES, pair.map_or(part, |(name, _)| name));
        // The comma after a date's weekday starts no other cookie.
        let ends_date = before.to_ascii_lowercase().contains("expires=")
            && before.ends_with(',')
            && pair.is_none()
            && part.contains(':');
        hidden += &match pair {
            _ if is_attribute || ends_date || part.trim().is_empty() => part.to_owned(),
            Some((name, value)) if value != "=" => format!("{name}={REDACTED}"),
            _ => part.replace(part.trim(), REDACTED),
        };
        hidden += &piece[part.len()..];
        before = piece;
    }
    *cookies = hidden.into();
}

/// The URL `text` without its user and password, which only make a header that no replay needs.
pub(crate) fn without_login(text: &str) -> Option<String> {
    let (scheme, rest) = text.split_once("://")?;
    let at = rest.split(['/', '?', '#']).next()?.rfind('@')?;
    Some(format!("{scheme}://{}", &rest[at + 1..]))
}

pub(crate) fn reads_headers(hook: &Hook) -> bool {
    hook.body.contains("headers")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_names_and_the_attributes_of_cookies_stay() {
        for (sent, shown) in [
            (
                "a=1; Expires=Wed, 21 Oct 2099 07:28:00 GMT; Max-Age=5; Secure, b=2",
                "a=*; Expires=Wed, 21 Oct 2099 07:28:00 GMT; Max-Age=5; Secure, b=*",
            ),
            ("hunter2; Path=/", "*; Path=/"),
            ("a=1; Path=/,sid=hunter2", "a=*; Path=/,sid=*"),
            ("j=one, hunter2==", "j=*, *"),
            ("path=hunter2; sid=hunter2;", "path=*; sid=*;"),
        ] {
            let mut headers = Map::from_iter([("set-cookie".to_owned(), sent.into())]);
            for _ in 0..2 {
                hide_cookies(&mut headers);
                assert_eq!(headers["set-cookie"], shown.replace('*', REDACTED));
            }
        }
    }
}
