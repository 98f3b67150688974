//! Which provider or service a program's request is for.

use http::HeaderMap;
use toolmill_api::{Error, Result};
use toolmill_gateway::Target;
use toolmill_provider::Format;
use toolmill_text::excerpt;
use toolmill_tool::{Destination, STAND_IN_KEY};
use toolmill_workspace::{Preset, Program, built_in_base_url};
use url::Url;

use super::environment::BASE_URLS;
use crate::context::RunContext;
use crate::presets::{ResolvedModel, format_of};

/// The first segment of the gateway URL of a service.
pub(super) const SERVICES: &str = "services";

pub(super) enum Route {
    Provider(ProviderRoute),
    Http(Destination),
}

/// A request to a model's provider.
pub(super) struct ProviderRoute {
    /// The provider, with the model that a preset puts in the place of the program's. Otherwise that is empty.
    pub model: ResolvedModel,
    /// The format whose way of sending a key the program used.
    pub format: Format,
    /// The path and the query below the provider's base URL.
    pub path: String,
}

pub(super) struct Router<'a> {
    run: &'a RunContext,
    pub program: &'a Program,
    preset: Option<ResolvedModel>,
    /// Whether the program would have had this process's variables, such as OPENAI_BASE_URL.
    pub inherits_all: bool,
}

/// The first segment of `path`, and the rest with its slash.
fn first_segment(path: &str) -> (&str, &str) {
    let path = path.trim_start_matches('/');
    path.split_at(path.find(['/', '?']).unwrap_or(path.len()))
}

/// `path` without the version that a provider's base URL has. SDKs differ in whether they add one.
fn without_version(mut path: &str) -> &str {
    while let ("v1" | "v1beta" | "v1alpha", rest) = first_segment(path) {
        path = rest;
    }
    path
}

fn has_stand_in(url: &Url, headers: &HeaderMap) -> bool {
    let mut texts = headers
        .values()
        .flat_map(|it| it.to_str())
        .chain(url.query());
    texts.any(|text| text.contains(STAND_IN_KEY))
}

impl<'a> Router<'a> {
    /// `preset` replaces the provider and the model of every model call.
    pub fn new(run: &'a RunContext, program: &'a Program, preset: Option<&str>) -> Result<Self> {
        let cx = &run.cx;
        // The gateway would not know the address or the key of an entry that is broken.
        let settings = cx.settings();
        settings
            .provider_names()
            .try_for_each(|name| settings.provider(name).map(drop))?;
        settings
            .service_names()
            .try_for_each(|name| settings.service(name).map(drop))?;
        let model = preset.map(|key| cx.lookup(|store| cx.model_of_preset(store, key)));
        let model = model.transpose()?;
        if let Some((key, model)) = preset.zip(model.as_ref()) {
            let own = &model.preset;
            let has_settings = own.temperature.or(own.top_p).is_some()
                || own.max_output_tokens.is_some()
                || own.reasoning_effort.is_some();
            if has_settings || format_of(&model.provider).is_none() {
                return Err(Error::Refused(format!(
                    "The preset '{key}' cannot stand in for a program's model. Use one that has only a `model` and a `provider` with an API."
                )));
            }
        }
        Ok(Self {
            run,
            program,
            preset: model,
            inherits_all: false,
        })
    }

    /// The error says why the request can go nowhere.
    pub fn route(&self, target: Target, headers: &HeaderMap) -> Result<Route, String> {
        let path = match target {
            Target::Gateway(path) => path,
            Target::Proxied(url) => return self.route_proxied(url, headers),
        };
        // A proxied URL has been resolved already.
        let is_dots = |it: &str| it.to_lowercase().replace("%2e", ".") == "..";
        if path
            .split('?')
            .take(1)
            .flat_map(|it| it.split(['/', '\\']))
            .any(is_dots)
        {
            return Err(format!(
                "The program asked the gateway for {}, which would lead out of the URL that it was given.",
                excerpt(&path, 200)
            ));
        }
        let (first, rest) = first_segment(&path);
        if BASE_URLS.iter().any(|(provider, ..)| *provider == first) {
            return self.to_provider(first, without_version(rest));
        }
        let (name, below) = first_segment(rest);
        if first != SERVICES || !self.is_listed(name) {
            return Err(format!(
                "The program asked the gateway for {}, which is below no URL that it was given. Have it append its paths to the whole URL.",
                excerpt(&path, 200)
            ));
        }
        Ok(Route::Http(Destination::Service {
            name: name.to_owned(),
            path: below.to_owned(),
            adds_credentials: true,
            is_proxied: false,
        }))
    }

    fn is_listed(&self, service: &str) -> bool {
        self.program.services.values().any(|name| name == service)
    }

    fn route_proxied(&self, url: Url, headers: &HeaderMap) -> Result<Route, String> {
        let (settings, context) = (self.run.cx.settings(), self.run.context());
        let services = settings.service_names().filter_map(|name| {
            let path = context.path_below(&settings.service(name).ok()?.base_url, &url)?;
            Some((path, name, true))
        });
        let providers = settings.provider_names().filter_map(|name| {
            let provider = settings
                .provider(name)
                .ok()
                .filter(|it| format_of(it).is_some())?;
            Some((
                context.path_below(provider.base_url.as_ref()?, &url)?,
                name,
                false,
            ))
        });
        // The longest base URL wins. Among equals, a fake must not be passed by.
        let is_faked = |name| {
            self.run
                .seam()
                .fake(toolmill_trace::StepKind::Http, name)
                .is_some()
        };
        let rank = |(path, name, _): &(String, _, _)| {
            (path.len(), !is_faked(*name), !self.is_listed(name))
        };
        let is_at_home = |name: &&str| {
            let home = built_in_base_url(name).and_then(|it| Url::parse(it).ok());
            home.is_some_and(|home| home.origin() == url.origin())
        };
        match services.chain(providers).min_by_key(rank) {
            Some((path, name, true)) => Ok(Route::Http(Destination::Service {
                name: name.to_owned(),
                path,
                adds_credentials: self.is_listed(name) || has_stand_in(&url, headers),
                is_proxied: true,
            })),
            Some((path, name, false)) => self.to_provider(name, &path),
            None => match BASE_URLS.iter().map(|(name, ..)| *name).find(is_at_home) {
                Some(name) => {
                    self.to_provider(name, without_version(&url[url::Position::BeforePath..]))
                }
                None => Ok(Route::Http(Destination::Url(url))),
            },
        }
    }

    /// The route of a request that the program meant for the provider `meant`.
    fn to_provider(&self, meant: &str, path: &str) -> Result<Route, String> {
        let settings = self.run.cx.settings();
        let find = |name: &str| settings.provider(name).map_err(|error| error.to_string());
        let model = match &self.preset {
            Some(model) => model.clone(),
            None => ResolvedModel {
                is_default: false,
                name: String::new(),
                provider: find(self.program.provider.as_deref().unwrap_or(meant))?,
                preset_key: None,
                preset: Preset::default(),
                account: None,
            },
        };
        let no_api = || {
            format!(
                "The provider '{}' is no API that a program's calls could go to. Name one that has a `base_url`.",
                model.provider.name
            )
        };
        format_of(&model.provider).ok_or_else(no_api)?;
        let format = format_of(&*find(meant)?).ok_or_else(no_api)?;
        self.refuse_other_address(&model)?;
        Ok(Route::Provider(ProviderRoute {
            model,
            format,
            path: path.to_owned(),
        }))
    }

    /// Fails if the shell sends the program's calls elsewhere than tm would. Its key is meant for that place.
    fn refuse_other_address(&self, model: &ResolvedModel) -> Result<(), String> {
        let name = &model.provider.name;
        let home = built_in_base_url(name).filter(|home| {
            let own = model.provider.base_url.as_ref();
            self.inherits_all
                && self.program.provider.is_none()
                && own.is_some_and(|it| it.source() == *home)
        });
        let Some(home) = home else { return Ok(()) };
        let variables = BASE_URLS
            .iter()
            .filter(|it| it.0 == name)
            .flat_map(|it| it.2);
        let origin = |text: &str| Url::parse(text).ok().map(|url| url.origin());
        for variable in variables {
            if std::env::var(variable).is_ok_and(|it| !it.is_empty() && origin(&it) != origin(home))
            {
                return Err(format!(
                    "{variable} is set, and tm would send the program's calls to {home}. To send them there, unset it. Otherwise set `providers.{name}.base_url` in tm.yaml."
                ));
            }
        }
        Ok(())
    }
}
