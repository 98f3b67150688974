//! The adapters without their programs, which checks/coding-clis runs.

mod launches;
mod outputs;
mod settings;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tempfile::TempDir;
use toolmill_coding::{Launch, LaunchRequest, ToolServer};
use toolmill_workspace::{Provider, Workspace};

const BUILT_IN: [&str; 4] = ["claude", "codex", "gemini-cli", "opencode"];

struct Fixture {
    folder: TempDir,
    workspace: Workspace,
    variables: BTreeMap<String, String>,
}

#[cfg(test)]
impl Fixture {
    fn new(providers: &str) -> Self {
        let folder = TempDir::new().unwrap();
        fs::write(
            folder.path().join("tm.yaml"),
            format!("providers: {{{providers}}}"),
        )
        .unwrap();
        let users_home = folder.path().join("user").display().to_string();
        let unset = |name: &str| (name.to_owned(), String::new());
        Self {
            workspace: Workspace::open(folder.path(), None).unwrap(),
            variables: [("HOME".into(), users_home), unset("GEMINI_CLI_HOME")].into(),
            folder,
        }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn write(&self, name: &str, text: &str) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), text).unwrap();
    }

    fn read(&self, name: impl AsRef<Path>) -> String {
        fs::read_to_string(self.folder.path().join(name)).unwrap()
    }

    fn provider(&self, name: &str) -> Arc<Provider> {
        self.workspace.settings().provider(name).unwrap()
    }

    /// A headless start in the scratch folder `scratch`, as `adjust` changes it.
    fn launch(
        &self,
        provider: &str,
        adjust: impl for<'a> FnOnce(LaunchRequest<'a>) -> LaunchRequest<'a>,
    ) -> Result<Launch, String> {
        let provider = self.provider(provider);
        toolmill_coding::launch(&adjust(LaunchRequest {
            provider: &provider,
            base_url: provider.base_url.as_ref().map(|it| it.source()),
            render: &|template| Ok(template.source().to_owned()),
            api_key: None,
            account: None,
            persona: "Be brief.",
            model: Some("acme/m-1"),
            effort: Some("low"),
            prompt: Some("Say hi"),
            options: &["--own option".to_owned()],
            variables: &self.variables,
            server: &ToolServer {
                command: "/bin/tm".into(),
                args: vec!["mcp".into()],
                env: [("TM_AGENT_ID".into(), "helper".into())].into(),
            },
            scratch: &self.path("scratch"),
            home: self.folder.path(),
            is_headless: true,
        }))
    }

    fn prepare(&self, launch: &Launch) -> std::io::Result<()> {
        fs::create_dir(self.path("scratch"))?;
        launch.prepare(&self.path("scratch"))
    }
}
