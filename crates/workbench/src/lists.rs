//! Listing presets, models, roles and skills.

use toolmill_api::lists::{
    GetRole, ListModels, ListPresets, ListRoles, ListSkills, ModelList, ModelSummary, PresetList,
    PresetSummary, ProviderSummary, Rates, RoleList, RoleReply, RoleSummary, SkillList,
    SkillSummary,
};
use toolmill_api::{Error, Result, non_blank};
use toolmill_runtime::{RequestContext, ResolvedModel, effort_levels, roles};
use toolmill_store::StoredPreset;
use toolmill_text::excerpt;
use toolmill_workspace::{Price, PriceTier};

use crate::handler::Handler;
use crate::paging::{USUAL_LIMIT, is_match, page_of};

/// Each preset, with its model or why it has none.
fn presets(cx: &RequestContext) -> Result<Vec<PresetSummary>> {
    let settings = cx.settings();
    settings.usable()?;
    cx.read(|store| {
        let summary = |key: &str, stored: Option<&StoredPreset>| {
            let model = cx.model_of_preset(store, key);
            PresetSummary {
                key: key.to_owned(),
                settings: model.as_ref().ok().map(ResolvedModel::settings),
                error: model.err().map(|error| error.to_string()),
                name: stored.map_or(key, |preset| &preset.name).to_owned(),
                is_sandbox: stored.is_some(),
                owner: stored.map(|preset| preset.owner.clone()),
                expires_at: stored.map(|preset| preset.expires_at),
            }
        };
        let mut presets = Vec::from_iter(settings.preset_names().map(|key| summary(key, None)));
        for stored in store.presets()? {
            if !settings.preset_names().any(|key| key == stored.key) {
                presets.push(summary(&stored.key, Some(&stored)));
            }
        }
        Ok(presets)
    })
}

impl Handler for ListPresets {
    async fn handle(self, cx: &RequestContext) -> Result<PresetList> {
        let mut presets = presets(cx)?;
        presets.retain(|preset| {
            let settings = preset.settings.as_ref();
            let (provider, model) = settings.map(|own| (&own.provider, &own.model)).unzip();
            let texts = [Some(&preset.key), Some(&preset.name), provider, model];
            is_match(&self.paging, texts)
        });
        let (page, presets) = page_of(presets, &self.paging, USUAL_LIMIT);
        Ok(PresetList { page, presets })
    }
}

fn rates(price: Price) -> Rates {
    let of_tier = |tier: &PriceTier| Rates {
        above: Some(tier.above),
        input: tier.input,
        output: tier.output,
        cache_read: tier.cache_read,
        cache_write: tier.cache_write,
        tiers: Vec::new(),
    };
    Rates {
        above: None,
        input: Some(price.input),
        output: Some(price.output),
        cache_read: price.cache_read,
        cache_write: price.cache_write,
        tiers: price.tiers.iter().map(of_tier).collect(),
    }
}

/// The models of the presets, then the others that have a price.
fn known_models(cx: &RequestContext) -> Result<Vec<ModelSummary>> {
    let settings = cx.settings();
    let mut models: Vec<ModelSummary> = Vec::new();
    let mut add = |provider: Option<&str>, name: &str, preset: Option<String>| -> Result<()> {
        let is_same = |known: &&mut ModelSummary| {
            known.model == name && (provider.is_none() || known.provider.as_deref() == provider)
        };
        match models.iter_mut().find(is_same) {
            Some(known) => known.presets.extend(preset),
            None => models.push(ModelSummary {
                provider: provider.map(str::to_owned),
                model: name.to_owned(),
                price: cx.price(provider, name)?.map(rates),
                presets: Vec::from_iter(preset),
            }),
        }
        Ok(())
    };
    for preset in presets(cx)? {
        if let Some(own) = preset.settings {
            add(Some(&own.provider), &own.model, Some(preset.key))?;
        }
    }
    for key in settings.prices.keys().chain(cx.imported_prices()?.keys()) {
        match key.split_once('/') {
            Some((provider, name)) if settings.provider(provider).is_ok() => {
                add(Some(provider), name, None)?
            }
            _ => add(None, key, None)?,
        }
    }
    Ok(models)
}

impl Handler for ListModels {
    async fn handle(self, cx: &RequestContext) -> Result<ModelList> {
        let settings = cx.settings();
        let wanted = non_blank(&self.provider);
        wanted.map(|name| settings.provider(name)).transpose()?;
        let mut models = known_models(cx)?;
        models.retain(|known| {
            (wanted.is_none() || known.provider.as_deref() == wanted)
                && is_match(&self.paging, [known.provider.as_ref(), Some(&known.model)])
        });
        let (page, models) = page_of(models, &self.paging, USUAL_LIMIT);
        let providers = settings.provider_names().filter_map(|name| {
            let provider = settings.provider(name).ok()?;
            let levels = effort_levels(&provider);
            Some(ProviderSummary {
                name: name.to_owned(),
                kind: provider.kind,
                efforts: levels.iter().map(ToString::to_string).collect(),
                accounts: provider.accounts.keys().cloned().collect(),
            })
        });
        Ok(ModelList {
            page,
            models,
            providers: providers.collect(),
        })
    }
}

impl Handler for ListRoles {
    async fn handle(self, _: &RequestContext) -> Result<RoleList> {
        let found = roles::all().iter().filter(|role| {
            let texts = [&role.id, &role.name, &role.description];
            is_match(&self.paging, texts.map(Some))
        });
        let found = found.map(|role| RoleSummary {
            persona: None,
            ..role.clone()
        });
        let (page, roles) = page_of(found.collect(), &self.paging, USUAL_LIMIT);
        Ok(RoleList { page, roles })
    }
}

impl Handler for GetRole {
    async fn handle(self, _: &RequestContext) -> Result<RoleReply> {
        // A template is part of the program, so its persona is no secret.
        let role = roles::find(&self.role_id).cloned().ok_or_else(|| {
            let id = excerpt(&self.role_id, 100);
            Error::NotFound(format!("There is no role '{id}'. {}", roles::advice(&id)))
        })?;
        Ok(RoleReply { role })
    }
}

impl Handler for ListSkills {
    async fn handle(self, cx: &RequestContext) -> Result<SkillList> {
        let skills = cx.workspace.skill_ids().map(|id| {
            let skill = cx.workspace.skill(id);
            SkillSummary {
                id: id.to_owned(),
                name: id.to_owned(),
                description: skill.as_ref().ok().map(|skill| skill.description.clone()),
                error: skill.err().map(|error| error.to_string()),
            }
        });
        let found = skills
            .filter(|skill| is_match(&self.paging, [Some(&skill.id), skill.description.as_ref()]));
        let (page, skills) = page_of(found.collect(), &self.paging, USUAL_LIMIT);
        Ok(SkillList { page, skills })
    }
}
