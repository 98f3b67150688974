//! `tm agents`.

use serde_json::json;
use toolmill_api::agent_changes::{
    AgentHistory, CompareAgentVersions, DeleteAgent, DeleteNotes, DeletedAgent, DeletedNotes,
    ListNotes, NoteList, RollBackAgent, VersionDiff, VersionList,
};
use toolmill_api::agents::{
    AgentChange, AgentList, AgentPatch, AgentReply, AgentsSave, Dropped, GetAgent, ListAgents,
    SavedAgent,
};
use toolmill_api::{Operation, OrText, Result};
use toolmill_workbench::approvals::spelt_out;

use super::arguments::{Agents, Save};
use super::lists::{description, unpaged};
use super::output::{Output, warn, warn_all};
use super::style::{BOLD, cell, diff, indent, or_else, paint, safe, table, time, when};
use super::{CommandContext, agent_files, input};

pub async fn run(cmd: &CommandContext, command: Option<Agents>) -> Result<Output> {
    match command.unwrap_or(Agents::List { all: false }) {
        Agents::List { all } => {
            let operation = ListAgents {
                include_sandbox: all,
                paging: unpaged(None),
            };
            cmd.show(operation, list).await
        }
        Agents::Show { key: agent_key } => cmd.show(GetAgent { agent_key }, details).await,
        Agents::Save(flags) => save(cmd, *flags).await,
        Agents::Delete { key, reason } => {
            let agent_key = key;
            cmd.show(DeleteAgent { agent_key, reason }, deleted).await
        }
        Agents::History { key: agent_key } => cmd.show(AgentHistory { agent_key }, history).await,
        Agents::Diff { key, from, to } => {
            let operation = CompareAgentVersions {
                agent_key: key,
                from,
                to,
            };
            cmd.show(operation, differences).await
        }
        Agents::Rollback {
            key,
            version,
            reason,
        } => {
            let operation = RollBackAgent {
                agent_key: key,
                version,
                reason,
            };
            cmd.show(operation, |restored| changed(&restored.change, false))
                .await
        }
        Agents::Notes { key, user } => {
            let operation = ListNotes {
                agent_key: key,
                user_id: user,
            };
            cmd.show(operation, notes).await
        }
        Agents::Forget {
            key,
            note,
            all,
            user,
        } => {
            let operation = DeleteNotes {
                agent_key: key,
                user_id: user,
                note_id: note,
                all,
            };
            let render = |notes: DeletedNotes| format!("Notes deleted: {}.\n", notes.deleted);
            cmd.show(operation, render).await
        }
        Agents::Export { key, output, force } => {
            agent_files::export(cmd, &key, output, force).await
        }
        Agents::Import { paths } => agent_files::import(cmd, &paths).await,
    }
}

async fn save(cmd: &CommandContext, flags: Save) -> Result<Output> {
    // `--args` stays JSON, so that the operation's own check explains its mistakes.
    let args = flags
        .args
        .as_deref()
        .map(|given| input::json_object("--args", given))
        .transpose()?;
    let mut args = args.unwrap_or_default();
    let prompt = match &flags.prompt_file {
        Some(path) => Some(input::read_text(path)?.trim().to_owned()),
        None => flags.prompt,
    };
    let given = AgentsSave {
        agent_id: flags.key,
        fields: AgentPatch {
            name: flags.name,
            description: flags.description,
            role: flags.role,
            custom_system_prompt: prompt,
            model_preset_key: flags.preset,
            provider: flags.provider,
            model: flags.model,
            reasoning_effort: flags.effort,
            tool_names: flags.tools.map(OrText::Text),
            skill_ids: flags.skills.map(OrText::Text),
            always_memorize: flags.memory.map(OrText::Value),
            ..AgentPatch::default()
        },
        expected_version: flags.expected_version,
        reason: flags.reason,
    };
    args.extend(given.arguments());
    let reply = cmd.call(AgentsSave::endpoint(), args).await?;
    if cmd.json {
        return Ok(Output::json(reply));
    }
    let saved: SavedAgent = reply.decode()?;
    Ok(Output::text(reply, changed(&saved.change, saved.created)))
}

/// Warns of the values that a change or a transfer left out.
pub fn warn_of_losses(losses: &[Dropped], verb: &str) {
    for lost in losses {
        let value = (!lost.value.is_null()).then(|| format!(" {}", lost.value));
        let what = lost.field.clone() + &value.unwrap_or_default();
        warn(&format!("{what} was {verb}. {}", lost.reason));
    }
}

fn changed(change: &AgentChange, is_new: bool) -> String {
    warn_of_losses(&change.dropped_overrides, "dropped");
    warn_all(&change.warnings);
    let key = &change.agent.agent_id;
    let version = cell(change.agent.version);
    if is_new {
        format!("Created {key}. Try it with `tm test-chat {key}`.\n")
    } else if change.changed.is_empty() {
        format!("Nothing changed: {key} is at version {version}.\n")
    } else {
        let fields = change.changed.join(", ");
        format!("{key} is now at version {version}. Changed: {fields}.\n")
    }
}

fn list(list: AgentList) -> String {
    table(&list.agents, "No agents.", |agent| {
        let source = cell(agent.source)
            + when(agent.is_sandbox, ", sandbox")
            + when(!agent.is_active, ", inactive")
            + when(agent.shadows == Some(true), ", shadows code")
            + when(agent.shadowed, ", shadowed")
            + when(agent.obstacle.is_some(), ", cannot run");
        [
            ("KEY", cell(&agent.key)),
            ("NAME", cell(&agent.name)),
            ("SOURCE", source),
            ("MODEL", cell(&agent.model)),
            ("TOOLS", cell(&agent.allowed_tools)),
            ("DESCRIPTION", description(&agent.description, &agent.error)),
        ]
    })
}

/// Each field that is set, under its name in the JSON, and then the prompt.
fn details(
    AgentReply {
        mut agent,
        obstacle,
    }: AgentReply,
) -> String {
    obstacle
        .iter()
        .for_each(|why| warn(&format!("The agent cannot run as it is. {why}")));
    let prompt = agent.definition.custom_system_prompt.take();
    // `agentId` says the same.
    agent.key.clear();
    let mut text = String::new();
    for (name, value) in json!(agent).as_object().into_iter().flatten() {
        let value = safe(&cell(value));
        if !value.is_empty() {
            text += &format!("{} {value}\n", paint(BOLD, &format!("{name:<17}")));
        }
    }
    text.extend(prompt.map(|prompt| format!("\n{}\n", safe(&prompt))));
    text
}

fn deleted(DeletedAgent { agent_key }: DeletedAgent) -> String {
    format!("Deleted {agent_key}. `tm agents rollback {agent_key}` brings it back.\n")
}

fn history(list: VersionList) -> String {
    table(&list.versions, "No versions.", |entry| {
        [
            ("VERSION", cell(entry.version)),
            ("WHEN (UTC)", time(entry.created_at)),
            ("WHO", cell(&entry.author)),
            ("WHAT", format!("{} {}", entry.action, cell(&entry.changed))),
            ("WHY", cell(&entry.reason)),
        ]
    })
}

fn differences(versions: VersionDiff) -> String {
    let fields = versions.changes.iter().map(|change| {
        let [before, after] = [&change.before, &change.after].map(|side| spelt_out(&cell(side)));
        let lines = indent(&diff(&before, &after), 2);
        format!("{}\n{lines}", paint(BOLD, &change.field))
    });
    or_else(fields.collect(), "No differences.\n")
}

fn notes(list: NoteList) -> String {
    let notes = list.notes.into_iter().map(|note| {
        let user = note.user_id.map(|id| format!("user {id}"));
        let user = user.as_deref().unwrap_or("no user");
        let heading = format!("{}  {user}  {} UTC", note.id, time(note.created_at));
        format!("{}\n  {}\n", paint(BOLD, &heading), safe(&note.text))
    });
    or_else(notes.collect(), "No notes.\n")
}
