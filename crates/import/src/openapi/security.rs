//! A document's security schemes as credentials that read secrets.

use std::collections::BTreeMap;

use indexmap::{IndexMap, IndexSet};
use serde_json::{Value, json};
use url::Url;

use super::Operation;
use super::document::{Document, entries, list, text};
use crate::names::variable;
use crate::placeholders::{key, literal, secret, token};

/// In the order of preference.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    Bearer,
    /// The client credentials grant, with its token URL.
    Client(String),
    /// The key of a request that it goes under, its name there, and what stands before it.
    Key(&'static str, String, String),
    Basic,
}

struct Scheme {
    kind: Kind,
    /// For a token or a key.
    variable: String,
}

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
        operations: &[Operation<'a>],
        service: &'a str,
        base: Option<&Url>,
        notes: &mut Vec<String>,
    ) -> Self {
        let root = document.root();
        let written = entries(&root["components"]["securitySchemes"])
            .chain(entries(&root["securityDefinitions"]));
        let written: Vec<_> = written
            .map(|(name, it)| (name, document.resolve(it).unwrap_or(it)))
            .collect();
        let keys = written
            .iter()
            .filter(|(_, it)| it["type"] == "apiKey")
            .count();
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
                Kind::Key(..) if keys > 1 => name,
                Kind::Key(..) => "API_KEY",
                _ => "TOKEN",
            };
            let variable = variable(service, what);
            security.describe(&kind, &variable);
            security.schemes.insert(name, Scheme { kind, variable });
        }
        security.choose(operations);
        security
    }

    fn describe(&mut self, kind: &Kind, own: &str) {
        let mut add = |name: &str, holds: &str| {
            drop(self.variables.insert(name.to_owned(), holds.to_owned()))
        };
        match kind {
            Kind::Basic => {
                add(&variable(self.service, "USERNAME"), "the user name");
                add(&variable(self.service, "PASSWORD"), "the password");
            }
            Kind::Key(_, name, prefix) if prefix.is_empty() => {
                add(own, &format!("the whole value of `{name}`"))
            }
            Kind::Key(_, name, prefix) => add(own, &format!("what follows `{prefix}` in {name}")),
            Kind::Bearer | Kind::Client(_) => {
                add(own, "a bearer token");
                add(
                    &variable(self.service, "CLIENT_ID"),
                    "the OAuth2 client's id",
                );
                add(
                    &variable(self.service, "CLIENT_SECRET"),
                    "the OAuth2 client's secret",
                );
            }
        }
    }

    fn choose(&mut self, operations: &[Operation<'a>]) {
        let mut votes: IndexMap<Vec<&str>, usize> = IndexMap::new();
        for names in operations.iter().flat_map(|it| self.alternatives(it.value)) {
            *votes.entry(names).or_default() += 1;
        }
        // Many documents define their one scheme and never say where it applies.
        if votes.is_empty() && self.schemes.len() == 1 {
            votes.insert(self.schemes.keys().copied().collect(), 1);
        }
        let kinds = |names: &[&str]| {
            names
                .iter()
                .map(|it| self.schemes[*it].kind.clone())
                .collect::<Vec<_>>()
        };
        let best = votes
            .into_iter()
            .min_by_key(|(names, count)| (std::cmp::Reverse(*count), kinds(names)));
        self.chosen = best.map(|(names, _)| names).unwrap_or_default();
        let asked = operations
            .iter()
            .flat_map(|it| list(self.requirements(it.value)).iter().take(16));
        let asked = asked
            .flat_map(entries)
            .filter(|(name, _)| self.chosen.contains(&name.as_str()));
        self.scopes = asked
            .flat_map(|(_, scopes)| list(scopes))
            .map(text)
            .collect();
    }

    fn requirements(&self, operation: &'a Value) -> &'a Value {
        operation.get("security").unwrap_or(self.default)
    }

    /// Each set of schemes that would do, and that tm can send.
    fn alternatives(&self, operation: &'a Value) -> Vec<Vec<&'a str>> {
        let all = list(self.requirements(operation)).iter().take(16);
        all.map(|it| {
            entries(it)
                .take(16)
                .map(|(name, _)| name.as_str())
                .collect::<Vec<_>>()
        })
        .filter(|names| !names.is_empty() && names.iter().all(|it| self.schemes.contains_key(it)))
        .collect()
    }

    fn needed(&self, operation: &'a Value) -> Vec<&'a str> {
        let mut alternatives = self.alternatives(operation);
        match alternatives.is_empty() || alternatives.contains(&self.chosen) {
            true => self.chosen.clone(),
            false => alternatives.swap_remove(0),
        }
    }

    pub(super) fn is_public(&self, operation: &Value) -> bool {
        let is_waived = |it: &Vec<Value>| it.iter().all(|it| entries(it).next().is_none());
        !self.chosen.is_empty() && operation["security"].as_array().is_some_and(is_waived)
    }

    pub(super) fn add_to_service(&self, service: &mut Value) {
        let read = |what| secret(&variable(self.service, what));
        for scheme in self.chosen.iter().map(|name| &self.schemes[name]) {
            match &scheme.kind {
                Kind::Bearer => service["auth"] = json!({"bearer": secret(&scheme.variable)}),
                Kind::Basic => {
                    service["auth"] = json!({"basic": {"username": read("USERNAME"), "password": read("PASSWORD")}})
                }
                Kind::Client(url) => {
                    let mut grant = json!({"token_url": literal(url), "client_id": read("CLIENT_ID"), "client_secret": read("CLIENT_SECRET")});
                    if !self.scopes.is_empty() {
                        grant["scopes"] = self.scopes.iter().copied().collect();
                    }
                    service["auth"] = json!({"oauth2": grant});
                }
                Kind::Key(place, name, prefix) => {
                    service[*place][name] = format!("{prefix}{}", secret(&scheme.variable)).into()
                }
            }
        }
    }

    /// What an operation needs besides what its service sends: the place, the name and the value.
    pub(super) fn extras(&self, operation: &'a Value) -> Vec<(&'static str, String, String)> {
        let needed = self
            .needed(operation)
            .into_iter()
            .map(|name| &self.schemes[name]);
        let is_sent = |scheme: &Scheme| {
            self.chosen
                .iter()
                .any(|it| self.schemes[it].kind == scheme.kind)
        };
        let extra = |scheme: &Scheme| {
            let own = secret(&scheme.variable);
            let authorization = match &scheme.kind {
                Kind::Key(place, name, prefix) => {
                    return (*place, name.clone(), format!("{prefix}{own}"));
                }
                Kind::Bearer | Kind::Client(_) => format!("Bearer {own}"),
                Kind::Basic => {
                    let [user, password] =
                        ["USERNAME", "PASSWORD"].map(|it| variable(self.service, it));
                    format!(
                        "Basic {{{{ ( secrets.{user} ~ ':' ~ secrets.{password} ) | b64encode }}}}"
                    )
                }
            };
            ("headers", "Authorization".to_owned(), authorization)
        };
        needed.filter(|it| !is_sent(it)).map(extra).collect()
    }

    /// Whether the operation's credentials already fill this header, query key or cookie.
    pub(super) fn fills(&self, operation: &'a Value, place: &str, name: &str) -> bool {
        let mut needed = self
            .needed(operation)
            .into_iter()
            .chain(self.chosen.iter().copied());
        !self.is_public(operation)
            && needed.any(|scheme| match &self.schemes[scheme].kind {
                Kind::Key(known_place, known, _) => {
                    *known_place == place && known.eq_ignore_ascii_case(name)
                }
                _ => place == "headers" && name.eq_ignore_ascii_case("authorization"),
            })
    }

    pub(super) fn has_credentials(&self, operation: &'a Value) -> bool {
        !self.is_public(operation) && !self.needed(operation).is_empty()
    }

    /// The variable for a parameter that is really a credential, which no model should supply.
    pub(super) fn credential(&self, place: &str, name: &str, description: &str) -> Option<String> {
        let is_this = |it: &&Scheme| matches!(&it.kind, Kind::Key(known_place, known, _) if *known_place == place && known.eq_ignore_ascii_case(name));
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

fn kind(scheme: &Value, base: Option<&Url>) -> Option<Kind> {
    let name = text(&scheme["name"]);
    let token_url = match scheme["flow"] == "application" {
        true => &scheme["tokenUrl"],
        false => &scheme["flows"]["clientCredentials"]["tokenUrl"],
    };
    let token_url = token_url
        .as_str()
        .and_then(|it| Url::options().base_url(base).parse(it).ok());
    let word = text(&scheme["scheme"]);
    Some(
        match (text(&scheme["type"]), word.to_lowercase().as_str()) {
            ("basic", _) | ("http", "basic") => Kind::Basic,
            ("oauth2", _)
                if let Some(url) =
                    token_url.filter(|it| ["http", "https"].contains(&it.scheme())) =>
            {
                Kind::Client(url.into())
            }
            ("oauth2" | "openIdConnect", _) | ("http", "bearer") => Kind::Bearer,
            ("http", "digest" | "negotiate" | "ntlm") => return None,
            ("http", _) => Kind::Key(
                "headers",
                "Authorization".to_owned(),
                token(word).ok()? + " ",
            ),
            ("apiKey", _) => match text(&scheme["in"]) {
                "header" => Kind::Key("headers", token(name).ok()?, String::new()),
                "cookie" => Kind::Key("cookies", token(name).ok()?, String::new()),
                "query" => Kind::Key("query", key(name).ok()?, String::new()),
                _ => return None,
            },
            _ => return None,
        },
    )
}
