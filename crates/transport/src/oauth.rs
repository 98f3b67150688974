//! OAuth's authorization code flow. The MCP SDK holds the protocol's rules, and sends through this crate.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use http::header::{ACCEPT, CONTENT_TYPE, WWW_AUTHENTICATE};
use http::{HeaderMap, HeaderValue, Method};
use rmcp::transport::auth::{
    AuthError, AuthorizationManager, AuthorizationMetadata, AuthorizationMetadataSource,
    OAuthClientConfig, OAuthHttpClient, OAuthHttpClientFuture, OAuthHttpRequest,
};
use serde_json::{Value, json};
use toolmill_secrets::Redactor;
use toolmill_text::{excerpt, is_loopback};
use url::{Url, form_urlencoded};

use crate::{Request, Rules, Transport};

const AUTH_METHODS: &str = "token_endpoint_auth_methods_supported";

/// What a login is for, and what tm.yaml says of it.
pub struct Settings {
    /// The address that the token is for, without a query or a password.
    pub resource: Url,
    /// The whole URL and the headers, if it is an MCP server.
    pub mcp: Option<(Url, HeaderMap)>,
    pub issuer: Option<String>,
    /// The authorization endpoint and the token endpoint, which are then not discovered.
    pub endpoints: Option<(String, String)>,
    pub client_id: Option<String>,
    pub client_secret: Option<String>,
    pub client_metadata_url: Option<String>,
    /// Whether the client's secret goes in the body. `None` leaves it to the server's metadata.
    pub secret_in_body: Option<bool>,
    pub scopes: Vec<String>,
    /// More fields for the authorization request.
    pub params: Vec<(String, String)>,
    pub timeout: Duration,
}

/// A flow that waits for a person's consent.
pub struct Flow {
    manager: AuthorizationManager,
    /// Where the person consents.
    pub url: Url,
    state: String,
    pub client: Client,
    pub scopes: Vec<String>,
}

/// The client as its authorization server knows it, with all that a refresh needs.
pub struct Client {
    pub issuer: Option<String>,
    pub token_url: Url,
    pub revocation_url: Option<Url>,
    pub id: String,
    pub secret: Option<String>,
    pub secret_in_body: bool,
    pub resource: Option<String>,
}

/// The SDK's way out.
#[derive(Clone)]
struct Sender {
    transport: Transport,
    secrets: Redactor,
    rules: Rules,
    /// The SDK always names a resource, which some servers outside MCP refuse.
    drops_resource: Arc<AtomicBool>,
}

impl OAuthHttpClient for Sender {
    fn execute(&self, asked: OAuthHttpRequest) -> OAuthHttpClientFuture<'_> {
        Box::pin(async move {
            let (head, mut body) = asked.request.into_parts();
            let is_form = head
                .headers
                .get(CONTENT_TYPE)
                .is_some_and(|kind| kind == "application/x-www-form-urlencoded");
            if is_form && self.drops_resource.load(Ordering::Relaxed) {
                let kept = form_urlencoded::parse(&body).filter(|(name, _)| name != "resource");
                let form = form_urlencoded::Serializer::new(String::new())
                    .extend_pairs(kept)
                    .finish();
                body = form.into();
            }
            let mut request = Request::new(head.method, head.uri.to_string().parse()?);
            (request.headers, request.body) = (head.headers, body.into());
            // The SDK follows those of discovery itself, and a code or a secret must follow none.
            request.follows_redirects = false;
            let notes = &mut Vec::new();
            let sent = self
                .transport
                .send(&request, &self.rules, &self.secrets, notes);
            let received = sent.await?;
            let mut response = http::Response::new(received.body);
            (*response.status_mut(), *response.headers_mut()) = (received.status, received.headers);
            Ok(response)
        })
    }
}

impl Sender {
    async fn manager(&self, url: &str) -> Result<AuthorizationManager, String> {
        let manager = AuthorizationManager::new_with_oauth_http_client(url, Arc::new(self.clone()));
        manager.await.map_err(describe)
    }

    /// What an MCP server says to a request without a token. Many refuse the SDK's own GET unread.
    async fn challenge(&self, url: &Url, headers: &HeaderMap) -> Result<Option<String>, String> {
        let mut request = Request::new(Method::POST, url.clone());
        request.headers = headers.clone();
        for (name, value) in [
            (ACCEPT, "application/json, text/event-stream"),
            (CONTENT_TYPE, "application/json"),
        ] {
            request
                .headers
                .insert(name, HeaderValue::from_static(value));
        }
        let message = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/list"});
        request.body = message.to_string().into();
        let notes = &mut Vec::new();
        let opened = self
            .transport
            .open(&request, &self.rules, &self.secrets, notes);
        let response = opened.await.map_err(|error| error.to_string())?;
        Ok(challenge_in(response.headers()))
    }

    /// Finds the authorization server. Says too whether the resource's own metadata named it.
    async fn discover(
        &self,
        settings: &Settings,
        manager: &mut AuthorizationManager,
    ) -> Result<(AuthorizationMetadata, bool), String> {
        if let Some(endpoints) = settings.endpoints.clone() {
            let mut metadata = AuthorizationMetadata::default();
            (metadata.authorization_endpoint, metadata.token_endpoint) = endpoints;
            metadata.issuer.clone_from(&settings.issuer);
            return Ok((metadata, false));
        }
        let mut at_issuer;
        let asked = match (&settings.issuer, &settings.mcp) {
            (Some(issuer), None) => {
                at_issuer = self.manager(issuer).await?;
                &mut at_issuer
            }
            _ => manager,
        };
        if let Some(issuer) = &settings.issuer {
            asked.set_expected_issuer(issuer).map_err(describe)?;
        }
        let challenge = match &settings.mcp {
            Some((url, headers)) => self.challenge(url, headers).await?,
            None => None,
        };
        let found = asked.resolve_metadata_from_challenge(challenge.as_deref());
        let found = found.await.map_err(describe)?;
        // Only an MCP server of revision 2025-03-26 has its endpoints at usual paths.
        if !found.source.is_discovered() && settings.mcp.is_none() {
            return Err("It publishes no OAuth metadata. Set `issuer`, or `authorization_url` and `token_url`, under `auth.authorization_code`.".to_owned());
        }
        let is_of_resource = found.source == AuthorizationMetadataSource::ProtectedResourceMetadata;
        Ok((found.metadata, is_of_resource && settings.issuer.is_none()))
    }
}

/// The `WWW-Authenticate` headers, as one.
pub(crate) fn challenge_in(headers: &HeaderMap) -> Option<String> {
    let all = headers.get_all(WWW_AUTHENTICATE).iter();
    let all: Vec<_> = all.filter_map(|value| value.to_str().ok()).collect();
    (!all.is_empty()).then(|| all.join(", "))
}

impl Flow {
    /// Discovers the authorization server, and registers with it if need be. It asks for `more_scopes`
    /// besides the usual ones.
    pub async fn begin(
        transport: &Transport,
        settings: &Settings,
        redirect_uri: &str,
        more_scopes: &[String],
        secrets: &Redactor,
    ) -> Result<Self, String> {
        let sender = Sender {
            transport: transport.clone(),
            secrets: secrets.clone(),
            rules: Rules::for_tokens(settings.timeout),
            drops_resource: Arc::default(),
        };
        let mut manager = sender.manager(settings.resource.as_str()).await?;
        let (mut metadata, is_of_resource) = sender.discover(settings, &mut manager).await?;
        let drops_resource = settings.mcp.is_none() && !is_of_resource;
        sender
            .drops_resource
            .store(drops_resource, Ordering::Relaxed);
        protected(&metadata.authorization_endpoint)?;
        let token_url = protected(&metadata.token_endpoint)?;
        let secret_in_body = settings.secret_in_body.unwrap_or_else(|| {
            let methods = metadata
                .additional_fields
                .get(AUTH_METHODS)
                .and_then(Value::as_array);
            let offers = |name: &str| methods.is_some_and(|all| all.contains(&name.into()));
            offers("client_secret_post") && !offers("client_secret_basic")
        });
        let method = if secret_in_body {
            "client_secret_post"
        } else {
            "client_secret_basic"
        };
        metadata
            .additional_fields
            .insert(AUTH_METHODS.to_owned(), json!([method]));
        manager.set_metadata(metadata.clone());

        let mut scopes = settings.scopes.clone();
        if scopes.is_empty() {
            scopes = manager.select_initial_scopes(&[]).await;
        }
        let offline = "offline_access".to_owned();
        let offers_offline = metadata
            .scopes_supported
            .iter()
            .flatten()
            .any(|it| *it == offline);
        let offline = Some(&offline).filter(|_| offers_offline && !scopes.is_empty());
        for scope in more_scopes.iter().chain(offline) {
            if !scopes.contains(scope) {
                scopes.push(scope.clone());
            }
        }
        let asked: Vec<_> = scopes.iter().map(String::as_str).collect();
        let client = identify(&mut manager, &metadata, settings, redirect_uri, &asked).await?;
        client
            .client_secret
            .iter()
            .for_each(|secret| secrets.add(secret));

        let made = manager
            .get_authorization_url(&asked)
            .await
            .map_err(describe)?;
        let mut url = protected(&made)?;
        let mut query: Vec<_> = url.query_pairs().into_owned().collect();
        query.retain(|(name, _)| !(drops_resource && name == "resource"));
        for (name, value) in &settings.params {
            if query.iter().any(|(own, _)| own == name) {
                return Err(format!("tm sets `{name}` itself. Remove it from `params`."));
            }
            query.push((name.clone(), value.clone()));
        }
        url.query_pairs_mut().clear().extend_pairs(query);
        let revocation_url = metadata.additional_fields.get("revocation_endpoint");
        Ok(Self {
            manager,
            state: field(&url, "state").unwrap_or_default(),
            client: Client {
                issuer: metadata.issuer.clone(),
                token_url,
                revocation_url: revocation_url.and_then(|url| protected(url.as_str()?).ok()),
                id: client.client_id,
                secret: client.client_secret,
                secret_in_body,
                resource: field(&url, "resource"),
            },
            url,
            scopes,
        })
    }

    /// Whether `callback` answers this flow. Any page in the browser can call the loopback address.
    pub fn expects(&self, callback: &Url) -> bool {
        field(callback, "state").is_some_and(|state| state == self.state)
    }

    /// Checks the issuer of `callback`, and exchanges its code. Gives the token endpoint's reply.
    pub async fn finish(&self, callback: &Url) -> Result<Value, String> {
        let issuer = field(callback, "iss");
        let Some(code) = field(callback, "code") else {
            // Another server's words must not pass for this one's.
            let is_own = issuer.is_none() || issuer == self.client.issuer;
            let said = ["error", "error_description"]
                .into_iter()
                .filter(|_| is_own);
            let said: Vec<_> = said.filter_map(|name| field(callback, name)).collect();
            return Err(format!(
                "The authorization server gave no consent ('{}'). Run the command again to retry.",
                excerpt(&said.join(": "), 300)
            ));
        };
        let exchange =
            self.manager
                .exchange_code_for_token_with_issuer(&code, &self.state, issuer.as_deref());
        let reply = exchange.await.map_err(describe)?;
        serde_json::to_value(reply).map_err(|error| error.to_string())
    }
}

/// Sets the client: one registered beforehand, else its metadata document, else a new registration.
async fn identify(
    manager: &mut AuthorizationManager,
    metadata: &AuthorizationMetadata,
    settings: &Settings,
    redirect_uri: &str,
    scopes: &[&str],
) -> Result<OAuthClientConfig, String> {
    let takes_documents = metadata
        .additional_fields
        .get("client_id_metadata_document_supported");
    let document = settings.client_metadata_url.as_ref();
    let document = document.filter(|_| takes_documents.is_some_and(|takes| takes == true));
    if let Some(id) = settings.client_id.as_ref().or(document) {
        let mut client = OAuthClientConfig::new(id, redirect_uri);
        client.client_secret.clone_from(&settings.client_secret);
        manager.configure_client(client.clone()).map_err(describe)?;
        return Ok(client);
    }
    let Some(endpoint) = &metadata.registration_endpoint else {
        return Err("Its authorization server does not let tm register itself. Register a client there, and set `client_id` under `auth.authorization_code`.".to_owned());
    };
    protected(endpoint)?;
    let registration = manager.register_client("Toolmill", redirect_uri, scopes);
    registration.await.map_err(describe)
}

fn field(url: &Url, name: &str) -> Option<String> {
    let found = url.query_pairs().find(|(key, _)| key == name);
    found.map(|(_, value)| value.into_owned())
}

/// Parses an endpoint that a server named. Credentials go there, and a browser opens one of them.
fn protected(endpoint: &str) -> Result<Url, String> {
    let is_protected =
        |url: &Url| url.scheme() == "https" || (url.scheme() == "http" && is_loopback(url));
    Url::parse(endpoint).ok().filter(is_protected).ok_or_else(|| {
        format!(
            "The OAuth endpoint '{}' is neither https nor on this machine. Have the server offer it over https.",
            excerpt(endpoint, 200)
        )
    })
}

fn describe(error: AuthError) -> String {
    let advice = match error {
        AuthError::RegistrationFailed(_) => {
            "Check that the server offers OAuth, or register a client there and set `client_id` under `auth.authorization_code`."
        }
        AuthError::AuthorizationFailed(_)
        | AuthError::AuthorizationServerMismatch { .. }
        | AuthError::AuthorizationServerMissingIssuer { .. } => {
            "No code or secret was sent. Set or correct `issuer` under `auth.authorization_code`, or tell the server's makers."
        }
        AuthError::TokenExchangeFailed(_) => {
            "Check `client_id`, `client_secret` and `client_auth` under `auth.authorization_code`."
        }
        _ => "Check its URL and its `auth.authorization_code` in tm.yaml.",
    };
    let cause = std::error::Error::source(&error).map(|cause| format!(": {cause}"));
    let said = excerpt(&format!("{error}{}", cause.unwrap_or_default()), 1000);
    format!("{}. {advice}", said.trim_end_matches('.'))
}
