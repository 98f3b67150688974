//! A fake to start from: a collection for each resource, and an example for every other operation.

use std::collections::HashSet;

use indexmap::IndexMap;
use percent_encoding::percent_decode_str;
use serde_json::{Map, Value, json};
use toolmill_text::{head, is_listed, plain_name};

use super::builder::ToolBuilder;
use super::document::{entries, text};
use super::shape::{Shape, schema_of};
use super::{Operation, paging, stub};
use crate::arguments::present;
use crate::{FakeFile, names, yaml};

const HEADING: &str =
    "# Imported as a start, and yours to edit. Importing again leaves it alone.\n";
/// The bytes of one example, and of all together. Both shrink the examples of a large document.
const LARGEST_EXAMPLE: usize = 2000;
const ALL_EXAMPLES: usize = 500_000;
const LONGEST_PATH: usize = 500;
/// What stands for a parameter in [`Endpoint::pattern`]. No path's own text has it.
const PARAMETER: &str = "%";

/// An imported operation, with its path as a fake matches it.
pub(super) struct Endpoint<'a> {
    operation: &'a Operation<'a>,
    /// The decoded path without its parameters' names. Equal patterns match the same requests.
    pattern: String,
    /// The text around the parameters, as a route spells it.
    fixed: Vec<String>,
    parameters: Vec<String>,
    paginate: Value,
    /// The value that the document shows for the last parameter.
    shown_id: Option<Value>,
}

impl<'a> Endpoint<'a> {
    /// Reads the path of the tool's `request`, whose text is escaped already. It is `None` if a fake
    /// cannot match that path.
    pub(super) fn new(operation: &'a Operation<'a>, tool: &ToolBuilder<'_>) -> Option<Self> {
        let path = text(&tool.request["path"]).split('?').next()?;
        let mut pieces = path.trim_end_matches('/').split("{{ args");
        let mut fixed = vec![pieces.next()?];
        let mut parameters = Vec::new();
        for piece in pieces {
            let (expression, after) = piece.split_once(" }}")?;
            parameters.push(names::safe(expression.split(' ').next()?, ""));
            fixed.push(after);
        }
        let decode = |piece: &&str| percent_decode_str(piece).decode_utf8_lossy().into_owned();
        let decoded: Vec<_> = fixed.iter().map(decode).collect();
        let pattern = decoded.join(PARAMETER);
        let is_expressible = path.len() <= LONGEST_PATH
            && !decoded.concat().contains(PARAMETER)
            && !path.to_lowercase().contains("%2f")
            && !pattern.split('/').any(|part| matches!(part, "." | ".."));
        let escape = |piece: &&str| piece.replace("/:", "/%3A");
        let mut examples = tool.arguments.examples.iter();
        let shown = examples.find(|(name, _)| parameters.last() == Some(&names::safe(name, "")));
        is_expressible.then(|| Self {
            operation,
            pattern,
            fixed: fixed.iter().map(escape).collect(),
            parameters,
            shown_id: shown.map(|(_, value)| value.clone()),
            paginate: tool.paginate.clone(),
        })
    }

    /// Its path, with each parameter under the name that `rename` gives it.
    fn path(&self, rename: impl Fn(&str) -> String) -> String {
        let mut taken = HashSet::new();
        let mut path = self.fixed[0].clone();
        for (name, after) in self.parameters.iter().zip(&self.fixed[1..]) {
            let name = unique(&rename(name), |name| taken.contains(name));
            path += &format!("{{{name}}}{after}");
            taken.insert(name);
        }
        if path.is_empty() { "/".into() } else { path }
    }

    fn response(&self) -> Shape<'a> {
        let success = self.operation.success();
        let schema = success.map_or(&Value::Null, |(_, response)| schema_of(response));
        Shape::new(self.operation.document, schema)
    }

    /// The code of a route that always gives the documented response.
    fn code(&self, largest: usize) -> String {
        let status = self.operation.success().map_or(200, |(status, _)| status);
        let mut body = stub::example(self.operation, &self.response(), largest);
        paging::make_last(&mut body, 1);
        if status == 204 || body.is_null() {
            return format!("return {{status: {status}}}");
        }
        // The spaces let the YAML writer fold the line.
        let pretty = format!("{body:#}");
        let mut literal = Vec::from_iter(pretty.lines().map(str::trim_start)).join(" ");
        // In an object literal, this key would set the prototype.
        if literal.contains("\"__proto__\"") {
            literal = format!("JSON.parse({})", Value::from(literal));
        }
        let answer = format!("return {{status: {status}, body: {literal}}}");
        // Numbered pages end only at an empty one.
        let usual_start = match text(&self.paginate["style"]) {
            "page" => 1,
            "offset" => 0,
            _ => return answer,
        };
        let start = self.paginate["start"].as_u64().unwrap_or(usual_start);
        let parameter = &self.paginate["param"];
        let empty = if body.is_array() { "[]" } else { "{}" };
        format!("if (request.query[{parameter}] > {start}) return {{body: {empty}}}; {answer}")
    }
}

/// Endpoints by their pattern and their method.
type Endpoints<'e, 'a> = IndexMap<(&'e str, &'e str), &'e Endpoint<'a>>;

/// Writes the fake of `service`. The error is the reason why there is none.
pub(super) fn file(
    service: &str,
    all: &[Endpoint<'_>],
    notes: &mut Vec<String>,
) -> Result<FakeFile, String> {
    let largest = LARGEST_EXAMPLE.min(ALL_EXAMPLES / all.len().max(1));
    let mut endpoints = Endpoints::new();
    for endpoint in all {
        let key = (&*endpoint.pattern, &*endpoint.operation.method);
        let first = endpoints.entry(key).or_insert(endpoint).operation;
        if first.path != endpoint.operation.path {
            let [own, first] = [endpoint.operation, first].map(Operation::label);
            notes.push(format!(
                "A fake cannot tell {own} from {first}, and answers both alike."
            ));
        }
    }
    let [mut state, mut collections, mut routes] = [Map::new(), Map::new(), Map::new()];
    let mut served = HashSet::new();
    for (key, endpoint) in &endpoints {
        if endpoint.operation.document.is_spent() {
            return Err("the document's references expand too far".to_owned());
        }
        if !served.contains(key)
            && let Some(found) = Resource::at(&endpoints, key.0, largest)
        {
            let word = names::snake(key.0.rsplit('/').next().unwrap_or_default());
            let name = unique(head(&word, names::LONGEST), |name| state.contains_key(name));
            let entry = present([
                ("in", name.as_str().into()),
                ("id", Some(found.id).filter(|id| *id != "id").into()),
                ("list_in", found.list_in.into()),
                ("list_fields", found.list_fields),
                ("defaults", found.defaults),
            ]);
            collections.insert(found.path, entry);
            state.insert(name, json!([found.example]));
            served.extend(found.served);
        }
    }
    for (key, endpoint) in endpoints.iter().filter(|(key, _)| !served.contains(*key)) {
        if endpoint.operation.document.is_spent() {
            return Err("the document's references expand too far".to_owned());
        }
        let route = format!("{} {}", key.1, endpoint.path(str::to_owned));
        routes.insert(route, endpoint.code(largest).into());
    }
    let counts = (collections.len(), routes.len());
    let unless_empty = |map: Map<_, _>| Value::from((!map.is_empty()).then_some(map));
    let file = present([
        ("state", unless_empty(state)),
        ("collections", unless_empty(collections)),
        ("routes", unless_empty(routes)),
    ]);
    Ok(FakeFile {
        service: service.to_owned(),
        text: HEADING.to_owned() + &yaml::file(&file)?,
        collections: counts.0,
        routes: counts.1,
    })
}

/// What a collection needs to know of a path and the item path below it.
struct Resource<'e> {
    path: String,
    id: &'e str,
    list_in: Option<&'e str>,
    list_fields: Value,
    defaults: Value,
    example: Value,
    /// The endpoints that the collection answers in their documented shape.
    served: Vec<(&'e str, &'e str)>,
}

impl<'e> Resource<'e> {
    fn at<'a: 'e>(endpoints: &Endpoints<'e, 'a>, pattern: &str, largest: usize) -> Option<Self> {
        let below = format!("{pattern}/{PARAMETER}");
        let find = |pattern: &str, method: &str| {
            let index = endpoints.get_index_of(&(pattern, method))?;
            Some(endpoints[index])
        };
        let methods = ["GET", "PUT", "PATCH", "POST", "DELETE"];
        let of_one = Vec::from_iter(methods.iter().filter_map(|method| find(&below, method)));
        let parameter = of_one.first()?.parameters.last()?;
        let create = find(pattern, "POST");
        let list = find(pattern, "GET").and_then(|list| {
            let (list_in, items) = paging::items(&list.response())?;
            Some((list, list_in, items))
        });
        let base = list.as_ref().map(|(list, ..)| *list).or(create);
        let base = base.filter(|_| !pattern.ends_with(PARAMETER))?;

        let shown = find(&below, "GET").into_iter().chain(create);
        let mut shown = shown.map(|endpoint| (endpoint.operation, endpoint.response()));
        let shown = shown.find(|(_, shape)| !shape.kind().is_empty());
        let (list, list_in, items) = match list {
            Some((list, list_in, items)) => (Some(list), list_in, Some(items)),
            None => (None, None, None),
        };
        // A tool that pages would otherwise warn that it cannot tell whether more follows.
        let beside = list
            .map(|list| list.response().properties())
            .unwrap_or_default();
        let says_more = |name: &&str| {
            ["more", "next"]
                .iter()
                .any(|word| name.to_lowercase().contains(word))
        };
        let flags = beside
            .iter()
            .filter(|(name, shape)| shape.kind() == "boolean" && says_more(name));
        let list_fields = Map::from_iter(flags.map(|(name, _)| ((*name).to_owned(), false.into())));
        let (mut example, shape) = match shown {
            Some((operation, shape)) => (stub::example(operation, &shape, largest), shape),
            None => {
                let shape = items.unwrap_or_else(|| base.response());
                (stub::filled(Value::Null, &shape, largest), shape)
            }
        };
        let fields = shape.properties();
        let id = id_field(&shape, parameter)?;
        let is_item = |endpoint: &&Endpoint<'_>| {
            let fields = endpoint.response().properties();
            endpoint.operation.method == "DELETE" || fields.is_empty() || fields.contains_key(id)
        };
        let of_all = Vec::from_iter(list.into_iter().chain(create.filter(is_item)));
        of_all.first()?;

        // An item keeps each parameter as a field, which must not replace its id or a nested object.
        let owner = |name: &str| {
            let is_same = |(field, _): &(&&str, _)| plain_name(field) == plain_name(name);
            match fields.iter().find(is_same) {
                Some((field, shape)) if *field != id && can_identify(field, shape) => {
                    (*field).to_owned()
                }
                None if name != id => name.to_owned(),
                _ => format!("parent_{name}"),
            }
        };
        // Without those fields, the example is found under every path.
        let owners = Vec::from_iter(base.parameters.iter().map(|name| owner(name)));
        let without_keys = |item: &Value| -> Map<_, _> {
            let kept = entries(item).filter(|(name, _)| *name != id && !owners.contains(name));
            kept.map(|(name, it)| (name.clone(), it.clone())).collect()
        };
        let defaults = without_keys(&stub::blank(&shape, largest));
        // With the id that the parameter shows, a tool's `args_fixture` finds the example.
        let own = example.get_mut(id).map(Value::take).unwrap_or_default();
        let asked = of_one.iter().find_map(|endpoint| endpoint.shown_id.clone());
        let asked = asked.filter(|asked| asked.is_string() == own.is_string());
        let first_id = match asked.unwrap_or(own) {
            Value::String(shown) if shown != stub::EXAMPLE_WORD => shown.into(),
            Value::Number(shown) => shown.into(),
            _ if fields.get(id).is_some_and(|id| id.kind() == "string") => "1".into(),
            _ => 1.into(),
        };
        let mut item = Map::from_iter([(id.to_owned(), first_id)]);
        item.extend(without_keys(&example));
        let served = of_all.into_iter().chain(of_one.into_iter().filter(is_item));
        let key = |it: &'e Endpoint<'a>| (&*it.pattern, &*it.operation.method);
        Some(Self {
            path: base.path(owner),
            id,
            list_in,
            list_fields: (!list_fields.is_empty()).then_some(list_fields).into(),
            defaults: (!defaults.is_empty()).then_some(defaults).into(),
            example: item.into(),
            served: served.map(key).collect(),
        })
    }
}

/// Whether a field can hold a parameter of a path, and its name can be that parameter's.
fn can_identify(name: &str, shape: &Shape<'_>) -> bool {
    name.len() <= names::LONGEST
        && !plain_name(name).is_empty()
        && toolmill_workspace::is_made_of(name, "_-")
        && matches!(shape.kind(), "string" | "integer" | "number" | "")
}

/// The field of an item that `parameter` names. A response that only wraps the item has none.
fn id_field<'a>(item: &Shape<'a>, parameter: &str) -> Option<&'a str> {
    let mut fields = item.properties();
    if fields.is_empty() {
        return matches!(item.kind(), "object" | "").then_some("id");
    }
    fields.retain(|name, shape| can_identify(name, shape));
    let words = format!("_{}", names::snake(parameter));
    let names = || fields.keys().copied();
    let named = names().filter(|name| words.ends_with(&format!("_{}", names::snake(name))));
    // An item's `file_id` may be another record's, so `id` comes before it.
    let own = names().find(|name| *name == "id" && words.ends_with("_id"));
    let numbered = names().find(|name| words == "_index" && *name == "number");
    let usual = |id: &str| names().find(|name| is_listed(id, name));
    own.or(named.max_by_key(|name| name.len()))
        .or(numbered)
        .or_else(|| stub::IDS.split(' ').find_map(usual))
}

/// `name`, with a number after it if it is taken.
fn unique(name: &str, is_taken: impl Fn(&str) -> bool) -> String {
    let name = if name.is_empty() { "items" } else { name };
    let mut unique = name.to_owned();
    let mut number = 1;
    while is_taken(&unique) {
        number += 1;
        unique = format!("{name}_{number}");
    }
    unique
}
