//! A state that is read a piece at a time behaves as the whole value would.

use serde_json::{Value, json};
use toolmill_payload::Payload;
use toolmill_script::{Engine, State, StateScript};
use toolmill_testkit::for_all;
use toolmill_testkit::proptest::collection::vec;
use toolmill_testkit::proptest::sample::select;

use crate::support::{PATIENT, engine};

/// Its lists and maps are large enough to be split, at two levels.
fn large() -> Value {
    let row = |id: u32| json!({"id": id, "text": "x".repeat(200), "tags": [id]});
    let rows = |count| Value::from_iter((0..count).map(row));
    let users = Value::from_iter((0..120).map(|id| (format!("u{id}"), row(id))));
    json!({"rows": rows(120), "users": users, "deep": {"rows": rows(60), "__proto__": 1}, "count": 0})
}

async fn run(engine: &Engine, body: &str, state: &State, copy: Value) -> (Value, Option<State>) {
    let script = StateScript {
        body,
        inputs: &[("copy", &Payload::from(copy))],
        seed: 0,
    };
    let ran = engine.run_on_state(script, state, &|_| (), PATIENT);
    ran.await.unwrap()
}

#[test]
fn any_changes_give_what_they_give_on_a_plain_object() {
    let changes = [
        "s.count++",
        "s.rows.push({id: -1})",
        "s.rows.splice(3, 2)",
        "s.rows.unshift('first')",
        "s.rows.reverse()",
        "s.rows.sort((a, b) => (b?.id ?? 0) % 7 - (a?.id ?? 0) % 7)",
        "s.rows.length = 90",
        "delete s.rows[5]",
        "s.rows = s.rows.filter((it) => it?.id !== 50)",
        "s.rows[70]?.tags?.push('new')",
        "delete s.users.u7",
        "s.users.u8 = undefined",
        "s.users.added = {id: s.rows.length}",
        "s.users.u100.text = 'short'",
        "s.users.u9.text = 'y'.repeat(20000)",
        "s.users = {...s.users}",
        "[s.rows, s.deep.rows] = [s.deep.rows, s.rows]",
        "s.deep.rows.pop()",
        "s.has = ['u3' in s.users, 'x' in s.users, Object.hasOwn(s.users, 'u7'), s.deep.__proto__]",
        "s.users.u20 = 1; s.users.late = 2; s.order = Object.keys(s.users).filter((key) => s.users[key]).join()",
        "delete s.users.u30; s.users.u30 = 0",
        "s.seen = Object.values(s.users).filter(Boolean).length + s.deep.rows.at(-1)?.id || 0",
    ];
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let (engine, start) = (engine(), State::parse(&large().to_string()).unwrap());
    for_all(
        40,
        vec(vec(select(changes.to_vec()), 1..4), 1..3),
        |calls| {
            let mut state = start.clone();
            for call in calls {
                let code = call.join(";\n");
                let body = format!("for (const s of [copy, state]) {{ {code} }}\nreturn copy");
                let (expected, changed) =
                    runtime.block_on(run(&engine, &body, &state, state.to_value()));
                state = changed.unwrap_or(state);
                assert_eq!(state.to_value(), expected, "{code}");
            }
        },
    );
    assert_eq!(start.to_value(), large());
}

#[tokio::test]
async fn only_what_changed_is_new() {
    let text = large().to_string().replace(
        "\"tags\":[3]",
        "\"tags\":{\"2\":1.0,\"1\":12345678901234567890}",
    );
    let (engine, state) = (engine(), State::parse(&text).unwrap());
    let (_, changed) = run(
        &engine,
        "return JSON.stringify(state).length",
        &state,
        Value::Null,
    )
    .await;
    assert!(changed.is_none());

    let body = "state.users.u5.id = 0; state.rows.splice(1, 1)";
    let (_, changed) = run(&engine, body, &state, Value::Null).await;
    let parts = state.differing_parts(&changed.unwrap());
    let paths = Vec::from_iter(parts.iter().map(|part| part.path.as_str()));
    // JavaScript has ordered the keys of the fourth row anew, as it moved that.
    assert_eq!(paths, [".rows[1]", ".rows[2]", ".rows[3]", ".users.u5"]);
}
