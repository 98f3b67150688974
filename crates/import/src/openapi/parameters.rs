//! An operation's path, query, headers and cookies.

use std::collections::HashMap;

use indexmap::IndexMap;
use serde_json::Value;

use super::builder::{PendingArgument, ToolBuilder};
use super::document::{entries, is_true, list, text};
use super::examples;
use super::schema::{Schema, get, may_be};
use crate::names::is_among;
use crate::placeholders::{access, argument, in_url, key, token};

/// The headers that a request sets itself.
const OWN_HEADERS: &str = "accept content-type content-length host transfer-encoding";

impl<'a> ToolBuilder<'a> {
    /// The parameters of the path item and of the operation, whose own entry wins.
    pub(super) fn parameters(&self) -> Result<Vec<&'a Value>, String> {
        let holders = [self.operation.item, self.operation.value];
        let mut merged = IndexMap::new();
        for written in holders
            .into_iter()
            .flat_map(|holder| list(&holder["parameters"]))
        {
            self.converter.document.spend(1);
            let parameter = self.converter.document.resolve(written)?;
            let place = text(&parameter["in"]);
            let name = text(&parameter["name"]);
            if place.is_empty() || (name.is_empty() && place != "body") {
                return Err("one of its parameters has no `name` or no `in`".to_owned());
            }
            let name = match place {
                "header" => name.to_lowercase(),
                "body" => String::new(),
                _ => name.to_owned(),
            };
            merged.insert((place, name), parameter);
        }
        Ok(merged.into_values().collect())
    }

    pub(super) fn input(&self, parameter: &'a Value) -> Result<PendingArgument<'a>, String> {
        let media = entries(&parameter["content"]).next();
        let holder = media.map_or(parameter, |(_, media)| media);
        // Swagger 2.0 has a schema's keywords on the parameter itself.
        let mut schema = self.schema(holder.get("schema").unwrap_or(parameter))?;
        self.converter.describe(&mut schema, parameter);
        if is_true(&parameter["deprecated"]) {
            schema.insert("deprecated".to_owned(), true.into());
        }
        let place = text(&parameter["in"]);
        let is_required = place == "path" || is_true(&parameter["required"]);
        // An optional one's example, such as a cursor or an ETag, would spoil a real call.
        let example = examples::stated(self.converter.document, holder);
        Ok(PendingArgument {
            name: text(&parameter["name"]),
            place,
            schema,
            is_required,
            example: example.filter(|_| is_required).cloned(),
        })
    }

    /// The path as a template. What follows a `#` only tells two operations apart.
    pub(super) fn path(&mut self, parameters: &[&'a Value]) -> Result<String, String> {
        let declared = parameters.iter().filter(|given| given["in"] == "path");
        let declared: Vec<_> = declared.map(|given| text(&given["name"])).collect();
        let written = self.operation.path.split('#').next().unwrap_or_default();
        let steps = declared.len() * written.len() / 64;
        self.converter.document.spend(steps);
        let written = with_braces(written, &declared);
        let mut rest = written.as_str();
        let mut path = if rest.starts_with('/') { "" } else { "/" }.to_owned();
        let mut known: HashMap<&str, String> = HashMap::new();
        while let Some((before, after)) = rest.split_once('{') {
            path += &in_url(before);
            let variable = after
                .split_once('}')
                .filter(|(name, _)| !name.is_empty() && !name.contains('{'));
            let Some((name, after)) = variable.filter(|_| !path.ends_with("%7B")) else {
                path += "%7B";
                rest = after;
                continue;
            };
            if !known.contains_key(name) {
                known.insert(name, self.path_argument(name, parameters)?);
            }
            path += &known[name];
            rest = after;
        }
        let is_placed = |name: &str| {
            known
                .keys()
                .any(|placed| *placed == name || bare_name(placed) == name)
        };
        if let Some(name) = declared.iter().find(|name| !is_placed(name)) {
            self.notes.push(format!(
                "{} declares the path parameter {}, which its path does not hold, so the tool does without it.",
                self.operation.label(),
                quoted(name)
            ));
        }
        Ok(path + &in_url(rest))
    }

    fn path_argument(&mut self, name: &str, parameters: &[&'a Value]) -> Result<String, String> {
        self.converter.document.spend(parameters.len());
        let bare = bare_name(name);
        let is_greedy = bare != name && !name.ends_with("=*");
        let is_named = |given: &&&Value| {
            given["in"] == "path" && (given["name"] == name || given["name"] == bare)
        };
        let Some(parameter) = parameters.iter().find(is_named) else {
            let name = self.arguments.add_text(bare, "path");
            if is_greedy {
                self.request["path_style"][&name] = "segments".into();
            }
            return Ok(argument(&name));
        };
        let input = self.input(parameter)?;
        let is_object = may_be(&input.schema, "object");
        let has_slashes = is_greedy || says_slashes(parameter, &input.schema);
        let name = self.argument(input);
        if has_slashes {
            self.request["path_style"][&name] = "segments".into();
            return Ok(argument(&name));
        }
        if parameter.get("content").is_some() {
            return Ok(format!("{{{{ {} | tojson }}}}", access(&name)));
        }
        let style = match text(&parameter["style"]) {
            style @ ("label" | "matrix") => style,
            _ if is_object => "simple",
            _ => return Ok(joined(&name, parameter).unwrap_or_else(|| argument(&name))),
        };
        let explodes = is_true(&parameter["explode"]);
        let star = if explodes { "*" } else { "" };
        self.request["path_style"][&name] = format!("{style}{star}").into();
        Ok(argument(&name))
    }

    pub(super) fn add_parameters(&mut self, parameters: &[&'a Value]) -> Result<(), String> {
        for parameter in parameters {
            let name = text(&parameter["name"]);
            let (section, wire_name) = match text(&parameter["in"]) {
                "header" if is_among(OWN_HEADERS, &name.to_ascii_lowercase()) => continue,
                "query" => ("query", key(name)?),
                "header" => ("headers", token(name)?),
                "cookie" => ("cookies", token(name)?),
                "path" | "body" | "formData" => continue,
                other => {
                    let other = quoted(other);
                    return Err(format!("import does not know parameters `in: {other}`"));
                }
            };
            let input = self.input(parameter)?;
            if self.is_credential(section, &input) {
                continue;
            }
            let schema = input.schema.clone();
            let name = self.argument(input);
            let is_json =
                entries(&parameter["content"]).any(|(kind, _)| super::media::is_json(kind));
            let filters = match (section, text(get(&schema, "type"))) {
                ("query", _) => "",
                _ if is_json => " | tojson",
                (_, "object") if is_true(&parameter["explode"]) => {
                    " | items | map('map', 'string') | map('join', '=') | join(',')"
                }
                (_, "object") => " | items | map('map', 'string') | map('join', ',') | join(',')",
                ("headers", "array") => " | join(',')",
                _ => "",
            };
            let mut value = format!("{{{{ {}{filters} }}}}", access(&name));
            if section == "query" {
                let style = self.field_style(parameter);
                let style = if is_json { "json" } else { style };
                self.set_style("query_style", &wire_name, style, &schema);
            } else if let Some(joined) = joined(&name, parameter) {
                value = joined;
            }
            self.request[section][wire_name] = value.into();
        }
        Ok(())
    }

    /// The style of a parameter, or of an entry of a form's `encoding`.
    pub(super) fn field_style(&self, holder: &Value) -> &'static str {
        if self.converter.document.is_swagger() {
            return match text(&holder["collectionFormat"]) {
                "multi" => "repeat",
                "ssv" => "space",
                "tsv" => "tab",
                "pipes" => "pipe",
                _ => "comma",
            };
        }
        match (text(&holder["style"]), holder.get("explode").map(is_true)) {
            ("deepObject", _) => "brackets",
            ("spaceDelimited", None | Some(false)) => "space",
            ("pipeDelimited", None | Some(false)) => "pipe",
            (_, Some(false)) => "comma",
            _ => "spread",
        }
    }
}

/// A variable of a path without what lets it span segments: `{+a}`, `{a+}`, `{a*}` or `{a=b/*}`.
fn bare_name(variable: &str) -> &str {
    let name = variable.split('=').next().unwrap_or(variable);
    name.trim_matches(['+', '*'])
}

/// Whether the document says that a path parameter spans segments.
fn says_slashes(parameter: &Value, schema: &Schema) -> bool {
    let flags = ["x-multi-segment", "x-ms-skip-url-encoding", "allowReserved"];
    let pattern = text(get(schema, "pattern"));
    // A slash in brackets is more often forbidden than required, and Amazon wants those of an ARN escaped.
    let (start, rest) = pattern.split_once('[').unwrap_or((pattern, ""));
    let after_brackets = |part: &str| {
        part.split_once(']')
            .is_some_and(|(_, after)| after.contains('/'))
    };
    let has_slash = start.contains('/') || rest.split('[').any(after_brackets);
    // Some documents put a pattern between slashes, as JavaScript does.
    let is_literal = pattern.starts_with('/') && pattern.ends_with('/');
    let is_set = |flag: &&str| is_true(&parameter[flag]) || is_true(get(schema, flag));
    flags.iter().any(is_set) || (has_slash && !pattern.contains("arn:") && !is_literal)
}

/// `text` in quotes for a message, so that its spaces show.
fn quoted(text: &str) -> Value {
    toolmill_text::head(text, 40).into()
}

/// `/invites/:token` as `/invites/{token}`, if that is declared: in `/jobs/1:cancel` it is text.
fn with_braces(path: &str, declared: &[&str]) -> String {
    let mut pieces = path.split(':');
    let mut braced = pieces.next().unwrap_or_default().to_owned();
    let is_part = |c: char| c.is_alphanumeric() || c == '_';
    for piece in pieces {
        let fits = |name: &&&str| {
            let rest = piece.strip_prefix(**name);
            rest.is_some_and(|rest| !rest.starts_with(is_part))
                && !path.contains(&format!("{{{name}}}"))
        };
        braced += &match declared.iter().filter(fits).max_by_key(|name| name.len()) {
            Some(name) => format!("{{{name}}}{}", &piece[name.len()..]),
            None => format!(":{piece}"),
        };
    }
    braced
}

/// The placeholder for one of Swagger's lists outside a query, if its separator is not the comma.
fn joined(name: &str, parameter: &Value) -> Option<String> {
    let separator = match text(&parameter["collectionFormat"]) {
        "ssv" => " ",
        "tsv" => "\\t",
        "pipes" => "|",
        _ => return None,
    };
    (parameter["type"] == "array")
        .then(|| format!("{{{{ {} | join('{separator}') }}}}", access(name)))
}
