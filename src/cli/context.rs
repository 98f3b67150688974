//! Where a command does its work: in a workspace's folder, or on the server in TM_SERVER.

use std::path::{Path, PathBuf};

use serde_json::{Map, Value};
use toolmill_api::{Caller, Endpoint, Error, Operation, Reply, Result, Role};
use toolmill_client::Remote;
use toolmill_runtime::{RequestContext, RunSpec, Runtime};
use toolmill_trace::Run;
use toolmill_workspace::{Variables, Workspace};

use super::arguments::{InWorkspace, RunFlags};
use super::input;
use super::output::{Output, hint, warn};
use super::style::totals;
use super::tasks::Tasks;
use super::team::{Store, Team};

/// What a command works with: a runtime or a server, and the global flags.
pub struct CommandContext {
    pub runtime: Runtime,
    pub remote: Option<Remote>,
    /// The workspace's folder, or why there is none.
    root: Result<PathBuf, String>,
    /// Whether the published revision stands in for files that are broken. A broken tm.yaml must
    /// not prevent a revocation, a rollback or a backup.
    tolerates_broken_files: bool,
    pub json: bool,
}

/// What TM_SERVER means to a command.
#[derive(Clone, Copy, PartialEq)]
enum ServerUse {
    Ignored,
    Optional,
    Required,
    /// The command cannot run on a server, and running it here would pass for that.
    Refused,
}

impl ServerUse {
    fn of(command: &InWorkspace) -> Self {
        match command {
            InWorkspace::TestTool(test) if test.run.remote => Self::Required,
            InWorkspace::TestChat(chat) if chat.run.remote => Self::Required,
            InWorkspace::Tasks {
                command: Some(Tasks::Run { remote, .. }),
            } => {
                if *remote {
                    Self::Required
                } else {
                    Self::Ignored
                }
            }
            InWorkspace::TestTool(_)
            | InWorkspace::TestChat(_)
            | InWorkspace::Exec(_)
            | InWorkspace::Check
            | InWorkspace::Login(_)
            | InWorkspace::Logout { .. }
            | InWorkspace::Import(_)
            | InWorkspace::Test(_)
            | InWorkspace::Compare(_)
            | InWorkspace::Prices(_)
            | InWorkspace::Team(Team::Serve(_)) => Self::Ignored,
            InWorkspace::Team(Team::Store(Store::Export { .. } | Store::Import { .. })) => {
                Self::Refused
            }
            _ => Self::Optional,
        }
    }

    fn remote(self) -> Result<Option<Remote>> {
        if self == Self::Ignored {
            return Ok(None);
        }
        let refusal = match (Remote::from_environment()?, self) {
            (None, Self::Required) => {
                "--remote needs a server. Set TM_SERVER to its URL, and TM_TOKEN."
            }
            (Some(_), Self::Refused) => {
                "This command needs the store itself, and TM_SERVER is set. Unset it, and run the command in the server's folder or with its TM_DATABASE_URL."
            }
            (remote, _) => return Ok(remote),
        };
        Err(Error::refused(refusal))
    }
}

impl CommandContext {
    /// The run that `--user`, `--dry-run` and `--fake` describe.
    pub fn run_spec(
        &self,
        user: Option<String>,
        dry_run: bool,
        fakes: &[String],
    ) -> Result<RunSpec> {
        let mut spec = RunSpec {
            user,
            dry_run,
            ..RunSpec::default()
        };
        if !fakes.is_empty() {
            spec.use_fakes(&self.request()?, fakes)?;
        }
        Ok(spec)
    }

    /// The run that the flags of `tm test-tool` or `tm test-chat` describe.
    pub fn spec_of_flags(&self, flags: &RunFlags) -> Result<RunSpec> {
        let mut spec = self.run_spec(flags.user.clone(), flags.dry_run, &flags.fake)?;
        spec.user_secrets = input::user_secrets(self, &flags.user_secret)?.into();
        Ok(spec)
    }

    /// Tells a person what a run has used.
    pub fn tell_totals(&self, model: Option<&str>, run: &Run) {
        if !self.json {
            let model = model.map(|name| format!("{name} · "));
            hint(&(model.unwrap_or_default() + &totals(run)));
        }
    }

    /// A context for the workspace in `root`, with that folder's own store.
    pub fn new(root: &Path, environment: Option<String>, json: bool) -> Self {
        let worker = std::env::current_exe().unwrap_or_else(|_| "tm".into());
        Self {
            runtime: toolmill_workbench::open(root, environment, worker),
            remote: None,
            root: Ok(root.to_owned()),
            tolerates_broken_files: false,
            json,
        }
    }

    /// The context in which `command` runs, with the workspace that is found from `start` upward.
    pub fn for_command(
        command: &InWorkspace,
        start: &Path,
        environment: Option<String>,
        json: bool,
    ) -> Result<Self> {
        let folder = Path::new(".").join(start).canonicalize().ok();
        let Some(folder) = folder.filter(|path| path.is_dir()) else {
            return Err(Error::Refused(format!(
                "{} is not a folder. Check the path after -C.",
                start.display()
            )));
        };
        let root = Workspace::find_root(&folder).ok_or_else(|| {
            format!(
                "There is no tm.yaml in {} or above it. Run `tm init` to make a workspace, or name one with -C DIR.",
                folder.display()
            )
        });
        let server_use = ServerUse::of(command);
        let is_for_teams =
            server_use != ServerUse::Ignored || matches!(command, InWorkspace::Team(_));
        if is_for_teams && let Ok(root) = &root {
            for name in Variables::ignored_in(root) {
                warn(&format!(
                    "{name} is in .env, and tm reads it only from the environment. Export it."
                ));
            }
        }
        let mut cmd = Self::new(root.as_ref().unwrap_or(&folder), environment, json);
        cmd.root = root;
        cmd.remote = server_use.remote()?;
        if cmd.remote.is_some() {
            if cmd.runtime.home.environment.is_some() {
                warn(
                    "The environment is not applied: a server keeps the one that it started with.",
                );
            }
            return Ok(cmd);
        }
        cmd.tolerates_broken_files =
            matches!(command, InWorkspace::Team(team) if team.tolerates_broken_files());
        let database = match command {
            InWorkspace::Team(Team::Serve(serve)) => serve.database_url.as_deref(),
            _ => None,
        };
        cmd.runtime = cmd.runtime.configured(database, &warn)?;
        // A shared store has the definitions too, so a replica or its admin needs no checkout.
        if cmd.root.is_err() && cmd.runtime.storage.is_shared() && is_for_teams {
            cmd.runtime = cmd.runtime.on_revisions();
        } else {
            cmd.root()?;
        }
        Ok(cmd)
    }

    pub fn root(&self) -> Result<&Path> {
        self.root.as_deref().map_err(Error::refused)
    }

    /// Starts a request in this process, on the files as they are now.
    pub fn request(&self) -> Result<RequestContext> {
        match self.runtime.request(caller()) {
            Err(error @ Error::Load(_)) if self.tolerates_broken_files => {
                let published = self.runtime.clone().on_revisions().request(caller()).ok();
                published
                    .filter(|cx| cx.revision_id().is_some())
                    .ok_or(error)
            }
            opened => opened,
        }
    }

    /// Performs an operation whose arguments are JSON, on the server if there is one.
    pub async fn call(&self, endpoint: &Endpoint, args: Map<String, Value>) -> Result<Reply> {
        match &self.remote {
            Some(remote) => remote.perform(endpoint, args).await,
            None => toolmill_workbench::call(&self.request()?, endpoint, args).await,
        }
    }

    /// Performs an operation. Its reply comes as JSON too, which keeps a newer server's fields.
    pub async fn perform<O: Operation>(&self, operation: O) -> Result<(Reply, O::Reply)> {
        let reply = self.call(O::endpoint(), operation.arguments()).await?;
        let decoded = reply.decode()?;
        Ok((reply, decoded))
    }

    /// Performs an operation whose reply is not shown.
    pub async fn ask<O: Operation>(&self, operation: O) -> Result<O::Reply> {
        Ok(self.perform(operation).await?.1)
    }

    /// Performs an operation, and makes the command's output of its reply.
    pub async fn show<O: Operation>(
        &self,
        operation: O,
        render: impl FnOnce(O::Reply) -> String,
    ) -> Result<Output> {
        let reply = self.call(O::endpoint(), operation.arguments()).await?;
        if self.json {
            return Ok(Output::json(reply));
        }
        let text = render(reply.decode()?);
        Ok(Output::text(reply, text))
    }
}

/// Who asks for what a command does in this process.
pub fn caller() -> Caller {
    Caller::local(Role::Admin)
}
