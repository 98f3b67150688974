//! A hook's `ctx.fetch`.

use http::Method;
use serde_json::Value;
use toolmill_payload::Payload;
use toolmill_replay::Behavior;
use toolmill_secrets::{REDACTED, has_reference, text_has_reference};
use toolmill_workspace::{Body, Hook, Service, Styles};

use crate::address::Address;
use crate::auth::{authorize, drop_if_refused};
use crate::body::{fields, normalize_empty_values};
use crate::builder::RequestBuilder;
use crate::hooks::Hooks;
use crate::marks::Pair;
use crate::send::Sender;
use crate::{Scope, StageError, service_name};

type BodyKind = fn(Value) -> Body<Value>;

const BODIES: [(&str, BodyKind); 4] = [
    ("json", Body::Json),
    ("form", Body::Form),
    ("multipart", Body::Multipart),
    ("text", Body::Text),
];
const OTHER_OPTIONS: [&str; 4] = ["service", "method", "query", "headers"];

impl Hooks<'_> {
    pub(crate) async fn fetch(
        &self,
        hook: &Hook,
        target: &str,
        options: &Value,
    ) -> Result<Payload, String> {
        let context = self.call.context;
        let is_known =
            |key: &str| OTHER_OPTIONS.contains(&key) || BODIES.iter().any(|(name, _)| *name == key);
        let mut given = options.as_object().into_iter().flatten();
        if let Some((key, _)) = given.find(|(key, _)| !is_known(key)) {
            return Err(format!(
                "ctx.fetch has no option `{key}`. It takes service, method, query, headers, and one of json, form, multipart and text."
            ));
        }
        // A task's event has references for its credentials, and only a tool is given their values.
        if hook.parameters == ["event"]
            && (text_has_reference(target) || has_reference(options))
            && !context.seam.is_replay()
        {
            return Err("ctx.fetch was given a hidden value of the event. Pass it to a tool with ctx.call, or list its field under `reveal` in tm.yaml.".to_owned());
        }
        let is_url = ["http://", "https://"]
            .iter()
            .any(|scheme| target.to_ascii_lowercase().starts_with(scheme));
        let own_service = self.tool.and_then(service_name).filter(|_| !is_url);
        let service = context.service(options["service"].as_str().or(own_service))?;
        let service = service.as_deref();
        let is_faked = context.is_faked(service.map(|service| service.name.as_str()));
        let mut scope = Scope::of_request(context, is_faked);
        scope.look_up(service.iter().flat_map(|service| &service.references))?;
        scope.record_variables(context.tracer, service, None);
        let sender = Sender {
            hooks: self,
            hook: Some(hook),
            service,
            scope: &scope,
        };
        let mut is_second_try = false;
        loop {
            let mut builder = self.builder(target, is_url, options, service, &scope)?;
            if let Some(service) = service {
                builder.add_service(service, &scope)?;
            }
            let token = authorize(&mut builder, service, &scope, context).await;
            let token = token.map_err(StageError::into_message)?;
            let answer = sender
                .send(&builder)
                .await
                .map_err(StageError::into_message)?;
            let was_stale = drop_if_refused(token, answer.response.status).await;
            if is_second_try || !was_stale || !sender.may_repeat(&builder.method) {
                if answer.response.status < 400 {
                    answer.note_write(self.call);
                }
                return Ok(Payload::of(&answer.response));
            }
            is_second_try = true;
        }
    }

    fn builder(
        &self,
        target: &str,
        is_url: bool,
        options: &Value,
        service: Option<&Service>,
        scope: &Scope<'_>,
    ) -> Result<RequestBuilder, String> {
        let pair = |value: &Value| Pair {
            real: value.clone(),
            marked: scope.marks.mark_found(value, self.secrets),
        };
        let text = pair(&target.into()).into_text();
        let address = match service {
            Some(service) if !is_url => Address::of(&service.base_url, scope)?.below_text(&text),
            None if !is_url => {
                return Err(
                    "ctx.fetch needs an http or https URL, or a path and a `service`.".to_owned(),
                );
            }
            _ => Address {
                text,
                host_is_chosen: false,
            },
        };
        let mut bodies = BODIES
            .iter()
            .filter_map(|(name, kind)| Some(pair(options.get(name)?).map(kind)));
        let body = bodies.next();
        if bodies.next().is_some() {
            return Err(
                "ctx.fetch takes one of json, form, multipart and text, not several.".to_owned(),
            );
        }
        let method = match &options["method"] {
            Value::Null if body.is_some() => Method::POST,
            Value::Null => Method::GET,
            given => given
                .as_str()
                .and_then(|name| name.to_ascii_uppercase().parse().ok())
                .ok_or_else(|| format!("{given} is not an HTTP method."))?,
        };
        let mut builder = RequestBuilder::new(method, address);
        let allowed = self.tool.map_or(&[][..], |tool| &tool.allow_hosts);
        if builder.address.host_is_chosen || (service.is_none() && !allowed.is_empty()) {
            builder.confine(allowed, scope)?;
        }
        builder.set_query(pair(&options["query"]))?;
        for (name, value) in fields(options["headers"].clone(), "headers")? {
            // A hook that has a secret may derive a header from it, which a replay cannot repeat.
            if !self.secrets.is_empty() && !value.is_null() {
                builder.record_header(&name, REDACTED.to_owned());
            }
            builder.add_header(&name, pair(&value), scope);
        }
        if let Some(mut body) = body {
            for body in [&mut body.real, &mut body.marked] {
                if let Body::Form(Value::Object(form)) = body
                    && scope.has(Behavior::NormalizeEmptyFormValues)
                {
                    normalize_empty_values(form, &Styles::default());
                }
            }
            builder.set_body(body, &Styles::default())?;
        }
        Ok(builder)
    }
}
