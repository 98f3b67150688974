//! The files under fakes/.

mod format;
mod route;

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::{Map, Value, json};
use toolmill_script::State;

pub use format::Collection;
pub(crate) use format::FakeFile;
pub use route::{Route, RouteLogic};

use crate::files::{Source, relative};
use crate::hook::HookFile;
use crate::json::child;
use crate::listing::{NameOf, data_file_stem};
use crate::problem::suggest;
use crate::reader::Reader;
use crate::workspace::Definition;
use crate::{FileKind, Hook, METHODS, Parameters, Problem, Workspace};
use format::FakeToolFile;
use route::PathPattern;

const LARGEST_STATE: u64 = 64 << 20;

/// A stand-in with state for a service or an MCP server.
#[derive(Debug)]
pub struct Fake {
    /// The name of its service or its server.
    pub name: String,
    /// The path of its file, from the workspace's root.
    pub file: String,
    pub state: State,
    /// The first that fits a request answers it.
    pub routes: Vec<Route>,
    pub tools: IndexMap<String, FakeTool>,
}

/// A tool of a fake MCP server.
#[derive(Debug)]
pub struct FakeTool {
    /// The tool as a server would list it.
    pub listed: Value,
    pub code: Hook,
}

/// The name of a fake. Folders below fakes/ hold no fakes, and JSON beside YAML of its name is data.
fn fake_name(path: &Path) -> Option<&OsStr> {
    let is_json = path.extension()?.eq_ignore_ascii_case("json");
    let has_yaml = || {
        ["yaml", "yml"]
            .iter()
            .any(|it| path.with_extension(it).exists())
    };
    let is_fake = path.parent()?.ends_with(Fake::FOLDER) && !(is_json && has_yaml());
    data_file_stem(path).filter(|_| is_fake)
}

impl Definition for Fake {
    const KIND: &str = "Fake";
    const FOLDER: &str = "fakes";
    const NAME_OF: NameOf = fake_name;
    const ADVICE: &str = "Write fakes/NAME.yaml, named after its service or its MCP server.";

    fn load(workspace: &Workspace, name: &str, path: &str) -> Result<(Self, Reader), Problem> {
        let source = workspace.source(path)?;
        let document = source.parse()?;
        let (mut reader, file): (_, FakeFile) =
            Reader::read(source, document, FileKind::Fake.schema());
        check_subject(workspace, &mut reader, name, &file);
        let state = read_state(workspace, &mut reader, &file)?;
        let mut routes = read_routes(workspace, &mut reader, file.routes);
        for (path, collection) in file.collections {
            routes.extend(read_collection(&mut reader, &path, collection, &state));
        }
        route::rank(&mut routes);
        let tools = file.tools.into_iter().filter_map(|(name, written)| {
            let tool = read_tool(workspace, &mut reader, &name, written)?;
            Some((name, tool))
        });
        let fake = Self {
            name: name.to_owned(),
            file: path.to_owned(),
            tools: tools.collect(),
            state,
            routes,
        };
        Ok((fake, reader))
    }
}

impl Fake {
    /// The route that answers a request, with the values of its path's parameters.
    pub fn route(&self, method: &str, path: &str) -> Option<(&Route, Map<String, Value>)> {
        let mut routes = self.routes.iter().filter(|route| route.method == method);
        routes.find_map(|route| Some((route, route.path.params(path)?)))
    }

    pub(crate) fn hooks(&self) -> impl Iterator<Item = &Hook> {
        let routes = self.routes.iter().filter_map(|route| match &route.logic {
            RouteLogic::Code(hook) => Some(hook),
            RouteLogic::Collection(..) => None,
        });
        routes.chain(self.tools.values().map(|tool| &tool.code))
    }
}

impl Workspace {
    /// The `state_file` of the fake at `path`, from the root.
    pub(crate) fn state_file_of(&self, path: &str) -> Option<PathBuf> {
        let document = self.source(path).ok()?.parse().ok()?;
        Some(self.locate_state(document.value["state_file"].as_str()?))
    }

    fn locate_state(&self, written: &str) -> PathBuf {
        let beside = Path::new(Fake::FOLDER).join(written);
        if self.root().join(&beside).exists() {
            beside
        } else {
            written.into()
        }
    }
}

/// Reports a fake that stands in for nothing, since it would leave the real thing in use.
fn check_subject(workspace: &Workspace, reader: &mut Reader, name: &str, file: &FakeFile) {
    let settings = workspace.settings();
    let has_routes = !file.routes.is_empty() || !file.collections.is_empty();
    if !has_routes && file.tools.is_empty() && !reader.has_errors("") {
        let help = "Add `collections` or `routes` for a service, or `tools` for an MCP server.";
        reader.key_error("", "the fake answers nothing", help);
    }
    if settings.usable().is_err() {
        return;
    }
    if has_routes && !settings.service_names().any(|known| known == name) {
        let otherwise =
            "Name the file after a service of tm.yaml. An MCP server's fake has `tools`.";
        let help = suggest(name, settings.service_names(), otherwise);
        reader.key_error("", format!("there is no service `{name}` to fake"), help);
    }
    if !file.tools.is_empty() && !settings.has_mcp_server(name) {
        let servers = settings.mcp_server_names();
        let otherwise =
            "Name the file after an MCP server of tm.yaml. A service's fake has `routes`.";
        let help = suggest(name, servers.iter().map(String::as_str), otherwise);
        reader.key_error(
            "/tools",
            format!("there is no MCP server `{name}` to fake"),
            help,
        );
    }
}

fn read_state(
    workspace: &Workspace,
    reader: &mut Reader,
    file: &FakeFile,
) -> Result<State, Problem> {
    let unusable = |path: &str, reason: String| {
        let message = format!("the state cannot be read: {reason}");
        Problem::in_file(
            path,
            message,
            "A state is one object, such as {\"issues\": []}.",
        )
    };
    let inline = json!(file.state.as_ref().unwrap_or(&Map::new())).to_string();
    let inline = State::parse(&inline).map_err(|reason| unusable(&reader.source.path, reason))?;
    let Some(written) = &file.state_file else {
        return Ok(inline);
    };
    let root = workspace.root();
    let path = relative(root, &root.join(workspace.locate_state(written)));
    if !root.join(&path).is_file() {
        let help = "Give a path from fakes/, or from the workspace's root.";
        reader.error("/state_file", format!("there is no file {written}"), help);
        return Ok(inline);
    }
    let source = Source::read(root, &path, LARGEST_STATE).map_err(|problem| Problem {
        help: "A state is a JSON or YAML file of at most 64 MiB.".to_owned(),
        ..problem
    })?;
    // Large states are JSON, which needs no record of where each value was written.
    let stored = if path.to_lowercase().ends_with(".json") {
        State::parse(&source.text)
    } else {
        State::parse(&source.parse()?.value.to_string())
    };
    let stored = stored.map_err(|reason| unusable(&path, reason))?;
    Ok(stored.with_fields(&inline))
}

fn read_path(reader: &mut Reader, at: &str, text: &str) -> Option<PathPattern> {
    let help = "Write a path below the service's base URL, such as /issues/{number}.";
    let parsed = PathPattern::parse(text);
    parsed
        .map_err(|reason| reader.key_error(at, reason, help))
        .ok()
}

fn read_routes(
    workspace: &Workspace,
    reader: &mut Reader,
    written: IndexMap<String, HookFile>,
) -> Vec<Route> {
    let mut routes: Vec<Route> = Vec::new();
    for (key, code) in written {
        let at = child("/routes", &key);
        let code = workspace.hook(reader, &at, Some(code), &["request", "params", "state"]);
        let (method, path) = key.trim().split_once(' ').unwrap_or_default();
        let method = method.to_uppercase();
        if !METHODS.contains(&method.as_str()) {
            let help = "Write it like `POST /issues/{number}/close`.";
            reader.key_error(&at, "a route starts with an HTTP method", help);
            continue;
        }
        let Some((path, code)) = read_path(reader, &at, path.trim()).zip(code) else {
            continue;
        };
        let is_twin = |route: &&Route| route.method == method && route.path.is_like(&path);
        if let Some(twin) = routes.iter().find(is_twin) {
            let message = format!("`{method} {}` answers the same requests", twin.path.text);
            reader.key_error(&at, message, "Keep one of them.");
        }
        routes.push(Route {
            method,
            path,
            logic: RouteLogic::Code(code),
        });
    }
    routes
}

fn read_collection(
    reader: &mut Reader,
    path: &str,
    mut collection: Collection,
    state: &State,
) -> Vec<Route> {
    let at = child("/collections", path);
    let help = "Name the key of the state that holds the items.";
    let key = reader.require(&at, "in", collection.key.as_ref(), help);
    if let Some(key) = key
        && !state.get(key).is_some_and(State::has_items)
        && !reader.has_errors("/state_file")
    {
        let otherwise = format!("Add `{key}: []` under `state`.");
        let help = suggest(key, state.names().filter(|name| name != key), &otherwise);
        let message = format!("the state has no list or map `{key}`");
        reader.error(&format!("{at}/in"), message, help);
    }
    let id = collection.id.get_or_insert_with(|| "id".to_owned()).clone();
    let Some(all) = read_path(reader, &at, path) else {
        return Vec::new();
    };
    if all.names.contains(&id) {
        let message = format!("`{id}` is both a parameter of the path and the items' own id");
        let help =
            "An item keeps each parameter as a field. Rename it, as in /issues/{issue}/comments.";
        reader.key_error(&at, message, help);
        return Vec::new();
    }
    let one = format!("{}/{{{id}}}", path.trim_end_matches('/'));
    let Some(one) = read_path(reader, &at, &one) else {
        return Vec::new();
    };
    let route = |method: &str, path: &PathPattern| Route {
        method: method.to_owned(),
        path: path.clone(),
        logic: RouteLogic::Collection(collection.clone()),
    };
    let of_all = ["GET", "POST"].map(|method| route(method, &all));
    let of_one = ["GET", "PUT", "PATCH", "POST", "DELETE"].map(|it| route(it, &one));
    of_all.into_iter().chain(of_one).collect()
}

fn read_tool(
    workspace: &Workspace,
    reader: &mut Reader,
    name: &str,
    written: Value,
) -> Option<FakeTool> {
    let at = child("/tools", name);
    let (code_at, written) = match written {
        Value::String(_) => (at.clone(), json!({"run": written})),
        _ => (format!("{at}/run"), written),
    };
    let tool = FakeToolFile::deserialize(written).unwrap_or_default();
    let code = reader.require(&at, "run", tool.run, "Give the tool's JavaScript.");
    let mut schema = Value::Object(tool.parameters.unwrap_or_default());
    schema["type"] = "object".into();
    if let Err(reason) = Parameters::new(schema.clone()) {
        let message = format!("this is no JSON Schema: {reason}");
        reader.error(&format!("{at}/parameters"), message, "Correct it.");
    }
    let description = tool.description.unwrap_or_default();
    Some(FakeTool {
        listed: json!({"name": name, "description": description, "inputSchema": schema}),
        code: workspace.hook(reader, &code_at, code, &["args", "state"])?,
    })
}
