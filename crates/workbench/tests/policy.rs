//! Every operation, through its real entry point, against every kind of caller.
#![expect(clippy::unwrap_used, reason = "a test fails by panicking")]

use serde_json::{Value, json};
use toolmill_api::{Caller, Error, Result, Role};
use toolmill_runtime::{RequestContext, RunSpec, Runtime, run_agent, test_tool};
use toolmill_suite::{TestWriter, check_drift, prune_test_files, run_tests};
use toolmill_workbench::{
    agents, call, call_tool, endpoints, import, prices, sessions, sign_in, tool_definitions, upkeep,
};

const KINDS: [&str; 7] = [
    "app",
    "viewer",
    "member",
    "admin",
    "viewer agent",
    "member agent",
    "admin agent",
];
const VIEWERS: &[&str] = KINDS.split_at(1).1;
const APPS: &[&str] = &["app", "admin", "admin agent"];
const MEMBERS: &[&str] = &["member", "admin", "member agent", "admin agent"];
const ADMINS: &[&str] = &["admin", "admin agent"];
const HUMAN_ADMINS: &[&str] = &["admin"];

fn caller(kind: &str) -> Caller {
    let role = match kind.split(' ').next() {
        Some("app") => Role::App,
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

/// Who may ask for each operation. The rules are repeated here so that a change to one is deliberate.
const OPERATIONS: [(&[&str], &str); 5] = [
    (APPS, "cancel_run continue_run get_answer give_feedback"),
    (
        VIEWERS,
        "get_role list_agents list_changes list_models list_presets list_revisions list_roles \
         list_runs list_sessions list_skills list_tasks list_tools who_am_i",
    ),
    (MEMBERS, "test_tool"),
    (
        ADMINS,
        "agent_history agents_save agents_spawn cleanup_sandbox compare compare_agent_versions \
         create_sandbox_agent create_sandbox_preset delete_agent delete_notes export_agent \
         export_test get_agent get_approval get_reviews get_test_results import_agent inspect_agent_debug list_approvals \
         list_budgets list_conversations list_deleted_agents list_events list_notes \
         list_unsynced_files read_session roll_back_agent run_agent_test run_task run_tests \
         send_session_input stop_session update_agent update_agent_system_prompt usage wait_session",
    ),
    (
        HUMAN_ADMINS,
        "create_token decide_approval list_tokens prune_runs publish_revision resume_run revoke_token \
         roll_back_revision score_run",
    ),
];

/// What the command line and the library call directly: who may, and what came of trying.
#[rustfmt::skip]
async fn direct_calls(cx: &RequestContext) -> Vec<(&'static str, &'static [&'static str], Result<()>)> {
    let spec = RunSpec::default;
    let file = cx.workspace.root().join("exported.md");
    vec![
        ("test_tool", MEMBERS, test_tool(cx, "ping", None, spec()).await.map(drop)),
        ("run_agent", ADMINS, run_agent(cx, "other", "Hi", spec()).await.map(drop)),
        ("stored_run", ADMINS, cx.stored_run("01").map(drop)),
        ("run_tests", ADMINS, run_tests(cx, Default::default()).await.map(drop)),
        ("check_drift", ADMINS, check_drift(cx, &Default::default()).await.map(drop)),
        ("prune_test_files", HUMAN_ADMINS, prune_test_files(cx).map(drop)),
        ("TestWriter", HUMAN_ADMINS, TestWriter::new(cx, "saved", false).map(drop)),
        ("write_agent_file", HUMAN_ADMINS, agents::write_agent_file(&cx.caller, &file, "", true)),
        ("hand_over_notes", HUMAN_ADMINS, agents::hand_over_notes(cx, "other")),
        ("opening", HUMAN_ADMINS, sessions::opening(cx, "other").map(drop)),
        ("spawn_command", HUMAN_ADMINS, sessions::spawn_command(cx, "absent", None, None).map(drop)),
        ("spawn_here", HUMAN_ADMINS, sessions::spawn_here(cx, "other", "", spec()).await.map(drop)),
        ("sign_in_code", HUMAN_ADMINS, sign_in::sign_in_code(cx).map(drop)),
        ("apply_retention", HUMAN_ADMINS, upkeep::apply_retention(cx)),
        ("export_store", HUMAN_ADMINS, upkeep::export_store(cx, &mut Vec::new()).map(drop)),
        ("import_store", HUMAN_ADMINS, upkeep::import_store(cx, &mut &b""[..]).map(drop)),
        ("import_curl", HUMAN_ADMINS, import::import_curl(cx, &[], &Default::default(), true).map(drop)),
        ("import_prices", HUMAN_ADMINS, prices::import_prices(cx, "absent.json").await.map(drop)),
    ]
}

fn object(args: Value) -> serde_json::Map<String, Value> {
    args.as_object().cloned().unwrap()
}

/// The agent `clerk` with the tool `ping`, and the saved agent `other`. Neither can start anything.
async fn workspace() -> (tempfile::TempDir, Runtime) {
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
    let runtime = toolmill_workbench::open(folder.path(), None, "unused".into());
    let admin = runtime.request(caller("admin")).unwrap();
    let saved = call_tool(&admin, "agents_save", object(json!({"name": "Other"}))).await;
    saved.unwrap();
    (folder, runtime)
}

#[tokio::test]
async fn each_operation_admits_exactly_its_callers_before_it_reads_its_arguments() {
    let (_folder, runtime) = workspace().await;
    for endpoint in endpoints() {
        let name = endpoint.name;
        let row = OPERATIONS
            .iter()
            .find(|(_, names)| names.split(' ').any(|known| known == name));
        let (allowed, _) = row.unwrap_or_else(|| panic!("{name} has no row"));
        for kind in KINDS {
            let cx = runtime.request(caller(kind)).unwrap();
            let error = call(&cx, endpoint, object(json!({"bogus": 1})))
                .await
                .unwrap_err();
            let expected = if allowed.contains(&kind) {
                "Unknown argument `bogus`."
            } else {
                "Access denied."
            };
            assert!(
                error.to_string().starts_with(expected),
                "{name} by a {kind}: {error}"
            );
        }
    }
}

#[tokio::test]
async fn each_direct_call_admits_exactly_its_callers() {
    for kind in KINDS {
        let (_folder, runtime) = workspace().await;
        for (name, allowed, outcome) in direct_calls(&runtime.request(caller(kind)).unwrap()).await
        {
            let is_denied = matches!(outcome, Err(Error::Denied(_)));
            assert_eq!(
                !is_denied,
                allowed.contains(&kind),
                "{name} by a {kind}: {outcome:?}"
            );
        }
    }
}

#[tokio::test]
async fn only_an_operation_with_an_effect_is_a_tool() {
    let (_folder, runtime) = workspace().await;
    let admin = runtime.request(caller("admin")).unwrap();
    let tools = tool_definitions();
    for endpoint in endpoints() {
        let error = call_tool(&admin, endpoint.name, object(json!({"bogus": 1})))
            .await
            .unwrap_err();
        let is_listed = tools.iter().any(|tool| tool.name == endpoint.name);
        let expected = if is_listed {
            "Unknown argument"
        } else {
            "The workbench has no tool"
        };
        assert!(
            error.to_string().starts_with(expected),
            "{}: {error}",
            endpoint.name
        );
    }
}
