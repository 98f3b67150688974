use std::time::Duration;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;
use toolmill_script::{Reference, Template};

use crate::auth::AuthFile;
use crate::error_rule::ErrorRuleFile;
use crate::json::{self, child};
use crate::limits::{Amount, duration};
use crate::reader::Reader;
use crate::{Auth, ErrorRule, Templated};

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

#[derive(Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub(crate) struct ServiceFile {
    /// The URL that a tool's `path` is appended to.
    base_url: Option<String>,
    /// The credentials: one of `bearer`, `basic`, `oauth2`, `login` and `authorization_code`. They are sent only to the origin of `base_url`.
    auth: Option<AuthFile>,
    /// Headers for every request. A tool's header of the same name wins.
    #[serde(default)]
    headers: IndexMap<String, String>,
    /// Query parameters for every request. A tool's parameter of the same name wins.
    #[serde(default)]
    query: IndexMap<String, Value>,
    /// Cookies for every request. A tool's cookie of the same name wins.
    #[serde(default)]
    cookies: IndexMap<String, String>,
    /// The time limit for one request. Default: `limits.request_timeout`.
    timeout: Option<Amount>,
    /// How many times a read is retried after a temporary failure. Default: twice, and only if the response has Retry-After.
    #[schemars(range(max = 10))]
    retries: Option<u32>,
    /// A jq filter that finds errors in the body of a 2xx response: it gives true or a message for an error. `false` accepts every 2xx response. Default: common error formats are recognised.
    error_when: Option<ErrorRuleFile>,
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
            .and_then(|auth| auth.check(reader, &child(at, "auth"), true));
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
