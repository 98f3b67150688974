//! One request to the console, from someone who is signed in.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use axum::body::Body;
use axum::extract::{FromRequestParts, Path};
use axum::http::request::Parts;
use axum::http::{HeaderName, Uri};
use serde::Serialize;
use serde_json::{Map, Value, json};
use toolmill_api::runs::RunAgentTest;
use toolmill_api::{Caller, Error, Operation, Page, Paging, Result};
use toolmill_runtime::RequestContext;
use toolmill_workbench::agents::stored_tool_lists;
use toolmill_workbench::{Handler, perform};
use url::form_urlencoded;

use super::format::Count;
use crate::http::{
    BodyPermit, HttpError, Principal, RunPermit, body_arguments, check_text_size, read_body,
    read_upload,
};

pub(super) const PAGE_SIZE: u32 = 50;

/// The header with the mark of who is signed in, as a page shows it or as the server knows it.
pub(super) const USER: HeaderName = HeaderName::from_static("x-tm-user");

/// A short text that differs for different values.
pub(super) fn mark(value: &impl Hash) -> String {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    format!("{:x}", hasher.finish())
}

pub(super) fn user_mark(caller: &Caller) -> String {
    mark(&(caller.name(), caller.role() as u8))
}

pub(super) fn other_user() -> HttpError {
    Error::denied("Someone else has signed in since this page was opened. Reload it.").into()
}

#[derive(Clone)]
pub(super) struct ConsoleRequest {
    pub principal: Principal,
    pub cx: RequestContext,
    /// The key, name or id in the path.
    pub id: String,
    /// The key that the browser chose for a request that changes something.
    pub key: String,
    /// The mark of the definition that the page showed.
    seen: Option<String>,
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
        let header = |name| Some(parts.headers.get(name)?.to_str().ok()?.to_owned());
        Ok(Self {
            key: header("idempotency-key").unwrap_or_default(),
            seen: header("x-tm-seen"),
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

    /// Reads the body as the arguments of `O`, if the caller may ask for that.
    pub async fn arguments<O: Operation>(
        &self,
        body: Body,
    ) -> Result<(Map<String, Value>, BodyPermit), HttpError> {
        self.principal.caller.allow::<O>()?;
        if !O::endpoint().is::<RunAgentTest>() {
            let (body, held) = read_body(body, &self.principal, &self.cx).await?;
            return Ok((body_arguments(&body)?, held));
        }
        let (body, held) = read_upload(body, &self.principal, &self.cx).await?;
        let args = body_arguments(&body)?;
        let files = args.get("files").and_then(Value::as_array);
        let files = files.into_iter().flatten();
        check_text_size(
            &self.cx,
            &body,
            files.filter_map(|file| file["base64"].as_str()),
        )?;
        Ok((args, held))
    }

    /// Admits a run of what the path names, whose definition is now `current`. `args` get that as
    /// `id_name`, and the wish for a trace.
    pub fn admit_run<O: Operation>(
        &self,
        mut args: Map<String, Value>,
        id_name: &str,
        current: &impl Serialize,
    ) -> Result<(O, RunPermit), HttpError> {
        self.check_definition(current)?;
        args.insert(id_name.to_owned(), self.id.clone().into());
        args.insert("trace".to_owned(), true.into());
        Ok((
            O::decode(args)?,
            RunPermit::acquire(&self.principal.app, &self.cx)?,
        ))
    }

    /// A mark of the published files, of the stored agents' tools and of `shown`. A page carries it, and
    /// sends it with what it does.
    pub fn definition_mark(&self, shown: &impl Serialize) -> Result<String> {
        let tools = stored_tool_lists(&self.cx)?;
        Ok(mark(&(
            self.cx.revision_id(),
            tools,
            json!(shown).to_string(),
        )))
    }

    /// Fails if the page that sent this request was made from another definition than `current`.
    pub fn check_definition(&self, current: &impl Serialize) -> Result<()> {
        if self.seen.is_none() || self.seen == Some(self.definition_mark(current)?) {
            return Ok(());
        }
        Err(Error::refused(
            "Nothing was done: definitions have changed since this page was made. Look at it as it is now, and try again.",
        ))
    }

    /// Fails if the address names another user than the one who is signed in. A WebSocket has no headers.
    pub fn check_user(&self) -> Result<(), HttpError> {
        match self.param("user") {
            Some(shown) if shown != user_mark(&self.principal.caller) => Err(other_user()),
            _ => Ok(()),
        }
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

    /// This page's address from its start, with other values for some parameters. An empty one is left out.
    pub fn link(&self, changes: &[(&str, &str)]) -> String {
        let is_kept = |name: &str| name != "offset" && changes.iter().all(|(own, _)| *own != name);
        let mut query = form_urlencoded::Serializer::new(String::new());
        query.extend_pairs(self.query.iter().filter(|(name, _)| is_kept(name)));
        query.extend_pairs(changes.iter().filter(|(_, value)| !value.is_empty()));
        let link = format!("{}?{}", self.uri.path(), query.finish());
        link.trim_end_matches('?').to_owned()
    }

    pub fn link_with(&self, name: &str, value: &str) -> String {
        self.link(&[(name, value)])
    }

    fn link_at(&self, offset: usize) -> String {
        match offset {
            0 => self.link(&[]),
            _ => self.link_with("offset", &offset.to_string()),
        }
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
            previous: (offset > 0).then(|| self.link_at(offset.saturating_sub(PAGE_SIZE as usize))),
            next: next_offset.map(|offset| self.link_at(offset)),
        }
    }
}

/// Where a page stands in its list, with the links to its neighbours.
pub(super) struct Pager {
    pub summary: String,
    pub previous: Option<String>,
    pub next: Option<String>,
}
