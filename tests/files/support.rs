use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};
use toolmill_testkit::{Answer, Project, Request, Response, Served, Server, model};

/// Bytes that start as a PNG does, and do not compress.
pub fn png() -> Vec<u8> {
    noise_after(b"\x89PNG\r\n\x1a\n", 1)
}

/// The image that the tools give.
pub fn chart() -> Vec<u8> {
    noise_after(b"\x89PNG\r\n\x1a\n", 2)
}

pub fn pdf() -> Vec<u8> {
    noise_after(b"%PDF-1.7\n", 3)
}

/// About the size of each of those.
pub const SIZE: usize = 40_000;

fn noise_after(start: &[u8], mut state: u32) -> Vec<u8> {
    let noise = (0..SIZE).map(|_| {
        state = state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
        state.to_be_bytes()[0]
    });
    start.iter().copied().chain(noise).collect()
}

pub fn base64(bytes: &[u8]) -> String {
    STANDARD.encode(bytes)
}

/// Whether `text` has some of the base64 of `bytes`.
pub fn has_bytes(text: &str, bytes: &[u8]) -> bool {
    text.contains(&base64(bytes)[100..160])
}

pub fn upload(name: &str, bytes: &[u8]) -> Value {
    json!({"name": name, "base64": base64(bytes)})
}

/// An API that gives files, and an MCP server at /mcp.
pub fn api() -> Server {
    Server::start(|request| match request.target.as_str() {
        "/chart" => Response::new(200, chart()).header("content-type", "image/png"),
        "/report" => Response::new(200, pdf()).header("content-type", "application/octet-stream"),
        "/archive" => Response::new(200, &pdf()[9..]).header("content-type", "application/zip"),
        "/mcp" => mcp(request),
        _ => Response::json(200, json!({"stored": true})),
    })
}

fn mcp(request: &Request) -> Response {
    let message: Value = serde_json::from_slice(&request.body).unwrap_or_default();
    let tool = |name| json!({"name": name, "inputSchema": {"type": "object", "properties": {"data": {"type": "string"}}}, "annotations": {"readOnlyHint": true}});
    let image = json!({"type": "image", "mimeType": "image/png", "data": base64(&chart())});
    let result = match message["method"].as_str().unwrap_or_default() {
        "initialize" => json!({"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}}),
        "notifications/initialized" => return Response::new(202, ""),
        "tools/list" => json!({"tools": [tool("shot"), tool("echo")]}),
        "tools/call" if message["params"]["name"] == "echo" => {
            json!({"content": [{"type": "text", "text": message["params"]["arguments"]["data"]}]})
        }
        "tools/call" => json!({"content": [{"type": "text", "text": "The screen"}, image]}),
        _ => return Response::new(405, ""),
    };
    Response::json(
        200,
        json!({"jsonrpc": "2.0", "id": message["id"], "result": result}),
    )
}

/// The agent `clerk`, with tools that get and send files. `settings` has its models.
pub fn workspace_with(api: &Server, settings: &str) -> Project {
    let url = &api.url;
    let mut project = Project::new(&format!(
        "services: {{api: {{base_url: '{url}'}}}}\nmcp_servers: {{screen: {{url: '{url}/mcp'}}}}\n{settings}"
    ))
    .with("agents/clerk.md", "---\ntools: ['*', 'screen__*']\n---\nHelp.");
    for name in ["chart", "report", "archive"] {
        let tool = format!("description: Get it\nrequest: {{service: api, path: /{name}}}");
        project = project.with(&format!("tools/{name}.yaml"), tool);
    }
    for (name, body) in [
        ("raw", "base64: '{{ args.data }}'"),
        (
            "part",
            "multipart: {f: {filename: f.png, base64: '{{ args.data }}'}}",
        ),
        ("form", "form: {f: '{{ args.data }}'}"),
        (
            "inline",
            "json: {f: 'data:image/png;base64,{{ args.data }}'}",
        ),
    ] {
        let tool = format!(
            "description: Send it\nparameters: {{properties: {{data: {{type: string, contentEncoding: base64}}}}}}\nrequest: {{service: api, method: POST, path: /{name}, {body}}}"
        );
        project = project.with(&format!("tools/{name}.yaml"), tool);
    }
    project
}

pub fn workspace(api: &Server, model: &Server) -> Project {
    workspace_with(api, &model::settings(model))
}

/// A model that calls, one in each turn, the tools that the user names after `call`. Each gets the
/// last reference that the model was told of.
pub fn obedient(request: &Request) -> Response {
    let body = request.json();
    let messages = body["messages"].as_array().unwrap();
    let is_order =
        |it: &Value| it["role"] == "user" && !it.to_string().contains("not from the user");
    let since = &messages[messages.iter().rposition(is_order).unwrap()..];
    let content = &since[0]["content"];
    let text = content
        .as_array()
        .map_or(content, |parts| &parts.last().unwrap()["text"]);
    let line = text.as_str().unwrap().lines().next().unwrap();
    let mut tools = line
        .strip_prefix("call ")
        .into_iter()
        .flat_map(|it| it.split(' '));
    let turns = since.iter().filter(|it| it["role"] == "assistant").count();
    let sent = request.text();
    match tools.nth(turns) {
        None => model::says("Done."),
        Some(tool @ ("chart" | "report" | "archive" | "screen__shot")) => {
            model::calls(&[(tool, json!({}))])
        }
        Some(tool) => {
            let at = sent.rfind("attachment:");
            let reference = at.map_or("attachment:0123456789ab", |at| &sent[at..at + 23]);
            model::calls(&[(tool, json!({"data": reference}))])
        }
    }
}

pub fn ask(served: &Served, body: Value) -> Answer {
    served.admin.ask("POST /api/v1/agents/clerk/runs", &body)
}

/// The reply to `input` with the image `shot.png`.
pub fn ask_with_image(served: &Served, input: &str) -> Value {
    ask(
        served,
        json!({"input": input, "files": [upload("shot.png", &png())]}),
    )
    .json()
}

pub fn last_request(server: &Server) -> Request {
    server.requests().pop().unwrap()
}

#[track_caller]
pub fn trace(project: &Project, reply: &Value) -> Value {
    project.json(0, &["inspect", reply["debugId"].as_str().unwrap()])
}
