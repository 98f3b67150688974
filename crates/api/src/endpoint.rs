//! An operation's declaration, and the schemas and checks that are derived from it.

use std::sync::{Arc, OnceLock};

use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use toolmill_workspace::Parameters;

use crate::app_runs::ContinueRun;
use crate::declare::Operation;
use crate::error::{Error, Result};
use crate::policy::Rule;
use crate::reviews::ScoreRun;
use crate::runs::{ResumeRun, RunAgentTest, TestTool};
use crate::tasks::RunTask;

const REST_ONLY: &str = "x-rest-only";

/// Marks an argument that the operation's MCP tool does not have.
pub(crate) fn rest_only(schema: &mut Schema) {
    schema.insert(REST_ONLY.to_owned(), true.into());
}

/// What an operation that is also a tool does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    Read,
    /// It changes the store.
    Change,
    /// It runs the workspace's tools or agents.
    Run,
}

/// A tool as an MCP client is offered it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ToolDefinition {
    pub name: String,
    pub description: String,
    pub parameters: Value,
    pub read_only: bool,
    pub destructive: bool,
    pub idempotent: bool,
    /// Whether it reaches beyond the workspace and its store.
    pub open_world: bool,
}

/// An operation's name, route, rule and schemas. Schemas are made on first use, since a command
/// needs only one.
pub struct Endpoint {
    pub name: &'static str,
    pub rule: Rule,
    /// Present if it is an MCP tool too.
    pub effect: Option<Effect>,
    route: &'static str,
    describe_arguments: fn(&mut SchemaGenerator) -> Schema,
    describe_reply: fn(&mut SchemaGenerator) -> Schema,
    derived: OnceLock<Value>,
    rest_parameters: OnceLock<Parameters>,
    tool_parameters: OnceLock<Arc<Parameters>>,
}

impl Endpoint {
    pub(crate) const fn new<O: Operation>(
        name: &'static str,
        route: &'static str,
        rule: Rule,
    ) -> Self {
        Self {
            name,
            rule,
            effect: None,
            route,
            describe_arguments: O::json_schema,
            describe_reply: O::Reply::json_schema,
            derived: OnceLock::new(),
            rest_parameters: OnceLock::new(),
            tool_parameters: OnceLock::new(),
        }
    }

    pub(crate) const fn with_effect(mut self, effect: Effect) -> Self {
        self.effect = Some(effect);
        self
    }

    pub fn method(&self) -> &'static str {
        self.route.split(' ').next().unwrap_or_default()
    }

    /// Its path below /api/v1, with `{name}` for an argument.
    pub fn path(&self) -> &'static str {
        self.route.rsplit(' ').next().unwrap_or_default()
    }

    /// The arguments that its path holds, in order.
    pub fn path_arguments(&self) -> impl Iterator<Item = &'static str> {
        let parts = self.path().split('/');
        parts.filter_map(|part| part.strip_prefix('{')?.strip_suffix('}'))
    }

    /// Whether its other arguments travel as a JSON body, and not in the query.
    pub fn has_body(&self) -> bool {
        matches!(self.method(), "POST" | "PATCH")
    }

    /// Whether it is the endpoint of `O`.
    pub fn is<O: Operation>(&self) -> bool {
        self.name == O::endpoint().name
    }

    pub fn starts_runs(&self) -> bool {
        // Some of these are no tools, and so have no effect to say it.
        self.effect == Some(Effect::Run) || self.may_wait() || self.is::<ScoreRun>()
    }

    /// Whether it executes one run, which may be set aside to wait for a person.
    pub fn may_wait(&self) -> bool {
        self.is::<RunAgentTest>()
            || self.is::<TestTool>()
            || self.is::<RunTask>()
            || self.is::<ResumeRun>()
            || self.is::<ContinueRun>()
    }

    pub fn description(&self) -> String {
        on_one_line(&self.derived()["description"])
    }

    /// The schema of its reply, whose named parts go into `generator`.
    pub fn reply_schema(&self, generator: &mut SchemaGenerator) -> Schema {
        (self.describe_reply)(generator)
    }

    /// Its arguments on REST and the command line.
    pub fn parameters(&self) -> &Parameters {
        self.rest_parameters
            .get_or_init(|| compiled(self.schema(true)))
    }

    /// Its arguments as an MCP tool.
    pub fn tool_parameters(&self) -> &Arc<Parameters> {
        self.tool_parameters
            .get_or_init(|| compiled(self.schema(false)).into())
    }

    pub fn tool_definition(&self) -> Option<ToolDefinition> {
        let read_only = self.effect? == Effect::Read;
        Some(ToolDefinition {
            name: self.name.to_owned(),
            description: self.description(),
            parameters: self.schema(false),
            read_only,
            destructive: !read_only,
            idempotent: read_only,
            open_world: self.starts_runs(),
        })
    }

    /// Checks `args` against one of its two sets of parameters, and decodes them.
    pub fn decode<O: Operation>(
        &self,
        parameters: &Parameters,
        args: Map<String, Value>,
    ) -> Result<O> {
        let is_known = |given: &str| parameters.names().any(|known| known == given);
        let are_misplaced = is_known("args") && !args.keys().all(|given| is_known(given));
        let mut args = parameters.prepare(args).map_err(|mut objections| {
            let advice =
                r#"The arguments of the tool to run go under `args`, as in {"args": {"id": 1}}."#;
            objections.extend(are_misplaced.then(|| advice.to_owned()));
            Error::Refused(objections.join(" "))
        })?;
        // JSON Schema's integers include `1e2` and have no bound, unlike Rust's.
        for (name, value) in args.iter_mut().filter(|(_, value)| value.is_number()) {
            let number = value.as_f64().unwrap_or(f64::INFINITY);
            match self.derived()["properties"][name]["format"].as_str() {
                Some("uint32") => *value = json!(number as u32),
                Some("int64") => *value = json!(value.as_i64().unwrap_or(number as i64)),
                _ => {}
            }
        }
        O::deserialize(Value::from(args))
            .map_err(|error| Error::Refused(format!("Invalid arguments: {error}.")))
    }

    fn derived(&self) -> &Value {
        self.derived.get_or_init(|| {
            let settings =
                SchemaSettings::default().with(|settings| settings.inline_subschemas = true);
            (self.describe_arguments)(&mut settings.into_generator()).to_value()
        })
    }

    /// The derived schema, without the keywords that would only cost a model tokens.
    fn schema(&self, with_rest_only: bool) -> Value {
        let derived = self.derived();
        let properties = derived["properties"].as_object().into_iter().flatten();
        let properties: Value = properties
            .filter(|(_, property)| with_rest_only || property[REST_ONLY].is_null())
            .map(|(name, property)| (name, plain_property(property)))
            .collect();
        let mut schema = json!({"type": "object", "properties": properties});
        if let Some(required) = derived.get("required") {
            schema["required"] = required.clone();
        }
        schema
    }
}

#[expect(clippy::expect_used, reason = "the schema is part of the program")]
fn compiled(schema: Value) -> Parameters {
    Parameters::new(schema).expect("a valid schema")
}

fn on_one_line(doc_comment: &Value) -> String {
    doc_comment.as_str().unwrap_or_default().replace('\n', " ")
}

/// An optional argument is left out, so its schema has no null.
fn plain_property(property: &Value) -> Value {
    let keywords = property.as_object().into_iter().flatten();
    let keywords = keywords.filter_map(|(keyword, value)| {
        let value = match (keyword.as_str(), value) {
            ("format" | "default" | REST_ONLY, _) | ("additionalProperties", Value::Bool(true)) => {
                return None;
            }
            ("description", text) => on_one_line(text).into(),
            ("type", Value::Array(types)) => {
                match &Vec::from_iter(types.iter().filter(|name| *name != "null"))[..] {
                    [only] => json!(only),
                    several => json!(several),
                }
            }
            _ => value.clone(),
        };
        Some((keyword, value))
    });
    keywords.collect()
}
