//! One request of someone who is signed in.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::{FromRequestParts, Path};
use axum::http::Uri;
use axum::http::request::Parts;
use serde_json::{Map, Value};
use toolmill_workbench::{Error, Operation, Result, Session, endpoint};
use url::form_urlencoded;

use crate::http::{App, Refusal, Visitor, body_arguments, read_body};

#[derive(Clone)]
pub(super) struct Visit {
    pub app: Arc<App>,
    pub visitor: Visitor,
    pub session: Session,
    /// The key, name or id in the path.
    pub subject: String,
    uri: Uri,
    query: BTreeMap<String, String>,
}

impl FromRequestParts<Arc<App>> for Visit {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> Result<Self, Refusal> {
        let visitor = parts.extensions.get::<Visitor>().cloned();
        let visitor = visitor.ok_or(Error::Unauthenticated("Sign in first."))?;
        let subject = Path::<String>::from_request_parts(parts, app).await;
        let pairs = form_urlencoded::parse(parts.uri.query().unwrap_or_default().as_bytes());
        Ok(Self {
            session: app.session(&visitor)?,
            app: app.clone(),
            visitor,
            subject: subject.map(|it| it.0).unwrap_or_default(),
            query: pairs.into_owned().filter(|it| !it.1.is_empty()).collect(),
            uri: parts.uri.clone(),
        })
    }
}

impl Visit {
    /// The reply of an operation. `args` is an object, in which null means not passed.
    pub async fn ask(&self, operation: &str, args: Value) -> Result<Value> {
        let Value::Object(mut args) = args else {
            return Err(Error::Refused("Send one JSON object.".to_owned()));
        };
        args.retain(|_, value| !value.is_null());
        let reply = Box::pin(self.session.perform(endpoint(operation)?, args));
        Ok(reply.await?.body)
    }

    pub fn may(&self, operation: Operation) -> bool {
        self.visitor.caller.allow(operation).is_ok()
    }

    /// The arguments of a request that starts a run.
    pub async fn arguments(&self, body: Body) -> Result<Map<String, Value>, Refusal> {
        let most = self.session.workspace().settings().limits;
        body_arguments(
            &read_body(body, most.server_request_size, Some("server_request_size")).await?,
        )
    }

    pub fn given(&self, name: &str) -> Option<&str> {
        self.query.get(name).map(String::as_str)
    }

    /// Empty if it was not given.
    pub fn word(&self, name: &str) -> &str {
        self.given(name).unwrap_or_default()
    }

    pub fn is_filtered(&self) -> bool {
        !self.query.is_empty()
    }

    /// This page's address with one parameter changed, at the start of its list.
    pub fn link(&self, name: &str, value: &str) -> String {
        let mut query = form_urlencoded::Serializer::new(String::new());
        query.extend_pairs((self.query.iter()).filter(|it| it.0 != name && it.0 != "offset"));
        query.extend_pairs((!value.is_empty()).then_some((name, value)));
        let link = format!("{}?{}", self.uri.path(), query.finish());
        link.trim_end_matches('?').to_owned()
    }

    pub fn offset(&self) -> u32 {
        self.word("offset").parse().unwrap_or(0)
    }
}

pub(super) const PAGE: u32 = 50;

/// Where a reply stands in its list.
pub(super) struct Pager {
    pub summary: String,
    pub previous: Option<String>,
    pub next: Option<String>,
}

impl Pager {
    pub fn new(visit: &Visit, reply: &Value) -> Self {
        use super::fields::{Fields, grouped};
        let offset = u64::from(visit.offset());
        let link = |offset: u64| match offset {
            0 => visit.link("offset", ""),
            _ => visit.link("offset", &offset.to_string()),
        };
        let last = offset + reply.number("count") as u64;
        let mut summary = format!("{}–{}", grouped(last.min(offset + 1)), grouped(last));
        if reply.has("total") {
            summary += &format!(" of {}", reply.count("total"));
        }
        Self {
            summary,
            previous: (offset > 0).then(|| link(offset.saturating_sub(PAGE.into()))),
            next: reply["nextOffset"].as_u64().map(link),
        }
    }
}
