//! A reply as every front end sends it: one JSON object with a `status`.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use toolmill_payload::Payload;
use toolmill_store::Error as StoreError;
use toolmill_trace::{Run, Status};
use toolmill_workspace::{LoadError, Problem};

use crate::error::{Error, ErrorCode, Result};
use crate::large::LargeValues;

/// How an operation ended, as in the exit codes 0 to 3.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Outcome {
    #[default]
    Success,
    Failed,
    Unstarted,
    /// Its run is stored until a person decides.
    Waiting,
}

/// What a reply says of a run that waits. A model reads it too.
pub const WAITING: &str =
    "The run waits for a person's decision, and then goes on by itself. Do not start it again.";

impl Outcome {
    /// How `run` stands, as it is stored.
    pub fn of_run(run: &Run) -> Self {
        match run.run_status {
            Status::Success | Status::Running => Self::Success,
            Status::Waiting => Self::Waiting,
            Status::Error if run.unstarted => Self::Unstarted,
            Status::Error | Status::Cancelled | Status::Interrupted => Self::Failed,
        }
    }

    /// The outcome of a report, which has failed if it has an `error`.
    pub fn of<E>(error: &Option<E>) -> Self {
        error.as_ref().map_or(Self::Success, |_| Self::Failed)
    }
}

/// An operation's reply, or its error, as JSON.
#[derive(Debug)]
pub struct Reply {
    pub outcome: Outcome,
    pub body: Value,
    /// What was taken out of `body`, if the reply is only to be written. Serialising puts it back.
    pub large: LargeValues,
}

impl Serialize for Reply {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.large.within(&self.body).serialize(serializer)
    }
}

impl Reply {
    /// `fields` is a struct or a JSON object.
    pub fn new(outcome: Outcome, fields: impl Serialize) -> Self {
        let status = match outcome {
            Outcome::Success => "success",
            Outcome::Waiting => "waiting",
            Outcome::Failed | Outcome::Unstarted => "error",
        };
        let mut body = Map::from_iter([("status".to_owned(), status.into())]);
        if let Value::Object(fields) = json!(fields) {
            body.extend(fields);
        }
        if outcome == Outcome::Waiting {
            let message = match body.get("missingSecrets") {
                Some(_) => {
                    "The run waits for its user's secrets, which are never stored. Send those in `missingSecrets` again to continue it."
                }
                None => WAITING,
            };
            body.insert("message".to_owned(), message.into());
        }
        Self::of_body(outcome, body.into())
    }

    pub fn of_body(outcome: Outcome, body: Value) -> Self {
        Self {
            outcome,
            body,
            large: LargeValues::default(),
        }
    }

    /// As [`Self::new`], for a reply that is only to be written, and whose `payloads` may be large.
    pub fn for_writing<T: Serialize>(
        outcome: Outcome,
        mut fields: T,
        payloads: fn(&mut T) -> Vec<&mut Payload>,
    ) -> Self {
        let large = LargeValues::take(payloads(&mut fields));
        Self {
            large,
            ..Self::new(outcome, fields)
        }
    }

    pub fn success(fields: impl Serialize) -> Self {
        Self::new(Outcome::Success, fields)
    }

    pub fn stamped(mut self) -> Self {
        self.body["timestamp"] = format!("{:.3}", jiff::Timestamp::now()).into();
        self
    }

    /// Why it is no success.
    pub fn error(&self) -> Option<&str> {
        self.body["error"].as_str()
    }

    /// Turns it into a failure that keeps its fields.
    pub fn fail(&mut self, outcome: Outcome, error: impl Into<String>) {
        self.outcome = outcome;
        self.body["status"] = "error".into();
        self.body["error"] = error.into().into();
    }

    pub fn remove(&mut self, field: &str) -> Option<Value> {
        self.body.as_object_mut()?.shift_remove(field)
    }

    /// Reads it as an operation's reply type.
    pub fn decode<T: DeserializeOwned>(&self) -> Result<T> {
        T::deserialize(&self.body).map_err(|error| {
            Error::Failed(format!(
                "The server's reply cannot be read: {error}. Use the version of tm that the server has."
            ))
        })
    }
}

impl Error {
    /// Rebuilds an error from the `body` that a server sent for it.
    pub fn from_reply(code: ErrorCode, body: &Value) -> Self {
        use ErrorCode::*;
        if let Ok(problems) = Vec::<Problem>::deserialize(&body["problems"]) {
            let problems = problems.into_iter().map(Problem::with_start_highlighted);
            return LoadError::Broken(problems.collect()).into();
        }
        let text = body["error"].as_str().unwrap_or_default().to_owned();
        match code {
            AccessDenied => Self::Denied(text),
            AgentNotFound | NotFound => match body["agentKey"].as_str() {
                Some(key) => Self::AgentNotFound(key.to_owned()),
                None => Self::NotFound(text),
            },
            Failed | TooManyRuns | ServerBusy | RateLimited | StoreUnavailable | StoreFailed
            | Internal => Self::Failed(text),
            Unauthenticated | InvalidRequest | InvalidFiles | UntrustedOrigin
            | MethodNotAllowed | RequestTimeout | RequestTooLarge => Self::Refused(text),
        }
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
