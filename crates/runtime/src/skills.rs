//! The tools with which an agent reads its skills. Recordings match on their definitions.

use std::sync::Arc;

use serde_json::{Value, json};
use toolmill_api::{Error, Result};
use toolmill_text::plain_text;
use toolmill_tool::search_documents;
use toolmill_workspace::Parameters;

use crate::context::{HookContext, RunContext, SEARCH_SKILL, Tool};
use crate::tools::{NativeOrigin, NativeTool, logic};

/// The size of a skill's documents past which it is worth searching: about 8,000 tokens.
const LARGE: u64 = 32 << 10;

pub(crate) fn skill_tools(
    run: &RunContext,
    ids: &[String],
) -> Result<Vec<(String, Arc<dyn Tool>)>> {
    let mut tools: Vec<(String, Arc<dyn Tool>)> = Vec::new();
    let parameters = |schema| Parameters::new(schema).map_err(Error::Failed);
    if !ids.is_empty() {
        let schema = json!({
            "properties": {
                "name": {"type": "string", "enum": ids},
                "file": {"type": "string", "description": "A file that the skill's instructions name."},
            },
            "required": ["name"],
        });
        let tool = NativeTool {
            description: "Read a skill's instructions, or one of its files.".to_owned(),
            parameters: parameters(schema)?.into(),
            read_only: true,
            origin: NativeOrigin::Files,
            run: logic(load),
        };
        tools.push(("load_skill".to_owned(), Arc::new(tool)));
    }
    // Offering it would outdate a recording that was made without it.
    let is_wanted = !run.is_replay() || run.recorded_tool(SEARCH_SKILL).is_some();
    let large = Vec::from_iter(ids.iter().filter(|id| is_wanted && is_large(run, id)));
    if !large.is_empty() {
        let schema = json!({
            "properties": {
                "name": {"type": "string", "enum": large},
                "query": {"type": "string", "description": "The words to look for."},
            },
            "required": ["name", "query"],
        });
        let tool = NativeTool {
            description: "Find the passages of a large skill that are about something, without reading all its files.".to_owned(),
            parameters: parameters(schema)?.into(),
            read_only: true,
            origin: NativeOrigin::BuiltIn { open_world: false },
            run: Box::new(|args, hook| Box::pin(search(hook, args))),
        };
        tools.push((SEARCH_SKILL.to_owned(), Arc::new(tool)));
    }
    Ok(tools)
}

fn is_large(run: &RunContext, id: &str) -> bool {
    run.cx.workspace.skill(id).is_ok_and(|skill| {
        let (folder, documents) = skill.documents();
        let sizes = documents
            .iter()
            .flat_map(|path| folder.join(path).metadata());
        sizes.map(|file| file.len()).sum::<u64>() > LARGE
    })
}

fn load(run: &RunContext, args: &Value) -> Result<Value> {
    let skill = run.cx.workspace.skill(&plain_text(&args["name"]))?;
    let file = args["file"].as_str();
    if let Some(file) = file.filter(|file| !matches!(*file, "" | "SKILL.md")) {
        return Ok(skill.read_file(file).map_err(Error::Refused)?.into());
    }
    let mut text = skill.body.clone();
    let files = skill.files().join(", ");
    if !files.is_empty() {
        text += &format!("\n\nFiles that load_skill can also read: {files}");
    }
    Ok(text.into())
}

async fn search(hook: HookContext, args: Value) -> Result<Value, String> {
    let (run, id) = (&hook.run, plain_text(&args["name"]));
    let skill = run
        .cx
        .workspace
        .skill(&id)
        .map_err(|error| error.to_string())?;
    let (folder, documents) = skill.documents();
    let wanted = (plain_text(&args["query"]).into_owned(), 5);
    let found = search_documents(
        run.context(),
        (&format!("the skill {id}"), folder),
        move || documents.clone(),
        wanted,
    )
    .await?;
    found
        .warning
        .into_iter()
        .for_each(|warning| run.notice(warning));
    Ok(json!(found.hits))
}
