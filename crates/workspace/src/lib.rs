//! Internal to Toolmill: a workspace's files as checked definitions, or as problems.
//!
//! Nothing here touches the network or the store. Definitions are read on first use, so running
//! one tool does not pay for the others.

mod action;
mod agent;
mod approval;
mod atomic_write;
mod auth;
mod cases;
mod check;
mod document;
mod dotenv;
mod error_rule;
mod fake;
mod files;
mod filling;
mod for_import;
mod front_matter;
mod hook;
pub mod json;
mod limits;
mod listing;
mod mcp_server;
mod models;
mod names;
mod paging;
mod parameters;
mod price;
mod problem;
mod program;
mod reader;
mod request;
mod route_pattern;
mod schedule;
mod schema;
mod section;
mod service;
mod settings;
mod shape;
mod skill;
mod style;
mod task;
mod template;
mod tool;
mod workspace;
mod yaml;

pub use action::{
    Action, CommandLine, CommandPart, Database, DocumentSearch, SqlQuery, SqlSource, Statement,
    documents_in, expects_code, has_password,
};
pub use agent::{Agent, ModelChoice, agent_file_stem, is_agent_key, matches_tool};
pub use approval::{ApprovalRule, Decider, Notification};
pub use atomic_write::{WriteError, replace_whole, write_private, write_whole};
pub use auth::{Auth, AuthorizationCode, ClientAuth, OAuth2, SessionLogin};
pub use cases::{
    AttachedFile, Case, Expect, FakeSetup, Input, KnownNames, Masks, Matcher, Simulation, Subject,
};
pub use check::{CheckReport, Finding};
pub use dotenv::Variables;
pub use error_rule::ErrorRule;
pub use fake::{Collection, Fake, Route, RouteLogic};
pub use files::{DATA_EXTENSIONS, decode_text, read_at_most, read_input};
pub use filling::fill_arguments;
pub use for_import::{locate, parse_data};
pub use front_matter::{split_front_matter, with_body};
pub use hook::Hook;
pub use limits::{Limits, parse_age, parse_retention};
pub use mcp_server::*;
pub use models::{
    Account, Budget, BudgetScope, KnownCli, Period, Preset, Provider, ProviderKind,
    built_in_base_url, built_in_key_names,
};
pub use names::is_made_of;
pub use paging::*;
pub use parameters::{Given, OutputSchema, Parameters};
pub use price::{Price, PriceTier};
pub use problem::{LoadError, Problem, Severity, did_you_mean};
pub use program::{AllowedAddress, Program, WebService, is_variable_name};
pub use request::{Body, METHODS, RequestTemplate, Target};
pub use route_pattern::RoutePattern;
pub use schedule::Schedule;
pub use schema::FileKind;
pub use service::Service;
pub use settings::{Settings, settings_files};
pub use skill::Skill;
pub use style::{FieldStyle, PathStyle, Styles};
pub use task::{Task, TaskWork, Webhook};
pub use template::Templated;
pub use tool::{DeclaredEffect, Stub, Tool, is_tool_name};
pub use workspace::Workspace;
