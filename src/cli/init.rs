//! `tm init`.

mod advice;

use std::path::Path;

use serde_json::json;
use toolmill_api::{Error, Reply, Result};
use toolmill_workspace::{settings_files, write_whole};

use self::advice::Advice;
use super::context::CommandContext;
use super::output::Output;
use super::style::safe;

const STARTER: &[(&str, &str)] = embedded_files!("starter/":
    "tm.yaml", "tools/daysBetween.yaml", "tools/getUser.yaml.example", "agents/assistant.md",
    "tests/daysBetween.yaml",
);

const DOT_ENV: &str = "# Secrets, as NAME=value. Keep this file out of git.\n";

/// Writes a file whole, and makes the folders that it needs.
pub fn write(path: &Path, text: impl AsRef<[u8]>) -> Result<()> {
    write_whole(path, text).map_err(|error| Error::Refused(format!("{} {error}", path.display())))
}

/// Writes a starter workspace, and replaces no file.
pub fn run(folder: &Path) -> Result<Output> {
    if let Some(name) = settings_files(folder).first() {
        return Err(Error::Refused(format!(
            "{} exists, so this is a workspace already. Run `tm check` on it, or name another folder.",
            folder.join(name).display()
        )));
    }
    let has_new_rule = ignore_secrets(&folder.join(".gitignore"))?;
    let mut written = Vec::new();
    let mut kept = Vec::new();
    // tm.yaml goes last, so that a start that fails half way can be repeated.
    for (name, text) in STARTER.iter().copied().chain([(".env", DOT_ENV)]).rev() {
        let path = folder.join(name);
        // A link is kept even if it leads nowhere, so that nothing is written through it.
        if path.symlink_metadata().is_ok() {
            kept.insert(0, name);
        } else {
            write(&path, text)?;
            written.insert(0, name);
        }
    }
    written.extend(has_new_rule.then_some(".gitignore"));

    let cmd = CommandContext::new(&Path::new(".").join(folder), None, false);
    let advice = Advice::for_workspace(&cmd.request()?)?;
    let mut text = String::new();
    for (verb, names) in [("Wrote", &written), ("Kept your", &kept)] {
        for name in names {
            text += &format!("{verb} {}\n", folder.join(name).display());
        }
    }
    text += &format!("\n{}", advice.render(folder));
    let reply = Reply::success(json!({"files": written, "kept": kept, "advice": advice}));
    Ok(Output::text(reply, safe(&text)))
}

/// Adds .env to a .gitignore, and tells whether the file had to change.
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
    let mut lines = rules.split(|byte| *byte == b'\n');
    if lines.any(|line| line.trim_ascii() == b".env") {
        return Ok(false);
    }
    if rules.last().is_some_and(|byte| *byte != b'\n') {
        rules.push(b'\n');
    }
    rules.extend(b".env\n");
    write(path, rules).map(|()| true)
}
