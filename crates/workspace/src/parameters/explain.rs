//! Validation errors as sentences that a model or a person can act on.

use jsonschema::ValidationError;
use jsonschema::error::ValidationErrorKind;

use super::ArgumentError;
use crate::document::dotted;

/// The longest value that an error quotes. It is quoted whole or not at all: half of a secret would
/// escape redaction.
const LONGEST_QUOTED: usize = 120;

pub(super) fn argument_error(
    error: &ValidationError<'_>,
    unknown_reported: bool,
) -> Option<ArgumentError> {
    let pointer = error.instance_path().to_string();
    let text = match error.kind() {
        ValidationErrorKind::AdditionalProperties { .. }
            if pointer.is_empty() && unknown_reported =>
        {
            return None;
        }
        ValidationErrorKind::Required { property } => {
            let name = dotted(&format!("{pointer}/{}", crate::json::text(property)));
            format!("The required argument `{name}` is missing.")
        }
        _ if pointer.is_empty() => format!("Invalid arguments: {}.", reason(error)),
        _ => format!(
            "Invalid argument `{}`: {}.",
            dotted(&pointer),
            reason(error)
        ),
    };
    Some((text, pointer))
}

/// Why a value fits none of its alternatives, for each that has the value's type.
pub(super) fn unmet_choice(error: &ValidationError<'_>) -> Option<String> {
    let name = match error.instance_path().to_string() {
        pointer if pointer.is_empty() => "The arguments".to_owned(),
        pointer => format!("`{}`", dotted(&pointer)),
    };
    Some(format!(
        "{name} must fit one of several forms: {}.",
        alternatives(error)?
    ))
}

fn alternatives(error: &ValidationError<'_>) -> Option<String> {
    const MOST_SHOWN: usize = 6;
    let (ValidationErrorKind::AnyOf { context } | ValidationErrorKind::OneOfNotValid { context }) =
        error.kind()
    else {
        return None;
    };
    let is_of_other_type = |inner: &ValidationError<'_>| {
        matches!(inner.kind(), ValidationErrorKind::Type { .. })
            && inner.instance_path() == error.instance_path()
    };
    let mut nearest = Vec::from_iter(context.iter().filter(|it| !it.iter().any(is_of_other_type)));
    if nearest.is_empty() {
        nearest.extend(context);
    }
    let fault = |inner: &ValidationError<'_>| {
        let pointer = inner.instance_path().to_string();
        let what = match (inner.kind(), alternatives(inner)) {
            (ValidationErrorKind::Required { property }, _) => {
                let name = dotted(&format!("{pointer}/{}", crate::json::text(property)));
                return format!("`{name}` is missing");
            }
            (_, Some(deeper)) => format!("({deeper})"),
            (_, None) => reason(inner),
        };
        if inner.instance_path() == error.instance_path() {
            return what;
        }
        format!("in `{}`, {what}", dotted(&pointer))
    };
    let each = nearest
        .iter()
        .take(MOST_SHOWN)
        .map(|faults| Vec::from_iter(faults.iter().take(MOST_SHOWN).map(fault)).join(" and "));
    Some(Vec::from_iter(each).join("; or "))
}

pub(super) fn value_error(error: &ValidationError<'_>, whole: &str) -> String {
    match error.instance_path().to_string() {
        pointer if pointer.is_empty() => format!("{whole}: {}", reason(error)),
        pointer => format!("`{}`: {}", dotted(&pointer), reason(error)),
    }
}

fn reason(error: &ValidationError<'_>) -> String {
    let value = error.instance().to_string();
    let value = if value.len() <= LONGEST_QUOTED {
        value.as_str()
    } else {
        "the value"
    };
    match error.kind() {
        // The validator's own text lists only the first few choices.
        ValidationErrorKind::Enum { options }
            if options.as_array().is_some_and(|all| all.len() <= 50) =>
        {
            format!("{value} is not one of {options}")
        }
        _ => error.masked_with(value).to_string(),
    }
}
