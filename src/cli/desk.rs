//! Where a command does its work: in a workspace's folder, or on the server in TM_SERVER.

use std::path::{Path, PathBuf};

use serde_json::Value;
use toolmill_client::Remote;
use toolmill_workbench::{Caller, Error, Reply, Result, Role, Session, Workbench, endpoint};
use toolmill_workspace::{Variables, Workspace};

use super::arguments::InWorkspace;
use super::output::warn;
use super::team::{Store, Team};

pub struct Desk {
    pub bench: Workbench,
    pub remote: Option<Remote>,
    /// The workspace's folder, or why there is none.
    root: Result<PathBuf, String>,
    pub environment: Option<String>,
    pub json: bool,
}

/// What TM_SERVER means to a command.
#[derive(PartialEq)]
enum Reach {
    /// It tries the files here, whatever is set.
    Files,
    ServerIfSet,
    Server,
    /// It cannot be done on a server, and doing it here would pass for that.
    RefusesServer,
}

fn reach(command: &InWorkspace) -> Reach {
    let remote_if = |asked| if asked { Reach::Server } else { Reach::Files };
    match command {
        InWorkspace::TestTool(test) => remote_if(test.run.remote),
        InWorkspace::TestChat(chat) => remote_if(chat.run.remote),
        InWorkspace::Check
        | InWorkspace::Import(_)
        | InWorkspace::Test(_)
        | InWorkspace::Compare(_)
        | InWorkspace::Prices(_)
        | InWorkspace::Team(Team::Serve(_)) => Reach::Files,
        InWorkspace::Inspect {
            save_test: Some(_), ..
        }
        | InWorkspace::Team(Team::Store(Store::Export { .. } | Store::Import { .. })) => {
            Reach::RefusesServer
        }
        _ => Reach::ServerIfSet,
    }
}

impl Desk {
    /// In `root`, with that folder's own store.
    pub fn new(root: &Path, environment: Option<String>, json: bool) -> Self {
        let worker = std::env::current_exe().unwrap_or_else(|_| "tm".into());
        Self {
            bench: Workbench::new(root, environment.clone(), worker),
            remote: None,
            root: Ok(root.to_owned()),
            environment,
            json,
        }
    }

    pub fn for_command(
        command: &InWorkspace,
        start: &Path,
        environment: Option<String>,
        json: bool,
    ) -> Result<Self> {
        let folder = Path::new(".").join(start).canonicalize().ok();
        let Some(folder) = folder.filter(|it| it.is_dir()) else {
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
        let reach = reach(command);
        let needs_them = reach != Reach::Files || matches!(command, InWorkspace::Team(_));
        for name in root
            .iter()
            .filter(|_| needs_them)
            .flat_map(|it| Variables::ignored_in(it))
        {
            warn(&format!(
                "{name} is in .env, and tm reads it only from the environment. Export it."
            ));
        }
        let remote = remote(&reach)?;
        if remote.is_some() && environment.is_some() {
            warn("The environment is not applied: a server keeps the one that it started with.");
        }
        let mut desk = Self::new(root.as_ref().unwrap_or(&folder), environment, json);
        (desk.root, desk.remote) = (root, remote);
        if desk.remote.is_some() {
            return Ok(desk);
        }
        let serve = match command {
            InWorkspace::Team(Team::Serve(serve)) => Some(serve),
            _ => None,
        };
        let database = serve.and_then(|it| it.database_url.as_deref());
        desk.bench = desk.bench.configured(database, &|text| warn(text))?;
        // A shared store has the definitions too, so a replica or its admin needs no checkout.
        if desk.root.is_err()
            && desk.bench.is_store_shared()
            && (reach != Reach::Files || serve.is_some())
        {
            desk.bench = desk.bench.on_revisions();
        } else {
            desk.root()?;
        }
        Ok(desk)
    }

    pub fn root(&self) -> Result<&Path> {
        (self.root.as_deref()).map_err(|reason| Error::Refused(reason.clone()))
    }

    /// For what is never done on a server.
    pub fn session(&self) -> Result<Session> {
        self.bench.session(Self::caller())
    }

    pub fn caller() -> Caller {
        Caller::local(Role::Admin)
    }

    /// Performs the operation `name` with the object `args`.
    pub async fn call(&self, name: &str, args: Value) -> Result<Reply> {
        let args = match args {
            Value::Object(args) => args,
            _ => Default::default(),
        };
        match &self.remote {
            Some(remote) => remote.perform(endpoint(name)?, args).await,
            None => self.session()?.perform(endpoint(name)?, args).await,
        }
    }
}

fn remote(reach: &Reach) -> Result<Option<Remote>> {
    if *reach == Reach::Files {
        return Ok(None);
    }
    let refusal = match (Remote::from_environment()?, reach) {
        (None, Reach::Server) => "--remote needs a server. Set TM_SERVER to its URL, and TM_TOKEN.",
        (Some(_), Reach::RefusesServer) => {
            "This command needs the store itself, and TM_SERVER is set. Unset it, and run the command in the server's folder or with its TM_DATABASE_URL."
        }
        (remote, _) => return Ok(remote),
    };
    Err(Error::Refused(refusal.to_owned()))
}
