//! A home folder for one start of Gemini CLI.
//!
//! It takes servers and effort only from settings files, and ignores a system file in a temporary
//! folder. So it gets a home of links to the user's files, with their settings and ours merged.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{fs, io};

use serde_json::{Value, json};

use crate::merge;

pub(super) const HOME: &str = "gemini-home";
pub(super) const SETTINGS: &str = "gemini-settings.json";
pub(super) const PERSONA: &str = "persona.md";
/// A link back to the user's home, so that an agent does not inherit its starter's persona.
const ORIGIN: &str = ".tm-origin";
const IMPORT_DEPTH: usize = 5;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Home {
    /// The folder that holds the user's `.gemini`.
    pub users: PathBuf,
    pub workspace: PathBuf,
}

impl Home {
    pub fn build(&self, scratch: &Path) -> io::Result<()> {
        let users = fs::read_link(self.users.join(ORIGIN)).unwrap_or_else(|_| self.users.clone());
        self.check_workspace()?;
        let home = scratch.join(HOME);
        let from = users.join(".gemini");
        let to = home.join(".gemini");
        fs::create_dir_all(&to)?;
        symlink(&users, home.join(ORIGIN))?;
        for name in [".agents", ".env"] {
            symlink(users.join(name), home.join(name))?;
        }

        let mut settings = read_settings(&from.join("settings.json"))?;
        if let Some(servers) = settings["mcpServers"].as_object_mut() {
            servers.remove("tm");
        }
        merge(&mut settings, read_settings(&scratch.join(SETTINGS))?);
        if self.hides_login() {
            merge(&mut settings, json!({"advanced": {"ignoreLocalEnv": true}}));
        }
        fs::write(to.join("settings.json"), settings.to_string())?;

        let rules = read(&from.join("GEMINI.md"))?;
        let persona = read(&scratch.join(PERSONA))?;
        fs::write(to.join("GEMINI.md"), format!("{rules}\n\n{persona}"))?;
        let is_imported = |folder: &str| rules.contains(&format!("{folder}/"));
        mirror(&from, &to, &is_imported, IMPORT_DEPTH)
    }

    /// Whether the workspace's `.env` would hide the one with the user's key. The CLI reads only the
    /// nearest.
    fn hides_login(&self) -> bool {
        let is_login = |line: &str| {
            let name = line.trim_start().trim_start_matches("export ");
            let logins = ["GEMINI_API_KEY", "GOOGLE_API_KEY", "GOOGLE_CLOUD_PROJECT"];
            logins.iter().any(|login| name.starts_with(login))
        };
        fs::read_to_string(self.workspace.join(".env"))
            .is_ok_and(|text| !text.lines().any(is_login))
    }

    /// Fails if the project has its own server `tm`, which would win over ours and not act as this
    /// agent.
    fn check_workspace(&self) -> io::Result<()> {
        let path = self.workspace.join(".gemini/settings.json");
        if read_settings(&path).is_ok_and(|settings| settings["mcpServers"].get("tm").is_some()) {
            return Err(io::Error::other(format!(
                "{} has an MCP server named `tm`, which would replace the agent's own. Rename it.",
                path.display()
            )));
        }
        Ok(())
    }
}

/// Links what `to` lacks. Markdown is copied, since an import may not leave the home by a link.
fn mirror(
    from: &Path,
    to: &Path,
    is_imported: &dyn Fn(&str) -> bool,
    depth: usize,
) -> io::Result<()> {
    let entries = match fs::read_dir(from) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
        entries => entries.map_err(|error| about(from, &error))?,
    };
    for entry in entries {
        let name = entry?.file_name();
        let source = from.join(&name);
        let target = to.join(&name);
        let name = name.to_string_lossy();
        if target.exists() || name.ends_with(".lock") {
            continue;
        }
        if name.ends_with(".md") && source.is_file() {
            fs::copy(&source, target).map_err(|error| about(&source, &error))?;
        } else if depth > 0 && is_imported(&name) && source.is_dir() {
            fs::create_dir(&target)?;
            mirror(&source, &target, &|_| true, depth - 1)?;
        } else {
            symlink(source, target)?;
        }
    }
    Ok(())
}

/// Reads a file. A missing one is empty.
fn read(path: &Path) -> io::Result<String> {
    match fs::read(path) {
        Ok(bytes) => Ok(String::from_utf8_lossy(&bytes).into_owned()),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(String::new()),
        Err(error) => Err(about(path, &error)),
    }
}

/// Reads a settings file. The result is always an object, with `mcpServers`.
fn read_settings(path: &Path) -> io::Result<Value> {
    let mut text = read(path)?;
    json_strip_comments::strip(&mut text).map_err(|error| about(path, &error))?;
    let mut settings = json!({"mcpServers": {}});
    if !text.trim().is_empty() {
        let written = serde_json::from_str(&text).map_err(|error| about(path, &error))?;
        merge(&mut settings, Value::Object(written));
    }
    Ok(settings)
}

fn about(path: &Path, error: &dyn std::error::Error) -> io::Error {
    let path = path.display();
    io::Error::other(format!("{path} cannot be read: {error}. Correct it."))
}
