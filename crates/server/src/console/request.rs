//! One request to the console, from someone who is signed in.

use std::collections::BTreeMap;

use axum::body::Body;
use axum::extract::{FromRequestParts, Path};
use axum::http::Uri;
use axum::http::request::Parts;
use serde_json::{Map, Value};
use toolmill_api::{Error, Operation, Page, Paging, Result};
use toolmill_runtime::RequestContext;
use toolmill_workbench::{Handler, perform};
use url::form_urlencoded;

use super::format::Count;
use crate::http::{BodyPermit, HttpError, Principal, RunPermit, body_arguments, read_body};

pub(super) const PAGE_SIZE: u32 = 50;

#[derive(Clone)]
pub(super) struct ConsoleRequest {
    pub principal: Principal,
    pub cx: RequestContext,
    /// The key, name or id in the path.
    pub id: String,
    uri: Uri,
    query: BTreeMap<String, String>,
}

impl<S: Send + Sync> FromRequestParts<S> for ConsoleRequest {
    type Rejection = HttpError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, HttpError> {
        let principal = parts.extensions.get::<Principal>().cloned();
        let principal = principal.ok_or(Error::Unauthenticated("Sign in first."))?;
        let id = Path::<String>::from_request_parts(parts, state).await;
        let pairs = form_urlencoded::parse(parts.uri.query().unwrap_or_default().as_bytes());
        let pairs = pairs.into_owned().filter(|(_, value)| !value.is_empty());
        Ok(Self {
            cx: principal.context()?,
            principal,
            id: id.map(|Path(id)| id).unwrap_or_default(),
            query: pairs.collect(),
            uri: parts.uri.clone(),
        })
    }
}

impl ConsoleRequest {
    pub async fn perform<O: Handler>(&self, operation: O) -> Result<O::Reply> {
        Box::pin(perform(&self.cx, operation)).await
    }

    pub fn may<O: Operation>(&self) -> bool {
        self.principal.caller.allow::<O>().is_ok()
    }

    /// Admits a run. Its arguments are `body`, the path's id as `id_name`, and the wish for a trace.
    pub async fn admit_run<O: Operation>(
        &self,
        body: Body,
        id_name: &str,
    ) -> Result<(Map<String, Value>, (RunPermit, BodyPermit)), HttpError> {
        self.principal.caller.allow::<O>()?;
        let (body, held) = read_body(body, &self.principal, &self.cx).await?;
        let mut args = body_arguments(&body)?;
        args.insert(id_name.to_owned(), self.id.clone().into());
        args.insert("trace".to_owned(), true.into());
        let running = RunPermit::acquire(&self.principal.app, &self.cx)?;
        Ok((args, (running, held)))
    }

    /// A parameter of the query, unless it is absent or empty.
    pub fn param(&self, name: &str) -> Option<String> {
        self.query.get(name).cloned()
    }

    pub fn param_text(&self, name: &str) -> &str {
        self.query.get(name).map_or("", String::as_str)
    }

    pub fn is_filtered(&self) -> bool {
        !self.query.is_empty()
    }

    pub fn offset(&self) -> u32 {
        self.param_text("offset").parse().unwrap_or(0)
    }

    /// The part of a listing that the query asks for.
    pub fn paging(&self) -> Paging {
        Paging {
            search: self.param("search"),
            limit: Some(PAGE_SIZE),
            offset: Some(self.offset()),
        }
    }

    /// This page's address at another offset.
    fn link(&self, offset: usize) -> String {
        let mut query = form_urlencoded::Serializer::new(String::new());
        query.extend_pairs(self.query.iter().filter(|(name, _)| *name != "offset"));
        query.extend_pairs((offset > 0).then(|| ("offset", offset.to_string())));
        let link = format!("{}?{}", self.uri.path(), query.finish());
        link.trim_end_matches('?').to_owned()
    }

    pub fn pager(&self, page: &Page) -> Pager {
        let mut pager = self.pager_without_total(page.count, page.next_offset);
        pager.summary += &format!(" of {}", page.total.grouped());
        pager
    }

    pub fn pager_without_total(&self, count: usize, next_offset: Option<usize>) -> Pager {
        let offset = self.offset() as usize;
        let last = offset + count;
        Pager {
            summary: format!("{}–{}", last.min(offset + 1).grouped(), last.grouped()),
            previous: (offset > 0).then(|| self.link(offset.saturating_sub(PAGE_SIZE as usize))),
            next: next_offset.map(|offset| self.link(offset)),
        }
    }
}

/// Where a page stands in its list, with the links to its neighbours.
pub(super) struct Pager {
    pub summary: String,
    pub previous: Option<String>,
    pub next: Option<String>,
}
