//! The keys of a provider that is a coding CLI.

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;
use toolmill_script::Template;

use super::ProviderFile;
use crate::document::child;
use crate::reader::Reader;
use crate::template::{Placeholders, reserved_objection};

/// The programs that Toolmill knows how to drive.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub(super) enum KnownCli {
    Claude,
    Codex,
    GeminiCli,
    Opencode,
}

impl KnownCli {
    pub(super) fn named(name: &str) -> Option<Self> {
        serde_json::from_value(name.into()).ok()
    }

    fn name(self) -> &'static str {
        match self {
            Self::Claude => "claude",
            Self::Codex => "codex",
            Self::GeminiCli => "gemini-cli",
            Self::Opencode => "opencode",
        }
    }
}

#[derive(Debug)]
pub struct Cli {
    /// The built-in provider whose program this is. `None` for one that tm.yaml describes.
    pub based_on: Option<&'static str>,
    /// Always present if `based_on` is not.
    pub command: Option<Template>,
    pub args: Vec<Template>,
    pub headless_args: Vec<Template>,
    pub env: IndexMap<String, Template>,
    /// Their only placeholder is `value`.
    pub takes: CliInputs<Vec<Template>>,
    pub account_variable: Option<String>,
}

/// The arguments that carry each input to the program, with {{ value }} where it goes.
#[derive(Debug, Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields, rename = "CliInputs")]
pub struct CliInputs<T> {
    pub model: Option<T>,
    pub effort: Option<T>,
    /// The persona as text.
    pub persona: Option<T>,
    /// The path of a file that holds the persona.
    pub persona_file: Option<T>,
    /// The path of a JSON file with `mcpServers`, which offers the agent's tools.
    pub mcp_config: Option<T>,
    /// The prompt as text. Without this or `prompt_file`, a headless run gets it on stdin.
    pub prompt: Option<T>,
    /// The path of a file that holds the prompt.
    pub prompt_file: Option<T>,
}

impl<T> Default for CliInputs<T> {
    fn default() -> Self {
        Self {
            model: None,
            effort: None,
            persona: None,
            persona_file: None,
            mcp_config: None,
            prompt: None,
            prompt_file: None,
        }
    }
}

fn check_carriers(reader: &mut Reader, at: &str, written: &[String]) -> Vec<Template> {
    let mut placeholders = Placeholders::over(&["value"]);
    let arguments: Vec<_> = (written.iter().enumerate())
        .filter_map(|(index, text)| placeholders.text(reader, &format!("{at}/{index}"), text))
        .collect();
    let expressions = || arguments.iter().flat_map(Template::expressions);
    let is_sound =
        expressions().count() > 0 && expressions().all(|it| it.source().trim() == "value");
    if !is_sound && !reader.has_errors(at) {
        let message = "these arguments need {{ value }}, and no other placeholder";
        reader.key_error(at, message, r#"Write them as [--flag, "{{ value }}"]."#);
    }
    arguments
}

impl CliInputs<Vec<String>> {
    fn check(self, reader: &mut Reader, at: &str) -> CliInputs<Vec<Template>> {
        for (key, text, file) in [
            ("persona", &self.persona, &self.persona_file),
            ("prompt", &self.prompt, &self.prompt_file),
        ] {
            if text.is_some() && file.is_some() {
                let message = format!("`{key}` does not go with `{key}_file`");
                reader.key_error(
                    &child(at, key),
                    message,
                    "Keep one. A file may be any size.",
                );
            }
        }
        let mut check = |key, written: Option<Vec<String>>| {
            Some(check_carriers(reader, &child(at, key), &written?))
        };
        CliInputs {
            model: check("model", self.model),
            effort: check("effort", self.effort),
            persona: check("persona", self.persona),
            persona_file: check("persona_file", self.persona_file),
            mcp_config: check("mcp_config", self.mcp_config),
            prompt: check("prompt", self.prompt),
            prompt_file: check("prompt_file", self.prompt_file),
        }
    }
}

/// What a provider's entry says about its program.
pub(super) struct CliFile {
    pub known: Option<KnownCli>,
    pub command: Option<String>,
    pub args: Vec<String>,
    pub headless_args: Vec<String>,
    pub env: IndexMap<String, String>,
    pub takes: Option<CliInputs<Vec<String>>>,
    pub account_variable: Option<String>,
}

impl CliFile {
    /// Reports the keys that a model API has no use for.
    pub(super) fn refuse(&self, reader: &mut Reader, at: &str) {
        let given = [
            ("based_on", self.known.is_some()),
            ("command", self.command.is_some()),
            ("args", !self.args.is_empty()),
            ("headless_args", !self.headless_args.is_empty()),
            ("env", !self.env.is_empty()),
            ("takes", self.takes.is_some()),
            ("account_variable", self.account_variable.is_some()),
        ];
        for (key, _) in given.iter().filter(|(_, is_given)| *is_given) {
            let message = format!("`{key}` is only for a coding CLI");
            reader.key_error(&child(at, key), message, "Remove it, or set `kind: cli`.");
        }
    }

    pub(super) fn check(
        self,
        reader: &mut Reader,
        at: &str,
        placeholders: &mut Placeholders,
    ) -> Option<Cli> {
        let mut command = self.command.filter(|it| !it.trim().is_empty());
        if self.known.is_none() {
            let help = "Add the program to start, or `based_on` with claude, codex, gemini-cli or opencode.";
            command = reader.require(at, "command", command, help);
        }
        for (key, is_given) in [
            ("takes", self.takes.is_some()),
            ("account_variable", self.account_variable.is_some()),
        ] {
            if is_given && self.known.is_some() {
                let message = format!("`{key}` does not go with a built-in CLI");
                let help = "Remove it. `args` and `env` add to what the program is given.";
                reader.key_error(&child(at, key), message, help);
            }
        }
        if let Some(name) = &self.account_variable {
            check_variable(reader, &child(at, "account_variable"), name);
        }
        let env = (self.env.into_iter())
            .filter_map(|(name, text)| {
                let at = child(&child(at, "env"), &name);
                check_variable(reader, &at, &name);
                Some((name, placeholders.text(reader, &at, &text)?))
            })
            .collect();
        let mut text =
            |key: &str, text: &str| placeholders.text(reader, &format!("{at}/{key}"), text);
        let mut list = |key: &str, written: &[String]| {
            (written.iter().enumerate())
                .filter_map(|(index, arg)| text(&format!("{key}/{index}"), arg))
                .collect()
        };
        let args = list("args", &self.args);
        let headless_args = list("headless_args", &self.headless_args);
        let command = command.and_then(|command| text("command", &command));
        let takes = (self.takes.unwrap_or_default()).check(reader, &child(at, "takes"));
        (self.known.is_some() || command.is_some()).then_some(Cli {
            based_on: self.known.map(KnownCli::name),
            command,
            args,
            headless_args,
            env,
            takes,
            account_variable: self.account_variable,
        })
    }
}

/// Reports the keys of a CLI's entry that would silently do nothing.
pub(super) fn refuse_unused(
    file: &ProviderFile,
    reader: &mut Reader,
    at: &str,
    known: Option<KnownCli>,
) {
    if !file.headers.is_empty() {
        let help = "Remove it. Set headers in the program's own configuration, or through `env`.";
        reader.key_error(
            &child(at, "headers"),
            "`headers` does not reach a coding CLI",
            help,
        );
    }
    if known.is_some() {
        return;
    }
    let mut unused = vec![
        (at.to_owned(), "base_url", file.base_url.is_some()),
        (at.to_owned(), "api_key", file.api_key.is_some()),
    ];
    for (id, account) in &file.accounts {
        let at = child(&child(at, "accounts"), id);
        if account.config_dir.is_some() && file.account_variable.is_none() {
            let message = "`config_dir` needs the provider's `account_variable`";
            let help = "Name the variable from which the program takes this folder.";
            reader.key_error(&child(&at, "config_dir"), message, help);
        }
        unused.push((at, "api_key", account.api_key.is_some()));
    }
    for (at, key, _) in unused.iter().filter(|(.., is_given)| *is_given) {
        let message = format!("`{key}` does not reach this program");
        let help = "Put it under `env`, in the variable that the program reads.";
        reader.key_error(&child(at, key), message, help);
    }
}

fn check_variable(reader: &mut Reader, at: &str, name: &str) {
    if name.is_empty() || name.contains(['=', '\0']) {
        let message = format!("`{name}` is not a variable's name");
        reader.key_error(at, message, "Use letters, digits and `_`.");
    } else if reserved_objection(name).is_some() || name == "TM_AGENT_ID" {
        let message = format!("{name} is Toolmill's own variable");
        reader.key_error(at, message, "Remove it.");
    }
}
