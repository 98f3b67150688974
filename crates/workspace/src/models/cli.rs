//! The keys of a provider that is a coding CLI.

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;
use toolmill_script::Template;

use super::ProviderFile;
use crate::json::child;
use crate::reader::Reader;

/// The programs that Toolmill knows how to drive.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum KnownCli {
    Claude,
    Codex,
    GeminiCli,
    Opencode,
}

impl KnownCli {
    pub(super) fn named(name: &str) -> Option<Self> {
        serde_json::from_value(name.into()).ok()
    }
}

/// How to start a provider that is a coding CLI.
#[derive(Debug)]
pub struct Cli {
    /// The built-in provider whose program this is. `None` for one that tm.yaml describes.
    pub based_on: Option<KnownCli>,
    /// The program. It is always present if `based_on` is not.
    pub command: Option<Template>,
    pub args: Vec<Template>,
    pub headless_args: Vec<Template>,
    pub env: IndexMap<String, Template>,
    /// The arguments that carry each input. Their only placeholder is `value`.
    pub takes: CliInputs<Vec<Template>>,
    pub account_variable: Option<String>,
}

/// For a coding CLI: the arguments that pass each input to it. `{{ value }}` stands for the input.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields, rename = "CliInputs")]
pub struct CliInputs<T> {
    pub model: Option<T>,
    pub effort: Option<T>,
    /// The arguments that pass the agent's system prompt as text.
    pub persona: Option<T>,
    /// The arguments that pass the path of a file with the agent's system prompt.
    pub persona_file: Option<T>,
    /// The arguments that pass the path of a JSON file with `mcpServers`, which offers the agent's tools.
    pub mcp_config: Option<T>,
    /// The arguments that pass the user's message as text. Without this or `prompt_file`, a run without a terminal gets the message on stdin.
    pub prompt: Option<T>,
    /// The arguments that pass the path of a file with the user's message.
    pub prompt_file: Option<T>,
}

fn check_carriers(reader: &mut Reader, at: &str, written: &[String]) -> Vec<Template> {
    let arguments = reader.apart(&["value"], |reader| reader.templates(at, written));
    let expressions = || arguments.iter().flat_map(Template::expressions);
    let is_sound = expressions().count() > 0 && expressions().all(|part| part.source() == "value");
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
            let both = [(key, text.is_some() && file.is_some())];
            let reason = format!("does not go with `{key}_file`");
            reader.refuse(at, &both, &reason, "Keep one. A file may be any size.");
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

impl ProviderFile {
    /// Reports the keys of a coding CLI in the entry of a model API.
    pub(super) fn refuse_cli_keys(&self, reader: &mut Reader, at: &str) {
        let keys = [
            ("based_on", self.based_on.is_some()),
            ("command", self.command.is_some()),
            ("args", !self.args.is_empty()),
            ("headless_args", !self.headless_args.is_empty()),
            ("env", !self.env.is_empty()),
            ("takes", self.takes.is_some()),
            ("account_variable", self.account_variable.is_some()),
        ];
        let help = "Remove it, or set `kind: cli`.";
        reader.refuse(at, &keys, "is only for a coding CLI", help);
    }

    /// Reports the keys of a model API that would silently do nothing in the entry of a CLI.
    pub(super) fn refuse_api_keys(&self, reader: &mut Reader, at: &str, known: Option<KnownCli>) {
        let headers = [("headers", !self.headers.is_empty())];
        let help = "Remove it. Set headers in the program's own configuration, or through `env`.";
        reader.refuse(at, &headers, "does not reach a coding CLI", help);
        if known.is_some() {
            return;
        }
        let reason = "does not reach this program";
        let help = "Put it under `env`, in the variable that the program reads.";
        reader.refuse(at, &[("base_url", self.base_url.is_some())], reason, help);
        reader.refuse(at, &[("api_key", self.api_key.is_some())], reason, help);
        for (id, account) in &self.accounts {
            let at = child(&child(at, "accounts"), id);
            reader.refuse(&at, &[("api_key", account.api_key.is_some())], reason, help);
            if account.config_dir.is_some() && self.account_variable.is_none() {
                let message = "`config_dir` needs the provider's `account_variable`";
                let help = "Name the variable from which the program takes this folder.";
                reader.key_error(&child(&at, "config_dir"), message, help);
            }
        }
    }

    pub(super) fn check_cli(
        &self,
        reader: &mut Reader,
        at: &str,
        known: Option<KnownCli>,
    ) -> Option<Cli> {
        let command = self.command.as_ref().filter(|text| !text.trim().is_empty());
        if known.is_none() {
            let help = "Add the program to start, or `based_on` with claude, codex, gemini-cli or opencode.";
            reader.require(at, "command", command, help);
        } else {
            let keys = [
                ("takes", self.takes.is_some()),
                ("account_variable", self.account_variable.is_some()),
            ];
            let help = "Remove it. `args` and `env` add to what the program is given.";
            reader.refuse(at, &keys, "does not go with a built-in CLI", help);
        }
        if let Some(name) = &self.account_variable {
            check_variable(reader, &child(at, "account_variable"), name);
        }
        let env = self.env.iter().filter_map(|(name, text)| {
            let at = child(&child(at, "env"), name);
            check_variable(reader, &at, name);
            Some((name.clone(), reader.template(&at, text)?))
        });
        let takes = self.takes.clone().unwrap_or_default();
        let cli = Cli {
            based_on: known,
            env: env.collect(),
            args: reader.templates(&child(at, "args"), &self.args),
            headless_args: reader.templates(&child(at, "headless_args"), &self.headless_args),
            command: command.and_then(|text| reader.template(&child(at, "command"), text)),
            takes: takes.check(reader, &child(at, "takes")),
            account_variable: self.account_variable.clone(),
        };
        (known.is_some() || cli.command.is_some()).then_some(cli)
    }
}

fn check_variable(reader: &mut Reader, at: &str, name: &str) {
    reader.check_variable(at, name);
    if name == "TM_AGENT_ID" {
        let message = format!("{name} is Toolmill's own variable");
        reader.key_error(at, message, "Remove it.");
    }
}
