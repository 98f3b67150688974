//! SQLite's full-text index of a set of files, which each search brings up to date.

use std::collections::HashMap;
use std::fs::File;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::thread;
use std::time::Duration;

use rusqlite::{
    Connection, ErrorCode, Result, Transaction, TransactionBehavior, params, params_from_iter,
};
use rustix::fs::{AtFlags, statat};
use serde::Serialize;
use toolmill_text::{decode, human_bytes, name_digest, unix_line_ends};

use crate::passages::{Passage, Passages};
use crate::{html, pdf, terms};

/// It is in the file's name, so that a change to what is indexed needs no migration.
const VERSION: u32 = 1;

const SCHEMA: &str = "
    PRAGMA journal_mode = WAL;
    BEGIN IMMEDIATE;
    CREATE TABLE IF NOT EXISTS files (path TEXT PRIMARY KEY, stamp INTEGER NOT NULL, problem TEXT);
    CREATE INDEX IF NOT EXISTS problems ON files (path) WHERE problem IS NOT NULL;
    CREATE TABLE IF NOT EXISTS passages (id INTEGER PRIMARY KEY, path TEXT NOT NULL, heading TEXT, page INTEGER, line INTEGER NOT NULL, text TEXT NOT NULL);
    CREATE INDEX IF NOT EXISTS passages_by_file ON passages (path);
    CREATE VIRTUAL TABLE IF NOT EXISTS words USING fts5 (heading, context, text, content = '', contentless_delete = 1, tokenize = 'porter ascii');
    CREATE TABLE IF NOT EXISTS state (stamp INTEGER NOT NULL);
    COMMIT";

/// Passages that have only words as frequent as this are not ranked, if rarer words find enough.
/// They would seldom be among the best, and would take most of the time.
const COMMON: u32 = 2000;

/// The stamp of a file that could not be read, and of an index that has one. No listing matches it.
const UNREAD: i64 = 1;

/// Another process may be indexing a large folder.
const LONGEST_WAIT: Duration = Duration::from_secs(600);

/// The index of a folder's documents.
pub struct Index {
    /// The folder for the index's own file, which may be deleted at any time.
    pub cache: PathBuf,
    /// What tells it from the other indexes there.
    pub name: String,
    /// Where the documents' paths start.
    pub root: PathBuf,
    /// Whether the documents never change, so that they are listed only once.
    pub is_frozen: bool,
    /// The size past which a document is left out.
    pub max_bytes: u64,
    /// The executable that reads PDFs.
    pub pdf_reader: PathBuf,
}

/// A passage that a search found.
#[derive(Serialize)]
pub struct Hit {
    pub file: String,
    pub heading: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub page: Option<u32>,
    pub line: u32,
    pub text: String,
}

pub struct Found {
    /// The best first.
    pub hits: Vec<Hit>,
    /// Names the documents that could not be searched, or not whole.
    pub warning: Option<String>,
}

fn hashed(value: impl Hash) -> i64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish().cast_signed()
}

/// The folder and the name of `path`.
fn split(path: &str) -> (&str, &str) {
    path.rsplit_once('/').unwrap_or(("", path))
}

fn stamp_of_all(files: &[(i64, String)]) -> i64 {
    let stamps = files.iter().map(|(stamp, _)| *stamp);
    stamps.fold(0, i64::wrapping_add)
}

impl Index {
    /// Finds the best `limit` passages for `search` in the files that `documents` lists. It blocks.
    pub fn search(
        &self,
        documents: impl Fn() -> Vec<String> + Sync,
        search: &str,
        limit: u32,
    ) -> std::result::Result<Found, String> {
        let file = self.cache.join(format!(
            "search-{VERSION}-{:08x}.db",
            name_digest(&self.name)
        ));
        let attempt = || {
            let mut connection = self.open(&file)?;
            let index = connection.transaction()?;
            let known: Option<i64> =
                index.query_one("SELECT max(stamp) FROM state", [], |row| row.get(0))?;
            if self.is_frozen && known.is_some_and(|stamp| stamp != UNREAD) {
                return find(&index, search, limit);
            }
            // Most often no file has changed, so the search need not wait for that check.
            let mut present = Vec::new();
            let found = thread::scope(|scope| {
                scope.spawn(|| present = self.stamped(documents()));
                find(&index, search, limit)
            })?;
            if known == Some(stamp_of_all(&present)) {
                return Ok(found);
            }
            index.finish()?;
            self.update(&mut connection, present)?;
            find(&connection.transaction()?, search, limit)
        };
        let found = attempt().or_else(|error| match error.sqlite_error_code() {
            Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase)
                if std::fs::remove_file(&file).is_ok() =>
            {
                attempt()
            }
            _ => Err(error),
        });
        found.map_err(|error| format!("The index of {} cannot be used: {error}. It needs a folder .tm that can be written, and free space.", self.name))
    }

    fn open(&self, file: &Path) -> Result<Connection> {
        if std::fs::create_dir(&self.cache).is_ok() {
            let _ = std::fs::write(self.cache.join(".gitignore"), "*\n");
        }
        let connection = Connection::open(file)?;
        connection.busy_timeout(LONGEST_WAIT)?;
        connection.pragma_update(None, "synchronous", "NORMAL")?;
        // Two processes that turn on the log at once are refused without the wait.
        while !connection.table_exists(None, "state")? {
            match connection.execute_batch(SCHEMA) {
                Err(error)
                    if error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy)
                        && connection.is_autocommit() =>
                {
                    thread::sleep(Duration::from_millis(10))
                }
                other => other?,
            }
        }
        Ok(connection)
    }

    /// Gives each of `files` a number that changes when the file does.
    fn stamp(&self, files: &mut [(i64, String)]) {
        for files in files.chunk_by_mut(|(_, one), (_, next)| split(one).0 == split(next).0) {
            // Looking a name up in an open folder takes half the time of a whole path.
            let folder = File::open(self.root.join(split(&files[0].1).0)).ok();
            for (stamp, path) in files {
                let stat = |folder| statat(folder, split(path).1, AtFlags::empty()).ok();
                let facts = folder.as_ref().and_then(stat).map(|it| {
                    let times = (it.st_mtime, it.st_mtime_nsec, it.st_ctime, it.st_ctime_nsec);
                    (it.st_size, it.st_ino, times)
                });
                *stamp = hashed((&path, facts, self.max_bytes));
            }
        }
    }

    /// Each of `paths` with its stamp. In a large folder, reading those takes longer than a search.
    fn stamped(&self, paths: Vec<String>) -> Vec<(i64, String)> {
        const MOST_THREADS: usize = 4;
        const SMALLEST_SHARE: usize = 1000;
        let share = paths.len().div_ceil(MOST_THREADS).max(SMALLEST_SHARE);
        let mut files = Vec::from_iter(paths.into_iter().map(|path| (UNREAD, path)));
        thread::scope(|scope| {
            for files in files.chunks_mut(share) {
                scope.spawn(|| self.stamp(files));
            }
        });
        files
    }

    fn update(&self, connection: &mut Connection, mut present: Vec<(i64, String)>) -> Result<()> {
        let mut whole = stamp_of_all(&present);
        let index = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        let mut stale: HashMap<String, i64> = index
            .prepare("SELECT path, stamp FROM files")?
            .query_map([], |row| row.try_into())?
            .collect::<Result<_>>()?;
        present
            .retain(|(stamp, path)| stale.get(path) != Some(stamp) || stale.remove(path).is_none());
        for path in stale.keys() {
            index
                .prepare_cached(
                    "DELETE FROM words WHERE rowid IN (SELECT id FROM passages WHERE path = ?1)",
                )?
                .execute([path])?;
            index
                .prepare_cached("DELETE FROM passages WHERE path = ?1")?
                .execute([path])?;
            index
                .prepare_cached("DELETE FROM files WHERE path = ?1")?
                .execute([path])?;
        }
        for (mut stamp, path) in present {
            let mut passages = Passages::default();
            let problem = self.read(&path, &mut passages).unwrap_or_else(|error| {
                // The cause may pass, as when the process is out of files, so the next search tries again.
                (whole, stamp) = (UNREAD, UNREAD);
                Some(format!("cannot be read: {error}"))
            });
            index
                .prepare_cached("INSERT OR REPLACE INTO files VALUES (?1, ?2, ?3)")?
                .execute(params![path, stamp, problem])?;
            passages
                .all
                .iter()
                .try_for_each(|passage| add(&index, &path, passage))?;
        }
        index.execute_batch(&format!(
            "DELETE FROM state; INSERT INTO state VALUES ({whole})"
        ))?;
        index.commit()
    }

    /// Reads a document into `passages`, and says what is wrong with it.
    fn read(&self, path: &str, passages: &mut Passages) -> std::io::Result<Option<String>> {
        let full = self.root.join(path);
        if full.metadata()?.len() > self.max_bytes {
            return Ok(Some(format!(
                "has more than {}, which is `limits.response_size`",
                human_bytes(self.max_bytes)
            )));
        }
        let kind = full.extension().unwrap_or_default().to_ascii_lowercase();
        if kind == "pdf" {
            let Some(pages) = pdf::pages(&self.pdf_reader, &full)? else {
                return Ok(Some("is damaged, or has a password".to_owned()));
            };
            for (number, text) in (1..).zip(&pages) {
                passages.turn_to(number);
                passages.plain_text(1, text.as_deref().unwrap_or_default().trim_start());
            }
            let unread = pages.iter().position(Option::is_none);
            let problem = unread
                .map(|index| format!("has pages that cannot be read, such as page {}", index + 1));
            return Ok(problem.or_else(|| {
                passages
                    .all
                    .is_empty()
                    .then(|| "has no text, as when it is a scan".to_owned())
            }));
        }
        let bytes = std::fs::read(&full)?;
        let text = unix_line_ends(&decode(&bytes, None).text);
        match kind.to_str() {
            Some("md" | "markdown" | "mdx") => passages.markdown(&text),
            Some("html" | "htm") => html::read(&text, passages),
            _ => passages.plain_text(1, &text),
        }
        Ok(None)
    }
}

fn add(index: &Transaction<'_>, path: &str, passage: &Passage) -> Result<()> {
    let (heading, outer) = passage.headings.split_last().unzip();
    let row = params![path, heading, passage.page, passage.line, passage.text];
    let id = index
        .prepare_cached("INSERT INTO passages VALUES (NULL, ?1, ?2, ?3, ?4, ?5)")?
        .insert(row)?;
    let name = Path::new(path)
        .file_stem()
        .unwrap_or_default()
        .to_string_lossy();
    let context = format!("{name} {}", outer.unwrap_or_default().join(" "));
    let [heading, context, text] =
        [heading.map_or("", String::as_str), &context, &passage.text].map(terms::indexed);
    let sql = "INSERT INTO words (rowid, heading, context, text) VALUES (?1, ?2, ?3, ?4)";
    index
        .prepare_cached(sql)?
        .execute(params![id, heading, context, text])
        .map(drop)
}

/// The queries that together find and score the best `limit` passages for `search`.
fn queries_for(index: &Transaction<'_>, search: &str, limit: u32) -> Result<Vec<String>> {
    let mut count = index
        .prepare("SELECT count(*) FROM (SELECT 1 FROM words WHERE words MATCH ?1 LIMIT ?2)")?;
    let (mut rare, mut common, mut has_enough) = (Vec::new(), Vec::new(), false);
    for term in terms::wanted(search) {
        match count.query_one(params![term, COMMON], |row| row.get(0))? {
            0 => {}
            COMMON => common.push(term),
            found => {
                has_enough |= found >= limit;
                rare.push(term);
            }
        }
    }
    if !has_enough {
        rare.append(&mut common);
    }
    let [rare, common] = [rare, common].map(|terms| terms.join(" OR "));
    // A query scores only its own words, so a passage with both kinds gets its score from the first.
    let both = (!common.is_empty()).then(|| format!("({rare}) AND ({common})"));
    Ok(Vec::from_iter(
        both.into_iter().chain((!rare.is_empty()).then_some(rare)),
    ))
}

fn find(index: &Transaction<'_>, search: &str, limit: u32) -> Result<Found> {
    let queries = queries_for(index, search, limit)?;
    let best = |number| {
        format!(
            "SELECT * FROM (SELECT rowid AS id, bm25(words, 3.0, 1.0, 1.0) AS score FROM words WHERE words MATCH ?{number} ORDER BY score LIMIT {limit})"
        )
    };
    let scored = Vec::from_iter((1..=queries.len()).map(best)).join(" UNION ALL ");
    let sql = format!(
        "SELECT path, heading, page, line, text FROM passages JOIN ({scored}) USING (id) GROUP BY id ORDER BY min(score), path, page, line LIMIT {limit}"
    );
    let hit = |row: &rusqlite::Row<'_>| {
        let (file, heading, page, line, text) = row.try_into()?;
        Ok(Hit {
            file,
            heading,
            page,
            line,
            text,
        })
    };
    let mut hits = Vec::new();
    if !queries.is_empty() {
        hits = index
            .prepare(&sql)?
            .query_map(params_from_iter(queries), hit)?
            .collect::<Result<_>>()?;
    }
    let sql = "SELECT path || ' ' || problem, count(*) OVER () FROM files WHERE problem IS NOT NULL ORDER BY path LIMIT 3";
    let problems: Vec<(String, u32)> = index
        .prepare(sql)?
        .query_map([], |row| row.try_into())?
        .collect::<Result<_>>()?;
    let warning = problems.first().map(|(_, count)| {
        let named = Vec::from_iter(problems.iter().map(|(text, _)| text.as_str())).join("; ");
        format!("The search could not read {count} of its files: {named}. Repair or remove each.")
    });
    Ok(Found { hits, warning })
}
