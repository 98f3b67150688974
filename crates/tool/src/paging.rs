//! `paginate`: one page after another, until the list or a limit ends.

use std::collections::HashSet;

use serde_json::Value;
use toolmill_payload::Payload;
use toolmill_replay::Behavior;
use toolmill_text::{counted, human_bytes, plain_text};
use toolmill_workspace::{PageStep, Paging};

use crate::StageError;
use crate::api_call::ApiCall;
use crate::more::{MorePages, longest_list};
use crate::next_page::{PageChange, next_link, sent_as};
use crate::send::Answer;

/// Collects the items of a list's pages.
pub(crate) struct Pager<'a> {
    api: &'a ApiCall<'a>,
    paging: &'a Paging,
    /// The first page's number or offset.
    start: u64,
    /// Whether the request itself skips items, so that `total` cannot be compared with the list.
    starts_midway: bool,
    /// The largest total that a page stated.
    total: u64,
    pages: u32,
    bytes: u64,
    items: Vec<Value>,
    /// Where the page before began in `items`.
    last_start: usize,
    cursors: HashSet<String>,
    first_fields: HashSet<String>,
}

enum Next<'a> {
    Page(PageChange<'a>),
    End,
    /// Paging stops for this reason, although more may follow.
    Early(String),
}

impl<'a> Pager<'a> {
    pub fn new(api: &'a ApiCall<'a>, paging: &'a Paging) -> Self {
        Self {
            api,
            paging,
            start: 0,
            starts_midway: false,
            total: 0,
            pages: 0,
            bytes: 0,
            items: Vec::new(),
            last_start: 0,
            cursors: HashSet::new(),
            first_fields: HashSet::new(),
        }
    }

    /// The last page's answer with all the items as its body, and a notice if those may not be all.
    pub async fn run(mut self) -> Result<(Answer, Option<String>), StageError> {
        let first = self.first_change()?;
        let mut answer = self.api.run(first.as_ref()).await?;
        let is_bare_stub = answer.response.stubbed && self.api.tool.dry_run_response.is_none();
        if is_bare_stub || answer.response.status >= 300 {
            return Ok((answer, None));
        }
        let early = loop {
            let change = match self.add(&answer).await.map_err(StageError::Failed)? {
                Next::Page(change) => change,
                Next::End => break None,
                Next::Early(reason) => break Some(reason),
            };
            let page = self.api.run(Some(&change)).await;
            let page = page.map_err(|error| {
                let number = self.pages + 1;
                let reason = error.into_message();
                StageError::Failed(format!(
                    "Page {number} failed, so there is no list. {reason}"
                ))
            })?;
            // Only `ok_status` lets these through, and some APIs say so that a page is past the end.
            match page.response.status {
                ..300 => answer = page,
                404 | 416 => break None,
                status => break Some(format!("the next page had the status {status}")),
            }
        };
        let notice = early.or_else(|| self.shortfall()).map(|reason| {
            let items = counted(self.items.len(), "item");
            let pages = counted(self.pages as usize, "page");
            format!(
                "The list may be incomplete: it stopped at {items} from {pages}, because {reason}."
            )
        });
        answer.response.body = Payload::of(&self.items);
        Ok((answer, notice))
    }

    /// What to change for the first page. Counting goes on from a number that the request sends.
    fn first_change(&mut self) -> Result<Option<PageChange<'a>>, StageError> {
        let Some(param) = self.paging.param() else {
            return Ok(None);
        };
        let sent = sent_as(&self.api.builder(None).map_err(StageError::Input)?, param);
        let (PageStep::Page { start, .. } | PageStep::Offset { start, .. }) = self.paging.step
        else {
            self.starts_midway = sent.is_some();
            return Ok(None);
        };
        let sent = sent.and_then(|number| number.parse().ok());
        self.start = sent.unwrap_or(start);
        let is_page = matches!(self.paging.step, PageStep::Page { .. });
        self.starts_midway = is_page && self.start > start.min(1);
        Ok(sent
            .is_none()
            .then(|| PageChange::Set(param, self.start.into())))
    }

    /// How many of `total` the list has come to. With `start: 1`, offsets count from one.
    fn reached(&self) -> u64 {
        let skipped = match self.paging.step {
            PageStep::Offset { start: 1, .. } => self.start.saturating_sub(1),
            PageStep::Offset { .. } => self.start,
            _ => 0,
        };
        skipped.saturating_add(self.items.len() as u64)
    }

    /// Why a list that seemed to end may be incomplete, if `total` says that it is.
    fn shortfall(&self) -> Option<String> {
        let cause = match self.paging.step {
            PageStep::Page { .. } if self.start == 1 => {
                "If the API counts its pages from 0, set `paginate.start` to 0"
            }
            PageStep::Page { .. } | PageStep::Offset { .. } => {
                "Check `paginate` against the response"
            }
            PageStep::LinkHeader => "If the link is in the body, say where with `paginate.next`",
            PageStep::Url(_) | PageStep::Cursor { .. } => "Check the spelling of `paginate.next`",
        };
        (!self.starts_midway && self.reached() < self.total).then(|| {
            format!(
                "no page followed, although `total` is {}. {cause}",
                self.total
            )
        })
    }

    async fn add(&mut self, page: &Answer) -> Result<Next<'a>, String> {
        let Some(items) = self.items_of(page).await? else {
            return Ok(Next::Early(format!(
                "`paginate.items` finds no list on page {}, which holds something else. Compare it with the response",
                self.pages + 1
            )));
        };
        if !items.is_empty() && items == self.items[self.last_start..] {
            let reason = "the API sent the same page again; check `paginate` in the tool's file";
            return Ok(Next::Early(reason.to_owned()));
        }
        self.pages += 1;
        self.bytes += page.response.body.size() as u64;
        self.last_start = self.items.len();
        self.items.extend(items);
        let next = if page.response.stubbed {
            Next::End
        } else {
            self.next(page).await?
        };
        let most_items = self.paging.max_items as usize;
        let settings = self.api.hooks.call.context.workspace.settings();
        let most_bytes = settings.limits.response_size;
        let goes_on = matches!(next, Next::Page(_));
        if let Some(filter) = &self.paging.limit
            && let Ok(asked) = plain_text(&self.read("limit", filter, page).await?).parse()
            && (1..=most_items).contains(&asked)
            && self.items.len() + usize::from(goes_on) > asked
        {
            self.items.truncate(asked);
            let reason = "the call asked for no more. Raise its limit, or leave that out";
            return Ok(Next::Early(reason.to_owned()));
        }
        let limit = if self.items.len() + usize::from(goes_on) > most_items {
            self.items.truncate(most_items);
            "`max_items`".to_owned()
        } else if goes_on && self.pages >= self.paging.max_pages {
            "`max_pages`".to_owned()
        } else if goes_on && self.bytes >= most_bytes {
            format!("`limits.response_size` ({})", human_bytes(most_bytes))
        } else {
            return Ok(next);
        };
        Ok(Next::Early(format!(
            "it reached {limit}. Narrow the request, or raise that limit"
        )))
    }

    /// Whether a page without a list has more than the frame that the first page had around one.
    fn holds_something_else(&self, body: &Value) -> bool {
        let fields = body.as_object().into_iter().flatten();
        let mut filled = fields
            .filter(|(_, value)| !value.is_null())
            .map(|(name, _)| name);
        let is_complaint = |name: &String| {
            ["error", "message", "detail", "warning"]
                .iter()
                .any(|word| name.to_lowercase().contains(word))
        };
        let has_complaint =
            filled.any(|name| is_complaint(name) && !self.first_fields.contains(name));
        has_complaint || (self.pages == 0 && longest_list(body) > Some(0))
    }

    /// The page's items. `None` if it has no list and does not look like an empty page.
    async fn items_of(&mut self, page: &Answer) -> Result<Option<Vec<Value>>, String> {
        let body = page.response.body.outline().value;
        if self.pages == 0 {
            let fields = body.as_object().into_iter().flatten();
            self.first_fields = fields.map(|(name, _)| name.clone()).collect();
        }
        let fields = body.as_object().into_iter().flatten();
        let mut lists =
            fields.filter(|(_, value)| value.as_array().is_some_and(|items| !items.is_empty()));
        let list = lists.next().map(|(name, _)| name);
        match self.read("items", &self.paging.items, page).await? {
            Value::Array(items) => Ok(Some(items)),
            // Some APIs leave an empty list out. Beside another list, it is more likely misspelt.
            Value::Null if list.is_none() || self.pages > 0 => {
                let is_doubtful =
                    self.notices_incomplete_lists() && self.holds_something_else(&body);
                Ok((!is_doubtful).then(Vec::new))
            }
            _ => {
                let list = toolmill_text::excerpt(list.map_or("data", String::as_str), 100);
                let usual = format!("Say where the list is, such as `.{list}`.");
                Err(format!(
                    "`paginate.items` in {} finds no list on page {}. {}",
                    self.api.tool.file,
                    self.pages + 1,
                    self.paging
                        .advice_on_items()
                        .map_or(usual, |advice| advice.to_string())
                ))
            }
        }
    }

    async fn next(&mut self, page: &Answer) -> Result<Next<'a>, String> {
        let paging = self.paging;
        let after = |count: u64| self.start.saturating_add(count);
        let count = self.items.len() as u64;
        if let Some(filter) = &paging.total
            && let Ok(total) = plain_text(&self.read("total", filter, page).await?).parse()
        {
            self.total = self.total.max(total);
            if self.reached() >= total {
                return Ok(Next::End);
            }
        }
        let mut is_promised = false;
        let mut is_unsaid = false;
        if let Some(filter) = &paging.has_more {
            // A filter that gave a value on an earlier page, or whose field is there, is spelt right.
            let body = page.response.body.outline().value;
            let field = body.pointer(&filter.trim().replace('.', "/"));
            match self.read("has_more", filter, page).await? {
                Value::Null if self.pages == 1 && field.is_none() => is_unsaid = true,
                Value::Null | Value::Bool(false) => return Ok(Next::End),
                _ => is_promised = true,
            }
        }
        let follow = |link: &str| PageChange::Follow {
            link: link.to_owned(),
            from: page.url.clone(),
        };
        let is_empty = self.last_start == self.items.len();
        let change = match &paging.step {
            PageStep::Page { .. } | PageStep::Offset { .. } if is_empty => None,
            PageStep::Page { param, .. } => {
                Some(PageChange::Set(param, after(self.pages.into()).into()))
            }
            PageStep::Offset { param, .. } => Some(PageChange::Set(param, after(count).into())),
            PageStep::LinkHeader => {
                let header = page.response.headers.get("link").and_then(Value::as_str);
                header.and_then(next_link).map(follow)
            }
            PageStep::Url(next) => {
                let link = self.cursor(next, page).await?;
                link.map(|link| follow(&plain_text(&link)))
            }
            PageStep::Cursor { next, param } => {
                let cursor = self.cursor(next, page).await?;
                cursor.map(|cursor| PageChange::Set(param, cursor))
            }
        };
        let cursor = match &change {
            Some(PageChange::Set(_, value)) => value.to_string(),
            Some(PageChange::Follow { link, .. }) => link.clone(),
            None => String::new(),
        };
        Ok(match change {
            Some(_) if is_unsaid => Next::Early(
                "`paginate.has_more` finds nothing in the response, and another page may follow. Check its spelling".to_owned(),
            ),
            Some(change) if self.cursors.insert(cursor) => Next::Page(change),
            Some(_) => Next::Early("the API repeated a cursor or a link".to_owned()),
            None if is_promised => {
                Next::Early("the API says that it has more, and not where. Check `paginate`".to_owned())
            }
            // With a `total`, the shortfall is told as that.
            None if is_empty || self.total > 0 || !self.notices_incomplete_lists() => Next::End,
            None => self.unfollowed(page).map_or(Next::End, |more| {
                Next::Early(format!("`paginate` finds no next page, although {more}. Check `paginate.next`"))
            }),
        })
    }

    fn notices_incomplete_lists(&self) -> bool {
        self.api.scope.has(Behavior::NoticeIncompleteLists)
    }

    /// What points to a further page, on one that `paginate` takes for the last.
    fn unfollowed(&self, page: &Answer) -> Option<MorePages> {
        let reached = if self.starts_midway {
            u64::MAX
        } else {
            self.reached()
        };
        MorePages::of(&page.response, Some(reached)).or_else(|| {
            // A filter that led on from an earlier page, or whose field is there, is spelt right.
            let body = &*page.response.body.outline().value;
            let next = self.paging.next()?.trim();
            let is_path = next
                .chars()
                .all(|c| c.is_alphanumeric() || "._".contains(c));
            let is_absent = is_path && body.pointer(&next.replace('.', "/")).is_none();
            MorePages::meant_by(self.paging.next_field()?, body)
                .filter(|_| self.pages == 1 && is_absent)
        })
    }

    async fn cursor(&self, filter: &str, page: &Answer) -> Result<Option<Value>, String> {
        let cursor = self.read("next", filter, page).await?;
        Ok((!cursor.is_null() && cursor != false && cursor != "").then_some(cursor))
    }

    async fn read(&self, key: &str, filter: &str, page: &Answer) -> Result<Value, String> {
        let args = self.api.scope.args();
        let read = self.api.hooks.call.jq(filter, &page.response, args);
        read.await.map(Payload::into_value).map_err(|error| {
            format!(
                "`paginate.{key}` in {} failed: {error}. Compare the filter with the response.",
                self.api.tool.file
            )
        })
    }
}
