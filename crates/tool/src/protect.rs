//! Tells a redactor of the secrets that a workspace's files read.

use toolmill_script::Reference;
use toolmill_secrets::{FieldRules, Redactor, is_credential_variable};
use toolmill_workspace::{Tool, Workspace, built_in_key_names};

use crate::scope::variable_name;

/// Makes the secrets of tm.yaml and of the built-in providers known to `redactor`, since one API may echo another's.
pub fn protect_settings(workspace: &Workspace, redactor: &Redactor) {
    let settings = workspace.settings();
    protect_reads(workspace, redactor, settings.references(), &settings.fields);
    protect(workspace, redactor, built_in_key_names());
}

/// Makes a tool's secrets known to `redactor`, before anything about its call is shown.
pub fn protect_tool(workspace: &Workspace, tool: &Tool, redactor: &Redactor) {
    let fields = tool.fields.clone().over(&workspace.settings().fields);
    protect_reads(workspace, redactor, tool.references.iter(), &fields);
    protect(workspace, redactor, tool.secrets.iter().map(String::as_str));
}

fn protect_reads<'a>(
    workspace: &Workspace,
    redactor: &Redactor,
    reads: impl Iterator<Item = &'a Reference>,
    fields: &FieldRules,
) {
    for read in reads {
        if let Some(name) = variable_name(read)
            && let Some(value) = workspace.variables().get(name)
            && (read.root == "secrets" || is_credential_variable(name, &value, fields))
        {
            redactor.add(&value);
        }
    }
}

fn protect<'a>(workspace: &Workspace, redactor: &Redactor, names: impl Iterator<Item = &'a str>) {
    for value in names.filter_map(|name| workspace.variables().get(name)) {
        redactor.add(&value);
    }
}
