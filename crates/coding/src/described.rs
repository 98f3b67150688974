//! A program that tm.yaml describes with `kind: cli`.

use serde_json::json;
use toolmill_script::{Part, Template};
use toolmill_workspace::Provider;

use crate::draft::Draft;
use crate::{Capabilities, inert};

const EFFORTS: &[&str] = &["minimal", "low", "medium", "high", "xhigh", "max"];

pub(crate) fn capabilities(provider: &Provider) -> Capabilities {
    let cli = provider.cli.as_ref();
    let takes = cli.map(|it| &it.takes);
    let has_effort = takes.is_some_and(|it| it.effort.is_some());
    Capabilities {
        persona: takes.is_some_and(|it| it.persona.is_some() || it.persona_file.is_some()),
        model: takes.is_some_and(|it| it.model.is_some()),
        efforts: if has_effort { EFFORTS } else { &[] },
        tools: takes.is_some_and(|it| it.mcp_config.is_some()),
        account: cli.is_some_and(|it| it.account_variable.is_some()),
    }
}

pub(crate) fn compose(draft: &mut Draft<'_>) -> Result<(), String> {
    let brief = draft.brief;
    let Some(cli) = &brief.provider.cli else {
        return Ok(());
    };
    let takes = &cli.takes;
    if let Some(variable) = &cli.account_variable {
        draft.set(variable, draft.account_folder()?);
    }
    draft.users_args()?;
    pass(draft, &takes.model, brief.model);
    pass(draft, &takes.effort, brief.effort);
    let persona = Some(brief.persona).filter(|it| !it.is_empty());
    let as_argument = persona.map(|text| inert::labelled("Persona", text));
    pass(draft, &takes.persona, as_argument.as_deref());
    pass_file(draft, &takes.persona_file, "persona.md", persona)?;
    let servers = format!(
        "{:#}\n",
        json!({"mcpServers": {"tm": draft.server_entry()}})
    );
    pass_file(draft, &takes.mcp_config, "mcp.json", Some(&servers))?;
    draft.launch.expects_tools = takes.mcp_config.is_some();

    let prompt = draft.prompt();
    pass(draft, &takes.prompt, prompt.as_deref());
    pass_file(draft, &takes.prompt_file, "prompt.md", prompt.as_deref())?;
    if takes.prompt.is_none() && takes.prompt_file.is_none() && prompt.is_some() {
        if !brief.is_headless {
            return Err(format!(
                "The provider '{}' cannot open with a prompt. Leave the prompt out, or add `takes.prompt` to its entry in tm.yaml.",
                brief.provider.name
            ));
        }
        draft.launch.stdin = prompt;
    }
    Ok(())
}

fn pass(draft: &mut Draft<'_>, arguments: &Option<Vec<Template>>, value: Option<&str>) {
    let Some(value) = value else { return };
    for argument in arguments.iter().flatten() {
        let parts = argument.parts().iter().map(|part| match part {
            Part::Text(text) => text.as_str(),
            Part::Expression(_) => value,
        });
        draft.launch.args.push(parts.collect());
    }
}

fn pass_file(
    draft: &mut Draft<'_>,
    arguments: &Option<Vec<Template>>,
    name: &str,
    text: Option<&str>,
) -> Result<(), String> {
    if let (Some(_), Some(text)) = (arguments, text) {
        let path = draft.file(name, text)?;
        pass(draft, arguments, Some(&path));
    }
    Ok(())
}
