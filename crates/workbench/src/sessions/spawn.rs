//! `agents_spawn`, which only asks, and `tm spawn`, where the person who asks is at the terminal.

use serde::Serialize;
use serde_json::json;
use toolmill_api::agents::AgentChange;
use toolmill_api::approvals::ApprovalDetails;
use toolmill_api::sessions::{AgentsSpawn, RequestedSession};
use toolmill_api::{Error, Operation, Result, Rule, non_blank};
use toolmill_runtime::{
    AgentRun, CliMode, LaunchParams, RequestContext, ResolvedAgent, ResolvedModel, RunSpec,
    agent_digest, approval_expiry, end_overdue, fingerprint, missing_consent, new_approval,
    persona, plan, run_agent,
};
use toolmill_secrets::Redactor;
use toolmill_store::{
    AgentKind, ApprovalRequest, SessionState, ShownCommand, SpawnRequest, StoredSession,
    Transaction,
};
use toolmill_terminal::ScratchDir;
use toolmill_text::plain_text;

use super::host::host_when_approved;
use crate::agents::Agents;
use crate::approvals::{approval_details, shell_line};
use crate::handler::Handler;

/// What `tm spawn` would do.
pub enum Opening {
    /// The agent is on a model API, or has a handler.
    Chat,
    /// The agent is on a coding CLI. This holds the request that must be approved first, if any.
    Cli(Option<Box<ApprovalDetails>>),
}

/// The command that `tm spawn` would run.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SpawnCommand {
    #[serde(flatten)]
    pub launch: ShownCommand,
    pub command_line: String,
    pub warnings: Vec<String>,
}

impl Handler for AgentsSpawn {
    async fn handle(self, cx: &RequestContext) -> Result<RequestedSession> {
        let prompt = self.prompt.clone().filter(|text| !text.trim().is_empty());
        end_overdue(&cx.runtime.storage)?;
        cx.read(|store| depth_of_new_session(cx, store))?;
        let (agent, change) = agent_to_spawn(cx, self)?;
        let filed = file_request(cx, &agent, prompt, change.is_some());
        if filed.is_err()
            && change.is_some()
            && let Some(throwaway) = agent.stored()
        {
            let reason = Some("its session could not be asked for");
            cx.change(|store| Agents::new(cx, store).remove(throwaway, reason))?;
        }
        let session = filed?;
        let id = &session.session_id;
        host_when_approved(&cx.runtime, id.clone(), false);
        let note = format!(
            "Nothing starts until a person runs `tm approvals approve {id}`. Tell the user, then call wait_session or read_session."
        );
        let (dropped_overrides, warnings) = change
            .map(|change| (change.dropped_overrides, change.warnings))
            .unwrap_or_default();
        Ok(RequestedSession {
            session,
            dropped_overrides,
            warnings,
            note,
        })
    }
}

/// The agent that a session is asked for, with the report of making it if it is a throwaway.
fn agent_to_spawn(
    cx: &RequestContext,
    mut asked: AgentsSpawn,
) -> Result<(ResolvedAgent, Option<AgentChange>)> {
    if let Some(key) = non_blank(&asked.agent_id) {
        let is_for_throwaway =
            |name: &&String| !["agentId", "prompt", "kind"].contains(&name.as_str());
        if let Some(field) = asked.arguments().keys().find(is_for_throwaway) {
            return Err(Error::Refused(format!(
                "`{field}` describes a throwaway, and `agentId` names an agent that exists. Pass one of them; to change the agent, call agents_save first."
            )));
        }
        let agent = cx.load_agent(key)?;
        agent.require_active()?;
        return Ok((agent, None));
    }
    let kind = asked.kind.unwrap_or(AgentKind::Quick);
    if non_blank(&asked.fields.name).is_none() {
        asked.fields.name = Some(plain_text(&json!(kind)).into_owned());
    }
    cx.change(|store| {
        let agents = Agents::new(cx, store);
        let key = agents.free_key(asked.fields.name.as_deref().unwrap_or_default())?;
        let change = agents.create(&key, kind, agents.draft(&asked.fields)?, None)?;
        Ok((agents.find(&key)?.into(), Some(change)))
    })
}

/// How deep a session of the caller would be nested. It fails if the limits leave no room for one.
fn depth_of_new_session(cx: &RequestContext, store: &Transaction<'_>) -> Result<u32> {
    let live = store.live_sessions()?;
    let limits = cx.settings().limits;
    if live.len() >= limits.live_sessions as usize {
        return Err(Error::Refused(format!(
            "{} sessions are pending or running, which is the limit. End one with stop_session, or raise `limits.live_sessions` in tm.yaml.",
            live.len()
        )));
    }
    let running = live
        .iter()
        .filter(|session| session.state == SessionState::Running);
    let above = running.filter(|session| cx.caller.is_governed_by(&session.agent_id));
    match above.map(|session| session.depth).max().unwrap_or(0) + 1 {
        depth if depth <= limits.session_depth => Ok(depth),
        _ => Err(Error::Refused(format!(
            "Sessions are nested as deep as the limit of {} allows. Do the work in this one, or raise `limits.session_depth` in tm.yaml.",
            limits.session_depth
        ))),
    }
}

/// Stores a pending session, with the request that a person must approve.
fn file_request(
    cx: &RequestContext,
    agent: &ResolvedAgent,
    prompt: Option<String>,
    is_throwaway: bool,
) -> Result<StoredSession> {
    let id = ulid::Ulid::generate().to_string();
    let user = cx.bound_user().flatten();
    let persona = persona(cx, agent, user)?;
    let cli = cx.read(|store| cx.cli_of(store, agent))?;
    let params = LaunchParams {
        id: &id,
        persona: &persona,
        prompt: prompt.as_deref(),
        is_headless: false,
        user,
    };
    let plan_on = |model| plan(cx, agent, model, params, &Redactor::default());
    let plan = cli.as_ref().map(plan_on).transpose()?;
    if let Some(obstacle) = plan.as_ref().and_then(|plan| plan.obstacle.clone()) {
        return Err(Error::Refused(obstacle));
    }
    let stored = agent.stored();
    cx.change(|store| {
        let request = SpawnRequest {
            launch: plan.map(|plan| plan.shown),
            prompt,
            persona,
            user_id: user.map(str::to_owned),
            caller: json!(cx.caller),
            agent_digest: stored.map(agent_digest),
            fingerprint: stored
                .zip(cli)
                .map(|(stored, model)| fingerprint(stored, &model.provider.name)),
            expires_at: approval_expiry(cx, store),
        };
        let request = ApprovalRequest::Spawn(Box::new(request));
        let mut approval = new_approval(cx, store, &agent.key, request);
        approval.id.clone_from(&id);
        store.put_approval(&approval)?;
        let throwaway = stored.filter(|_| is_throwaway);
        let session = StoredSession {
            session_id: id,
            agent_id: agent.key.clone(),
            state: SessionState::Pending,
            kind: stored.map(|agent| agent.kind),
            is_throwaway,
            author: cx.caller.name(),
            depth: depth_of_new_session(cx, store)?,
            created_at: throwaway.map_or(store.now, |agent| agent.created_at),
            started_at: None,
            ended_at: None,
            exit_code: None,
            reason: None,
            debug_id: None,
            seen_at: Some(store.now),
        };
        store.put_session(&session, &session.author)?;
        Ok(session)
    })
}

fn agent_and_cli(cx: &RequestContext, key: &str) -> Result<(ResolvedAgent, Option<ResolvedModel>)> {
    cx.caller.require(Rule::Person)?;
    cx.read(|store| {
        let agent = cx.agent(store, key)?;
        let cli = cx.cli_of(store, &agent)?;
        Ok((agent, cli))
    })
}

/// The command of [`spawn_here`], with its files written so that it can be run by hand.
pub fn spawn_command(
    cx: &RequestContext,
    key: &str,
    prompt: Option<&str>,
    user: Option<&str>,
) -> Result<SpawnCommand> {
    let (agent, Some(model)) = agent_and_cli(cx, key)? else {
        return Err(Error::Refused(format!(
            "'{key}' is not on a coding CLI, so there is no command: `tm spawn {key}` opens tm's own chat with it."
        )));
    };
    let id = ulid::Ulid::generate().to_string();
    let params = LaunchParams {
        id: &id,
        persona: &persona(cx, &agent, user)?,
        prompt,
        is_headless: false,
        user,
    };
    let plan = plan(cx, &agent, &model, params, &Redactor::default())?;
    let written = ScratchDir::create(&id)
        .and_then(|scratch| plan.launch.prepare(scratch.path()).map(|()| scratch.keep()));
    written.map_err(|error| {
        Error::Failed(format!(
            "The command's files cannot be written: {error}. Check TMPDIR."
        ))
    })?;
    Ok(SpawnCommand {
        command_line: shell_line(&plan.shown),
        launch: plan.shown,
        warnings: Vec::from_iter(plan.obstacle),
    })
}

/// Tells what `tm spawn` would open for the agent `key`.
pub fn opening(cx: &RequestContext, key: &str) -> Result<Opening> {
    let (agent, Some(model)) = agent_and_cli(cx, key)? else {
        return Ok(Opening::Chat);
    };
    let waiting = missing_consent(cx, &agent, &model, false)?;
    let details = waiting.map(|approval| Box::new(approval_details(cx, approval)));
    Ok(Opening::Cli(details))
}

/// Runs the agent's CLI in this process's terminal, until the person leaves it.
pub async fn spawn_here(
    cx: &RequestContext,
    key: &str,
    prompt: &str,
    mut spec: RunSpec,
) -> Result<AgentRun> {
    cx.caller.require(Rule::Person)?;
    spec.cli_mode = CliMode::Here;
    run_agent(cx, key, prompt, spec).await
}
