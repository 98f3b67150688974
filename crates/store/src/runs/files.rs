//! Large values, compressed and stored once by their hash.
//!
//! In stored JSON, `{"$file": HASH}` stands for one. A value of a user's that looks like that is made
//! a file itself, and only a file that the run holds is looked up, so the two are never confused.
//!
//! A value that has an image or a document in it is a list of hashes, whose texts make it up. So those
//! bytes are one file, whichever results, steps and messages have them.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use toolmill_payload::{BASE64_FIELD, Blob, Payload, SMALLEST_BLOB, STORED_FILE as FILE, Spool};

use crate::columns::{Count, params, parse_json, unwritable};
use crate::{Error, Result, Transaction};

/// The length from which a row's JSON is a file too.
const LONGEST_INLINE: usize = 4 << 10;

/// The files that some rows refer to.
#[derive(Default)]
pub(super) struct Files {
    spool: Spool,
    blobs: BTreeMap<String, Arc<Blob>>,
    /// What stands for each value that was cut into pieces. A body is often a result and a step too.
    cut: BTreeMap<String, Value>,
}

/// `json` in pieces, of which every second one is the long string of a field `base64`.
fn pieces(json: &str) -> Vec<&str> {
    let (mut pieces, mut taken) = (Vec::new(), 0);
    for (at, _) in json.match_indices(BASE64_FIELD) {
        let start = at + BASE64_FIELD.len();
        let length = json[start..]
            .strip_prefix('"')
            .and_then(|rest| rest.find('"'));
        if let Some(length) = length.filter(|length| *length >= SMALLEST_BLOB && start > taken) {
            let end = start + length + 2;
            pieces.extend([&json[taken..start], &json[start..end]]);
            taken = end;
        }
    }
    pieces.push(&json[taken..]);
    pieces
}

impl Files {
    pub fn is_empty(&self) -> bool {
        self.blobs.is_empty()
    }

    fn refer_to(&mut self, blob: Arc<Blob>) -> Value {
        let reference = json!({FILE: blob.hash});
        self.blobs.insert(blob.hash.clone(), blob);
        reference
    }

    /// Makes a file of JSON text, and gives what stands for it.
    pub fn add(&mut self, json: &str) -> Result<Value> {
        let blob = self.spool.add(json).map_err(unwritable)?;
        Ok(self.refer_to(blob))
    }

    /// As [`Self::refer_to`], but the bytes of files within `blob` are files of their own.
    fn refer_to_pieces(&mut self, blob: &Arc<Blob>) -> Result<Value> {
        if let Some(known) = self.cut.get(&blob.hash) {
            return Ok(known.clone());
        }
        let reference = match pieces(&blob.text().map_err(unwritable)?).as_slice() {
            [_] => self.refer_to(blob.clone()),
            several => {
                let hashes = several.iter().map(|text| Ok(self.add(text)?[FILE].take()));
                json!({FILE: hashes.collect::<Result<Value>>()?})
            }
        };
        self.cut.insert(blob.hash.clone(), reference.clone());
        Ok(reference)
    }

    /// Puts a reference in the place of `payload`, unless that is small.
    pub fn take(&mut self, payload: &mut Payload) -> Result<()> {
        let reference = match (payload.as_blob(), payload.as_parsed()) {
            (Some(blob), _) if blob.has_base64 => self.refer_to_pieces(blob)?,
            (Some(blob), _) => self.refer_to(blob.clone()),
            (_, Some(value)) if value.get(FILE).is_none() => return Ok(()),
            _ => self.add(&payload.json())?,
        };
        *payload = reference.into();
        Ok(())
    }

    /// The text of a column that holds `data`.
    pub fn column(&mut self, data: &impl Serialize) -> Result<String> {
        let json = serde_json::to_string(data).map_err(unwritable)?;
        if json.len() <= LONGEST_INLINE {
            return Ok(json);
        }
        Ok(self.add(&json)?.to_string())
    }
}

/// Reads the files of one run, each once.
pub(super) struct FileReader<'a> {
    pub store: &'a Transaction<'a>,
    pub run_id: &'a str,
    pub spool: Spool,
}

impl FileReader<'_> {
    /// The file that `value` stands for, if it is a reference.
    pub fn blob(&self, value: &Value) -> Result<Option<Arc<Blob>>> {
        let hashes = match &value[FILE] {
            Value::String(hash) => return self.file(hash),
            Value::Array(hashes) if hashes.len() > 1 => hashes,
            _ => return Ok(None),
        };
        let mut text = String::new();
        for hash in hashes {
            let Some(piece) = self.file(hash.as_str().unwrap_or_default())? else {
                return Ok(None);
            };
            text += &piece.text().map_err(unwritable)?;
        }
        self.spool.add(&text).map(Some).map_err(unwritable)
    }

    fn file(&self, hash: &str) -> Result<Option<Arc<Blob>>> {
        match self.spool.get(hash) {
            Some(known) => Ok(Some(known)),
            None => self.store.file(self.run_id, hash, &self.spool),
        }
    }

    /// The reverse of [`Files::take`].
    pub fn restore(&self, payload: &mut Payload) -> Result<()> {
        if let Some(value) = payload.as_parsed()
            && let Some(blob) = self.blob(value)?
        {
            *payload = blob.into();
        }
        Ok(())
    }

    /// The JSON text that [`Files::column`] was given.
    pub fn column(&self, text: String) -> Result<String> {
        if !text.starts_with("{\"$file\"") {
            return Ok(text);
        }
        let blob = self.blob(&parse_json(&text)?)?.ok_or_else(missing)?;
        blob.text().map_err(unwritable)
    }
}

pub(super) fn missing() -> Error {
    Error::Value("a file of the run is missing".to_owned())
}

pub(super) fn parse_blob<T: DeserializeOwned>(blob: &Blob) -> Result<T> {
    parse_json(&blob.text().map_err(unwritable)?)
}

impl Transaction<'_> {
    /// Waits for its turn to add or free files. Otherwise one process could free a file just as another
    /// comes to hold it. Call it before any other write, or two transactions may deadlock.
    pub fn lock_files(&self) -> Result<()> {
        self.sql.exclude_writers()
    }

    pub(super) fn file(
        &self,
        holder: &str,
        hash: &str,
        spool: &Spool,
    ) -> Result<Option<Arc<Blob>>> {
        let sql = "SELECT size, content FROM files JOIN file_holders USING (hash)
                   WHERE holder = ?1 AND hash = ?2";
        self.row(sql, params![holder, hash], |row| {
            let size = row.get::<u64>("size")?.try_into().unwrap_or(usize::MAX);
            Ok(spool.add_compressed(hash.to_owned(), size, row.get("content")?))
        })
    }

    pub(super) fn has_file(&self, hash: &str) -> Result<bool> {
        self.scalar("SELECT count(*) FROM files WHERE hash = ?1", params![hash])
    }

    pub(super) fn add_file(&self, blob: &Blob) -> Result<()> {
        let content = blob.compressed().map_err(unwritable)?;
        self.put(
            "INSERT INTO files VALUES (?1, ?2, ?3)",
            params![blob.hash, Count(blob.size as u64), &*content],
        )
    }

    pub(super) fn hold_file(&self, holder: &str, hash: &str) -> Result<()> {
        let sql = "INSERT INTO file_holders VALUES (?1, ?2) ON CONFLICT DO NOTHING";
        self.put(sql, params![holder, hash])
    }

    pub(super) fn add_files(&self, holder: &str, files: &Files) -> Result<()> {
        self.add_blobs(holder, files.blobs.values())
    }

    pub(super) fn add_blobs<'a>(
        &self,
        holder: &str,
        blobs: impl IntoIterator<Item = &'a Arc<Blob>>,
    ) -> Result<()> {
        for blob in blobs {
            if !self.has_file(&blob.hash)? {
                self.add_file(blob)?;
            }
            self.hold_file(holder, &blob.hash)?;
        }
        Ok(())
    }

    /// Ends the hold of `holder` on its files, and gives their hashes.
    pub(super) fn release_files(&self, holder: &str) -> Result<Vec<String>> {
        let sql = "DELETE FROM file_holders WHERE holder = ?1 RETURNING hash";
        self.rows(sql, params![holder], |row| row.get("hash"))
    }

    /// Deletes those of the files that nothing holds, and then those that only they held.
    pub(super) fn free_files(&self, mut hashes: Vec<String>) -> Result<()> {
        let sql = "DELETE FROM files
                   WHERE hash = ?1 AND NOT EXISTS (SELECT 1 FROM file_holders WHERE hash = ?1)";
        while let Some(hash) = hashes.pop() {
            if self.sql.execute(sql, params![hash])? > 0 {
                hashes.extend(self.release_files(&hash)?);
            }
        }
        Ok(())
    }
}
