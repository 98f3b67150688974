//! Every operation that can be asked of a server: its route, its arguments and its reply.
//!
//! The command line goes through the same table, whether it works locally or not.

use std::sync::{LazyLock, OnceLock};

use jiff::civil::Date;
use serde::Deserialize;
use serde_json::{Map, Value, json};
use toolmill_store::Grouping;
use toolmill_text::excerpt;
use toolmill_workspace::Parameters;

use crate::arguments::Arguments;
use crate::revisions::{Publication, files_of};
use crate::{Error, Operation, Reply, Result, Session, Start, catalogue};

/// One with the name of a workbench tool has that tool's description and arguments, and may add more.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Entry {
    name: String,
    route: String,
    description: Option<String>,
    #[serde(default)]
    required: Vec<String>,
    #[serde(default)]
    properties: Map<String, Value>,
    reply: Map<String, Value>,
}

pub struct Endpoint {
    pub name: String,
    pub operation: Operation,
    pub method: http::Method,
    /// Below /api/v1, with `{name}` for an argument.
    pub path: String,
    pub description: String,
    pub schema: Value,
    /// Compiled on first use, since a command needs only one.
    parameters: OnceLock<Parameters>,
    /// The fields that a success always has, each with its type; `?` after that allows null.
    pub reply: Map<String, Value>,
    /// Whether it runs tools or agents.
    pub starts_runs: bool,
}

impl Endpoint {
    fn new(entry: Entry) -> Option<Self> {
        let tool = catalogue::find(&entry.name).ok();
        let mut schema = match tool {
            Some(tool) => tool.parameters.clone(),
            None => json!({"type": "object", "properties": {}, "required": entry.required}),
        };
        schema["properties"]
            .as_object_mut()?
            .extend(entry.properties);
        let (method, path) = entry.route.split_once(' ')?;
        Some(Self {
            operation: Operation::deserialize(json!(entry.name)).ok()?,
            method: method.parse().ok()?,
            path: path.to_owned(),
            description: (entry.description).or(tool.map(|it| it.description.clone()))?,
            schema,
            parameters: OnceLock::new(),
            reply: entry.reply,
            starts_runs: tool.is_some_and(|it| it.open_world),
            name: entry.name,
        })
    }

    #[expect(clippy::expect_used, reason = "the schema is part of the program")]
    pub fn parameters(&self) -> &Parameters {
        (self.parameters)
            .get_or_init(|| Parameters::new(self.schema.clone()).expect("a valid schema"))
    }

    /// The arguments that its path holds, in order.
    pub fn path_arguments(&self) -> impl Iterator<Item = &str> {
        (self.path.split('/')).filter_map(|part| part.strip_prefix('{')?.strip_suffix('}'))
    }

    /// Whether its other arguments travel as a JSON body, and not in the query.
    pub fn has_body(&self) -> bool {
        [http::Method::POST, http::Method::PATCH].contains(&self.method)
    }

    pub fn checked(&self, args: Map<String, Value>) -> Result<Map<String, Value>> {
        catalogue::prepared(&self.name, self.parameters(), args)
    }
}

pub fn endpoints() -> &'static [Endpoint] {
    #[expect(clippy::expect_used, reason = "the file is part of the program")]
    static ENDPOINTS: LazyLock<Vec<Endpoint>> = LazyLock::new(|| {
        let entries: Vec<Entry> =
            serde_json::from_str(include_str!("api.json")).expect("a valid table");
        let endpoints: Option<_> = entries.into_iter().map(Endpoint::new).collect();
        endpoints.expect("valid routes")
    });
    &ENDPOINTS
}

pub fn endpoint(name: &str) -> Result<&'static Endpoint> {
    let found = endpoints().iter().find(|endpoint| endpoint.name == name);
    found.ok_or_else(|| catalogue::not_a_tool(name))
}

impl Session {
    pub async fn perform(&self, endpoint: &Endpoint, args: Map<String, Value>) -> Result<Reply> {
        self.caller.allow(endpoint.operation)?;
        let args = self.fit_to_store(endpoint.operation, args);
        let args = Arguments(endpoint.checked(args)?);
        let (key, user) = (args.required("agentKey"), args.text("userId"));
        let reason = args.word("reason");
        let fields = match endpoint.operation {
            Operation::InspectAgentDebug => json!(self.inspect(args.required("debugId"))?),
            Operation::AgentHistory => self.agent_history(key)?,
            Operation::CompareAgentVersions => {
                self.compare_versions(key, args.count("from"), args.count("to"))?
            }
            Operation::RollBackAgent => self.roll_back(key, args.count("version"), reason)?,
            Operation::ExportAgent => self.export_agent(key)?,
            Operation::ImportAgent => {
                self.import_agent(args.required("file"), args.required("text"))?
            }
            Operation::ListNotes => self.notes(key, user)?,
            Operation::DeleteNotes => self.delete_notes(key, user, chosen_note(&args)?)?,
            Operation::ListApprovals => self.approvals(args.flag("all"))?,
            Operation::DecideApproval => {
                self.decide(args.required("approvalId"), args.flag("approve"))?
            }
            Operation::Usage => {
                self.usage(grouping(&args), day(&args, "since")?, day(&args, "until")?)?
            }
            Operation::ListEvents => {
                let (start, kinds) = Start::of(&args.0, 100);
                let page = self.bench.read_log(&self.caller, start, &kinds)?;
                json!({"count": page.events.len(), "cursor": page.cursor, "hasMore": page.has_more, "events": page.events})
            }
            Operation::ListChanges => json!({"stamps": self.bench.change_stamps(&self.caller)?}),
            Operation::ListBudgets => self.budgets()?,
            Operation::GetRole => self.role(args.required("roleId"))?,
            Operation::GetTestResults => self.test_results(&args)?,
            Operation::ExportTest => {
                self.export_test(args.required("debugId"), args.word("name"))?
            }
            Operation::WhoAmI => self.who_am_i(),
            Operation::ListTokens => self.tokens(args.flag("all"))?,
            Operation::CreateToken => self.create_token(&args)?,
            Operation::RevokeToken => self.revoke_token(args.required("name"))?,
            Operation::ListRevisions => self.revisions(args.count("limit").unwrap_or(20))?,
            Operation::PublishRevision => {
                let how = Publication {
                    reason,
                    dry_run: args.flag("dryRun"),
                    is_at_start: false,
                };
                crate::blocking(|| self.publish(&files_of(&args)?, how))?
            }
            Operation::RollBackRevision => self.roll_back_revision(args.word("to"), reason)?,
            Operation::PruneRuns => self.prune(args.text("olderThan"))?,
            operation => return self.dispatch(operation, &endpoint.name, args).await,
        };
        Ok(Reply::success(fields))
    }

    fn who_am_i(&self) -> Value {
        json!({
            "name": self.caller.name(),
            "role": self.caller.role(),
            "agent": self.caller.agents().last(),
            "revision": self.revision_id(),
            "version": env!("CARGO_PKG_VERSION"),
        })
    }
}

/// `None` for all, which must be asked for: a forgotten argument should not erase every note.
fn chosen_note(args: &Arguments) -> Result<Option<i64>> {
    match (args.number("noteId"), args.flag("all")) {
        (Some(id), false) => Ok(Some(id as i64)),
        (None, true) => Ok(None),
        _ => Err(Error::Refused("Pass either `noteId` or `all`.".to_owned())),
    }
}

fn grouping(args: &Arguments) -> Grouping {
    match args.word("by") {
        Some("user") => Grouping::User,
        Some("model") => Grouping::Model,
        Some("day") => Grouping::Day,
        _ => Grouping::Agent,
    }
}

fn day(args: &Arguments, name: &str) -> Result<Option<Date>> {
    let parse = |text: &str| {
        text.parse().map_err(|_| {
            Error::Refused(format!(
                "Invalid argument `{name}`: '{}' is not a day. Write it as YYYY-MM-DD.",
                excerpt(text, 100)
            ))
        })
    };
    args.word(name).map(parse).transpose()
}
