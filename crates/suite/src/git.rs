//! The workspace as git has it at some commit.

use std::path::Path;
use std::process::{Command, Stdio};

use toolmill_api::{Error, Result, Rule};
use toolmill_runtime::{RequestContext, Revision};
use toolmill_terminal::ScratchDir;
use toolmill_text::excerpt;

/// Runs git in `folder`, and gives what it printed. `index` keeps it off the repository's own index.
fn git(folder: &Path, index: &Path, args: &[&str]) -> Result<String, String> {
    let mut command = Command::new("git");
    command.args(args).current_dir(folder).stdin(Stdio::null());
    let output = command.env("GIT_INDEX_FILE", index).output();
    let output = output.map_err(|error| format!("git cannot be started: {error}"))?;
    if !output.status.success() {
        return Err(excerpt(String::from_utf8_lossy(&output.stderr).trim(), 300));
    }
    let text = String::from_utf8_lossy(&output.stdout);
    Ok(text.trim_end_matches('\n').to_owned())
}

/// Lends the `checkout` the packages that are installed below `root`. A program needs them, and git has none.
fn link_packages(root: &Path, checkout: &Path) {
    let entries = walkdir::WalkDir::new(checkout).into_iter().flatten();
    for folder in entries.filter(|entry| entry.file_type().is_dir()) {
        let own = root.join(
            folder
                .path()
                .strip_prefix(checkout)
                .unwrap_or(folder.path()),
        );
        for name in [".venv", "venv", "node_modules"] {
            if own.join(name).is_dir() {
                // It fails only where the commit has such a folder itself.
                let _ = std::os::unix::fs::symlink(own.join(name), folder.path().join(name));
            }
        }
    }
}

/// The same request on the files of the workspace's folder at the git ref `name`, and that ref's commit.
/// The checkout, its index and its branch stay as they are.
pub(crate) fn at_ref(cx: &RequestContext, name: &str) -> Result<(RequestContext, String)> {
    // Another commit's tools and hooks run with this machine's secrets.
    cx.caller.require(Rule::Person)?;
    if cx.is_for_model {
        return Err(Error::denied(
            "Only a person may name a git ref. Ask the user to run `tm compare`.",
        ));
    }
    if cx.is_on_revision() {
        return Err(Error::refused(
            "A server has no git history. Run this in a checkout.",
        ));
    }
    let name_shown = excerpt(name, 100);
    let scratch = || {
        let folder = ScratchDir::create(&ulid::Ulid::generate().to_string());
        folder.map_err(|error| Error::Failed(format!("No temporary folder can be made: {error}.")))
    };
    let (files, own) = (scratch()?, scratch()?);
    let index = own.path().join("index");
    let root = cx.workspace.root();
    let top = git(root, &index, &["rev-parse", "--show-toplevel"]).map_err(|reason| {
        Error::Refused(format!(
            "'{name_shown}' needs the workspace to be in a git repository: {reason}"
        ))
    })?;
    let commit = format!("{name}^{{commit}}");
    let commit = git(root, &index, &["rev-parse", "--verify", "--quiet", "--end-of-options", &commit]).map_err(|_| {
        Error::Refused(format!(
            "git has no commit '{name_shown}'. Name a branch, a tag or a commit. In a shallow clone, fetch it first."
        ))
    })?;
    let prefix = format!("--prefix={}/", files.path().display());
    git(root, &index, &["read-tree", &format!("{commit}:./")])
        .and_then(|_| {
            git(
                Path::new(&top),
                &index,
                &["checkout-index", "--all", &prefix],
            )
        })
        .map_err(|reason| {
            Error::Refused(format!(
                "The workspace at '{name_shown}' cannot be read: {reason}"
            ))
        })?;
    link_packages(root, files.path());
    let revision = Revision::of_checkout(&cx.runtime.home, files)?;
    Ok((cx.on(revision), commit))
}
