//! `tm agents`.

use serde_json::{Value, json};
use toolmill_workbench::{Reply, Result, spelt_out};

use super::arguments::{Agents, Save};
use super::lists::{description, time};
use super::output::{Shown, warn};
use super::style::{BOLD, cell, diff, indent, items, paint, safe, table};
use super::{Desk, agent_files, input};

pub async fn run(desk: &Desk, command: Option<Agents>) -> Result<Shown> {
    let (operation, args, render): (_, _, fn(&Value) -> String) =
        match command.unwrap_or(Agents::List { all: false }) {
            Agents::List { all } => {
                let args = json!({"includeSandbox": all, "limit": u32::MAX});
                ("list_agents", args, list)
            }
            Agents::Show { key } => ("get_agent", json!({"agentKey": key}), show),
            Agents::Save(save) => ("agents_save", save_arguments(&save)?, saved),
            Agents::Delete { key, reason } => {
                let args = json!({"agentKey": key, "reason": reason});
                ("delete_agent", args, deleted)
            }
            Agents::History { key } => ("agent_history", json!({"agentKey": key}), history),
            Agents::Diff { key, from, to } => {
                let args = json!({"agentKey": key, "from": from, "to": to});
                ("compare_agent_versions", args, changes)
            }
            Agents::Rollback {
                key,
                version,
                reason,
            } => {
                let args = json!({"agentKey": key, "version": version, "reason": reason});
                ("roll_back_agent", args, saved)
            }
            Agents::Notes { key, user } => (
                "list_notes",
                json!({"agentKey": key, "userId": user}),
                notes,
            ),
            Agents::Forget {
                key,
                note,
                all,
                user,
            } => {
                let args = json!({"agentKey": key, "userId": user, "noteId": note, "all": all});
                ("delete_notes", args, |done| {
                    format!("Notes deleted: {}.\n", done["deleted"])
                })
            }
            Agents::Export { key, output, force } => {
                return agent_files::export(desk, &key, output, force).await;
            }
            Agents::Import { paths } => return agent_files::import(desk, &paths).await,
        };
    let fields = desk.call(operation, args).await?.body;
    if !desk.json {
        warn_of_losses(&fields);
    }
    let text = render(&fields);
    Ok(Shown::text(Reply::success(fields), text))
}

fn save_arguments(save: &Save) -> Result<Value> {
    let mut args = save
        .args
        .as_deref()
        .map(input::json_object)
        .transpose()?
        .unwrap_or_default();
    let flags = json!(save).as_object().cloned().unwrap_or_default();
    args.extend(flags.into_iter().filter(|(_, value)| !value.is_null()));
    if let Some(path) = &save.prompt_file {
        args.insert(
            "customSystemPrompt".to_owned(),
            input::read_text(path)?.trim().into(),
        );
    }
    Ok(args.into())
}

/// Tells what a change or a transfer left out.
pub fn warn_of_losses(reply: &Value) {
    for (list, verb) in [
        ("droppedOverrides", "dropped"),
        ("notCarried", "not carried over"),
    ] {
        for lost in items(&reply[list]) {
            let value = Some(&lost["value"])
                .filter(|it| !it.is_null())
                .map(|it| format!(" {it}"));
            warn(&format!(
                "{}{} was {verb}. {}",
                cell(&lost["field"]),
                value.unwrap_or_default(),
                cell(&lost["reason"])
            ));
        }
    }
    items(&reply["warnings"])
        .iter()
        .for_each(|it| warn(&cell(it)));
}

fn list(reply: &Value) -> String {
    let headings = ["KEY", "NAME", "SOURCE", "MODEL", "TOOLS", "DESCRIPTION"];
    table(headings, &reply["agents"], "No agents.", |agent| {
        let marks = [
            (agent["isSandbox"] == true, ", sandbox"),
            (agent["isActive"] == false, ", inactive"),
            (agent["shadows"] == true, ", shadows code"),
            (agent["shadowed"] == true, ", shadowed"),
        ];
        let marks: String = marks
            .iter()
            .filter(|(applies, _)| *applies)
            .map(|(_, mark)| *mark)
            .collect();
        [
            cell(&agent["key"]),
            cell(&agent["name"]),
            cell(&agent["source"]) + &marks,
            cell(&agent["model"]),
            cell(&agent["allowedTools"]),
            description(agent),
        ]
    })
}

fn show(reply: &Value) -> String {
    let fields = reply["agent"].as_object().into_iter().flatten();
    let mut text = String::new();
    for (name, value) in
        fields.filter(|(name, _)| !matches!(name.as_str(), "key" | "customSystemPrompt"))
    {
        if !cell(value).is_empty() {
            text += &format!(
                "{} {}\n",
                paint(BOLD, &format!("{name:<17}")),
                safe(&cell(value))
            );
        }
    }
    match reply["agent"]["customSystemPrompt"].as_str() {
        Some(prompt) => format!("{text}\n{}\n", safe(prompt)),
        None => text,
    }
}

fn saved(reply: &Value) -> String {
    let (key, version) = (cell(&reply["agent"]["agentId"]), &reply["agent"]["version"]);
    match cell(&reply["changed"]) {
        _ if reply["created"] == true => {
            format!("Created {key}. Try it with `tm test-chat {key}`.\n")
        }
        changed if changed.is_empty() => {
            format!("Nothing changed: {key} is at version {version}.\n")
        }
        changed => format!("{key} is now at version {version}. Changed: {changed}.\n"),
    }
}

fn deleted(reply: &Value) -> String {
    let key = cell(&reply["agentKey"]);
    format!("Deleted {key}. `tm agents rollback {key}` brings it back.\n")
}

fn history(reply: &Value) -> String {
    let headings = ["VERSION", "WHEN (UTC)", "WHO", "WHAT", "WHY"];
    table(headings, &reply["versions"], "No versions.", |it| {
        let what = format!("{} {}", cell(&it["action"]), cell(&it["changed"]));
        [
            cell(&it["version"]),
            time(&it["createdAt"]),
            cell(&it["author"]),
            what,
            cell(&it["reason"]),
        ]
    })
}

fn changes(reply: &Value) -> String {
    let each = items(&reply["changes"]).iter().map(|change| {
        let [before, after] = ["before", "after"].map(|side| spelt_out(&cell(&change[side])));
        let lines = diff(&before, &after);
        format!(
            "{}\n{}",
            paint(BOLD, &cell(&change["field"])),
            indent(&lines, 2)
        )
    });
    Some(each.collect::<String>())
        .filter(|it| !it.is_empty())
        .unwrap_or_else(|| "No differences.\n".to_owned())
}

fn notes(reply: &Value) -> String {
    let lines = items(&reply["notes"]).iter().map(|note| {
        let user = note["userId"]
            .as_str()
            .map_or("no user".to_owned(), |id| format!("user {id}"));
        let heading = format!("{}  {user}  {} UTC", note["id"], time(&note["createdAt"]));
        format!(
            "{}\n  {}\n",
            paint(BOLD, &heading),
            safe(&cell(&note["text"]))
        )
    });
    Some(lines.collect::<String>())
        .filter(|it| !it.is_empty())
        .unwrap_or_else(|| "No notes.\n".to_owned())
}
