//! The command that runs an agent, and how a person is shown it.

use std::collections::BTreeMap;
use std::path::Path;

use toolmill_coding::{Launch, LaunchRequest, ToolServer, install_advice};
use toolmill_secrets::Redactor;
use toolmill_store::ShownCommand;
use toolmill_terminal::ScratchDir;
use toolmill_tool::{Scope, protect_settings};
use toolmill_trace::RunKind;

use super::socket::{AGENT_SOCKET, SOCKET_FILE};
use crate::models::Model;
use crate::profile::Profile;
use crate::run::new_run;
use crate::{Error, Result, RunOptions, Session};

/// What, besides the agent, decides its command.
#[derive(Clone, Copy)]
pub(crate) struct Occasion<'a> {
    /// Names the scratch folder.
    pub id: &'a str,
    pub persona: &'a str,
    pub prompt: Option<&'a str>,
    pub is_headless: bool,
    pub user: Option<&'a str>,
}

pub(crate) struct Plan {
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

impl Session {
    /// The system prompt that a run of `agent` would have now.
    pub(crate) fn persona(&self, agent: &Profile, user: Option<&str>) -> Result<String> {
        let outermost = Self {
            parent: None,
            ..self.clone()
        };
        let options = RunOptions {
            user: user.map(str::to_owned),
            ..RunOptions::default()
        };
        let frame = outermost.frame(new_run(RunKind::Agent, &agent.key), options, None)?;
        protect_settings(&self.workspace, frame.tracer.redactor());
        frame.system_prompt(agent)
    }

    /// Without the socket, as when a printed command is run by hand, it is a plain `tm mcp`.
    fn tool_server(&self, agent: &Profile, scratch: &Path) -> ToolServer {
        let mut args = vec![
            "mcp".to_owned(),
            "-C".to_owned(),
            text(self.workspace.home()),
        ];
        args.extend(
            self.bench
                .environment
                .iter()
                .map(|name| format!("--env={name}")),
        );
        ToolServer {
            command: text(&self.bench.worker),
            args,
            env: BTreeMap::from([
                ("TM_AGENT_ID".to_owned(), agent.key.clone()),
                (AGENT_SOCKET.to_owned(), text(&scratch.join(SOCKET_FILE))),
            ]),
        }
    }

    /// `secrets` learns those that the command holds.
    pub(crate) fn plan(
        &self,
        agent: &Profile,
        model: &Model,
        occasion: Occasion<'_>,
        secrets: &Redactor,
    ) -> Result<Plan> {
        let mut launch = self.launch(agent, model, occasion, secrets)?;
        // The `tm` that its shell runs then acts as the agent too.
        launch
            .env
            .insert("TM_AGENT_ID".to_owned(), agent.key.clone());
        let home = self.workspace.home();
        let search = (launch.env.get("PATH").map(Into::into)).or_else(|| std::env::var_os("PATH"));
        let found = which::which_in(&launch.program, search, home).ok();
        let obstacle = found.is_none().then(|| {
            format!(
                "The program `{}` of the provider '{}' was not found. {}",
                launch.program,
                model.provider.name,
                match launch.program.contains(' ') {
                    true => "No shell reads `command`: put its arguments under `args`.".to_owned(),
                    false => install_advice(&model.provider),
                }
            )
        });
        let program = found.map_or(launch.program.clone(), |path| text(&path));
        let command: Vec<_> = [program].into_iter().chain(launch.args.clone()).collect();
        // A redactor of its own, so that what is shown is the same for whoever plans it.
        let own = Redactor::default();
        protect_settings(&self.workspace, &own);
        self.launch(agent, model, occasion, &own)?;
        let redacted = |pairs: &BTreeMap<String, String>| {
            (pairs
                .iter()
                .map(|(name, value)| (name.clone(), own.redacted(value))))
            .collect()
        };
        let shown = ShownCommand {
            command: command.iter().map(|part| own.redacted(part)).collect(),
            variables: redacted(&launch.env),
            folder: text(home),
            scratch: text(&ScratchDir::path_for(occasion.id)),
            files: redacted(&launch.files),
        };
        Ok(Plan {
            launch,
            command,
            shown,
            obstacle,
        })
    }

    fn launch(
        &self,
        agent: &Profile,
        model: &Model,
        occasion: Occasion<'_>,
        secrets: &Redactor,
    ) -> Result<Launch> {
        let (provider, definition) = (&model.provider, &agent.definition);
        let mut scope = Scope::new(&self.workspace, occasion.user, secrets);
        let api_key = model
            .credentials(&mut scope, secrets)
            .map_err(Error::Refused)?;
        let base_url = model.base_url(&scope).map_err(Error::Refused)?;
        let scratch = ScratchDir::path_for(occasion.id);
        let brief = LaunchRequest {
            provider,
            render: &|template| scope.render(template),
            base_url: base_url.as_ref().map(|it| it.text.as_str()),
            api_key: api_key.as_deref(),
            account: model.account.as_deref(),
            persona: occasion.persona,
            model: definition
                .model
                .as_deref()
                .or(model.preset.model.as_deref()),
            effort: model.preset.reasoning_effort.as_deref(),
            prompt: occasion.prompt,
            options: &definition.cli_options,
            variables: &definition.env_vars.clone().unwrap_or_default(),
            server: &self.tool_server(agent, &scratch),
            scratch: &scratch,
            home: self.workspace.home(),
            is_headless: occasion.is_headless,
        };
        toolmill_coding::launch(&brief).map_err(Error::Refused)
    }
}
