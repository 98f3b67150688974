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
    after_help = "Start with `tm demo`, or `tm init` for a workspace of your own. `tm help COMMAND` explains a command."
)]
pub struct Cli {
    /// Look for the workspace in DIR and the folders above it
    #[arg(short = 'C', value_name = "DIR", global = true, display_order = 100)]
    pub folder: Option<PathBuf>,
    /// Apply this entry of `environments` in tm.yaml
    #[arg(
        long,
        value_name = "NAME",
        env = "TM_ENV",
        global = true,
        display_order = 100
    )]
    pub env: Option<String>,
    /// Print the result as one JSON object
    #[arg(long, global = true, display_order = 100)]
    pub json: bool,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Take a tour of tm on a bundled example
    Demo(Demo),
    /// Create a workspace with a tool, an agent and a passing test
    Init {
        /// The folder for the workspace. Default: the current folder
        dir: Option<PathBuf>,
    },
    /// Print the JSON Schemas of the workspace's files, for editors
    Schema {
        /// The kind of file. Default: all kinds, in one object
        kind: Option<SchemaKind>,
    },
    #[command(flatten)]
    InWorkspace(InWorkspace),
    /// Print the script that completes tm's commands in a shell
    #[command(after_help = "To try it in bash: `source <(tm completions bash)`.")]
    Completions { shell: clap_complete::Shell },
    /// Print the man page, or write one for each command
    Man {
        /// Write all the pages to this folder, such as ~/.local/share/man/man1
        dir: Option<PathBuf>,
    },
}

// Only the command that is given has its arguments built.
#[derive(Subcommand)]
#[command(defer = true)]
pub enum InWorkspace {
    /// Check the workspace's files for mistakes
    Check,
    /// Write tool files from an OpenAPI document, a curl command or a database
    #[command(subcommand)]
    Import(Import),
    /// Sign in to an MCP server or a service with OAuth
    Login(Login),
    /// Sign out of an MCP server or a service
    Logout { name: String },
    /// Run a tool directly, exactly as a chat would
    TestTool(TestTool),
    /// Run an agent on a message, or chat with it
    TestChat(TestChat),
    /// Run an existing agent program, in any language, and store its trace
    Exec(Exec),
    /// Run the test cases, live or from their recordings
    Test(Test),
    /// Run the same test cases on two agents, presets or prompts
    Compare(Compare),
    /// Show the trace of a run
    #[command(override_usage = "tm inspect <DEBUG_ID> [--save-test [NAME]] [OPTIONS]")]
    Inspect(Inspect),
    /// Continue an interrupted or waiting run, without repeating its writes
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
    /// List, save, roll back, import and export agents
    Agents {
        #[command(subcommand)]
        command: Option<Agents>,
    },
    /// Open an agent in this terminal, in its coding CLI or as a chat
    Spawn(Spawn),
    /// List, read, type into and stop coding CLI sessions
    Sessions {
        #[command(subcommand)]
        command: Option<Sessions>,
    },
    /// Show a coding CLI session in this terminal, and type into it
    Attach {
        #[arg(value_name = "SESSION")]
        id: String,
    },
    /// Approve or reject pending requests
    Approvals {
        #[command(subcommand)]
        command: Option<Approvals>,
    },
    /// List the built-in roles and experts that an agent can build on
    Roles(Search),
    /// List the models that have a preset or a price
    Models(Search),
    /// Show the tokens that were used, and their cost
    Usage(Usage),
    /// Import the prices of models
    #[command(subcommand)]
    Prices(Prices),
    /// Serve tm's operations, or the workspace's tools, over MCP on stdio
    Mcp(Mcp),
    #[command(flatten)]
    Team(Team),
    /// Call one of tm's own MCP tools, and print its reply
    Call {
        /// The MCP tool's name, such as create_sandbox_agent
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
    /// key=value (converted to the schema's type), key:=JSON, or key@FILE
    #[arg(value_name = "ARGUMENT")]
    pub items: Vec<String>,
    /// All the arguments as one JSON object: inline, from @FILE, or from stdin with -
    #[arg(long, value_name = "JSON|@FILE|-")]
    pub args: Option<String>,
}

#[derive(Args)]
pub struct RunFlags {
    /// Send reads only; stub every write
    #[arg(long)]
    pub dry_run: bool,
    /// The end user that the run is for
    #[arg(long, value_name = "ID", allow_negative_numbers = true)]
    pub user: Option<String>,
    /// Send the variable NAME as the end user's secret of that name; repeatable
    #[arg(long, value_name = "NAME")]
    pub user_secret: Vec<String>,
    /// Use fakes/NAME.yaml in place of its service; repeatable
    #[arg(long, value_name = "NAME", conflicts_with = "remote")]
    pub fake: Vec<String>,
    /// Run on the server in TM_SERVER, with the files that were published there
    #[arg(long)]
    pub remote: bool,
}

#[derive(Args)]
#[command(after_help = "With no arguments, the tool's `args_fixture` is used.")]
pub struct TestTool {
    /// The tool's name, as `tm tools list` shows it
    pub name: String,
    #[command(flatten)]
    pub args: ToolArguments,
    #[command(flatten)]
    pub run: RunFlags,
    /// Replace the values of the tool's `volatile` fields
    #[arg(long)]
    pub mask: bool,
    /// Show long values in full, and response headers; with --json, also times and ids
    #[arg(short, long)]
    pub verbose: bool,
}

#[derive(Args)]
pub struct TestChat {
    /// The agent's key, as `tm agents list` shows it
    pub key: String,
    /// The message, or `-` to read it from stdin. Leave it out to start a chat
    pub message: Option<String>,
    /// Attach an image or a PDF to the first message; repeatable
    #[arg(long, value_name = "PATH")]
    pub file: Vec<PathBuf>,
    #[command(flatten)]
    pub run: RunFlags,
}

#[derive(Args)]
pub struct Search {
    /// List only the entries that contain this text
    pub search: Option<String>,
}

#[derive(Subcommand)]
pub enum Agents {
    /// List the agents
    List {
        /// Include sandbox agents
        #[arg(long, alias = "include-sandbox")]
        all: bool,
    },
    /// Show all the fields of an agent
    Show { key: String },
    /// Create a stored agent, or change an existing one
    Save(Box<Save>),
    /// Delete a stored agent, and keep its history
    Delete {
        key: String,
        /// Why you are deleting it, for the history
        #[arg(long)]
        reason: Option<String>,
    },
    /// List a stored agent's versions
    History { key: String },
    /// Compare two versions of a stored agent; by default, the last two
    Diff {
        key: String,
        from: Option<u32>,
        to: Option<u32>,
    },
    /// Restore a version of a stored agent; by default, undo its last change or its deletion
    Rollback {
        key: String,
        #[arg(id = "to", value_name = "VERSION")]
        version: Option<u32>,
        /// Why you are restoring it, for the history
        #[arg(long)]
        reason: Option<String>,
    },
    /// Write a stored agent as an agent file
    Export {
        key: String,
        /// The file to write, or `-` for stdout. Default: agents/KEY.md in the workspace
        #[arg(short, long, value_name = "FILE")]
        output: Option<PathBuf>,
        /// Replace the file if it exists
        #[arg(long)]
        force: bool,
    },
    /// Create stored agents from agent files, or from the files in .claude/agents
    Import {
        /// Files or folders
        #[arg(default_value = ".claude/agents")]
        paths: Vec<PathBuf>,
    },
    /// List the notes that an agent keeps across runs
    Notes {
        key: String,
        /// List the notes for this end user
        #[arg(long, value_name = "ID", allow_negative_numbers = true)]
        user: Option<String>,
    },
    /// Delete an agent's notes
    Forget {
        key: String,
        /// A note's id
        #[arg(required_unless_present = "all")]
        note: Option<i64>,
        /// Delete every note, or with --user every note for that user
        #[arg(long, conflicts_with = "note")]
        all: bool,
        /// The end user that the notes are for
        #[arg(long, value_name = "ID", allow_negative_numbers = true)]
        user: Option<String>,
    },
}

#[derive(Args)]
#[command(after_help = "A field that is left out is unchanged, and \"\" clears it.")]
pub struct Save {
    /// The stored agent to change. Leave it out to create one
    pub key: Option<String>,
    /// The agent's name. A new agent's key is made from it
    #[arg(long)]
    pub name: Option<String>,
    /// What the agent is for
    #[arg(long)]
    pub description: Option<String>,
    /// A built-in role or expert from `tm roles`
    #[arg(long)]
    pub role: Option<String>,
    /// The agent's prompt, which follows the role's instructions
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    pub prompt: Option<String>,
    /// Read the prompt from this file
    #[arg(long, value_name = "FILE", conflicts_with = "prompt")]
    pub prompt_file: Option<PathBuf>,
    /// A preset, in place of a provider and a model
    #[arg(long, value_name = "KEY")]
    pub preset: Option<String>,
    /// A model API or a coding CLI
    #[arg(long)]
    pub provider: Option<String>,
    /// The model's name. Without --provider, it replaces the preset's model
    #[arg(long)]
    pub model: Option<String>,
    /// How much the model reasons, such as low, medium or high
    #[arg(long, value_name = "LEVEL")]
    pub effort: Option<String>,
    /// The tools that it may call, as names or globs separated by commas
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
    /// Refuse the change unless the agent is at this version
    #[arg(long, value_name = "N")]
    pub expected_version: Option<u32>,
    /// Why you are saving it, for the history
    #[arg(long)]
    pub reason: Option<String>,
    /// Any fields of the MCP tool `agents_save`, as a JSON object. Flags win over it
    #[arg(long, value_name = "JSON|@FILE|-")]
    pub args: Option<String>,
}

#[derive(Args)]
pub struct Usage {
    /// What to group the rows by
    #[arg(long, default_value = "agent", value_parser = one_of::<Grouping>(["user", "agent", "model", "day"]))]
    pub by: Grouping,
    /// The first day, in UTC
    #[arg(long, value_name = "YYYY-MM-DD")]
    pub since: Option<Date>,
    /// The last day, in UTC
    #[arg(long, value_name = "YYYY-MM-DD")]
    pub until: Option<Date>,
    /// Only this end user's calls
    #[arg(long, value_name = "ID", allow_negative_numbers = true)]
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
    /// Write prices.json from a catalogue in LiteLLM's format. Prices in tm.yaml win over it
    Import {
        /// The catalogue
        #[arg(value_name = "FILE|URL", default_value = PRICE_CATALOGUE)]
        source: String,
    },
}

#[derive(Args)]
pub struct Mcp {
    /// Serve the workspace's tools instead of tm's operations
    #[arg(long)]
    pub tools: bool,
    /// With --tools: send reads only; stub every write
    #[arg(long, requires = "tools")]
    pub dry_run: bool,
    /// What the client may do
    #[arg(long, default_value = "admin", value_parser = roles(false))]
    pub role: Role,
    /// Do not serve, but print the settings that make this client start `tm mcp` with the other flags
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

/// The parser of a role. Only a token can have the role `app`.
pub fn roles(with_app: bool) -> impl TypedValueParser<Value = Role> {
    let app = PossibleValue::new("app").help("Only runs the agents of --runs");
    one_of(with_app.then_some(app).into_iter().chain([
        PossibleValue::new("viewer").help("Lists"),
        PossibleValue::new("member").help("Also calls the workspace's tools"),
        PossibleValue::new("admin").help("Does everything"),
    ]))
}
