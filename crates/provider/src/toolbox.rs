//! A request's tools as one format takes them, and the way back for the model's calls.

use serde_json::{Map, Value};
use toolmill_trace::CallRequest;

use crate::names::NameRules;
use crate::{Format, ToolSpec, schema};

pub(crate) struct Toolbox<'a> {
    format: Format,
    pub tools: Vec<OfferedTool<'a>>,
}

/// A tool as one format's model sees it.
pub(crate) struct OfferedTool<'a> {
    pub spec: &'a ToolSpec,
    /// The name that the model sees.
    pub name: String,
    pub schema: Value,
    /// Each renamed argument: its own name, then the one that the model sees.
    renamed: Vec<(String, String)>,
    /// What the model is not told of the schema.
    losses: Vec<String>,
}

/// An earlier call, as it goes back to the provider.
pub(crate) struct SentCall<'a> {
    pub id: &'a str,
    pub name: String,
    pub arguments: Value,
    /// `arguments` as text: the model's own where that is valid, which keeps prompt caches warm.
    pub arguments_text: String,
}

/// What `format` cannot take of a tool's name or schema, and what is sent instead.
pub fn tool_warnings(format: Format, tool: &ToolSpec) -> Vec<String> {
    let kind = format.kind();
    let mut warnings = Vec::new();
    for offered in Toolbox::new(format, std::slice::from_ref(tool)).tools {
        if offered.name != tool.name {
            warnings.push(format!(
                "The {kind} format cannot take the name '{}'; the model sees '{}'.",
                tool.name, offered.name
            ));
        }
        warnings.extend(offered.renamed.iter().map(|(own, seen)| {
            format!(
                "The {kind} format cannot take the argument name '{own}'; the model sees '{seen}'."
            )
        }));
        warnings.extend(offered.losses.iter().map(|loss| {
            format!("For the {kind} format, {loss}. Arguments are still checked against the whole schema.")
        }));
    }
    warnings
}

impl<'a> Toolbox<'a> {
    pub fn new(format: Format, specs: &'a [ToolSpec]) -> Self {
        let names: Vec<&str> = specs.iter().map(|spec| spec.name.as_str()).collect();
        let offer = |(spec, name): (&'a ToolSpec, String)| {
            let (mut schema, losses) = schema::for_tool(format, &spec.parameters);
            let renamed = NameRules::for_arguments(format)
                .and_then(|alphabet| rename_arguments(&mut schema, alphabet))
                .unwrap_or_default();
            OfferedTool {
                spec,
                name,
                schema: schema.into(),
                renamed,
                losses,
            }
        };
        let fitted = NameRules::for_tools(format).fit_all(&names);
        Self {
            format,
            tools: specs.iter().zip(fitted).map(offer).collect(),
        }
    }

    /// The name that the model sees. It may have made one up, which must fit when it goes back.
    pub fn name_of(&self, tool: &str) -> String {
        match self.find(tool) {
            Some(offered) => offered.name.clone(),
            None => NameRules::for_tools(self.format).fit(tool),
        }
    }

    /// An earlier call as it goes back. Providers refuse a history with malformed arguments, so
    /// those go back as `{}`.
    pub fn send<'c>(&self, call: &'c CallRequest) -> SentCall<'c> {
        let written = serde_json::from_str::<Map<String, Value>>(&call.arguments).ok();
        let offered = self.find(&call.name);
        let renamed = offered.map_or(&[][..], |offered| &offered.renamed);
        let is_verbatim = written.is_some() && renamed.is_empty();
        let pairs = renamed.iter().map(|(own, seen)| (own, seen));
        let arguments = Value::from(rename_keys(written.unwrap_or_default(), pairs));
        SentCall {
            id: &call.id,
            name: self.name_of(&call.name),
            arguments_text: if is_verbatim {
                call.arguments.clone()
            } else {
                arguments.to_string()
            },
            arguments,
        }
    }

    /// A model's call under the tool's own names.
    pub fn receive(&self, mut call: CallRequest) -> CallRequest {
        if call.arguments.trim().is_empty() {
            call.arguments = "{}".to_owned();
        }
        let Some(offered) = self.tools.iter().find(|offered| offered.name == call.name) else {
            return call;
        };
        call.name.clone_from(&offered.spec.name);
        if !offered.renamed.is_empty()
            && let Ok(arguments) = call.parsed_arguments()
        {
            let pairs = offered.renamed.iter().map(|(own, seen)| (seen, own));
            call.arguments = Value::from(rename_keys(arguments, pairs)).to_string();
        }
        call
    }

    fn find(&self, tool: &str) -> Option<&OfferedTool<'a>> {
        self.tools.iter().find(|offered| offered.spec.name == tool)
    }
}

fn rename_arguments(
    schema: &mut Map<String, Value>,
    alphabet: NameRules,
) -> Option<Vec<(String, String)>> {
    let properties = schema.get_mut("properties")?.as_object_mut()?;
    let names: Vec<&str> = properties.keys().map(String::as_str).collect();
    let pairs = properties.keys().cloned().zip(alphabet.fit_all(&names));
    let renamed: Vec<_> = pairs.filter(|(own, seen)| own != seen).collect();
    let pairs = renamed.iter().map(|(own, seen)| (own, seen));
    *properties = rename_keys(std::mem::take(properties), pairs);
    if let Some(Value::Array(required)) = schema.get_mut("required") {
        for name in required {
            if let Some((_, seen)) = renamed.iter().find(|(own, _)| name == own) {
                *name = seen.as_str().into();
            }
        }
    }
    Some(renamed)
}

fn rename_keys<'a>(
    object: Map<String, Value>,
    pairs: impl Iterator<Item = (&'a String, &'a String)> + Clone,
) -> Map<String, Value> {
    let rename = |(key, value): (String, Value)| match pairs.clone().find(|(from, _)| **from == key)
    {
        Some((_, to)) => (to.clone(), value),
        None => (key, value),
    };
    object.into_iter().map(rename).collect()
}
