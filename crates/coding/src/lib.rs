//! Internal to Toolmill: how to start each coding CLI as an agent, and read its output.
//!
//! Nothing here starts a process. An adapter turns a [`LaunchRequest`] into a [`Launch`], and the events
//! of a headless run into an [`CliOutcome`].

mod builder;
mod claude;
mod codex;
mod custom;
mod escape;
mod gemini;
mod inherited;
mod launch;
mod opencode;
mod output;

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::Value;
use toolmill_script::Template;
use toolmill_workspace::{KnownCli, Provider};

use crate::builder::LaunchBuilder;
use crate::inherited::IsSet;
pub use crate::launch::Launch;
use crate::output::Transcript;
pub use crate::output::{BuiltinCall, CliOutcome, OutputParser};

/// Our MCP server on stdio, which the CLI knows as `tm`. All of it is written to [`Launch::files`].
#[derive(Clone, Debug)]
pub struct ToolServer {
    pub command: String,
    pub args: Vec<String>,
    pub env: BTreeMap<String, String>,
}

/// What one start of an agent asks of its CLI.
#[derive(Clone, Copy)]
pub struct LaunchRequest<'a> {
    pub provider: &'a Provider,
    /// Fills in the placeholders of tm.yaml.
    pub render: &'a dyn Fn(&Template) -> Result<String, String>,
    /// The provider's base URL, with its placeholders filled in.
    pub base_url: Option<&'a str>,
    /// The account's API key, or else the provider's.
    pub api_key: Option<&'a str>,
    /// A key of the provider's `accounts`.
    pub account: Option<&'a str>,
    pub persona: &'a str,
    pub model: Option<&'a str>,
    pub effort: Option<&'a str>,
    pub prompt: Option<&'a str>,
    /// The agent's `cliOptions`.
    pub options: &'a [String],
    /// The agent's `envVars`.
    pub variables: &'a BTreeMap<String, String>,
    pub server: &'a ToolServer,
    /// A private folder, which need not exist yet.
    pub scratch: &'a Path,
    /// The workspace: the CLI's working folder, and the base of relative paths.
    pub home: &'a Path,
    pub is_headless: bool,
}

/// Which of an agent's fields reach a provider's program.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Capabilities {
    pub persona: bool,
    pub model: bool,
    pub efforts: &'static [&'static str],
    pub tools: bool,
    pub account: bool,
}

/// All that is particular to one built-in CLI.
struct Adapter {
    program: &'static str,
    package: &'static str,
    efforts: &'static [&'static str],
    /// The variables that hold its own settings. A credential among them is not inherited.
    settings: &'static str,
    /// The variables that it logs in with, unless tm.yaml gives it a key.
    logins: fn(&LaunchRequest<'_>, IsSet<'_>) -> String,
    compose: fn(&mut LaunchBuilder<'_>) -> Result<(), String>,
    read: fn(&mut Transcript, &Value),
}

fn adapter(provider: &Provider) -> Option<&'static Adapter> {
    Some(match provider.cli.as_ref()?.based_on? {
        KnownCli::Claude => &claude::ADAPTER,
        KnownCli::Codex => &codex::ADAPTER,
        KnownCli::GeminiCli => &gemini::ADAPTER,
        KnownCli::Opencode => &opencode::ADAPTER,
    })
}

/// Works out the command for a request. The same request gives the same launch, and nothing is written.
pub fn launch(request: &LaunchRequest<'_>) -> Result<Launch, String> {
    let adapter = adapter(request.provider);
    let mut builder = LaunchBuilder::new(request, adapter.map(|adapter| adapter.program))?;
    match adapter {
        Some(adapter) => (adapter.compose)(&mut builder)?,
        None => custom::compose(&mut builder)?,
    }
    builder.launch.expects_tools = capabilities(request.provider).tools;
    builder.launch.inherited = inherited::variables(request, adapter, &builder.launch.env);
    builder.finish()
}

/// Whether the calls that the provider's program makes with its own tools go unreported.
pub fn hides_calls(provider: &Provider) -> bool {
    provider.cli.is_some() && adapter(provider).is_none()
}

pub fn capabilities(provider: &Provider) -> Capabilities {
    match adapter(provider) {
        Some(adapter) => Capabilities {
            persona: true,
            model: true,
            efforts: adapter.efforts,
            tools: true,
            account: true,
        },
        None => custom::capabilities(provider),
    }
}

/// What to do when the provider's program is missing.
pub fn install_advice(provider: &Provider) -> String {
    let key = format!("`providers.{}.command` in tm.yaml", provider.name);
    match adapter(provider) {
        Some(Adapter { package, .. }) => {
            format!("Install it with `npm install -g {package}`, or set {key} to its path.")
        }
        None => format!("Install it, or correct {key}."),
    }
}

/// Lays `ours` over a CLI's settings: maps merge, and lists grow.
fn merge(theirs: &mut Value, ours: Value) {
    match (theirs, ours) {
        (Value::Object(theirs), Value::Object(ours)) => {
            for (key, value) in ours {
                merge(theirs.entry(key).or_insert(Value::Null), value);
            }
        }
        (Value::Array(theirs), Value::Array(ours)) => theirs.extend(ours),
        (theirs, ours) => *theirs = ours,
    }
}
