//! Finds what reads each variable of a workspace.

use toolmill_import::{Settings, VariableUse, VariablesInUse};
use toolmill_workspace::{Workspace, built_in_key_names};

use super::files::text_of;

pub(super) fn of<'a>(workspace: &'a Workspace, settings: &Settings) -> VariablesInUse<'a> {
    let mut readings = Vec::new();
    let mut add = |variable: &str, service: Option<&str>, tool: Option<&str>| {
        readings.push(VariableUse {
            variable: variable.to_owned(),
            service: service.map(str::to_owned),
            tool: tool.map(str::to_owned),
        });
    };
    built_in_key_names().for_each(|name| add(name, None, None));
    for name in workspace.settings().secret_names() {
        add(name, None, None);
    }
    let services = settings.services();
    let services = services.filter_map(|(name, _)| workspace.settings().service(name).ok());
    let services: Vec<_> = services.collect();
    // Loading every tool would slow a large import down.
    let may_read = |name: &&str| {
        let text = workspace
            .tool_file(name)
            .map(|file| text_of(workspace, file));
        text.is_some_and(|text| text.contains("secrets") || text.contains("env."))
    };
    let tools = workspace.tool_names().filter(may_read);
    let tools: Vec<_> = tools.filter_map(|name| workspace.tool(name).ok()).collect();
    let of_services = services
        .iter()
        .map(|service| (&service.references, Some(service.name.as_str()), None));
    let of_tools = tools.iter().map(|tool| {
        let service = tool
            .request
            .as_ref()
            .and_then(|sent| sent.service.as_deref());
        (&tool.references, service, Some(tool.name.as_str()))
    });
    for (references, service, tool) in of_services.chain(of_tools) {
        for reference in references {
            if let ("secrets" | "env", Some(name)) = (&*reference.root, &reference.name) {
                add(name, service, tool);
            }
        }
    }
    for tool in &tools {
        for name in &tool.secrets {
            add(name, None, Some(&tool.name));
        }
    }
    VariablesInUse {
        variables: workspace.variables(),
        readings,
    }
}
