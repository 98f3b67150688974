use std::time::Duration;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;
use toolmill_script::{Reference, Template};

use crate::error_rule::ErrorRuleFile;
use crate::json::{self, child};
use crate::limits::{Amount, duration};
use crate::reader::Reader;
use crate::{ErrorRule, Templated};

/// An API that tools share.
#[derive(Debug)]
pub struct Service {
    pub name: String,
    pub base_url: Template,
    pub auth: Option<Auth>,
    pub headers: IndexMap<String, Templated>,
    pub query: IndexMap<String, Templated>,
    pub cookies: IndexMap<String, Templated>,
    pub timeout: Option<Duration>,
    pub retries: Option<u32>,
    pub error_when: ErrorRule,
    /// All that its placeholders read.
    pub references: Vec<Reference>,
}

/// How a service authenticates its requests.
#[derive(Debug)]
pub enum Auth {
    Bearer(Template),
    Basic {
        username: Template,
        password: Template,
    },
    OAuth2(Box<OAuth2>),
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

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ClientAuth {
    Basic,
    Body,
}

#[derive(Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub(crate) struct ServiceFile {
    /// What a tool's `path` is appended to.
    base_url: Option<String>,
    /// One of bearer, basic and oauth2. Sent only to the origin of `base_url`.
    auth: Option<AuthFile>,
    /// Sent with every request, unless the tool sets the same header.
    #[serde(default)]
    headers: IndexMap<String, String>,
    /// Added to every request, unless the tool sets the same key.
    #[serde(default)]
    query: IndexMap<String, Value>,
    /// Sent with every request, unless the tool sets the same cookie.
    #[serde(default)]
    cookies: IndexMap<String, String>,
    /// The time for one request, such as 30s.
    timeout: Option<Amount>,
    /// How often a read is sent again after a passing failure. Unset: twice, and only on Retry-After.
    #[schemars(range(max = 10))]
    retries: Option<u32>,
    /// jq over a 2xx body: true or a message if it is an error. false: never. Unset: the usual conventions.
    error_when: Option<ErrorRuleFile>,
}

#[derive(Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
struct AuthFile {
    /// A token for `Authorization: Bearer`.
    bearer: Option<String>,
    basic: Option<BasicFile>,
    /// The client credentials grant.
    oauth2: Option<OAuth2File>,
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
    /// A list, or one text with spaces between the scopes.
    scopes: Option<Words>,
    /// More fields for the token request, such as `audience`.
    #[serde(default)]
    params: IndexMap<String, Value>,
    /// Where the id and the secret go. Unset: basic, then the body if that is refused.
    client_auth: Option<ClientAuth>,
}

/// A list of words, or one text with commas or spaces between them.
#[derive(Debug, Deserialize, JsonSchema)]
#[schemars(description = "", extend("type" = ["array", "string"], "items" = {"type": "string"}))]
pub(crate) struct Words(Value);

impl Words {
    pub(crate) fn list(words: Option<Self>) -> Vec<String> {
        let words: Vec<&str> = match &words {
            Some(Self(Value::String(text))) => text.split([',', ' ', '\n']).collect(),
            Some(Self(list)) => json::texts(list).collect(),
            None => Vec::new(),
        };
        let words = words.into_iter().filter(|word| !word.is_empty());
        words.map(str::to_owned).collect()
    }
}

impl ServiceFile {
    pub(crate) fn check(self, reader: &mut Reader, at: &str, name: &str) -> Option<Service> {
        let first_use = reader.uses.len();
        let help = "Add the URL that this service's paths start from.";
        let base_url = reader.require(at, "base_url", self.base_url, help);
        let base_url = base_url.and_then(|url| reader.url(&child(at, "base_url"), &url));
        let auth = self
            .auth
            .and_then(|auth| auth.check(reader, &child(at, "auth")));
        let headers = reader.http_fields(&child(at, "headers"), "header", &self.headers);
        let query = reader.templated_map(&child(at, "query"), self.query);
        let cookies = reader.http_fields(&child(at, "cookies"), "cookie", &self.cookies);
        let timeout = duration(reader, &child(at, "timeout"), self.timeout);
        let error_when = self.error_when.map(|rule| rule.check(reader, at));
        Some(Service {
            name: name.to_owned(),
            base_url: base_url?,
            auth,
            headers,
            query,
            cookies,
            timeout,
            retries: self.retries,
            error_when: error_when.unwrap_or_default(),
            references: reader.references_since(first_use),
        })
    }
}

impl AuthFile {
    fn check(self, reader: &mut Reader, at: &str) -> Option<Auth> {
        let mut required = |parent: &str, key: &str, text: Option<String>| {
            let help = "Add it, as a placeholder if it is secret.";
            let text = reader.require(parent, key, text, help)?;
            let at = format!("{parent}/{key}");
            match key {
                "token_url" => reader.url(&at, &text),
                _ => reader.template(&at, &text),
            }
        };
        match (self.bearer, self.basic, self.oauth2) {
            (token @ Some(_), None, None) => required(at, "bearer", token).map(Auth::Bearer),
            (None, Some(basic), None) => {
                let at = format!("{at}/basic");
                let username = required(&at, "username", basic.username);
                let password = required(&at, "password", Some(basic.password));
                Some(Auth::Basic {
                    username: username?,
                    password: password?,
                })
            }
            (None, None, Some(oauth2)) => {
                let at = format!("{at}/oauth2");
                let token_url = required(&at, "token_url", oauth2.token_url);
                let client_id = required(&at, "client_id", oauth2.client_id);
                let client_secret = required(&at, "client_secret", oauth2.client_secret);
                let params = reader.templated_map(&format!("{at}/params"), oauth2.params);
                Some(Auth::OAuth2(Box::new(OAuth2 {
                    token_url: token_url?,
                    client_id: client_id?,
                    client_secret: client_secret?,
                    scopes: Words::list(oauth2.scopes),
                    params,
                    client_auth: oauth2.client_auth,
                })))
            }
            _ if reader.has_errors(at) => None,
            _ => {
                let help = "Keep one. In an environment, remove the other with null.";
                let message = "`auth` takes exactly one of `bearer`, `basic` and `oauth2`";
                reader.key_error(at, message, help);
                None
            }
        }
    }
}
