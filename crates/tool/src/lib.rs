//! Internal to Toolmill: the one pipeline that runs a tool, for every caller.
//!
//! Stages work on real values, secrets included. What leaves them goes through the tracer, which
//! redacts it.

mod action;
mod address;
mod api_call;
mod auth;
mod body;
mod builder;
mod curl;
mod embedded_error;
mod exchange;
mod faked;
mod fetch;
mod hooks;
mod marks;
mod more;
mod next_page;
mod paging;
mod pipeline;
mod program;
mod protect;
mod recording;
mod scope;
mod send;
mod served;
mod texts;

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use serde_json::Value;
use toolmill_payload::Payload;
use toolmill_replay::Seam;
use toolmill_script::Engine;
use toolmill_secrets::{FieldRules, Redactor};
use toolmill_trace::{Failure, StepKind, Tracer};
use toolmill_transport::Transport;
use toolmill_workspace::{Parameters, Service, Tool, Workspace};

pub use action::search_documents;
pub use auth::{Login, TokenCache};
pub use program::{
    Destination, ForwardError, ProgramRequest, ProgramResponse, ProgramScope, STAND_IN_KEY,
    headers_without_secrets, without_secrets,
};
pub use protect::{protect_settings, protect_tool};
pub use scope::{ProviderUrl, Scope};
pub use served::{McpTool, McpToolList};
pub use toolmill_trace::dry_run_stub;

/// The end user's own credentials, by name. They come with a request, and last as long as its run.
pub type UserSecrets = BTreeMap<String, String>;

/// What the calls of one run share.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub workspace: &'a Workspace,
    pub transport: &'a Transport,
    pub engine: &'a Engine,
    /// This program, which also supervises commands and reads PDFs.
    pub executable: &'a std::path::Path,
    /// The [level](toolmill_script::Hook::level) of the hooks that run here.
    pub hook_level: u32,
    pub tokens: &'a TokenCache,
    pub tracer: &'a Tracer,
    /// The run's way to the outside.
    pub seam: Seam<'a>,
    pub user: Option<&'a str>,
    pub user_secrets: &'a UserSecrets,
    /// Whether an application asked without naming its user, so that nothing may be kept for "the user".
    pub is_anonymous: bool,
    /// The fields to hide or to show: those of the running tool, of its callers and of tm.yaml.
    pub fields: &'a FieldRules,
}

impl<'a> Context<'a> {
    pub(crate) fn redactor(&self) -> &'a Redactor {
        self.tracer.redactor()
    }

    /// The service of tm.yaml that `name` names, if there is a name.
    pub(crate) fn service(&self, name: Option<&str>) -> Result<Option<Arc<Service>>, String> {
        let found = name.map(|name| self.workspace.settings().service(name));
        found.transpose().map_err(|error| error.to_string())
    }

    /// Whether a fake answers for the service `name`, if there is a name.
    pub(crate) fn is_faked(&self, name: Option<&str>) -> bool {
        name.is_some_and(|name| self.seam.fake(StepKind::Http, name).is_some())
    }

    /// Fails a refresh whose API is out of service. It would otherwise keep that answer, and reuse it from then on.
    pub(crate) fn note_outage_in_refresh(&self, status: u16) {
        if let Some(doubles) = self.seam.doubles.filter(|_| self.seam.is_refresh())
            && matches!(status, 429 | 502..=504)
        {
            doubles.note_fault(&format!(
                "An API answered {status} to a request that the recording lacks. Try again when it is up, or use --record to keep that answer."
            ));
        }
    }

    /// Learns the credentials among a call's arguments, also those that only its schema calls so.
    pub fn learn_arguments(&self, args: &Value, parameters: Option<&Parameters>) {
        let passwords = parameters.map(Parameters::passwords).cloned();
        let fields = self.fields.clone().over(&passwords.unwrap_or_default());
        self.redactor().learn(args, &fields);
    }
}

/// What a hook's `ctx.call`, `ask`, `agent` and `approve` do. An `Err` is thrown in the hook.
pub trait NestedCalls: Send + Sync {
    fn tool(&self, name: String, args: Value) -> BoxFuture<'_, Result<Payload, String>>;
    fn ask(&self, text: String, options: Value) -> BoxFuture<'_, Result<Payload, String>>;
    fn agent(&self, key: String, text: String) -> BoxFuture<'_, Result<Payload, String>>;
    fn approve(&self, text: String) -> BoxFuture<'_, Result<Payload, String>>;
}

/// One tool call that the tracer has opened.
#[derive(Clone, Copy)]
pub struct Call<'a> {
    pub context: Context<'a>,
    pub index: usize,
    pub nested: &'a dyn NestedCalls,
}

/// Why a call ended without a result.
#[derive(Debug)]
pub struct ToolError {
    pub failure: Failure,
    /// Whether its input or its settings kept it from starting, as opposed to it failing.
    pub unstarted: bool,
}

/// What went wrong within a stage.
#[derive(Debug)]
pub enum StageError {
    Input(String),
    Failed(String),
}

impl StageError {
    pub fn into_message(self) -> String {
        let (Self::Input(message) | Self::Failed(message)) = self;
        message
    }
}

fn service_name(tool: &Tool) -> Option<&str> {
    tool.request.as_ref()?.service.as_deref()
}
