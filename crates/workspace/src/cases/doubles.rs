//! What a case puts in the place of the outside: fakes and mocks.

use std::sync::Arc;

use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::{Value, json};
use toolmill_script::State;

use super::format::{FakeChoices, Mock, Mocks};
use super::{CaseReader, KnownNames};
use crate::json::{self, child};
use crate::problem::suggest;
use crate::reader::Reader;
use crate::{Fake, LoadError, RoutePattern, server_of};

/// A fake, with the state from which each run starts.
#[derive(Clone, Debug)]
pub struct FakeSetup {
    pub fake: Arc<Fake>,
    pub state: State,
}

impl From<Arc<Fake>> for FakeSetup {
    fn from(fake: Arc<Fake>) -> Self {
        let state = fake.state.clone();
        Self { fake, state }
    }
}

impl KnownNames<'_> {
    /// Adds the fakes that are `chosen` at `at` to `setups`. An empty list takes all of them away.
    pub(super) fn add_fakes(
        &self,
        reader: &mut Reader,
        at: &str,
        FakeChoices(chosen): &FakeChoices,
        setups: &mut Vec<FakeSetup>,
    ) {
        if chosen.as_array().is_some_and(Vec::is_empty) {
            setups.clear();
        }
        for (index, choice) in json::one_or_many(chosen).iter().enumerate() {
            let at = match chosen {
                Value::Array(_) => format!("{at}/{index}"),
                _ => at.to_owned(),
            };
            if let Some(name) = choice.as_str() {
                self.add_fake(reader, &at, name, &Value::Null, setups);
            }
            for (name, settings) in json::entries(choice) {
                self.add_fake(reader, &child(&at, name), name, settings, setups);
            }
        }
    }

    fn add_fake(
        &self,
        reader: &mut Reader,
        at: &str,
        name: &str,
        settings: &Value,
        setups: &mut Vec<FakeSetup>,
    ) {
        let fake = match self.workspace.fake(name) {
            Ok(fake) => fake,
            Err(LoadError::Broken(problems)) => {
                return problems.into_iter().for_each(|it| reader.report(at, it));
            }
            Err(_) => {
                let help = format!("Write fakes/{name}.yaml.");
                return reader.unknown(at, ("fake", name), self.workspace.fake_names(), &help);
            }
        };
        if !setups.iter().any(|setup| setup.fake.name == name) {
            setups.push(fake.into());
        }
        let has_other_key = json::entries(settings).any(|(key, _)| key != "state");
        let replacing = match settings.get("state") {
            None if !has_other_key && (settings.is_null() || settings.is_object()) => return,
            Some(state) if !has_other_key => State::parse(&state.to_string()).ok(),
            _ => None,
        };
        let setup = setups.iter_mut().find(|setup| setup.fake.name == name);
        let Some((setup, replacing)) = setup.zip(replacing) else {
            let help = format!("Write {{{name}: {{state: {{KEY: VALUE}}}}}}.");
            return reader.key_error(at, "a fake takes only `state` here, which is a map", help);
        };
        for key in replacing.names().filter(|it| setup.state.get(it).is_none()) {
            let help = suggest(key, setup.state.names(), "Add it to the fake's own state.");
            let message = format!("the fake's state has no `{key}` to replace");
            reader.warn(&child(&format!("{at}/state"), key), message, help);
        }
        setup.state = setup.state.with_fields(&replacing);
    }
}

impl CaseReader<'_> {
    /// The mocks that are written at `at`, by tool.
    pub(super) fn mocks(
        &mut self,
        at: &str,
        written: &IndexMap<String, Mocks>,
        is_program: bool,
    ) -> IndexMap<String, Vec<Value>> {
        let read = |(tool, mocks): (&String, &Mocks)| {
            (
                tool.clone(),
                self.mocks_of(&child(at, tool), tool, mocks, is_program),
            )
        };
        written.iter().map(read).collect()
    }

    fn mocks_of(
        &mut self,
        at: &str,
        tool: &str,
        Mocks(written): &Mocks,
        is_program: bool,
    ) -> Vec<Value> {
        let mocks = json::one_or_many(written).iter().map(Mock::deserialize);
        let mocks: Vec<_> = mocks.collect::<Result<_, _>>().unwrap_or_default();
        let workspace = self.names.workspace;
        let is_served = server_of(tool, &workspace.settings().mcp_server_names()).is_some();
        let is_native = self.names.other_tools.iter().any(|name| name == tool);
        let lacks_request = is_native || workspace.tool(tool).is_ok_and(|it| !it.has_api_call());
        let is_mixed = |mock: &Mock| {
            let is_response = mock.status.is_some() || mock.body.is_some() || mock.timeout;
            mock.result.is_some() && (is_response || !mock.headers.is_empty())
        };
        let reader = &mut self.reader;
        if is_program {
            if tool.contains([' ', '/']) && RoutePattern::parse(tool).is_none() {
                reader.key_error(at, "this names no tool and no request", RoutePattern::HELP);
            } else if mocks.iter().any(|mock| mock.result.is_some()) {
                reader.key_error(
                    at,
                    "a program runs its own tools, so the gateway cannot replace a `result`",
                    "Replace the response to the tool's request, with {status, headers, body}.",
                );
            }
        } else if !is_served && !is_native && !workspace.has_tool(tool) {
            let help = suggest(tool, workspace.tool_names(), "Name a file under tools/.");
            reader.key_error(at, format!("there is no tool `{tool}`"), help);
        } else if lacks_request && mocks.iter().any(|mock| mock.result.is_none()) {
            reader.key_error(
                at,
                format!("`{tool}` has no `request` whose response a mock could replace"),
                "Write {result: ...} to replace the whole tool, or remove the mock.",
            );
        }
        if mocks.is_empty() || mocks.iter().any(is_mixed) {
            reader.key_error(
                at,
                "this is not a mock",
                "Write {status, headers, body}, {timeout: true} or {result}, or a list of them.",
            );
        }
        mocks.into_iter().map(response).collect()
    }
}

/// A mock as the response of a step.
fn response(mock: Mock) -> Value {
    if let Some(result) = mock.result {
        return json!({"result": result});
    }
    if mock.timeout {
        return json!({"error": "The request timed out. Check the server, or raise `timeout`."});
    }
    let lower_case = |(name, value): (String, String)| (name.to_lowercase(), value);
    let headers: Value = mock.headers.into_iter().map(lower_case).collect();
    json!({"status": mock.status.unwrap_or(200), "headers": headers, "body": mock.body})
}
