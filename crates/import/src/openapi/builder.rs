//! One operation as a tool file.

use serde_json::{Map, Value, json};
use toolmill_workspace::Parameters;

use super::combine::drop_read_only;
use super::document::{entries, is_true, list, text};
use super::schema::{Schema, SchemaConverter, description, get, may_be};
use super::security::Security;
use super::{Operation, budget, examples, paging, stub};
use crate::arguments::{Arguments, present};
use crate::{ToolFile, placeholders, prose, stamp, yaml};

const DESCRIPTION_BYTES: usize = 400;
/// The most arguments of one tool. That is well within `limits.file_size`, and beyond any use to a
/// model.
const MOST_ARGUMENTS: usize = 2000;

/// Builds the tool file for one operation.
pub(super) struct ToolBuilder<'a> {
    pub converter: &'a SchemaConverter<'a>,
    pub security: &'a Security<'a>,
    pub operation: &'a Operation<'a>,
    pub arguments: Arguments,
    /// The keys of `request`, in any order until the file is built.
    pub request: Value,
    pub paginate: Value,
    /// The variables of parameters that turned out to be credentials, and those parameters.
    pub credentials: Vec<(String, String)>,
    pub notes: Vec<String>,
}

/// A parameter, or a field of a body, on its way to being an argument.
pub(super) struct PendingArgument<'a> {
    pub name: &'a str,
    pub place: &'a str,
    pub schema: Schema,
    pub is_required: bool,
    pub example: Option<Value>,
}

impl<'a> ToolBuilder<'a> {
    pub(super) fn new(
        converter: &'a SchemaConverter<'a>,
        security: &'a Security<'a>,
        operation: &'a Operation<'a>,
    ) -> Self {
        Self {
            converter,
            security,
            operation,
            arguments: Arguments::default(),
            request: json!({}),
            paginate: Value::Null,
            credentials: Vec::new(),
            notes: Vec::new(),
        }
    }

    /// Builds the file. `rename` is given the usual names of the variables, and the request that
    /// reads them.
    pub(super) fn build(
        &mut self,
        service: &str,
        rename: impl FnOnce(&[&String], &mut Value),
    ) -> Result<ToolFile, String> {
        let operation = self.operation;
        let mut parameters = self.parameters()?;
        let mut paginate = paging::paginate(operation, &parameters);
        parameters.retain(|parameter| paginate.is_none() || !paging::leads_backwards(parameter));
        let path = self.path(&parameters)?;
        self.add_parameters(&parameters)?;
        self.add_body(&parameters)?;
        if let Some(paginate) = &mut paginate
            && let Some(limit) = paging::limit(&self.request["query"])
        {
            paginate["limit"] = limit.into();
        }
        if self.arguments.properties.len() > MOST_ARGUMENTS {
            return Err(format!("it has more than {MOST_ARGUMENTS} parameters"));
        }
        self.security
            .add_to_request(operation.value, &mut self.request);
        if let Some(accepted) = self.accepted() {
            self.request["headers"]["Accept"] = placeholders::literal(accepted).into();
        }
        let own = self.credentials.iter().map(|(variable, _)| variable);
        let usual: Vec<_> = self.security.variables.keys().chain(own).collect();
        rename(&usual, &mut self.request);
        let is_read = toolmill_text::method_reads(&operation.method);
        let stub = (!is_read).then(|| stub::response(operation, &self.arguments));
        budget::fit(&mut self.arguments.properties);
        let schema = self.arguments.schema();
        let compiled = schema.clone().map(Parameters::new).transpose();
        let compiled = compiled.map_err(|error| format!("its schema is not valid: {error}"))?;
        let fixture =
            compiled.and_then(|parameters| examples::fixture(&self.arguments, &parameters));
        let needed_arguments = fixture.is_none().then(|| self.arguments.required.clone());
        self.request = self.ordered_request(service, path);
        self.paginate = paginate.into();
        let file = present([
            ("description", self.description().into()),
            ("parameters", schema.into()),
            ("args_fixture", fixture.into()),
            ("request", self.request.clone()),
            ("paginate", self.paginate.clone()),
            ("dry_run_response", stub.flatten().into()),
        ]);
        Ok(ToolFile {
            name: operation.name.clone(),
            operation: operation.label(),
            text: stamp::stamped(&operation.method, operation.path, &yaml::file(&file)?),
            is_read,
            needed_arguments: needed_arguments.unwrap_or_default(),
        })
    }

    pub(super) fn schema(&self, written: &'a Value) -> Result<Schema, String> {
        let mut schema = self.converter.convert(written)?;
        drop_read_only(&mut schema, Default::default());
        Ok(schema)
    }

    /// Adds an argument to the tool, and returns its name.
    pub(super) fn argument(&mut self, input: PendingArgument<'_>) -> String {
        let mut schema = input.schema;
        let is_required = input.is_required;
        let of_schema = || examples::of_schema(&schema).filter(|_| is_required);
        let mut example = input.example.or_else(of_schema);
        if let Some(example) = &mut example {
            *example = examples::coerced(example.take(), get(&schema, "type"));
            examples::writable(example, &schema);
        }
        // What must be sent and has a known value is not worth a model's attention.
        let only = match list(get(&schema, "enum")) {
            [only] => Some(only),
            _ => schema.get("default"),
        };
        let fits = |value: &Value| {
            let alone = Parameters::new(json!({"properties": {"it": schema}}));
            let args = Map::from_iter([("it".to_owned(), value.clone())]);
            alone.is_ok_and(|parameters| parameters.prepare(args).is_ok())
        };
        let fixed = only.filter(|value| is_required && !value.is_null() && fits(value));
        let fixed = fixed.cloned();
        if fixed.is_some() {
            schema.shift_remove("default");
        }
        budget::tidy(&mut schema);
        let is_required = is_required && fixed.is_none();
        let example = example.filter(|value| Some(value) != fixed.as_ref());
        schema.extend(fixed.map(|value| ("default".to_owned(), value)));
        let arguments = &mut self.arguments;
        let name = arguments.add(input.name, input.place, schema.into(), is_required);
        let example = example.map(|value| (name.clone(), value));
        arguments.examples.extend(example);
        name
    }

    /// Whether the field `name` under `key` is a credential, and so is settled with no argument.
    pub(super) fn is_credential(&mut self, key: &str, input: &PendingArgument<'_>) -> bool {
        let operation = self.operation.value;
        if self.security.fills(operation, key, input.name) {
            return true;
        }
        let description = description(&input.schema);
        let Some(variable) = self.security.credential(key, input.name, description) else {
            return false;
        };
        let value = if input.is_required {
            placeholders::secret(&variable)
        } else if self.security.has_credentials(operation) {
            return true;
        } else {
            format!("{{{{ secrets.{variable} | default(none) }}}}")
        };
        self.request[key][input.name] = value.into();
        self.credentials.push((variable, input.name.to_owned()));
        true
    }

    /// Notes how a field of the query or the form is spelt, where that can matter.
    pub(super) fn set_style(&mut self, key: &str, name: &str, style: &str, schema: &Schema) {
        let is_nested = may_be(schema, "object") || may_be(schema, "array");
        let is_plain_list = style == "spread" && !may_be(schema, "object");
        if style == "json" || is_nested {
            self.request[key][name] = if is_plain_list { "repeat" } else { style }.into();
        }
    }

    fn ordered_request(&mut self, service: &str, path: String) -> Value {
        let is_public = self.security.is_public(self.operation.value);
        let mut request =
            json!({"service": service, "method": self.operation.method, "path": path});
        if is_public {
            request["auth"] = false.into();
        }
        let keys = "path_style query query_style headers cookies json form multipart form_style text base64";
        for key in keys.split(' ') {
            let mut value = self.request[key].take();
            if matches!(key, "query_style" | "form_style") {
                value = brief(value);
            }
            if !value.is_null() {
                request[key] = value;
            }
        }
        request
    }

    /// The media type to ask for, unless it is the JSON that the service asks for.
    fn accepted(&self) -> Option<&'a str> {
        let offered = self.operation.response_types();
        let json = offered.iter().find(|kind| super::media::is_json(kind));
        let first = *json.or(offered.first())?;
        let is_sendable = first.is_ascii() && !first.contains(char::is_control);
        (is_sendable && !self.operation.answers_in_json() && first != "*/*").then_some(first)
    }

    fn description(&self) -> String {
        let Operation { value, item, .. } = self.operation;
        let written = |key: &str| text(value.get(key).unwrap_or(&item[key]));
        let summary = prose::summary(written("summary"), DESCRIPTION_BYTES);
        let details = prose::summary(written("description"), DESCRIPTION_BYTES);
        let lowered = details.to_lowercase();
        let mut words = summary.split(|c: char| !c.is_alphanumeric());
        let is_repeated = words.all(|word| lowered.contains(&word.to_lowercase()));
        let description = match prose::joined(if is_repeated { "" } else { &summary }, &details) {
            none if none.is_empty() => self.operation.in_words(),
            both => prose::shortened(&both, DESCRIPTION_BYTES),
        };
        let is_news =
            is_true(&value["deprecated"]) && !description.to_lowercase().contains("deprecated");
        prose::joined(if is_news { "Deprecated" } else { "" }, &description)
    }
}

/// Styles by key as briefly as they can be said. `repeat` is the default.
fn brief(styles: Value) -> Value {
    let first = entries(&styles).next().map(|(_, style)| style);
    // One word would also apply to plain values, which only `json` changes.
    if let Some(only) = first.filter(|first| entries(&styles).all(|(_, style)| style == *first))
        && only != "json"
        && only != "repeat"
    {
        return only.clone();
    }
    let special = entries(&styles).filter(|(_, style)| *style != "repeat");
    let special: Map<_, _> = special
        .map(|(key, style)| (key.clone(), style.clone()))
        .collect();
    (!special.is_empty()).then_some(special).into()
}
