//! Agent files: front matter, then the system prompt.

use std::ffi::OsStr;
use std::path::Path;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};
use toolmill_script::Template;
use toolmill_text::{excerpt, unix_line_ends};
use wildmatch::WildMatch;

use crate::front_matter::{BODY, parse_markdown};
use crate::hook::HookFile;
use crate::listing::NameOf;
use crate::program::ProgramFile;
use crate::reader::Reader;
use crate::service::Words;
use crate::template::PROMPT_ROOTS;
use crate::workspace::Definition;
use crate::{FileKind, Hook, OutputSchema, Problem, Program, Workspace, is_made_of};

/// An agent, as its file under agents/ defines it.
#[derive(Clone, Debug)]
pub struct Agent {
    pub key: String,
    /// The path of its file, from the workspace's root.
    pub file: String,
    pub name: String,
    pub description: Option<String>,
    pub role: Option<String>,
    pub model: ModelChoice,
    /// The tools that it may call, as names or globs.
    pub tools: Vec<String>,
    /// Whether its model is offered a search for those tools, and not their definitions.
    pub tool_search: bool,
    pub skills: Vec<String>,
    pub memory: bool,
    pub max_turns: Option<u32>,
    pub output_schema: Option<Arc<OutputSchema>>,
    pub handler: Option<Hook>,
    pub program: Option<Arc<Program>>,
    pub color: Option<String>,
    /// The system prompt. It is absent only in a file that has errors.
    pub prompt: Option<Template>,
}

impl Agent {
    /// The prompt as it is written, placeholders included.
    pub fn prompt_text(&self) -> &str {
        self.prompt.as_ref().map_or("", Template::source)
    }

    /// The agent with a prompt that did not come from its file. Such a prompt is not trusted to read
    /// more than the file's does, so it may have only the same placeholders.
    pub fn with_prompt(&self, text: &str) -> Result<Self, String> {
        let prompt = Template::parse(&unix_line_ends(text.trim()))
            .map_err(|error| format!("The prompt has a bad placeholder: {error}. Correct it."))?;
        let own = || self.prompt.iter().flat_map(Template::expressions);
        let is_new = |source: &&str| !own().any(|it| it.source() == *source);
        if let Some(added) = prompt.expressions().map(|it| it.source()).find(is_new) {
            return Err(format!(
                "The prompt adds the placeholder {{{{ {} }}}}, which only an edit to {} can. Leave it out.",
                excerpt(added, 100),
                self.file
            ));
        }
        Ok(Self {
            prompt: Some(prompt),
            ..self.clone()
        })
    }
}

/// The model that an agent uses: a preset, and the fields that override it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ModelChoice {
    pub preset: Option<String>,
    pub provider: Option<String>,
    pub model: Option<String>,
    pub reasoning_effort: Option<String>,
    pub account: Option<String>,
}

/// The front matter of a Toolmill agent. The file's stem is its key, and its text the system prompt.
#[derive(Default, Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub(crate) struct AgentFile {
    /// The name that lists show. Default: the agent's key.
    name: Option<String>,
    /// What the agent is for. Lists show it.
    description: Option<String>,
    /// A built-in role or expert from `tm roles`. Its instructions come before the agent's own prompt.
    role: Option<String>,
    /// An entry of `presets` in tm.yaml. Default: `default`, unless `provider` is set.
    preset: Option<String>,
    /// The provider to use with `model`, in place of a preset.
    provider: Option<String>,
    /// The model's name. Without `provider`, it replaces the preset's model.
    model: Option<String>,
    /// How much the model reasons, such as low, medium or high.
    reasoning_effort: Option<String>,
    /// One of the provider's `accounts`.
    account: Option<String>,
    /// The tools that the agent may call, by name or glob. Default: none.
    tools: Option<Words>,
    /// Lets the model search for its tools, instead of sending it every tool's definition.
    #[serde(default)]
    tool_search: bool,
    /// The agent's skills, as the names of folders under skills/.
    skills: Option<Words>,
    /// Whether the agent keeps notes from one run to the next.
    #[serde(default)]
    memory: bool,
    /// The most model calls in one run. Default: `limits.max_turns`.
    #[schemars(range(min = 1))]
    max_turns: Option<u32>,
    /// A JSON Schema that the answer must fit.
    output_schema: Option<Map<String, Value>>,
    /// The agent handler: JavaScript that gets `input` and `ctx`, and returns the answer in place of a model.
    handler: Option<HookFile>,
    /// A program of your own, in any language, that answers in place of a model.
    program: Option<ProgramFile>,
    /// The agent's colour, as `"#rrggbb"`.
    color: Option<String>,
}

impl AgentFile {
    /// Reports what a program would never be given.
    fn refuse_beside_program(&self, reader: &mut Reader, prompt: &str) {
        let keys = [
            ("role", self.role.is_some()),
            ("provider", self.provider.is_some()),
            ("model", self.model.is_some()),
            ("reasoning_effort", self.reasoning_effort.is_some()),
            ("account", self.account.is_some()),
            ("tools", self.tools.is_some()),
            ("tool_search", self.tool_search),
            ("skills", self.skills.is_some()),
            ("memory", self.memory),
            ("handler", self.handler.is_some()),
        ];
        let help = "Remove it, since a program has its own prompt and tools. `program.provider` says where its model calls go, and `preset` replaces their model.";
        reader.refuse("", &keys, "does not apply to a program", help);
        if !prompt.trim().is_empty() {
            let help = "A program has its own prompt. Move a note to `description`.";
            reader.warn(BODY, "the program is not given this text", help);
        }
    }
}

/// The key of the agent that `path` would define, if it names an agent file.
pub fn agent_file_stem(path: &Path) -> Option<&OsStr> {
    let is_markdown = path.extension()?.eq_ignore_ascii_case("md");
    path.file_stem()
        .filter(|stem| is_markdown && *stem != "README")
}

pub fn is_agent_key(key: &str) -> bool {
    (1..=64).contains(&key.len()) && is_made_of(key, "_-") && !key.contains(char::is_uppercase)
}

/// Whether the name or glob `pattern` covers the tool `name`. The workbench's own tools are
/// powerful, so `*` does not reach them: a pattern must spell out `tm__`.
pub fn matches_tool(pattern: &str, name: &str) -> bool {
    if !pattern.contains(['*', '?']) {
        return pattern == name;
    }
    pattern.starts_with("tm__") == name.starts_with("tm__") && WildMatch::new(pattern).matches(name)
}

impl Definition for Agent {
    const KIND: &str = "Agent";
    const FOLDER: &str = "agents";
    const NAME_OF: NameOf = agent_file_stem;
    const ADVICE: &str = "Each Markdown file under agents/ is one.";

    fn load(workspace: &Workspace, key: &str, path: &str) -> Result<(Self, Reader), Problem> {
        let source = workspace.source(path)?;
        let (document, body) = parse_markdown(&source)?;
        let (mut reader, file): (_, AgentFile) =
            Reader::read(source, document, FileKind::Agent.schema());
        if !is_agent_key(key) {
            let help = "Rename the file: up to 64 lower-case letters, digits, `_` and `-`.";
            let message = format!("`{key}` cannot be an agent's key");
            reader.report("", Problem::in_file(&reader.source.path, message, help));
        }
        if file.preset.is_some() && file.provider.is_some() {
            let help = "Keep `preset`, or `provider` with `model`.";
            let message = "the agent names both a preset and a provider";
            reader.key_error("/provider", message, help);
        }
        if file.program.is_some() {
            file.refuse_beside_program(&mut reader, &body);
        }
        let program = file.program.map(|it| it.check(&mut reader, workspace));
        reader.roots = PROMPT_ROOTS;
        let agent = Self {
            key: key.to_owned(),
            file: reader.source.path.clone(),
            name: file.name.unwrap_or_else(|| key.to_owned()),
            description: file.description,
            role: file.role,
            model: ModelChoice {
                preset: file.preset,
                provider: file.provider,
                model: file.model,
                reasoning_effort: file.reasoning_effort,
                account: file.account,
            },
            tools: Words::list(file.tools),
            skills: Words::list(file.skills),
            tool_search: file.tool_search,
            memory: file.memory,
            max_turns: file.max_turns,
            output_schema: file
                .output_schema
                .and_then(|schema| OutputSchema::read(&mut reader, "/output_schema", schema))
                .map(Arc::new),
            handler: workspace.hook(&mut reader, "/handler", file.handler, &["input"]),
            program: program.map(Arc::new),
            color: file.color,
            prompt: reader.template(BODY, &body),
        };
        Ok((agent, reader))
    }
}
