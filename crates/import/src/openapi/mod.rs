//! Swagger 2.0 and OpenAPI 3 documents as services and tools.

mod body;
mod budget;
mod builder;
mod combine;
mod document;
mod examples;
mod fake;
mod keywords;
mod media;
mod operation;
mod paging;
mod parameters;
mod schema;
mod security;
mod servers;
mod shape;
mod stub;
mod uploads;
mod variables;

use std::collections::{HashMap, HashSet};

use indexmap::{IndexMap, IndexSet};
use serde_json::{Value, json};
use toolmill_text::excerpt;
use url::Url;

use crate::{Plan, Settings, Skipped, VariablesInUse, names, placeholders, stamp};
use builder::ToolBuilder;
pub use document::{Document, ReadFile};
use document::{entries, text};
use fake::Endpoint;
use operation::Operation;
pub use operation::Selection;
use schema::SchemaConverter;
use security::Security;
use servers::Server;
use variables::VariableNamer;

#[derive(Default)]
pub struct Options {
    pub service: Option<String>,
    /// A URL that takes the place of all the document's servers. It is the user's, so it may hold
    /// placeholders.
    pub base_url: Option<String>,
    pub selection: Selection,
    /// Whether to plan a fake for each service.
    pub fake: bool,
}

/// Plans the import of `document`. It also returns the name of every tool, selected or not, with
/// the operation in its stamp.
pub fn plan(
    document: &Document,
    origin: Option<&Url>,
    options: &Options,
    settings: &Settings,
    in_use: &VariablesInUse<'_>,
) -> Result<(Plan, HashMap<String, String>), String> {
    let service = match &options.service {
        Some(name) => names::service(name)?,
        None => names::service_from_title(text(&document.root()["info"]["title"])),
    };
    let mut plan = Plan {
        service: service.clone(),
        ..Plan::default()
    };
    let operations = Operation::all(document, &service, &mut plan.skipped);
    let is_selected = |operation: &&Operation<'_>| options.selection.has(operation);
    let selected: Vec<_> = operations.iter().filter(is_selected).collect();
    if selected.is_empty() && (plan.skipped.is_empty() || !options.selection.is_everything()) {
        return Err(nothing_selected(&operations, &options.selection));
    }
    let routes = ServiceMap::new(document, &operations, origin, options, settings, &service)?;
    let base = Url::parse(&routes.base_url).ok();
    let mut security = Security::new(document, &service, base.as_ref(), &mut plan.notes);
    security.choose(&operations);
    plan.variables.clone_from(&security.variables);
    let mut shared = json!({"base_url": routes.base_url});
    security.add_to_service(&mut shared);
    if operations.iter().any(Operation::answers_in_json) {
        shared["headers"]["Accept"] = "application/json".into();
    }
    let converter = SchemaConverter::new(document);
    let mut naming = VariableNamer::new(in_use, settings, options, &service, &shared);
    let mut taken = HashSet::new();
    let mut endpoints: IndexMap<String, Vec<_>> = IndexMap::new();
    for operation in selected {
        if document.is_spent() {
            return Err("The document's references expand to far more than any real API's. Import a part of it with --only or --tag.".to_owned());
        }
        let (name, base_url) = routes.service(&Server::of(document, Some(operation), origin));
        shared["base_url"] = base_url.into();
        let mut builder = ToolBuilder::new(&converter, &security, operation);
        let built = if taken.insert(operation.name.to_lowercase()) {
            builder.build(&name, |usual, request| {
                naming.apply(&name, &shared, usual, request)
            })
        } else {
            Err(format!("another operation has the name {}", operation.name))
        };
        match built {
            Ok(tool) => {
                document.spend(tool.text.len() / 64);
                plan.tools.push(tool);
            }
            Err(reason) => {
                let operation = operation.label();
                plan.skipped.push(Skipped { operation, reason });
                continue;
            }
        }
        plan.notes.append(&mut builder.notes);
        if options.fake
            && let Some(endpoint) = endpoint(operation, &builder, &mut plan.notes)
        {
            endpoints.entry(name.clone()).or_default().push(endpoint);
        }
        for (variable, parameter) in builder.credentials {
            let holds = format!("the value of `{parameter}`");
            plan.variables.entry(variable).or_insert(holds);
        }
        let holds = "the API's address, such as https://api.example.com";
        plan.variables
            .insert(names::variable(&name, "URL"), holds.to_owned());
        plan.services.entry(name).or_insert_with_key(|name| {
            let mut entry = shared.clone();
            if settings.service(name).is_none() {
                let usual: Vec<_> = security.variables.keys().collect();
                naming.apply(name, &shared, &usual, &mut entry);
            }
            entry
        });
    }
    plan.services.sort_keys();
    for (name, endpoints) in endpoints.sorted_by(|a, _, b, _| a.cmp(b)) {
        match fake::file(&name, &endpoints, &mut plan.notes) {
            Ok(fake) => plan.fakes.push(fake),
            Err(reason) => plan.notes.push(format!("`{name}` gets no fake: {reason}.")),
        }
    }
    naming.report(&mut plan);
    let stamped = |operation: Operation<'_>| {
        (
            operation.name,
            stamp::operation(&operation.method, operation.path),
        )
    };
    Ok((plan, operations.into_iter().map(stamped).collect()))
}

/// `operation` as a fake answers it, with a note on what a fake cannot match.
fn endpoint<'a>(
    operation: &'a Operation<'a>,
    tool: &ToolBuilder<'_>,
    notes: &mut Vec<String>,
) -> Option<Endpoint<'a>> {
    let endpoint = Endpoint::new(operation, tool);
    let label = operation.label();
    if endpoint.is_none() {
        notes.push(format!(
            "A fake cannot express the path of {label}, so it has no route."
        ));
    } else if entries(&tool.request["path_style"]).any(|(_, style)| style == "segments") {
        notes.push(format!(
            "A fake answers {label} only while its parameters hold no slash."
        ));
    }
    endpoint
}

fn nothing_selected(operations: &[Operation<'_>], selection: &Selection) -> String {
    let Some(first) = operations.first() else {
        return "The document has no operations under `paths`. Check that it is the whole document.".to_owned();
    };
    let tags: IndexSet<_> = operations.iter().flat_map(Operation::tags).collect();
    let tags = match tags.into_iter().collect::<Vec<_>>().join(", ") {
        none if none.is_empty() => "It has no tags.".to_owned(),
        tags => format!("Its tags are: {}.", excerpt(&tags, 600)),
    };
    let by_glob = format!(
        "--only matches a name such as {}, or a path such as {}, with * for any text.",
        first.name,
        excerpt(first.path, 100)
    );
    let methods: IndexSet<_> = operations
        .iter()
        .map(|operation| operation.method.as_str())
        .collect();
    let by_method = format!("Its methods are: {}.", Vec::from_iter(methods).join(", "));
    let advice = [
        by_glob,
        format!("No operation has that --tag. {tags}"),
        by_method,
    ];
    let matches_none = |at: &usize| {
        !operations
            .iter()
            .any(|operation| selection.verdicts(operation)[*at])
    };
    let advice = match (0..advice.len()).find(matches_none) {
        Some(at) => &advice[at],
        None => "Each option matches some, and an operation must match them all. Leave one out.",
    };
    format!(
        "None of the document's {} operations is selected. {advice}",
        operations.len()
    )
}

/// The service of each server. Credentials go only to a service's origin, so each has its own.
struct ServiceMap<'a> {
    service: &'a str,
    base_url: String,
    others: IndexMap<Server, String>,
}

impl<'a> ServiceMap<'a> {
    const MOST_SERVERS: usize = 50;

    fn new(
        document: &Document,
        operations: &[Operation<'_>],
        origin: Option<&Url>,
        options: &Options,
        settings: &Settings,
        service: &'a str,
    ) -> Result<Self, String> {
        let mut uses: IndexMap<Server, usize> = IndexMap::new();
        for operation in operations {
            let server = Server::of(document, Some(operation), origin);
            *uses.entry(server).or_default() += 1;
        }
        let stated = Server::of(document, None, origin);
        let main = match uses.iter().rev().max_by_key(|(_, count)| **count) {
            Some((most_used, _)) if !uses.contains_key(&stated) => most_used,
            _ => &stated,
        };
        let own = main.base_url(&names::variable(service, "URL"));
        let mut routes = Self {
            service,
            base_url: own.clone(),
            others: IndexMap::new(),
        };
        if let Some(given) = &options.base_url {
            routes.base_url = placeholders::base_url(given)?;
            return Ok(routes);
        }
        if uses.len() > Self::MOST_SERVERS {
            return Err(format!(
                "The document names more than {} servers. Give one with --base-url.",
                Self::MOST_SERVERS
            ));
        }
        // Whoever points the service at a mock or a sandbox does not want some tools to miss it.
        let is_elsewhere = |entry: &Value| text(&entry["base_url"]).trim_end_matches('/') != own;
        let is_redirected = settings.service(service).is_some_and(is_elsewhere);
        for server in uses.keys().filter(|server| *server != main) {
            let mut name = format!("{service}_{}", server.label(main));
            if routes.others.values().any(|taken| *taken == name) {
                name = format!("{name}_{}", names::digest(&server.base_url(""), 4));
            }
            if !is_redirected || settings.service(&name).is_some() {
                routes.others.insert(server.clone(), name);
            }
        }
        Ok(routes)
    }

    /// The name and the base URL of the service for `server`.
    fn service(&self, server: &Server) -> (String, String) {
        match self.others.get(server) {
            Some(name) => (name.clone(), server.base_url(&names::variable(name, "URL"))),
            None => (self.service.to_owned(), self.base_url.clone()),
        }
    }
}
