//! `agents_spawn`, which only asks, and `tm spawn`, where the person who asks is at the terminal.

use serde::Deserialize;
use serde_json::{Value, json};
use toolmill_secrets::Redactor;
use toolmill_store::{
    AgentKind, Approval, ApprovalRequest, SessionState, SpawnRequest, StoredSession, Transaction,
};
use toolmill_terminal::ScratchDir;
use toolmill_workspace::ProviderKind;

use super::settle::agent_digest;
use crate::agents::shell_line;
use crate::arguments::Arguments;
use crate::models::Model;
use crate::profile::Profile;
use crate::reply::merged;
use crate::run::{Occasion, Venue, fingerprint};
use crate::{AgentRun, Error, Operation, Result, RunOptions, Session};

/// What `tm spawn` would do.
pub enum Opening {
    /// The agent is on a model API, or has a handler.
    Chat,
    /// With the request that a person must approve first, if there is one.
    Cli(Option<Value>),
}

impl Session {
    /// `None` unless a coding CLI answers for the agent.
    pub(crate) fn cli_of(&self, store: &Transaction<'_>, agent: &Profile) -> Result<Option<Model>> {
        if agent.has_handler() {
            return Ok(None);
        }
        let model = self.model_of(store, &agent.definition)?;
        Ok((model.provider.kind == ProviderKind::Cli).then_some(model))
    }

    pub(crate) fn spawn(&self, mut args: Arguments) -> Result<Value> {
        let prompt = args
            .text("prompt")
            .filter(|it| !it.trim().is_empty())
            .map(str::to_owned);
        args.0.shift_remove("prompt");
        self.settle()?;
        self.read(|store| self.depth_of_new_session(store))?;
        let (agent, report) = self.agent_to_spawn(args)?;
        let filed = self.file_request(&agent, prompt, report.is_some());
        if let Some(throwaway) = agent
            .stored()
            .filter(|_| filed.is_err() && report.is_some())
        {
            self.change(|store| {
                self.remove(store, throwaway, Some("its session could not be asked for"))
            })?;
        }
        let session = filed?;
        let id = &session.session_id;
        self.bench.host_when_approved(id.clone(), false);
        let note = format!(
            "Nothing starts until a person runs `tm approvals approve {id}`. Tell the user, then call wait_session or read_session."
        );
        let (dropped, warnings) = report.map_or((json!([]), json!([])), |mut it| {
            (it["droppedOverrides"].take(), it["warnings"].take())
        });
        Ok(merged([
            json!(session),
            json!({"droppedOverrides": dropped, "warnings": warnings, "note": note}),
        ]))
    }

    /// With the report of making it, if it is a throwaway.
    fn agent_to_spawn(&self, mut args: Arguments) -> Result<(Profile, Option<Value>)> {
        if let Some(key) = args.word("agentId") {
            let mut others = (args.0.keys())
                .filter(|it| !["agentId", "kind"].contains(&it.as_str()) && args.get(it).is_some());
            if let Some(field) = others.next() {
                return Err(Error::Refused(format!(
                    "`{field}` describes a throwaway, and `agentId` names an agent that exists. Pass one of them; to change the agent, call agents_save first."
                )));
            }
            let agent = self.read(|store| self.profile(store, key))?;
            agent.require_active()?;
            return Ok((agent, None));
        }
        let kind = args.word("kind").unwrap_or("quick").to_owned();
        if args.word("name").is_none() {
            args.0.insert("name".to_owned(), kind.clone().into());
        }
        let kind = AgentKind::deserialize(json!(kind)).unwrap_or(AgentKind::Quick);
        let (agent, report) = self.change(|store| self.create_throwaway(store, kind, &args))?;
        Ok((agent.into(), Some(report)))
    }

    fn depth_of_new_session(&self, store: &Transaction<'_>) -> Result<u32> {
        let (live, limits) = (store.live_sessions()?, self.workspace.settings().limits);
        if live.len() >= limits.live_sessions as usize {
            return Err(Error::Refused(format!(
                "{} sessions are pending or running, which is the limit. End one with stop_session, or raise `limits.live_sessions` in tm.yaml.",
                live.len()
            )));
        }
        let above = (live.iter()).filter(|it| {
            it.state == SessionState::Running && self.caller.is_governed_by(&it.agent_id)
        });
        match above.map(|it| it.depth).max().unwrap_or(0) + 1 {
            depth if depth <= limits.session_depth => Ok(depth),
            _ => Err(Error::Refused(format!(
                "Sessions are nested as deep as the limit of {} allows. Do the work in this one, or raise `limits.session_depth` in tm.yaml.",
                limits.session_depth
            ))),
        }
    }

    fn file_request(
        &self,
        agent: &Profile,
        prompt: Option<String>,
        is_throwaway: bool,
    ) -> Result<StoredSession> {
        let id = ulid::Ulid::generate().to_string();
        let user = self.bound_user().flatten();
        let persona = self.persona(agent, user)?;
        let cli = self.read(|store| self.cli_of(store, agent))?;
        let occasion = Occasion {
            id: &id,
            persona: &persona,
            prompt: prompt.as_deref(),
            is_headless: false,
            user,
        };
        let plan = (cli
            .as_ref()
            .map(|model| self.plan(agent, model, occasion, &Redactor::default())))
        .transpose()?;
        if let Some(obstacle) = plan.as_ref().and_then(|plan| plan.obstacle.clone()) {
            return Err(Error::Refused(obstacle));
        }
        let stored = agent.stored();
        self.change(|store| {
            let request = SpawnRequest {
                launch: plan.map(|plan| plan.shown),
                prompt,
                persona,
                user_id: user.map(str::to_owned),
                caller: json!(self.caller),
                agent_digest: stored.map(agent_digest),
                fingerprint: cli.and_then(|model| fingerprint(agent, &model.provider.name)),
                expires_at: self.approval_expiry(store),
            };
            let approval =
                self.new_approval(store, &agent.key, ApprovalRequest::Spawn(Box::new(request)));
            store.put_approval(&Approval {
                id: id.clone(),
                ..approval
            })?;
            let session = StoredSession {
                session_id: id,
                agent_id: agent.key.clone(),
                state: SessionState::Pending,
                kind: stored.map(|it| it.kind),
                is_throwaway,
                author: self.caller.name(),
                depth: self.depth_of_new_session(store)?,
                created_at: stored
                    .filter(|_| is_throwaway)
                    .map_or(store.now, |it| it.created_at),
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

    fn agent_and_cli(&self, key: &str) -> Result<(Profile, Option<Model>)> {
        self.caller.allow(Operation::SpawnHere)?;
        self.read(|store| {
            let agent = self.profile(store, key)?;
            let cli = self.cli_of(store, &agent)?;
            Ok((agent, cli))
        })
    }

    pub fn opening(&self, key: &str) -> Result<Opening> {
        Ok(match self.agent_and_cli(key)? {
            (_, None) => Opening::Chat,
            (agent, Some(model)) => Opening::Cli(
                self.missing_consent(&agent, &model, false)?
                    .map(|it| self.shown_approval(&it)),
            ),
        })
    }

    /// The command of [`Self::spawn_here`], with its files written so that it can be run by hand.
    pub fn spawn_command(
        &self,
        key: &str,
        prompt: Option<&str>,
        user: Option<&str>,
    ) -> Result<Value> {
        let (agent, Some(model)) = self.agent_and_cli(key)? else {
            return Err(Error::Refused(format!(
                "'{key}' is not on a coding CLI, so there is no command: `tm spawn {key}` opens tm's own chat with it."
            )));
        };
        let id = ulid::Ulid::generate().to_string();
        let occasion = Occasion {
            id: &id,
            persona: &self.persona(&agent, user)?,
            prompt,
            is_headless: false,
            user,
        };
        let plan = self.plan(&agent, &model, occasion, &Redactor::default())?;
        let written = ScratchDir::create(&id)
            .and_then(|scratch| plan.launch.prepare(scratch.path()).map(|()| scratch.keep()));
        written.map_err(|error| {
            Error::Failed(format!(
                "The command's files cannot be written: {error}. Check TMPDIR."
            ))
        })?;
        let more = json!({"commandLine": shell_line(&plan.shown), "warnings": Vec::from_iter(plan.obstacle)});
        Ok(merged([json!(plan.shown), more]))
    }

    /// Runs the agent's CLI in this process's terminal, until the person leaves it.
    pub async fn spawn_here(
        &self,
        key: &str,
        prompt: &str,
        options: RunOptions,
    ) -> Result<AgentRun> {
        self.caller.allow(Operation::SpawnHere)?;
        let session = Self {
            venue: Venue::Here,
            ..self.clone()
        };
        session.run_agent(key, prompt, Vec::new(), options).await
    }
}
