//! An entry of `mcp_servers`.

use std::time::Duration;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;
use toolmill_script::{Reference, Template};

use crate::auth::AuthFile;
use crate::json::child;
use crate::limits::{Amount, duration};
use crate::reader::Reader;
use crate::{Auth, Templated, is_made_of, matches_tool};

/// What follows `<server>__` in the names of the tools that read a server's resources and prompts.
pub const READER_PREFIX: &str = "tm__";

/// Another MCP server, whose tools the workspace can call.
#[derive(Debug)]
pub struct McpServer {
    pub name: String,
    pub access: McpAccess,
    /// Only a server with a `url` has one.
    pub auth: Option<Auth>,
    /// The time for one call. `None` leaves it to the limits.
    pub timeout: Option<Duration>,
    pub start_timeout: Duration,
    pub idle_timeout: Duration,
    /// How many users may have a process of it at once.
    pub max_processes: usize,
    /// All that its placeholders read.
    pub references: Vec<Reference>,
}

impl McpServer {
    /// Whether its token is that of `tm login`: it has a `url`, and no other credential in that place.
    pub fn takes_login(&self) -> bool {
        let McpAccess::Url { headers, .. } = &self.access else {
            return false;
        };
        matches!(self.auth, None | Some(Auth::AuthorizationCode(_))) && !has_authorization(headers)
    }
}

fn has_authorization<T>(headers: &IndexMap<String, T>) -> bool {
    headers
        .keys()
        .any(|name| name.eq_ignore_ascii_case("authorization"))
}

/// How an MCP server is reached: as a program on stdio, or over HTTP.
#[derive(Debug)]
pub enum McpAccess {
    Command {
        command: Template,
        args: Vec<Template>,
        env: IndexMap<String, Templated>,
        cwd: Option<Template>,
    },
    Url {
        url: Template,
        headers: IndexMap<String, Templated>,
    },
}

#[derive(Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub(crate) struct McpServerFile {
    /// `stdio` or `http`. It is optional, and accepted so that you can paste another client's settings.
    #[serde(rename = "type")]
    kind: Option<String>,
    /// The program that serves MCP on stdio. It does not go through a shell.
    command: Option<String>,
    /// The program's arguments.
    #[serde(default)]
    args: Vec<String>,
    /// Environment variables for the program, besides basic ones such as PATH and HOME.
    #[serde(default)]
    env: IndexMap<String, String>,
    /// The program's working folder, relative to the workspace. Default: the workspace.
    cwd: Option<String>,
    /// A streamable HTTP endpoint, in place of `command`.
    url: Option<String>,
    /// Headers for every request to `url`.
    #[serde(default)]
    headers: IndexMap<String, String>,
    /// The credentials for `url`. Default: the token from `tm login`, if there is one.
    auth: Option<AuthFile>,
    /// The time limit for one call. Default: `limits.request_timeout`.
    timeout: Option<Amount>,
    /// The time limit for the server to start and list its tools. Default: `timeout` if that is set, or else 60s.
    start_timeout: Option<Amount>,
    /// How long an unused server is kept running. Default: 10m.
    idle_timeout: Option<Amount>,
    /// How many copies of the server may run at once, when each end user has their own. Default: 16.
    #[schemars(range(min = 1))]
    max_processes: Option<u32>,
}

/// Which of `servers` the tool name or glob `name` spells out.
pub fn server_of<'a>(name: &'a str, servers: &[String]) -> Option<&'a str> {
    let (server, _) = name.split_once("__")?;
    servers
        .iter()
        .any(|known| known == server)
        .then_some(server)
}

/// As [`matches_tool`], for a list that grants tools. Adding a server must not arm every agent that
/// has `*`, so a pattern reaches a server's tools only by spelling out `<server>__`. Likewise it
/// reaches the server's resources and prompts only by spelling out `<server>__tm__`.
pub fn grants_tool(pattern: &str, name: &str, servers: &[String]) -> bool {
    let spelt_out = |text| {
        let server = server_of(text, servers)?;
        Some((server, text[server.len() + 2..].starts_with(READER_PREFIX)))
    };
    spelt_out(pattern) == spelt_out(name) && matches_tool(pattern, name)
}

fn is_server_name(name: &str) -> bool {
    (1..=32).contains(&name.len())
        && is_made_of(name, "_-")
        && !format!("{name}_").contains("__")
        && name != "tm"
}

impl McpServerFile {
    pub(crate) fn check(mut self, reader: &mut Reader, at: &str, name: &str) -> Option<McpServer> {
        if !is_server_name(name) {
            let help = "Use up to 32 letters, digits, `-` and single `_`, not ending in `_`, and not `tm`.";
            reader.key_error(at, format!("`{name}` cannot be a server's name"), help);
        }
        let help = "Write {command, args, env, cwd} or {url, headers}. In an environment, remove a key with null.";
        if self.url.is_some() {
            let of_command = [
                ("command", self.command.is_some()),
                ("args", !self.args.is_empty()),
                ("env", !self.env.is_empty()),
                ("cwd", self.cwd.is_some()),
                ("max_processes", self.max_processes.is_some()),
            ];
            reader.refuse(at, &of_command, "does not go with `url`", help);
        } else {
            let of_url = [
                ("headers", !self.headers.is_empty()),
                ("auth", self.auth.is_some()),
            ];
            reader.refuse(at, &of_url, "does not go with `command`", help);
        }
        self.check_copied(reader, at);
        let first_use = reader.uses.len();
        let auth = self.auth.take().filter(|_| self.url.is_some());
        let auth = auth.and_then(|auth| auth.check(reader, &child(at, "auth"), false));
        let uses_cookies = auth.as_ref().is_some_and(Auth::uses_cookies);
        let is_doubled = auth.is_some() && !uses_cookies && has_authorization(&self.headers);
        let reason = "does not go with an Authorization header";
        reader.refuse(at, &[("auth", is_doubled)], reason, "Keep one of them.");
        let access = match &self.url {
            Some(url) => {
                let headers = reader.http_fields(&child(at, "headers"), "header", &self.headers);
                let url = reader.fixed_url(&child(at, "url"), url);
                url.map(|url| McpAccess::Url { url, headers })
            }
            None => self.check_command(reader, at),
        };
        let mut time = |key, amount| duration(reader, &child(at, key), amount);
        let timeout = time("timeout", self.timeout);
        let start_timeout = time("start_timeout", self.start_timeout);
        let idle_timeout = time("idle_timeout", self.idle_timeout);
        Some(McpServer {
            name: name.to_owned(),
            access: access?,
            auth,
            timeout,
            start_timeout: start_timeout.or(timeout).unwrap_or(Duration::from_secs(60)),
            idle_timeout: idle_timeout.unwrap_or(Duration::from_secs(600)),
            max_processes: self.max_processes.unwrap_or(16) as usize,
            references: reader.references_since(first_use),
        })
    }

    fn check_command(&self, reader: &mut Reader, at: &str) -> Option<McpAccess> {
        let env = reader.variables(&child(at, "env"), self.env.clone());
        let help = "Add the program to start, or a `url`.";
        let command = self.command.as_ref().filter(|text| !text.trim().is_empty());
        let command = reader.require(at, "command", command, help);
        let args = reader.templates(&child(at, "args"), &self.args);
        let cwd = self.cwd.as_ref();
        let cwd = cwd.and_then(|cwd| reader.template(&child(at, "cwd"), cwd));
        let has_secret = |text: &Template| text.references().any(|it| it.user_secret().is_some());
        if args.iter().chain(&cwd).any(has_secret) {
            let message = "`args` and `cwd` cannot read a user's secret: a caller would choose an option or a folder";
            reader.error(&child(at, "command"), message, "Pass the secret in `env`.");
        }
        let command = reader.template(&child(at, "command"), command?)?;
        if command.references().any(|read| read.root == "user") {
            let message = "`command` cannot read `user`: a caller would choose the program";
            reader.error(&child(at, "command"), message, "Pass the id in `env`.");
        }
        Some(McpAccess::Command {
            command,
            args,
            env,
            cwd,
        })
    }

    /// Checks for what is often copied from other clients' settings: `type`, and `${NAME}`.
    fn check_copied(&self, reader: &mut Reader, at: &str) {
        let objection = match (self.kind.as_deref(), self.url.is_some()) {
            (None, _) | (Some("stdio"), false) => None,
            (Some("http" | "streamable-http" | "streamable_http" | "streamableHttp"), true) => None,
            (Some("sse"), _) => Some((
                "tm does not speak the deprecated HTTP+SSE transport",
                "Use the server's streamable HTTP endpoint, which often ends in /mcp, and remove `type`.",
            )),
            _ => Some((
                "this `type` does not fit the entry",
                "Write `stdio` with a `command` or `http` with a `url`, or leave it out.",
            )),
        };
        if let Some((message, help)) = objection {
            reader.error(&child(at, "type"), message, help);
        }
        let mut warn = |pointer: String, text: &str, root: &str| {
            if let Some(name) = shell_variable(text) {
                let message = format!("tm does not expand `${{{name}}}`, and passes it on as text");
                let help = format!("For the variable's value, write {{{{ {root}.{name} }}}}.");
                reader.warn(&pointer, message, help);
            }
        };
        for (key, entries) in [("env", &self.env), ("headers", &self.headers)] {
            for (name, text) in entries {
                warn(child(&child(at, key), name), text, "secrets");
            }
        }
        for (index, text) in self.args.iter().enumerate() {
            warn(format!("{at}/args/{index}"), text, "env");
        }
        for (key, text) in [
            ("command", &self.command),
            ("cwd", &self.cwd),
            ("url", &self.url),
        ] {
            warn(child(at, key), text.as_deref().unwrap_or_default(), "env");
        }
    }
}

/// The name in the first `${NAME}`, `${NAME:-default}` or `${env:NAME}`.
fn shell_variable(text: &str) -> Option<&str> {
    text.split("${").skip(1).find_map(|rest| {
        let (inside, _) = rest.split_once('}')?;
        let inside = inside.trim_start_matches("env:");
        let name = inside.trim_start_matches("input:").split(':').next()?;
        (!name.is_empty() && is_made_of(name, "_")).then_some(name)
    })
}
