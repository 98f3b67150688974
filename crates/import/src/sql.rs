//! Starting tools from a database's tables.

use std::collections::HashSet;

use serde::Deserialize;
use serde_json::{Map, Value, json};
use toolmill_text::excerpt;
use wildmatch::WildMatch;

use crate::arguments::present;
use crate::{Plan, Skipped, ToolFile, names, stamp, yaml};

/// The statements that list every [`Column`], in the order of their tables.
pub const POSTGRES_COLUMNS: &str = include_str!("sql/postgres.sql");
pub const SQLITE_COLUMNS: &str = include_str!("sql/sqlite.sql");

const ROWS_OF_A_LIST: u32 = 50;

/// A column of a table or a view, as those statements give it.
#[derive(Deserialize)]
pub struct Column {
    /// Null if the table's name is enough to find it.
    schema: Option<String>,
    table: String,
    table_comment: Option<String>,
    name: String,
    comment: Option<String>,
    /// The database's own name for its type.
    kind: String,
    /// An enum's values.
    choices: Option<Vec<String>>,
    /// Which of `key`, `indexed`, `required`, `defaulted`, `generated` and `view` hold, with spaces between them.
    traits: String,
}

/// Which tools to write.
#[derive(Default)]
pub struct Options {
    /// Globs over the tables' names. None means all.
    pub only: Vec<String>,
    pub with_writes: bool,
}

fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

impl Column {
    fn is(&self, wanted: &str) -> bool {
        names::is_among(&self.traits, wanted)
    }

    fn table_name(&self) -> String {
        Vec::from_iter(self.schema.iter().chain([&self.table]).map(String::as_str)).join(".")
    }

    /// Whether it holds bytes in SQLite, which would take their hex digits for text.
    fn is_blob(&self) -> bool {
        self.kind.eq_ignore_ascii_case("blob")
    }

    fn schema(&self) -> Value {
        let kind = self.kind.to_lowercase();
        let first_word = kind.split([' ', '(']).next().unwrap_or_default();
        let starts = |list: &str| names::is_among(list, first_word);
        let (json_type, is_obvious) = match &kind {
            _ if kind.ends_with(']') => (json!("array"), false),
            _ if self.choices.is_some() || starts("text char character varchar nchar nvarchar") => {
                (json!("string"), true)
            }
            _ if starts("json jsonb") => (json!(["object", "array"]), false),
            _ if starts("int integer int2 int4 int8 bigint mediumint smallint tinyint") => {
                (json!("integer"), true)
            }
            _ if starts("numeric decimal real double float") => (json!("number"), true),
            _ if starts("bool boolean") => (json!("boolean"), true),
            _ => (json!("string"), kind.is_empty()),
        };
        let of_type = (!is_obvious).then(|| format!("Of the SQL type {}.", self.kind));
        let description = self.comment.clone().or(of_type);
        present([
            ("type", json_type),
            ("enum", json!(self.choices)),
            (
                "pattern",
                json!(self.is_blob().then_some(r"^\\x([0-9a-fA-F]{2})*$")),
            ),
            ("description", json!(description)),
        ])
    }
}

/// A column with the name of its argument.
type Field<'a> = (String, &'a Column);

/// A tool, before it is a file.
struct Operation<'a> {
    verb: &'static str,
    purpose: String,
    query: String,
    required: Vec<Field<'a>>,
    optional: Vec<Field<'a>>,
}

impl Operation<'_> {
    fn is_read(&self) -> bool {
        matches!(self.verb, "list" | "get")
    }
}

/// Joins what `each` makes of every field's quoted name and bound value.
fn joined(fields: &[Field<'_>], separator: &str, each: impl Fn(&str, &str) -> String) -> String {
    let text = |(argument, column): &Field<'_>| {
        let value = if column.is_blob() {
            format!("unhex(substr(:{argument}, 3))")
        } else {
            format!(":{argument}")
        };
        each(&quoted(&column.name), &value)
    };
    Vec::from_iter(fields.iter().map(text)).join(separator)
}

fn operations(columns: &[Column]) -> Vec<Operation<'_>> {
    let (mut taken, mut fields) = (HashSet::from(["offset".to_owned()]), Vec::new());
    for column in columns {
        let mut argument = names::safe(&column.name, "");
        if !argument.starts_with(|c: char| c.is_ascii_alphabetic()) {
            argument.insert_str(0, "column_");
        }
        while !taken.insert(argument.clone()) {
            argument.push('_');
        }
        fields.push((argument, column));
    }
    let chosen = |is_wanted: &dyn Fn(&Column) -> bool| {
        Vec::from_iter(fields.iter().filter(|it| is_wanted(it.1)).cloned())
    };
    let (first, keys) = (&columns[0], chosen(&|it| it.is("key")));
    let table = Vec::from_iter(
        first
            .schema
            .iter()
            .chain([&first.table])
            .map(|it| quoted(it)),
    )
    .join(".");
    let (name, all) = (
        first.table_name(),
        joined(&fields, ", ", |column, _| column.to_owned()),
    );
    let by_key = joined(&keys, " and ", |column, value| {
        format!("{column} = {value}")
    });

    let filters = chosen(&|it| {
        (it.is("indexed") || it.choices.is_some())
            && !(it.is("key") && keys.len() == 1)
            && it.schema()["type"].is_string()
    });
    let mut list = format!("select {all}\nfrom {table}");
    if !filters.is_empty() {
        list += "\nwhere ";
        list += &joined(&filters, "\n  and ", |column, value| {
            format!("({value} is null or {column} = {value})")
        });
    }
    if !keys.is_empty() {
        list += &format!(
            "\norder by {}",
            joined(&keys, ", ", |column, _| column.to_owned())
        );
    }
    // The row past the last shows that there are more.
    list += &format!("\nlimit {} offset :offset", ROWS_OF_A_LIST + 1);
    let mut found = Vec::new();
    let mut add = |verb, purpose, query, required, optional| {
        found.push(Operation {
            verb,
            purpose,
            query,
            required,
            optional,
        });
    };
    let purpose = format!("List the rows of {name}.");
    add("list", purpose, list, Vec::new(), filters);
    if !keys.is_empty() {
        let query = format!("select {all}\nfrom {table}\nwhere {by_key}");
        let purpose = format!("Get one row of {name} by its key.");
        add("get", purpose, query, keys.clone(), Vec::new());
    }
    if first.is("view") {
        return found;
    }
    // An absent argument is NULL, which would take the place of a column's default.
    let given = chosen(&|it| !it.is("generated") && !it.is("defaulted"));
    if !given.is_empty() {
        let [columns, values] = [
            joined(&given, ", ", |column, _| column.to_owned()),
            joined(&given, ", ", |_, value| value.to_owned()),
        ];
        let query = format!("insert into {table} ({columns})\nvalues ({values})\nreturning {all}");
        let (required, optional) = given.into_iter().partition(|it| it.1.is("required"));
        let purpose = format!("Add a row to {name}.");
        add("insert", purpose, query, required, optional);
    }
    let changeable = chosen(&|it| !it.is("generated") && !it.is("key"));
    if !keys.is_empty() && !changeable.is_empty() {
        let changes = joined(&changeable, ",\n    ", |column, value| {
            format!("{column} = coalesce({value}, {column})")
        });
        let query = format!("update {table}\nset {changes}\nwhere {by_key}\nreturning {all}");
        let purpose = format!("Change the given columns of one row of {name}.");
        add("update", purpose, query, keys.clone(), changeable);
    }
    if !keys.is_empty() {
        let query = format!("delete from {table}\nwhere {by_key}");
        let purpose = format!("Delete one row of {name}.");
        add("delete", purpose, query, keys, Vec::new());
    }
    found
}

fn tool_file(
    database: &str,
    name: String,
    table: &Column,
    operation: Operation<'_>,
) -> Result<ToolFile, String> {
    let is_read = operation.is_read();
    let Operation {
        verb,
        purpose,
        query,
        required,
        optional,
    } = operation;
    let fields = required.iter().chain(&optional);
    let mut properties =
        Map::from_iter(fields.map(|(argument, column)| (argument.clone(), column.schema())));
    let mut sql = json!({"database": database, "query": query + "\n"});
    if verb == "list" {
        properties.insert("offset".to_owned(), json!({"type": "integer", "minimum": 0, "default": 0, "description": "How many rows to skip."}));
        sql["max_rows"] = ROWS_OF_A_LIST.into();
    }
    let needed_arguments = Vec::from_iter(required.into_iter().map(|(argument, _)| argument));
    let description =
        Vec::from_iter([purpose].into_iter().chain(table.table_comment.clone())).join(" ");
    let mut file = json!({"description": description, "parameters": {"properties": properties}});
    if !needed_arguments.is_empty() {
        file["parameters"]["required"] = json!(needed_arguments);
    }
    if !is_read {
        (file["effect"], file["approval"]) = ("write".into(), true.into());
    }
    file["sql"] = sql;
    let (verb, table) = (verb.to_uppercase(), table.table_name());
    Ok(ToolFile {
        name,
        operation: stamp::operation(&verb, &table),
        text: stamp::stamped(&verb, &table, &yaml::file(&file)?),
        is_read,
        needed_arguments,
    })
}

/// The tools for the tables of `database` that have `columns`. Gives the names of all that it could have too.
pub fn plan(
    database: &str,
    columns: &[Column],
    options: &Options,
) -> Result<(Plan, HashSet<String>), String> {
    let service = names::service(database).map_err(|_| {
        format!(
            "The names of tools cannot start with '{}'. Rename that entry of `databases` in tm.yaml: use up to {} letters, digits, `_` and `-`, starting with a letter; `tm` is reserved.",
            excerpt(database, 60),
            names::LONGEST_SERVICE
        )
    })?;
    let mut plan = Plan {
        service,
        ..Plan::default()
    };
    let tables =
        Vec::from_iter(columns.chunk_by(|left, right| left.table_name() == right.table_name()));
    let stems = Vec::from_iter(
        tables
            .iter()
            .map(|columns| names::safe(&columns[0].table_name(), "")),
    );
    let patterns = options.only.iter().flat_map(|list| list.split(','));
    let globs = Vec::from_iter(patterns.map(str::trim).map(WildMatch::new_case_insensitive));
    let mut possible = HashSet::new();
    for (columns, stem) in tables.into_iter().zip(&stems) {
        let table = columns[0].table_name();
        let is_shared = stems
            .iter()
            .filter(|other| other.eq_ignore_ascii_case(stem))
            .count()
            > 1;
        let name = |verb| {
            names::tool(
                &plan.service,
                &format!("{verb}_{stem}"),
                &format!("{verb} {table}"),
                is_shared,
            )
        };
        let all = operations(columns);
        possible.extend(all.iter().map(|it| name(it.verb)));
        if !globs.is_empty() && !globs.iter().any(|glob| glob.matches(&table)) {
            continue;
        }
        for operation in all
            .into_iter()
            .filter(|it| options.with_writes || it.is_read())
        {
            match tool_file(database, name(operation.verb), &columns[0], operation) {
                Ok(tool) => plan.tools.push(tool),
                Err(reason) => plan.skipped.push(Skipped {
                    operation: table.clone(),
                    reason,
                }),
            }
        }
    }
    Ok((plan, possible))
}
