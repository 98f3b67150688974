//! What an operation gives back, for every door.

use serde_json::{Value, json};
use toolmill_store::Error as StoreError;
use toolmill_text::excerpt;
use toolmill_workspace::{LoadError, Problem};

use crate::Role;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why an operation did nothing. Each text says what to do next.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("Access denied. {} role required.", .0.title())]
    NeedsRole(Role),
    /// What no agent may do, or not this one.
    #[error("Access denied. {0}")]
    Denied(String),
    #[error("Agent not found: '{0}'. Use list_agents to get available keys.")]
    AgentNotFound(String),
    #[error("{0}")]
    Unauthenticated(&'static str),
    #[error("{0}")]
    NotFound(String),
    /// The request or the settings are at fault.
    #[error("{0}")]
    Refused(String),
    #[error(transparent)]
    Load(#[from] LoadError),
    #[error(transparent)]
    Store(#[from] StoreError),
    /// It was tried, and went wrong.
    #[error("{0}")]
    Failed(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Success,
    Failed,
    Unstarted,
}

/// One JSON object with a `status`.
#[derive(Debug)]
pub struct Reply {
    pub outcome: Outcome,
    pub body: Value,
}

impl Error {
    pub(crate) fn agent_not_found(key: &str) -> Self {
        Self::AgentNotFound(excerpt(key, 200))
    }

    pub(crate) fn command_changed() -> Self {
        Self::Refused(
            "The command is no longer the one that was approved, so it was not started. Call agents_spawn again.".to_owned(),
        )
    }

    pub fn outcome(&self) -> Outcome {
        match self {
            Self::Store(
                StoreError::Newer { .. }
                | StoreError::Url(_)
                | StoreError::Import { .. }
                | StoreError::NotEmpty(_),
            ) => Outcome::Unstarted,
            Self::Store(_) | Self::Failed(_) => Outcome::Failed,
            _ => Outcome::Unstarted,
        }
    }

    /// The places in files, if that is where the fault lies.
    pub fn problems(&self) -> &[Problem] {
        match self {
            Self::Load(LoadError::Broken(problems)) => problems,
            _ => &[],
        }
    }
}

impl Reply {
    /// `fields` is an object.
    pub fn new(outcome: Outcome, fields: Value) -> Self {
        let status = match outcome {
            Outcome::Success => "success",
            Outcome::Failed | Outcome::Unstarted => "error",
        };
        let body = json!({"status": status});
        Self { outcome, body }.with(fields)
    }

    pub fn success(fields: Value) -> Self {
        Self::new(Outcome::Success, fields)
    }

    /// Adds the fields of an object.
    pub fn with(self, fields: Value) -> Self {
        Self {
            body: merged([self.body, fields]),
            ..self
        }
    }

    pub fn stamped(self) -> Self {
        self.with(json!({"timestamp": format!("{:.3}", jiff::Timestamp::now())}))
    }
}

impl From<Error> for Reply {
    fn from(error: Error) -> Self {
        let mut fields = json!({});
        if let Error::AgentNotFound(key) = &error {
            fields["agentKey"] = json!(key);
        }
        fields["error"] = error.to_string().into();
        if !error.problems().is_empty() {
            fields["problems"] = json!(error.problems());
        }
        Self::new(error.outcome(), fields)
    }
}

/// The fields of several objects as one, in order.
pub(crate) fn merged(objects: impl IntoIterator<Item = Value>) -> Value {
    let fields = objects.into_iter().filter_map(|object| match object {
        Value::Object(fields) => Some(fields),
        _ => None,
    });
    fields.flatten().collect()
}
