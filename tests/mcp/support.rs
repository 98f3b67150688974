use std::sync::Mutex;
use std::sync::mpsc::{Sender, channel};

use serde_json::{Value, json};
pub use toolmill_testkit::column;
use toolmill_testkit::{Mcp, Project, Request, Response, Server, model};

pub const NEWEST: &str = "2026-07-28";
pub const OLDER: [&str; 4] = ["2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25"];

const GET_INVOICE: &str = "description: Get an invoice
parameters: {properties: {id: {type: string}}, required: [id]}
args_fixture: {id: INV-1}
request: {service: api, path: '/invoices/{{ args.id }}'}";

const SEND_INVOICE: &str = "description: Send an invoice
parameters: {additionalProperties: true}
request: {service: api, method: POST, path: /send, json: {data: '{{ args.data }}'}}";

/// Two tools and the agent `clerk`, which has the first. `server` is both their API and the model.
pub fn workspace(server: &Server) -> Project {
    let service = format!(
        "services:\n  api: {{base_url: '{}', auth: {{bearer: '{{{{ secrets.TOKEN }}}}'}}}}\n",
        server.url
    );
    Project::new(&(service + &model::settings(server)))
        .with(".env", "TOKEN=secret-token-123")
        .with("tools/getInvoice.yaml", GET_INVOICE)
        .with("tools/sendInvoice.yaml", SEND_INVOICE)
        .with(
            "agents/clerk.md",
            "---\nname: Clerk\ndescription: Finds invoices\ntools: [getInvoice]\n---\nYou are the clerk.",
        )
}

pub fn paid() -> Response {
    Response::json(200, json!({"paid": true}))
}

/// For tests in which the API only has to answer.
pub fn setup() -> (Project, Server) {
    let api = Server::replying([paid()]);
    (workspace(&api), api)
}

/// A server that holds each request until it is sent a `()`.
pub fn gated(answer: fn(&Request) -> Response) -> (Server, Sender<()>) {
    let (open, gate) = channel();
    let gate = Mutex::new(gate);
    let server = Server::start(move |request| {
        let _ = gate.lock().unwrap().recv();
        answer(request)
    });
    (server, open)
}

pub fn serve(project: &Project, flags: &[&str]) -> Mcp {
    Mcp::start(&mut project.command(&[&["mcp"], flags].concat()))
}

/// The parameters of `initialize`.
pub fn hello(revision: &str) -> Value {
    json!({"protocolVersion": revision, "capabilities": {}, "clientInfo": {"name": "test", "version": "0"}})
}

/// `params` with what the newest revision wants in place of a handshake.
pub fn newest(mut params: Value) -> Value {
    params["_meta"] = json!({
        "io.modelcontextprotocol/protocolVersion": NEWEST,
        "io.modelcontextprotocol/clientCapabilities": {},
    });
    params
}

/// The parameters of `tools/call`.
pub fn tool_call(name: &str, args: Value) -> Value {
    json!({"name": name, "arguments": args})
}

pub fn ask_clerk(input: &str) -> Value {
    tool_call(
        "run_agent_test",
        json!({"agentKey": "clerk", "input": input}),
    )
}

pub fn line(id: u64, method: &str, params: Value) -> String {
    json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params}).to_string()
}

#[track_caller]
pub fn result(mcp: &mut Mcp, method: &str, params: Value) -> Value {
    let mut response = mcp.request(method, params);
    assert!(response["result"].is_object(), "{response}");
    response["result"].take()
}

pub fn answer_to(mcp: &mut Mcp, id: u64) -> Value {
    mcp.receive(|message| message["id"] == id).unwrap()
}

pub fn tool_names(mcp: &mut Mcp) -> Value {
    column(&result(mcp, "tools/list", json!({}))["tools"], "name")
}

/// Asserts that `actual` has each field of `expected`.
#[track_caller]
pub fn assert_fields(actual: &Value, expected: Value) {
    for (name, value) in expected.as_object().unwrap() {
        assert_eq!(actual.get(name), Some(value), "`{name}` of {actual:#}");
    }
}
