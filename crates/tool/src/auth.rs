//! A service's credentials, added to a request.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use toolmill_secrets::STAND_IN;
use toolmill_workspace::{Auth, Service};

use crate::draft::Draft;
use crate::marks::Pair;
use crate::oauth::{Grant, Token};
use crate::recording::written_auth;
use crate::{Context, Scope, StageError};

/// Sets `Authorization`, unless the request has its own. Gives the OAuth2 token, if one was used.
pub(crate) async fn authorize(
    draft: &mut Draft,
    service: &Service,
    scope: &Scope<'_>,
    context: Context<'_>,
) -> Result<Option<Token>, StageError> {
    let Some(auth) = service
        .auth
        .as_ref()
        .filter(|_| !draft.is_anonymous && !draft.has_header("authorization"))
    else {
        return Ok(None);
    };
    draft.record_header("authorization", written_auth(auth));
    let variable = |suffix: &str| format!("{}_{suffix}", service.name.to_uppercase());
    let credential = |template, suffix: &str| {
        scope
            .credential(template, &variable(suffix))
            .map_err(StageError::Input)
    };
    match auth {
        Auth::Bearer(token) => set(draft, "Bearer", &credential(token, "TOKEN")?),
        Auth::Basic { username, password } => {
            let password = credential(password, "PASSWORD")?;
            // With no password, the user name is the key.
            let mut both = match password.real.is_empty() {
                true => credential(username, "USERNAME")?,
                false => scope.text(username).map_err(StageError::Input)?,
            };
            both.push_plain(":");
            if !password.real.is_empty() {
                both.push(&password);
            }
            let encoded = STANDARD.encode(&both.real);
            scope.protect(&encoded);
            set(
                draft,
                "Basic",
                &scope.marks.pair(encoded, &variable("BASIC")),
            );
            draft.basic = Some(both.marked);
        }
        Auth::OAuth2(_) if scope.is_answered => {
            let token = scope
                .marks
                .pair(STAND_IN.to_owned(), &variable("ACCESS_TOKEN"));
            set(draft, "Bearer", &token);
        }
        Auth::OAuth2(settings) => {
            let grant = Grant::new(service, settings, draft.allowlist.as_deref(), scope)
                .map_err(StageError::Input)?;
            let token = context
                .tokens
                .get(grant, context)
                .await
                .map_err(StageError::Failed)?;
            set(
                draft,
                "Bearer",
                &scope
                    .marks
                    .pair(token.value.clone(), &variable("ACCESS_TOKEN")),
            );
            return Ok(Some(token));
        }
    }
    Ok(None)
}

fn set(draft: &mut Draft, scheme: &str, credential: &Pair<String>) {
    let mut value = Pair::plain(format!("{scheme} "));
    value.push(credential);
    draft.replace_header("Authorization", value);
}
