//! `tm login` and `tm logout`, apart from the browser.

use http::HeaderMap;
use toolmill_script::{Reference, Template};
use toolmill_secrets::Redactor;
use toolmill_transport::oauth::{Flow, Settings};
use toolmill_transport::{Rules, Transport};
use toolmill_workspace::{Auth, AuthorizationCode, ClientAuth, McpAccess, did_you_mean};
use url::Url;

use super::server::as_resource;
use super::stored::{LoginFile, StoredLogin};
use super::token_rules;
use crate::address::Address;
use crate::{Context, Scope};

/// A service or an MCP server that a person can log in to.
pub struct Login {
    /// The address that tm.yaml says to listen at.
    pub redirect_uri: Option<String>,
    name: String,
    settings: Settings,
    file: LoginFile,
    rules: Rules,
    transport: Transport,
    redactor: Redactor,
}

impl Login {
    /// Finds `name` in tm.yaml. Sends nothing.
    pub fn find(name: &str, context: Context<'_>) -> Result<Self, String> {
        let settings = context.workspace.settings();
        let servers = settings.mcp_server_names();
        let server = servers
            .iter()
            .any(|it| it == name)
            .then(|| settings.mcp_server(name));
        let service = settings
            .service_names()
            .any(|it| it == name)
            .then(|| settings.service(name));
        let server = server.transpose().map_err(|error| error.to_string())?;
        let service = service.transpose().map_err(|error| error.to_string())?;
        let of_service = service
            .as_ref()
            .and_then(|it| Some((it, code_of(&it.auth)?)));
        let of_server = server.as_ref().and_then(|server| match &server.access {
            McpAccess::Url { url, headers } if server.takes_login() => Some((server, url, headers)),
            _ => None,
        });
        let mut scope = Scope::of_user(context);
        let (url, headers, code, timeout) = match (of_service, of_server) {
            (Some((service, code)), None) => {
                let url = fixed_url(
                    &service.base_url,
                    "base_url",
                    &service.references,
                    &mut scope,
                )?;
                (url, None, Some(code), service.timeout)
            }
            (None, Some((server, url, headers))) => {
                let url = fixed_url(url, "url", &server.references, &mut scope)?;
                let headers = HeaderMap::from_iter(scope.secret_headers(headers)?);
                (url, Some(headers), code_of(&server.auth), server.timeout)
            }
            (Some(_), Some(_)) => {
                return Err(format!(
                    "Both a service and an MCP server are named `{name}`. Rename one in tm.yaml."
                ));
            }
            (None, None) if service.is_some() => {
                return Err(format!(
                    "The service `{name}` has no OAuth login, which is what `tm login` is for. To use one, give it `auth: {{authorization_code: {{}}}}` in tm.yaml."
                ));
            }
            (None, None) if server.is_some() => {
                return Err(format!(
                    "The MCP server `{name}` takes no login. That needs a `url`, no Authorization header, and no `auth` but `authorization_code`."
                ));
            }
            (None, None) => {
                let known = settings
                    .service_names()
                    .chain(servers.iter().map(String::as_str));
                let help =
                    did_you_mean(name, known).unwrap_or_else(|| "Add it to tm.yaml.".to_owned());
                return Err(format!(
                    "There is no service or MCP server `{name}`. {help}"
                ));
            }
        };
        let unset = AuthorizationCode::default();
        let code = code.unwrap_or(&unset);
        let text = |template: &Template| scope.render(template).map(|text| text.trim().to_owned());
        let optional = |template: &Option<Template>| template.as_ref().map(text).transpose();
        let endpoints = match &code.endpoints {
            Some((authorization, token)) => Some((text(authorization)?, text(token)?)),
            None => None,
        };
        let params = scope.texts(&code.params)?;
        Ok(Self {
            redirect_uri: code.redirect_uri.clone(),
            name: name.to_owned(),
            file: LoginFile::of(name, &url)?,
            settings: Settings {
                resource: as_resource(&url),
                mcp: headers.map(|headers| (url, headers)),
                issuer: optional(&code.issuer)?,
                endpoints,
                client_id: optional(&code.client_id)?,
                client_secret: optional(&code.client_secret)?,
                client_metadata_url: optional(&code.client_metadata_url)?,
                secret_in_body: code.client_auth.map(|place| place == ClientAuth::Body),
                scopes: code.scopes.clone(),
                params,
                timeout: timeout.unwrap_or(settings.limits.request_timeout),
            },
            rules: token_rules(timeout, context),
            transport: context.transport.clone(),
            redactor: context.redactor().clone(),
        })
    }

    fn failure(&self, reason: String) -> String {
        format!(
            "The login to `{}` failed. {}",
            self.name,
            self.redactor.redacted(&reason)
        )
    }

    /// Prepares the request for consent. With `more_scopes`, it keeps those of the present login too.
    pub async fn begin(&self, redirect_uri: &str, more_scopes: &[String]) -> Result<Flow, String> {
        let earlier = self.file.read();
        let kept = earlier.iter().filter(|_| !more_scopes.is_empty());
        let scopes = Vec::from_iter(kept.flat_map(|it| &it.scopes).chain(more_scopes).cloned());
        let flow = Flow::begin(
            &self.transport,
            &self.settings,
            redirect_uri,
            &scopes,
            &self.redactor,
        );
        let flow = flow.await.map_err(|reason| self.failure(reason))?;
        // A client's secret is for the server that gave it out, whichever one the resource names later.
        if let Some(earlier) = earlier.filter(|it| it.issuer != flow.client.issuer)
            && self.settings.client_id.as_ref() == Some(&earlier.client_id)
            && self.settings.issuer.is_none()
            && self.settings.endpoints.is_none()
        {
            return Err(self.failure(format!(
                "It now names the authorization server {}, and its `client_id` was last used with {}. If the change is right, set `issuer` under `auth.authorization_code`.",
                flow.client.issuer.unwrap_or_default(),
                earlier.issuer.unwrap_or_default()
            )));
        }
        Ok(flow)
    }

    /// Redeems the address that the browser was sent back to, and keeps the login. Gives its scopes.
    pub async fn finish(&self, flow: &Flow, callback: &Url) -> Result<Vec<String>, String> {
        let reply = flow
            .finish(callback)
            .await
            .map_err(|reason| self.failure(reason))?;
        let login = StoredLogin::new(&flow.client, &flow.scopes, &reply);
        self.file
            .save(&login)
            .await
            .map_err(|reason| self.failure(reason))?;
        Ok(login.scopes)
    }

    /// Deletes the login and has it revoked. Says whether there was one; `warn` is told if it may still be valid.
    pub async fn forget(&self, warn: impl FnOnce(&str)) -> Result<bool, String> {
        let Some(login) = self.file.remove().await? else {
            return Ok(false);
        };
        if let Err(reason) = login
            .revoke(&self.transport, &self.rules, &self.redactor)
            .await
        {
            warn(&format!(
                "The login is deleted here, but its authorization server did not revoke it. {reason}"
            ));
        }
        Ok(true)
    }
}

fn code_of(auth: &Option<Auth>) -> Option<&AuthorizationCode> {
    match auth {
        Some(Auth::AuthorizationCode(code)) => Some(code),
        _ => None,
    }
}

/// The URL that a login is bound to, once the variables of its entry are looked up.
fn fixed_url(
    url: &Template,
    key: &str,
    reads: &[Reference],
    scope: &mut Scope<'_>,
) -> Result<Url, String> {
    if url.references().any(|read| read.root == "user") {
        return Err(format!(
            "Its `{key}` reads `user`, and a login is for one URL. Give each user's token as `bearer` instead."
        ));
    }
    scope.look_up(reads.iter().filter(|read| read.root != "user"))?;
    Address::of(url, scope)?.fixed_url(key, None, scope)
}
