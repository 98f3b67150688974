//! `dry_run_response`: a response that fits its schema and echoes the arguments, so that a dry run
//! can go on to its next step.

use regex_syntax::hir::{Class, Hir, HirKind};
use serde_json::{Map, Value, json};
use toolmill_text::{head, is_listed, plain_name};
use toolmill_workspace::is_made_of;

use super::document::{entries, list, size, text};
use super::shape::{Shape, schema_of};
use super::{Operation, examples};
use crate::arguments::{Arguments, present};
use crate::placeholders::access;

/// The largest stub. A model reads it, so a larger one costs more than it tells.
const LARGEST: usize = 12_000;
const DEEPEST: usize = 8;
const MOST_VALUES: usize = 2000;
/// The fields of a record that a later step may need.
pub(super) const IDS: &str = "id uuid sid key number ts";
/// The optional fields that an example of a success does without.
const FAILURES: &str = "error errors warning warnings validationerrors";
/// The states that a stub avoids, since a model that reads one would not go on.
const BAD_STATES: &str =
    "canceled cancelled failed failure error expired rejected declined deleted void";
/// The text of a field for which the document shows none, in a fake.
pub(super) const EXAMPLE_WORD: &str = "example";

pub(super) fn response(operation: &Operation<'_>, arguments: &Arguments) -> Option<Value> {
    let (status, response) = operation.success()?;
    if status == 204 {
        return Some(json!({"status": 204}));
    }
    let shape = Shape::new(operation.document, schema_of(response));
    let example = examples::of_response(operation.document, response);
    let mut body = example.clone().unwrap_or_default();
    if !shape.kind().is_empty() {
        let mut builder = StubBuilder {
            sources: sources(operation, arguments),
            values_left: MOST_VALUES,
            word: "dry-run",
        };
        builder.conform(&mut body, &shape, 0);
        builder.echo(&mut body, &shape, 0);
    }
    if size(&body) > LARGEST {
        body = example?;
    }
    let stub = present([("status", status.into()), ("body", body)]);
    stub.get("body").is_some().then_some(stub)
}

/// A fake's example of the response of `operation`, which has this `shape`.
pub(super) fn example(operation: &Operation<'_>, shape: &Shape<'_>, largest: usize) -> Value {
    let success = operation.success();
    let shown = success.and_then(|(_, it)| examples::of_response(operation.document, it));
    filled(shown.unwrap_or_default(), shape, largest)
}

/// `value` with all that `shape` requires, and such optional fields as fit in `largest` bytes.
pub(super) fn filled(mut value: Value, shape: &Shape<'_>, largest: usize) -> Value {
    if !shape.kind().is_empty() {
        let mut builder = StubBuilder::for_fake();
        builder.conform(&mut value, shape, 0);
        builder.echo(&mut value, shape, 0);
        let mut room = (largest / 2).saturating_sub(size(&value));
        builder.enrich(&mut value, shape, 0, &mut room);
    }
    shrunk(value, largest)
}

/// The fields of a new record: the required ones, and those that have a value to start from.
pub(super) fn blank(shape: &Shape<'_>, largest: usize) -> Value {
    let mut builder = StubBuilder::for_fake();
    let mut fields = Map::new();
    for (name, inner) in shape.properties() {
        let mut value = inner.get("default").clone();
        let has_start = !value.is_null()
            || inner.get("enum").is_array()
            || matches!(inner.kind(), "array" | "boolean");
        if shape.requires(name) || has_start {
            if value.is_null() && inner.kind() == "array" {
                value = json!([]);
            }
            builder.conform(&mut value, &inner, 1);
            fields.insert(name.to_owned(), value);
        }
    }
    shrunk(fields.into(), largest)
}

/// `value` without its deeper levels, and then its last fields, until it fits in `largest` bytes.
fn shrunk(mut value: Value, largest: usize) -> Value {
    for levels in (1..=DEEPEST).rev() {
        if size(&value) > largest {
            examples::prune(&mut value, levels);
        }
    }
    let mut used = 0;
    let mut has_room = |bytes: usize| {
        used += bytes;
        used <= largest
    };
    match &mut value {
        Value::Object(fields) => fields.retain(|name, it| has_room(name.len() + size(it))),
        Value::Array(items) => items.retain(|item| has_room(size(item))),
        Value::String(text) => *text = head(text, largest).to_owned(),
        _ => {}
    }
    value
}

/// An argument, or a field of one, that a response may repeat.
struct EchoSource<'a> {
    field: &'a str,
    expression: String,
    schema: &'a Value,
    is_required: bool,
}

fn sources<'a>(operation: &Operation<'_>, arguments: &'a Arguments) -> Vec<EchoSource<'a>> {
    let own = arguments
        .properties
        .iter()
        .map(|(name, schema)| EchoSource {
            field: name,
            expression: access(name),
            schema,
            is_required: arguments.required.contains(name),
        });
    let mut all: Vec<_> = own.collect();
    // A path that ends in a variable names the record that comes back.
    let unclosed = operation.path.strip_suffix('}');
    let last = unclosed.and_then(|path| path.rsplit_once('{'));
    let named = last.and_then(|(_, name)| all.iter().find(|source| source.field == name));
    all.extend(named.map(|source| EchoSource {
        field: "id",
        expression: source.expression.clone(),
        ..*source
    }));
    // Some APIs wrap the fields of a request in one object.
    let is_object = |source: &&EchoSource<'_>| source.schema["properties"].is_object();
    let mut objects = all.iter().filter(is_object);
    if let (Some(wrapper), None) = (objects.next(), objects.next())
        && (wrapper.is_required || wrapper.field == "body")
    {
        let fields = entries(&wrapper.schema["properties"]);
        let fields = fields.filter(|(name, _)| is_made_of(name, "_"));
        let inner: Vec<_> = fields
            .map(|(name, schema)| EchoSource {
                field: name,
                expression: format!("{}['{name}']", wrapper.expression),
                schema,
                is_required: wrapper.is_required
                    && list(&wrapper.schema["required"]).contains(&json!(name)),
            })
            .collect();
        all.extend(inner);
    }
    all
}

impl EchoSource<'_> {
    fn suits(&self, shape: &Shape<'_>) -> bool {
        let kind =
            |schema: &Value| text(schema["type"].get(0).unwrap_or(&schema["type"])).to_owned();
        let is_alike = |own: &str, wanted: &str| {
            (own == wanted || (own, wanted) == ("integer", "number"))
                && !["", "object", "array"].contains(&own)
        };
        let is_file = self.schema.get("contentEncoding").is_some();
        let own = kind(self.schema);
        !is_file
            && (is_alike(&own, shape.kind())
                || (own == "array" && is_alike(&kind(&self.schema["items"]), shape.items().kind())))
    }

    /// The placeholder that echoes this argument. `otherwise` is what the field holds if the
    /// argument is absent; with none, it is left out.
    fn placeholder(&self, otherwise: Option<&Value>) -> Option<String> {
        let default = match otherwise.filter(|_| !self.is_required) {
            None => String::new(),
            Some(Value::Null) => " | default(none)".to_owned(),
            Some(value) => format!(" | default({value})"),
        };
        (!default.contains(['{', '}', '\\']))
            .then(|| format!("{{{{ {}{default} }}}}", self.expression))
    }
}

struct StubBuilder<'a> {
    sources: Vec<EchoSource<'a>>,
    values_left: usize,
    /// What a text is made of if the document shows none.
    word: &'static str,
}

impl StubBuilder<'_> {
    fn for_fake() -> Self {
        Self {
            sources: Vec::new(),
            values_left: MOST_VALUES,
            word: EXAMPLE_WORD,
        }
    }

    /// Gives an outer list an item, and outer objects their optional fields, while there is `room`.
    fn enrich(&mut self, value: &mut Value, shape: &Shape<'_>, depth: usize, room: &mut usize) {
        match value {
            Value::Array(items) if depth < 2 && !shape.items().kind().is_empty() => {
                items.resize(1, Value::Null);
                self.conform(&mut items[0], &shape.items(), 0);
                *room = room.saturating_sub(size(&items[0]));
                self.enrich(&mut items[0], &shape.items(), depth + 1, room);
            }
            Value::Object(fields) if depth < 3 => {
                let mut properties = shape.properties();
                properties.retain(|name, _| !is_listed(FAILURES, name));
                for (name, inner) in &properties {
                    if *room > 0 && !fields.contains_key(*name) {
                        let field = fields.entry(*name).or_insert(Value::Null);
                        self.conform(field, inner, 0);
                        *room = room.saturating_sub(name.len() + size(field));
                    }
                }
                for (name, inner) in &properties {
                    if let Some(field) = fields.get_mut(*name).filter(|_| *room > 0) {
                        self.enrich(field, inner, depth + 1, room);
                    }
                }
            }
            _ => {}
        }
    }

    /// Mends what does not fit `shape`, and adds what it requires.
    fn conform(&mut self, value: &mut Value, shape: &Shape<'_>, depth: usize) {
        if self.values_left == 0 || depth > DEEPEST {
            return;
        }
        self.values_left -= 1;
        // An example may be of another choice than the first.
        let is_given = !value.is_null();
        if (!is_given && depth > 0 && shape.is_nullable())
            || (is_given && depth > 0 && shape.has_choices() && !value.is_object())
        {
            return;
        }
        if !fits(value, shape) {
            *value = sample(shape, self.word);
        }
        match value {
            Value::Object(fields) => {
                for (name, inner) in shape.properties() {
                    if shape.requires(name) || fields.contains_key(name) {
                        self.conform(fields.entry(name).or_insert(Value::Null), &inner, depth + 1);
                    }
                }
            }
            Value::Array(items) => {
                let least = shape.get("minItems").as_u64().unwrap_or(0).min(10) as usize;
                items.resize(items.len().max(least), Value::Null);
                let inner = shape.items();
                for item in items {
                    self.conform(item, &inner, depth + 1);
                }
            }
            _ => {}
        }
    }

    /// Gives the record in `value` an id, and the arguments' values.
    fn echo(&mut self, value: &mut Value, shape: &Shape<'_>, depth: usize) {
        let Value::Object(fields) = value else {
            return;
        };
        let properties = shape.properties();
        let has_id = properties.keys().any(|name| is_listed(IDS, name));
        let mut objects = properties.iter().filter(|(name, inner)| {
            inner.kind() == "object" && !is_listed("meta metadata links error", name)
        });
        // Some APIs wrap the record in one object.
        if let (Some((name, inner)), None) = (objects.next(), objects.next())
            && !has_id
            && depth < 2
        {
            let record = fields.entry(*name).or_insert(Value::Null);
            self.conform(record, inner, 0);
            self.echo(record, inner, depth + 1);
        }
        for (name, inner) in &properties {
            let says_success = is_listed("ok success", name);
            let says_failure = is_listed("error haserrors", name) && fields.contains_key(*name);
            if (says_success || says_failure) && inner.kind() == "boolean" {
                fields.insert((*name).to_owned(), says_success.into());
            }
            if is_listed(IDS, name) && inner.kind() != "object" {
                self.conform(fields.entry(*name).or_insert(Value::Null), inner, 0);
            }
            let is_same = |source: &&EchoSource<'_>| plain_name(source.field) == plain_name(name);
            let mut namesakes = self.sources.iter().filter(is_same);
            if let Some(source) = namesakes.find(|source| source.suits(inner))
                && let Some(placeholder) = source.placeholder(fields.get(*name))
            {
                fields.insert((*name).to_owned(), placeholder.into());
            }
        }
    }
}

fn fits(value: &Value, shape: &Shape<'_>) -> bool {
    let choices = list(shape.get("enum"));
    let has_type = match shape.kind() {
        "object" => value.is_object(),
        "array" => value.is_array(),
        "string" => value.is_string(),
        "integer" => value.is_i64() || value.is_u64(),
        "number" => value.is_number(),
        "boolean" => value.is_boolean(),
        _ => !value.is_null(),
    };
    has_type && (choices.is_empty() || choices.contains(value))
}

/// The value that the schema shows, or else the plainest of its type.
fn sample(shape: &Shape<'_>, word: &str) -> Value {
    let is_good = |choice: &&Value| !is_listed(BAD_STATES, text(choice));
    let good_choice = list(shape.get("enum")).iter().find(is_good);
    let shown = [
        shape.get("const"),
        shape.get("example"),
        shape.get("default"),
        good_choice.unwrap_or(&shape.get("enum")[0]),
    ];
    let is_usable = |value: &&Value| fits(value, shape) && size(value) <= 200;
    if let Some(value) = shown.into_iter().find(is_usable) {
        return value.clone();
    }
    let bound = |keyword| shape.get(keyword).as_i64();
    match shape.kind() {
        "object" => Map::new().into(),
        "array" => json!([]),
        "boolean" => false.into(),
        "integer" | "number" => {
            let least =
                bound("minimum").or(bound("exclusiveMinimum").map(|limit| limit.saturating_add(1)));
            let most = bound("maximum").unwrap_or(i64::MAX);
            least.unwrap_or(1).max(1).min(most).into()
        }
        "null" => Value::Null,
        _ => match text(shape.get("format")) {
            "date-time" => "2000-01-01T00:00:00Z".into(),
            "date" => "2000-01-01".into(),
            "uuid" => "00000000-0000-4000-8000-000000000000".into(),
            "email" => format!("{word}@example.com").into(),
            "uri" | "url" => format!("https://example.com/{word}").into(),
            _ if let Some(text) = matching(text(shape.get("pattern"))) => text.into(),
            _ => {
                let most = bound("maxLength").unwrap_or(200).clamp(0, 200);
                let length = bound("minLength")
                    .unwrap_or(0)
                    .max(word.len() as i64)
                    .min(most);
                String::from_iter(word.chars().cycle().take(length as usize)).into()
            }
        },
    }
}

/// A short text that `pattern` matches.
fn matching(pattern: &str) -> Option<String> {
    const LONGEST: usize = 200;
    fn spell(part: &Hir) -> Option<String> {
        let text = match part.kind() {
            HirKind::Empty | HirKind::Look(_) => String::new(),
            HirKind::Literal(literal) => String::from_utf8(literal.0.to_vec()).ok()?,
            HirKind::Class(Class::Unicode(class)) => {
                let ranges = || class.iter().map(|range| range.start()..=range.end());
                let has = |wanted: &char| ranges().any(|range| range.contains(wanted));
                let plain = ['1', 'a', 'A'].into_iter().find(has);
                plain.or(ranges().flatten().next())?.into()
            }
            HirKind::Class(Class::Bytes(_)) => return None,
            HirKind::Repetition(repeated) => {
                let count = repeated.min.max(1) as usize;
                spell(&repeated.sub)?.repeat(Some(count).filter(|count| *count <= LONGEST)?)
            }
            HirKind::Capture(group) => spell(&group.sub)?,
            HirKind::Concat(parts) => parts.iter().map(spell).collect::<Option<_>>()?,
            HirKind::Alternation(choices) => spell(choices.first()?)?,
        };
        (text.len() <= LONGEST).then_some(text)
    }
    spell(&regex_syntax::parse(pattern).ok()?).filter(|text| !text.is_empty())
}
