//! Which calls wait for a person, and who is told of that.

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};
use toolmill_script::Reference;

use crate::hook::check_jq;
use crate::json::child;
use crate::problem::suggest;
use crate::reader::Reader;
use crate::{Parameters, Problem, Templated, Tool, matches_tool};

/// Which calls of a tool wait for a person.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum ApprovalRule {
    #[default]
    Never,
    Always,
    /// jq over the arguments, which gives false or null for a call that need not wait.
    When(String),
}

impl ApprovalRule {
    /// A field that the condition reads from the arguments, and that `parameters` never gives. It is null,
    /// so the condition would let every call through.
    pub(crate) fn unknown_field(&self, parameters: &Parameters) -> Option<&str> {
        let Self::When(condition) = self else {
            return None;
        };
        if parameters.is_open() {
            return None;
        }
        // Past a pipe, or within a function's brackets, `.` may be something else.
        let is_word = |c: char| c.is_ascii_alphanumeric() || c == '_';
        let mut previous = ' ';
        for (at, c) in condition.char_indices() {
            if c == '|' || c == '"' || (c == '(' && is_word(previous)) {
                break;
            }
            let name = condition
                .get(at + 1..)
                .and_then(|rest| rest.split(|c| !is_word(c)).next())
                .unwrap_or_default();
            let starts_path = c == '.' && !is_word(previous) && !"])?.".contains(previous);
            if starts_path
                && name.starts_with(|c: char| !c.is_ascii_digit())
                && parameters.names().all(|known| known != name)
            {
                return Some(name);
            }
            previous = c;
        }
        None
    }
}

/// Who may decide on a tool's calls.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Decider {
    #[default]
    Admin,
    User,
}

#[derive(Deserialize, JsonSchema)]
#[schemars(description = "", extend("type" = ["boolean", "string"]))]
pub(crate) struct ApprovalRuleFile(Value);

impl ApprovalRuleFile {
    pub(crate) fn check(self, reader: &mut Reader, at: &str) -> ApprovalRule {
        match self.0 {
            Value::Bool(false) => ApprovalRule::Never,
            Value::Bool(true) => ApprovalRule::Always,
            Value::String(condition) if !condition.trim().is_empty() => {
                check_jq(reader, at, &condition);
                ApprovalRule::When(condition)
            }
            _ => {
                let help = "Write true, false, or a jq condition such as `.amount > 100`.";
                reader.error(at, "this is no rule for an approval", help);
                ApprovalRule::Always
            }
        }
    }
}

/// The `approvals` of tm.yaml.
pub struct ApprovalRules(pub(crate) IndexMap<String, ApprovalRule>);

impl ApprovalRules {
    pub(crate) fn check(reader: &mut Reader, written: IndexMap<String, ApprovalRuleFile>) -> Self {
        let entry = |(pattern, rule): (String, ApprovalRuleFile)| {
            let rule = rule.check(reader, &child("/approvals", &pattern));
            (pattern, rule)
        };
        Self(written.into_iter().map(entry).collect())
    }

    /// Fails if the entry that names `tool` reads a field that it does not have. A glob may be meant for only some of its tools.
    pub(crate) fn check_against(&self, tool: &Tool, reader: &Reader) -> Result<(), Problem> {
        let Some(field) = self
            .0
            .get(&tool.name)
            .and_then(|rule| rule.unknown_field(&tool.parameters))
        else {
            return Ok(());
        };
        let span = reader.value_span(&child("/approvals", &tool.name));
        let help = suggest(field, tool.parameters.names(), "Use one of its parameters.");
        Err(Problem::at(
            &reader.source,
            span,
            format!("{} has no parameter `{field}`", tool.name),
            help,
        ))
    }

    /// The rule of the last entry that matches `tool`, so that a later entry can make an exception.
    pub fn of(&self, tool: &str) -> Option<&ApprovalRule> {
        let mut entries = self.0.iter();
        Some(entries.rfind(|(pattern, _)| matches_tool(pattern, tool))?.1)
    }
}

/// The tool that is called when a run starts to wait for a person.
pub struct Notification {
    pub tool: String,
    pub args: Templated,
    pub references: Vec<Reference>,
}

#[derive(Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub(crate) struct NotificationFile {
    /// The tool's name.
    tool: Option<String>,
    /// The tool's arguments. Their placeholders may read `approval.id`, `approval.summary`, `approval.debugId` and `approval.expiresAt`.
    #[serde(default)]
    args: Map<String, Value>,
}

impl NotificationFile {
    pub(crate) fn check(self, reader: &mut Reader) -> Option<Notification> {
        let tool = reader.require("/notify", "tool", self.tool, "Name the tool to call.")?;
        reader.apart(&["approval", "vars", "env"], |reader| {
            Some(Notification {
                tool,
                args: reader.templated("/notify/args", self.args.into()),
                references: reader.references_since(0),
            })
        })
    }
}
