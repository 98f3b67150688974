//! Which tools an agent gets for a run.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures_util::future::try_join_all;
use serde_json::{Map, Value, json};
use toolmill_api::{Error, Result, TOOL_PREFIX};
use toolmill_secrets::has_reference;
use toolmill_text::{excerpt, plain_text};
use toolmill_tool::{McpToolList, protect_tool};
use toolmill_workspace::{Parameters, grants_tool};

use crate::context::{
    BROWSER_TOOLS, CALL_TOOL, ResolvedAgent, RunContext, SEARCH_SKILL, SEARCH_TOOLS, Tool,
    ToolSource, Toolset,
};
use crate::prompt::{keeps_notes, notebook};
use crate::skills::skill_tools;
use crate::tool_search::search_tool;
use crate::tools::{NativeOrigin, NativeTool, list_server, logic};

const LONGEST_NOTE: usize = 500;

/// How many notes an agent keeps for each end user.
pub const MOST_NOTES: u32 = 50;

/// The operations that were tools when recordings were first released. This never changes.
const FIRST_OPERATIONS: &str = "run_agent_test inspect_agent_debug test_tool run_tests list_agents get_agent \
    agents_save agents_spawn list_sessions read_session send_session_input wait_session stop_session \
    create_sandbox_agent create_sandbox_preset cleanup_sandbox update_agent update_agent_system_prompt \
    delete_agent list_tools list_presets list_models list_roles list_skills list_runs";

/// The tools on the agent's list that are within the bounds of whoever runs it.
pub(crate) async fn toolset(run: &RunContext, agent: &ResolvedAgent) -> Result<Toolset> {
    let cx = &run.cx;
    let mut own = built_in_tools(run, agent)?;
    let mut tools: Vec<(String, Arc<dyn Tool>)> = Vec::new();
    let servers = cx.settings().mcp_server_names();
    let patterns = agent.tool_patterns();
    let listings = listings_for(run, &patterns).await?;
    let served = listings.values().flat_map(McpToolList::names);
    let operations = cx.runtime.operations.names();
    let known: Vec<_> = cx.tool_names().chain(served).chain(operations).collect();
    for pattern in &patterns {
        let is_glob = is_glob(pattern);
        let mut names = known.clone();
        names.retain(|name| grants_tool(pattern, name, &servers));
        if names.is_empty() && !is_glob {
            names.push(pattern);
        } else if names.is_empty() && cx.server_of(pattern).is_some() {
            run.notice(format!("{pattern} matches none of its server's tools."));
        } else if names.is_empty() && pattern == BROWSER_TOOLS {
            run.notice(
                "The agent runs without a browser: tm.yaml has no MCP server named `browser`."
                    .to_owned(),
            );
        }
        for name in names {
            let built_in = own.iter().filter(|(own, _)| own != SEARCH_SKILL);
            let is_given = tools.iter().chain(built_in).any(|(given, _)| given == name);
            if is_given
                || (run.for_app && name.starts_with(TOOL_PREFIX))
                || (is_glob && postdates_recording(run, agent, name))
                || cx.caller.may_call(name).is_err()
            {
                continue;
            }
            let listing = cx.server_for(name).and_then(|server| listings.get(server));
            match listing.map_or_else(|| listed_tool(run, name), |listing| listing.find(name)) {
                Ok(tool) => tools.push((name.to_owned(), tool)),
                Err(error) if is_glob => {
                    run.notice(format!("The agent runs without {name}. {error}"))
                }
                Err(error) => return Err(error),
            }
        }
    }
    // The workspace's own tool of that name wins.
    own.retain(|(own, _)| tools.iter().all(|(name, _)| name != own));
    let searched = agent
        .file()
        .filter(|file| file.tool_search)
        .map(|_| tools.len());
    if searched.is_some() {
        if tools
            .iter()
            .any(|(name, _)| name == SEARCH_TOOLS || name == CALL_TOOL)
        {
            return Err(Error::Refused(format!(
                "`tool_search` needs the names {SEARCH_TOOLS} and {CALL_TOOL}, and the agent has a tool of such a name. Rename that tool."
            )));
        }
        tools.push((SEARCH_TOOLS.to_owned(), search_tool(tools.clone())?));
    }
    tools.extend(own);
    Ok(Toolset {
        all: tools,
        searched,
    })
}

fn is_glob(pattern: &str) -> bool {
    pattern.contains(['*', '?'])
}

/// Lists the tools of the servers that `patterns` name, all at once. If one fails, the run does not
/// start.
async fn listings_for<'p>(
    run: &RunContext,
    patterns: &'p [String],
) -> Result<BTreeMap<&'p str, McpToolList>> {
    let cx = &run.cx;
    let is_needed = |pattern: &&String| is_glob(pattern) || cx.caller.may_call(pattern).is_ok();
    let needed = patterns.iter().filter(is_needed);
    let servers: BTreeSet<_> = needed.filter_map(|name| cx.server_for(name)).collect();
    let list = |server| list_server(server, run.context());
    let listings = try_join_all(servers.iter().copied().map(list)).await?;
    Ok(servers.into_iter().zip(listings).collect())
}

/// Loads an operation or a tool of the workspace, whose secrets the run then knows.
pub(crate) fn listed_tool(run: &RunContext, name: &str) -> Result<Arc<dyn Tool>> {
    if name.starts_with(TOOL_PREFIX) {
        return run.cx.runtime.operations.find(name);
    }
    let tool = run.cx.tool(name)?;
    if let Some(file) = tool.file() {
        protect_tool(&run.cx.workspace, file, run.redactor());
    }
    Ok(tool)
}

fn remember(run: &RunContext, args: &Value) -> Result<Value> {
    args.as_object().map_or(Ok(()), refuse_references)?;
    let notebook = notebook(run, run.calling_agent().map_err(Error::Refused)?);
    let note = run.redactor().redacted(&plain_text(&args["note"]));
    // On one line, a note cannot pose as another section of the prompt.
    let note = excerpt(&note, usize::MAX);
    run.cx
        .change(|store| Ok(store.add_note(notebook, &note, MOST_NOTES)?))?;
    Ok(json!({"remembered": true}))
}

/// Whether `name` is an operation that came after the recording that is being replayed. A glob
/// that offered it to the model would outdate that recording.
fn postdates_recording(run: &RunContext, agent: &ResolvedAgent, name: &str) -> bool {
    let is_later = |operation| !FIRST_OPERATIONS.split(' ').any(|first| first == operation);
    name.strip_prefix(TOOL_PREFIX).is_some_and(is_later)
        && !agent.has_handler()
        && run.is_replay()
        && run.recorded_tool(name).is_none()
}

/// Refuses arguments that are to be stored if they hold a reference, whose value would not last.
pub fn refuse_references(args: &Map<String, Value>) -> Result<()> {
    match args.iter().find(|(_, value)| has_reference(value)) {
        None => Ok(()),
        Some((name, _)) => Err(Error::Refused(format!(
            "`{name}` holds a [redacted:...] reference to a credential, which cannot be stored. Leave it out, or ask a person to make the change."
        ))),
    }
}

/// The tools that come with an agent's skills and notes.
fn built_in_tools(run: &RunContext, agent: &ResolvedAgent) -> Result<Vec<(String, Arc<dyn Tool>)>> {
    let mut tools = skill_tools(run, &agent.definition.skill_ids)?;
    if keeps_notes(run, agent) {
        let schema = json!({
            "properties": {"note": {"type": "string", "minLength": 1, "maxLength": LONGEST_NOTE}},
            "required": ["note"],
        });
        let description = format!(
            "Keep one short fact for later conversations with this user. The newest {MOST_NOTES} are kept."
        );
        let tool = NativeTool {
            description,
            parameters: Parameters::new(schema).map_err(Error::Failed)?.into(),
            read_only: false,
            origin: NativeOrigin::BuiltIn { open_world: true },
            run: logic(remember),
        };
        tools.push(("remember".to_owned(), Arc::new(tool)));
    }
    Ok(tools)
}
