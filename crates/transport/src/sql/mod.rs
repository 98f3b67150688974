//! One SQL statement of a tool, on PostgreSQL or SQLite.

mod pool;
mod postgres;
mod postgres_values;
mod sqlite;

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::Value;
use toolmill_text::human_bytes;

use crate::Transport;

pub(crate) use pool::Pools;

const NOT_A_READ: &str = "A read is one statement that returns rows and changes nothing. A tool that writes says `effect: write`.";

/// Where a database is.
pub enum Location {
    Postgres(String),
    Sqlite(PathBuf),
}

impl Location {
    /// The place that `url` names. A file's path starts at `folder`.
    pub fn of(url: &str, folder: &Path) -> Self {
        match url.trim().strip_prefix("sqlite:") {
            Some(path) => Self::Sqlite(folder.join(path.strip_prefix("//").unwrap_or(path))),
            None => Self::Postgres(url.trim().to_owned()),
        }
    }
}

/// What is done with a statement.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Mode {
    /// The database itself keeps it from writing.
    Read,
    Write,
    /// The database checks it as a write, and does not execute it.
    Prepare,
}

/// A statement with its values and its limits.
#[derive(Clone)]
pub struct Query {
    /// Its parameters are `$1`, `$2` and so on.
    pub text: String,
    /// Whether it may stay prepared. A caller's own statement may not, since the next caller could read it.
    pub is_fixed: bool,
    pub values: Vec<Value>,
    pub mode: Mode,
    pub max_rows: usize,
    pub max_bytes: u64,
    pub timeout: Duration,
}

/// What a statement returned.
#[derive(Default)]
pub struct Rows {
    /// The JSON of the rows that are kept, with commas between them.
    joined: String,
    pub count: usize,
    /// Whether there were more than the limits allow.
    pub is_cut: bool,
    /// How many rows a write changed.
    pub affected: u64,
}

impl Rows {
    /// The rows as a JSON list of objects.
    pub fn json(&self) -> String {
        format!("[{}]", self.joined)
    }

    /// Adds the JSON of a row, unless that would pass a limit.
    fn add(&mut self, row: &str, query: &Query) {
        self.is_cut |= self.count == query.max_rows
            || (self.joined.len() + row.len()) as u64 > query.max_bytes;
        if !self.is_cut {
            self.joined.extend((self.count > 0).then_some(','));
            self.joined += row;
            self.count += 1;
        }
    }
}

impl Query {
    fn too_slow(&self) -> String {
        format!(
            "it took more than {:?}, and was stopped. Narrow it, or raise the tool's `timeout`.",
            self.timeout
        )
    }
}

/// `names` with a number after each that has come before, since an object would keep only one of them.
fn distinct<'a>(names: impl Iterator<Item = &'a str> + Clone) -> Vec<String> {
    let (own, mut used) = (HashSet::<&str>::from_iter(names.clone()), HashSet::new());
    let unused = |name: &str| {
        let numbered = (2..).map(|number| format!("{name:.50}_{number}"));
        let mut choices = [name.to_owned()]
            .into_iter()
            .chain(numbered.filter(|it| !own.contains(it.as_str())));
        choices
            .find(|choice| used.insert(choice.clone()))
            .unwrap_or_default()
    };
    names.map(unused).collect()
}

impl Transport {
    /// Runs `query`. An error continues "The statement failed: ", and never has the database's URL.
    pub async fn query(&self, database: &Location, query: Query) -> Result<Rows, String> {
        self.admit(query.mode == Mode::Write)?;
        let (is_read, max_bytes) = (query.mode == Mode::Read, query.max_bytes);
        let rows = match database {
            Location::Postgres(url) => postgres::run(&*self.databases.of(url)?, &query).await?,
            Location::Sqlite(path) => sqlite::run(path.clone(), query).await?,
        };
        if is_read && rows.is_cut && rows.count == 0 {
            return Err(format!(
                "its first row has more than {}. Select fewer columns, or raise `limits.response_size`.",
                human_bytes(max_bytes)
            ));
        }
        Ok(rows)
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn no_column_takes_anothers_name() {
        let names = ["id", "id", "id_2", "id"];
        assert_eq!(
            super::distinct(names.into_iter()),
            ["id", "id_3", "id_2", "id_4"]
        );
    }
}
