//! Every operation, through its real entry point, against every kind of caller.
#![expect(clippy::unwrap_used, reason = "a test fails by panicking")]

use serde_json::{Value, json};
use toolmill_workbench::{
    Caller, Error, Grouping, Operation, Result, Role, Session, Workbench, endpoint, workbench_tools,
};

const KINDS: [&str; 6] = [
    "viewer",
    "member",
    "admin",
    "viewer agent",
    "member agent",
    "admin agent",
];
const EVERYONE: &[&str] = &KINDS;
const MEMBERS: &[&str] = &["member", "admin", "member agent", "admin agent"];
const ADMINS: &[&str] = &["admin", "admin agent"];
const HUMAN_ADMINS: &[&str] = &["admin"];

fn caller(kind: &str) -> Caller {
    let role = match kind.split(' ').next() {
        Some("viewer") => Role::Viewer,
        Some("member") => Role::Member,
        _ => Role::Admin,
    };
    if kind.ends_with("agent") {
        Caller::agent(role, "clerk")
    } else {
        Caller::person(role)
    }
}

async fn call(session: &Session, tool: &str, args: Value) -> Result<()> {
    session
        .call(tool, args.as_object().cloned().unwrap())
        .await
        .map(drop)
}

async fn perform(session: &Session, name: &str, args: Value) -> Result<()> {
    let args = args.as_object().cloned().unwrap();
    session.perform(endpoint(name)?, args).await.map(drop)
}

/// Who may, and what came of trying. A new operation does not compile until it has a row here.
async fn attempt(operation: Operation, it: &Session) -> (&'static [&'static str], Result<()>) {
    let none = json!({});
    let other = json!({"agentKey": "other"});
    let session = json!({"sessionId": "01"});
    match operation {
        Operation::Check => (EVERYONE, it.check().map(drop)),
        Operation::ListAgents => (EVERYONE, call(it, "list_agents", none).await),
        Operation::ListModels => (EVERYONE, call(it, "list_models", none).await),
        Operation::ListPresets => (EVERYONE, call(it, "list_presets", none).await),
        Operation::ListRoles => (EVERYONE, call(it, "list_roles", none).await),
        Operation::ListRuns => (EVERYONE, call(it, "list_runs", none).await),
        Operation::ListSkills => (EVERYONE, call(it, "list_skills", none).await),
        Operation::ListTools => (EVERYONE, call(it, "list_tools", none).await),
        Operation::TestTool => (
            MEMBERS,
            it.test_tool("ping", None, Default::default())
                .await
                .map(drop),
        ),
        Operation::RunAgentTest => (
            ADMINS,
            it.run_agent("other", "Hi", Vec::new(), Default::default())
                .await
                .map(drop),
        ),
        Operation::RunTests => (ADMINS, it.run_tests(Default::default()).await.map(drop)),
        Operation::WriteTestFiles => (HUMAN_ADMINS, it.prune_test_files().map(drop)),
        Operation::InspectAgentDebug => (ADMINS, it.inspect("01").map(drop)),
        Operation::GetAgent => (ADMINS, call(it, "get_agent", other).await),
        Operation::AgentsSave => (
            ADMINS,
            call(it, "agents_save", json!({"name": "New"})).await,
        ),
        Operation::UpdateAgent => (ADMINS, call(it, "update_agent", other).await),
        Operation::UpdateAgentSystemPrompt => {
            let args = json!({"agentId": "other", "systemPrompt": "New."});
            (ADMINS, call(it, "update_agent_system_prompt", args).await)
        }
        Operation::DeleteAgent => (ADMINS, call(it, "delete_agent", other).await),
        Operation::CreateSandboxAgent => {
            let args = json!({"key": "draft", "name": "Draft", "systemPrompt": "Hi."});
            (ADMINS, call(it, "create_sandbox_agent", args).await)
        }
        Operation::CreateSandboxPreset => {
            let args = json!({"key": "p", "name": "P", "providerName": "codex", "model": "m"});
            (ADMINS, call(it, "create_sandbox_preset", args).await)
        }
        Operation::CleanupSandbox => (ADMINS, call(it, "cleanup_sandbox", none).await),
        Operation::AgentHistory => (ADMINS, it.agent_history("other").map(drop)),
        Operation::CompareAgentVersions => {
            (ADMINS, perform(it, "compare_agent_versions", other).await)
        }
        Operation::RollBackAgent => (ADMINS, it.roll_back("other", Some(1), None).map(drop)),
        Operation::ExportAgent => (ADMINS, it.export_agent("other").map(drop)),
        Operation::WriteAgentFile => (HUMAN_ADMINS, it.hand_over_notes("other")),
        Operation::ImportAgent => (ADMINS, it.import_agent("new.md", "Hi.").map(drop)),
        Operation::ListNotes => (ADMINS, it.notes("clerk", None).map(drop)),
        Operation::DeleteNotes => (ADMINS, it.delete_notes("clerk", None, None).map(drop)),
        Operation::ListApprovals => (ADMINS, it.approvals(true).map(drop)),
        Operation::DecideApproval => (HUMAN_ADMINS, it.decide("01", true).map(drop)),
        Operation::Usage => (ADMINS, it.usage(Grouping::Day, None, None).map(drop)),
        Operation::ListSessions => (EVERYONE, call(it, "list_sessions", none).await),
        Operation::AgentsSpawn => (
            ADMINS,
            call(it, "agents_spawn", json!({"agentId": "other"})).await,
        ),
        Operation::ReadSession => (ADMINS, call(it, "read_session", session).await),
        Operation::WaitSession => (ADMINS, call(it, "wait_session", session).await),
        Operation::SendSessionInput => (ADMINS, call(it, "send_session_input", session).await),
        Operation::StopSession => (ADMINS, call(it, "stop_session", session).await),
        Operation::SpawnHere => (HUMAN_ADMINS, it.opening("other").map(drop)),
        Operation::ListBudgets => (ADMINS, perform(it, "list_budgets", none).await),
        Operation::ListChanges => (EVERYONE, perform(it, "list_changes", none).await),
        Operation::GetRole => (
            EVERYONE,
            perform(it, "get_role", json!({"roleId": "qa"})).await,
        ),
        Operation::GetTestResults => (ADMINS, perform(it, "get_test_results", none).await),
        Operation::ExportTest => (
            ADMINS,
            perform(it, "export_test", json!({"debugId": "01"})).await,
        ),
        Operation::WhoAmI => (EVERYONE, perform(it, "who_am_i", none).await),
        Operation::ListRevisions => (EVERYONE, perform(it, "list_revisions", none).await),
        Operation::ListEvents => (ADMINS, perform(it, "list_events", none).await),
        Operation::PublishRevision => {
            let args = json!({"files": {"tm.yaml": ""}});
            (HUMAN_ADMINS, perform(it, "publish_revision", args).await)
        }
        Operation::RollBackRevision => {
            (HUMAN_ADMINS, perform(it, "roll_back_revision", none).await)
        }
        Operation::CreateToken => {
            let args = json!({"name": "ci", "role": "viewer"});
            (HUMAN_ADMINS, perform(it, "create_token", args).await)
        }
        Operation::ListTokens => (HUMAN_ADMINS, perform(it, "list_tokens", none).await),
        Operation::RevokeToken => (
            HUMAN_ADMINS,
            perform(it, "revoke_token", json!({"name": "ci"})).await,
        ),
        Operation::PruneRuns => (HUMAN_ADMINS, perform(it, "prune_runs", none).await),
        Operation::TransferStore => (HUMAN_ADMINS, it.export_store(&mut Vec::new()).map(drop)),
        // A door does the work of this one, and the tests of `tm serve` try it there.
        Operation::ReadMetrics => (EVERYONE, it.caller().allow(operation)),
        Operation::ImportTools => (HUMAN_ADMINS, it.may_import_tools()),
        Operation::ImportPrices => (
            HUMAN_ADMINS,
            it.import_prices("absent.json").await.map(drop),
        ),
    }
}

/// The agent `clerk` with the tool `ping`, and the saved agent `other`. Neither can start anything.
async fn workspace() -> (tempfile::TempDir, Workbench) {
    let folder = tempfile::tempdir().unwrap();
    for (path, text) in [
        (
            "tm.yaml",
            "providers: {codex: {command: no-such-program}}\npresets: {default: {provider: codex}}",
        ),
        (
            "tools/ping.yaml",
            "parameters: {properties: {a: {}}, required: [a]}\nhandler: return 1",
        ),
        ("agents/clerk.md", "---\ntools: [ping]\n---\nHi."),
    ] {
        let path = folder.path().join(path);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text).unwrap();
    }
    let bench = Workbench::new(folder.path(), None, "unused".into());
    let admin = bench.session(caller("admin")).unwrap();
    call(&admin, "agents_save", json!({"name": "Other"}))
        .await
        .unwrap();
    (folder, bench)
}

#[tokio::test]
async fn each_operation_admits_exactly_its_callers() {
    for kind in KINDS {
        for &operation in Operation::ALL {
            let (_folder, bench) = workspace().await;
            let (allowed, outcome) =
                attempt(operation, &bench.session(caller(kind)).unwrap()).await;
            let is_denied = matches!(outcome, Err(Error::NeedsRole(_) | Error::Denied(_)));
            assert_eq!(
                !is_denied,
                allowed.contains(&kind),
                "{operation:?} by a {kind}: {outcome:?}"
            );
        }
    }
}

#[tokio::test]
async fn each_tool_is_an_operation_and_checks_the_role_before_its_arguments() {
    let (_folder, bench) = workspace().await;
    let viewer = bench.session(caller("viewer")).unwrap();
    for tool in workbench_tools() {
        let error = call(&viewer, &tool.name, json!({"bogus": 1}))
            .await
            .unwrap_err();
        let expected = match tool.name.as_str() {
            name if name.starts_with("list_") => "Unknown argument `bogus`.",
            "test_tool" => "Access denied. Member role required.",
            _ => "Access denied. Admin role required.",
        };
        assert!(
            error.to_string().starts_with(expected),
            "{}: {error}",
            tool.name
        );
    }
}
