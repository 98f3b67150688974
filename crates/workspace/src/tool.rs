use http::Method;
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};
use toolmill_script::Reference;
use toolmill_secrets::FieldRules;
use toolmill_text::method_reads;

use crate::action::{Action, CommandFile, SearchFile, SqlFile};
use crate::approval::ApprovalRuleFile;
use crate::hook::{HookFile, check_jq};
use crate::listing::{NameOf, data_file_stem};
use crate::paging::PagingFile;
use crate::problem::{quoted_list, suggest};
use crate::reader::Reader;
use crate::request::{RequestFile, StatusCode, even_null};
use crate::section::Section;
use crate::template::{PlaceholderUse, REQUEST_ROOTS, reserved_objection};
use crate::workspace::Definition;
use crate::{
    ApprovalRule, Decider, FileKind, Hook, Paging, Parameters, Problem, RequestTemplate, Workspace,
    is_made_of,
};

/// A tool, as its file under tools/ defines it.
#[derive(Debug, Default)]
pub struct Tool {
    pub name: String,
    /// The path of its file, from the workspace's root.
    pub file: String,
    pub description: String,
    pub parameters: Parameters,
    pub args_fixture: Option<Map<String, Value>>,
    pub preprocess: Option<Hook>,
    pub request: Option<RequestTemplate>,
    /// What it does in the place of a request.
    pub action: Option<Action>,
    pub paginate: Option<Paging>,
    /// Whether it says that further pages are not wanted.
    pub wants_one_page: bool,
    pub mapping: Option<String>,
    pub postprocess: Option<Hook>,
    pub handler: Option<Hook>,
    pub dry_run_response: Option<Stub>,
    pub volatile: Vec<String>,
    pub fields: FieldRules,
    pub effect: Option<DeclaredEffect>,
    pub idempotent: bool,
    pub approval: ApprovalRule,
    pub approver: Decider,
    /// The variables that its hooks may read.
    pub secrets: Vec<String>,
    pub allow_hosts: Vec<String>,
    /// All that its request's placeholders read.
    pub references: Vec<Reference>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum DeclaredEffect {
    Read,
    Write,
}

/// What stands in for a response that dry-run holds back.
#[derive(Debug)]
pub struct Stub {
    pub status: u16,
    pub headers: IndexMap<String, String>,
    pub body: Value,
}

/// One Toolmill tool. The file's stem is its name.
#[derive(Default, Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub(crate) struct ToolFile {
    /// What the tool does. A model reads this to choose the tool.
    description: Option<String>,
    /// A JSON Schema for the arguments; `type: object` may be left out.
    parameters: Option<Map<String, Value>>,
    /// The arguments that `tm test-tool` uses when it is given none.
    args_fixture: Option<Map<String, Value>>,
    /// JavaScript that gets `args` and `ctx`, and returns the arguments that the request is built from.
    preprocess: Option<HookFile>,
    /// The HTTP request that the tool sends.
    request: Option<RequestFile>,
    /// In place of `request`: a statement for a database.
    sql: Option<SqlFile>,
    /// In place of `request`: a program to run.
    command: Option<CommandFile>,
    /// In place of `request`: a search of documents.
    search: Option<SearchFile>,
    /// Fetches the further pages of a list. `mapping` and the later hooks then get the items of all the pages, as one list.
    paginate: Option<PagingFile>,
    /// A jq filter that turns the response's body into the result. It can also read `$status` and `$args`.
    mapping: Option<String>,
    /// JavaScript that gets `result`, `args`, `response` and `ctx`, and returns the result.
    postprocess: Option<HookFile>,
    /// The tool handler: JavaScript that is written like `postprocess`, and runs last. In a file with no request, it is the whole tool.
    handler: Option<HookFile>,
    /// The stub: the response that a dry run uses for a write that it does not send. It may read `{{ args.NAME }}`.
    dry_run_response: Option<StubFile>,
    /// The names of fields, at any depth, whose values change from run to run. Snapshots and `--mask` replace those values.
    #[serde(default)]
    volatile: Vec<String>,
    /// The names of fields, at any depth, whose values are hidden as credentials are. Use it for personal data.
    #[serde(default)]
    redact: Vec<String>,
    /// The names of fields, at any depth, whose values are shown although they look like credentials.
    #[serde(default)]
    reveal: Vec<String>,
    /// Whether the tool reads or writes. Set `read` on a POST or a `command` that only reads, and `write` on a GET or `sql` that writes.
    effect: Option<DeclaredEffect>,
    /// Whether the write is safe to send twice. If it is, it can be retried.
    #[serde(default)]
    idempotent: bool,
    /// Makes calls wait for a person's approval: true for every call, or a jq condition on the arguments, such as `.amount > 100`.
    approval: Option<ApprovalRuleFile>,
    /// Who may approve a call. With `user`, an application may also pass on the decision of the run's end user. Default: `admin`.
    approver: Option<Decider>,
    /// The variables that the tool's hooks may read from `ctx.secrets`.
    #[serde(default)]
    secrets: Vec<String>,
    /// The hosts that the request may go to when an argument chooses the host, such as `api.example.com` or `"*.example.com"`.
    #[serde(default)]
    allow_hosts: Vec<String>,
}

#[derive(Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
struct StubFile {
    /// The HTTP status. Default: 200.
    status: Option<StatusCode>,
    #[serde(default)]
    headers: IndexMap<String, String>,
    #[serde(default, deserialize_with = "even_null")]
    body: Option<Value>,
}

pub fn is_tool_name(name: &str) -> bool {
    (1..=64).contains(&name.len()) && is_made_of(name, "_-.") && !name.starts_with("tm__")
}

const RESULT_INPUTS: &[&str] = &["result", "args", "response"];

impl ToolFile {
    fn action(&mut self, reader: &mut Reader, workspace: &Workspace) -> Option<Action> {
        let kinds = [
            ("request", self.request.is_some()),
            ("sql", self.sql.is_some()),
            ("command", self.command.is_some()),
            ("search", self.search.is_some()),
        ];
        let first = kinds.iter().position(|(_, is_present)| *is_present)?;
        let reason = format!("does not go with `{}`", kinds[first].0);
        reader.refuse(
            "",
            &kinds[first + 1..],
            &reason,
            "Keep one. A `handler` can call other tools.",
        );
        if let Some(sql) = self.sql.take() {
            let is_write = self.effect == Some(DeclaredEffect::Write);
            sql.check(reader, workspace, is_write).map(Action::Sql)
        } else if let Some(command) = self.command.take() {
            command.check(reader).map(Action::Command)
        } else {
            self.search
                .take()?
                .check(reader, workspace)
                .map(Action::Search)
        }
    }
}

impl Definition for Tool {
    const KIND: &str = "Tool";
    const FOLDER: &str = "tools";
    const NAME_OF: NameOf = data_file_stem;
    const ADVICE: &str = "Each file under tools/ is one; `tm tools list` or list_tools names them.";

    fn load(workspace: &Workspace, name: &str, path: &str) -> Result<(Self, Reader), Problem> {
        let source = workspace.source(path)?;
        let document = source.parse()?;
        let service = document.value["request"]["service"].clone();
        let (mut reader, mut file): (_, ToolFile) =
            Reader::read(source, document, FileKind::Tool.schema());
        reader.roots = REQUEST_ROOTS;
        let action = file.action(&mut reader, workspace);
        let acts = file.request.is_some() || action.is_some() || file.handler.is_some();
        if !acts && !reader.has_errors("") {
            let help = "Add a `request`, `sql`, a `command`, a `search` or a `handler`.";
            reader.error("", "the tool does nothing", help);
        }
        let wants_one_page = file.paginate.iter().any(PagingFile::wants_one_page);
        let paginate = file.paginate.and_then(|paging| paging.check(&mut reader));
        let cursors = paginate.iter().flat_map(Paging::cursor_fields);
        let fields = FieldRules::new(&file.redact, &file.reveal).with_cursors(cursors);
        let tool = Self {
            name: name.to_owned(),
            file: reader.source.path.clone(),
            description: file.description.unwrap_or_default().trim().to_owned(),
            parameters: Parameters::read(&mut reader, file.parameters.unwrap_or_default()),
            args_fixture: file.args_fixture,
            preprocess: workspace.hook(&mut reader, "/preprocess", file.preprocess, &["args"]),
            request: file
                .request
                .and_then(|request| request.check(&mut reader, "/request", workspace)),
            action,
            paginate,
            wants_one_page,
            mapping: file.mapping,
            postprocess: workspace.hook(
                &mut reader,
                "/postprocess",
                file.postprocess,
                RESULT_INPUTS,
            ),
            handler: workspace.hook(&mut reader, "/handler", file.handler, RESULT_INPUTS),
            dry_run_response: file.dry_run_response.map(|stub| Stub {
                status: stub.status.map_or(200, |status| status.0),
                headers: stub.headers,
                body: stub.body.unwrap_or_default(),
            }),
            volatile: file.volatile,
            fields,
            effect: file.effect,
            idempotent: file.idempotent,
            approval: (file
                .approval
                .map(|rule| rule.check(&mut reader, "/approval")))
            .unwrap_or_default(),
            approver: file.approver.unwrap_or_default(),
            secrets: file.secrets,
            allow_hosts: file.allow_hosts,
            references: reader.references_since(0),
        };
        if let Some(stub) = &tool.dry_run_response {
            reader.note_arguments("/dry_run_response/body", &stub.body);
        }
        tool.check_whole(&mut reader);
        tool.check_argument_names(&mut reader);
        if let Some(service) = service.as_str() {
            let settings = workspace.settings();
            settings.check_named(&mut reader, "/request/service", Section::Services, service);
        }
        Ok((tool, reader))
    }
}

impl Tool {
    /// Whether it has the stage `api_call`: a request, or what takes its place.
    pub fn has_api_call(&self) -> bool {
        self.request.is_some() || self.action.is_some()
    }

    /// Whether its `sql`, `command` or `search` may change something.
    pub fn action_writes(&self) -> bool {
        match self.action {
            Some(Action::Command(_)) => self.effect != Some(DeclaredEffect::Read),
            _ => self.effect == Some(DeclaredEffect::Write),
        }
    }

    /// Whether calling it changes nothing, as far as its definition can tell.
    pub fn is_read_only(&self) -> bool {
        let reaches_out = self.hooks().any(Hook::may_reach_out);
        if self.action.is_some() {
            return !self.action_writes() && !reaches_out;
        }
        let Some(request) = &self.request else {
            return self.effect == Some(DeclaredEffect::Read);
        };
        let safe = method_reads(request.method.as_str());
        match self.effect {
            Some(DeclaredEffect::Write) => false,
            Some(DeclaredEffect::Read) => safe || request.method == Method::POST,
            None => safe && !reaches_out,
        }
    }

    /// The names of the stages that it has, in the order in which they run.
    pub fn stages(&self) -> Vec<String> {
        let all = [
            ("preprocess", self.preprocess.is_some()),
            (
                self.action.as_ref().map_or("request", Action::key),
                self.has_api_call(),
            ),
            ("paginate", self.paginate.is_some()),
            ("mapping", self.mapping.is_some()),
            ("postprocess", self.postprocess.is_some()),
            ("handler", self.handler.is_some()),
        ];
        let present = all.into_iter().filter(|(_, is_present)| *is_present);
        present.map(|(name, _)| name.to_owned()).collect()
    }

    pub fn hooks(&self) -> impl Iterator<Item = &Hook> {
        let sign = self.request.iter().flat_map(|request| &request.sign);
        let before = self.preprocess.iter().chain(sign);
        before.chain(&self.postprocess).chain(&self.handler)
    }

    fn check_whole(&self, reader: &mut Reader) {
        if !is_tool_name(&self.name) {
            let help = "Rename the file: up to 64 letters, digits, `_`, `-` and `.`, not starting with `tm__`.";
            let message = format!("`{}` cannot be a tool's name", self.name);
            reader.report("", Problem::in_file(&self.file, message, help));
        }
        if self.description.is_empty() && !reader.has_errors("") {
            let help = "Add one: a model chooses tools by it.";
            reader.warn("", "the tool has no `description`", help);
        }
        if let Some(name) = self
            .approval
            .unknown_field(&self.parameters)
            .filter(|_| !reader.has_errors("/parameters"))
        {
            reader.unknown(
                "/approval",
                ("parameter", name),
                self.parameters.names(),
                "A condition sees the arguments before `preprocess`.",
            );
        }
        if let Some(filter) = &self.mapping {
            check_jq(reader, "/mapping", filter);
            if !self.has_api_call() && !reader.mentions("/request") && self.handler.is_some() {
                let help = "Add a `request`, or shape the result in `handler`.";
                reader.key_error("/mapping", "`mapping` has no response to work on", help);
            }
        }
        if let Some(paging) = &self.paginate {
            paging.check_with(self.request.as_ref(), reader);
        }
        if let Some(RequestTemplate { method, .. }) = &self.request
            && !self.is_read_only()
        {
            if self.paginate.is_some() && !method_reads(method.as_str()) {
                let message = format!("`paginate` sends this {method} once for each page");
                let help = "If it only reads, say `effect: read`.";
                reader.warn("/paginate", message, help);
            }
            if self.effect == Some(DeclaredEffect::Read) {
                let message = format!("`effect: read` does not make a {method} a read");
                let help = "It applies to POST only, so a dry run still holds this request back.";
                reader.warn("/effect", message, help);
            }
        }
        for (index, name) in self.secrets.iter().enumerate() {
            if let Some((message, help)) = reserved_objection(name) {
                reader.error(&format!("/secrets/{index}"), message, help);
            }
        }
        for (index, host) in self.allow_hosts.iter().enumerate() {
            if host.contains('/') {
                let help = "Write a host, with a port if needed: api.example.com, \"*.example.com\", localhost:8080.";
                reader.error(&format!("/allow_hosts/{index}"), "this is not a host", help);
            }
        }
    }

    fn check_argument_names(&self, reader: &mut Reader) {
        if self.parameters.is_open() || reader.has_errors("/parameters") {
            return;
        }
        let hook = self.preprocess.as_ref().map_or("", |hook| &hook.body);
        for PlaceholderUse { reference, span } in reader.uses.clone() {
            let Some(name) = reference.name.filter(|_| reference.root == "args") else {
                continue;
            };
            let made_by_hook = self.preprocess.is_some() && hook.contains(&name);
            if made_by_hook || self.parameters.names().any(|known| known == name) {
                continue;
            }
            let declare = match quoted_list(self.parameters.names()) {
                known if known.is_empty() => "Declare it under `parameters.properties`.".to_owned(),
                known => {
                    format!("Declare it under `parameters.properties`, or use one of {known}.")
                }
            };
            let help = suggest(&name, self.parameters.names(), &declare);
            let message = format!("`args.{name}` names no parameter");
            let mut problem = Problem::at(&reader.source, span, message, help);
            // A hook that reaches out may return names that its text does not show.
            if hook.contains("ctx") || hook.contains("JSON.parse") {
                problem = problem.warning();
            }
            reader.report("/request", problem);
        }
    }
}
