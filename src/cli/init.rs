//! `tm init`.

mod advice;

use std::path::Path;

use serde_json::json;
use toolmill_api::{Error, Reply, Result};
use toolmill_workspace::{DATA_EXTENSIONS, WriteError, settings_files, write_private, write_whole};
use wildmatch::WildMatch;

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
    write_whole(path, text).map_err(|error| unwritten(path, &error))
}

/// Writes a file that only its owner may read.
fn write_secrets(path: &Path, text: &str) -> Result<()> {
    write_private(path, |file| file.write_all(text.as_bytes()))
        .and_then(|filled| Ok(filled?))
        .map_err(|error| unwritten(path, &error))
}

fn unwritten(path: &Path, error: &WriteError) -> Error {
    Error::Refused(format!("{} {error}", path.display()))
}

/// The file in `folder` that has the place of the starter's `name`, perhaps with another extension.
fn own_file(folder: &Path, name: &str) -> Option<String> {
    let spellings = match name.strip_suffix(".yaml") {
        Some(stem) => Vec::from(DATA_EXTENSIONS.map(|extension| format!("{stem}.{extension}"))),
        None => vec![name.to_owned()],
    };
    // A link counts even if it leads nowhere, so that nothing is written through it.
    let exists = |name: &String| folder.join(name).symlink_metadata().is_ok();
    spellings.into_iter().find(exists)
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
        if let Some(own) = own_file(folder, name) {
            kept.insert(0, own);
            continue;
        }
        match name {
            ".env" => write_secrets(&folder.join(name), text)?,
            _ => write(&folder.join(name), text)?,
        }
        written.insert(0, name.to_owned());
    }
    written.extend(has_new_rule.then(|| ".gitignore".to_owned()));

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
    if ignores_dot_env(&String::from_utf8_lossy(&rules)) {
        return Ok(false);
    }
    if rules.last().is_some_and(|byte| *byte != b'\n') {
        rules.push(b'\n');
    }
    rules.extend(b".env\n");
    write(path, rules).map(|()| true)
}

/// Whether a .gitignore has the rule `.env`, and no later one that may take it back.
fn ignores_dot_env(rules: &str) -> bool {
    let takes_back = |rule: &str| {
        let name = rule
            .strip_prefix('!')
            .and_then(|path| path.rsplit('/').next());
        name.is_some_and(|name| WildMatch::new(name).matches(".env"))
    };
    // Git drops the spaces at the end of a rule, and keeps those at its start.
    let mut rules = rules.lines().map(|line| line.trim_end_matches(' '));
    rules.rfind(|rule| *rule == ".env" || takes_back(rule)) == Some(".env")
}
