//! A recorded run, and the behavior that its replay must keep.

use toolmill_trace::Steps;

/// One recorded run, ready to replay.
#[derive(Clone, Debug, Default)]
pub struct Journal {
    pub steps: Steps,
    pub edition: Edition,
}

/// The set of [`Behavior`]s with which a run was recorded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Edition {
    /// That of a recording without `"strict": true`.
    Lenient,
    Strict,
    /// That of a recording with `"edition": 3`.
    #[default]
    Third,
}

/// Something that tm does now and once did not, and that changes the requests of a run.
///
/// The replay of an older recording goes without it, or its requests would not match.
#[derive(Clone, Copy, Debug)]
pub enum Behavior {
    /// A 2xx response fails if its body reports an error.
    DetectEmbeddedErrors,
    /// A list that may be only a part gets a notice.
    NoticeIncompleteLists,
    /// An error names the writes that went out before it.
    ReportWritesInErrors,
    /// Placeholders in mocks and in `dry_run_response` are filled in.
    FillMockPlaceholders,
    /// A form's empty values are spelt as its styles say.
    NormalizeEmptyFormValues,
    /// A learned secret in a path is recorded as its reference, whatever its escapes.
    ReferenceSecretsInPaths,
    /// A model is shown references in the place of the credentials in a tool's result.
    HideCredentialsFromModels,
    /// A model is not shown the base64 of an HTTP response.
    HideBinaryBodiesFromModels,
    /// A conversation that is too long for its model is compacted.
    CompactConversations,
    /// An answer that does not fit its schema goes back to the model.
    CorrectAnswers,
}

impl Behavior {
    /// The first edition that has it.
    pub(crate) fn since(self) -> Edition {
        match self {
            Self::DetectEmbeddedErrors
            | Self::NoticeIncompleteLists
            | Self::ReportWritesInErrors
            | Self::FillMockPlaceholders
            | Self::NormalizeEmptyFormValues
            | Self::ReferenceSecretsInPaths
            | Self::HideCredentialsFromModels
            | Self::HideBinaryBodiesFromModels => Edition::Strict,
            Self::CompactConversations | Self::CorrectAnswers => Edition::Third,
        }
    }
}
