//! `tm import`.

mod view;

use std::io::IsTerminal;
use std::path::Path;

use clap::{Args, Subcommand};
use toolmill_api::{Error, Outcome, Reply, Result};
use toolmill_import::{curl, openapi, sql};
use toolmill_workbench::import::{import_curl, import_openapi, import_sql};

use super::CommandContext;
use super::input::read_text;
use super::output::{Output, tell};

#[derive(Subcommand)]
#[command(defer = true)]
pub enum Import {
    /// Add a service, and a tool for each operation of an OpenAPI 3 or Swagger 2.0 document
    Openapi(Openapi),
    /// Write a tool from a curl command, with its credentials as secret placeholders
    Curl(Curl),
    /// Write tools that list and get the rows of each table of a database
    Sql(Sql),
}

#[derive(Args)]
pub struct Sql {
    /// An entry of `databases` in tm.yaml
    database: String,
    /// Only the tables whose name matches, such as orders,customer*; repeatable
    #[arg(long, value_name = "GLOB")]
    only: Vec<String>,
    /// Also write tools that insert, update and delete a row, each of which needs approval
    #[arg(long)]
    writes: bool,
    /// Say what would change, and write nothing
    #[arg(long)]
    dry_run: bool,
}

#[derive(Args)]
pub struct Openapi {
    /// The document, in JSON or YAML; - is stdin
    #[arg(value_name = "FILE|URL")]
    source: String,
    /// The name of the service and its folder, and the prefix of its tools. Default: made from the document's title
    #[arg(long, value_name = "NAME")]
    service: Option<String>,
    /// Use this base URL instead of the servers that the document lists
    #[arg(long, value_name = "URL")]
    base_url: Option<String>,
    /// Only operations whose id, tool name or path matches, such as getPet,add*; repeatable
    #[arg(long, value_name = "GLOB")]
    only: Vec<String>,
    /// Only operations with one of these tags, such as pets,store; repeatable
    #[arg(long)]
    tag: Vec<String>,
    /// Only operations with these methods, such as get,head
    #[arg(long, value_delimiter = ',')]
    method: Vec<String>,
    /// Also write fakes/SERVICE.yaml, a fake with state to test against, unless it exists
    #[arg(long)]
    fake: bool,
    /// Say what would change, and write nothing
    #[arg(long)]
    dry_run: bool,
    /// Show how each changed or edited file differs from the document
    #[arg(long)]
    diff: bool,
}

#[derive(Args)]
pub struct Curl {
    /// The curl command, in quotes or as separate words after `--`. Default: read from stdin
    command: Vec<String>,
    /// The tool's name. Default: made from the method and the path
    #[arg(long)]
    name: Option<String>,
    /// What the tool does. A model reads this to choose the tool
    #[arg(long, value_name = "TEXT")]
    description: Option<String>,
    /// The service to use or to add. Default: the service that has this URL, or a new one named after the host
    #[arg(long, value_name = "NAME")]
    service: Option<String>,
    /// Show the tool, and write nothing
    #[arg(long)]
    dry_run: bool,
}

pub async fn run(cmd: &CommandContext, command: Import) -> Result<Output> {
    let cx = cmd.request()?;
    match command {
        Import::Openapi(flags) => {
            let options = openapi::Options {
                service: flags.service,
                base_url: flags.base_url,
                selection: openapi::Selection {
                    globs: flags.only,
                    tags: flags.tag,
                    methods: flags.method,
                },
                fake: flags.fake,
            };
            let done =
                import_openapi(&cx, &flags.source, &options, flags.dry_run, flags.diff).await?;
            let text = view::of_source(&done, "document");
            let reply = Reply::new(Outcome::of(&done.error), done);
            Ok(Output::text(reply, text))
        }
        Import::Sql(flags) => {
            let options = sql::Options {
                only: flags.only,
                with_writes: flags.writes,
            };
            let done = import_sql(&cx, &flags.database, &options, flags.dry_run).await?;
            let text = view::of_source(&done, "database");
            Ok(Output::text(
                Reply::new(Outcome::of(&done.error), done),
                text,
            ))
        }
        Import::Curl(flags) => {
            let options = curl::Options {
                service: flags.service,
                name: flags.name,
                description: flags.description,
            };
            let done = import_curl(&cx, &words(flags.command)?, &options, flags.dry_run)?;
            let text = view::of_command(&done, options.description.is_some());
            Ok(Output::text(Reply::success(done), text))
        }
    }
}

/// The words of a curl command, which may come as one argument, as several, or on stdin.
fn words(given: Vec<String>) -> Result<Vec<String>> {
    let command = match given.as_slice() {
        [whole] if whole != "-" => whole.clone(),
        [] | [_] => {
            if std::io::stdin().is_terminal() {
                tell("Paste the curl command, then press Enter and Ctrl-D.");
            }
            read_text(Path::new("-"))?
        }
        _ => return Ok(given),
    };
    curl::split(&command).map_err(Error::Refused)
}
