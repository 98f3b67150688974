//! A tool's `parameters`: the schema, and the checking of arguments against it.

mod explain;
mod given;
mod keywords;
mod typing;

use std::collections::{HashMap, HashSet};
use std::sync::OnceLock;

use jsonschema::{ValidationError, Validator};
use serde_json::{Map, Value, json};
use toolmill_secrets::FieldRules;
use toolmill_text::referred_schema;

use crate::json::{self, child, entries, list};
use crate::problem::{quoted_list, suggest};
use crate::reader::Reader;

pub use given::Given;

/// A tool's `parameters`: a JSON Schema that arguments are checked against.
#[derive(Debug)]
pub struct Parameters {
    schema: Value,
    /// The compiled schema. It is absent only where nothing is declared or the schema was refused.
    validator: Option<Validator>,
    passwords: OnceLock<FieldRules>,
}

impl Default for Parameters {
    fn default() -> Self {
        Self::with_validator(complete(Map::new()), None)
    }
}

/// Why a value does not fit, and the JSON pointer to the part at fault.
pub(crate) type ArgumentError = (String, String);

pub(crate) fn compile(schema: &Value) -> Result<Validator, ValidationError<'static>> {
    jsonschema::options()
        .offline()
        .should_validate_formats(true)
        .build(schema)
}

impl Parameters {
    fn with_validator(schema: Value, validator: Option<Validator>) -> Self {
        Self {
            schema,
            validator,
            passwords: OnceLock::new(),
        }
    }

    /// Compiles a schema that comes from a program rather than a file.
    pub fn new(schema: Value) -> Result<Self, String> {
        let Value::Object(written) = schema else {
            return Err("the schema is not an object".to_owned());
        };
        let schema = complete(written);
        let validator = compile(&schema).map_err(|error| error.to_string())?;
        Ok(Self::with_validator(schema, Some(validator)))
    }

    pub(crate) fn read(reader: &mut Reader, written: Map<String, Value>) -> Self {
        const AT: &str = "/parameters";
        if written.is_empty() {
            return Self::default();
        }
        let schema = complete(written);
        if schema["type"] != "object" {
            let help = "Remove `type`, and list the arguments under `properties`.";
            reader.error("/parameters/type", "arguments are always an object", help);
        }
        let validator = keywords::compile_at(reader, AT, &schema);
        let parameters = Self::with_validator(schema, validator);
        let required = list(&parameters.schema["required"]).iter();
        for (index, name) in required.filter_map(Value::as_str).enumerate() {
            let is_declared = parameters.is_open() || parameters.property(name).is_some();
            if !is_declared && !reader.has_errors(AT) {
                let message = format!("`{name}` is required and not declared");
                let help = suggest(name, parameters.names(), "Declare it under `properties`.");
                reader.error(&format!("{AT}/required/{index}"), message, help);
            }
        }
        parameters
    }

    /// The schema, as models and MCP clients are given it.
    pub fn schema(&self) -> &Value {
        &self.schema
    }

    /// The redaction rules that hide the fields, at any depth, that have `format: password`.
    pub fn passwords(&self) -> &FieldRules {
        self.passwords.get_or_init(|| {
            let is_password = |schema: &Value| {
                let parts = self.gather(schema, &["allOf", "anyOf", "oneOf", "items"]);
                parts.iter().any(|part| part["format"] == "password")
            };
            let mut names = Vec::new();
            let mut unseen = vec![&self.schema];
            while let Some(part) = unseen.pop() {
                let passwords =
                    entries(&part["properties"]).filter(|(_, inner)| is_password(inner));
                names.extend(passwords.map(|(name, _)| name));
                unseen.extend(entries(part).map(|(_, inner)| inner).chain(list(part)));
            }
            FieldRules::redacting(&names)
        })
    }

    /// Whether arguments that are not declared by name may pass.
    pub(crate) fn is_open(&self) -> bool {
        self.branches(&self.schema).iter().any(|branch| {
            let allows = |keyword: &str| branch.get(keyword).is_some_and(|rule| rule != false);
            allows("additionalProperties")
                || allows("unevaluatedProperties")
                || allows("patternProperties")
        })
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.properties(&self.schema).map(|(name, _)| name.as_str())
    }

    fn property(&self, name: &str) -> Option<&Value> {
        let mut properties = self.properties(&self.schema);
        properties.find_map(|(known, schema)| (known == name).then_some(schema))
    }

    fn properties<'a>(
        &'a self,
        schema: &'a Value,
    ) -> impl Iterator<Item = (&'a String, &'a Value)> {
        let branches = self.branches(schema).into_iter();
        branches.flat_map(|branch| entries(&branch["properties"]))
    }

    /// `schema`, and every schema that may describe the same value.
    fn branches<'a>(&'a self, schema: &'a Value) -> Vec<&'a Value> {
        self.gather(schema, &["allOf", "anyOf", "oneOf", "then", "else"])
    }

    fn gather<'a>(&'a self, schema: &'a Value, keywords: &[&str]) -> Vec<&'a Value> {
        let mut found = vec![schema];
        let mut next = 0;
        while let Some(&branch) = found.get(next) {
            next += 1;
            let target = branch["$ref"].as_str();
            let referred = target.and_then(|target| referred_schema(&self.schema, target));
            let parts = |keyword: &&str| json::one_or_many(&branch[*keyword]);
            let combined = keywords
                .iter()
                .flat_map(parts)
                .filter(|part| part.is_object());
            for inner in referred.into_iter().chain(combined) {
                if !found.iter().any(|seen| std::ptr::eq(*seen, inner)) {
                    found.push(inner);
                }
            }
        }
        found
    }

    /// The arguments with defaults filled in, or one sentence for each thing that is wrong.
    pub fn prepare(&self, args: Map<String, Value>) -> Result<Map<String, Value>, Vec<String>> {
        self.examine(args, |_| false).map_err(sentences)
    }

    /// As [`Self::prepare`], for a tool's call. In a replay, the mark of a hidden value stands for one
    /// that fitted. `notes` gets what each alternative lacks, for a value that fits none.
    pub fn prepare_call(
        &self,
        args: Map<String, Value>,
        is_replay: bool,
        notes: &mut Vec<String>,
    ) -> Result<Map<String, Value>, Vec<String>> {
        let is_exempt = |error: &ValidationError<'_>| {
            if is_replay && json::text(error.instance()).contains("[redacted") {
                return true;
            }
            notes.extend(explain::unmet_choice(error));
            false
        };
        self.examine(args, is_exempt).map_err(sentences)
    }

    pub(crate) fn examine(
        &self,
        args: Map<String, Value>,
        mut is_exempt: impl FnMut(&ValidationError<'_>) -> bool,
    ) -> Result<Map<String, Value>, Vec<ArgumentError>> {
        const MOST_OBJECTIONS: usize = 10;
        let mut objections = self.undeclared(&args);
        let mut args = Value::Object(args);
        if let Some(validator) = &self.validator {
            self.fill_defaults(&self.schema, &mut args, true, 0);
            self.drop_zero_fractions(&self.schema, &mut args);
            if !validator.is_valid(&args) {
                drop_refused_nulls(validator, &mut args);
                self.fill_defaults(&self.schema, &mut args, false, 0);
                let errors = validator.iter_errors(&args);
                let errors = errors.filter(|error| !is_exempt(error));
                let said_already = !objections.is_empty();
                let explained = |error| explain::argument_error(&error, said_already);
                objections.extend(errors.take(MOST_OBJECTIONS).filter_map(explained));
            }
        }
        objections.truncate(MOST_OBJECTIONS);
        match args {
            Value::Object(args) if objections.is_empty() => Ok(args),
            _ => Err(objections),
        }
    }

    fn undeclared(&self, args: &Map<String, Value>) -> Vec<ArgumentError> {
        if self.is_open() {
            return Vec::new();
        }
        let unknown = args.keys().filter(|name| self.property(name).is_none());
        let object = |name: &String| {
            let takes = match quoted_list(self.names()) {
                known if known.is_empty() => "This tool takes none.".to_owned(),
                known => format!("This tool takes {known}."),
            };
            let hint = suggest(name, self.names(), &takes);
            let message = format!("Unknown argument `{name}`. {hint}");
            (message, child("", name))
        };
        unknown.take(10).map(object).collect()
    }

    /// Fills in the defaults that certainly apply, so none from one branch of a choice.
    fn fill_defaults(&self, schema: &Value, value: &mut Value, with_null: bool, depth: usize) {
        // A schema that contains itself, with a default, would otherwise grow for ever.
        if depth > 16 {
            return;
        }
        for branch in self.gather(schema, &["allOf"]) {
            match value {
                Value::Object(map) => {
                    for (name, inner) in entries(&branch["properties"]) {
                        if let Some(given) = map.get_mut(name) {
                            self.fill_defaults(inner, given, with_null, depth + 1);
                            continue;
                        }
                        let rules = self.gather(inner, &["allOf"]);
                        let default = rules.iter().find_map(|rule| rule.get("default"));
                        if let Some(default) = default.filter(|value| with_null || !value.is_null())
                        {
                            map.insert(name.clone(), default.clone());
                        }
                    }
                }
                Value::Array(items) if branch["items"].is_object() => {
                    for item in items {
                        self.fill_defaults(&branch["items"], item, with_null, depth + 1);
                    }
                }
                _ => {}
            }
        }
    }
}

fn sentences(objections: Vec<ArgumentError>) -> Vec<String> {
    objections.into_iter().map(|(text, _)| text).collect()
}

fn complete(written: Map<String, Value>) -> Value {
    let mut schema = Map::from_iter([("type".to_owned(), "object".into())]);
    schema.extend(written);
    if schema.get("properties").is_none_or(Value::is_null) {
        schema.insert("properties".to_owned(), json!({}));
    }
    if schema.contains_key("patternProperties") && !schema.contains_key("additionalProperties") {
        schema.insert("additionalProperties".to_owned(), false.into());
    }
    Value::Object(schema)
}

/// Removes the nulls that the schema refuses. Models often send null for an argument that they mean
/// to leave out.
fn drop_refused_nulls(validator: &Validator, args: &mut Value) {
    // Removing the keys one by one would take the square of their number.
    let mut refused = HashMap::<String, HashSet<String>>::new();
    for error in validator.iter_errors(args) {
        if error.instance().is_null()
            && let Some((parent, key)) = error.instance_path().to_string().rsplit_once('/')
        {
            let key = key.replace("~1", "/").replace("~0", "~");
            refused.entry(parent.to_owned()).or_default().insert(key);
        }
    }
    for (parent, keys) in refused {
        if let Some(Value::Object(map)) = args.pointer_mut(&parent) {
            map.retain(|key, _| !keys.contains(key));
        }
    }
}

/// A JSON Schema that an agent's answer must fit.
#[derive(Debug)]
pub struct OutputSchema {
    pub schema: Value,
    validator: Validator,
}

impl OutputSchema {
    pub(crate) fn read(
        reader: &mut Reader,
        pointer: &str,
        mut written: Map<String, Value>,
    ) -> Option<Self> {
        if written.contains_key("properties") {
            written.entry("type").or_insert_with(|| "object".into());
        }
        let schema = Value::Object(written);
        let validator = keywords::compile_at(reader, pointer, &schema)?;
        Some(Self { schema, validator })
    }

    /// The JSON in a model's `answer`, or why it does not fit. Servers that cannot enforce a schema
    /// often put a fence around it.
    pub fn checked<'a>(&self, answer: &'a str) -> Result<&'a str, String> {
        let answer = answer.trim();
        let fenced = answer
            .strip_prefix("```")
            .and_then(|rest| rest.strip_suffix("```"));
        let text = fenced.map_or(answer, |inner| inner.trim_start_matches("json").trim());
        let value =
            serde_json::from_str(text).map_err(|error| format!("it is not JSON ({error})"))?;
        self.objection(&value).map_or(Ok(text), Err)
    }

    /// The first way in which `answer` does not fit.
    pub fn objection(&self, answer: &Value) -> Option<String> {
        let error = self.validator.validate(answer).err()?;
        Some(explain::value_error(&error, "the answer"))
    }
}
