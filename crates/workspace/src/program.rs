//! An agent's `program`: someone's own agent, which runs behind the gateway.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;
use toolmill_script::Reference;
use toolmill_text::plain_text;

use crate::action::check_word;
use crate::hook::check_jq;
use crate::json::child;
use crate::limits::{Amount, duration};
use crate::reader::Reader;
use crate::request::{RequestFile, written};
use crate::schema::forbid;
use crate::section::Section;
use crate::{ProviderKind, RequestTemplate, RoutePattern, Templated, Workspace, is_made_of};

const AT: &str = "/program";
const COMMAND_ROOTS: &[&str] = &["input", "messages", "vars", "env", "secrets", "user"];
const START_ROOTS: &[&str] = &["port", "vars", "env", "secrets", "user"];
const REQUEST_ROOTS: &[&str] = &[
    "input", "messages", "port", "vars", "env", "secrets", "user",
];

/// A program that answers for an agent.
#[derive(Debug, Default)]
pub struct Program {
    /// The executable and its arguments.
    pub command: Vec<Templated>,
    /// Present if it is a web service, which `command` starts.
    pub web: Option<WebService>,
    /// Where it runs, from the workspace's folder.
    pub folder: PathBuf,
    pub provider: Option<String>,
    /// The service whose gateway URL each variable gets.
    pub services: IndexMap<String, String>,
    pub env: IndexMap<String, Templated>,
    pub allow: Vec<AllowedAddress>,
    /// The requests that only read, whatever their method.
    pub reads: Vec<RoutePattern>,
    pub isolate: bool,
    pub timeout: Option<Duration>,
    /// All that its placeholders read.
    pub references: Vec<Reference>,
}

impl Program {
    /// Its command, with the placeholders.
    pub fn written_command(&self) -> Vec<String> {
        let words = self.command.iter().map(written);
        words.map(|word| plain_text(&word).into_owned()).collect()
    }
}

/// How a program that is a web service is asked.
#[derive(Debug)]
pub struct WebService {
    pub request: RequestTemplate,
    /// A jq filter over the response's body.
    pub answer: Option<String>,
}

/// Something that a program may reach without the gateway.
#[derive(Clone, Debug, PartialEq)]
pub enum AllowedAddress {
    Tcp { host: String, port: u16 },
    UnixSocket(PathBuf),
}

impl AllowedAddress {
    pub const HELP: &str =
        "Write HOST:PORT, such as localhost:5432, or the whole path of a Unix socket.";

    pub fn parse(text: &str) -> Option<Self> {
        if text.starts_with('/') {
            return Some(Self::UnixSocket(text.into()));
        }
        let (host, port) = text.rsplit_once(':')?;
        let host = url::Host::parse(host).ok()?.to_string();
        let port = port.parse().ok().filter(|port| *port != 0)?;
        is_made_of(&host, "-_.:[]").then_some(Self::Tcp { host, port })
    }
}

impl fmt::Display for AllowedAddress {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp { host, port } => write!(out, "{host}:{port}"),
            Self::UnixSocket(path) => path.display().fmt(out),
        }
    }
}

pub fn is_variable_name(name: &str) -> bool {
    is_made_of(name, "_") && !name.is_empty() && !name.starts_with(|c: char| c.is_ascii_digit())
}

#[derive(Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub(crate) struct ProgramFile {
    /// The program and its arguments, which do not go through a shell. The message goes on stdin, unless an argument has `{{ input }}` or `{{ messages }}`. The program's stdout is the answer.
    command: Option<Vec<String>>,
    /// In place of `command`: the program and arguments that start a web service on `{{ port }}`. The service runs for one conversation.
    start: Option<Vec<String>>,
    /// With `start`: the request to send for each message. Its placeholders read `{{ input }}` or `{{ messages }}`.
    #[schemars(transform = forbid(&["service", "auth", "sign", "retries", "error_when"]))]
    request: Option<RequestFile>,
    /// With `start`: a jq filter that takes the answer from the response. Default: the whole body.
    answer: Option<String>,
    /// The program's working folder, relative to the workspace. Default: the workspace.
    folder: Option<String>,
    /// The provider that gets the program's model calls. Default: the built-in provider for each call's format.
    provider: Option<String>,
    /// A map from an environment variable to a service of tm.yaml. The variable is set to a URL that forwards requests to the service and adds its credentials.
    #[serde(default)]
    services: IndexMap<String, String>,
    /// Environment variables for the program, besides basic ones such as PATH and HOME.
    #[serde(default)]
    env: IndexMap<String, String>,
    /// The addresses that the program may reach directly, even in a test: HOST:PORT, or the path of a Unix socket.
    #[serde(default)]
    allow: Vec<String>,
    /// The requests that count as reads, so that a dry run sends them. Each names its service or host, as in `POST billing/search`.
    #[serde(default)]
    reads: Vec<String>,
    /// `false` leaves the network open to the program in a dry run and a replay. A request that bypasses tm's gateway is then really sent.
    isolate: Option<bool>,
    /// The time limit for one answer. Default: `limits.model_timeout`.
    timeout: Option<Amount>,
}

impl ProgramFile {
    pub(crate) fn check(self, reader: &mut Reader, workspace: &Workspace) -> Program {
        self.check_names(reader, workspace);
        let is_web = self.start.is_some();
        let (key, words, roots) = match self.start {
            Some(words) => {
                let keys = [("command", self.command.is_some())];
                reader.refuse(
                    AT,
                    &keys,
                    "cannot stand beside `start`",
                    "Keep one of them.",
                );
                ("start", Some(words), START_ROOTS)
            }
            None => {
                let keys = [
                    ("request", self.request.is_some()),
                    ("answer", self.answer.is_some()),
                ];
                let help = "Start the service with `start`, or remove this.";
                reader.refuse(AT, &keys, "is for a web service", help);
                ("command", self.command, COMMAND_ROOTS)
            }
        };
        let help =
            "Add the program and its arguments, such as [python3, agent.py, \"{{ input }}\"].";
        let words = reader.require(AT, key, words.filter(|it| !it.is_empty()), help);
        reader.roots = roots;
        let command = command(reader, &child(AT, key), &words.unwrap_or_default());
        let env = self.env.into_iter().map(|(name, text)| (name, text.into()));
        let env = reader.templated_map("/program/env", env);
        reader.roots = REQUEST_ROOTS;
        let web = is_web.then(|| web_service(reader, workspace, self.request, self.answer));
        let allow = ("allow", "an address", AllowedAddress::HELP);
        let reads = ("reads", "a request to one API", RoutePattern::HELP_FOR_READ);
        Program {
            command,
            web: web.flatten(),
            folder: self.folder.unwrap_or_default().into(),
            provider: self.provider,
            services: self.services,
            env,
            allow: parse_each(reader, allow, &self.allow, AllowedAddress::parse),
            reads: parse_each(reader, reads, &self.reads, RoutePattern::parse_read),
            isolate: self.isolate != Some(false),
            timeout: duration(reader, "/program/timeout", self.timeout),
            references: reader.references_since(0),
        }
    }

    fn check_names(&self, reader: &mut Reader, workspace: &Workspace) {
        let settings = workspace.settings();
        for (key, variables) in [("services", &self.services), ("env", &self.env)] {
            for name in variables.keys() {
                let at = child(&child(AT, key), name);
                if !is_variable_name(name) {
                    let message = format!("`{name}` cannot be a variable's name");
                    reader.key_error(&at, message, "Use letters, digits and `_`.");
                } else if key == "env" && self.services.contains_key(name) {
                    let message = format!("{name} is under `services` too");
                    reader.key_error(&at, message, "Keep one of them.");
                } else {
                    reader.check_variable(&at, name);
                }
            }
        }
        for (variable, service) in &self.services {
            let at = child("/program/services", variable);
            settings.check_named(reader, &at, Section::Services, service);
        }
        let Some(name) = &self.provider else { return };
        let at = "/program/provider";
        settings.check_named(reader, at, Section::Providers, name);
        if let Ok(found) = settings.provider(name)
            && matches!(found.kind, ProviderKind::Local | ProviderKind::Cli)
        {
            let message = format!("`{name}` is no API that the program's calls could go to");
            reader.error(at, message, "Name a provider that has a `base_url`.");
        }
    }
}

fn command(reader: &mut Reader, at: &str, words: &[String]) -> Vec<Templated> {
    let parse = |(index, text): (usize, &String)| {
        let at = format!("{at}/{index}");
        let word = reader.templated(&at, text.as_str().into());
        if let Templated::Text(template) = &word {
            check_word(reader, &at, template, &words[..index]);
        }
        word
    };
    words.iter().enumerate().map(parse).collect()
}

fn web_service(
    reader: &mut Reader,
    workspace: &Workspace,
    request: Option<RequestFile>,
    answer: Option<String>,
) -> Option<WebService> {
    let at = "/program/request";
    if !reader.uses.iter().any(|it| it.reference.root == "port") && !reader.has_errors(AT) {
        let help = "Put {{ port }} in its arguments, or in `env`, as in {PORT: \"{{ port }}\"}.";
        reader.key_error("/program/start", "the service is not told its port", help);
    }
    if let Some(filter) = &answer {
        check_jq(reader, "/program/answer", filter);
    }
    let help = "Add the request that asks it, such as {method: POST, path: /chat, json: {message: \"{{ input }}\"}}.";
    let request = reader.require(AT, "request", request, help)?;
    let request = request
        .for_web_service(reader, at)
        .check(reader, at, workspace)?;
    Some(WebService { request, answer })
}

/// The items of the list `key`, each of which must be `what`.
fn parse_each<T>(
    reader: &mut Reader,
    (key, what, help): (&str, &str, &str),
    texts: &[String],
    parse: fn(&str) -> Option<T>,
) -> Vec<T> {
    let mut items = Vec::new();
    for (index, text) in texts.iter().enumerate() {
        match parse(text) {
            Some(item) => items.push(item),
            None => reader.error(
                &format!("{AT}/{key}/{index}"),
                format!("this is not {what}"),
                help,
            ),
        }
    }
    items
}
