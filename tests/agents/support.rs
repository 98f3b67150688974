use serde_json::Value;
pub use toolmill_testkit::column;
use toolmill_testkit::{Mcp, Project, Server, model};

/// Two tools, a skill, a code agent, a second model API with an account, and the CLI `codex`.
pub fn workspace(model: &Server) -> Project {
    let providers = format!(
        "providers:\n  other: {{kind: anthropic, base_url: '{0}', api_key: main-key-123, accounts: {{team: {{api_key: team-key-456}}}}}}\n  codex: {{accounts: {{work: {{config_dir: /tmp/work}}}}}}\n",
        model.url
    );
    let settings = model::settings(model).replace("providers:\n", &providers);
    Project::new(&(settings + "  large: {provider: mock, model: large-1, stream: false}\n"))
        .with(
            "tools/getInvoice.yaml",
            "description: Get one\neffect: read\nhandler: 'return {paid: true}'",
        )
        .with(
            "tools/sendInvoice.yaml",
            "description: Send one\nhandler: 'return {sent: true}'",
        )
        .with(
            "skills/refunds/SKILL.md",
            "---\nname: refunds\ndescription: How to refund\n---\nRefund within 30 days.",
        )
        .with(
            "agents/clerk.md",
            "---\ntools: [getInvoice]\n---\nYou are the clerk.",
        )
}

/// For tests in which the model only has to answer.
pub fn setup() -> (Project, Server) {
    let model = Server::replying([model::says("Done.")]);
    (workspace(&model), model)
}

pub fn person(project: &Project) -> Mcp {
    Mcp::start(&mut project.command(&["mcp"]))
}

pub fn agent(project: &Project, key: &str) -> Mcp {
    Mcp::start(project.command(&["mcp"]).env("TM_AGENT_ID", key))
}

/// The body of the model's latest request.
pub fn last_request(model: &Server) -> Value {
    model.requests().last().unwrap().json()
}

pub fn last_prompt(model: &Server) -> String {
    last_request(model)["messages"][0]["content"]
        .as_str()
        .unwrap()
        .to_owned()
}

/// The names of the tools in the model's latest request.
pub fn last_offer(model: &Server) -> Value {
    let tools = last_request(model)["tools"]
        .as_array()
        .cloned()
        .unwrap_or_default();
    tools
        .iter()
        .map(|tool| tool["function"]["name"].clone())
        .collect()
}

/// The fields of a stored or code agent, read by a new process.
pub fn shown(project: &Project, key: &str) -> Value {
    project.json(0, &["agents", "show", key])["agent"].take()
}

/// Every version of every agent, to show that nothing changed.
pub fn version_count(project: &Project) -> u32 {
    let sql = "SELECT count(*) FROM agent_versions";
    database(project)
        .query_row(sql, [], |row| row.get(0))
        .unwrap()
}

pub fn database(project: &Project) -> rusqlite::Connection {
    rusqlite::Connection::open(project.path(".tm/store.db")).unwrap()
}
