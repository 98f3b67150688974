//! A service's credentials, added to a request.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use toolmill_secrets::STAND_IN;
use toolmill_workspace::{Auth, Service};

use crate::builder::RequestBuilder;
use crate::marks::Pair;
use crate::oauth::{Grant, Token};
use crate::recording::written_auth;
use crate::{Context, Scope, StageError};

/// Sets `Authorization`, unless the request has its own. Gives the OAuth2 token, if one was used.
pub(crate) async fn authorize(
    builder: &mut RequestBuilder,
    service: Option<&Service>,
    scope: &Scope<'_>,
    context: Context<'_>,
) -> Result<Option<Token>, StageError> {
    let auth = service.and_then(|service| service.auth.as_ref());
    let (Some(service), Some(auth)) = (service, auth) else {
        return Ok(None);
    };
    if builder.is_anonymous || builder.has_header("authorization") {
        return Ok(None);
    }
    builder.record_header("authorization", written_auth(auth));
    let variable = |suffix: &str| format!("{}_{suffix}", service.name.to_uppercase());
    let marked = |value, suffix| scope.marks.pair(value, &variable(suffix));
    let credential = |template, suffix: &str| {
        scope
            .credential(template, &variable(suffix))
            .map_err(StageError::Input)
    };
    let mut token = None;
    let (scheme, credential) = match auth {
        Auth::Bearer(token) => ("Bearer ", credential(token, "TOKEN")?),
        Auth::Basic { username, password } => {
            let password = credential(password, "PASSWORD")?;
            // With no password, the user name is the key.
            let mut login = if password.real.is_empty() {
                credential(username, "USERNAME")?
            } else {
                scope.text(username).map_err(StageError::Input)?
            };
            login.push_plain(":");
            if !password.real.is_empty() {
                login.push(&password);
            }
            let encoded = STANDARD.encode(&login.real);
            scope.redactor.add(&encoded);
            builder.basic = Some(login.marked);
            ("Basic ", marked(encoded, "BASIC"))
        }
        Auth::OAuth2(_) if scope.is_answered => {
            ("Bearer ", marked(STAND_IN.to_owned(), "ACCESS_TOKEN"))
        }
        Auth::OAuth2(settings) => {
            let grant = Grant::new(service, settings, builder.allowlist.as_deref(), scope)
                .map_err(StageError::Input)?;
            let fetched = context.tokens.get(grant, context).await;
            let token = token.insert(fetched.map_err(|reason| {
                let name = &service.name;
                StageError::Failed(format!(
                    "The service `{name}` got no OAuth2 token. {reason}"
                ))
            })?);
            ("Bearer ", marked(token.value.clone(), "ACCESS_TOKEN"))
        }
    };
    let mut value = Pair::plain(scheme.to_owned());
    value.push(&credential);
    builder.headers.push(("Authorization".to_owned(), value));
    Ok(token)
}
