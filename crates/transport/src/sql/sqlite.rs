//! A statement on a connection of its own to an SQLite file.

use std::path::{Path, PathBuf};
use std::time::Instant;

use rusqlite::config::DbConfig;
use rusqlite::hooks::{AuthAction, AuthContext, Authorization};
use rusqlite::limits::Limit;
use rusqlite::types::{Value as SqlValue, ValueRef};
use rusqlite::{Connection, Error, ErrorCode, OpenFlags, Row, Statement};
use serde_json::{Value, json};
use tokio::sync::oneshot;
use toolmill_text::hex;

use super::{Mode, NOT_A_READ, Query, Rows, distinct};

/// The pragmas that only describe. Some of the others change the whole process, and so the store.
const PRAGMAS: &str = "data_version foreign_key_list index_info index_list index_xinfo table_info table_list table_xinfo";

const LARGEST_ROW: i32 = 1 << 30;

pub(super) async fn run(path: PathBuf, query: Query) -> Result<Rows, String> {
    // The receiver goes if the run is cancelled, which stops the statement.
    let (wanted, _receiver) = oneshot::channel::<()>();
    let work = move || {
        let deadline = Instant::now() + query.timeout;
        let must_stop = move || wanted.is_closed() || Instant::now() > deadline;
        let rows =
            open(&path, &query, must_stop).and_then(|connection| transact(&connection, &query));
        rows.map_err(|error| describe(error, &query))
    };
    tokio::task::spawn_blocking(work)
        .await
        .map_err(|error| error.to_string())?
}

fn describe(error: Error, query: &Query) -> String {
    let code = match &error {
        Error::SqlInputError { error, .. } => Some(error.code),
        other => other.sqlite_error_code(),
    };
    match (code, error) {
        (Some(ErrorCode::OperationInterrupted), _) => query.too_slow(),
        (Some(ErrorCode::CannotOpen | ErrorCode::NotADatabase), _) => {
            "the database's `url` names no SQLite file that can be opened. Its path starts at the workspace's root.".to_owned()
        }
        (Some(ErrorCode::TooBig), _) => "one of its values is too large. Select fewer columns, or a part of each.".to_owned(),
        (Some(ErrorCode::DatabaseBusy), _) => "another process keeps the database locked. Try again.".to_owned(),
        (Some(ErrorCode::ReadOnly | ErrorCode::AuthorizationForStatementDenied), _) | (_, Error::InvalidQuery) if query.mode == Mode::Read => {
            format!("it is not a read. {NOT_A_READ}")
        }
        (_, Error::InvalidParameterCount(..)) => "it has a numbered parameter, such as ? or $1. Write :NAME, which binds an argument.".to_owned(),
        (_, Error::SqlInputError { msg, .. }) => format!("{msg}. Check the statement."),
        (_, error) => format!("{error}. Check the statement and its values."),
    }
}

fn authorize(asked: AuthContext<'_>) -> Authorization {
    match asked.action {
        AuthAction::Pragma { pragma_name, .. }
            if !PRAGMAS
                .split(' ')
                .any(|it| it.eq_ignore_ascii_case(pragma_name)) =>
        {
            Authorization::Deny
        }
        AuthAction::Attach { .. } | AuthAction::Detach { .. } => Authorization::Deny,
        _ => Authorization::Allow,
    }
}

fn open(
    path: &Path,
    query: &Query,
    must_stop: impl FnMut() -> bool + Send + 'static,
) -> Result<Connection, Error> {
    let access = match query.mode {
        Mode::Write => OpenFlags::SQLITE_OPEN_READ_WRITE,
        Mode::Read | Mode::Prepare => OpenFlags::SQLITE_OPEN_READ_ONLY,
    };
    let mut connection =
        Connection::open_with_flags(path, access | OpenFlags::SQLITE_OPEN_NO_MUTEX)?;
    connection.busy_timeout(query.timeout)?;
    // SQLite would else take the quoted name of a column that is gone for a string.
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_DQS_DML, false)?;
    connection.set_limit(Limit::SQLITE_LIMIT_ATTACHED, 0)?;
    connection.set_limit(
        Limit::SQLITE_LIMIT_LENGTH,
        query.max_bytes.max(32 << 20).try_into().unwrap_or(i32::MAX),
    )?;
    connection.authorizer(Some(authorize))?;
    connection.progress_handler(1000, Some(must_stop))?;
    Ok(connection)
}

fn transact(connection: &Connection, query: &Query) -> Result<Rows, Error> {
    let mut statement = connection.prepare(&query.text)?;
    match query.mode {
        Mode::Prepare => Ok(Rows::default()),
        Mode::Read if !statement.readonly() || statement.column_count() == 0 => {
            Err(Error::InvalidQuery)
        }
        Mode::Read => {
            // SQLite holds a whole row before it gives any of it.
            let share = LARGEST_ROW / statement.column_count() as i32;
            let longest = connection.limit(Limit::SQLITE_LIMIT_LENGTH)?.min(share);
            connection.set_limit(Limit::SQLITE_LIMIT_LENGTH, longest)?;
            fetch(&mut statement, query)
        }
        Mode::Write => {
            connection.execute_batch("BEGIN IMMEDIATE")?;
            let mut rows = fetch(&mut statement, query)?;
            rows.affected = connection.changes();
            connection.execute_batch("COMMIT")?;
            Ok(rows)
        }
    }
}

fn fetch(statement: &mut Statement<'_>, query: &Query) -> Result<Rows, Error> {
    let columns = Vec::from_iter(statement.columns());
    let names = distinct(columns.iter().map(|column| column.name()));
    let kinds = Vec::from_iter(
        columns
            .iter()
            .map(|it| it.decl_type().unwrap_or_default().to_ascii_lowercase()),
    );
    // Parameters are numbered in the order in which they first appear, as SQLite counts them.
    let mut found = statement.query(rusqlite::params_from_iter(query.values.iter().map(bound)))?;
    let mut rows = Rows::default();
    while let Some(row) = found.next()? {
        rows.is_cut = rows.is_cut || is_larger(row, names.len(), query.max_bytes)?;
        if !rows.is_cut {
            let field = |(index, name): (usize, &String)| {
                Ok((name.clone(), cell(row.get_ref(index)?, &kinds[index])))
            };
            let fields: Result<Value, Error> = names.iter().enumerate().map(field).collect();
            rows.add(&fields?.to_string(), query);
        }
        if rows.is_cut && query.mode == Mode::Read {
            break;
        }
    }
    Ok(rows)
}

/// Whether the `count` values of `row` have more than `most` bytes. It reads none past those.
fn is_larger(row: &Row<'_>, count: usize, most: u64) -> Result<bool, Error> {
    let mut size = 0;
    for index in 0..count {
        size += row.get_ref(index)?.as_bytes().map_or(0, <[u8]>::len) as u64;
        if size > most {
            return Ok(true);
        }
    }
    Ok(false)
}

fn bound(value: &Value) -> SqlValue {
    match value {
        Value::Null => SqlValue::Null,
        Value::Bool(truth) => SqlValue::Integer((*truth).into()),
        Value::String(text) => SqlValue::Text(text.clone()),
        Value::Number(number) => {
            // A number that a float would round is bound as its digits.
            let digits = number.as_str().split(['e', 'E']).next().unwrap_or_default();
            let significant = digits
                .trim_start_matches(['-', '0', '.'])
                .bytes()
                .filter(u8::is_ascii_digit)
                .count();
            let real = number
                .as_f64()
                .filter(|real| significant <= 15 || json!(real) == *value);
            let integer = number.as_i64().map(SqlValue::Integer);
            integer
                .or(real.map(SqlValue::Real))
                .unwrap_or_else(|| SqlValue::Text(number.to_string()))
        }
        Value::Array(_) | Value::Object(_) => SqlValue::Text(value.to_string()),
    }
}

/// A value of a column that is declared as `kind`.
fn cell(value: ValueRef<'_>, kind: &str) -> Value {
    match value {
        ValueRef::Null => Value::Null,
        ValueRef::Integer(number @ (0 | 1)) if kind.starts_with("bool") => (number == 1).into(),
        ValueRef::Integer(number) => number.into(),
        ValueRef::Real(number) if number.is_finite() => number.into(),
        ValueRef::Real(number) => number.to_string().into(),
        ValueRef::Text(text) => {
            let parsed = kind
                .starts_with("json")
                .then(|| serde_json::from_slice(text).ok());
            parsed
                .flatten()
                .unwrap_or_else(|| String::from_utf8_lossy(text).into())
        }
        // This is how PostgreSQL writes bytes.
        ValueRef::Blob(bytes) => format!("\\x{}", hex(bytes)).into(),
    }
}
