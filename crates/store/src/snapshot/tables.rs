//! What a snapshot holds.

use crate::columns::Type;
use crate::transaction::Dialect;
use crate::{Result, Transaction, columns::params};

pub(super) struct Table {
    pub name: &'static str,
    pub order: &'static str,
    /// Whether the database hands out its ids, and remembers the last.
    pub is_numbered: bool,
}

const fn keyed(name: &'static str, order: &'static str) -> Table {
    Table {
        name,
        order,
        is_numbered: false,
    }
}

const fn numbered(name: &'static str) -> Table {
    Table {
        name,
        order: "id",
        is_numbered: true,
    }
}

pub(super) const TABLES: [Table; 33] = [
    keyed("agents", "key"),
    keyed("agent_versions", "key, version"),
    keyed("presets", "key"),
    keyed("approvals", "id"),
    keyed("sessions", "id"),
    keyed("screens", "session"),
    numbered("inputs"),
    numbered("notes"),
    keyed("tokens", "hash"),
    keyed("sign_ins", "hash"),
    keyed("submissions", "id"),
    keyed("work", "id"),
    keyed("test_reports", "id"),
    keyed("contents", "hash"),
    keyed("revisions", "id"),
    keyed("releases", "number"),
    keyed("published_folder", "revision"),
    numbered("ledger"),
    keyed("reservations", "call, scope, id"),
    keyed("spend", "scope, id, day"),
    keyed("files", "hash"),
    keyed("file_holders", "holder, hash"),
    keyed("runs", "id"),
    keyed("journal", "run_id, position"),
    keyed("replays", "run_id"),
    keyed("feedback", "run_id, author"),
    keyed("scores", "run_id, name"),
    keyed("run_requests", "run_id"),
    keyed("run_streams", "run_id, last"),
    keyed("durable_runs", "run_id"),
    keyed("deliveries", "environment, task, id"),
    keyed("schedules", "environment, task"),
    numbered("events"),
];

pub(super) struct Column {
    pub name: String,
    pub kind: Type,
    pub is_required: bool,
}

impl Table {
    /// Lists the table's columns, as the migrations make them.
    pub fn columns(&self, sqlite: &Transaction<'_>) -> Result<Vec<Column>> {
        let sql = "SELECT * FROM pragma_table_info(?1)";
        sqlite.rows(sql, params![self.name], |row| {
            Ok(Column {
                name: row.get("name")?,
                kind: match row.get::<String>("type")?.as_str() {
                    "INTEGER" => Type::Integer,
                    "REAL" => Type::Real,
                    "BLOB" => Type::Bytes,
                    _ => Type::Text,
                },
                is_required: row.get("notnull")? || row.get("pk")?,
            })
        })
    }

    /// The highest id ever handed out, though its row may be gone.
    pub fn last_id(&self, store: &Transaction<'_>) -> Result<i64> {
        let remembered = match store.sql.dialect() {
            Dialect::Sqlite => "SELECT seq FROM sqlite_sequence WHERE name = ?1",
            Dialect::Postgres => {
                "SELECT pg_sequence_last_value(pg_get_serial_sequence(?1, 'id')::regclass)"
            }
        };
        let sql = format!(
            "SELECT coalesce(max(id), 0)
             FROM (SELECT max(id) AS id FROM {} UNION ALL {remembered}) AS ids",
            self.name
        );
        store.scalar(&sql, params![self.name])
    }

    /// Makes new ids higher than `id`, and than any that the table has had.
    pub fn continue_after(&self, store: &Transaction<'_>, id: i64) -> Result<()> {
        let id = id.max(self.last_id(store)?);
        if id == 0 {
            return Ok(());
        }
        let sql = match store.sql.dialect() {
            Dialect::Sqlite => {
                let forget = "DELETE FROM sqlite_sequence WHERE name = ?1";
                store.put(forget, params![self.name])?;
                "INSERT INTO sqlite_sequence VALUES (?1, ?2)"
            }
            Dialect::Postgres => "SELECT setval(pg_get_serial_sequence(?1, 'id'), ?2)",
        };
        store.put(sql, params![self.name, id])
    }
}
