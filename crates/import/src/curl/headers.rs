//! A command's headers and login, shared out between the tool and its service.

use serde_json::{Map, Value, json};
use toolmill_workspace::json::{entries, text};

use super::command::{Command, has_header};
use super::credentials;
use super::secrets::Secrets;
use crate::names::is_among;
use crate::placeholders::{literal, secret, token};

/// The headers that a client sets for itself.
const OWN_HEADERS: &str =
    "accept-encoding connection content-length host proxy-authorization te transfer-encoding";
/// The headers that a browser adds to everything.
const BROWSER_HEADERS: &str = "accept-language cache-control dnt if-modified-since if-none-match \
    origin pragma priority referer upgrade-insecure-requests user-agent";

#[derive(Default)]
pub(super) struct Headers {
    /// The `auth` of a new service. `shared` are that service's headers, and `own` the tool's.
    pub auth: Value,
    pub shared: Map<String, Value>,
    pub own: Map<String, Value>,
    pub content_type: String,
}

impl Headers {
    /// Sorts a command's headers. A service that exists is left alone, so the tool gets the
    /// credentials that it lacks.
    pub(super) fn read(command: &Command, secrets: &mut Secrets<'_>) -> Result<Self, String> {
        let mut headers = Self::default();
        let is_browser = command.headers.iter().any(|(name, value)| {
            name.to_lowercase().starts_with("sec-") || value.starts_with("Mozilla/")
        });
        for (name, value) in &command.headers {
            let lowered = name.to_lowercase();
            let is_in = |list: &str| is_among(list, &lowered);
            let is_noise = is_browser && (is_in(BROWSER_HEADERS) || lowered.starts_with("sec-"));
            if is_in(OWN_HEADERS) || is_noise || (lowered == "accept" && value == "*/*") {
                continue;
            }
            let name = token(name)
                .map_err(|_| "A header's name holds a character that none may. Mend its -H.")?;
            if lowered == "content-type" {
                headers.content_type.clone_from(value);
            } else if !credentials::is_in(&name, &value.as_str().into()) {
                headers.own.insert(name, literal(value).into());
            } else if !is_supplied(&name, value, secrets) {
                headers.add_credential(name, value, secrets);
            }
        }
        let url = &command.url;
        let in_url = (!url.username().is_empty() || url.password().is_some())
            .then(|| format!("{}:{}", url.username(), url.password().unwrap_or_default()));
        if let Some(login) = command.login.clone().or(in_url)
            && !has_header(&command.headers, "authorization")
            && !is_supplied("Authorization", "Basic login", secrets)
        {
            headers.add_login(&login, secrets);
        }
        Ok(headers)
    }

    fn add_credential(&mut self, name: String, value: &str, secrets: &mut Secrets<'_>) {
        const SCHEMES: &str = "bearer basic token bot apikey api-key key oauth";
        let split = value.split_once(' ').filter(|(scheme, _)| {
            name.eq_ignore_ascii_case("authorization") && is_among(SCHEMES, &scheme.to_lowercase())
        });
        let is_new = secrets.existing.is_none();
        let template = match split {
            Some((scheme, token)) => {
                let holds = format!("what follows `{scheme}` in the header {name}");
                let token = secrets.placeholder("TOKEN", &holds, token.trim());
                if is_new && scheme.eq_ignore_ascii_case("bearer") {
                    self.auth = json!({"bearer": token});
                    return;
                }
                format!("{scheme} {token}")
            }
            None => secrets.placeholder(&name, &format!("the value of the header {name}"), value),
        };
        if is_new {
            self.shared.insert(name, template.into());
        } else {
            self.own.insert(name, template.into());
        }
    }

    /// Adds basic authentication. The user name is a secret too: many APIs take their key there.
    fn add_login(&mut self, login: &str, secrets: &mut Secrets<'_>) {
        // A password that curl would ask for has no value, and so shares its variable with nothing.
        let (user, password) = login.split_once(':').unwrap_or((login, "\0"));
        let user = secrets.variable("USERNAME", "the user name, or the key in its place", user);
        let password =
            (!password.is_empty()).then(|| secrets.variable("PASSWORD", "the password", password));
        if secrets.existing.is_none() {
            self.auth = json!({"basic": {"username": secret(&user)}});
            if let Some(password) = password {
                self.auth["basic"]["password"] = secret(&password).into();
            }
        } else {
            let password = password.map_or(String::new(), |name| format!("~ secrets.{name} "));
            let template =
                format!("Basic {{{{ ( secrets.{user} ~ ':' {password}) | b64encode }}}}");
            self.own.insert("Authorization".to_owned(), template.into());
        }
    }
}

/// Whether the service sends a credential of this kind in the header `name`. The person is told if so.
fn is_supplied(name: &str, value: &str, secrets: &mut Secrets<'_>) -> bool {
    let Some(service) = secrets.existing else {
        return false;
    };
    let scheme = |text: &str| {
        let word = text.split_once(' ').map(|(word, _)| word.to_lowercase());
        word.filter(|word| word.chars().all(|c| c.is_ascii_alphabetic() || c == '-'))
    };
    let header = entries(&service["headers"]).find(|(known, _)| known.eq_ignore_ascii_case(name));
    let is_supplied = match (header, &service["auth"]) {
        _ if !name.eq_ignore_ascii_case("authorization") => header.is_some(),
        (Some((_, sent)), _) => scheme(text(sent)) == scheme(value),
        (None, auth) if auth.get("basic").is_some() => scheme(value).as_deref() == Some("basic"),
        (None, auth) => auth.is_object() && scheme(value).as_deref() == Some("bearer"),
    };
    secrets.notes.extend(is_supplied.then(|| {
        format!(
            "The tool sends the {name} of the service `{}`, not the command's. If they differ, import it with another --service.",
            secrets.service
        )
    }));
    is_supplied
}
