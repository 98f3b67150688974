//! Asks a database for its tables.

use toolmill_api::{Error, Result};
use toolmill_import::sql::{Column, POSTGRES_COLUMNS, SQLITE_COLUMNS};
use toolmill_runtime::RequestContext;
use toolmill_tool::Scope;
use toolmill_transport::sql::{Location, Mode, Query};

/// The columns of every table and view that the entry `name` of `databases` may read.
pub(super) async fn read_columns(cx: &RequestContext, name: &str) -> Result<Vec<Column>> {
    let (database, limits) = (cx.settings().database(name)?, &cx.settings().limits);
    let redactor = cx.secrets();
    let mut scope = Scope::new(&cx.workspace, None, &redactor);
    let url = scope
        .look_up(database.url.references())
        .and_then(|()| scope.render(&database.url));
    let location = Location::of(&url.map_err(Error::Refused)?, cx.workspace.home());
    let text = match location {
        Location::Postgres(_) => POSTGRES_COLUMNS,
        Location::Sqlite(_) => SQLITE_COLUMNS,
    };
    let query = Query {
        text: text.to_owned(),
        is_fixed: true,
        values: Vec::new(),
        mode: Mode::Read,
        max_rows: 1_000_000,
        max_bytes: limits.response_size,
        timeout: database.timeout.unwrap_or(limits.request_timeout),
    };
    let failed = |reason: &str| {
        Error::Failed(redactor.redacted(&format!(
            "The tables of `{name}` cannot be listed: {reason}"
        )))
    };
    let rows = cx
        .runtime
        .transport
        .query(&location, query)
        .await
        .map_err(|reason| failed(&reason))?;
    if rows.is_cut {
        return Err(failed(
            "there are too many. Use a role that sees fewer, or raise `limits.response_size`.",
        ));
    }
    serde_json::from_str(&rows.json()).map_err(|error| failed(&error.to_string()))
}
