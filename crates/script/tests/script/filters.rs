use serde_json::{Value, json};
use toolmill_script::{Engine, Limits, ScriptError, check_jq};

use crate::support::{CRAMPED, HASTY, PATIENT, assert_fails, engine, parse, run_jq};

fn order() -> Value {
    parse(
        r#"{"ok": true, "name": "Ada L", "price": 10.50, "id": 123456789012345678901234567890123456789012345,
            "items": [{"id": 1, "kind": "b", "total": 4}, {"id": 2, "kind": "a", "total": 6}]}"#,
    )
}

async fn run_on(
    engine: &Engine,
    filter: &str,
    input: &Value,
    limits: Limits,
) -> Result<Value, ScriptError> {
    run_jq(
        engine,
        filter,
        input,
        Some(201),
        &json!({"kind": "a"}),
        limits,
    )
    .await
}

async fn run(filter: &str, limits: Limits) -> Result<Value, ScriptError> {
    run_on(&engine(), filter, &order(), limits).await
}

fn without_workers() -> Engine {
    Engine::new("no such program".into(), Vec::new())
}

async fn check(engine: &Engine, cases: &[(&str, &str)]) {
    let mut wrong = Vec::new();
    for (filter, expected) in cases {
        let result = run_on(engine, filter, &order(), PATIENT)
            .await
            .map(|value| value.to_string());
        if result.as_deref() != Ok(expected) {
            wrong.push(format!("{filter} gave {result:?}"));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

const TYPICAL: &[(&str, &str)] = &[
    ("{sent: .ok, at: .sent_at}", r#"{"sent":true,"at":null}"#),
    (
        "[.id, .price, $status]",
        "[123456789012345678901234567890123456789012345,10.50,201]",
    ),
    (
        ".items | map({id, total})",
        r#"[{"id":1,"total":4},{"id":2,"total":6}]"#,
    ),
    (".items[] | select(.kind == $args.kind) | .id", "2"),
    (".items[].id", "[1,2]"),
    ("empty", "null"),
    (".missing.deeper", "null"),
    (".missing // .name.x? // 0", "0"),
    (
        r#""\(.name | ascii_downcase): \(.items[0].total / 2)""#,
        r#""ada l: 2""#,
    ),
    (
        r#"[.name, 1, null, true, "\""] | @csv"#,
        r#""\"Ada L\",1,,true,\"\"\"\"""#,
    ),
    (r#"["a\tb", 1.5] | @tsv"#, r#""a\\tb\t1.5""#),
    (".name | [@base64, @uri]", r#"["QWRhIEw=","Ada%20L"]"#),
    (".items[0] | to_entries[0]", r#"{"key":"id","value":1}"#),
    (
        ".items | group_by(.kind) | map(.[0].id | tostring)",
        r#"["2","1"]"#,
    ),
    ("[.items[].total] | add", "10"),
    (r#"[1, null, "a"] | join("-")"#, r#""1--a""#),
    (
        ".items[0] | del(.id, .missing.x)",
        r#"{"kind":"b","total":4}"#,
    ),
    (
        r#"if .ok then .name | split(" ") else null end"#,
        r#"["Ada","L"]"#,
    ),
];

#[tokio::test]
async fn typical_filters_need_no_worker() {
    check(&without_workers(), TYPICAL).await;
}

#[tokio::test]
async fn a_worker_gives_the_same_answers() {
    let engine = engine();
    for (filter, expected) in TYPICAL {
        check(
            &engine,
            &[(&format!("def same: .; {filter} | same"), expected)],
        )
        .await;
    }
}

#[tokio::test]
async fn everyday_idioms_work_as_in_jq() {
    let cases = [
        (
            r#".name | [test("^a"; "i"), sub(" "; "_"), capture("(?<x>L)").x]"#,
            r#"[true,"Ada_L","L"]"#,
        ),
        (
            "{} | .a.b = 1 | .c[1] += 2 | .d.e //= 3 | .f.g |= 4",
            r#"{"a":{"b":1},"c":[null,2],"d":{"e":3},"f":{"g":4}}"#,
        ),
        ("[1, 2, 3, 4, 5] | del(.[0, 1], .[-1:])", "[3,4]"),
        (
            ".items | del(.[] | select(.id == 1)) | map(.total *= 2 | .total)",
            "[12]",
        ),
        (r#"null | setpath(["a", 0]; 1)"#, r#"{"a":[1]}"#),
        ("pick(.items[1].id)", r#"{"items":[null,{"id":2}]}"#),
        (
            r#"[{name: "a", value: false}, {k: 1, v: 2}] | from_entries"#,
            r#"{"a":false,"1":2}"#,
        ),
        (
            ".items[0] | with_entries(select(.value != 1) | .key |= ascii_upcase)",
            r#"{"KIND":"b","TOTAL":4}"#,
        ),
        (".items | INDEX(.kind) | keys", r#"["a","b"]"#),
        (
            "[.missing[:3], .name[-1:], (.items | .[1:] = [0] | .[1])]",
            r#"[null,"L",0]"#,
        ),
        ("{} | (.a.b, .c) = 1", r#"{"a":{"b":1},"c":1}"#),
        (
            r#"["YQ", "YQ==", "YWI"] | map(@base64d)"#,
            r#"["a","a","ab"]"#,
        ),
        ("[.items[].id | IN(2, 3)]", "[false,true]"),
        (
            r#"["ab", 1] | map(ltrimstr("a"), rtrimstr("b"))"#,
            r#"["b","a",1,1]"#,
        ),
        (r#"["007", "1.50", " 2"] | map(tonumber)"#, "[7,1.50,2]"),
        (
            "reduce .items[] as {$total} (0; . + $total) | . / 4, . / 5",
            "[2.5,2]",
        ),
        ("[.. | .id? | numbers] | length", "3"),
        (r#"try error("no") catch ."#, r#""no""#),
        (
            r#"0 | todate | ., fromdate"#,
            r#"["1970-01-01T00:00:00Z",0]"#,
        ),
        (r#".ok | debug | debug("x") | stderr"#, "true"),
        ("[nan, infinite, (\"a\" | tobytes)]", r#"[null,null,"a"]"#),
        ("{a: [1]} | [leaf_paths] | tojson", r#""[[\"a\",0]]""#),
    ];
    check(&engine(), &cases).await;
}

#[tokio::test]
async fn what_could_be_costly_goes_to_a_worker() {
    let list: Value = (0..2000).collect();
    let doubling = ["[., .]"; 40].join(" | ");
    let escaping = ["tojson"; 40].join(" | ");
    let repeating = ["(., .)"; 40].join(" | ");
    let costly = [
        "..",
        "range(9)",
        r#""a" * 9"#,
        "def f: f; f",
        r#"test("a")"#,
        "{a: .[], b: .[]}",
        ".[] + .[]",
        ". as $all | .[] | $all[] | $all[]",
        r#""\(.[])\(.[])""#,
        &doubling,
        &escaping,
        &repeating,
    ];
    for filter in costly {
        let outcome = run_on(&without_workers(), filter, &list, PATIENT).await;
        assert!(matches!(outcome, Err(ScriptError::Worker(_))), "{filter}");
    }
    let large: Value = (0..100_000).collect();
    assert!(matches!(
        run_on(&without_workers(), "length", &large, PATIENT).await,
        Err(ScriptError::Worker(_))
    ));
    assert_eq!(
        run_on(&engine(), "length", &large, PATIENT).await,
        Ok(json!(100_000))
    );
}

#[test]
fn mistakes_are_found_without_running() {
    assert_eq!(check_jq("[$status, $args, repeat(1)] # endless"), Ok(()));
    for (filter, offset, message) in [
        (".a |\n mapp(.)", 6, "unknown function `mapp/1`"),
        ("$arg", 0, "unknown variable `$arg`"),
        (".a |", 4, "expected an expression, but the filter ends"),
        ("{a: 1", 5, "expected closing brace"),
        (".a b", 3, "found `b`"),
        ("env.HOME", 0, "`env` is not available"),
        ("$ENV", 0, "`$ENV` is not available"),
        ("halt", 0, "`halt` is not available"),
        ("halt_error(1)", 0, "`halt_error` is not available"),
        ("input", 0, "`input` is not available"),
        ("[inputs]", 1, "`inputs` is not available"),
    ] {
        let error = check_jq(filter).unwrap_err();
        assert!(error.message.contains(message), "{filter}: {error}");
        assert_eq!(
            (error.offset, error.line),
            (Some(offset), Some(filter.lines().count())),
            "{filter}"
        );
    }
}

#[test]
fn no_nesting_overflows_the_stack() {
    let shapes = [
        ("(", ")"),
        ("[", "]"),
        ("{a:", "}"),
        ("- ", ""),
        ("try ", ""),
        (".|", ""),
        ("\"\\(", ")\""),
        (".[", "]"),
    ];
    for (before, after) in shapes {
        let nested = |depth| format!("{}.{}", before.repeat(depth), after.repeat(depth));
        assert_eq!(check_jq(&nested(1900)), Ok(()), "{before}");
        assert!(check_jq(&before.repeat(2000)).is_err());
        assert!(
            check_jq(&nested(100_000))
                .unwrap_err()
                .message
                .contains("more than 10000")
        );
    }
    assert!(check_jq(&"(".repeat(10_000)).is_err());
}

#[tokio::test]
async fn errors_quote_a_value_whole_or_name_its_type() {
    assert_fails(
        run(".name.x", PATIENT).await,
        r#"cannot index "Ada L" with "x""#,
    );
    assert_fails(run("env", PATIENT).await, "not available");
    assert_fails(run("{(1): 2}", PATIENT).await, "keys must be strings");
    let secret = json!(["s".repeat(500)]);
    for (filter, expected) in [
        (".x", r#"cannot index an array with "x""#),
        (".[0] | tonumber", "cannot use a string as number"),
        ("error(.[0])", secret[0].as_str().unwrap()),
    ] {
        assert_eq!(
            run_on(&engine(), filter, &secret, PATIENT)
                .await
                .unwrap_err()
                .to_string(),
            expected
        );
    }
}

#[tokio::test]
async fn runaway_filters_are_stopped() {
    assert_eq!(
        run("last(repeat(1))", HASTY).await,
        Err(ScriptError::TimeLimit(HASTY.compute))
    );
    assert_fails(run("def f: 1 + f; f", PATIENT).await, "too much recursion");
    assert_fails(
        run("reduce range(129) as $i (0; [.])", PATIENT).await,
        "more than 128 levels",
    );
    assert!(
        run("reduce range(128) as $i (0; [.])", PATIENT)
            .await
            .is_ok()
    );
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn greedy_filters_are_stopped() {
    for filter in [
        r#""a" * 99999999999"#,
        r#""abc" * 9000000000000000000"#,
        r#"[repeat("a" * 100000)]"#,
    ] {
        assert_eq!(
            run(filter, CRAMPED).await,
            Err(ScriptError::MemoryLimit(CRAMPED.memory)),
            "{filter}"
        );
    }
    assert_eq!(
        run(r#""a" * 8000000 | utf8bytelength"#, CRAMPED).await,
        Ok(json!(8_000_000))
    );
}
