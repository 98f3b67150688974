//! The one validation behind every way of making or changing an agent.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use toolmill_api::agents::{AgentPatch, Dropped};
use toolmill_api::{Error, OrText, Result, non_blank};
use toolmill_runtime::{
    BROWSER_TOOLS, RequestContext, account_objection, effort_objection, preset_of, roles, unserved,
};
use toolmill_store::{Definition, Transaction};
use toolmill_text::excerpt;
use toolmill_workspace::{LoadError, Provider, ProviderKind, did_you_mean, matches_tool};

use super::cli::{NUL, lacking, variable_objection};

const NOT_THE_CALLERS: &str = "The calling agent does not have this itself, so it cannot grant it.";

/// A definition after a patch, with the values that could not be applied.
pub(crate) struct Patched {
    pub definition: Definition,
    pub dropped: Vec<Dropped>,
}

/// Applies to `base` the fields that `args` has.
pub(super) fn patch(
    cx: &RequestContext,
    store: &Transaction<'_>,
    base: &Definition,
    args: &AgentPatch,
) -> Result<Patched> {
    // A broken tm.yaml would make every provider look unknown.
    cx.settings().usable()?;
    for (field, list) in [
        ("toolNames", &args.tool_names),
        ("skillIds", &args.skill_ids),
        ("cliOptions", &args.cli_options),
    ] {
        let items = list.as_ref().map_or(0, |list| list.items().len());
        check_size(field, list, items)?;
    }
    if let Some(OrText::Value(variables)) = &args.env_vars {
        check_size("envVars", variables, variables.len())?;
    }
    let mut patcher = Patcher {
        cx,
        store,
        args,
        base,
        next: base.clone(),
        dropped: Vec::new(),
    };
    patcher.identity()?;
    patcher.model()?;
    patcher.provider_settings()?;
    patcher.tools_and_skills()?;
    patcher.drop_what_cli_lacks()?;
    Ok(Patched {
        definition: patcher.next,
        dropped: patcher.dropped,
    })
}

/// Whether `pattern` names tools of an MCP server in tm.yaml.
pub(super) fn is_of_mcp_server(cx: &RequestContext, pattern: &str) -> bool {
    pattern == BROWSER_TOOLS || cx.server_of(pattern).is_some()
}

/// Refuses a long list, since each item is checked while the store is locked.
fn check_size(field: &str, value: &impl Serialize, items: usize) -> Result<()> {
    const MOST_ITEMS: usize = 1000;
    const MOST_BYTES: usize = 128 << 10;
    if items <= MOST_ITEMS && json!(value).to_string().len() <= MOST_BYTES {
        return Ok(());
    }
    Err(Error::Refused(format!(
        "Invalid argument `{field}`: it has more than {MOST_ITEMS} items or 128 KiB. Pass fewer; a glob names many tools."
    )))
}

/// The new value of a field that is not text, and that "" clears. Other text is read as JSON that
/// `fits`, since a model that is offered a string may send "true".
fn clearable<T: Clone + DeserializeOwned>(
    field: &str,
    given: &Option<OrText<T>>,
    old: Option<T>,
    expected: &str,
    fits: fn(&T) -> bool,
) -> Result<Option<T>> {
    match given {
        None => Ok(old),
        Some(OrText::Value(value)) => Ok(Some(value.clone())),
        Some(OrText::Text(text)) if text.is_empty() => Ok(None),
        Some(OrText::Text(text)) => match serde_json::from_str(text) {
            Ok(value) if fits(&value) => Ok(Some(value)),
            _ => Err(Error::Refused(format!(
                "Invalid argument `{field}`: pass {expected}, or \"\" to clear it."
            ))),
        },
    }
}

/// A patch in progress. `next` starts as `base`, and each step sets some of its fields.
struct Patcher<'a> {
    cx: &'a RequestContext,
    store: &'a Transaction<'a>,
    args: &'a AgentPatch,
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
    let ids = roles::all().iter().map(|role| role.id.as_str());
    unknown("role", id, ids.chain([Definition::NO_ROLE]), "list_roles")
}

impl Patcher<'_> {
    fn drop_value(&mut self, field: &str, value: impl Serialize, reason: &str) {
        let value = match json!(value) {
            Value::String(text) => excerpt(&text, 200).into(),
            other => other,
        };
        self.dropped.push(Dropped::new(field, value, reason));
    }

    /// The new value of a field that holds a name. It has none if no name or a bad one was given.
    fn choice(
        &mut self,
        field: &str,
        given: &Option<String>,
        objection: impl Fn(&str) -> Option<String>,
    ) -> Option<Option<String>> {
        let name = non_blank(given);
        if let Some(reason) = name.and_then(objection) {
            self.drop_value(field, name, &reason);
            return None;
        }
        given.is_some().then(|| name.map(str::to_owned))
    }

    /// The new value of a list. Bad items are dropped singly, and if all are, it has no new value.
    fn list(
        &mut self,
        field: &str,
        given: &Option<OrText<Vec<String>>>,
        objection: impl Fn(&str) -> Option<String>,
    ) -> Option<Vec<String>> {
        let given = given.as_ref()?.items();
        let mut kept = Vec::new();
        for item in &given {
            match objection(item) {
                Some(reason) => self.drop_value(field, item, &reason),
                None => kept.push(item.clone()),
            }
        }
        (given.is_empty() || !kept.is_empty()).then_some(kept)
    }

    fn identity(&mut self) -> Result<()> {
        let args = self.args;
        let unless_blank = |text: &String| (!text.trim().is_empty()).then(|| text.clone());
        if let Some(name) = &args.name {
            self.next.name = checked_name(name)?;
        }
        if let Some(text) = &args.description {
            self.next.description = unless_blank(text);
        }
        if let Some(text) = &args.custom_system_prompt {
            self.next.custom_system_prompt = unless_blank(text);
        }
        if let Some(role) = self.choice("role", &args.role, unknown_role) {
            self.next.role = role.unwrap_or_else(|| Definition::NO_ROLE.to_owned());
        }
        if let Some(role) = self.choice("avatarRole", &args.avatar_role, unknown_role) {
            self.next.avatar_role = role;
        }
        if let Some(color) = self.choice("customColor", &args.custom_color, color_objection) {
            self.next.custom_color = color;
        }
        Ok(())
    }

    fn model(&mut self) -> Result<()> {
        let provider = non_blank(&self.args.provider);
        let preset = non_blank(&self.args.model_preset_key);
        if provider.is_some() && preset.is_some() {
            return Err(Error::Refused(
                "Pass `modelPresetKey` or `provider`, not both.".to_owned(),
            ));
        }
        if let Some(key) = preset {
            self.cx.preset(self.store, key)?;
            (self.next.provider, self.next.model) = (None, None);
        }
        if self.args.model_preset_key.is_some() {
            self.next.model_preset_key = preset.map(str::to_owned);
        }
        let model = non_blank(&self.args.model);
        if let Some(name) = provider {
            let known = self.cx.settings().provider_names();
            if let Some(reason) = unknown("provider", name, known, "list_models") {
                self.drop_value("provider", name, &reason);
                if let Some(model) = model {
                    let reason = "It was meant for a provider that was dropped.";
                    self.drop_value("model", model, reason);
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
    fn provider(&self) -> Result<Option<Arc<Provider>>> {
        let settings = self.cx.settings();
        let preset = preset_of(settings, self.store, &self.next);
        match preset.and_then(|(_, preset)| Ok(settings.provider(&preset.provider)?)) {
            Ok(provider) => Ok(Some(provider)),
            Err(Error::Refused(_) | Error::Load(LoadError::NotFound(_))) => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Sets the fields whose meaning depends on the provider.
    fn provider_settings(&mut self) -> Result<()> {
        let provider = self.provider()?;
        let objection = |of: fn(&Provider, &str) -> Option<String>, value: &str| match &provider {
            Some(provider) => of(provider, value),
            None => Some("The agent's provider or preset no longer exists.".to_owned()),
        };
        let bad_effort = |effort: &str| objection(effort_objection, effort);
        let bad_account = |account: &str| objection(account_objection, account);
        let no_cli = objection(|provider, _| cli_objection(provider), "");
        let (args, base) = (self.args, self.base);
        if let Some(effort) = self.choice("reasoningEffort", &args.reasoning_effort, bad_effort) {
            self.next.reasoning_effort = effort;
        }
        if let Some(id) = self.choice("accountProfileId", &args.account_profile_id, bad_account) {
            self.next.account_profile_id = id;
        }
        self.cli_options(no_cli.as_deref());
        self.env_vars(no_cli.as_deref())?;
        if self.next.provider == base.provider
            && self.next.model_preset_key == base.model_preset_key
        {
            return Ok(());
        }
        let cleared = |why: &str| format!("Cleared, as the provider changed. {why}");
        if let Some(why) = self.next.reasoning_effort.as_deref().and_then(bad_effort) {
            let effort = self.next.reasoning_effort.take();
            self.drop_value("reasoningEffort", effort, &cleared(&why));
        }
        if let Some(why) = self
            .next
            .account_profile_id
            .as_deref()
            .and_then(bad_account)
        {
            let account = self.next.account_profile_id.take();
            self.drop_value("accountProfileId", account, &cleared(&why));
        }
        if let Some(why) = no_cli {
            let options = std::mem::take(&mut self.next.cli_options);
            if !options.is_empty() {
                self.drop_value("cliOptions", options, &cleared(&why));
            }
            if let Some(variables) = self.next.env_vars.take() {
                self.drop_value("envVars", Vec::from_iter(variables.keys()), &cleared(&why));
            }
        }
        Ok(())
    }

    fn cli_options(&mut self, no_cli: Option<&str>) {
        let given = &self.args.cli_options;
        let options = match given {
            None => return,
            Some(OrText::Value(items)) => Some(items.clone()),
            Some(OrText::Text(text)) => shlex::split(text),
        };
        let reason = match (options, no_cli) {
            (None, _) => "A quote in it is never closed.",
            (Some(options), Some(reason)) if !options.is_empty() => reason,
            (Some(options), _) if options.iter().any(|option| option.contains('\0')) => NUL,
            (Some(options), _) => return self.next.cli_options = options,
        };
        self.drop_value("cliOptions", given, reason);
    }

    fn env_vars(&mut self, no_cli: Option<&str>) -> Result<()> {
        let given = &self.args.env_vars;
        if given.is_none() {
            return Ok(());
        }
        let given = clearable("envVars", given, None, "an object of strings", |_| false)?;
        let given = given.unwrap_or_default();
        if given.is_empty() {
            self.next.env_vars = None;
        } else if let Some(reason) = no_cli {
            self.drop_value("envVars", Vec::from_iter(given.keys()), reason);
        } else {
            let mut kept = BTreeMap::new();
            for (name, value) in given {
                match variable_objection(&name, &value) {
                    Some(reason) => self.drop_value("envVars", name, reason),
                    None => kept.extend([(name, value)]),
                }
            }
            if !kept.is_empty() {
                self.next.env_vars = Some(kept);
            }
        }
        Ok(())
    }

    fn drop_what_cli_lacks(&mut self) -> Result<()> {
        let Some(provider) = self.provider()? else {
            return Ok(());
        };
        let mut next = json!(self.next);
        let blank = json!(Definition::default());
        for (field, reason) in lacking(&provider, &self.next) {
            let value = std::mem::replace(&mut next[field], blank[field].clone());
            self.drop_value(field, value, &reason);
        }
        self.next =
            serde_json::from_value(next).map_err(|error| Error::Failed(error.to_string()))?;
        Ok(())
    }

    fn tools_and_skills(&mut self) -> Result<()> {
        let Self { cx, args, base, .. } = *self;
        let bad_skill = |id: &str| unknown("skill", id, cx.workspace.skill_ids(), "list_skills");
        if let Some(ids) = self.list("skillIds", &args.skill_ids, bad_skill) {
            self.next.skill_ids = ids;
        }
        let bad_tool = |pattern: &str| tool_objection(cx, base, pattern);
        if let Some(patterns) = self.list("toolNames", &args.tool_names, bad_tool) {
            self.next.tool_names = patterns;
        }
        let flag =
            |field, given, old| clearable::<bool>(field, given, old, "true or false", |_| true);
        self.next.always_memorize = flag(
            "alwaysMemorize",
            &args.always_memorize,
            base.always_memorize,
        )?;
        let browser = flag("browserAccess", &args.browser_access, base.browser_access)?;
        let is_granted = browser == Some(true) && base.browser_access != browser;
        if is_granted && !cx.caller.may_grant(BROWSER_TOOLS) {
            self.drop_value("browserAccess", true, NOT_THE_CALLERS);
        } else {
            self.next.browser_access = browser;
        }
        let fits = |turns: &u32| (1..=1000).contains(turns);
        let expected = "a whole number from 1 to 1000";
        self.next.max_turns =
            clearable("maxTurns", &args.max_turns, base.max_turns, expected, fits)?;
        Ok(())
    }
}

/// Why the tools that `pattern` names cannot be given to the agent `base`, if they cannot.
fn tool_objection(cx: &RequestContext, base: &Definition, pattern: &str) -> Option<String> {
    let tools = || cx.tool_names().chain(cx.runtime.operations.names());
    if !is_of_mcp_server(cx, pattern) && !tools().any(|name| matches_tool(pattern, name)) {
        return unknown("tool", pattern, tools(), "list_tools");
    }
    // What the agent has already is not being granted.
    if base.tool_names.iter().any(|had| had == pattern) {
        return None;
    }
    if let Some(error) = unserved(cx, pattern) {
        return Some(error.to_string());
    }
    (!cx.caller.may_grant(pattern)).then(|| NOT_THE_CALLERS.to_owned())
}

fn cli_objection(Provider { name, kind, .. }: &Provider) -> Option<String> {
    let reason = || format!("It applies to a CLI provider, and '{name}' is not one.");
    (*kind != ProviderKind::Cli).then(reason)
}

/// The trimmed name of an agent or a preset, if it can be one.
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

/// Why `color` is not a colour, unless it is one.
pub(crate) fn color_objection(color: &str) -> Option<String> {
    let digits = color.strip_prefix('#').unwrap_or_default();
    let is_color = digits.len() == 6 && digits.chars().all(|c| c.is_ascii_hexdigit());
    (!is_color).then(|| "A colour is written #rrggbb.".to_owned())
}
