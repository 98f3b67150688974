//! The commands by job, as `tm --help`, the man page and the manual list them.

use clap::Command;

use super::style::{BOLD, paint};

const GROUPS: [(&str, &[&str]); 8] = [
    ("Get started", &["demo", "init"]),
    (
        "Define tools and agents",
        &[
            "check", "import", "tools", "agents", "roles", "models", "login", "logout",
        ],
    ),
    (
        "Run",
        &[
            "test-tool",
            "test-chat",
            "exec",
            "tasks",
            "approvals",
            "resume",
        ],
    ),
    ("Test", &["test", "compare", "score"]),
    (
        "See what ran, and what it cost",
        &["runs", "inspect", "monitor", "logs", "usage", "prices"],
    ),
    (
        "Work with MCP clients and coding CLIs",
        &["mcp", "call", "spawn", "sessions", "attach"],
    ),
    (
        "Serve a team",
        &["serve", "sync", "watch", "revisions", "token", "store"],
    ),
    (
        "Set up your shell and editor",
        &["completions", "man", "schema"],
    ),
];

/// Each group's title, with the subcommands of `root` that are in it.
pub fn groups(root: &Command) -> impl Iterator<Item = (&'static str, Vec<&Command>)> {
    GROUPS.into_iter().map(move |(title, names)| {
        let commands = names.iter().filter_map(|name| root.find_subcommand(name));
        (title, commands.collect())
    })
}

/// Has the help of `root` list its commands by group, which clap itself does only for flags.
pub fn with_grouped_help(root: Command) -> Command {
    let style = *root.get_styles().get_header();
    let names = root.get_subcommands().map(Command::get_name);
    let width = names.map(str::len).max().unwrap_or_default();
    let mut template = "{about-with-newline}\n{usage-heading} {usage}\n".to_owned();
    for (title, commands) in groups(&root) {
        template += &format!("\n{style}{title}:{style:#}\n");
        for command in commands {
            let name = paint(BOLD, &format!("{:width$}", command.get_name()));
            let about = command.get_about().cloned().unwrap_or_default();
            template += &format!("  {name}  {about}\n");
        }
    }
    template += &format!("\n{style}Options:{style:#}\n{{options}}{{after-help}}");
    root.help_template(template)
}

#[cfg(test)]
mod tests {
    use clap::{Command, CommandFactory};

    use super::GROUPS;
    use crate::cli::arguments::Cli;

    #[test]
    fn each_command_is_in_exactly_one_group() {
        let root = Cli::command();
        let mut commands = Vec::from_iter(root.get_subcommands().map(Command::get_name));
        let mut grouped = GROUPS.map(|(_, names)| names).concat();
        commands.sort_unstable();
        grouped.sort_unstable();
        assert_eq!(grouped, commands);
    }
}
