//! The `auth` of a service or of an MCP server.

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;
use toolmill_script::Template;
use toolmill_text::is_loopback;
use url::Url;

use crate::hook::check_jq;
use crate::json::child;
use crate::reader::Reader;
use crate::request::method;
use crate::service::Words;
use crate::{Body, RequestTemplate, Styles, Target, Templated};

const ADD_IT: &str = "Add it, as a placeholder if it is secret.";

/// How requests are authenticated.
#[derive(Debug)]
pub enum Auth {
    Bearer(Template),
    Basic {
        username: Template,
        password: Template,
    },
    OAuth2(Box<OAuth2>),
    Login(Box<SessionLogin>),
    AuthorizationCode(Box<AuthorizationCode>),
}

impl Auth {
    /// Whether it sends cookies, and so leaves the Authorization header free.
    pub fn uses_cookies(&self) -> bool {
        matches!(self, Self::Login(login) if login.token.is_none())
    }
}

/// The client credentials grant.
#[derive(Debug)]
pub struct OAuth2 {
    pub token_url: Template,
    pub client_id: Template,
    pub client_secret: Template,
    pub scopes: Vec<String>,
    pub params: IndexMap<String, Templated>,
    pub client_auth: Option<ClientAuth>,
}

/// A request that opens a session.
#[derive(Debug)]
pub struct SessionLogin {
    pub request: RequestTemplate,
    /// jq that finds the bearer token in the response. Without it, the session is in cookies.
    pub token: Option<String>,
}

/// The OAuth grant that a person gives with `tm login`. What is unset is discovered.
#[derive(Debug, Default)]
pub struct AuthorizationCode {
    pub issuer: Option<Template>,
    /// The authorization endpoint and the token endpoint.
    pub endpoints: Option<(Template, Template)>,
    pub client_id: Option<Template>,
    pub client_secret: Option<Template>,
    pub client_metadata_url: Option<Template>,
    pub client_auth: Option<ClientAuth>,
    pub scopes: Vec<String>,
    pub params: IndexMap<String, Templated>,
    /// As written, since an authorization server compares it as text.
    pub redirect_uri: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ClientAuth {
    Basic,
    Body,
}

#[derive(Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub(crate) struct AuthFile {
    /// A token for `Authorization: Bearer`.
    bearer: Option<String>,
    /// HTTP basic authentication.
    basic: Option<BasicFile>,
    /// OAuth's client credentials grant.
    oauth2: Option<OAuth2File>,
    /// A request that opens a session. It is sent once, and again after a 401 response.
    login: Option<LoginFile>,
    /// OAuth for a person, who signs in with `tm login`. Settings that you leave out are discovered from the server.
    authorization_code: Option<AuthorizationCodeFile>,
}

#[derive(Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
struct BasicFile {
    username: Option<String>,
    #[serde(default)]
    password: String,
}

#[derive(Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
struct OAuth2File {
    token_url: Option<String>,
    client_id: Option<String>,
    client_secret: Option<String>,
    /// The scopes to ask for, as a list or separated by spaces.
    scopes: Option<Words>,
    /// More fields for the token request, such as `audience`.
    #[serde(default)]
    params: IndexMap<String, Value>,
    /// Whether the client's id and secret go in a basic Authorization header or in the body. Default: the header, then the body if that is refused.
    client_auth: Option<ClientAuth>,
}

#[derive(Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
struct LoginFile {
    /// The login request, written like a tool's `request`.
    request: Option<LoginRequestFile>,
    /// A jq filter that finds the bearer token in the response. Without it, the response's cookies are used.
    token: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
struct LoginRequestFile {
    /// The HTTP method. Default: POST.
    method: Option<String>,
    /// The path, which is appended to the service's base URL. For an MCP server, use `url` instead.
    path: Option<String>,
    url: Option<String>,
    #[serde(default)]
    query: IndexMap<String, Value>,
    #[serde(default)]
    headers: IndexMap<String, String>,
    json: Option<Value>,
    form: Option<IndexMap<String, Value>>,
    text: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
struct AuthorizationCodeFile {
    /// The authorization server's URL. For a service, the endpoints are discovered there. An MCP server that names another issuer is refused.
    issuer: Option<String>,
    /// The authorization endpoint. Set it, with `token_url`, if the server publishes no metadata.
    authorization_url: Option<String>,
    token_url: Option<String>,
    /// The id of a client that you have registered. Without it, tm registers a client.
    client_id: Option<String>,
    client_secret: Option<String>,
    /// The https URL of a client metadata document. It serves as the client's id if the server supports that.
    client_metadata_url: Option<String>,
    /// Whether the client's id and secret go in a basic Authorization header or in the body. Default: the header, unless the server's metadata offers only the body.
    client_auth: Option<ClientAuth>,
    /// The scopes to ask for. Default: the scopes that the server asks for.
    scopes: Option<Words>,
    /// More fields for the authorization request, such as `audience`.
    #[serde(default)]
    params: IndexMap<String, Value>,
    /// The loopback address that the client was registered with. Default: `http://127.0.0.1:PORT/callback`, on a free port.
    redirect_uri: Option<String>,
}

fn required(reader: &mut Reader, at: &str, key: &str, text: Option<String>) -> Option<Template> {
    let text = reader.require(at, key, text, ADD_IT)?;
    reader.template(&child(at, key), &text)
}

impl AuthFile {
    /// Checks it. `has_base_url` says whether a login's `path` has something to be appended to.
    pub(crate) fn check(self, reader: &mut Reader, at: &str, has_base_url: bool) -> Option<Auth> {
        let Self {
            bearer,
            basic,
            oauth2,
            login,
            authorization_code,
        } = self;
        match (bearer, basic, oauth2, login, authorization_code) {
            (token @ Some(_), None, None, None, None) => {
                required(reader, at, "bearer", token).map(Auth::Bearer)
            }
            (None, Some(basic), None, None, None) => {
                let at = child(at, "basic");
                let username = required(reader, &at, "username", basic.username);
                let password = required(reader, &at, "password", Some(basic.password));
                Some(Auth::Basic {
                    username: username?,
                    password: password?,
                })
            }
            (None, None, Some(oauth2), None, None) => oauth2.check(reader, &child(at, "oauth2")),
            (None, None, None, Some(login), None) => {
                login.check(reader, &child(at, "login"), has_base_url)
            }
            (None, None, None, None, Some(code)) => {
                Some(code.check(reader, &child(at, "authorization_code")))
            }
            _ if reader.has_errors(at) => None,
            _ => {
                let help = "Keep one. In an environment, remove the other with null.";
                let message = "`auth` takes exactly one of `bearer`, `basic`, `oauth2`, `login` and `authorization_code`";
                reader.key_error(at, message, help);
                None
            }
        }
    }
}

impl OAuth2File {
    fn check(self, reader: &mut Reader, at: &str) -> Option<Auth> {
        let token_url = reader.require(at, "token_url", self.token_url, ADD_IT);
        let token_url = token_url.and_then(|url| reader.url(&child(at, "token_url"), &url));
        let client_id = required(reader, at, "client_id", self.client_id);
        let client_secret = required(reader, at, "client_secret", self.client_secret);
        let params = reader.templated_map(&child(at, "params"), self.params);
        Some(Auth::OAuth2(Box::new(OAuth2 {
            token_url: token_url?,
            client_id: client_id?,
            client_secret: client_secret?,
            scopes: Words::list(self.scopes),
            params,
            client_auth: self.client_auth,
        })))
    }
}

impl LoginFile {
    fn check(self, reader: &mut Reader, at: &str, has_base_url: bool) -> Option<Auth> {
        if let Some(filter) = &self.token {
            check_jq(reader, &child(at, "token"), filter);
        }
        let help = "Add the request that logs in, such as {path: /session, json: {...}}.";
        let request = reader.require(at, "request", self.request, help)?;
        Some(Auth::Login(Box::new(SessionLogin {
            request: request.check(reader, &child(at, "request"), has_base_url)?,
            token: self.token,
        })))
    }
}

impl LoginRequestFile {
    fn check(self, reader: &mut Reader, at: &str, has_base_url: bool) -> Option<RequestTemplate> {
        let method = method(reader, at, self.method.as_deref().or(Some("POST")));
        let target = match (self.path, self.url) {
            (None, Some(url)) => reader.url(&child(at, "url"), &url).map(Target::Url),
            (Some(path), None) if has_base_url && !path.contains("://") => {
                let path = reader.template(&child(at, "path"), path.trim());
                path.map(Target::Path)
            }
            _ if reader.has_errors(at) => None,
            _ => {
                let help = if has_base_url {
                    "Give a `path` below the service's base URL, or else a whole `url`."
                } else {
                    "Give a whole `url`, and no `path`."
                };
                reader.key_error(at, "it is not clear where the login goes", help);
                None
            }
        };
        let mut parse = |key, value: Option<Value>| Some(reader.templated(&child(at, key), value?));
        let query = parse("query", Some(Value::from_iter(self.query)));
        let bodies = [
            parse("json", self.json).map(Body::Json),
            parse("form", self.form.map(Value::from_iter)).map(Body::Form),
            parse("text", self.text.map(Value::from)).map(Body::Text),
        ];
        let mut bodies = bodies.into_iter().flatten();
        let body = bodies.next();
        if bodies.next().is_some() {
            let help = "Keep one of `json`, `form` and `text`.";
            reader.key_error(at, "the request has more than one body", help);
        }
        Some(RequestTemplate {
            service: None,
            method,
            query,
            headers: reader.http_fields(&child(at, "headers"), "header", &self.headers),
            target: target?,
            cookies: IndexMap::new(),
            body,
            path_style: Styles::default(),
            query_style: Styles::default(),
            form_style: Styles::default(),
            is_anonymous: false,
            ok_status: Vec::new(),
            error_when: None,
            timeout: None,
            retries: None,
            sign: None,
        })
    }
}

impl AuthorizationCodeFile {
    fn check(self, reader: &mut Reader, at: &str) -> Auth {
        let first_use = reader.uses.len();
        for (key, is_present, other, is_met) in [
            (
                "authorization_url",
                &self.authorization_url,
                "token_url",
                &self.token_url,
            ),
            (
                "token_url",
                &self.token_url,
                "authorization_url",
                &self.authorization_url,
            ),
            (
                "client_secret",
                &self.client_secret,
                "client_id",
                &self.client_id,
            ),
        ] {
            let lacks = [(key, is_present.is_some() && is_met.is_none())];
            reader.refuse(at, &lacks, &format!("needs `{other}`"), "Add that too.");
        }
        if self
            .redirect_uri
            .as_deref()
            .is_some_and(|uri| !is_loopback_address(uri))
        {
            let message = "`tm login` cannot listen at this address";
            let help =
                "Write one on this machine, with a port, such as http://127.0.0.1:8976/callback.";
            reader.error(&child(at, "redirect_uri"), message, help);
        }
        let mut url = |key, text: Option<String>| reader.url(&child(at, key), &text?);
        let issuer = url("issuer", self.issuer);
        let authorization_url = url("authorization_url", self.authorization_url);
        let token_url = url("token_url", self.token_url);
        let client_metadata_url = url("client_metadata_url", self.client_metadata_url);
        let mut text = |key, text: Option<String>| reader.template(&child(at, key), &text?);
        let code = AuthorizationCode {
            issuer,
            endpoints: authorization_url.zip(token_url),
            client_id: text("client_id", self.client_id),
            client_secret: text("client_secret", self.client_secret),
            client_metadata_url,
            client_auth: self.client_auth,
            scopes: Words::list(self.scopes),
            params: reader.templated_map(&child(at, "params"), self.params),
            redirect_uri: self.redirect_uri,
        };
        let reads = reader.references_since(first_use);
        if reads.iter().any(|read| read.root == "user") {
            let message = "`authorization_code` cannot read `user`: the login is that of whoever runs `tm login`";
            let help = "For an end user's own token, write bearer: \"{{ user.secrets.NAME }}\".";
            reader.key_error(at, message, help);
        }
        Auth::AuthorizationCode(Box::new(code))
    }
}

fn is_loopback_address(text: &str) -> bool {
    Url::parse(text).is_ok_and(|url| {
        is_loopback(&url) && url.scheme() == "http" && url.port().is_some_and(|port| port != 0)
    })
}
