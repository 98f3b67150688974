//! Immutable copies of a workspace's files, and the record of which one is served.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;
use sha2::{Digest, Sha256};

use crate::columns::{Json, Row, params};
use crate::transaction::Dialect;
use crate::{Authorship, Error, Result, Transaction};

/// A workspace's files, from path to content.
pub type Files = BTreeMap<String, Vec<u8>>;

/// A revision's files, from path to the SHA-256 of the content in hexadecimal.
pub type Manifest = BTreeMap<String, String>;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Release {
    pub number: i64,
    pub revision: String,
    #[schemars(with = "String")]
    pub created_at: Timestamp,
    pub author: String,
    pub reason: Option<String>,
}

pub fn manifest_of(files: &Files) -> Manifest {
    let hashes = files.values().map(|content| sha256(content));
    files.keys().cloned().zip(hashes).collect()
}

/// Returns a revision's id, which is the SHA-256 of its manifest as compact JSON.
pub fn revision_id(manifest: &Manifest) -> String {
    sha256(json!(manifest).to_string().as_bytes())
}

fn sha256(bytes: &[u8]) -> String {
    toolmill_text::hex(&Sha256::digest(bytes))
}

impl Transaction<'_> {
    /// Makes these files the ones being served.
    pub fn publish(&self, files: &Files, by: Authorship<'_>) -> Result<Release> {
        self.add_release("published", self.add_revision(files)?, by)
    }

    /// Keeps these files without serving them, and returns the id of their revision.
    pub fn add_revision(&self, files: &Files) -> Result<String> {
        let manifest = manifest_of(files);
        let revision = revision_id(&manifest);
        let mut known: Vec<String> = self.contents("hash", &manifest, |row| row.get("hash"))?;
        known.sort_unstable();
        for (hash, content) in manifest.values().zip(files.values()) {
            if known.binary_search(hash).is_err() {
                let sql = "INSERT INTO contents VALUES (?1, ?2) ON CONFLICT DO NOTHING";
                self.put(sql, params![hash, content])?;
            }
        }
        let sql = "INSERT INTO revisions VALUES (?1, ?2) ON CONFLICT DO NOTHING";
        self.put(sql, params![revision, Json(&manifest)])?;
        Ok(revision)
    }

    /// Deletes the revisions that were kept only for runs which have ended, and the files that no other has.
    pub(crate) fn prune_unpublished_revisions(&self) -> Result<()> {
        let sql = "SELECT id FROM revisions WHERE id NOT IN (SELECT revision FROM releases)
                   AND NOT EXISTS (SELECT 1 FROM durable_runs WHERE setup LIKE '%' || revisions.id || '%')";
        let unused: Vec<String> = self.rows(sql, &[], |row| row.get("id"))?;
        // A run keeps its files just before it is set aside.
        if unused.is_empty() || !self.live_runs()?.is_empty() {
            return Ok(());
        }
        let mut orphans = BTreeSet::new();
        for id in &unused {
            orphans.extend(self.manifest(id)?.unwrap_or_default().into_values());
            self.put("DELETE FROM revisions WHERE id = ?1", params![id])?;
        }
        for id in self.rows("SELECT id FROM revisions", &[], |row| {
            row.get::<String>("id")
        })? {
            for hash in self.manifest(&id)?.unwrap_or_default().values() {
                orphans.remove(hash);
            }
        }
        orphans
            .iter()
            .try_for_each(|hash| self.put("DELETE FROM contents WHERE hash = ?1", params![hash]))
    }

    /// Serves an earlier revision again, as a new release.
    pub fn release_again(&self, revision: &str, by: Authorship<'_>) -> Result<Release> {
        if self.manifest(revision)?.is_none() {
            return Err(Error::NoRevision(revision.to_owned()));
        }
        self.add_release("restored", revision.to_owned(), by)
    }

    /// Notes that the store's own folder holds `revision`, and that this has been published.
    pub fn note_folder_published(&self, revision: &str) -> Result<()> {
        self.put("DELETE FROM published_folder", &[])?;
        let sql = "INSERT INTO published_folder SELECT ?1, coalesce(max(number), 0) FROM releases";
        self.put(sql, params![revision])
    }

    /// Returns the revision that [`Self::note_folder_published`] noted last.
    pub fn published_folder(&self) -> Result<Option<String>> {
        let sql = "SELECT revision FROM published_folder";
        self.row(sql, &[], |row| row.get("revision"))
    }

    /// Whether a folder that holds `revision` has nothing new: it is as it was last noted, or
    /// the same files were released since.
    pub fn is_folder_published(&self, revision: &str) -> Result<bool> {
        let sql = "SELECT count(*) FROM (
                       SELECT revision FROM published_folder
                       UNION ALL SELECT revision FROM releases
                       WHERE number > (SELECT coalesce(max(number), 0) FROM published_folder)
                   ) AS known WHERE revision = ?1";
        self.scalar(sql, params![revision])
    }

    /// Lists the releases, the newest first. The newest is the one being served.
    pub fn releases(&self, limit: u32) -> Result<Vec<Release>> {
        let sql = "SELECT * FROM releases ORDER BY number DESC LIMIT ?1";
        self.rows(sql, params![limit], |row| {
            Ok(Release {
                number: row.get("number")?,
                revision: row.get("revision")?,
                created_at: row.get("created_at")?,
                author: row.get("author")?,
                reason: row.get("reason")?,
            })
        })
    }

    pub fn manifest(&self, revision: &str) -> Result<Option<Manifest>> {
        let sql = "SELECT manifest FROM revisions WHERE id = ?1";
        self.row(sql, params![revision], |row| row.json("manifest"))
    }

    pub fn revision_files(&self, revision: &str) -> Result<Option<Files>> {
        let Some(manifest) = self.manifest(revision)? else {
            return Ok(None);
        };
        let contents = self.contents("*", &manifest, |row| {
            Ok((row.get("hash")?, row.get("content")?))
        })?;
        let contents: BTreeMap<String, Vec<u8>> = contents.into_iter().collect();
        let file = |(path, hash): (String, String)| match contents.get(&hash) {
            Some(content) => Ok((path, content.clone())),
            None => Err(Error::Value(format!("revision {revision} has lost {path}"))),
        };
        let files: Result<_> = manifest.into_iter().map(file).collect();
        files.map(Some)
    }

    /// Reads `columns` of the stored contents that `manifest` names.
    fn contents<T>(
        &self,
        columns: &str,
        manifest: &Manifest,
        read: impl FnMut(&Row<'_>) -> Result<T>,
    ) -> Result<Vec<T>> {
        let hashes = match self.sql.dialect() {
            Dialect::Sqlite => "SELECT value FROM json_each(?1)",
            Dialect::Postgres => "SELECT json_array_elements_text(?1::json)",
        };
        let sql = format!("SELECT {columns} FROM contents WHERE hash IN ({hashes})");
        self.rows(&sql, params![Json(Vec::from_iter(manifest.values()))], read)
    }

    fn add_release(&self, action: &str, revision: String, by: Authorship<'_>) -> Result<Release> {
        let number = self.scalar(
            "INSERT INTO releases SELECT coalesce(max(number), 0) + 1, ?1, ?2, ?3, ?4 FROM releases
             RETURNING number",
            params![revision, self.now, by.author, by.reason],
        )?;
        let details =
            json!({"action": action, "number": number, "revision": revision, "reason": by.reason});
        self.add_event("revision", by.author, &details)?;
        Ok(Release {
            number,
            revision,
            created_at: self.now,
            author: by.author.to_owned(),
            reason: by.reason.map(str::to_owned),
        })
    }
}
