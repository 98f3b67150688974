//! Models that take no images and PDFs.

use std::borrow::Cow;

use toolmill_trace::{Attachment, Message, Role};
use toolmill_workspace::ProviderKind;

use crate::presets::ResolvedModel;

/// Why `model` is known to take no files, and what to do about it.
fn objection(model: &ResolvedModel) -> Option<String> {
    const ADVICE: &str = "Give the agent a preset whose model takes images and PDFs.";
    match model.provider.kind {
        ProviderKind::Local => Some(format!("the embedded model reads only text. {ADVICE}")),
        ProviderKind::Cli => Some(format!(
            "the provider '{}' is a coding CLI. Name the file's path in the message, so that the CLI reads it itself.",
            model.provider.name
        )),
        _ if model.preset.takes_files == Some(false) => Some(format!(
            "the preset of the model '{}' says `takes_files: false`. {ADVICE}",
            model.name
        )),
        _ => None,
    }
}

/// Fails if a user has sent `files` to a model that takes none.
pub(crate) fn check_files<'a>(
    model: &ResolvedModel,
    files: impl IntoIterator<Item = &'a Attachment>,
) -> Result<(), String> {
    let first = files.into_iter().find(|file| !file.withheld);
    match first.and_then(|file| Some((file, objection(model)?))) {
        Some((file, why)) => Err(format!("The file '{}' cannot be sent: {why}", file.name)),
        None => Ok(()),
    }
}

/// `messages` as `model` can take them. One that takes no files is only told of those that tools gave.
pub(super) fn fitted<'a>(
    model: &ResolvedModel,
    messages: &'a [Message],
) -> Result<Cow<'a, [Message]>, String> {
    if messages.iter().all(|it| it.files.is_empty()) || objection(model).is_none() {
        return Ok(messages.into());
    }
    let of_user = messages.iter().filter(|it| it.role == Role::User);
    check_files(model, of_user.flat_map(|message| &message.files))?;
    let mut messages = messages.to_vec();
    let files = messages.iter_mut().flat_map(|message| &mut message.files);
    files.for_each(Attachment::withhold);
    Ok(messages.into())
}
