//! The versions of an agent, also of one that was deleted.

use serde_json::Value;
use toolmill_api::agent_changes::{
    AgentHistory, CompareAgentVersions, FieldChange, VersionSummary,
};
use toolmill_api::agents::AgentSource;
use toolmill_text::plain_text;

use super::agents;
use crate::console::diff::diff;
use crate::console::prelude::*;

#[derive(Template)]
#[template(path = "history.html")]
struct History<'a> {
    key: &'a str,
    /// The top of the page, unless the agent is deleted.
    head: Option<Markup>,
    seen: String,
    versions: &'a [VersionSummary],
    /// The version that is shown. A code agent has none.
    chosen: Option<&'a VersionSummary>,
    changes: Markup,
    /// What going back to the chosen version would change, if that can be done.
    rollback: Option<Markup>,
}

#[derive(Template)]
#[template(path = "changes.html")]
struct Changes {
    changes: Vec<FieldChange>,
}

/// A field's value as text, with a line for each item.
fn lines(value: &Value) -> String {
    let pair = |(name, value)| format!("{name}={}\n", plain_text(value));
    match value {
        Value::Array(items) => items.iter().map(|item| item.plain() + "\n").collect(),
        Value::Object(fields) => fields.iter().map(pair).collect(),
        other => other.plain(),
    }
}

async fn changes(request: &ConsoleRequest, from: Option<u32>, to: u32) -> Result<Markup> {
    let compare = CompareAgentVersions {
        agent_key: request.id.clone(),
        from,
        to: Some(to),
    };
    let changes = request.perform(compare).await?.changes;
    Ok(Markup::of(&Changes { changes }))
}

pub async fn show(request: ConsoleRequest) -> Result<View> {
    let found = agents::find(&request).await?;
    let mut versions = Vec::new();
    if found
        .as_ref()
        .is_none_or(|found| found.agent.source == AgentSource::Db)
    {
        let agent_key = request.id.clone();
        versions = match request.perform(AgentHistory { agent_key }).await {
            // The key is a template's, and no agent's.
            Err(Error::Refused(_)) => return Err(Error::agent_not_found(&request.id)),
            history => history?.versions,
        };
    }
    let exists = |version: &&VersionSummary| version.action != "deleted";
    let wanted = request.param_text("version").parse::<u32>().ok();
    let chosen = versions.iter().find(|it| Some(it.version) == wanted);
    let chosen = chosen.or_else(|| versions.iter().rfind(exists));
    let newest = versions.last().map(|newest| newest.version);
    let mut page = History {
        key: &request.id,
        head: found
            .as_ref()
            .map(|found| agents::head(&request, found, "History"))
            .transpose()?,
        seen: request.definition_mark(&agents::version(found.as_ref()))?,
        versions: &versions,
        chosen,
        changes: Markup::default(),
        rollback: None,
    };
    if let Some(chosen) = chosen {
        page.changes = changes(&request, None, chosen.version).await?;
        if exists(&chosen) && Some(chosen.version) != newest {
            page.rollback = Some(changes(&request, newest, chosen.version).await?);
        }
    }
    let name = found
        .as_ref()
        .map_or(&request.id, |found| &found.agent.definition.name);
    Ok(View::new(&format!("{name} · History"), &page))
}
