//! Which requests go to a fake, and what it is given.

use serde_json::Value;
use toolmill_replay::{FakedRequest, RunningFake};
use toolmill_trace::{ShownRequest, StepKind};
use toolmill_workspace::Service;
use url::Url;

use crate::address::Address;
use crate::{Context, Scope};

/// The request as its fake gets it, if one answers. `key` is what a recording would match it on.
/// A fake sees no configured secret, so it answers alike with and without them.
pub(crate) fn faked_request<'a>(
    context: Context<'a>,
    service: Option<&Service>,
    (url, shown): (&Url, &ShownRequest),
    key: &Value,
) -> Option<FakedRequest<'a>> {
    if context.seam.fakes()?.is_empty() {
        return None;
    }
    let own = service.and_then(|it| context.seam.fake(StepKind::Http, &it.name));
    let mut fakes = context.seam.fakes()?.answering(StepKind::Http);
    let (fake, below_base) = match own {
        Some(fake) => (fake, None),
        // Another service's own paths are its own, even if the two share a base URL.
        None if service.is_some_and(|it| path_below(context, &it.name, url).is_some()) => {
            return None;
        }
        None => fakes.find_map(|it| Some((it, Some(path_below(context, &it.fake.name, url)?))))?,
    };
    let mut request = key.clone();
    if let Some(path) = below_base {
        request["path"] = path.into();
    }
    Some(as_fake_gets_it(context, fake, request, shown))
}

/// The `request` of a step, with its headers.
pub(crate) fn as_fake_gets_it<'a>(
    context: Context<'_>,
    fake: &'a RunningFake,
    mut request: Value,
    shown: &ShownRequest,
) -> FakedRequest<'a> {
    context.redactor().restore(&mut request["path"]);
    let headers = shown.headers.iter();
    request["headers"] = headers
        .map(|(name, value)| (name.to_lowercase(), value.clone()))
        .collect();
    FakedRequest { fake, request }
}

/// Why a write to `url` may be meant for a faked service, whose address is not known.
pub(crate) fn may_be_of_fake(context: Context<'_>, url: &Url) -> Option<String> {
    let settings = context.workspace.settings();
    if settings
        .service_names()
        .any(|name| path_below(context, name, url).is_some())
    {
        return None;
    }
    context.seam.fakes()?.answering(StepKind::Http).find_map(|running| {
        let name = &running.fake.name;
        let service = settings.service(name).ok()?;
        let mut scope = Scope::of_user(context);
        let unset = scope.look_up(service.base_url.references()).err()?;
        Some(format!(
            "A write to a whole URL was not sent. It may be meant for the service `{name}`, which has a fake, and whose `base_url` is not known. {unset}"
        ))
    })
}

/// The path of `url` below the base URL of `service`, if it lies there. A whole URL, such as a
/// link in a response, must not get past the fake.
fn path_below(context: Context<'_>, service: &str, url: &Url) -> Option<String> {
    let service = context.service(Some(service)).ok()??;
    let mut scope = Scope::of_request(context, true);
    scope.look_up(service.base_url.references()).ok()?;
    scope.record_variables(context.tracer, Some(&service), None);
    let base = Address::of(&service.base_url, &scope).ok()?;
    let base = base.parse(&scope).ok()?;
    let rest = url.path().strip_prefix(base.path().trim_end_matches('/'))?;
    let is_below = url.origin() == base.origin() && (rest.is_empty() || rest.starts_with('/'));
    is_below.then(|| format!("/{}", rest.trim_start_matches('/')))
}
