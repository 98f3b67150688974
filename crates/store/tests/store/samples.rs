//! Things to store.

use jiff::Timestamp;
use serde_json::json;
use toolmill_store::*;
use toolmill_trace::{Entry, NewEntries, Run, RunKind, Status, Usage};

/// What PostgreSQL cannot keep as it is, what stands in for that, and what SQL would act on.
pub const AWKWARD: &str = "a\0b\u{1}\u{2}\u{1}\u{1} '\"\\ ?1 $1 é😀";

pub const ANN: Authorship<'_> = Authorship {
    author: "ann",
    reason: Some(AWKWARD),
};

pub fn second(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}

pub fn run(id: &str, at: i64) -> Run {
    let mut run = Run::new(id.to_owned(), RunKind::Tool, "getInvoice");
    (run.created_at, run.run_status, run.duration_ms) = (second(at), Status::Success, 0.1 + 0.2);
    run
}

pub fn stored_run(id: &str, at: i64) -> EncodedRun {
    EncodedRun::of(run(id, at)).unwrap()
}

pub fn feedback(author: &str, rating: Rating) -> Feedback {
    Feedback {
        rating,
        comment: Some(AWKWARD.to_owned()),
        author: author.to_owned(),
        created_at: second(2),
    }
}

pub fn score(name: &str, failures: &[&str]) -> Score {
    Score {
        name: name.to_owned(),
        passed: failures.is_empty(),
        failures: failures.iter().map(|it| (*it).to_owned()).collect(),
        author: "ann".to_owned(),
        created_at: second(2),
    }
}

pub fn lease(run_id: &str, owner: &str) -> Lease {
    Lease {
        run_id: run_id.to_owned(),
        agent: format!("agent of {run_id}"),
        owner: owner.to_owned(),
        process: None,
    }
}

pub fn new_entries(entries: Vec<Entry>) -> EncodedEntries {
    let new = NewEntries {
        entries,
        tools: Default::default(),
        usage: Usage::new(1, 2),
        cost: None,
        duration_ms: 5.0,
    };
    EncodedEntries::of(new).unwrap()
}

pub fn named(name: &str) -> Definition {
    Definition {
        name: name.to_owned(),
        ..Definition::default()
    }
}

pub fn token(name: &str) -> Token {
    Token {
        runs: Vec::new(),
        name: name.to_owned(),
        role: "member".to_owned(),
        agent: Some("helper".to_owned()),
        created_at: second(1),
        created_by: "ann".to_owned(),
        expires_at: None,
        revoked_at: None,
    }
}

pub fn files(files: &[(&str, &[u8])]) -> Files {
    (files
        .iter()
        .map(|(path, content)| (path.to_string(), content.to_vec())))
    .collect()
}

pub fn booking<'a>(
    user: &'a str,
    cost: Option<f64>,
    spenders: &'a [Spender<'a>],
) -> LedgerEntry<'a> {
    LedgerEntry {
        reservation: None,
        run_id: "run",
        root_id: "root",
        user: Some(user),
        agent: None,
        provider: "gateway",
        model: "small",
        usage: Usage {
            total_tokens: u64::MAX,
            prompt_tokens: 2,
            ..Usage::default()
        },
        cost,
        price: Some(json!({"input": 1})),
        spenders,
        counted: Spent {
            tokens: 3,
            usd: cost.unwrap_or(0.0),
        },
    }
}

pub fn proposal(id: &str, agent: &str) -> Approval {
    Approval {
        id: id.to_owned(),
        agent_id: agent.to_owned(),
        state: ApprovalState::Pending,
        created_at: second(1),
        author: "bob".to_owned(),
        reason: Some(AWKWARD.to_owned()),
        decided_by: None,
        request: ApprovalRequest::Prompt {
            current: String::new(),
            proposed: AWKWARD.to_owned(),
            file: None,
            comparison: None,
        },
    }
}

pub fn preset(key: &str, expires_at: Timestamp) -> StoredPreset {
    StoredPreset {
        key: key.to_owned(),
        name: key.to_owned(),
        owner: "ann".to_owned(),
        expires_at,
        definition: json!({"z": 1, "a": 2}),
    }
}

pub fn notebook(user: Option<Option<&str>>) -> Notebook<'_> {
    Notebook {
        source: "db",
        agent: "helper",
        user,
    }
}

/// A row in every table, and the newest note and event deleted.
pub fn fill(store: &Transaction<'_>) -> Result<()> {
    store.create_agent("helper", AgentKind::Saved, None, named(AWKWARD), ANN)?;
    store.put_preset(&preset("fast", Timestamp::MAX))?;
    store.put_approval(&proposal("p1", "helper"))?;
    store.add_note(notebook(Some(Some(AWKWARD))), AWKWARD, 9)?;
    store.add_note(notebook(Some(None)), "deleted", 9)?;
    store.delete_notes(notebook(Some(None)), None)?;
    store.create_token(&token("ci"), "hash")?;
    store.publish(&files(&[("tm.yaml", b"\0\xff"), ("empty", b"")]), ANN)?;
    store.book(&booking(
        AWKWARD,
        Some(0.1),
        &[Spender::User(Some(AWKWARD))],
    ))?;
    let session = json!({
        "sessionId": "s1", "agentId": "helper", "state": "running", "isThrowaway": false,
        "author": AWKWARD, "depth": 1, "createdAt": store.now,
    });
    store.put_session(&serde_json::from_value(session).unwrap(), "ann")?;
    store.put_screen("s1", &toolmill_store::StoredScreen::default())?;
    store.add_input(
        "s1",
        &toolmill_store::SessionInput::Keys(AWKWARD.to_owned()),
    )?;
    store.add_event("tool", "ann", &json!({}))?;
    store.prune(Timestamp::MAX, 9)?;
    let link = SignIn {
        token_hash: None,
        owns_token: false,
        expires_at: Timestamp::MAX,
    };
    store.add_sign_in("code", &link)?;
    let request = toolmill_store::RunRequest {
        run_id: "r1".to_owned(),
        idempotency_key: Some(AWKWARD.to_owned()),
        ..Default::default()
    };
    store.add_run_request(&request)?;
    store.add_delivery("", "triage", "d1", "r1")?;
    store.put_schedule(
        "",
        &toolmill_store::StoredSchedule {
            task: "triage".to_owned(),
            next_at: Some(store.now),
            ..Default::default()
        },
    )?;
    store.put_durable_run(&toolmill_store::DurableRun {
        run_id: "r1".to_owned(),
        due_at: None,
        environment: "staging".to_owned(),
        attempts: 2,
        expires_at: Some(store.now),
        is_cancelled: false,
        setup: json!({"revision": "abc"}),
    })?;
    store.add_to_stream("r1", 1, "[]")?;
    store.add_submission("k1", "ann", AWKWARD)?;
    store.take_lease(&lease("w1", "me"))?;
    store.append_to_run("w1", 0, &new_entries(Vec::new()))?;
    store.reserve(
        "c1",
        &[Spender::Workspace],
        Spent::default(),
        Timestamp::MAX,
    )?;
    store.note_folder_published("r")?;
    store.add_test_report("t1", &json!({"filter": AWKWARD}), &[AWKWARD])?;
    let mut replay = run("r0", 1);
    replay.system_prompt = Some(AWKWARD.repeat(100));
    store.add_replay(&EncodedRun::of(replay)?, "t1", true)?;
    store.put_feedback("r1", &feedback("ann", Rating::Down))?;
    store.put_score("r1", &score("polite", &[AWKWARD]))?;
    store.add_run(&stored_run("r1", 1))
}
