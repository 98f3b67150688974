//! The command line's grammar.

use std::path::PathBuf;

use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use clap::{Args, Parser, Subcommand, ValueEnum};
use jiff::civil::Date;
use serde::de::DeserializeOwned;
use toolmill_api::Role;
use toolmill_store::Grouping;
use toolmill_workbench::prices::PRICE_CATALOGUE;

use super::approvals::Approvals;
use super::exec::Exec;
use super::import::Import;
use super::login::Login;
use super::run_arguments::{Inspect, Resume, Runs, Score};
use super::sessions::{Sessions, Spawn};
use super::tasks::Tasks;
use super::team::Team;
use super::test_arguments::{Compare, Test};
use super::tools::Tools;

/// Define, run and test LLM agents and their tools.
#[derive(Parser)]
#[command(
    name = "tm",
    version,
    after_help = "Start with `tm demo`, or `tm init` for a workspace of your own."
)]
pub struct Cli {
    /// Look for the workspace from DIR upward
    #[arg(short = 'C', value_name = "DIR", global = true, display_order = 100)]
    pub folder: Option<PathBuf>,
    /// Lay this entry of `environments` over tm.yaml
    #[arg(
        long,
        value_name = "NAME",
        env = "TM_ENV",
        global = true,
        display_order = 100
    )]
    pub env: Option<String>,
    /// Print one JSON object
    #[arg(long, global = true, display_order = 100)]
    pub json: bool,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Show the whole product on a bundled example
    Demo(Demo),
    /// Write a starter workspace
    Init {
        /// Default: the current folder
        dir: Option<PathBuf>,
    },
    /// Print the JSON Schemas of the workspace's files, for editors
    Schema {
        /// Default: all of them, in one object
        kind: Option<SchemaKind>,
    },
    #[command(flatten)]
    InWorkspace(InWorkspace),
    /// Print the script that completes tm's commands in a shell
    #[command(after_help = "To try it in bash: `source <(tm completions bash)`.")]
    Completions { shell: clap_complete::Shell },
    /// Print the man page, or write one for each command
    Man {
        /// The folder for all the pages, such as ~/.local/share/man/man1
        dir: Option<PathBuf>,
    },
}

// Only the command that is given has its arguments built.
#[derive(Subcommand)]
#[command(defer = true)]
pub enum InWorkspace {
    /// Check every definition
    Check,
    /// Write tool files from an OpenAPI document or a curl command
    #[command(subcommand)]
    Import(Import),
    /// Sign in to an MCP server or a service with OAuth
    Login(Login),
    /// Forget the login to an MCP server or a service
    Logout { name: String },
    /// Run a tool directly, exactly as a chat would
    TestTool(TestTool),
    /// Run an agent on a message, or chat with it
    TestChat(TestChat),
    /// Run an agent of your own, in any language, and store what it does as a run
    Exec(Exec),
    /// Run the cases under tests/, live or from their recordings
    Test(Test),
    /// Run the same cases on two agents, presets or prompts
    Compare(Compare),
    /// Show the trace of a run
    #[command(override_usage = "tm inspect <DEBUG_ID> [--save-test [NAME]] [OPTIONS]")]
    Inspect(Inspect),
    /// Continue an interrupted or waiting run, without repeating the writes that it completed
    Resume(Resume),
    /// List stored runs, the newest first
    Runs(Runs),
    /// Check stored runs against expectations, and store their scores
    Score(Score),
    /// List the workspace's tools, or show one
    Tools {
        #[command(subcommand)]
        command: Option<Tools>,
    },
    /// List the workspace's tasks, or run one
    Tasks {
        #[command(subcommand)]
        command: Option<Tasks>,
    },
    /// Manage agents
    Agents {
        #[command(subcommand)]
        command: Option<Agents>,
    },
    /// Open an agent in this terminal: its coding CLI, or a chat
    Spawn(Spawn),
    /// List, read, type into and stop the sessions that agents_spawn started
    Sessions {
        #[command(subcommand)]
        command: Option<Sessions>,
    },
    /// Show a session in this terminal, and type into it
    Attach {
        #[arg(value_name = "SESSION")]
        id: String,
    },
    /// Decide what waits for a person
    Approvals {
        #[command(subcommand)]
        command: Option<Approvals>,
    },
    /// List the built-in roles and experts
    Roles(Search),
    /// List the models that have a preset or a price
    Models(Search),
    /// Show tokens and cost
    Usage(Usage),
    /// Load model prices
    #[command(subcommand)]
    Prices(Prices),
    /// Serve the workbench, or the workspace's tools, over MCP on stdio
    Mcp(Mcp),
    #[command(flatten)]
    Team(Team),
    /// Call one of the workbench's MCP tools, and print its reply
    Call {
        /// Such as create_sandbox_agent
        name: String,
        #[command(flatten)]
        args: ToolArguments,
    },
}

#[derive(Clone, Copy, ValueEnum)]
pub enum SchemaKind {
    /// tm.yaml
    #[value(alias = "tm", alias = "workspace")]
    Settings,
    Tool,
    /// An agent file's front matter
    Agent,
    /// A file under tests/
    #[value(alias = "tests")]
    Test,
    /// A file under tasks/
    Task,
    /// A file under fakes/
    #[value(alias = "fakes")]
    Fake,
}

#[derive(Args)]
pub struct Demo {
    /// A built-in provider in place of the embedded model, such as ollama or openai
    #[arg(long)]
    pub provider: Option<String>,
    /// Such as smollm2-135m for a smaller download, or one of the provider's
    #[arg(long)]
    pub model: Option<String>,
    /// The provider's address; without --provider, that of any OpenAI-compatible server
    #[arg(long, value_name = "URL")]
    pub base_url: Option<String>,
    /// Only serve the example's API, until Ctrl-C, so that you can try commands yourself
    #[arg(long, conflicts_with = "json")]
    pub serve: bool,
}

#[derive(Args)]
pub struct ToolArguments {
    /// key=value (typed by the schema), key:=json, or key@FILE
    #[arg(value_name = "ARGUMENT")]
    pub items: Vec<String>,
    /// All the arguments as a JSON object, from a file, or from stdin
    #[arg(long, value_name = "JSON|@FILE|-")]
    pub args: Option<String>,
}

#[derive(Args)]
pub struct RunFlags {
    /// Send reads only; stub every write
    #[arg(long)]
    pub dry_run: bool,
    /// The end user that the run is booked to
    #[arg(long, value_name = "ID", allow_negative_numbers = true)]
    pub user: Option<String>,
    /// Send the variable NAME as the end user's secret of that name; repeatable
    #[arg(long, value_name = "NAME")]
    pub user_secret: Vec<String>,
    /// Let fakes/NAME.yaml answer for its service; repeatable
    #[arg(long, value_name = "NAME", conflicts_with = "remote")]
    pub fake: Vec<String>,
    /// Run it on the server in TM_SERVER, as that has it published
    #[arg(long)]
    pub remote: bool,
}

#[derive(Args)]
#[command(after_help = "With no arguments, the tool's `args_fixture` is used.")]
pub struct TestTool {
    /// As `tm tools list` shows it
    pub name: String,
    #[command(flatten)]
    pub args: ToolArguments,
    #[command(flatten)]
    pub run: RunFlags,
    /// Replace the tool's `volatile` fields
    #[arg(long)]
    pub mask: bool,
    /// Show long values whole, and response headers; in JSON, also times and ids
    #[arg(short, long)]
    pub verbose: bool,
}

#[derive(Args)]
pub struct TestChat {
    /// As `tm agents list` shows it
    pub key: String,
    /// `-` reads it from stdin. Leave it out to chat
    pub message: Option<String>,
    /// Attach an image or a PDF to the first message; repeatable
    #[arg(long, value_name = "PATH")]
    pub file: Vec<PathBuf>,
    #[command(flatten)]
    pub run: RunFlags,
}

#[derive(Args)]
pub struct Search {
    /// Only those that mention this
    pub search: Option<String>,
}

#[derive(Subcommand)]
pub enum Agents {
    /// List the agents
    List {
        /// Include disposable ones
        #[arg(long, alias = "include-sandbox")]
        all: bool,
    },
    /// Show all the fields of one
    Show { key: String },
    /// Create a saved agent, or patch the one named
    Save(Box<Save>),
    /// Delete a stored agent; its history stays
    Delete {
        key: String,
        /// Kept in the history
        #[arg(long)]
        reason: Option<String>,
    },
    /// List a stored agent's versions
    History { key: String },
    /// Compare two versions; by default, the newest with the one before
    Diff {
        key: String,
        from: Option<u32>,
        to: Option<u32>,
    },
    /// Go back to a version, or undo the last change or a deletion
    Rollback {
        key: String,
        #[arg(id = "to", value_name = "VERSION")]
        version: Option<u32>,
        /// Kept in the history
        #[arg(long)]
        reason: Option<String>,
    },
    /// Write a stored agent as an agent file
    Export {
        key: String,
        /// Default: agents/KEY.md in the workspace; `-` is stdout
        #[arg(short, long, value_name = "FILE")]
        output: Option<PathBuf>,
        /// Replace the file if it exists
        #[arg(long)]
        force: bool,
    },
    /// Save agents from Markdown files: ours, or those of .claude/agents
    Import {
        /// Files or folders
        #[arg(default_value = ".claude/agents")]
        paths: Vec<PathBuf>,
    },
    /// List what an agent remembers
    Notes {
        key: String,
        /// Those of this end user
        #[arg(long, value_name = "ID")]
        user: Option<String>,
    },
    /// Delete what an agent remembers
    Forget {
        key: String,
        /// A note's id
        #[arg(required_unless_present = "all")]
        note: Option<i64>,
        /// Every note, or with --user every note of that user
        #[arg(long, conflicts_with = "note")]
        all: bool,
        /// Those of this end user
        #[arg(long, value_name = "ID")]
        user: Option<String>,
    },
}

#[derive(Args)]
#[command(after_help = "A field that is left out is unchanged, and \"\" clears it.")]
pub struct Save {
    /// The saved agent to patch
    pub key: Option<String>,
    /// A new agent's key is made from it
    #[arg(long)]
    pub name: Option<String>,
    /// Shown in lists
    #[arg(long)]
    pub description: Option<String>,
    /// See `tm roles`
    #[arg(long)]
    pub role: Option<String>,
    /// The persona, added after the role's
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    pub prompt: Option<String>,
    /// The persona, from a file
    #[arg(long, value_name = "FILE", conflicts_with = "prompt")]
    pub prompt_file: Option<PathBuf>,
    /// A preset, in place of a provider and a model
    #[arg(long, value_name = "KEY")]
    pub preset: Option<String>,
    /// A model API or a coding CLI
    #[arg(long)]
    pub provider: Option<String>,
    /// Alone, it replaces the preset's model
    #[arg(long)]
    pub model: Option<String>,
    /// One of the provider's levels of reasoning
    #[arg(long, value_name = "LEVEL")]
    pub effort: Option<String>,
    /// Names or globs, separated by commas
    #[arg(long, value_name = "LIST")]
    pub tools: Option<String>,
    /// Folders under skills/, separated by commas
    #[arg(long, value_name = "LIST")]
    pub skills: Option<String>,
    /// Whether it keeps notes across runs
    #[arg(
        long,
        value_name = "true|false",
        hide_possible_values = true, num_args = 0..=1, default_missing_value = "true"
    )]
    pub memory: Option<bool>,
    /// Refuse the patch unless the agent is at this version
    #[arg(long, value_name = "N")]
    pub expected_version: Option<u32>,
    /// Kept in the history
    #[arg(long)]
    pub reason: Option<String>,
    /// Any fields of `agents_save` as a JSON object; flags win over it
    #[arg(long, value_name = "JSON|@FILE|-")]
    pub args: Option<String>,
}

#[derive(Args)]
pub struct Usage {
    /// What each row is
    #[arg(long, default_value = "agent", value_parser = one_of::<Grouping>(["user", "agent", "model", "day"]))]
    pub by: Grouping,
    /// The first day, in UTC
    #[arg(long, value_name = "YYYY-MM-DD")]
    pub since: Option<Date>,
    /// The last day, in UTC
    #[arg(long, value_name = "YYYY-MM-DD")]
    pub until: Option<Date>,
    /// Only this end user's calls
    #[arg(long, value_name = "ID")]
    pub user: Option<String>,
    /// Only this agent's calls
    #[arg(long, value_name = "KEY")]
    pub agent: Option<String>,
    /// Only the calls to this model
    #[arg(long, value_name = "NAME")]
    pub model: Option<String>,
    /// Print CSV
    #[arg(long, conflicts_with = "json")]
    pub csv: bool,
}

#[derive(Subcommand)]
pub enum Prices {
    /// Write prices.json from a catalogue in LiteLLM's format; tm.yaml's prices still win
    Import {
        #[arg(value_name = "FILE|URL", default_value = PRICE_CATALOGUE)]
        source: String,
    },
}

#[derive(Args)]
pub struct Mcp {
    /// Serve the workspace's own tools instead of the workbench's
    #[arg(long)]
    pub tools: bool,
    /// Stub every write of those tools
    #[arg(long, requires = "tools")]
    pub dry_run: bool,
    /// What the client may do
    #[arg(long, default_value = "admin", value_parser = roles())]
    pub role: Role,
    /// Print the settings with which this client starts the server, with the other flags given
    #[arg(long, value_name = "CLIENT")]
    pub print_config: Option<Client>,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Client {
    #[value(alias = "claude")]
    ClaudeCode,
    ClaudeDesktop,
    Codex,
    Cursor,
    #[value(alias = "gemini")]
    GeminiCli,
    Opencode,
    #[value(alias = "vs-code")]
    Vscode,
    Windsurf,
    Zed,
}

/// A parser for an enum of the operations, whose variants have these names in JSON.
pub fn one_of<T: DeserializeOwned + Clone + Send + Sync + 'static>(
    names: impl Into<PossibleValuesParser>,
) -> impl TypedValueParser<Value = T> {
    names
        .into()
        .try_map(|name| serde_json::from_value(name.into()))
}

pub fn roles() -> impl TypedValueParser<Value = Role> {
    one_of([
        PossibleValue::new("viewer").help("Lists"),
        PossibleValue::new("member").help("Also calls the workspace's tools"),
        PossibleValue::new("admin").help("Does everything"),
    ])
}
