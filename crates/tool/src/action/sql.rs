//! A tool's statement, with its values bound.

use serde_json::{Map, Value, json};
use toolmill_payload::Payload;
use toolmill_text::counted;
use toolmill_trace::{Remark, ShownRequest, ShownResponse};
use toolmill_transport::sql::{Location, Mode, Query, Rows};
use toolmill_workspace::{SqlQuery, SqlSource, Statement};

use super::{ActionCall, ActionRequest};
use crate::StageError;
use crate::exchange::{Reply, success};
use crate::marks::Pair;

/// The header of a response that has only the first rows. It says how many.
const CUT_AT: &str = "rows-shown";

impl ActionCall<'_> {
    /// The statement as it is written, and as the database gets it.
    fn statement<'s>(&'s self, sql: &'s SqlQuery) -> Result<(&'s str, Statement), String> {
        let name = match &sql.source {
            SqlSource::File { written, statement } => return Ok((written, statement.clone())),
            SqlSource::Argument(name) => name,
        };
        let written = self.scope.args()[name].as_str().unwrap_or_default();
        match Statement::parse(written) {
            Ok(statement) if statement.names.is_empty() => Ok((written, statement)),
            Ok(statement) => Err(format!(
                "The query has the parameter :{}, which nothing binds. Write the value out.",
                statement.names[0]
            )),
            Err(reason) => Err(format!(
                "The query in `{name}` cannot be used: {reason}. Pass one SQL statement."
            )),
        }
    }

    /// The value of each name that `statement` binds.
    fn bound_values(
        &self,
        sql: &SqlQuery,
        statement: &Statement,
    ) -> Result<Pair<Map<String, Value>>, String> {
        let scope = self.scope;
        let mut values = scope.fill_map(&sql.params)?;
        for name in &statement.names {
            if !sql.params.contains_key(name) {
                let given = &scope.args()[name];
                values.marked.insert(
                    name.clone(),
                    scope.marks.mark_found(given, &scope.with_hooks),
                );
                values.real.insert(name.clone(), given.clone());
            } else if sql.params[name].reads("user")
                && values.real.get(name).is_none_or(Value::is_null)
            {
                // A filter such as `:id IS NULL OR ...` would show every user's rows.
                return Err(format!(
                    "`params.{name}` has no value. Name the user (--user, or userId)."
                ));
            }
        }
        let tight = || String::from_iter(statement.text.to_lowercase().split_whitespace());
        for (number, name) in (1..).zip(&statement.names) {
            // The list would be one value, which matches nothing.
            if values.real.get(name).is_some_and(Value::is_array)
                && tight().contains(&format!("in(${number})"))
            {
                return Err(format!(
                    "`in (:{name})` cannot take a list. In the query, write `= any(:{name})` for PostgreSQL, or `in (select value from json_each(:{name}))` for SQLite."
                ));
            }
        }
        Ok(values)
    }

    pub(super) async fn query(
        &self,
        sql: &SqlQuery,
        method: &str,
    ) -> Result<ShownResponse, StageError> {
        let (context, is_write) = (self.call.context, self.tool.action_writes());
        let (written, statement) = self.statement(sql).map_err(StageError::Input)?;
        let values = self
            .bound_values(sql, &statement)
            .map_err(StageError::Input)?;
        let params = self.scope.marks.shown_value(&values.marked.into());
        let asked = |method: &str, is_write| ActionRequest {
            key: json!({"service": sql.database, "method": method, "path": written, "body": params, "maxRows": sql.max_rows}),
            shown: ShownRequest {
                method: method.to_owned(),
                url: sql.database.clone(),
                headers: Map::new(),
                body: json!({"query": written, "params": params}),
            },
            is_write,
        };
        let settings = context.workspace.settings();
        let database = settings
            .database(&sql.database)
            .map_err(|error| StageError::Input(error.to_string()))?;
        let send = async |mode| {
            let query = Query {
                text: statement.text.clone(),
                is_fixed: matches!(sql.source, SqlSource::File { .. }),
                values: statement
                    .names
                    .iter()
                    .map(|name| values.real.get(name).cloned().unwrap_or_default())
                    .collect(),
                mode,
                max_rows: sql.max_rows,
                max_bytes: settings.limits.response_size,
                timeout: sql
                    .timeout
                    .or(database.timeout)
                    .unwrap_or(settings.limits.request_timeout),
            };
            let location =
                Location::of(&self.scope.render(&database.url)?, context.workspace.home());
            let rows = context.transport.query(&location, query).await;
            let rows = rows.map_err(|reason| {
                format!("The statement on `{}` failed: {reason}", sql.database)
            })?;
            response_of(&rows, mode)
        };
        let own = asked(method, is_write);
        let is_held_back = self.is_held_back(&own).await?;
        if is_held_back && is_write && !self.is_mocked() {
            let prepared = async { Reply::of(send(Mode::Prepare).await) };
            self.exchange(asked("PREPARE", false), false, prepared)
                .await?;
        }
        let live = async { Reply::of(send(if is_write { Mode::Write } else { Mode::Read }).await) };
        let response = self.exchange(own, is_held_back, live).await?;
        if let Some(count) = response.headers.get(CUT_AT).and_then(Value::as_u64) {
            let advice = if is_write {
                "The statement was carried out whole."
            } else if statement.names.iter().any(|name| name == "offset") {
                "Pass a higher `offset` for the next ones."
            } else {
                "Narrow the query, or raise the tool's `max_rows`."
            };
            let notice = format!(
                "The result is incomplete: it has only the first {}. {advice}",
                counted(count as usize, "row")
            );
            self.call.remark(Remark::Incomplete, notice);
        }
        Ok(response)
    }
}

fn response_of(rows: &Rows, mode: Mode) -> Result<ShownResponse, String> {
    let json = match mode {
        Mode::Read => rows.json(),
        Mode::Write => format!(
            r#"{{"rowsAffected":{},"rows":{}}}"#,
            rows.affected,
            rows.json()
        ),
        Mode::Prepare => "null".to_owned(),
    };
    let body = Payload::parse(&json).map_err(|error| format!("The statement was carried out, but its rows cannot be read: {error}. Cast its JSON columns to text."))?;
    let mut response = success(body);
    response
        .headers
        .extend(rows.is_cut.then(|| (CUT_AT.to_owned(), rows.count.into())));
    Ok(response)
}
