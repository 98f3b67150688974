//! The command that runs an agent, and how a person is shown it.

use std::collections::BTreeMap;
use std::path::Path;

use toolmill_api::{Error, Result};
use toolmill_coding::{Launch, LaunchRequest, ToolServer, install_advice};
use toolmill_secrets::Redactor;
use toolmill_store::ShownCommand;
use toolmill_terminal::ScratchDir;
use toolmill_tool::Scope;

use super::socket::{AGENT_SOCKET, SOCKET_FILE};
use crate::context::{RequestContext, ResolvedAgent, RunSpec};
use crate::lifecycle::scratch_context;
use crate::presets::ResolvedModel;
use crate::prompt::system_prompt;

const AGENT_ID: &str = "TM_AGENT_ID";

/// The values that decide a CLI's command, besides its agent.
#[derive(Clone, Copy)]
pub struct LaunchParams<'a> {
    /// Names the scratch folder.
    pub id: &'a str,
    pub persona: &'a str,
    pub prompt: Option<&'a str>,
    pub is_headless: bool,
    pub user: Option<&'a str>,
}

/// A CLI's command, to start or to show to a person.
pub struct Plan {
    /// Its variables may hold secrets.
    pub launch: Launch,
    /// The program, then its arguments.
    pub command: Vec<String>,
    pub shown: ShownCommand,
    /// Why it cannot start here.
    pub obstacle: Option<String>,
}

fn text(path: &Path) -> String {
    path.to_string_lossy().into_owned()
}

/// The system prompt that a run of `agent` would have now.
pub fn persona(cx: &RequestContext, agent: &ResolvedAgent, user: Option<&str>) -> Result<String> {
    let spec = RunSpec {
        user: user.map(str::to_owned),
        ..RunSpec::default()
    };
    system_prompt(&scratch_context(cx, spec)?, agent)
}

/// The MCP server that the CLI is told to start. Without the socket, as when a printed command is
/// run by hand, it is a plain `tm mcp`.
fn tool_server(cx: &RequestContext, agent: &ResolvedAgent, scratch: &Path) -> ToolServer {
    let mut args = vec!["mcp".to_owned(), "-C".to_owned(), text(cx.workspace.home())];
    if let Some(name) = &cx.runtime.home.environment {
        args.push(format!("--env={name}"));
    }
    ToolServer {
        command: text(&cx.runtime.worker),
        args,
        env: BTreeMap::from([
            (AGENT_ID.to_owned(), agent.key.clone()),
            (AGENT_SOCKET.to_owned(), text(&scratch.join(SOCKET_FILE))),
        ]),
    }
}

/// Works out the command that runs `agent`. `secrets` learns the secrets that it holds.
pub fn plan(
    cx: &RequestContext,
    agent: &ResolvedAgent,
    model: &ResolvedModel,
    params: LaunchParams<'_>,
    secrets: &Redactor,
) -> Result<Plan> {
    let mut launch = describe_launch(cx, agent, model, params, secrets)?;
    // The `tm` that its shell runs then acts as the agent too.
    launch.env.insert(AGENT_ID.to_owned(), agent.key.clone());
    let home = cx.workspace.home();
    let search = launch.env.get("PATH").map(Into::into);
    let search = search.or_else(|| std::env::var_os("PATH"));
    let found = which::which_in(&launch.program, search, home).ok();
    let obstacle = found.is_none().then(|| {
        let advice = if launch.program.contains(' ') {
            "No shell reads `command`: put its arguments under `args`.".to_owned()
        } else {
            install_advice(&model.provider)
        };
        format!(
            "The program `{}` of the provider '{}' was not found. {advice}",
            launch.program, model.provider.name
        )
    });
    let program = found.map_or(launch.program.clone(), |path| text(&path));
    let command: Vec<_> = [program].into_iter().chain(launch.args.clone()).collect();
    // A redactor of its own, so that what is shown is the same for whoever plans it.
    let own = cx.secrets();
    describe_launch(cx, agent, model, params, &own)?;
    let redacted = |pairs: &BTreeMap<String, String>| {
        let mut pairs = pairs.clone();
        pairs.values_mut().for_each(|value| own.text(value));
        pairs
    };
    let shown = ShownCommand {
        command: command.iter().map(|part| own.redacted(part)).collect(),
        variables: redacted(&launch.env),
        folder: text(home),
        scratch: text(&ScratchDir::path_for(params.id)),
        files: redacted(&launch.files),
    };
    Ok(Plan {
        launch,
        command,
        shown,
        obstacle,
    })
}

fn describe_launch(
    cx: &RequestContext,
    agent: &ResolvedAgent,
    model: &ResolvedModel,
    params: LaunchParams<'_>,
    secrets: &Redactor,
) -> Result<Launch> {
    let definition = &agent.definition;
    let mut scope = Scope::new(&cx.workspace, params.user, secrets);
    let api_key = model.credentials(&mut scope, secrets);
    let api_key = api_key.map_err(Error::Refused)?;
    let base_url = model.base_url(&scope).map_err(Error::Refused)?;
    let scratch = ScratchDir::path_for(params.id);
    let request = LaunchRequest {
        provider: &model.provider,
        render: &|template| scope.render(template),
        base_url: base_url.as_ref().map(|url| url.text.as_str()),
        api_key: api_key.as_deref(),
        account: model.account.as_deref(),
        persona: params.persona,
        model: definition
            .model
            .as_deref()
            .or(model.preset.model.as_deref()),
        effort: model.preset.reasoning_effort.as_deref(),
        prompt: params.prompt,
        options: &definition.cli_options,
        variables: &definition.env_vars.clone().unwrap_or_default(),
        server: &tool_server(cx, agent, &scratch),
        scratch: &scratch,
        home: cx.workspace.home(),
        is_headless: params.is_headless,
    };
    toolmill_coding::launch(&request).map_err(Error::Refused)
}
