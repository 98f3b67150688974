//! The one validation behind every way of making or changing an agent.

mod cli;

use serde::Serialize;
use serde_json::{Value, json};
use toolmill_store::{Definition, Transaction};
use toolmill_text::excerpt;
use toolmill_workspace::{LoadError, Provider, ProviderKind, did_you_mean, matches_tool};

use crate::arguments::Arguments;
use crate::models::{account_objection, effort_objection};
use crate::profile::BROWSER_TOOLS;
use crate::{Error, Result, Session, catalogue, roles};

const NOT_THE_CALLERS: &str = "The calling agent does not have this itself, so it cannot grant it.";

#[derive(Debug, Serialize)]
pub(super) struct Dropped {
    pub field: String,
    pub value: Value,
    pub reason: String,
}

pub(super) struct Patched {
    pub definition: Definition,
    pub dropped: Vec<Dropped>,
}

pub(crate) use cli::lacking;

impl Session {
    /// `base` with the fields of `agents_save` that `args` has.
    pub(super) fn patch(
        &self,
        store: &Transaction<'_>,
        base: &Definition,
        args: &Arguments,
    ) -> Result<Patched> {
        // A broken tm.yaml would make every provider look unknown.
        self.workspace.settings().usable()?;
        (["toolNames", "skillIds", "cliOptions", "envVars"].into_iter())
            .try_for_each(|field| args.check_size(field))?;
        let mut patcher = Patcher {
            session: self,
            store,
            args,
            base,
            next: base.clone(),
            dropped: Vec::new(),
        };
        patcher.identity()?;
        patcher.model()?;
        patcher.provider_settings()?;
        patcher.equipment()?;
        patcher.drop_what_cli_lacks()?;
        Ok(Patched {
            definition: patcher.next,
            dropped: patcher.dropped,
        })
    }

    /// Whether `pattern` names tools of an MCP server in tm.yaml.
    pub(crate) fn is_of_mcp_server(&self, pattern: &str) -> bool {
        pattern == BROWSER_TOOLS || self.server_of(pattern).is_some()
    }
}

struct Patcher<'a> {
    session: &'a Session,
    store: &'a Transaction<'a>,
    args: &'a Arguments,
    base: &'a Definition,
    next: Definition,
    dropped: Vec<Dropped>,
}

/// Why `name` is none of `known`, unless it is one.
fn unknown<'a>(
    what: &str,
    name: &str,
    known: impl Iterator<Item = &'a str>,
    lister: &str,
) -> Option<String> {
    let known: Vec<_> = known.collect();
    (!known.contains(&name)).then(|| {
        let hint =
            did_you_mean(name, known).unwrap_or_else(|| format!("Use {lister} to see them."));
        format!("There is no such {what}. {hint}")
    })
}

fn unknown_role(id: &str) -> Option<String> {
    let ids = roles::all().iter().map(|role| role.id);
    unknown("role", id, ids.chain([Definition::NO_ROLE]), "list_roles")
}

impl Patcher<'_> {
    fn drop_value(&mut self, field: &str, value: impl Serialize, reason: String) {
        let value = match json!(value) {
            Value::String(text) => excerpt(&text, 200).into(),
            other => other,
        };
        let field = field.to_owned();
        self.dropped.push(Dropped {
            field,
            value,
            reason,
        });
    }

    /// The new value of a text field that is `old` now.
    fn text(&self, field: &str, old: &Option<String>) -> Option<String> {
        match self.args.text(field) {
            Some(text) => (!text.trim().is_empty()).then(|| text.to_owned()),
            None => old.clone(),
        }
    }

    /// As [`Self::text`], for a name to which `object` may have an objection.
    fn choice(
        &mut self,
        field: &str,
        old: Option<String>,
        object: impl Fn(&str) -> Option<String>,
    ) -> Option<String> {
        let Some(given) = self.args.text(field).map(str::trim) else {
            return old;
        };
        if given.is_empty() {
            return None;
        }
        let Some(reason) = object(given) else {
            return Some(given.to_owned());
        };
        self.drop_value(field, given, reason);
        old
    }

    /// Items drop singly, and if all of them do, the list stays as it was.
    fn list(
        &mut self,
        field: &str,
        old: &[String],
        object: impl Fn(&str) -> Option<String>,
    ) -> Vec<String> {
        let Some(given) = self.args.list(field) else {
            return old.to_vec();
        };
        let mut kept = Vec::new();
        for item in &given {
            match object(item) {
                Some(reason) => self.drop_value(field, item, reason),
                None => kept.push(item.clone()),
            }
        }
        if kept.is_empty() && !given.is_empty() {
            return old.to_vec();
        }
        kept
    }

    fn flag(&self, field: &str, old: Option<bool>) -> Result<Option<bool>> {
        let given = self
            .args
            .clearable(field, "true or false", Value::is_boolean)?;
        Ok(given.map_or(old, |flag| flag?.as_bool()))
    }

    fn identity(&mut self) -> Result<()> {
        let base = self.base;
        if let Some(name) = self.args.text("name") {
            self.next.name = checked_name(name)?;
        }
        self.next.description = self.text("description", &base.description);
        self.next.custom_system_prompt =
            self.text("customSystemPrompt", &base.custom_system_prompt);
        let role = self.choice("role", Some(base.role.clone()), unknown_role);
        self.next.role = role.unwrap_or_else(|| Definition::NO_ROLE.to_owned());
        self.next.avatar_role = self.choice("avatarRole", base.avatar_role.clone(), unknown_role);
        self.next.custom_color =
            self.choice("customColor", base.custom_color.clone(), color_objection);
        if let Some(active) = self.args.get("isActive").and_then(Value::as_bool) {
            self.next.is_active = active;
        }
        Ok(())
    }

    fn model(&mut self) -> Result<()> {
        let (provider, preset) = (self.args.word("provider"), self.args.word("modelPresetKey"));
        if provider.is_some() && preset.is_some() {
            return Err(Error::Refused(
                "Pass `modelPresetKey` or `provider`, not both.".to_owned(),
            ));
        }
        if let Some(key) = preset {
            self.session.preset(self.store, key)?;
            (self.next.provider, self.next.model) = (None, None);
        }
        self.next.model_preset_key =
            self.choice("modelPresetKey", self.base.model_preset_key.clone(), |_| {
                None
            });
        let model = self.args.word("model");
        if let Some(name) = provider {
            let known = self.session.workspace.settings().provider_names();
            if let Some(reason) = unknown("provider", name, known, "list_models") {
                self.drop_value("provider", name, reason);
                if let Some(model) = model {
                    self.drop_value(
                        "model",
                        model,
                        "It was meant for a provider that was dropped.".to_owned(),
                    );
                }
                return Ok(());
            }
            (self.next.provider, self.next.model_preset_key) = (Some(name.to_owned()), None);
        }
        if let Some(model) = model {
            self.next.model = Some(model.to_owned());
        }
        Ok(())
    }

    /// The provider that would answer, unless the agent's preset or provider is gone.
    fn provider(&self) -> Result<Option<std::sync::Arc<Provider>>> {
        let settings = self.session.workspace.settings();
        let preset = self.session.preset_of(self.store, &self.next);
        match preset.and_then(|(_, preset)| Ok(settings.provider(&preset.provider)?)) {
            Ok(provider) => Ok(Some(provider)),
            Err(Error::Refused(_) | Error::Load(LoadError::NotFound(_))) => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// The fields whose meaning depends on the provider.
    fn provider_settings(&mut self) -> Result<()> {
        let provider = self.provider()?;
        let judge = |object: &dyn Fn(&Provider) -> Option<String>| match &provider {
            Some(provider) => object(provider),
            None => Some("The agent's provider or preset no longer exists.".to_owned()),
        };
        let bad_effort = |effort: &str| judge(&|it| effort_objection(it, effort));
        let bad_account = |account: &str| judge(&|it| account_objection(it, account));
        let no_cli = judge(&|it| {
            let reason = || {
                format!(
                    "It applies to a CLI provider, and '{}' is not one.",
                    it.name
                )
            };
            (it.kind != ProviderKind::Cli).then(reason)
        });
        let base = self.base;
        self.next.reasoning_effort =
            self.choice("reasoningEffort", base.reasoning_effort.clone(), bad_effort);
        self.next.account_profile_id = self.choice(
            "accountProfileId",
            base.account_profile_id.clone(),
            bad_account,
        );
        self.cli_options(no_cli.clone());
        self.env_vars(no_cli.clone())?;
        if (&self.next.provider, &self.next.model_preset_key)
            == (&base.provider, &base.model_preset_key)
        {
            return Ok(());
        }
        let next = &mut self.next;
        let effort = next.reasoning_effort.as_deref().and_then(bad_effort);
        let account = next.account_profile_id.as_deref().and_then(bad_account);
        let options = no_cli.clone().filter(|_| !next.cli_options.is_empty());
        let variables = no_cli.filter(|_| next.env_vars.is_some());
        let cleared = [
            effort.map(|why| ("reasoningEffort", json!(next.reasoning_effort.take()), why)),
            account.map(|why| {
                (
                    "accountProfileId",
                    json!(next.account_profile_id.take()),
                    why,
                )
            }),
            options.map(|why| {
                (
                    "cliOptions",
                    json!(std::mem::take(&mut next.cli_options)),
                    why,
                )
            }),
            variables.map(|why| {
                (
                    "envVars",
                    json!(
                        next.env_vars
                            .take()
                            .map(|it| Vec::from_iter(it.into_keys()))
                    ),
                    why,
                )
            }),
        ];
        for (field, value, why) in cleared.into_iter().flatten() {
            self.drop_value(
                field,
                value,
                format!("Cleared, as the provider changed. {why}"),
            );
        }
        Ok(())
    }

    fn equipment(&mut self) -> Result<()> {
        let (session, base) = (self.session, self.base);
        self.next.skill_ids = self.list("skillIds", &base.skill_ids, |id| {
            unknown("skill", id, session.workspace.skill_ids(), "list_skills")
        });
        let workbench: Vec<_> = catalogue::prefixed_names().collect();
        let tools = || {
            session
                .tool_names()
                .chain(workbench.iter().map(String::as_str))
        };
        self.next.tool_names = self.list("toolNames", &base.tool_names, |pattern| {
            if !session.is_of_mcp_server(pattern)
                && !tools().any(|name| matches_tool(pattern, name))
            {
                return unknown("tool", pattern, tools(), "list_tools");
            }
            // What the agent has already is not being granted.
            let is_new = !base.tool_names.iter().any(|had| had == pattern);
            if let Some(error) = session.unserved(pattern).filter(|_| is_new) {
                return Some(error.to_string());
            }
            (is_new && !session.caller.may_grant(pattern)).then(|| NOT_THE_CALLERS.to_owned())
        });
        self.next.always_memorize = self.flag("alwaysMemorize", base.always_memorize)?;
        let browser = self.flag("browserAccess", base.browser_access)?;
        if browser == Some(true)
            && base.browser_access != browser
            && !session.caller.may_grant(BROWSER_TOOLS)
        {
            self.drop_value("browserAccess", true, NOT_THE_CALLERS.to_owned());
        } else {
            self.next.browser_access = browser;
        }
        let is_count = |turns: &Value| turns.as_u64().is_some_and(|it| (1..=1000).contains(&it));
        if let Some(turns) =
            self.args
                .clearable("maxTurns", "a whole number from 1 to 1000", is_count)?
        {
            self.next.max_turns = turns.and_then(|it| it.as_f64()).map(|it| it as u32);
        }
        Ok(())
    }
}

pub(super) fn checked_name(name: &str) -> Result<String> {
    let name = name.trim();
    let fault = if name.is_empty() {
        "it is empty, and a name cannot be cleared"
    } else if name.contains(char::is_control) {
        "it has a line break or another control character"
    } else {
        return Ok(name.to_owned());
    };
    Err(Error::Refused(format!(
        "Invalid argument `name`: {fault}. Pass a short name on one line."
    )))
}

pub(crate) fn color_objection(color: &str) -> Option<String> {
    let digits = color.strip_prefix('#').unwrap_or_default();
    let is_color = digits.len() == 6 && digits.chars().all(|c| c.is_ascii_hexdigit());
    (!is_color).then(|| "A colour is written #rrggbb.".to_owned())
}
