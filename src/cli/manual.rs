//! Shell completions and man pages, made from the grammar.

use std::path::Path;

use clap::CommandFactory;
use clap_complete::Shell;
use clap_mangen::Man;
use serde_json::json;
use toolmill_api::{Error, Reply, Result};

use super::arguments::Cli;
use super::groups::groups;
use super::init::write;
use super::output::Output;
use super::style::safe;

pub fn completions(shell: Shell) -> Output {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "tm", &mut script);
    let script = String::from_utf8_lossy(&script).into_owned();
    Output::data(Reply::success(json!({"script": script})), script)
}

pub fn man(folder: Option<&Path>) -> Result<Output> {
    let commands = commands();
    let Some(folder) = folder else {
        let text = page(&commands[0])?;
        return Ok(Output::data(Reply::success(json!({"page": text})), text));
    };
    let mut files = Vec::new();
    for command in &commands {
        let path = folder.join(Man::new(command.clone()).get_filename());
        write(&path, page(command)?)?;
        files.push(path.to_string_lossy().into_owned());
    }
    let text = format!("Wrote {} pages to {}.\n", files.len(), folder.display());
    let reply = Reply::success(json!({"files": files}));
    Ok(Output::text(reply, safe(&text)))
}

/// `tm`, then every command, each before its own subcommands.
pub fn commands() -> Vec<clap::Command> {
    fn add(command: &clap::Command, all: &mut Vec<clap::Command>) {
        all.push(command.clone());
        let shown = command
            .get_subcommands()
            .filter(|inner| !inner.is_hide_set());
        shown.for_each(|inner| add(inner, all));
    }
    let mut root = Cli::command().disable_help_subcommand(true);
    root.build();
    let mut all = Vec::new();
    add(&root, &mut all);
    all
}

fn page(command: &clap::Command) -> Result<String> {
    let mut roff = Vec::new();
    // An empty date would shift the fields after it.
    let man = Man::new(command.clone())
        .date("\\&")
        .source(concat!("Toolmill ", env!("CARGO_PKG_VERSION")))
        .manual("Toolmill manual");
    man.render(&mut roff)
        .map_err(|error| Error::Failed(format!("The man page cannot be made: {error}.")))?;
    Ok(with_own_sections(&String::from_utf8_lossy(&roff), command) + &see_also(command))
}

/// Replaces the synopsis with that of `--help`, since clap_mangen's has no values for options, and
/// groups the commands as `--help` does.
fn with_own_sections(page: &str, command: &clap::Command) -> String {
    let usage = command.clone().render_usage().to_string();
    let lines = usage.trim_start_matches("Usage:").lines();
    let forms: Vec<_> = lines.map(|form| form.trim().replace('-', "\\-")).collect();
    let section = |text: &str| match text.split_once('\n') {
        Some(("SYNOPSIS", _)) => format!("SYNOPSIS\n{}", forms.join("\n.br\n")),
        Some(("SUBCOMMANDS", _)) if command.get_name() == "tm" => grouped_commands(command),
        Some(("EXTRA", notes)) => format!("NOTES\n{notes}"),
        _ => text.to_owned(),
    };
    Vec::from_iter(page.split("\n.SH ").map(section)).join("\n.SH ")
}

fn grouped_commands(root: &clap::Command) -> String {
    let mut text = "COMMANDS".to_owned();
    for (title, commands) in groups(root) {
        text += &format!("\n.SS {title}");
        for command in commands {
            let about = command.get_about().cloned().unwrap_or_default();
            text += &format!("\n.TP\ntm-{}(1)\n{about}", command.get_name());
        }
    }
    text.replace('-', "\\-")
}

fn see_also(command: &clap::Command) -> String {
    let text = if command.get_name() == "tm" {
        "The manual, which a release has in share/doc/toolmill. Its docs/reference/configuration.md lists the settings and the environment variables."
    } else {
        "\\fBtm\\fR(1)"
    };
    format!(".SH \"SEE ALSO\"\n{text}\n")
}
