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
    built_in_key_names().for_each(|it| add(it, None, None));
    (workspace.settings().secret_names()).for_each(|it| add(it, None, None));
    let services =
        (settings.services()).filter_map(|(name, _)| workspace.settings().service(name).ok());
    let services: Vec<_> = services.collect();
    // Loading every tool would slow a large import down.
    let may_read = |name: &&str| {
        let text = workspace.tool_file(name).map(|it| text_of(workspace, it));
        text.is_some_and(|it| it.contains("secrets") || it.contains("env."))
    };
    let tools = workspace.tool_names().filter(may_read);
    let tools: Vec<_> = tools.filter_map(|name| workspace.tool(name).ok()).collect();
    let of_services = (services.iter()).map(|it| (&it.references, Some(it.name.as_str()), None));
    let of_tools = tools.iter().map(|it| {
        let service = it.request.as_ref().and_then(|it| it.service.as_deref());
        (&it.references, service, Some(it.name.as_str()))
    });
    for (references, service, tool) in of_services.chain(of_tools) {
        let variables = references
            .iter()
            .filter(|it| it.root == "secrets" || it.root == "env");
        (variables.filter_map(|it| it.name.as_deref())).for_each(|it| add(it, service, tool));
    }
    for tool in &tools {
        (tool.secrets.iter()).for_each(|it| add(it, None, Some(&tool.name)));
    }
    VariablesInUse {
        variables: workspace.variables(),
        readings,
    }
}
