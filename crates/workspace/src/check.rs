//! Every problem of a workspace in one pass, also those that would not stop a definition loading.

use toolmill_script::Part;

use crate::document::child;
use crate::problem::did_you_mean;
use crate::reader::Reader;
use crate::template::Use;
use crate::workspace::{Draft, Shelf};
use crate::{Agent, LoadError, Problem, Settings, Target, Tool, Workspace, grants_tool, server_of};

pub struct CheckReport {
    /// By file and line.
    pub problems: Vec<Problem>,
    pub tools: usize,
    pub agents: usize,
    pub skills: usize,
}

/// A problem with an agent that only the layers above can see.
pub struct Finding {
    /// The key of the front matter that it is about.
    pub key: &'static str,
    pub message: String,
    pub help: String,
    pub is_error: bool,
}

impl Workspace {
    /// `other_tools` are those that no file defines, and `examine` adds what it finds in an agent.
    pub fn check(
        &self,
        other_tools: &[String],
        examine: impl Fn(&Agent) -> Vec<Finding>,
    ) -> CheckReport {
        let mut problems = self.variables().problems.clone();
        self.check_settings(&mut problems);
        let tools = self.check_shelf(
            &self.tools,
            &mut problems,
            Self::draft_tool,
            |tool, reader| {
                self.check_tool(tool, reader);
            },
        );
        let agents = self.check_shelf(
            &self.agents,
            &mut problems,
            Self::draft_agent,
            |agent, reader| {
                self.check_model(agent, reader);
                self.check_equipment(agent, reader, other_tools);
                for Finding {
                    key,
                    message,
                    help,
                    is_error,
                } in examine(agent)
                {
                    if is_error {
                        reader.error(&child("", key), message, help);
                    } else {
                        reader.warn(&child("", key), message, help);
                    }
                }
            },
        );
        let skills = self.check_shelf(&self.skills, &mut problems, Self::draft_skill, |_, _| {});
        problems.sort();
        problems.dedup();
        CheckReport {
            problems,
            tools,
            agents,
            skills,
        }
    }

    fn check_settings(&self, problems: &mut Vec<Problem>) {
        let settings = self.settings();
        problems.extend(settings.reader.problems().cloned());
        problems.extend(self.unresolved(&settings.reader, &settings.uses));
        let others =
            (settings.environments.keys()).filter(|name| Some(*name) != self.environment.as_ref());
        for other in others.filter_map(|name| Settings::load(self.root(), Some(name)).ok()) {
            problems.extend(other.reader.problems().cloned());
        }
    }

    fn check_shelf<T>(
        &self,
        shelf: &Shelf<T>,
        problems: &mut Vec<Problem>,
        draft: impl Fn(&Self, &str, &str) -> Result<Draft<T>, Problem>,
        examine: impl Fn(&T, &mut Reader),
    ) -> usize {
        let listing = shelf.listing(self.root());
        problems.extend(listing.problems.iter().cloned());
        for (name, paths) in listing.index() {
            problems.extend(shelf.clash(name, paths));
            for path in paths {
                match draft(self, name, path) {
                    Ok((definition, mut reader, uses)) => {
                        examine(&definition, &mut reader);
                        problems.extend(self.unresolved(&reader, &uses));
                        problems.extend(reader.problems().cloned());
                    }
                    Err(problem) => problems.push(problem),
                }
            }
        }
        listing.index().len()
    }

    /// A variable may well be unset where the check runs, so that is only a warning.
    fn unresolved(&self, reader: &Reader, uses: &[Use]) -> Vec<Problem> {
        let settings = self.settings();
        let vars = || {
            settings
                .vars()
                .keys()
                .chain(settings.environments.values().flatten())
                .map(String::as_str)
        };
        let problem = |Use { reference, span }: &Use| {
            let name = reference.name.as_deref().filter(|_| !reference.optional)?;
            match reference.root.as_str() {
                "vars" if settings.usable().is_ok() && !vars().any(|known| known == name) => {
                    let help = did_you_mean(name, vars())
                        .unwrap_or_else(|| "Add it under `vars` in tm.yaml.".to_owned());
                    Some(reader.problem(
                        span.clone(),
                        format!("`vars.{name}` is not defined"),
                        help,
                    ))
                }
                "env" | "secrets" => self.unset(reader, span.clone(), name),
                _ => None,
            }
        };
        uses.iter().filter_map(problem).collect()
    }

    fn unset(&self, reader: &Reader, span: std::ops::Range<usize>, name: &str) -> Option<Problem> {
        let variables = self.variables();
        let problem = || {
            reader.problem(
                span,
                format!("the variable {name} is not set"),
                variables.advice(name),
            )
        };
        variables.get(name).is_none().then(|| problem().warning())
    }

    fn check_tool(&self, tool: &Tool, reader: &mut Reader) {
        // With no arguments, only a default can be objected to by name.
        let of_defaults = tool.parameters.examine(serde_json::Map::new()).err();
        for (objection, pointer) in of_defaults.unwrap_or_default() {
            if let Some(name) = pointer.split('/').nth(1) {
                reader.error(
                    &format!("/parameters/properties/{name}/default"),
                    "this `default` does not fit its own schema",
                    format!("{objection} Mend the default or the schema."),
                );
            }
        }
        if let Some(fixture) = tool
            .args_fixture
            .clone()
            .filter(|_| !reader.has_errors("/parameters"))
        {
            for (objection, pointer) in tool.parameters.examine(fixture).err().unwrap_or_default() {
                let help = format!("{objection} Mend the fixture or `parameters`.");
                reader.error(
                    &format!("/args_fixture{pointer}"),
                    "`args_fixture` does not fit `parameters`",
                    help,
                );
            }
        }
        for (index, name) in tool.secrets.iter().enumerate() {
            let at = format!("/secrets/{index}");
            if let Some(problem) = self
                .unset(reader, reader.value_span(&at), name)
                .filter(|_| !reader.has_errors(&at))
            {
                reader.report(&at, problem);
            }
        }
        if let Some(request) = tool
            .request
            .as_ref()
            .filter(|request| request.service.is_none())
            && let Target::Url(url) = &request.target
            && tool.allow_hosts.is_empty()
            && argument_supplies_host(url.parts())
        {
            let help = "List the hosts that it may choose under `allow_hosts`.";
            reader.error("/request/url", "an argument supplies this URL's host", help);
        }
    }

    fn check_model(&self, agent: &Agent, reader: &mut Reader) {
        let settings = self.settings();
        if settings.usable().is_err() {
            return;
        }
        if let Some(preset) = &agent.model.preset
            && let Err(LoadError::NotFound(_)) = settings.preset(preset)
        {
            let help = did_you_mean(preset, settings.preset_names())
                .unwrap_or_else(|| "Add it under `presets` in tm.yaml.".to_owned());
            reader.error("/preset", format!("there is no preset `{preset}`"), help);
        }
        if let Some(provider) = &agent.model.provider
            && let Some((key, message, help)) =
                settings.model_objection(provider, agent.model.model.as_deref())
        {
            let at = child("", key);
            reader.error(
                if reader.mentions(&at) {
                    &at
                } else {
                    "/provider"
                },
                message,
                help,
            );
        }
    }

    fn check_equipment(&self, agent: &Agent, reader: &mut Reader, other_tools: &[String]) {
        let tools = || {
            self.tool_names()
                .chain(other_tools.iter().map(String::as_str))
        };
        let servers = self.settings().mcp_server_names();
        for (index, pattern) in agent.tools.iter().enumerate() {
            let at = format!("/tools/{index}");
            let of_server = server_of(pattern, &servers).is_some();
            if of_server || tools().any(|name| grants_tool(pattern, name, &servers)) {
                continue;
            }
            let help = did_you_mean(pattern, tools())
                .unwrap_or_else(|| "Add the tool under tools/, or remove it here.".to_owned());
            if pattern.contains(['*', '?']) {
                reader.warn(&at, format!("`{pattern}` matches no tool"), help);
            } else {
                reader.error(&at, format!("there is no tool `{pattern}`"), help);
            }
        }
        for (index, id) in agent.skills.iter().enumerate() {
            if !self.skill_ids().any(|known| known == id) {
                let help = did_you_mean(id, self.skill_ids())
                    .unwrap_or_else(|| format!("Write skills/{id}/SKILL.md."));
                reader.error(
                    &format!("/skills/{index}"),
                    format!("there is no skill `{id}`"),
                    help,
                );
            }
        }
    }
}

/// Whether an argument comes before the URL's host has certainly ended. Past another placeholder
/// that cannot be told, and the run decides.
fn argument_supplies_host(parts: &[Part]) -> bool {
    let (before, rest) = match parts {
        [Part::Text(text), rest @ ..] => (text.as_str(), rest),
        all => ("", all),
    };
    let in_host = before
        .split_once("://")
        .is_none_or(|(_, after)| !after.contains(['/', '?', '#']));
    let from_args = |part: &Part| matches!(part, Part::Expression(expression) if expression.references().iter().any(|read| read.root == "args"));
    in_host && rest.first().is_some_and(from_args)
}
