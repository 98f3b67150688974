//! A document's security schemes as credentials that read secrets.

use std::collections::BTreeMap;

use indexmap::{IndexMap, IndexSet};
use serde_json::{Value, json};
use url::Url;

use super::Operation;
use super::document::{Document, entries, list, text};
use crate::names::variable;
use crate::placeholders::{key, literal, secret, token};

/// What a security scheme sends, in the order of preference.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum SchemeKind {
    Bearer,
    /// The client credentials grant, with its token URL.
    Client(String),
    /// An API key: the request's key that it goes under, its name there, and what stands before it.
    Key(&'static str, String, String),
    Basic,
}

struct Scheme {
    kind: SchemeKind,
    /// The variable that holds its token or its key.
    variable: String,
}

impl Scheme {
    fn is_key_at(&self, place: &str, name: &str) -> bool {
        matches!(&self.kind, SchemeKind::Key(at, known, _) if *at == place && known.eq_ignore_ascii_case(name))
    }
}

/// A document's security schemes, and which of them its service sends.
pub(super) struct Security<'a> {
    service: &'a str,
    default: &'a Value,
    schemes: IndexMap<&'a str, Scheme>,
    /// The schemes that the service sends: those that most operations accept.
    chosen: Vec<&'a str>,
    scopes: IndexSet<&'a str>,
    pub variables: BTreeMap<String, String>,
}

impl<'a> Security<'a> {
    pub(super) fn new(
        document: &'a Document,
        service: &'a str,
        base: Option<&Url>,
        notes: &mut Vec<String>,
    ) -> Self {
        let root = document.root();
        let written = entries(&root["components"]["securitySchemes"])
            .chain(entries(&root["securityDefinitions"]));
        let written =
            written.map(|(name, scheme)| (name, document.resolve(scheme).unwrap_or(scheme)));
        let types = written.clone().map(|(_, scheme)| &scheme["type"]);
        let keys = types.filter(|kind| *kind == "apiKey").count();
        let mut security = Self {
            service,
            default: &root["security"],
            schemes: IndexMap::new(),
            chosen: Vec::new(),
            scopes: IndexSet::new(),
            variables: BTreeMap::new(),
        };
        for (name, scheme) in written {
            let Some(kind) = kind(scheme, base) else {
                notes.push(format!("tm cannot do the security scheme `{}`. Add what it needs to the service, or to a tool's `sign` hook.", toolmill_text::excerpt(name, 60)));
                continue;
            };
            let what = match kind {
                SchemeKind::Key(..) if keys > 1 => name,
                SchemeKind::Key(..) => "API_KEY",
                _ => "TOKEN",
            };
            let variable = variable(service, what);
            security.describe(&kind, &variable);
            security.schemes.insert(name, Scheme { kind, variable });
        }
        security
    }

    fn describe(&mut self, kind: &SchemeKind, own: &str) {
        let mut add = |name: String, holds: &str| self.variables.insert(name, holds.to_owned());
        let named = |what| variable(self.service, what);
        let holds = match kind {
            SchemeKind::Basic => {
                add(named("USERNAME"), "the user name");
                add(named("PASSWORD"), "the password");
                return;
            }
            SchemeKind::Key(_, name, prefix) if prefix.is_empty() => {
                format!("the whole value of `{name}`")
            }
            SchemeKind::Key(_, name, prefix) => format!("what follows `{prefix}` in {name}"),
            SchemeKind::Bearer | SchemeKind::Client(_) => "a bearer token".to_owned(),
        };
        add(own.to_owned(), &holds);
        if matches!(kind, SchemeKind::Bearer | SchemeKind::Client(_)) {
            add(named("CLIENT_ID"), "the OAuth2 client's id");
            add(named("CLIENT_SECRET"), "the OAuth2 client's secret");
        }
    }

    /// Picks the schemes that the service sends, and gathers the scopes that they need.
    pub(super) fn choose(&mut self, operations: &[Operation<'a>]) {
        let mut votes: IndexMap<Vec<&str>, usize> = IndexMap::new();
        for names in operations
            .iter()
            .flat_map(|operation| self.alternatives(operation.value))
        {
            *votes.entry(names).or_default() += 1;
        }
        // Many documents define their one scheme and never say where it applies.
        if votes.is_empty() && self.schemes.len() == 1 {
            votes.insert(self.schemes.keys().copied().collect(), 1);
        }
        let rank = |(names, count): &(Vec<&str>, usize)| {
            let kinds = names.iter().map(|name| self.schemes[name].kind.clone());
            (std::cmp::Reverse(*count), Vec::from_iter(kinds))
        };
        (self.chosen, _) = votes.into_iter().min_by_key(rank).unwrap_or_default();
        for operation in operations {
            for (name, scopes) in self.requirements(operation.value).flat_map(entries) {
                if self.chosen.contains(&name.as_str()) {
                    self.scopes.extend(list(scopes).iter().map(text));
                }
            }
        }
    }

    fn requirements(&self, operation: &'a Value) -> impl Iterator<Item = &'a Value> + use<'a> {
        let written = operation.get("security").unwrap_or(self.default);
        list(written).iter().take(16)
    }

    /// Each set of schemes that would do, and that tm can send.
    fn alternatives(&self, operation: &'a Value) -> Vec<Vec<&'a str>> {
        let names = |set| Vec::from_iter(entries(set).take(16).map(|(name, _)| name.as_str()));
        let mut sets: Vec<_> = self.requirements(operation).map(names).collect();
        sets.retain(|set| {
            !set.is_empty() && set.iter().all(|name| self.schemes.contains_key(name))
        });
        sets
    }

    /// The schemes that an operation is called with.
    fn needed(&self, operation: &'a Value) -> Vec<&Scheme> {
        let alternatives = self.alternatives(operation);
        let own = alternatives
            .first()
            .filter(|_| !alternatives.contains(&self.chosen));
        let names = own.unwrap_or(&self.chosen).iter();
        names.map(|name| &self.schemes[name]).collect()
    }

    /// The schemes that the service sends with every request.
    fn sent(&self) -> impl Iterator<Item = &Scheme> {
        self.chosen.iter().map(|name| &self.schemes[name])
    }

    pub(super) fn is_public(&self, operation: &Value) -> bool {
        let is_waived = |sets: &Vec<Value>| sets.iter().all(|set| entries(set).next().is_none());
        !self.chosen.is_empty() && operation["security"].as_array().is_some_and(is_waived)
    }

    pub(super) fn add_to_service(&self, service: &mut Value) {
        let read = |what| secret(&variable(self.service, what));
        for scheme in self.sent() {
            match &scheme.kind {
                SchemeKind::Bearer => service["auth"] = json!({"bearer": secret(&scheme.variable)}),
                SchemeKind::Basic => {
                    service["auth"] = json!({"basic": {"username": read("USERNAME"), "password": read("PASSWORD")}})
                }
                SchemeKind::Client(url) => {
                    let mut grant = json!({"token_url": literal(url), "client_id": read("CLIENT_ID"), "client_secret": read("CLIENT_SECRET")});
                    if !self.scopes.is_empty() {
                        grant["scopes"] = self.scopes.iter().copied().collect();
                    }
                    service["auth"] = json!({"oauth2": grant});
                }
                SchemeKind::Key(place, name, prefix) => {
                    service[*place][name] = format!("{prefix}{}", secret(&scheme.variable)).into()
                }
            }
        }
    }

    /// Adds to `request` what its operation needs besides what the service sends.
    pub(super) fn add_to_request(&self, operation: &'a Value, request: &mut Value) {
        let is_extra = |scheme: &&Scheme| self.sent().all(|sent| sent.kind != scheme.kind);
        for scheme in self.needed(operation).into_iter().filter(is_extra) {
            let own = secret(&scheme.variable);
            let authorization = match &scheme.kind {
                SchemeKind::Key(place, name, prefix) => {
                    request[*place][name] = format!("{prefix}{own}").into();
                    continue;
                }
                SchemeKind::Bearer | SchemeKind::Client(_) => format!("Bearer {own}"),
                SchemeKind::Basic => {
                    let [user, password] =
                        ["USERNAME", "PASSWORD"].map(|what| variable(self.service, what));
                    format!(
                        "Basic {{{{ ( secrets.{user} ~ ':' ~ secrets.{password} ) | b64encode }}}}"
                    )
                }
            };
            request["headers"]["Authorization"] = authorization.into();
        }
    }

    /// Whether the operation's credentials already fill this header, query key or cookie.
    pub(super) fn fills(&self, operation: &'a Value, place: &str, name: &str) -> bool {
        let mut needed = self.needed(operation).into_iter().chain(self.sent());
        !self.is_public(operation)
            && needed.any(|scheme| match scheme.kind {
                SchemeKind::Key(..) => scheme.is_key_at(place, name),
                _ => place == "headers" && name.eq_ignore_ascii_case("authorization"),
            })
    }

    pub(super) fn has_credentials(&self, operation: &'a Value) -> bool {
        !self.is_public(operation) && !self.needed(operation).is_empty()
    }

    /// The variable for a parameter that is really a credential, which no model should supply.
    pub(super) fn credential(&self, place: &str, name: &str, description: &str) -> Option<String> {
        let is_this = |scheme: &&Scheme| scheme.is_key_at(place, name);
        if let Some(scheme) = self.schemes.values().find(is_this) {
            return Some(scheme.variable.clone());
        }
        let plain = name.to_lowercase().replace(['-', '_'], "");
        let description = toolmill_text::head(description, 40).to_lowercase();
        let what = match (place, plain.as_str()) {
            ("headers", "authorization") => "AUTHORIZATION",
            ("headers" | "query", "apikey" | "xapikey") => "API_KEY",
            ("headers", "xauthtoken" | "xaccesstoken") => "TOKEN",
            (_, "token" | "accesstoken") if description.starts_with("authentication token") => {
                "TOKEN"
            }
            _ => return None,
        };
        Some(variable(self.service, what))
    }
}

fn kind(scheme: &Value, base: Option<&Url>) -> Option<SchemeKind> {
    let name = text(&scheme["name"]);
    let token_url = match text(&scheme["flow"]) {
        "application" => scheme["tokenUrl"].as_str(),
        _ => scheme["flows"]["clientCredentials"]["tokenUrl"].as_str(),
    };
    let token_url = token_url.and_then(|url| Url::options().base_url(base).parse(url).ok());
    let token_url = token_url.filter(|url| ["http", "https"].contains(&url.scheme()));
    let word = text(&scheme["scheme"]);
    let kind = match (text(&scheme["type"]), word.to_lowercase().as_str()) {
        ("basic", _) | ("http", "basic") => SchemeKind::Basic,
        ("oauth2", _) if let Some(url) = token_url => SchemeKind::Client(url.into()),
        ("oauth2" | "openIdConnect", _) | ("http", "bearer") => SchemeKind::Bearer,
        ("http", "digest" | "negotiate" | "ntlm") => return None,
        ("http", _) => SchemeKind::Key("headers", "Authorization".into(), token(word).ok()? + " "),
        ("apiKey", _) => match text(&scheme["in"]) {
            "header" => SchemeKind::Key("headers", token(name).ok()?, String::new()),
            "cookie" => SchemeKind::Key("cookies", token(name).ok()?, String::new()),
            "query" => SchemeKind::Key("query", key(name).ok()?, String::new()),
            _ => return None,
        },
        _ => return None,
    };
    Some(kind)
}
