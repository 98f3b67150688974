//! A search of a folder's documents.

use std::path::Path;

use serde_json::{Map, Value, json};
use toolmill_payload::Payload;
use toolmill_search::{Found, Index};
use toolmill_text::plain_text;
use toolmill_trace::{ShownRequest, ShownResponse};
use toolmill_workspace::{DocumentSearch, documents_in};

use super::{ActionCall, ActionRequest};
use crate::exchange::{Reply, success};
use crate::{Context, StageError};

const MOST_PASSAGES: u32 = 100;

/// Searches the `documents`, whose paths start at `root`. `name` tells their index from the workspace's others.
pub async fn search_documents(
    context: Context<'_>,
    (name, root): (&str, &Path),
    documents: impl Fn() -> Vec<String> + Send + Sync + 'static,
    (query, limit): (String, u32),
) -> Result<Found, String> {
    let workspace = context.workspace;
    let index = Index {
        // A revision's index goes with its folder.
        cache: workspace.root().join(".tm"),
        name: name.to_owned(),
        root: root.to_owned(),
        is_frozen: workspace.root() != workspace.home(),
        max_bytes: workspace.settings().limits.response_size,
        pdf_reader: context.executable.to_owned(),
    };
    let searching = tokio::task::spawn_blocking(move || index.search(documents, &query, limit));
    searching.await.map_err(|error| error.to_string())?
}

impl ActionCall<'_> {
    pub(super) async fn search(
        &self,
        search: &DocumentSearch,
        method: &str,
    ) -> Result<ShownResponse, StageError> {
        let context = self.call.context;
        let render = |value| {
            self.scope
                .render_value(value)
                .map(Option::unwrap_or_default)
                .map_err(StageError::Input)
        };
        let query = match render(&search.query)? {
            Value::Null => {
                return Err(StageError::Input(
                    "The search has no query. Pass the words to look for.".to_owned(),
                ));
            }
            query => plain_text(&query).into_owned(),
        };
        let limit = match render(&search.limit)? {
            Value::Null => Some(5),
            limit => plain_text(&limit)
                .parse()
                .ok()
                .filter(|it| (1..=MOST_PASSAGES).contains(it)),
        };
        let limit = limit.ok_or_else(|| {
            StageError::Input(format!(
                "The search's `limit` must be a whole number from 1 to {MOST_PASSAGES}."
            ))
        })?;
        let (folder, body) = (&search.folder, json!({"query": query, "limit": limit}));
        let asked = ActionRequest {
            key: json!({"method": method, "path": folder, "body": body}),
            shown: ShownRequest {
                method: method.to_owned(),
                url: folder.clone(),
                headers: Map::new(),
                body,
            },
            is_write: self.tool.action_writes(),
        };
        let live = async {
            let root = context.workspace.root();
            let place = (root.to_owned(), folder.clone());
            match search_documents(
                context,
                (folder, root),
                move || documents_in(&place.0, &place.1),
                (query, limit),
            )
            .await
            {
                Ok(Found { hits, warning }) => Reply {
                    warning,
                    ..Reply::of(Ok(success(Payload::of(&hits))))
                },
                Err(error) => Reply::failure(error),
            }
        };
        let is_held_back = self.is_held_back(&asked).await?;
        self.exchange(asked, is_held_back, live).await
    }
}
