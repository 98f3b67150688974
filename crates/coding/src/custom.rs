//! A program that tm.yaml describes with `kind: cli`.

use toolmill_script::{Part, Template};
use toolmill_workspace::Provider;

use crate::builder::LaunchBuilder;
use crate::{Capabilities, escape};

const EFFORTS: &[&str] = &["minimal", "low", "medium", "high", "xhigh", "max"];

pub(crate) fn capabilities(provider: &Provider) -> Capabilities {
    let cli = provider.cli.as_ref();
    let takes = cli.map(|cli| &cli.takes);
    let has_effort = takes.is_some_and(|takes| takes.effort.is_some());
    Capabilities {
        persona: takes.is_some_and(|takes| takes.persona.is_some() || takes.persona_file.is_some()),
        model: takes.is_some_and(|takes| takes.model.is_some()),
        efforts: if has_effort { EFFORTS } else { &[] },
        tools: takes.is_some_and(|takes| takes.mcp_config.is_some()),
        account: cli.is_some_and(|cli| cli.account_variable.is_some()),
    }
}

pub(crate) fn compose(builder: &mut LaunchBuilder<'_>) -> Result<(), String> {
    let request = builder.request;
    let Some(cli) = &request.provider.cli else {
        return Ok(());
    };
    let takes = &cli.takes;
    if let Some(variable) = &cli.account_variable {
        builder.set(variable, builder.account_folder()?);
    }
    builder.users_args()?;
    pass(builder, &takes.model, request.model);
    pass(builder, &takes.effort, request.effort);
    let persona = Some(request.persona).filter(|text| !text.is_empty());
    let as_argument = persona.map(|text| escape::labelled("Persona", text));
    pass(builder, &takes.persona, as_argument.as_deref());
    pass_file(builder, &takes.persona_file, "persona.md", persona)?;
    let servers = builder.mcp_config();
    pass_file(builder, &takes.mcp_config, "mcp.json", Some(&servers))?;

    let prompt = builder.prompt();
    pass(builder, &takes.prompt, prompt.as_deref());
    pass_file(builder, &takes.prompt_file, "prompt.md", prompt.as_deref())?;
    if takes.prompt.is_none() && takes.prompt_file.is_none() && prompt.is_some() {
        if !request.is_headless {
            return Err(format!(
                "The provider '{}' cannot open with a prompt. Leave the prompt out, or add `takes.prompt` to its entry in tm.yaml.",
                request.provider.name
            ));
        }
        builder.launch.stdin = prompt;
    }
    Ok(())
}

fn pass(builder: &mut LaunchBuilder<'_>, arguments: &Option<Vec<Template>>, value: Option<&str>) {
    let Some(value) = value else { return };
    for argument in arguments.iter().flatten() {
        let parts = argument.parts().iter().map(|part| match part {
            Part::Text(text) => text.as_str(),
            Part::Expression(_) => value,
        });
        builder.launch.args.push(parts.collect());
    }
}

fn pass_file(
    builder: &mut LaunchBuilder<'_>,
    arguments: &Option<Vec<Template>>,
    name: &str,
    text: Option<&str>,
) -> Result<(), String> {
    if let (Some(_), Some(text)) = (arguments, text) {
        let path = builder.file(name, text)?;
        pass(builder, arguments, Some(&path));
    }
    Ok(())
}
