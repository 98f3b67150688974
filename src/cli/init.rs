//! `tm init`.

use std::path::Path;

use serde_json::json;
use toolmill_workbench::{Error, Reply, Result};
use toolmill_workspace::{settings_files, write_whole};

use super::output::Shown;
use super::style::safe;

const STARTER: [(&str, &str); 5] = [
    ("tm.yaml", include_str!("starter/tm.yaml")),
    (
        "tools/daysBetween.yaml",
        include_str!("starter/tools/daysBetween.yaml"),
    ),
    (
        "tools/getUser.yaml.example",
        include_str!("starter/tools/getUser.yaml.example"),
    ),
    (
        "agents/assistant.md",
        include_str!("starter/agents/assistant.md"),
    ),
    (
        ".env",
        "# Secrets, as NAME=value. Keep this file out of git.\n",
    ),
];

const NEXT: &str = "
Next:
  tm test-tool daysBetween from=2026-01-01 to=2026-12-25
  tm test-chat assistant \"How many days are there from 2026-01-01 to 2026-12-25?\"
  tm check

The chat downloads the embedded model once, unless you name another in tm.yaml.
";

/// Makes the folders that it needs.
pub fn write(path: &Path, text: impl AsRef<[u8]>) -> Result<()> {
    write_whole(path, text).map_err(|error| Error::Refused(format!("{} {error}", path.display())))
}

/// It replaces no file.
pub fn run(folder: &Path) -> Result<Shown> {
    if let Some(name) = settings_files(folder).first() {
        return Err(Error::Refused(format!(
            "{} exists, so this is a workspace already. Run `tm check` on it, or name another folder.",
            folder.join(name).display()
        )));
    }
    let has_new_rule = ignore_secrets(&folder.join(".gitignore"))?;
    let mut written = Vec::new();
    // tm.yaml goes last, so that a start that fails half way can be repeated.
    for (name, text) in STARTER.into_iter().rev() {
        if !folder.join(name).exists() {
            write(&folder.join(name), text)?;
            written.insert(0, name);
        }
    }
    written.extend(has_new_rule.then_some(".gitignore"));
    let files: String = written
        .iter()
        .map(|name| format!("Wrote {}\n", folder.join(name).display()))
        .collect();
    let next = match folder.as_os_str().is_empty() {
        true => NEXT.to_owned(),
        false => NEXT.replace("Next:", &format!("Next, in {}:", folder.display())),
    };
    Ok(Shown::text(
        Reply::success(json!({"files": written})),
        safe(&(files + &next)),
    ))
}

/// Whether the file had to change.
fn ignore_secrets(path: &Path) -> Result<bool> {
    let mut rules = match std::fs::read(path) {
        Err(error) if error.kind() != std::io::ErrorKind::NotFound => {
            return Err(Error::Refused(format!(
                "{} cannot be read: {error}. Add .env to it yourself.",
                path.display()
            )));
        }
        read => read.unwrap_or_default(),
    };
    if rules
        .split(|byte| *byte == b'\n')
        .any(|line| line.trim_ascii() == b".env")
    {
        return Ok(false);
    }
    if rules.last().is_some_and(|byte| *byte != b'\n') {
        rules.push(b'\n');
    }
    rules.extend(b".env\n");
    write(path, rules).map(|()| true)
}
