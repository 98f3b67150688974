//! Builds a launch, with the steps that adapters share.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::{Launch, LaunchRequest, escape};

/// The longest argument or variable that Linux takes.
pub(crate) const LONGEST_ARGUMENT: usize = 128 * 1024 - 1;
/// The time limit for one call of our tools, which may run other agents or wait for a person.
pub(crate) const TOOL_SECONDS: u64 = 24 * 60 * 60;

pub(crate) struct LaunchBuilder<'a> {
    pub request: &'a LaunchRequest<'a>,
    pub launch: Launch,
}

impl<'a> LaunchBuilder<'a> {
    pub fn new(
        request: &'a LaunchRequest<'a>,
        usual_program: Option<&str>,
    ) -> Result<Self, String> {
        let name = &request.provider.name;
        let cli = request.provider.cli.as_ref();
        let cli = cli.ok_or_else(|| format!("The provider '{name}' is not a coding CLI."))?;
        for (what, name) in [("model", request.model), ("effort", request.effort)] {
            name.map_or(Ok(()), |name| escape::check_name(what, name))?;
        }
        let program = match cli.command.as_ref().map(request.render).transpose()? {
            Some(path) if path.contains('/') => text_of(&resolve(request.home, &path))?,
            Some(name) => name,
            None => usual_program.unwrap_or_default().to_owned(),
        };
        let mut launch = Launch {
            program,
            ..Launch::default()
        };
        for (name, value) in &cli.env {
            launch.env.insert(name.clone(), (request.render)(value)?);
        }
        launch.env.extend(request.variables.clone());
        Ok(Self { request, launch })
    }

    pub fn args<S: Into<String>>(&mut self, args: impl IntoIterator<Item = S>) {
        self.launch.args.extend(args.into_iter().map(Into::into));
    }

    /// Adds `--flag=value`, which stays one argument whatever the value is.
    pub fn flag(&mut self, flag: &str, value: Option<&str>) {
        self.args(value.map(|value| format!("{flag}={value}")));
    }

    /// Adds the arguments of tm.yaml, then the agent's.
    pub fn users_args(&mut self) -> Result<(), String> {
        if let Some(cli) = &self.request.provider.cli {
            let is_headless = self.request.is_headless;
            let headless = cli.headless_args.iter().filter(|_| is_headless);
            for argument in cli.args.iter().chain(headless) {
                self.launch.args.push((self.request.render)(argument)?);
            }
        }
        self.args(self.request.options);
        Ok(())
    }

    pub fn set(&mut self, name: &str, value: Option<impl Into<String>>) {
        if let Some(value) = value {
            self.launch.env.insert(name.to_owned(), value.into());
        }
    }

    /// The folder that a variable would name for the program, if we did not set it.
    pub fn folder_in(&self, variable: &str) -> Option<PathBuf> {
        let given = self.launch.env.get(variable).map(Into::into);
        let value = given.or_else(|| std::env::var_os(variable))?;
        (!value.is_empty()).then(|| self.request.home.join(value))
    }

    /// The whole path of `name` in the scratch folder.
    pub fn path(&self, name: &str) -> Result<String, String> {
        text_of(&self.request.scratch.join(name))
    }

    /// Adds a file, and gives its whole path.
    pub fn file(&mut self, name: &str, text: impl Into<String>) -> Result<String, String> {
        self.launch.files.insert(name.to_owned(), text.into());
        self.path(name)
    }

    /// The chosen account's `config_dir`.
    pub fn account_folder(&self) -> Result<Option<String>, String> {
        let Some(id) = self.request.account else {
            return Ok(None);
        };
        let provider = self.request.provider;
        let account = provider.accounts.get(id).ok_or_else(|| {
            let name = &provider.name;
            format!(
                "The provider '{name}' has no account '{id}'. Add it under `accounts` in tm.yaml."
            )
        })?;
        let folder = account.config_dir.as_ref();
        let folder = folder.map(|path| resolve(self.request.home, path));
        folder.as_deref().map(text_of).transpose()
    }

    /// The prompt, in a form that is no flag and no command.
    pub fn prompt(&self) -> Option<String> {
        let prompt = self.request.prompt.filter(|text| !text.trim().is_empty());
        prompt.map(|text| escape::labelled("Message", text))
    }

    /// Our server as an entry of `mcpServers`.
    pub fn server_entry(&self) -> Value {
        let server = self.request.server;
        json!({"command": server.command, "args": server.args, "env": server.env})
    }

    /// The text of a file that lists only our server.
    pub fn mcp_config(&self) -> String {
        format!("{:#}\n", json!({"mcpServers": {"tm": self.server_entry()}}))
    }

    pub fn finish(self) -> Result<Launch, String> {
        let Launch { args, env, .. } = &self.launch;
        let name = &self.request.provider.name;
        let variables = env.iter().map(|(name, value)| format!("{name}={value}"));
        for text in args.iter().cloned().chain(variables) {
            if text.contains('\0') {
                return Err(format!(
                    "The provider '{name}' cannot be given a NUL character in an argument or a variable. Remove it."
                ));
            }
            if text.len() > LONGEST_ARGUMENT {
                return Err(format!(
                    "The provider '{name}' would get {} KB as one argument, and the limit is 128 KB. Shorten the prompt or the persona, or put the text in a file for the agent to read.",
                    text.len().div_ceil(1024)
                ));
            }
        }
        Ok(self.launch)
    }
}

/// A path from tm.yaml, which starts at `~` or at the workspace.
fn resolve(home: &Path, path: &str) -> PathBuf {
    match (Path::new(path).strip_prefix("~"), std::env::home_dir()) {
        (Ok(rest), Some(users)) => users.join(rest),
        _ => home.join(path),
    }
}

fn text_of(path: &Path) -> Result<String, String> {
    let text = path.to_str().map(str::to_owned);
    text.ok_or_else(|| format!("The path {} is not UTF-8. Rename it.", path.display()))
}
