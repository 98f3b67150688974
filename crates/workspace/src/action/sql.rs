//! The `databases` of tm.yaml, and a tool's `sql`.

use std::time::Duration;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;
use toolmill_script::{Part, Reference, Template};

use super::Statement;
use crate::json::child;
use crate::limits::{Amount, duration};
use crate::reader::Reader;
use crate::section::Section;
use crate::template::{PlaceholderUse, REQUEST_ROOTS};
use crate::{Templated, Workspace};

/// A database that tools query.
#[derive(Debug)]
pub struct Database {
    pub name: String,
    pub url: Template,
    pub timeout: Option<Duration>,
}

#[derive(Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub(crate) struct DatabaseFile {
    /// `postgres://USER:PASSWORD@HOST/NAME`, which belongs in a secret such as `{{ secrets.NAME }}`, or `sqlite:PATH` with a path relative to the workspace.
    url: Option<String>,
    /// The time limit for one statement. Default: `limits.request_timeout`.
    timeout: Option<Amount>,
}

/// Whether a database's URL has a password. A URL parser would refuse one that lists several hosts.
pub fn has_password(url: &str) -> bool {
    let (_, rest) = url.split_once("://").unwrap_or_default();
    let login = rest
        .rsplit_once('@')
        .and_then(|(login, _)| login.split_once(':'));
    let option = url
        .split_once("password=")
        .and_then(|(_, rest)| rest.split('&').next());
    login
        .map(|(_, password)| password)
        .into_iter()
        .chain(option)
        .any(|password| !password.is_empty())
}

impl DatabaseFile {
    pub(crate) fn check(self, reader: &mut Reader, at: &str, name: &str) -> Option<Database> {
        let help =
            "Write {{ secrets.NAME }}, and put the URL in .env. For a file, write sqlite:PATH.";
        let timeout = duration(reader, &child(at, "timeout"), self.timeout);
        let written = reader.require(at, "url", self.url, help)?;
        let at = &child(at, "url");
        let url = reader.template(at, &written)?;
        let starts = ["{{", "sqlite:", "postgres://", "postgresql://"];
        if url.references().any(|read| read.root == "user") {
            let message =
                "a database's `url` cannot read `user`: a caller would choose the database";
            reader.error(at, message, "Bind the user's id with `params` in the tool.");
        }
        let literal = url.parts().iter().filter_map(|part| match part {
            Part::Text(text) => Some(text.as_str()),
            Part::Expression(_) => None,
        });
        let fault = if !starts.iter().any(|start| written.starts_with(start)) {
            Some("is neither PostgreSQL's nor SQLite's")
        } else {
            has_password(&String::from_iter(literal))
                .then_some("holds a password, which would be published")
        };
        if let Some(fault) = fault {
            // The place is left out, since its line may hold a password.
            let message = format!("the `url` of the database `{name}` {fault}");
            reader.report(
                at,
                crate::Problem::in_file(&reader.source.path, message, help),
            );
        }
        Some(Database {
            name: name.to_owned(),
            url,
            timeout,
        })
    }
}

/// A tool's `sql`.
#[derive(Debug)]
pub struct SqlQuery {
    pub database: String,
    pub source: SqlSource,
    /// The values that are bound in the place of arguments.
    pub params: IndexMap<String, Templated>,
    pub max_rows: usize,
    pub timeout: Option<Duration>,
}

/// Where a tool's statement comes from.
#[derive(Debug)]
pub enum SqlSource {
    File {
        written: String,
        statement: Statement,
    },
    /// The argument of this name.
    Argument(String),
}

impl SqlQuery {
    pub(super) fn as_written(&self) -> String {
        match &self.source {
            SqlSource::File { written, .. } => written.clone(),
            SqlSource::Argument(name) => format!("the query in the argument `{name}`"),
        }
    }
}

#[derive(Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub(crate) struct SqlFile {
    /// An entry of `databases` in tm.yaml.
    database: Option<String>,
    /// One SQL statement. `:name` is bound to the argument of that name, or to NULL if the argument is absent.
    query: Option<String>,
    /// In place of `query`: the name of the argument that holds the statement. The tool must be a read.
    query_from: Option<String>,
    /// More values to bind, such as `{customer: "{{ user.id }}"}`. They win over arguments of the same name.
    #[serde(default)]
    params: IndexMap<String, Value>,
    /// The most rows that are returned. Default: 100.
    #[schemars(range(min = 1, max = 1_000_000))]
    max_rows: Option<u32>,
    /// The time limit for the statement. Default: the database's `timeout`.
    timeout: Option<Amount>,
}

/// Notes that the text at `pointer` reads the argument `name`, which must then be declared.
fn note_argument(reader: &mut Reader, pointer: &str, name: &str, written: &str) {
    let reference = Reference {
        root: "args".to_owned(),
        name: Some(name.to_owned()),
        optional: true,
    };
    let span = reader.fragment_span(pointer, written);
    reader.uses.push(PlaceholderUse { reference, span });
}

fn has_placeholder(query: &str) -> bool {
    let mut insides = query.split("{{").skip(1).map(str::trim_start);
    insides.any(|inside| REQUEST_ROOTS.iter().any(|root| inside.starts_with(root)))
}

/// Whether the text of a string is a parameter with a wildcard of LIKE, such as `%:name%`.
fn is_quoted_parameter(text: &str) -> bool {
    let name = text.trim_matches('%').strip_prefix(':');
    text.contains('%')
        && name.is_some_and(|name| {
            name.starts_with(char::is_alphabetic)
                && name.chars().all(|c| c.is_alphanumeric() || c == '_')
        })
}

impl SqlFile {
    fn source(&mut self, reader: &mut Reader, is_write: bool) -> Option<SqlSource> {
        if let Some(name) = self.query_from.take() {
            let others = [
                ("query", self.query.is_some()),
                ("params", !self.params.is_empty()),
            ];
            reader.refuse(
                "/sql",
                &others,
                "does not go with `query_from`",
                "Remove one of them.",
            );
            if is_write {
                let message = "only a read may take its statement from an argument";
                reader.key_error(
                    "/sql/query_from",
                    message,
                    "Write the statement under `query`, or remove `effect: write`.",
                );
            }
            note_argument(reader, "/sql/query_from", &name, &name);
            return Some(SqlSource::Argument(name));
        }
        let written = reader.require(
            "/sql",
            "query",
            self.query.take(),
            "Write one SQL statement.",
        )?;
        if has_placeholder(&written) {
            let help = "Write :NAME, which binds the argument, and other values under `params`. For a read whose whole statement is an argument, write `query_from: NAME`.";
            reader.error(
                "/sql/query",
                "a query takes no placeholder, since no value is pasted into it",
                help,
            );
            return None;
        }
        let statement = Statement::parse(&written).map_err(|reason| {
            let help = "Write one statement. A `handler` can call several tools.";
            reader.error(
                "/sql/query",
                format!("the query cannot be used: {reason}"),
                help,
            );
        });
        let statement = statement.ok()?;
        for name in statement
            .names
            .iter()
            .filter(|name| !self.params.contains_key(*name))
        {
            note_argument(reader, "/sql/query", name, &format!(":{name}"));
        }
        if let Some(pattern) = written
            .split('\'')
            .skip(1)
            .step_by(2)
            .find(|text| is_quoted_parameter(text))
        {
            let help = "Take it out of the quotes, as in '%' || :name || '%'.";
            let problem = crate::Problem::in_file(
                &reader.source.path,
                format!("the query binds nothing within quotes, as in '{pattern}'"),
                help,
            );
            reader.report("/sql/query", problem.warning());
        }
        // An unused value is most likely a filter that was forgotten.
        for name in self
            .params
            .keys()
            .filter(|name| !statement.names.contains(name))
        {
            let help = format!("Write :{name} in the query, or remove it.");
            reader.key_error(
                &child("/sql/params", name),
                format!("the query does not use `{name}`"),
                help,
            );
        }
        Some(SqlSource::File {
            written: written.trim().to_owned(),
            statement,
        })
    }

    pub(crate) fn check(
        mut self,
        reader: &mut Reader,
        workspace: &Workspace,
        is_write: bool,
    ) -> Option<SqlQuery> {
        let source = self.source(reader, is_write);
        let params = reader.templated_map("/sql/params", self.params);
        let timeout = duration(reader, "/sql/timeout", self.timeout);
        let database = reader.require(
            "/sql",
            "database",
            self.database,
            "Name an entry of `databases` in tm.yaml.",
        )?;
        let settings = workspace.settings();
        settings.check_named(reader, "/sql/database", Section::Databases, &database);
        Some(SqlQuery {
            database,
            source: source?,
            params,
            max_rows: self.max_rows.unwrap_or(100) as usize,
            timeout,
        })
    }
}
