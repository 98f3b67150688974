//! The parts of tm.yaml about models: providers, presets and budgets.

mod cli;

use std::time::Duration;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use toolmill_script::{Reference, Template};

pub use self::cli::KnownCli;
use self::cli::{Cli, CliInputs};
use crate::Templated;
use crate::json::child;
use crate::limits::{Amount, duration};
use crate::reader::Reader;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum ProviderKind {
    Openai,
    OpenaiChat,
    Anthropic,
    Gemini,
    Local,
    Cli,
}

/// The built-in providers: each one's name, kind, base URL, and the placeholder for its key.
const BUILT_IN: [(&str, ProviderKind, &str, &str); 10] = [
    (
        "openai",
        ProviderKind::Openai,
        "https://api.openai.com/v1",
        "{{ secrets.OPENAI_API_KEY }}",
    ),
    (
        "anthropic",
        ProviderKind::Anthropic,
        "https://api.anthropic.com/v1",
        "{{ secrets.ANTHROPIC_API_KEY }}",
    ),
    (
        "gemini",
        ProviderKind::Gemini,
        "https://generativelanguage.googleapis.com/v1beta",
        "{{ secrets.GEMINI_API_KEY }}",
    ),
    (
        "ollama",
        ProviderKind::OpenaiChat,
        "http://127.0.0.1:11434/v1",
        "",
    ),
    (
        "openrouter",
        ProviderKind::OpenaiChat,
        "https://openrouter.ai/api/v1",
        "{{ secrets.OPENROUTER_API_KEY }}",
    ),
    ("local", ProviderKind::Local, "", ""),
    ("claude", ProviderKind::Cli, "", ""),
    ("codex", ProviderKind::Cli, "", ""),
    ("gemini-cli", ProviderKind::Cli, "", ""),
    ("opencode", ProviderKind::Cli, "", ""),
];

/// A provider of models: an HTTP API, the embedded model or a coding CLI.
#[derive(Debug)]
pub struct Provider {
    pub name: String,
    pub kind: ProviderKind,
    /// The API's address. It is present for every kind that is an HTTP API.
    pub base_url: Option<Template>,
    pub api_key: Option<Template>,
    pub headers: IndexMap<String, Templated>,
    pub timeout: Option<Duration>,
    pub retries: u32,
    pub accounts: IndexMap<String, Account>,
    /// The program to start, if the kind is `cli`.
    pub cli: Option<Cli>,
    /// What `base_url`, `headers` and `cli` read. A key's names depend on the account.
    pub references: Vec<Reference>,
}

/// Another identity at the same provider.
#[derive(Debug)]
pub struct Account {
    pub api_key: Option<Template>,
    pub config_dir: Option<String>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub(crate) struct ProviderFile {
    /// The API's format: `openai` is the Responses API, and `openai-chat` is Chat Completions. Leave it out to adjust a built-in provider.
    kind: Option<ProviderKind>,
    /// The API's URL, without the final /responses, /chat/completions, /messages or /models/MODEL.
    base_url: Option<String>,
    /// The API key, usually as `{{ secrets.NAME }}`.
    api_key: Option<String>,
    /// Headers for every model call.
    #[serde(default)]
    headers: IndexMap<String, String>,
    /// The time limit for one model call. Default: `limits.model_timeout`.
    timeout: Option<Amount>,
    /// How many times a model call is retried after a temporary failure. Default: 3.
    #[schemars(range(max = 10))]
    retries: Option<u32>,
    /// Other keys or logins for this provider, by name. An agent chooses one with `account`.
    #[serde(default)]
    accounts: IndexMap<String, AccountFile>,
    /// Makes this provider a built-in coding CLI with other settings.
    based_on: Option<KnownCli>,
    /// For a coding CLI: the program to start. It does not go through a shell.
    command: Option<String>,
    /// For a coding CLI: the arguments that it always gets.
    #[serde(default)]
    args: Vec<String>,
    /// For a coding CLI: more arguments for runs without a terminal.
    #[serde(default)]
    headless_args: Vec<String>,
    /// For a coding CLI: environment variables to set, besides basic ones such as PATH and the ones that it signs in with.
    #[serde(default)]
    env: IndexMap<String, String>,
    takes: Option<CliInputs<Vec<String>>>,
    /// For `kind: cli`: the environment variable that is set to an account's `config_dir`.
    account_variable: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
struct AccountFile {
    /// For a model API: the account's key.
    api_key: Option<String>,
    /// For a coding CLI: the folder that holds the account's login.
    config_dir: Option<String>,
}

/// The variables that hold the built-in providers' keys.
pub fn built_in_key_names() -> impl Iterator<Item = &'static str> {
    let keys = BUILT_IN.iter().map(|(.., key)| key);
    keys.filter_map(|key| key.strip_prefix("{{ secrets.")?.strip_suffix(" }}"))
}

/// The address of the built-in provider `name`, whatever tm.yaml makes of it.
pub fn built_in_base_url(name: &str) -> Option<&'static str> {
    let found = BUILT_IN.iter().find(|(known, ..)| *known == name);
    found
        .map(|(_, _, url, _)| *url)
        .filter(|url| !url.is_empty())
}

pub(crate) fn built_in_providers() -> impl Iterator<Item = &'static str> {
    BUILT_IN.iter().map(|(name, ..)| *name)
}

impl ProviderFile {
    pub(crate) fn check(mut self, reader: &mut Reader, at: &str, name: &str) -> Option<Provider> {
        let built_in = BUILT_IN.iter().find(|(known, ..)| *known == name);
        let restated = self.kind.is_some() && self.base_url.is_some();
        if let Some(&(_, kind, base_url, api_key)) = built_in.filter(|_| !restated) {
            let given = |text: &str| (!text.is_empty()).then(|| text.to_owned());
            self.kind = self.kind.or(Some(kind));
            self.base_url = self.base_url.or(given(base_url));
            self.api_key = self.api_key.or(given(api_key));
        }
        self.kind = self.kind.or(self.based_on.map(|_| ProviderKind::Cli));
        let help =
            "Add its wire format; most servers speak `openai-chat`. For a program, it is `cli`.";
        let kind = reader.require(at, "kind", self.kind, help);
        if kind.is_some_and(|kind| !matches!(kind, ProviderKind::Local | ProviderKind::Cli)) {
            let help = "Add the API's address, such as http://127.0.0.1:8080/v1.";
            self.base_url = reader.require(at, "base_url", self.base_url, help);
        }
        let is_cli = kind == Some(ProviderKind::Cli);
        let known = self.based_on.or(KnownCli::named(name).filter(|_| is_cli));
        if is_cli {
            self.refuse_api_keys(reader, at, known);
        }
        let first_use = reader.uses.len();
        let base_url = self.base_url.as_ref();
        let base_url = base_url.and_then(|url| reader.fixed_url(&child(at, "base_url"), url));
        let headers = reader.http_fields(&child(at, "headers"), "header", &self.headers);
        if kind.is_some() && !is_cli {
            self.refuse_cli_keys(reader, at);
        }
        let cli = is_cli.then(|| self.check_cli(reader, at, known)).flatten();
        let references = reader.references_since(first_use);
        let mut key =
            |parent: &str, key: Option<String>| reader.template(&child(parent, "api_key"), &key?);
        let api_key = key(at, self.api_key);
        let mut accounts = IndexMap::new();
        for (id, written) in self.accounts {
            let account = Account {
                api_key: key(&child(&child(at, "accounts"), &id), written.api_key),
                config_dir: written.config_dir,
            };
            accounts.insert(id, account);
        }
        let mut reads = reader.uses.iter().skip(first_use);
        if reads.any(|it| it.reference.user_secret().is_some()) {
            let help = "Use it in a service, a tool's request or an MCP server.";
            reader.key_error(at, "a provider cannot read a user's secret", help);
        }
        Some(Provider {
            name: name.to_owned(),
            timeout: duration(reader, &format!("{at}/timeout"), self.timeout),
            kind: kind?,
            base_url,
            api_key,
            headers,
            retries: self.retries.unwrap_or(3),
            accounts,
            cli: if is_cli { Some(cli?) } else { None },
            references,
        })
    }
}

/// A model and how to call it.
#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct Preset {
    /// A built-in provider, or an entry of `providers`.
    #[serde(default)]
    pub provider: String,
    /// The model's name at the provider. For the provider `local`, it is a Hugging Face name or a folder.
    pub model: Option<String>,
    #[schemars(range(min = 0, max = 2))]
    pub temperature: Option<f64>,
    #[schemars(range(min = 0, max = 1))]
    pub top_p: Option<f64>,
    #[schemars(range(min = 1))]
    pub max_output_tokens: Option<u32>,
    /// How much the model reasons, such as low, medium or high.
    pub reasoning_effort: Option<String>,
    /// Whether the answer arrives piece by piece. Default: true.
    pub stream: Option<bool>,
    /// Whether to ask for prompt caching, at providers that cache only when asked. Default: true.
    pub prompt_cache: Option<bool>,
    /// How many tokens the model can read. A conversation is compacted when it nears this size. Default: the size that `tm prices import` stored.
    #[schemars(range(min = 256))]
    pub context_window: Option<u32>,
    /// Whether the model accepts images and PDFs. If false, it gets only a note about each file that a tool returns. Default: true.
    pub takes_files: Option<bool>,
    /// The preset to try when a model call with this preset fails.
    pub fallback: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum BudgetScope {
    #[default]
    Workspace,
    User,
    Agent,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Period {
    #[default]
    Day,
    Month,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct Budget {
    /// Whether the limit applies to the whole workspace, to each end user or to each agent. Default: `workspace`.
    #[serde(default)]
    pub scope: BudgetScope,
    /// Applies the budget only to this user id or agent key.
    pub id: Option<String>,
    /// The budget starts again with each calendar day or month, in UTC. Default: `day`.
    #[serde(default)]
    pub period: Period,
    /// The limit in tokens.
    pub tokens: Option<u64>,
    /// The limit in US dollars.
    #[schemars(range(min = 0))]
    pub usd: Option<f64>,
}
