//! docs/reference/commands.md, from the grammar.

use clap::{Arg, Command};

use super::{assert_current, code_list, table};
use crate::cli::groups::groups;
use crate::cli::manual::commands;

const OPENING: &str = "# Commands

Every command of `tm`, grouped by job as in `tm --help`. `tm COMMAND --help` and `man tm-COMMAND` say the same. See also the
[exit codes](workspace.md#exit-codes) and the [environment variables](configuration.md#environment-variables).

Every command takes these flags:
";

#[test]
fn the_page_is_current() {
    let root = &commands()[0];
    let mut text = OPENING.to_owned() + &arguments(root, true);
    for (title, commands) in groups(root) {
        text += &format!("\n## {title}\n");
        for command in commands {
            text += &format!("\n### tm {}\n{}", command.get_name(), section(command));
        }
    }
    assert_current("commands.md", &text);
}

#[test]
fn every_flag_has_help() {
    for command in commands() {
        let mut flags = command.get_arguments().filter(|flag| !flag.is_positional());
        let bare = flags.find(|flag| flag.get_help().is_none());
        assert_eq!(bare.map(Arg::get_id), None, "{:?}", command.get_bin_name());
    }
}

/// Describes a command, and then its subcommands.
fn section(command: &Command) -> String {
    let usage = command.clone().render_usage().to_string();
    let usage = usage
        .trim_start_matches("Usage: ")
        .replace(" [OPTIONS]", "");
    let mut text = format!("\n`{usage}`: {}.", command.get_about().unwrap());
    text.extend(command.get_after_help().map(|help| format!(" {help}")));
    text += &format!("\n{}", arguments(command, false));
    text.extend(command.get_subcommands().map(section));
    text
}

fn arguments(command: &Command, is_global: bool) -> String {
    let rows = command
        .get_arguments()
        .filter(|arg| {
            arg.is_global_set() == is_global && arg.get_id() != "help" && !arg.is_hide_set()
        })
        .map(|arg| vec![spelling(arg), meaning(arg)])
        .filter(|row| !row[1].is_empty());
    match Vec::from_iter(rows) {
        rows if rows.is_empty() => String::new(),
        rows => table(&["Argument", "Meaning"], &rows),
    }
}

fn spelling(argument: &Arg) -> String {
    match (argument.get_short(), argument.get_long()) {
        (Some(short), Some(_)) => format!("`-{short}`, `{argument}`"),
        _ => format!("`{argument}`"),
    }
}

fn meaning(argument: &Arg) -> String {
    let mut parts = Vec::from_iter(argument.get_help().map(ToString::to_string));
    if argument.get_action().takes_values() {
        let values = argument.get_possible_values();
        if !values.is_empty() && !argument.is_hide_possible_values_set() {
            let names = values.iter().map(|value| value.get_name());
            parts.push(format!("One of {}", code_list(names)));
        }
        if let [default] = argument.get_default_values() {
            parts.push(format!("Default: `{}`", default.display()));
        }
    }
    if let Some(variable) = argument.get_env() {
        parts.push(format!("Also `{}`", variable.display()));
    }
    parts.join(". ")
}
