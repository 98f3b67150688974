//! McpToolList tools, ours and those of MCP servers.

use serde_json::{Value, json};
use toolmill_trace::{Event, MCP_CALL, estimate_tokens};
use toolmill_workspace::{Body, Target, Templated, Tool};

use crate::arguments::Arguments;
use crate::lists::{matching, page};
use crate::reply::merged;
use crate::run::Callable;
use crate::{Operation, Result, Session, ToolOffer};

impl Session {
    /// The tools that are sound and within the caller's bounds. Starts the servers within them.
    pub async fn workspace_tools(&self) -> Result<Vec<ToolOffer>> {
        self.caller.allow(Operation::ListTools)?;
        let is_allowed = |name: &str| self.caller.may_call(name).is_ok();
        let own = self.tool_names().filter(|name| is_allowed(name));
        let own = own.filter_map(|name| Some(self.tool(name).ok()?.offer(name)));
        let mut offers: Vec<_> = own.collect();
        let mut servers = self.workspace.settings().mcp_server_names();
        if let Some(key) = self.caller.agents().last() {
            let agent = self.read(|store| self.profile(store, key));
            let patterns = agent.map(|it| it.tool_patterns()).unwrap_or_default();
            servers.retain(|server| patterns.iter().any(|it| self.server_of(it) == Some(server)));
        }
        let (served, errors) = self.served_tools(&servers).await;
        let served = served.iter().filter(|(name, _)| is_allowed(name));
        offers.extend(served.map(|(name, tool)| tool.offer(name)));
        for error in errors {
            let notice = Event::Notice(format!("A server's tools are left out. {error}"));
            self.observer.iter().for_each(|observer| observer(&notice));
        }
        Ok(offers)
    }

    pub(crate) async fn list_tools(&self, args: &Arguments) -> Result<Value> {
        let (mut rows, mut warnings) = (Vec::new(), Vec::new());
        if let Some(name) = args.word("name") {
            let tool = self.find_tool(name, None).await?;
            rows.push(merged([self.tool_row(name, &tool), self.workings(&tool)]));
        } else {
            rows.extend(self.tool_names().map(|name| match self.tool(name) {
                Ok(tool) => self.tool_row(name, &tool),
                Err(error) => json!({"name": name, "error": error.to_string()}),
            }));
            if args.get("servers").is_none_or(|wanted| wanted != false) {
                let mut servers = self.workspace.settings().mcp_server_names();
                let named = args.word("search").and_then(|it| it.split_once("__"));
                let is_named =
                    |it: &String| named.is_some_and(|(name, _)| it.eq_ignore_ascii_case(name));
                if servers.iter().any(is_named) {
                    servers.retain(is_named);
                }
                let served;
                (served, warnings) = self.served_tools(&servers).await;
                rows.extend(served.iter().map(|(name, tool)| self.tool_row(name, tool)));
            }
        }
        rows.retain(|row| args.word("effect").is_none_or(|it| row["effect"] == it));
        let rows = matching(rows, args);
        let tokens: u64 = rows.iter().filter_map(|row| row["tokens"].as_u64()).sum();
        let sums = json!({"tokens": tokens, "warnings": warnings});
        Ok(merged([page("tools", rows, args), sums]))
    }

    fn tool_row(&self, name: &str, tool: &Callable) -> Value {
        let offer = tool.offer(name);
        let seen =
            json!({"name": name, "description": offer.description, "parameters": offer.parameters});
        let mut facts = json!({
            "effect": if offer.read_only { "read" } else { "write" },
            "argsFixture": tool.fixture(),
            "file": tool.file().map(|it| &it.file),
            "tokens": estimate_tokens(&seen.to_string()),
            "callable": self.caller.allow(Operation::TestTool).and(self.caller.may_call(name)).is_ok(),
        });
        if let Callable::Served(tool) = tool {
            facts["server"] = json!(tool.server);
            tool.warning
                .iter()
                .for_each(|it| facts["warning"] = json!(it));
        }
        merged([seen, facts])
    }

    /// Only for those who could see the same by running the tool.
    fn workings(&self, tool: &Callable) -> Value {
        match tool {
            _ if self.caller.allow(Operation::TestTool).is_err() => Value::Null,
            Callable::File(tool) => {
                let mut workings = json!({"sends": sends(tool), "stages": stages(tool)});
                if let Some(paging) = &tool.paginate {
                    workings["paginate"] = paging.settings();
                }
                self.side_tracer().redactor().json(&mut workings);
                workings
            }
            Callable::Served(tool) => {
                json!({"sends": {"server": tool.server, "method": MCP_CALL, "name": tool.listed["name"]}})
            }
            Callable::Native(_) | Callable::BuiltIn(_) => Value::Null,
        }
    }
}

/// The request as it is written, so with placeholders and not their values.
fn sends(tool: &Tool) -> Option<Value> {
    let request = tool.request.as_ref()?;
    let mut fields = Vec::new();
    fields.extend(request.service.as_ref().map(|it| ("service", json!(it))));
    fields.push(("method", request.method.as_str().into()));
    fields.push(match &request.target {
        Target::Path(path) => ("path", path.source().into()),
        Target::Url(url) => ("url", url.source().into()),
    });
    fields.extend(request.query.as_ref().map(|it| ("query", written(it))));
    let headers = request.headers.iter().map(|(name, value)| {
        let is_credential = toolmill_secrets::is_credential_header(name);
        match value {
            Templated::Literal(_) if is_credential => (name, toolmill_secrets::REDACTED.into()),
            value => (name, written(value)),
        }
    });
    fields.extend((!request.headers.is_empty()).then(|| ("headers", headers.collect())));
    let cookies = request.cookies.iter().map(|(name, value)| match value {
        Templated::Literal(_) => (name, toolmill_secrets::REDACTED.into()),
        value => (name, written(value)),
    });
    fields.extend((!request.cookies.is_empty()).then(|| ("cookies", cookies.collect())));
    fields.extend(request.body.as_ref().map(|body| match body {
        Body::Json(it) => ("json", written(it)),
        Body::Form(it) => ("form", written(it)),
        Body::Multipart(it) => ("multipart", written(it)),
        Body::Text(it) => ("text", written(it)),
        Body::Base64(it) => ("base64", written(it)),
    }));
    Some(fields.into_iter().collect())
}

fn written(value: &Templated) -> Value {
    match value {
        Templated::Literal(literal) => literal.clone(),
        Templated::Text(template) => template.source().into(),
        Templated::List(items) => items.iter().map(written).collect(),
        Templated::Map(entries) => entries.iter().map(|(key, it)| (key, written(it))).collect(),
    }
}

fn stages(tool: &Tool) -> Vec<&'static str> {
    let all = [
        ("preprocess", tool.preprocess.is_some()),
        ("request", tool.request.is_some()),
        ("paginate", tool.paginate.is_some()),
        ("mapping", tool.mapping.is_some()),
        ("postprocess", tool.postprocess.is_some()),
        ("handler", tool.handler.is_some()),
    ];
    let present = all.into_iter().filter(|(_, is_present)| *is_present);
    present.map(|(name, _)| name).collect()
}
