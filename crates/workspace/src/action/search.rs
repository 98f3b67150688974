//! A tool's `search`.

use std::path::{Component, Path};

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;
use toolmill_text::is_listed;

use crate::files::{relative, walk};
use crate::reader::Reader;
use crate::{Templated, Workspace};

const EXTENSIONS: &str = "md markdown mdx txt text rst html htm pdf";

/// A search of the documents in a folder.
#[derive(Debug)]
pub struct DocumentSearch {
    /// A plain path from the workspace's root, or `.`.
    pub folder: String,
    pub query: Templated,
    pub limit: Templated,
}

pub(crate) fn is_document(path: &Path) -> bool {
    path.extension()
        .is_some_and(|it| is_listed(EXTENSIONS, &it.to_string_lossy()))
}

/// The documents below `folder`, as paths from `root`. What cannot be listed is among them, so that reading it fails.
pub fn documents_in(root: &Path, folder: &str) -> Vec<String> {
    // A revision has no folder where there were no documents.
    let start = Some(root.join(folder)).filter(|start| start.exists());
    let below = start
        .iter()
        .flat_map(|start| walk(start))
        .filter_map(|entry| match entry {
            Ok(entry) => (entry.file_type().is_file() && is_document(entry.path()))
                .then(|| relative(root, entry.path())),
            Err(error) => Some(relative(root, error.path()?)),
        });
    below.collect()
}

#[derive(Deserialize, JsonSchema)]
#[schemars(description = "", extend("type" = ["integer", "string"]))]
struct Limit(Value);

#[derive(Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub(crate) struct SearchFile {
    /// A folder of the workspace with Markdown, text, HTML and PDF files.
    folder: Option<String>,
    /// The words to look for, such as `{{ args.query }}`.
    query: Option<String>,
    /// How many passages are returned, up to 100. Default: 5.
    limit: Option<Limit>,
}

impl SearchFile {
    pub(crate) fn check(
        self,
        reader: &mut Reader,
        workspace: &Workspace,
    ) -> Option<DocumentSearch> {
        let query = reader.require(
            "/search",
            "query",
            self.query,
            "Write {{ args.query }}, and declare that argument.",
        );
        let query = query.map(|text| reader.templated("/search/query", text.into()));
        let limit = reader.templated("/search/limit", self.limit.map_or(Value::Null, |it| it.0));
        let written = reader.require(
            "/search",
            "folder",
            self.folder,
            "Name a folder of the workspace.",
        )?;
        let parts = Path::new(&written)
            .components()
            .filter(|part| *part != Component::CurDir);
        let mut folder = std::path::PathBuf::from_iter(parts)
            .to_string_lossy()
            .into_owned();
        if folder.is_empty() {
            folder.push('.');
        } else if folder.contains("{{") || Workspace::path_objection(&folder).is_some() {
            let help = "Write a path from the workspace's root. For a folder elsewhere, put a link to it in the workspace.";
            reader.error(
                "/search/folder",
                "this is not a folder that can be published",
                help,
            );
        } else if workspace.root() == workspace.home() && !workspace.root().join(&folder).is_dir() {
            // A revision is not held to this, since it keeps no folder that has no documents.
            let help = "Make it in the workspace's root, and put the documents there.";
            reader.error(
                "/search/folder",
                format!("there is no folder `{folder}`"),
                help,
            );
        }
        Some(DocumentSearch {
            folder,
            query: query?,
            limit,
        })
    }
}
