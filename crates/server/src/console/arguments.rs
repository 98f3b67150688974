//! A tool's schema as a form, with a field for each argument at any depth.

use serde_json::{Map, Value, json};
use toolmill_text::referred_schema;

use super::prelude::*;

/// The most fields of one form. Where a schema has more, its deepest parts are JSON boxes.
const MOST_FIELDS: usize = 1500;
const DEEPEST: usize = 6;

/// The keywords by which a schema takes arguments that its `properties` do not name.
const OPEN_KEYWORDS: [&str; 3] = [
    "additionalProperties",
    "patternProperties",
    "unevaluatedProperties",
];
const CHOICE_KEYWORDS: [&str; 4] = ["anyOf", "oneOf", "then", "else"];

fn one_or_many(value: &Value) -> &[Value] {
    match value {
        Value::Array(items) => items,
        Value::Null => &[],
        other => std::slice::from_ref(other),
    }
}

/// All the schemas that may describe one value.
struct Shape<'a> {
    root: &'a Value,
    parts: Vec<&'a Value>,
}

impl<'a> Shape<'a> {
    fn new(root: &'a Value, mut parts: Vec<&'a Value>, choices: &[&str]) -> Self {
        let mut next = 0;
        while let Some(&part) = parts.get(next) {
            next += 1;
            let referred = part["$ref"]
                .as_str()
                .and_then(|target| referred_schema(root, target));
            let keywords = ["allOf"].iter().chain(choices);
            for inner in keywords
                .flat_map(|keyword| one_or_many(&part[keyword]))
                .chain(referred)
            {
                if !parts.iter().any(|seen| std::ptr::eq(*seen, inner)) {
                    parts.push(inner);
                }
            }
        }
        // Null, and the empty text with which some APIs unset a field, need no control of their own.
        parts.retain(|part| part["type"] != "null" && part["enum"] != json!([""]));
        Self { root, parts }
    }

    /// The shape of a value within this one, whose schemas `find` picks out.
    fn within(&self, find: impl Fn(&'a Value) -> Option<&'a Value>) -> Self {
        let parts = self.parts.iter().filter_map(|part| find(part));
        Self::new(self.root, parts.collect(), &CHOICE_KEYWORDS)
    }

    fn get(&self, keyword: &str) -> Option<&'a Value> {
        self.parts.iter().find_map(|part| part.get(keyword))
    }

    fn has(&self, keyword: &str, value: &str) -> bool {
        self.parts.iter().any(|part| part[keyword] == value)
    }

    fn types(&self) -> Vec<&'a str> {
        let named = self
            .parts
            .iter()
            .flat_map(|part| one_or_many(&part["type"]));
        let mut types = distinct(
            named
                .filter_map(Value::as_str)
                .filter(|name| *name != "null"),
        );
        if types.is_empty() && self.get("properties").is_some() {
            types.push("object");
        }
        types
    }

    fn names(&self) -> Vec<&'a String> {
        let properties = self
            .parts
            .iter()
            .filter_map(|part| part["properties"].as_object());
        distinct(properties.flat_map(Map::keys))
    }

    /// Whether the field `name` is needed whichever alternative is chosen.
    fn requires(&self, name: &str) -> bool {
        let objects = Vec::from_iter(
            self.parts
                .iter()
                .copied()
                .filter(|it| it.get("properties").is_some()),
        );
        let certain = match objects[..] {
            [only] => vec![only],
            _ => Vec::from_iter(self.parts.first().copied()),
        };
        let certain = Self::new(self.root, certain, &[]).parts;
        certain
            .iter()
            .any(|part| one_or_many(&part["required"]).contains(&json!(name)))
    }

    /// The values to choose from, if every alternative lists its own.
    fn choices(&self) -> Vec<Value> {
        let only_combines = |part: &Value| CHOICE_KEYWORDS.iter().any(|it| part.get(it).is_some());
        let mut choices = Vec::new();
        for part in &self.parts {
            match (part.get("enum").or(part.get("const")), part.get("type")) {
                (Some(listed), _) => choices.extend(one_or_many(listed).iter().cloned()),
                (None, _) if self.types() == ["boolean"] => {
                    choices.extend([json!(true), json!(false)])
                }
                (None, Some(_)) if !only_combines(part) => return Vec::new(),
                _ => {}
            }
        }
        distinct(choices.into_iter())
    }
}

fn distinct<T: PartialEq>(items: impl Iterator<Item = T>) -> Vec<T> {
    let mut kept = Vec::new();
    for item in items {
        if !kept.contains(&item) {
            kept.push(item);
        }
    }
    kept
}

/// An argument, or a part of one.
#[derive(Default, Template)]
#[template(path = "argument.html")]
pub(super) struct Field {
    /// Empty for an item of a list.
    name: String,
    /// The names from the argument down to it.
    path: String,
    /// `object`, `list`, `choice`, `string`, `file`, `number`, `json`, or `any` for text that may be JSON.
    control: &'static str,
    type_name: String,
    description: String,
    placeholder: String,
    is_required: bool,
    /// Whether a draft leaves it out.
    is_secret: bool,
    /// The example as its control shows it. With one, the field is sent even if nobody touches it.
    value: Option<String>,
    choices: Vec<Value>,
    /// An object's fields, or a list's items.
    inner: Vec<Field>,
    /// What a list gets when an item is added.
    blank_item: Option<Box<Field>>,
}

impl Field {
    /// A choice without its quotes, unless it could then be taken for another.
    fn label(&self, choice: &Value) -> String {
        let is_plain = self
            .choices
            .iter()
            .all(|it| it.as_str().is_some_and(|text| !text.trim().is_empty()));
        if is_plain {
            choice.plain()
        } else {
            choice.to_string()
        }
    }
}

/// Makes fields down to one depth, and gives up when there are too many.
struct Builder<'a> {
    is_secret: &'a dyn Fn(&str) -> bool,
    fields_left: usize,
}

impl Builder<'_> {
    fn fields(
        &mut self,
        shape: &Shape<'_>,
        path: &str,
        example: &Value,
        depth: usize,
    ) -> Option<Vec<Field>> {
        let field = |name: &String| {
            let own = shape.within(|part| part["properties"].get(name));
            let path = if path.is_empty() {
                name.clone()
            } else {
                format!("{path}.{name}")
            };
            let field = self.field(&own, path, example.get(name), depth)?;
            Some(Field {
                is_secret: field.is_secret || (self.is_secret)(name),
                name: name.clone(),
                is_required: shape.requires(name),
                ..field
            })
        };
        shape.names().into_iter().map(field).collect()
    }

    fn field(
        &mut self,
        shape: &Shape<'_>,
        path: String,
        example: Option<&Value>,
        depth: usize,
    ) -> Option<Field> {
        self.fields_left = self.fields_left.checked_sub(1)?;
        let (types, names) = (shape.types(), shape.names());
        let mut field = Field {
            type_name: types.join(" or "),
            description: shape
                .get("description")
                .map(Json::plain)
                .unwrap_or_default(),
            is_secret: shape.has("format", "password"),
            choices: shape.choices(),
            ..Field::default()
        };
        let fits = |test: &dyn Fn(&Value) -> bool| example.is_none_or(test);
        // A text box would change a carriage return.
        let is_text = fits(&|value| value.as_str().is_some_and(|text| !text.contains('\r')));
        let has_known_fields = fits(&|value| {
            value
                .as_object()
                .is_some_and(|given| given.keys().all(|name| names.contains(&name)))
        });
        let is_bytes = shape.has("contentEncoding", "base64") || shape.has("format", "byte");
        field.control = match types[..] {
            _ if !field.choices.is_empty() => "choice",
            ["object"] if depth > 0 && !names.is_empty() && has_known_fields => "object",
            ["array"] if depth > 0 && shape.get("items").is_some() && fits(&Value::is_array) => {
                "list"
            }
            ["string"] if is_text && is_bytes => "file",
            ["string"] if is_text => "string",
            ["integer" | "number"] if fits(&Value::is_number) => "number",
            [] => "any",
            [_, _, ..] if types.contains(&"string") => "any",
            _ => "json",
        };
        match field.control {
            "object" => {
                field.inner =
                    self.fields(shape, &path, example.unwrap_or(&Value::Null), depth - 1)?
            }
            "list" => {
                let item = shape.within(|part| part.get("items"));
                let mut make =
                    |example| self.field(&item, format!("{path} item"), example, depth - 1);
                let given = example.and_then(Value::as_array).into_iter().flatten();
                field.inner = given
                    .map(|example| make(Some(example)))
                    .collect::<Option<_>>()?;
                field.blank_item = Some(Box::new(make(None)?));
            }
            "choice" => field.choices = distinct(field.choices.into_iter().chain(example.cloned())),
            _ => {}
        }
        let is_json = |text: &str| serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok();
        field.value = example.map(|example| match (field.control, example) {
            ("object" | "list", _) => String::new(),
            ("string" | "file", _) => example.plain(),
            ("any", Value::String(text))
                if is_text && !text.trim().is_empty() && !is_json(text) =>
            {
                text.clone()
            }
            ("choice", _) => example.to_string(),
            _ => format!("{example:#}"),
        });
        field.placeholder = match (shape.get("default"), field.control) {
            (Some(default), _) if !default.is_null() => format!("Default: {}", default.summary()),
            (_, "json") => json_hint(&types, &names),
            (_, "any") => "Text or JSON".to_owned(),
            (_, "file") => "Base64".to_owned(),
            _ => "Not set".to_owned(),
        };
        Some(Field { path, ..field })
    }
}

/// What a JSON box takes, in a few characters.
fn json_hint(types: &[&str], names: &[&String]) -> String {
    let members = Vec::from_iter(names.iter().map(|name| format!("{}: …", json!(name))));
    match types {
        _ if !names.is_empty() => format!("{{{}}}", members.join(", ").gist()),
        ["object"] => r#"{"name": "value"}"#.to_owned(),
        ["array"] => "[…]".to_owned(),
        _ => "JSON".to_owned(),
    }
}

/// The fields for a tool's arguments.
pub(super) struct Form {
    pub fields: Vec<Field>,
    /// The example's arguments that have no field, if the tool takes such.
    pub others: Option<String>,
}

impl Form {
    pub fn new(
        parameters: &Value,
        example: Option<&Value>,
        is_secret: &dyn Fn(&str) -> bool,
    ) -> Self {
        let shape = Shape::new(parameters, vec![parameters], &CHOICE_KEYWORDS);
        let example = example.unwrap_or(&Value::Null);
        let fields = (0..=DEEPEST).rev().find_map(|depth| {
            let fields_left = if depth == 0 { usize::MAX } else { MOST_FIELDS };
            Builder {
                is_secret,
                fields_left,
            }
            .fields(&shape, "", example, depth)
        });
        let names = shape.names();
        let mut unnamed = example.as_object().cloned().unwrap_or_default();
        unnamed.retain(|name, _| !names.contains(&name));
        let is_open = |keyword: &&str| shape.get(keyword).is_some_and(|rule| rule != false);
        let others = if unnamed.is_empty() {
            OPEN_KEYWORDS.iter().any(is_open).then(String::new)
        } else {
            Some(format!("{:#}", Value::from(unnamed)))
        };
        Self {
            fields: fields.unwrap_or_default(),
            others,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn control(schema: Value, example: Option<Value>) -> &'static str {
        let example = example.map(|example| json!({"a": example}));
        Form::new(
            &json!({"properties": {"a": schema}}),
            example.as_ref(),
            &|_| false,
        )
        .fields[0]
            .control
    }

    #[test]
    fn a_field_has_the_control_of_its_one_real_alternative() {
        let object = json!({"type": "object", "properties": {"b": {}}});
        for (schema, expected) in [
            (
                json!({"anyOf": [{"type": "string"}, {"type": "null"}]}),
                "string",
            ),
            (
                json!({"anyOf": [object, {"type": "string", "enum": [""]}]}),
                "object",
            ),
            (json!({"oneOf": [{"const": 1}, {"const": 2}]}), "choice"),
            (json!({"type": ["boolean", "null"]}), "choice"),
            (
                json!({"anyOf": [{"enum": ["now"], "type": "string"}, {"type": "integer"}]}),
                "any",
            ),
            (json!({"type": "array", "items": object}), "list"),
            (
                json!({"type": "string", "contentEncoding": "base64"}),
                "file",
            ),
            (json!({"type": "object"}), "json"),
        ] {
            assert_eq!(control(schema.clone(), None), expected, "{schema}");
        }
        // No part of an example may be lost.
        assert_eq!(control(object, Some(json!({"c": 1}))), "json");
        assert_eq!(
            control(json!({"type": "string"}), Some(Value::Null)),
            "json"
        );
    }

    #[test]
    fn a_schema_that_contains_itself_makes_a_form_of_bounded_size() {
        fn count(fields: &[Field]) -> usize {
            fields.iter().map(|field| 1 + count(&field.inner)).sum()
        }
        let properties = Map::from_iter((0..20).map(|at| (format!("p{at}"), json!({"$ref": "#"}))));
        let form = Form::new(
            &json!({"type": "object", "properties": properties}),
            None,
            &|_| false,
        );
        assert_eq!(count(&form.fields), 20 + 20 * 20);
    }
}
