//! The workbench's operations as tools, for MCP clients, agents and the command line alike.

use std::sync::LazyLock;

use futures_util::future::BoxFuture;
use serde::Deserialize;
use serde_json::{Map, Value, json};
use toolmill_trace::{Message, RunKind};
use toolmill_workspace::Parameters;

use crate::arguments::Arguments;
use crate::{Error, Finished, Mode, Operation, Reply, Result, RunOptions, Session, TestOptions};

/// What an agent's tool list puts before the name of a workbench tool.
pub(crate) const PREFIX: &str = "tm__";

/// A tool as a model is offered it.
#[derive(Clone, Debug, serde::Serialize, Deserialize)]
pub struct ToolOffer {
    pub name: String,
    pub description: String,
    pub parameters: Value,
    pub read_only: bool,
    pub destructive: bool,
    pub idempotent: bool,
    /// Whether it reaches beyond the workspace and its store.
    pub open_world: bool,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Effect {
    Read,
    /// It changes the store.
    Change,
    /// It runs the workspace's tools.
    Outside,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Entry {
    name: String,
    description: String,
    effect: Effect,
    #[serde(default)]
    paged: bool,
    #[serde(default)]
    required: Vec<String>,
    #[serde(default)]
    properties: Map<String, Value>,
}

impl From<Entry> for ToolOffer {
    fn from(entry: Entry) -> Self {
        let mut parameters = json!({"type": "object", "properties": entry.properties});
        if entry.paged {
            let properties = &mut parameters["properties"];
            properties["search"] = json!({"type": "string"});
            properties["limit"] = json!({"type": "integer", "minimum": 1});
            properties["offset"] = json!({"type": "integer", "minimum": 0});
        }
        if !entry.required.is_empty() {
            parameters["required"] = json!(entry.required);
        }
        Self {
            name: entry.name,
            description: entry.description,
            parameters,
            read_only: entry.effect == Effect::Read,
            destructive: entry.effect != Effect::Read,
            idempotent: entry.effect == Effect::Read,
            open_world: entry.effect == Effect::Outside,
        }
    }
}

pub fn workbench_tools() -> &'static [ToolOffer] {
    #[expect(clippy::expect_used, reason = "the file is part of the program")]
    static TOOLS: LazyLock<Vec<ToolOffer>> = LazyLock::new(|| {
        let entries: Vec<Entry> =
            serde_json::from_str(include_str!("catalogue.json")).expect("a valid catalogue");
        entries.into_iter().map(ToolOffer::from).collect()
    });
    &TOOLS
}

/// The workbench's tools as an agent's list names them.
pub(crate) fn prefixed_names() -> impl Iterator<Item = String> {
    (workbench_tools().iter()).map(|tool| format!("{PREFIX}{}", tool.name))
}

pub(crate) fn find(name: &str) -> Result<&'static ToolOffer> {
    let found = workbench_tools().iter().find(|tool| tool.name == name);
    found.ok_or_else(|| not_a_tool(name))
}

pub(crate) fn not_a_tool(name: &str) -> Error {
    Error::Refused(format!("The workbench has no tool '{name}'."))
}

/// `args` once they fit the parameters of the workbench tool `name`.
pub(crate) fn checked(name: &str, args: Map<String, Value>) -> Result<Arguments> {
    let parameters = Parameters::new(find(name)?.parameters.clone()).map_err(Error::Failed)?;
    prepared(name, &parameters, args).map(Arguments)
}

/// `args` with their defaults, or what is wrong with them. `name` is the operation's.
pub(crate) fn prepared(
    name: &str,
    parameters: &Parameters,
    args: Map<String, Value>,
) -> Result<Map<String, Value>> {
    let is_unknown = |given: &String| !parameters.names().any(|known| known == given);
    let are_misplaced = name == "test_tool" && args.keys().any(is_unknown);
    parameters.prepare(args).map_err(|mut objections| {
        let advice =
            r#"The arguments of the tool to run go under `args`, as in {"args": {"id": 1}}."#;
        objections.extend(are_misplaced.then(|| advice.to_owned()));
        Error::Refused(objections.join(" "))
    })
}

impl Session {
    /// Calls one of [`workbench_tools`].
    pub fn call<'a>(
        &'a self,
        name: &'a str,
        args: Map<String, Value>,
    ) -> BoxFuture<'a, Result<Reply>> {
        Box::pin(async move {
            let operation = Operation::deserialize(json!(name)).map_err(|_| not_a_tool(name))?;
            self.caller.allow(operation)?;
            let args = checked(name, self.fit_to_store(operation, args))?;
            let mut reply = self.dispatch(operation, name, args).await?;
            if operation == Operation::TestTool {
                toolmill_trace::take_media(&mut reply.body);
            }
            Ok(reply)
        })
    }

    /// A run redacts what it is given as it goes, and files and keys must arrive as they are.
    pub(crate) fn fit_to_store(
        &self,
        operation: Operation,
        args: Map<String, Value>,
    ) -> Map<String, Value> {
        match operation {
            Operation::RunAgentTest
            | Operation::TestTool
            | Operation::PublishRevision
            | Operation::SendSessionInput => args,
            _ => self.without_secrets(args),
        }
    }

    pub(crate) async fn dispatch(
        &self,
        operation: Operation,
        name: &str,
        args: Arguments,
    ) -> Result<Reply> {
        let fields = match operation {
            Operation::RunAgentTest => return self.call_run_agent_test(&args).await,
            Operation::TestTool => return self.call_test_tool(&args).await,
            Operation::RunTests => return self.call_run_tests(&args).await,
            Operation::InspectAgentDebug => self.inspect_for_model(args.required("debugId"))?,
            Operation::GetAgent => self.get_agent(args.required("agentKey"))?,
            Operation::AgentsSave => self.save_agent(&args)?,
            Operation::UpdateAgent => self.update_agent(args)?,
            Operation::UpdateAgentSystemPrompt => self.update_prompt(&args)?,
            Operation::DeleteAgent => self.delete_agent(&args)?,
            Operation::CreateSandboxAgent => self.create_sandbox_agent(args)?,
            Operation::CreateSandboxPreset => self.create_sandbox_preset(&args)?,
            Operation::CleanupSandbox => self.clean_sandbox(args.flag("all"))?,
            Operation::AgentsSpawn => self.spawn(args)?,
            Operation::ListSessions => self.list_sessions(&args)?,
            Operation::ReadSession => self.read_session(&args).await?,
            Operation::WaitSession => self.wait_session(&args).await?,
            Operation::SendSessionInput => self.send_session_input(&args)?,
            Operation::StopSession => self.stop_session(&args).await?,
            Operation::ListAgents => self.list_agents(&args)?,
            Operation::ListModels => self.list_models(&args)?,
            Operation::ListPresets => self.list_presets(&args)?,
            Operation::ListRoles => self.list_roles(&args),
            Operation::ListRuns => self.list_runs(&args)?,
            Operation::ListSkills => self.list_skills(&args),
            Operation::ListTools => self.list_tools(&args).await?,
            _ => return Err(not_a_tool(name)),
        };
        Ok(Reply::success(fields))
    }

    async fn call_run_agent_test(&self, args: &Arguments) -> Result<Reply> {
        let options = RunOptions {
            user: args.id("userId"),
            dry_run: args.flag("dryRun"),
            previous: args.word("previousId").map(str::to_uppercase),
        };
        let (key, input) = (args.required("agentKey"), args.required("input"));
        let history = match &options.previous {
            Some(id) => self.conversation(id, key, options.user.as_deref())?,
            None => Vec::new(),
        };
        let run = self.run_agent(key, input, history, options).await?;
        Ok(with_trace(run.reply(), &run.finished, args))
    }

    fn conversation(&self, debug_id: &str, key: &str, user: Option<&str>) -> Result<Vec<Message>> {
        let run = self.inspect(debug_id)?;
        if run.kind != RunKind::Agent || run.name != key || run.user_id.as_deref() != user {
            return Err(Error::Refused(format!(
                "The run {} is not one of this agent with this user. Leave previousId out to start a new conversation.",
                run.debug_id
            )));
        }
        Ok(run.history)
    }

    async fn call_run_tests(&self, args: &Arguments) -> Result<Reply> {
        let options = TestOptions {
            filter: args.word("filter").map(str::to_owned),
            mode: match args.word("mode") {
                Some("replay") => Mode::Replay,
                Some("live") => Mode::Live,
                Some("record") => Mode::Record,
                _ => Mode::Auto,
            },
            ..TestOptions::default()
        };
        Ok(self.run_tests(options).await?.reply())
    }

    async fn call_test_tool(&self, args: &Arguments) -> Result<Reply> {
        let options = RunOptions {
            user: args.id("userId"),
            dry_run: args.flag("dryRun"),
            previous: None,
        };
        let given = args.get("args").and_then(Value::as_object).cloned();
        let mut run = self
            .test_tool(args.required("tool"), given, options)
            .await?;
        if args.flag("mask") {
            run.mask();
        }
        let id = json!({"debugId": run.finished.run.debug_id});
        let mut reply = with_trace(
            run.reply(args.flag("verbose")).with(id),
            &run.finished,
            args,
        );
        if args.flag("mask") {
            toolmill_secrets::blank_references(&mut reply.body);
        }
        Ok(reply)
    }
}

fn with_trace(reply: Reply, finished: &Finished, args: &Arguments) -> Reply {
    match args.flag("trace") {
        true => reply.with(json!({"trace": finished.run})),
        false => reply,
    }
}
