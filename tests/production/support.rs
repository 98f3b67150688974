//! A workspace with one agent and one tool, and a stand-in for its model and its API.

use serde_json::{Value, json};
use toolmill_testkit::{Project, Request, Response, Server, model};

/// Looks up the invoice that is the message's last word, and says what came back. As a judge, it fails
/// an overdue invoice and has no grade for a draft.
fn answer(request: &Request) -> Response {
    if let Some(id) = request.target.strip_prefix("/invoices/") {
        return Response::json(200, json!({"status": id.split('-').next()}));
    }
    let body = request.json();
    let last = body["messages"].as_array().unwrap().last().unwrap();
    let text = last["content"].as_str().unwrap();
    match (text.contains("rubric"), last["role"] == "tool") {
        (true, _) if text.contains("overdue") => model::says("FAIL\nIt is bad news."),
        (true, _) if text.contains("draft") => model::says("Who knows?"),
        (true, _) => model::says("PASS\nIt is good news."),
        (_, true) => model::says(&format!("I found {text}")),
        _ if text == "Crash" => Response::json(400, json!({"error": {"message": "refused"}})),
        _ if text.contains('-') => {
            model::calls(&[("getInvoice", json!({"id": text.rsplit(' ').next()}))])
        }
        _ => model::says("Hello."),
    }
}

pub fn start_mock() -> Server {
    Server::start(answer)
}

pub fn workspace(mock: &Server) -> Project {
    let service = format!(
        "services:\n  billing: {{base_url: '{}', headers: {{X-Key: '{{{{ secrets.BILLING_KEY }}}}'}}}}\nenvironments:\n  prod: {{}}\n",
        mock.url
    );
    let tool = "description: Reads an invoice.\nparameters: {properties: {id: {type: string}}}\nrequest: {service: billing, path: '/invoices/{{ args.id }}'}\n";
    Project::new(&(model::settings(mock) + &service))
        .with(".env", format!("BILLING_KEY={SECRET}\n"))
        .with("tools/getInvoice.yaml", tool)
        .with(
            "agents/clerk.md",
            "---\ntools: [getInvoice]\n---\nYou look up invoices.\n",
        )
}

pub const SECRET: &str = "made-up-billing-secret";

/// Runs the agent, and gives the run's id.
pub fn chat(project: &Project, message: &str) -> String {
    let reply = project
        .tm(&["test-chat", "clerk", message, "--json"])
        .json();
    reply["debugId"].as_str().unwrap().to_owned()
}

/// The runs that `tm runs` lists with `filters`.
pub fn listed(project: &Project, filters: &[&str]) -> Value {
    project.json(0, &[&["runs"], filters].concat())["runs"].take()
}

pub fn feedback_route(id: &str) -> String {
    format!("POST /api/v1/runs/{id}/feedback")
}
