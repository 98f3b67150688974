//! docs/reference/commands.md, from the grammar.

use clap::{Arg, Command};

use super::{assert_current, code_list, table};
use crate::cli::manual::commands;

const OPENING: &str = "# Commands

This is also in `tm COMMAND --help`, and in `man tm-COMMAND`. See also the [exit codes](workspace.md#exit-codes) and the
[environment variables](configuration.md#environment-variables). Every command takes these:
";

#[test]
fn the_page_is_current() {
    let commands = commands();
    let (root, rest) = commands.split_first().unwrap();
    let mut text = OPENING.to_owned() + &arguments(root, true);
    text.extend(rest.iter().map(section));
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

fn section(command: &Command) -> String {
    let name = command.get_bin_name().unwrap();
    let mut text = match name.split(' ').count() {
        2 => format!("\n## {name}\n\n"),
        _ => "\n".to_owned(),
    };
    let usage = command.clone().render_usage().to_string();
    let usage = usage
        .trim_start_matches("Usage: ")
        .replace(" [OPTIONS]", "");
    text += &format!("`{usage}`: {}.", command.get_about().unwrap());
    text.extend(command.get_after_help().map(|help| format!(" {help}")));
    text + "\n" + &arguments(command, false)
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
