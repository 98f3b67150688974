//! `error_when`: which responses are errors although their status says success.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use crate::hook::check_jq;
use crate::reader::Reader;

/// How a response with a successful status is recognised as an error.
#[derive(Debug, Default)]
pub enum ErrorRule {
    /// The conventions that many APIs share.
    #[default]
    Usual,
    Never,
    /// jq over the body, which gives false or null for a success.
    Filter(String),
}

#[derive(Deserialize, JsonSchema)]
#[schemars(description = "", extend("type" = ["string", "boolean"]))]
pub(crate) struct ErrorRuleFile(Value);

impl ErrorRuleFile {
    /// Checks the rule. `parent` is the pointer to the service or the request.
    pub(crate) fn check(self, reader: &mut Reader, parent: &str) -> ErrorRule {
        let at = format!("{parent}/error_when");
        match self.0 {
            Value::String(filter) => {
                check_jq(reader, &at, &filter);
                ErrorRule::Filter(filter)
            }
            Value::Bool(true) => {
                let help = "Write a jq filter such as `.code != 0`, or false for none.";
                reader.error(&at, "every response would be an error", help);
                ErrorRule::Usual
            }
            _ => ErrorRule::Never,
        }
    }
}
