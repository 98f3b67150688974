//! The listings. A viewer may read them, so none holds a prompt or anything that a run said.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use toolmill_store::{RunFilter, Transaction};
use toolmill_workspace::{Price, PriceTier};

use crate::activity::agent_states;
use crate::arguments::Arguments;
use crate::models::{Model, effort_levels};
use crate::profile::Profile;
use crate::reply::merged;
use crate::{Result, Session, roles};

const PAGE: u32 = 200;
const PAGE_OF_RUNS: u32 = 20;

/// The fields that `search` looks in.
const SEARCHED: [&str; 6] = ["key", "id", "name", "description", "provider", "model"];

/// The part of `items` that `search`, `limit` and `offset` ask for.
pub(crate) fn page(name: &str, items: impl IntoIterator<Item = Value>, args: &Arguments) -> Value {
    page_of(PAGE, name, items, args)
}

pub(crate) fn matching(items: impl IntoIterator<Item = Value>, args: &Arguments) -> Vec<Value> {
    let search = args.word("search").map(str::to_lowercase);
    let has = |item: &Value, words: &str| {
        let mut texts = SEARCHED.iter().filter_map(|field| item[field].as_str());
        texts.any(|text| text.to_lowercase().contains(words))
    };
    let found = (items.into_iter()).filter(|item| search.as_ref().is_none_or(|it| has(item, it)));
    found.collect()
}

fn page_of(
    usual_limit: u32,
    name: &str,
    items: impl IntoIterator<Item = Value>,
    args: &Arguments,
) -> Value {
    let found = matching(items, args);
    let (total, offset) = (found.len(), args.count("offset").unwrap_or(0) as usize);
    let limit = args.count("limit").unwrap_or(usual_limit) as usize;
    let shown: Vec<_> = found.into_iter().skip(offset).take(limit).collect();
    let next = Some(offset + shown.len()).filter(|next| *next < total);
    json!({"count": shown.len(), "total": total, "nextOffset": next, name: shown})
}

struct KnownModel {
    /// `None` for a price that holds at any provider.
    provider: Option<String>,
    name: String,
    price: Option<Price>,
    presets: Vec<String>,
}

impl KnownModel {
    fn is(&self, provider: Option<&str>, name: &str) -> bool {
        self.name == name && (provider.is_none() || self.provider.as_deref() == provider)
    }

    fn row(self) -> Value {
        let price = self.price.map(|price| {
            let mut shown = json!({
                "input": price.input,
                "output": price.output,
                "cacheRead": price.cache_read,
                "cacheWrite": price.cache_write,
            });
            if !price.tiers.is_empty() {
                shown["tiers"] = price.tiers.iter().map(tier_row).collect();
            }
            shown
        });
        json!({"provider": self.provider, "model": self.name, "price": price, "presets": self.presets})
    }
}

impl Session {
    pub(crate) fn list_agents(&self, args: &Arguments) -> Result<Value> {
        let with_disposable = args.flag("includeSandbox");
        self.settle()?;
        let agents = self.read(|store| {
            let mut rows = BTreeMap::new();
            for key in self.code_agent_keys() {
                let row = match self.code_profile(key) {
                    Ok(agent) => self.agent_row(store, &agent),
                    Err(error) => broken_agent_row(key, &error.to_string()),
                };
                rows.insert(key.to_owned(), row);
            }
            for agent in store.agents()?.into_iter().map(Profile::from) {
                if with_disposable || !agent.is_disposable() {
                    rows.insert(agent.key.clone(), self.agent_row(store, &agent));
                } else if let Some(hidden) = rows.get_mut(&agent.key) {
                    hidden["shadowed"] = true.into();
                }
            }
            let states = agent_states(store)?;
            for (key, row) in &mut rows {
                row["state"] = json!(states.get(key).unwrap_or(&"idle"));
            }
            Ok(rows.into_values())
        })?;
        Ok(page_of(u32::MAX, "agents", agents, args))
    }

    fn agent_row(&self, store: &Transaction<'_>, agent: &Profile) -> Value {
        let definition = &agent.definition;
        json!({
            "key": agent.key,
            "name": definition.name,
            "description": definition.description,
            "source": agent.source(),
            "kind": agent.stored().map(|it| it.kind),
            "model": self.model_of(store, definition).ok().map(|model| model.name),
            "role": definition.role,
            "customColor": definition.custom_color,
            "avatarRole": definition.avatar_role,
            "allowedTools": agent.tool_patterns(),
            "isActive": definition.is_active,
            "isSandbox": agent.is_disposable(),
            "shadows": agent.stored().is_some() && self.has_code_agent(&agent.key),
        })
    }

    /// Each preset's key, its model or why it has none, and what only a sandbox preset has.
    fn presets(&self) -> Result<Vec<(String, Result<Model>, Value)>> {
        let settings = self.workspace.settings();
        settings.usable()?;
        self.read(|store| {
            let in_file = settings.preset_names().map(|key| (key.to_owned(), json!({"name": key, "isSandbox": false})));
            let visible = (store.presets()?.into_iter()).filter(|it| !settings.preset_names().any(|key| key == it.key));
            let stored = visible.map(|it| {
                let more = json!({"name": it.name, "isSandbox": true, "owner": it.owner, "expiresAt": it.expires_at});
                (it.key, more)
            });
            let resolved = in_file.chain(stored).map(|(key, more)| {
                let model = self.model_of_preset(store, &key);
                (key, model, more)
            });
            Ok(resolved.collect())
        })
    }

    pub(crate) fn list_presets(&self, args: &Arguments) -> Result<Value> {
        let rows = self
            .presets()?
            .into_iter()
            .map(|(key, model, more)| match model {
                Ok(model) => merged([model.describe(), more]),
                Err(error) => merged([json!({"key": key, "error": error.to_string()}), more]),
            });
        Ok(page("presets", rows, args))
    }

    /// Those of the presets, then the others that have a price.
    fn known_models(&self) -> Result<Vec<KnownModel>> {
        let settings = self.workspace.settings();
        let mut models: Vec<KnownModel> = Vec::new();
        for (key, model, _) in self.presets()? {
            let Ok(model) = model else { continue };
            let provider = Some(model.provider.name.as_str());
            match models.iter_mut().find(|it| it.is(provider, &model.name)) {
                Some(known) => known.presets.push(key),
                None => models.push(KnownModel {
                    provider: provider.map(str::to_owned),
                    price: self.price(provider, &model.name)?,
                    name: model.name,
                    presets: vec![key],
                }),
            }
        }
        for key in settings
            .prices()
            .keys()
            .chain(self.imported_prices()?.keys())
        {
            let (provider, name) = match key.split_once('/') {
                Some((provider, name)) if settings.provider(provider).is_ok() => {
                    (Some(provider), name)
                }
                _ => (None, key.as_str()),
            };
            if !models.iter().any(|it| it.is(provider, name)) {
                models.push(KnownModel {
                    provider: provider.map(str::to_owned),
                    name: name.to_owned(),
                    price: self.price(provider, name)?,
                    presets: Vec::new(),
                });
            }
        }
        Ok(models)
    }

    pub(crate) fn list_models(&self, args: &Arguments) -> Result<Value> {
        let settings = self.workspace.settings();
        let wanted = args.word("provider");
        wanted.map(|name| settings.provider(name)).transpose()?;
        let rows = (self.known_models()?.into_iter())
            .filter(|model| wanted.is_none() || model.provider.as_deref() == wanted)
            .map(KnownModel::row);
        let providers = settings.provider_names().filter_map(|name| {
            let provider = settings.provider(name).ok()?;
            Some(json!({
                "name": name,
                "kind": provider.kind,
                "efforts": effort_levels(&provider),
                "accounts": provider.accounts.keys().collect::<Vec<_>>(),
            }))
        });
        let providers = json!({"providers": providers.collect::<Value>()});
        Ok(merged([page("models", rows, args), providers]))
    }

    pub(crate) fn list_roles(&self, args: &Arguments) -> Value {
        page("roles", roles::all().iter().map(role_row), args)
    }

    /// A template is part of the program, so its persona is no secret.
    pub(crate) fn role(&self, id: &str) -> Result<Value> {
        let role = roles::find(id).ok_or_else(|| {
            let id = toolmill_text::excerpt(id, 100);
            crate::Error::NotFound(format!("There is no role '{id}'. {}", roles::advice(&id)))
        })?;
        let persona = json!({"persona": roles::persona(id)?});
        Ok(json!({"role": merged([role_row(role), persona])}))
    }

    pub(crate) fn list_skills(&self, args: &Arguments) -> Value {
        let rows = self
            .workspace
            .skill_ids()
            .map(|id| match self.workspace.skill(id) {
                Ok(skill) => json!({"id": id, "name": id, "description": skill.description}),
                Err(error) => json!({"id": id, "name": id, "error": error.to_string()}),
            });
        page("skills", rows, args)
    }

    pub(crate) fn list_runs(&self, args: &Arguments) -> Result<Value> {
        let (kind, name) = match (args.word("agentKey"), args.word("tool")) {
            (Some(_), Some(_)) => {
                return Err(crate::Error::Refused(
                    "Pass `agentKey` or `tool`, not both.".to_owned(),
                ));
            }
            (Some(key), None) => (Some("agent"), Some(key)),
            (None, tool) => (tool.map(|_| "tool"), tool),
        };
        let user = args.id("userId");
        let (limit, offset) = (
            args.count("limit").unwrap_or(PAGE_OF_RUNS),
            args.count("offset").unwrap_or(0),
        );
        let filter = RunFilter {
            kind,
            name,
            status: args.word("status"),
            user: self.bound_user().or(user.as_deref().map(Some)),
            started_by: self.caller.sees_only_runs_of(),
            // One more tells whether there is another page.
            limit: limit + 1,
            offset,
        };
        let mut runs = self.read(|store| Ok(store.runs(&filter)?))?;
        let next = (runs.len() > limit as usize).then(|| offset.saturating_add(limit));
        runs.truncate(limit as usize);
        Ok(json!({"count": runs.len(), "nextOffset": next, "runs": runs}))
    }
}

fn tier_row(tier: &PriceTier) -> Value {
    json!({
        "above": tier.above,
        "input": tier.input,
        "output": tier.output,
        "cacheRead": tier.cache_read,
        "cacheWrite": tier.cache_write,
    })
}

fn role_row(role: &roles::Template) -> Value {
    json!({"id": role.id, "name": role.name, "description": role.description, "kind": role.kind})
}

fn broken_agent_row(key: &str, error: &str) -> Value {
    json!({
        "key": key,
        "name": key,
        "description": null,
        "source": "code",
        "kind": null,
        "model": null,
        "role": null,
        "customColor": null,
        "avatarRole": null,
        "allowedTools": [],
        "isActive": false,
        "isSandbox": false,
        "error": error,
    })
}
