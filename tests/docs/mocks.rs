//! What the pages take for granted: APIs, a model, MCP servers and some files.

use serde_json::{Value, json};
use toolmill_testkit::{Project, Request, Response, Server, model};

use crate::markdown::checkout;

pub fn start() -> Server {
    Server::start(|request| {
        let path = request.target.split('?').next().unwrap();
        let body = match path {
            "/v1/chat/completions" => return chat(&request.json()),
            "/mcp" => return mcp(request),
            "/v1/charges" => json!({"data": [{"id": "ch_1", "amount": 5}], "has_more": false}),
            "/orders" => json!({"items": [{"id": 1}], "more": false}),
            "/invoices/INV-2026-001" => json!({"status": "paid", "total": 1250}),
            "/invoices/INV-2026-002" => json!({"status": "overdue", "total": 89.5}),
            _ if request.method == "POST" => json!({"ok": true}),
            _ => return Response::new(404, "The mocks have no such path."),
        };
        Response::json(200, body)
    })
}

fn chat(request: &Value) -> Response {
    let last = request["messages"].as_array().unwrap().last().unwrap();
    let offers = |tool: &str| request["tools"].to_string().contains(tool);
    if offers("end_conversation") && last["content"] == "Yes, it is paid." {
        model::calls(&[("end_conversation", json!({}))])
    } else if offers("closeIssue") && last["content"] == "Yes, do it" {
        model::calls(&[("closeIssue", json!({"number": 1}))])
    } else if offers("sendInvoice") && last["content"] == "Send INV-2026-002 to ada@example.com" {
        let args = json!({"id": "INV-2026-002", "to": "ada@example.com"});
        model::calls(&[("sendInvoice", args)])
    } else if offers("findOrders") && last["content"] == "What has Ada ordered?" {
        model::calls(&[("findOrders", json!({"customer": "ada"}))])
    } else if offers("findNotes") && last["content"] == "Where is the printer?" {
        model::calls(&[("findNotes", json!({"text": "printer"}))])
    } else if offers("searchHandbook") && last["role"] == "user" {
        model::calls(&[("searchHandbook", json!({"query": last["content"]}))])
    } else if offers("search_tools") && last["content"] == "Who is customer 1?" {
        model::calls(&[("search_tools", json!({"query": "get customer"}))])
    } else if offers("call_tool") && last["content"].to_string().contains("shop_get_customers") {
        let call = json!({"name": "shop_get_customers", "arguments": {"id": 1}});
        model::calls(&[("call_tool", call)])
    } else if request["response_format"].is_object() {
        model::says(r#"{"city": "Lyon"}"#)
    } else if last["role"] == "user" && offers("getInvoice") {
        model::calls(&[("getInvoice", json!({"id": "INV-2026-001"}))])
    } else if request["messages"][0]
        .to_string()
        .contains("Always give the amount")
    {
        model::says("Yes, all 1250 of it is paid.")
    } else {
        model::says("Yes, it is paid.")
    }
}

fn mcp(request: &Request) -> Response {
    let message: Value = serde_json::from_slice(&request.body).unwrap_or_default();
    let tool = |name| {
        let properties = json!({"path": {"type": "string"}, "head": {"type": "number"}});
        let schema = json!({"type": "object", "properties": properties});
        json!({"name": name, "inputSchema": schema, "annotations": {"readOnlyHint": true}})
    };
    let result = match message["method"].as_str().unwrap_or_default() {
        "initialize" => json!({"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}}),
        "notifications/initialized" => return Response::new(202, ""),
        "tools/list" => json!({"tools": [tool("read_text_file"), tool("search")]}),
        "tools/call" => json!({"content": [{"type": "text", "text": "A note"}]}),
        _ => return Response::new(405, ""),
    };
    let answer = json!({"jsonrpc": "2.0", "id": message["id"], "result": result});
    Response::json(200, answer)
}

/// For the end of a guide's tm.yaml, in the place of the reader's model.
pub fn model_settings(mock: &Server) -> String {
    let url = &mock.url;
    format!(
        "
providers:
  mock: {{kind: openai-chat, base_url: '{url}/v1'}}
  openai: {{base_url: '{url}/v1'}}
presets: {{default: {{provider: mock, model: small-1}}}}
"
    )
}

/// For the end of any other tm.yaml.
pub fn models_and_servers(mock: &Server) -> String {
    let (url, server) = (&mock.url, json!({"url": format!("{}/mcp", mock.url)}));
    format!(
        "
providers:
  mock: {{kind: openai-chat, base_url: '{url}/v1'}}
  codex: {{command: /bin/echo}}
presets: {{default: {{provider: mock, model: small-1}}, spare: {{provider: mock, model: small-2}}}}
mcp_servers: {{files: {server}, tickets: {server}, browser: {server}}}
"
    )
}

/// The variables, and the files that a reader would have downloaded.
pub fn inputs(mock: &Server) -> [(&'static str, String); 4] {
    let customers = json!({"get": {"operationId": "GetCustomers"}});
    let stripe = json!({
        "openapi": "3.0.3",
        "info": {"title": "Stripe"},
        "servers": [{"url": mock.url}],
        "paths": {"/v1/customers": customers},
    });
    let price = json!({"litellm_provider": "openai", "mode": "chat", "input_cost_per_token": 1e-6, "output_cost_per_token": 2e-6});
    let variables = format!(
        "DEMO_BILLING_URL={}\nDEMO_BILLING_TOKEN=made-up-token\nSIGNING_KEY=made-up-key\n",
        mock.url
    );
    [
        (".env", variables),
        ("stripe.yaml", stripe.to_string()),
        ("catalogue.json", json!({"large-1": price}).to_string()),
        ("scan.pdf", "%PDF-1.7".to_owned()),
    ]
}

/// The example, less its cases and their recordings, which are those of another model.
pub fn workspace(mock: &Server) -> Project {
    let read = |name| std::fs::read_to_string(checkout().join("examples/billing").join(name));
    let more = format!(
        "  stripe: {{base_url: '{}'}}\nvars: {{region: eu}}{}",
        mock.url,
        models_and_servers(mock)
    );
    let project = Project::new(&(read("tm.yaml").unwrap() + &more)).with("empty/tm.yaml", "");
    for name in [
        "agents/support_client.md",
        "tests/emails.csv",
        "tools/classifyEmail.yaml",
        "tools/getInvoice.yaml",
        "tools/listOrders.yaml",
        "tools/sendInvoice.yaml",
    ] {
        project.write(name, read(name).unwrap());
    }
    for (name, text) in inputs(mock) {
        project.write(name, text);
    }
    project
}

/// The home folder of a guide's reader, with an empty folder `guide` to work in.
pub fn home() -> Project {
    let home = Project::empty()
        .with(".curlrc", "fail\nsilent\nshow-error\n")
        .with(
            ".gitconfig",
            "[user]\nname = Test\nemail = test@example.com\n",
        );
    std::fs::create_dir(home.path("guide")).unwrap();
    home
}

/// A folder with an agent in Python, whose calls to OpenAI go to the mock.
pub fn workspace_with_programs(mock: &Server) -> Project {
    let url = &mock.url;
    let settings = format!(
        "providers: {{openai: {{base_url: '{url}/v1'}}}}\nservices: {{billing: {{base_url: '{url}'}}}}\n"
    );
    Project::new(&settings)
        .with("agent.py", include_str!("../programs/agent.py"))
        .with("service.py", include_str!("../programs/service.py"))
}

/// Links each of the machine's programs that `names` lists into the project's folder `bin`.
pub fn link_programs(project: &Project, names: &[&str]) {
    let path = std::env::var_os("PATH").unwrap();
    for name in names {
        let mut candidates = std::env::split_paths(&path).map(|it| it.join(name));
        let program = candidates.find(|it| it.is_file());
        let program = program.unwrap_or_else(|| panic!("the manual's examples need {name}"));
        std::fs::create_dir_all(project.path("bin")).unwrap();
        std::os::unix::fs::symlink(program, project.path("bin").join(name)).unwrap();
    }
}
