//! The variables that a program starts with.

use std::collections::BTreeMap;
use std::ffi::OsString;

use toolmill_gateway::Gateway;
use toolmill_secrets::BASIC_VARIABLES;
use toolmill_tool::STAND_IN_KEY;
use toolmill_workspace::Program;

use super::routing::SERVICES;
use crate::context::RequestContext;

/// The variables with which an interpreter finds itself and its packages.
const TOOLCHAIN: &str = "VIRTUAL_ENV CONDA_PREFIX PYENV_ROOT PYENV_VERSION PYTHONHOME PYTHONPATH \
    NODE_PATH JAVA_HOME GEM_HOME GEM_PATH DOTNET_ROOT LD_LIBRARY_PATH XDG_CACHE_HOME XDG_DATA_HOME";

/// Each built-in provider, with the path of its gateway URL and the variables in which SDKs look for that.
/// The first of these is the official SDK's.
pub(super) const BASE_URLS: [(&str, &str, &[&str]); 3] = [
    ("openai", "/v1", &["OPENAI_BASE_URL", "OPENAI_API_BASE"]),
    (
        "anthropic",
        "",
        &[
            "ANTHROPIC_BASE_URL",
            "ANTHROPIC_API_URL",
            "ANTHROPIC_API_BASE",
        ],
    ),
    ("gemini", "", &["GOOGLE_GEMINI_BASE_URL", "GEMINI_API_BASE"]),
];

/// The variables for a model's key that no provider of tm reads.
const OTHER_KEYS: [&str; 2] = ["GOOGLE_API_KEY", "GOOGLE_GENERATIVE_AI_API_KEY"];

/// Frameworks' own telemetry would be recorded as the agent's requests. The order of a Python set
/// would change a prompt from run to run.
const FIXED: [(&str, &str); 9] = [
    ("OPENAI_AGENTS_DISABLE_TRACING", "1"),
    ("LANGSMITH_TRACING", "false"),
    ("LANGCHAIN_TRACING_V2", "false"),
    ("CREWAI_DISABLE_TELEMETRY", "true"),
    ("ANONYMIZED_TELEMETRY", "false"),
    ("DO_NOT_TRACK", "1"),
    ("LITELLM_LOCAL_MODEL_COST_MAP", "True"),
    ("PYTHONHASHSEED", "0"),
    ("PYTHONUNBUFFERED", "1"),
];

/// What the program of an agent's file gets of this process's environment.
pub(super) fn basics() -> BTreeMap<String, OsString> {
    let names = BASIC_VARIABLES.into_iter().chain(TOOLCHAIN.split(' '));
    let with_value = |name: &str| Some((name.to_owned(), std::env::var_os(name)?));
    names.filter_map(with_value).collect()
}

/// The variables that hold the keys of the workspace's providers.
fn key_names(cx: &RequestContext) -> Vec<String> {
    let settings = cx.settings();
    let providers = settings
        .provider_names()
        .flat_map(|name| settings.provider(name));
    let mut names = Vec::from(OTHER_KEYS.map(str::to_owned));
    for provider in providers {
        let reads = provider.api_key.iter().flat_map(|key| key.references());
        let variables = reads.filter(|read| matches!(read.root.as_str(), "env" | "secrets"));
        names.extend(variables.filter_map(|read| read.name.clone()));
    }
    names
}

/// The variables that lead the program's model calls and its services to `gateway`.
pub(super) fn gateway_variables(
    cx: &RequestContext,
    program: &Program,
    gateway: &Gateway,
) -> BTreeMap<String, String> {
    let base = gateway.base_url();
    let mut all = BTreeMap::from(FIXED.map(|(name, value)| (name.to_owned(), value.to_owned())));
    all.extend(
        key_names(cx)
            .into_iter()
            .map(|name| (name, STAND_IN_KEY.to_owned())),
    );
    for (provider, path, names) in BASE_URLS {
        all.extend(
            names
                .iter()
                .map(|name| (name.to_string(), format!("{base}/{provider}{path}"))),
        );
    }
    for (name, service) in &program.services {
        all.insert(name.clone(), format!("{base}/{SERVICES}/{service}"));
    }
    all
}

/// The variables to which the gateway gives a value of its own, or that it must have unset.
pub(super) fn gateway_names(cx: &RequestContext) -> Vec<String> {
    let unset = [
        "ANTHROPIC_AUTH_TOKEN",
        "TM_TOKEN",
        "TM_DATABASE_URL",
        "TM_ENCRYPTION_KEY",
    ]
    .into_iter();
    let base_urls = BASE_URLS.iter().flat_map(|(.., names)| *names).copied();
    let all = unset
        .chain(base_urls)
        .chain(toolmill_gateway::TRUST_VARIABLES)
        .chain(FIXED.map(|(name, _)| name));
    all.map(str::to_owned).chain(key_names(cx)).collect()
}
