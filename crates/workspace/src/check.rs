//! Every problem of a workspace in one pass, also those that would not stop a definition loading.

use std::path::PathBuf;

use serde_json::Map;

use crate::json::child;
use crate::problem::suggest;
use crate::reader::Reader;
use crate::section::Section;
use crate::template::{PlaceholderUse, placeholder_in_host};
use crate::workspace::{Definition, Definitions};
use crate::{
    Agent, Problem, Settings, Target, Task, TaskWork, Tool, Workspace, grants_tool, matches_tool,
    server_of,
};

/// What `tm check` found, and how many definitions it read.
pub struct CheckReport {
    /// The problems, in order of file and line.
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
    /// Finds every problem of the workspace. `other_tools` are the tools that no file defines, and
    /// `examine` adds what it finds in an agent.
    pub fn check(
        &self,
        other_tools: &[String],
        examine: impl Fn(&Agent) -> Vec<Finding>,
    ) -> CheckReport {
        let mut problems = self.variables().problems.clone();
        self.check_settings(&mut problems);
        let tools = self.check_definitions(&self.tools, &[], &mut problems, |tool, reader| {
            self.check_tool(tool, reader);
        });
        let agents = self.check_definitions(&self.agents, &[], &mut problems, |agent, reader| {
            self.check_model(agent, reader);
            self.check_tools_and_skills(agent, reader, other_tools);
            for finding in examine(agent) {
                if finding.is_error {
                    reader.error(&child("", finding.key), finding.message, finding.help);
                } else {
                    reader.warn(&child("", finding.key), finding.message, finding.help);
                }
            }
        });
        let skills = self.check_definitions(&self.skills, &[], &mut problems, |_, _| {});
        self.check_definitions(&self.tasks, &[], &mut problems, |task, reader| {
            self.check_task(task, reader, other_tools);
        });
        self.check_approvals(&mut problems, other_tools);
        self.check_fakes(&mut problems);
        problems.sort();
        problems.dedup();
        CheckReport {
            problems,
            tools,
            agents,
            skills,
        }
    }

    /// Whether a tool may match `pattern`. Only a running server can say which tools it has.
    pub(crate) fn may_have_tool(&self, pattern: &str, other_tools: &[String]) -> bool {
        let servers = self.settings().mcp_server_names();
        let mut known = self
            .tool_names()
            .chain(other_tools.iter().map(String::as_str));
        server_of(pattern, &servers).is_some()
            || (pattern.starts_with('*') && !servers.is_empty())
            || known.any(|name| matches_tool(pattern, name))
    }

    fn check_task(&self, task: &Task, reader: &mut Reader, other_tools: &[String]) {
        match &task.work {
            Some(TaskWork::Tool { name, .. }) if !self.may_have_tool(name, other_tools) => {
                let help = "Add the tool under tools/.";
                reader.unknown("/tool", ("tool", name), self.tool_names(), help);
            }
            Some(TaskWork::Agent { key, .. }) if !self.agent_keys().any(|known| known == key) => {
                let help = "Add it under agents/, unless it is a stored agent.";
                let help = suggest(key, self.agent_keys(), help);
                reader.warn("/agent", format!("no file defines the agent `{key}`"), help);
            }
            _ => {}
        }
    }

    /// A mistyped name would leave a tool without its approval, or a team without its notice.
    fn check_approvals(&self, problems: &mut Vec<Problem>, other_tools: &[String]) {
        let settings = self.settings();
        let reader = &settings.reader;
        for tool in settings
            .approvals
            .0
            .keys()
            .filter_map(|name| self.tools.get(self, name).ok())
        {
            problems.extend(settings.approvals.check_against(&tool, reader).err());
        }
        let guarded = settings.approvals.0.keys();
        let guarded = guarded.map(|name| (name, reader.key_span(&child("/approvals", name))));
        let notifying = settings.notify.iter();
        let notifying = notifying.map(|it| (&it.tool, reader.value_span("/notify/tool")));
        for (name, span) in guarded.chain(notifying) {
            if !self.may_have_tool(name, other_tools) {
                let help = suggest(name, self.tool_names(), "Correct the name, or remove it.");
                let message = format!("`{name}` matches no tool");
                let problem = Problem::at(&reader.source, span, message, help);
                let is_glob = name.contains(['*', '?']);
                problems.push(if is_glob { problem.warning() } else { problem });
            }
        }
    }

    /// Checks the files under fakes/, but for those that hold the state of a fake.
    fn check_fakes(&self, problems: &mut Vec<Problem>) {
        let listing = self.fakes.listing(self.root());
        let states = listing
            .definitions()
            .filter_map(|(_, path)| self.state_file_of(path));
        self.check_definitions(&self.fakes, &Vec::from_iter(states), problems, |_, _| {});
    }

    fn check_settings(&self, problems: &mut Vec<Problem>) {
        let settings = self.settings();
        problems.extend(settings.reader.problems().cloned());
        problems.extend(self.unresolved(&settings.reader));
        let names = settings.environments.keys();
        let others = names.filter(|name| Some(*name) != self.environment.as_ref());
        for other in others.filter_map(|name| Settings::load(self.root(), Some(name)).ok()) {
            problems.extend(other.reader.problems().cloned());
        }
    }

    fn check_definitions<T: Definition>(
        &self,
        definitions: &Definitions<T>,
        skipped: &[PathBuf],
        problems: &mut Vec<Problem>,
        examine: impl Fn(&T, &mut Reader),
    ) -> usize {
        let listing = definitions.listing(self.root());
        problems.extend(listing.problems.iter().cloned());
        for (name, paths) in listing.index() {
            problems.extend(definitions.clash(name, paths));
            for path in paths
                .iter()
                .filter(|it| !skipped.iter().any(|other| other == *it))
            {
                match T::load(self, name, path) {
                    Ok((definition, mut reader)) => {
                        examine(&definition, &mut reader);
                        problems.extend(self.unresolved(&reader));
                        problems.extend(reader.problems().cloned());
                    }
                    Err(problem) => problems.push(problem),
                }
            }
        }
        listing.index().len()
    }

    /// The problems with variables that a file reads and that are not defined. An environment
    /// variable may well be unset where the check runs, so that is only a warning.
    fn unresolved(&self, reader: &Reader) -> Vec<Problem> {
        let settings = self.settings();
        let of_environments = || settings.environments.values().flatten();
        let vars = || settings.vars.keys().chain(of_environments());
        let problem = |PlaceholderUse { reference, span }: &PlaceholderUse| {
            let name = reference.name.as_deref().filter(|_| !reference.optional)?;
            match reference.root.as_str() {
                "vars" if settings.usable().is_ok() && !vars().any(|known| known == name) => {
                    let known = vars().map(String::as_str);
                    let help = suggest(name, known, "Add it under `vars` in tm.yaml.");
                    let message = format!("`vars.{name}` is not defined");
                    Some(Problem::at(&reader.source, span.clone(), message, help))
                }
                "env" | "secrets" => self.unset(reader, span.clone(), name),
                _ => None,
            }
        };
        reader.uses.iter().filter_map(problem).collect()
    }

    fn unset(&self, reader: &Reader, span: std::ops::Range<usize>, name: &str) -> Option<Problem> {
        let variables = self.variables();
        variables.get(name).is_none().then(|| {
            let message = format!("the variable {name} is not set");
            let problem = Problem::at(&reader.source, span, message, variables.advice(name));
            problem.warning()
        })
    }

    fn check_tool(&self, tool: &Tool, reader: &mut Reader) {
        // With no arguments, only a default can be objected to by name.
        let of_defaults = tool.parameters.examine(Map::new(), |_| false).err();
        for (objection, pointer) in of_defaults.unwrap_or_default() {
            if let Some(name) = pointer.split('/').nth(1) {
                reader.error(
                    &format!("/parameters/properties/{name}/default"),
                    "this `default` does not fit its own schema",
                    format!("{objection} Mend the default or the schema."),
                );
            }
        }
        if let Some(fixture) = tool.args_fixture.clone()
            && !reader.has_errors("/parameters")
        {
            let objections = tool.parameters.examine(fixture, |_| false).err();
            for (objection, pointer) in objections.unwrap_or_default() {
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
            if !reader.has_errors(&at)
                && let Some(problem) = self.unset(reader, reader.value_span(&at), name)
            {
                reader.report(&at, problem);
            }
        }
        if let Some(request) = &tool.request
            && request.service.is_none()
            && let Target::Url(url) = &request.target
            && tool.allow_hosts.is_empty()
            && placeholder_in_host(url, "args").is_some()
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
        if let Some(preset) = &agent.model.preset {
            settings.check_named(reader, "/preset", Section::Presets, preset);
        }
        if let Some(provider) = &agent.model.provider
            && let Some((key, message, help)) =
                settings.model_objection(provider, agent.model.model.as_deref())
        {
            let at = child("", key);
            let is_written = reader.mentions(&at);
            reader.error(if is_written { &at } else { "/provider" }, message, help);
        }
    }

    fn check_tools_and_skills(&self, agent: &Agent, reader: &mut Reader, other_tools: &[String]) {
        let others = || other_tools.iter().map(String::as_str);
        let tools = || self.tool_names().chain(others());
        let servers = self.settings().mcp_server_names();
        for (index, pattern) in agent.tools.iter().enumerate() {
            let at = format!("/tools/{index}");
            let of_server = server_of(pattern, &servers).is_some();
            if of_server || tools().any(|name| grants_tool(pattern, name, &servers)) {
                continue;
            }
            let help = "Add the tool under tools/, or remove it here.";
            if pattern.contains(['*', '?']) {
                let help = suggest(pattern, tools(), help);
                reader.warn(&at, format!("`{pattern}` matches no tool"), help);
            } else {
                reader.unknown(&at, ("tool", pattern), tools(), help);
            }
        }
        for (index, id) in agent.skills.iter().enumerate() {
            if !self.skill_ids().any(|known| known == id) {
                let at = format!("/skills/{index}");
                let help = format!("Write skills/{id}/SKILL.md.");
                reader.unknown(&at, ("skill", id), self.skill_ids(), &help);
            }
        }
    }
}
