//! Requests to an OAuth2 token endpoint.

use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE};
use http::{HeaderValue, Method, StatusCode};
use serde_json::{Value, json};
use toolmill_secrets::{REDACTED, Redactor};
use toolmill_text::{excerpt, plain_text};
use toolmill_transport::{HostAllowlist, Request, Rules, Transport, decode_body};
use toolmill_workspace::{ClientAuth, OAuth2, Styles};
use url::Url;

use super::cache::{Credential, usable_life};
use crate::Scope;
use crate::address::{Address, encode};
use crate::body::{FORM_TYPE, Field, JSON_TYPE, query_string, styled};

/// How long a client's token is kept if its reply does not say.
const USUAL_LIFE: Duration = Duration::from_secs(270);

/// A form that a client sends to its authorization server.
pub(super) struct TokenRequest {
    pub url: Url,
    pub client_id: String,
    /// A public client has none.
    pub client_secret: Option<String>,
    pub fields: Vec<Field>,
    /// For each try, whether the client's id and secret go in the header.
    pub tries: &'static [bool],
}

impl TokenRequest {
    /// The client credentials grant. `resource` is the MCP server that it is for, and `allowlist` the
    /// tool's `allow_hosts`, where they confine its request.
    pub fn of_client(
        settings: &OAuth2,
        resource: Option<&Url>,
        allowlist: Option<&dyn HostAllowlist>,
        scope: &Scope<'_>,
    ) -> Result<Self, String> {
        let mut fields = vec![Field::single("grant_type", "client_credentials")];
        if !settings.scopes.is_empty() {
            fields.push(Field::single("scope", settings.scopes.join(" ")));
        }
        let resource = resource.filter(|_| !settings.params.contains_key("resource"));
        fields.extend(resource.map(|url| Field::single("resource", url.as_str())));
        let params = styled(&scope.fill_map(&settings.params)?.real, &Styles::default());
        fields.retain(|field| params.iter().all(|given| given.key != field.key));
        fields.extend(params);
        Ok(Self {
            url: Address::of(&settings.token_url, scope)?.fixed_url(
                "token_url",
                allowlist,
                scope,
            )?,
            client_id: scope.credential(&settings.client_id, "")?.real,
            client_secret: Some(scope.credential(&settings.client_secret, "")?.real),
            fields,
            tries: match settings.client_auth {
                Some(ClientAuth::Basic) => &[true],
                Some(ClientAuth::Body) => &[false],
                None => &[true, false],
            },
        })
    }

    /// All that decides which token is given.
    pub fn identity(&self) -> Value {
        json!([
            self.url.as_str(),
            self.client_id,
            self.client_secret,
            query_string(&self.fields)
        ])
    }

    /// A client's token, and for how long it may be used.
    pub async fn fetch(
        &self,
        transport: &Transport,
        rules: &Rules,
        redactor: &Redactor,
    ) -> Result<(Credential, Duration), String> {
        let failed = |reason: &str| format!("got no OAuth2 token. {reason}");
        let sent = self.send(transport, rules, redactor).await;
        let (status, body) = sent.map_err(|reason| failed(&reason))?;
        if !status.is_success() {
            return Err(failed(&format!(
                "`token_url` answered {status}: {}. Check `client_id`, `client_secret` and `scopes`.",
                self.quoted(&body, redactor)
            )));
        }
        let missing = || failed("The reply has no `access_token`. Check `token_url`.");
        let token = body["access_token"].as_str().ok_or_else(missing)?;
        let life = usable_life(&body).unwrap_or(USUAL_LIFE);
        Ok((Credential::Bearer(token.to_owned()), life))
    }

    /// The start of a refusal's `body`, fit to show.
    pub fn quoted(&self, body: &Value, redactor: &Redactor) -> String {
        let mut said = redactor.redacted(&plain_text(body));
        if let Some(secret) = self.client_secret.as_ref().filter(|it| !it.is_empty()) {
            said = said.replace(secret, REDACTED);
        }
        excerpt(&said, 300)
    }

    /// The status and the body of the first try that does not refuse the client, or of the last.
    pub async fn send(
        &self,
        transport: &Transport,
        rules: &Rules,
        redactor: &Redactor,
    ) -> Result<(StatusCode, Value), String> {
        let mut reply = (StatusCode::BAD_REQUEST, Value::Null);
        for &in_header in self.tries {
            let (request, notes) = (self.request(in_header, redactor)?, &mut Vec::new());
            let sent = transport.send(&request, rules, redactor, notes).await;
            let response = sent.map_err(|error| error.to_string())?;
            let body = decode_body(&response.headers, &response.body).value;
            reply = (response.status, body.into_value());
            if !matches!(response.status.as_u16(), 400 | 401 | 403) {
                break;
            }
        }
        Ok(reply)
    }

    fn request(&self, in_header: bool, redactor: &Redactor) -> Result<Request, String> {
        let mut request = Request::new(Method::POST, self.url.clone());
        let mut fields = self.fields.clone();
        match &self.client_secret {
            Some(secret) if in_header => {
                let encoded = STANDARD.encode([encode(&self.client_id), encode(secret)].join(":"));
                redactor.add(&encoded);
                let mut value = HeaderValue::try_from(format!("Basic {encoded}"))
                    .map_err(|error| error.to_string())?;
                value.set_sensitive(true);
                request.headers.insert(AUTHORIZATION, value);
            }
            secret => {
                fields.push(Field::single("client_id", &self.client_id));
                fields.extend(secret.iter().map(|it| Field::single("client_secret", it)));
                request.secrets.extend(secret.as_deref().map(encode));
            }
        }
        for (name, value) in [(ACCEPT, JSON_TYPE), (CONTENT_TYPE, FORM_TYPE)] {
            request
                .headers
                .insert(name, HeaderValue::from_static(value));
        }
        request.body = query_string(&fields).into();
        Ok(request)
    }
}
