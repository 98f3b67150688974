//! A statement in a transaction of its own on PostgreSQL.

use std::pin::pin;
use std::time::Duration;

use futures_util::TryStreamExt;
use tokio::time::timeout;
use tokio_postgres::error::SqlState;
use tokio_postgres::{Client, Error, Statement};

use super::pool::{Connection, Pool};
use super::postgres_values::{AsText, is_plain, plain_row};
use super::{Mode, NOT_A_READ, Query, Rows, distinct};
use crate::postgres::reason_of;

/// How long the server gets to report its own timeout.
const GRACE: Duration = Duration::from_secs(2);
const MOST_STATEMENTS: usize = 100;

/// An advisory lock would outlast the transaction, and block others from the pool.
const END_OF_READ: &str = "ROLLBACK; SELECT pg_advisory_unlock_all()";

/// A write can leave settings, temporary tables and more on a connection that the next caller gets.
const END_OF_WRITE: &str =
    "CLOSE ALL; RESET SESSION AUTHORIZATION; RESET ROLE; RESET ALL; UNLISTEN *;
    DISCARD TEMP; DISCARD SEQUENCES; SELECT pg_advisory_unlock_all()";

const UNKNOWN: &str = "It may have been committed: check before you repeat it.";

#[derive(Clone)]
pub(super) struct Prepared {
    statement: Statement,
    /// Whether each row is one column, with the JSON of the whole.
    gives_json: bool,
}

fn describe(error: &Error, query: &Query) -> String {
    let Some(refusal) = error.as_db_error() else {
        return format!(
            "the connection to the database broke: {}. Try again.",
            reason_of(error)
        );
    };
    let message = refusal.message();
    match *refusal.code() {
        SqlState::QUERY_CANCELED => query.too_slow(),
        SqlState::READ_ONLY_SQL_TRANSACTION if query.mode == Mode::Read => {
            format!("it writes, in a read-only transaction. {NOT_A_READ}")
        }
        SqlState::INDETERMINATE_DATATYPE => format!("{message}. Give it one, as in :name::text."),
        // A detail may quote a row that the tool would not have shown.
        _ => format!(
            "{message}. {}",
            refusal
                .hint()
                .unwrap_or("Check the statement and its values.")
        ),
    }
}

pub(super) async fn run(pool: &Pool, query: &Query) -> Result<Rows, String> {
    // The wait comes before the statement's own time starts.
    let _permit = pool.permits.acquire().await;
    let idle = pool.idle.lock().pop();
    let mut resumed = None;
    if let Some(mut connection) = idle {
        resumed = attempt(&mut connection, query, GRACE)
            .await
            .ok()
            .map(|ended| (connection, ended));
        if resumed.is_none() {
            // What ended this one while it was idle has most likely ended the others too.
            pool.idle.lock().clear();
        }
    }
    let (mut connection, ended) = match resumed {
        Some(resumed) => resumed,
        None => {
            let mut connection = pool.connect().await?;
            let ended = attempt(&mut connection, query, query.timeout).await?;
            (connection, ended)
        }
    };
    let Some((outcome, has_ended)) = ended else {
        let doubt = if query.mode == Mode::Write {
            UNKNOWN
        } else {
            "Try again."
        };
        return Err(format!(
            "the database did not answer within {:?}. {doubt}",
            query.timeout
        ));
    };
    if outcome.is_err() {
        // A prepared statement does not outlast every change of a table.
        connection.statements.clear();
    }
    let is_clean = async || {
        let reset = timeout(GRACE, connection.client.batch_execute(END_OF_WRITE));
        matches!(reset.await, Ok(Ok(())))
    };
    if has_ended && (query.mode != Mode::Write || is_clean().await) {
        pool.idle.lock().push(connection);
    }
    outcome
}

/// What a statement gave, and whether its connection can be used again.
type Ended = (Result<Rows, String>, bool);

/// Runs the statement in a transaction. It fails only if that did not begin within `patience`, and then
/// nothing has been done. `None` if the database did not answer after that.
async fn attempt(
    connection: &mut Connection,
    query: &Query,
    patience: Duration,
) -> Result<Option<Ended>, String> {
    let access = if query.mode == Mode::Write {
        ""
    } else {
        " READ ONLY"
    };
    let start = format!(
        "BEGIN{access}; SET LOCAL statement_timeout = {}",
        query.timeout.as_millis().max(1)
    );
    let begin = async {
        let begun = timeout(patience, connection.client.batch_execute(&start)).await;
        begun
            .map_err(|_| query.too_slow())?
            .map_err(|error| describe(&error, query))
    };
    let longest = query.timeout + GRACE;
    let known = connection.statements.get(&as_json(query, ""));
    if let Some(prepared) = known.filter(|it| it.gives_json && query.mode == Mode::Read) {
        // It has worked as a read before, and its text checks the transaction. So it need not wait for that.
        let work = async {
            Ok(timeout(longest, read(&connection.client, prepared, query))
                .await
                .ok())
        };
        return Ok(tokio::try_join!(biased; begin, work)?.1);
    }
    begin.await?;
    Ok(timeout(longest, transact(connection, query)).await.ok())
}

/// Sends a read and the end of its transaction at once, in this order.
async fn read(client: &Client, prepared: &Prepared, query: &Query) -> Ended {
    let (rows, ended) =
        tokio::join!(biased; fetch(client, prepared, query), client.batch_execute(END_OF_READ));
    (rows.map_err(|error| describe(&error, query)), ended.is_ok())
}

/// Does the statement's work and ends its transaction.
async fn transact(connection: &mut Connection, query: &Query) -> Ended {
    let prepared = prepare(connection, query).await;
    let client = &connection.client;
    let outcome = match (prepared, query.mode) {
        (Ok(prepared), Mode::Read) => return read(client, &prepared, query).await,
        (Ok(prepared), Mode::Write) => match fetch(client, &prepared, query).await {
            Ok(rows) => return commit(client, rows, query).await,
            Err(error) => Err(describe(&error, query)),
        },
        (prepared, _) => prepared.map(|_| Rows::default()),
    };
    (outcome, client.batch_execute("ROLLBACK").await.is_ok())
}

async fn commit(client: &Client, rows: Rows, query: &Query) -> Ended {
    let is_refusal = |error: &Error| {
        error
            .code()
            .is_some_and(|code| ["23", "40", "P0"].contains(&&code.code()[..2]))
    };
    match client.batch_execute("COMMIT").await {
        Ok(()) => (Ok(rows), true),
        Err(error) if is_refusal(&error) => (Err(describe(&error, query)), true),
        Err(error) => (
            Err(format!(
                "its commit was not confirmed: {}. {UNKNOWN}",
                reason_of(&error)
            )),
            false,
        ),
    }
}

/// The statement, so that the server writes each row as JSON. That covers every type, with every digit.
fn as_json(query: &Query, names: &str) -> String {
    let ending = match query.mode {
        Mode::Read => format!(
            " WHERE current_setting('transaction_read_only')::boolean LIMIT {}",
            query.max_rows + 1
        ),
        Mode::Write | Mode::Prepare => String::new(),
    };
    // A row that is too large is cut on the server, and then dropped here.
    let (text, longest) = (&query.text, (query.max_bytes + 1).min(1 << 29));
    format!(
        "WITH result{names} AS (\n{text}\n) SELECT left(row_to_json(result.*)::text, {longest}) FROM result{ending}"
    )
}

/// Prepares the statement, if it can so that it gives JSON.
async fn prepare(connection: &mut Connection, query: &Query) -> Result<Prepared, String> {
    let (key, is_read) = (as_json(query, ""), query.mode == Mode::Read);
    if let Some(prepared) = connection.statements.get(&key) {
        return Ok(prepared.clone());
    }
    let (client, failed) = (&connection.client, |error| describe(&error, query));
    let statement = client.prepare(&query.text).await.map_err(failed)?;
    if statement.params().len() != query.values.len() {
        return Err(
            "it has a numbered parameter, such as $1. Write :NAME, which binds an argument."
                .to_owned(),
        );
    }
    let (columns, own) = (
        statement.columns(),
        statement.columns().iter().map(|column| column.name()),
    );
    if columns.is_empty() && is_read {
        return Err(format!("it returns no rows. {NOT_A_READ}"));
    }
    let names = distinct(own.clone());
    let has_twins = !own.eq(&names);
    let mut wrapped = None;
    if !columns.is_empty() {
        let quoted = Vec::from_iter(
            names
                .iter()
                .map(|name| format!("\"{}\"", name.replace('"', "\"\""))),
        );
        let text = if has_twins {
            as_json(query, &format!("({})", quoted.join(", ")))
        } else {
            key.clone()
        };
        let (saved, tried, restored) = tokio::join!(biased;
            client.batch_execute("SAVEPOINT wrapping"),
            client.prepare(&text),
            client.batch_execute("ROLLBACK TO wrapping; RELEASE wrapping"),
        );
        saved.and(restored).map_err(failed)?;
        wrapped = tried.ok();
    }
    // EXPLAIN, SHOW and a statement with a writing WITH cannot stand within another.
    if let Some(column) = columns
        .iter()
        .find(|it| wrapped.is_none() && !is_plain(it.type_()))
    {
        let advice = if is_read {
            NOT_A_READ
        } else {
            "Return it through to_json(...)."
        };
        return Err(format!(
            "a statement of this kind cannot return the column {}, of type {}. {advice}",
            column.name(),
            column.type_()
        ));
    }
    let prepared = Prepared {
        gives_json: wrapped.is_some(),
        statement: wrapped.unwrap_or(statement),
    };
    if connection.statements.len() >= MOST_STATEMENTS {
        connection.statements.clear();
    }
    // Names that are written out would go stale when a table changes.
    if query.is_fixed && !has_twins {
        connection.statements.insert(key, prepared.clone());
    }
    Ok(prepared)
}

/// Executes the statement to its end, and keeps the rows that fit the limits.
async fn fetch(client: &Client, prepared: &Prepared, query: &Query) -> Result<Rows, Error> {
    let names = distinct(
        prepared
            .statement
            .columns()
            .iter()
            .map(|column| column.name()),
    );
    let mut stream = pin!(
        client
            .query_raw(&prepared.statement, query.values.iter().map(AsText))
            .await?
    );
    let mut rows = Rows::default();
    while let Some(row) = stream.try_next().await? {
        if prepared.gives_json {
            rows.add(row.try_get(0)?, query);
        } else if !rows.is_cut {
            rows.add(&plain_row(&row, &names)?.to_string(), query);
        }
    }
    rows.affected = stream.rows_affected().unwrap_or_default();
    Ok(rows)
}
