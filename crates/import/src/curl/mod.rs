//! A curl command as a tool. Its credentials become placeholders, and their values are dropped.

mod command;
mod credentials;
mod fields;
mod headers;
mod path;
mod secrets;
mod words;

use serde_json::Value;
use toolmill_workspace::json::text;
use url::Url;

use crate::arguments::{Arguments, present};
use crate::placeholders::literal;
use crate::{Plan, Settings, ToolFile, VariablesInUse, names, yaml};
use fields::Fields;
use headers::Headers;
use secrets::Secrets;
pub use words::split;

#[derive(Default)]
pub struct Options {
    pub service: Option<String>,
    pub name: Option<String>,
    pub description: Option<String>,
}

/// Plans the import of a curl command, given as its words.
pub fn plan(
    words: &[String],
    options: &Options,
    settings: &Settings,
    in_use: &VariablesInUse<'_>,
) -> Result<Plan, String> {
    // The tool's name comes last, and says which variables an earlier import gave this very tool.
    let draft = plan_as("", words, options, settings, in_use)?;
    let name = draft.tools.first().map_or("", |tool| &tool.name);
    plan_as(name, words, options, settings, in_use)
}

fn plan_as(
    tool: &str,
    words: &[String],
    options: &Options,
    settings: &Settings,
    in_use: &VariablesInUse<'_>,
) -> Result<Plan, String> {
    let command = command::read(words)?;
    let (service, prefix) = choose_service(&command.url, options, settings)?;
    let mut fields = Fields {
        arguments: Arguments::default(),
        secrets: Secrets {
            service: &service,
            existing: settings.service(&service),
            tool,
            is_chosen: options.service.is_some(),
            in_use,
            notes: Vec::new(),
            variables: Default::default(),
            values: Default::default(),
        },
        notes: command.notes.clone(),
    };
    let (path, path_words) = fields.path(command.url.path().get(prefix..).unwrap_or_default());
    let query = fields.encoded(command.url.query().unwrap_or_default(), "query")?;
    let mut headers = Headers::read(&command, &mut fields.secrets)?;
    let content_type = headers.content_type.to_lowercase();
    let body = fields.body(command.content, &content_type)?;
    let is_implied = match body.as_ref().map(|(key, _)| *key) {
        Some("json") => {
            content_type.starts_with("application/json;") || content_type == "application/json"
        }
        Some("text" | "base64") => false,
        _ => true,
    };
    if !is_implied && !content_type.is_empty() {
        let value = literal(&headers.content_type);
        headers.own.insert("Content-Type".to_owned(), value.into());
    }
    let mut request = present([
        ("service", service.as_str().into()),
        ("method", command.method.as_str().into()),
        ("path", path.as_str().into()),
        ("query", query),
        ("headers", headers.own.into()),
    ]);
    if let Some((key, template)) = body {
        request[key] = template;
    }
    let shown_path = path
        .replace("{{ args.", "{")
        .replace("{{ secrets.", "{")
        .replace(" }}", "}");
    let operation = format!("{} {shown_path}", command.method);
    let Fields {
        arguments,
        secrets,
        mut notes,
    } = fields;
    notes.extend(secrets.notes);
    let has_example = |name: &String| arguments.examples.contains_key(name);
    let is_whole = arguments.required.iter().all(has_example);
    let description = options.description.as_ref().unwrap_or(&operation);
    let file = present([
        ("description", description.as_str().into()),
        ("parameters", arguments.schema().into()),
        (
            "args_fixture",
            is_whole.then_some(arguments.examples).into(),
        ),
        ("request", request),
    ]);
    let tool = ToolFile {
        name: tool_name(options, &service, &command.method, &path_words, &operation)?,
        text: yaml::file(&file)
            .map_err(|reason| format!("The command cannot be imported: {reason}. Shorten it."))?,
        operation,
        is_read: toolmill_text::method_reads(&command.method),
        needed_arguments: if is_whole { vec![] } else { arguments.required },
    };
    let base_url = command.url.origin().ascii_serialization();
    let entry = present([
        ("base_url", base_url.into()),
        ("auth", headers.auth),
        ("headers", headers.shared.into()),
    ]);
    Ok(Plan {
        fakes: Vec::new(),
        services: [(service.clone(), entry)].into(),
        tools: vec![tool],
        skipped: Vec::new(),
        variables: secrets.variables,
        notes,
        service,
    })
}

/// Chooses the service for `url`. Returns its name, and how many bytes of the URL's path its
/// `base_url` holds.
fn choose_service(
    url: &Url,
    options: &Options,
    settings: &Settings,
) -> Result<(String, usize), String> {
    let prefix = |service: &Value| {
        let base = Url::parse(service["base_url"].as_str()?).ok()?;
        let path = base.path().trim_end_matches('/');
        let rest = url.path().strip_prefix(path)?;
        (base.origin() == url.origin() && (rest.is_empty() || rest.starts_with('/')))
            .then_some(path.len())
    };
    let may_serve = |name: &String| match &options.service {
        Some(wanted) => wanted == name,
        None => names::service(name).is_ok(),
    };
    let serving = settings.services().filter(|(name, _)| may_serve(name));
    let serving = serving.filter_map(|(name, service)| Some((name, prefix(service)?)));
    if let Some((name, prefix)) = serving.max_by_key(|(_, prefix)| *prefix) {
        return Ok((names::service(name)?, prefix));
    }
    let name = match &options.service {
        Some(name) => names::service(name)?,
        None => {
            let mut labels = url.domain().unwrap_or("local").rsplit('.');
            let last = labels.next().unwrap_or_default();
            let own =
                labels.find(|label| !["co", "com", "org", "gov", "ac", "net"].contains(label));
            names::service_from_title(own.unwrap_or(last))
        }
    };
    let is_a_placeholder = |service: &Value| text(&service["base_url"]).contains("{{");
    match settings.service(&name) {
        Some(known) if options.service.is_none() || !is_a_placeholder(known) => Err(format!(
            "The service `{name}` exists, and the command's URL is not below its `base_url`. Name another with --service."
        )),
        _ => Ok((name, 0)),
    }
}

fn tool_name(
    options: &Options,
    service: &str,
    method: &str,
    words: &[String],
    operation: &str,
) -> Result<String, String> {
    match &options.name {
        Some(name) if toolmill_workspace::is_tool_name(name) && !name.starts_with('.') => Ok(name.clone()),
        Some(_) => Err("--name takes up to 64 letters, digits, `_`, `-` and `.`, not starting with `.` or `tm__`.".to_owned()),
        None => {
            let telling = words.iter().map(String::as_str).filter(|word| path::is_telling(word));
            let method = method.to_lowercase();
            let stem: Vec<_> = [method.as_str()].into_iter().chain(telling).collect();
            Ok(names::tool(service, &stem.join("_"), operation, false))
        }
    }
}
