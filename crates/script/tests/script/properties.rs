//! Any JSON through jq and JavaScript.

use serde_json::{Value, json};
use tokio::runtime::{Builder, Runtime};
use toolmill_testkit::proptest::sample::select;
use toolmill_testkit::{awkward, for_all};

use crate::support::{EchoHost, PATIENT, engine, run_jq, run_on};

fn runtime() -> Runtime {
    Builder::new_current_thread().enable_all().build().unwrap()
}

#[test]
fn jq_passes_on_every_digit_and_the_order_of_keys() {
    // The first ones run in this process, and those that could loop in a worker.
    let identities = [
        ".",
        "$args.copy",
        "{a: [.]} | .a[0]",
        "tojson | fromjson",
        "walk(.)",
        "reduce range(2) as $_ (.; [.][0])",
        "if type == \"object\" then to_entries | from_entries else . end",
    ];
    let (runtime, engine) = (runtime(), engine());
    let values = (select(identities.to_vec()), awkward::json());
    for_all(200, values, |(filter, value)| {
        let args = json!({"copy": value});
        let result = runtime.block_on(run_jq(&engine, filter, &value, None, &args, PATIENT));
        assert_eq!(result.unwrap().to_string(), value.to_string());
    });
}

/// Integers keep every digit, and decimals become doubles.
#[track_caller]
fn assert_crossed(sent: &Value, got: &Value) {
    match (sent, got) {
        (Value::Number(sent), Value::Number(got)) if sent.as_str().contains(['.', 'e', 'E']) => {
            assert_eq!(got.as_f64(), sent.as_f64());
        }
        (Value::Array(sent), Value::Array(got)) if sent.len() == got.len() => {
            (sent.iter().zip(got)).for_each(|(sent, got)| assert_crossed(sent, got));
        }
        (Value::Object(sent), Value::Object(got)) if sent.len() == got.len() => {
            (sent.iter()).for_each(|(key, sent)| assert_crossed(sent, &got[key]));
        }
        _ => assert_eq!(got, sent),
    }
}

#[test]
fn a_hook_and_its_calls_pass_on_any_value() {
    let body = "const called = await ctx.call('echo', {value: args}); return [args, called.value]";
    let (runtime, engine) = (runtime(), engine());
    for_all(150, awkward::json(), |value| {
        let host = EchoHost::default();
        let result = runtime.block_on(run_on(&engine, body, &value, &host, PATIENT));
        assert_crossed(&json!([value, value]), &result.unwrap().unwrap());
    });
}

/// A round trip alone would not notice two mistakes that undo each other.
#[test]
fn scripts_see_the_characters_and_the_integers_that_were_sent() {
    let body = "return [[...args.text].map(c => c.codePointAt(0)), String(args.id)]";
    let filter = "[(.text | explode), (.id + 1 - 1 | tostring)]";
    let (runtime, engine) = (runtime(), engine());
    for_all(100, (awkward::text(), awkward::integer()), |(text, id)| {
        let codes: Vec<u32> = text.chars().map(u32::from).collect();
        let expected = json!([codes, id.to_string()]);
        let (args, host) = (json!({"text": text, "id": id}), EchoHost::default());
        let by_hook = runtime.block_on(run_on(&engine, body, &args, &host, PATIENT));
        assert_eq!(by_hook.unwrap().unwrap(), expected);
        let by_jq = runtime.block_on(run_jq(&engine, filter, &args, None, &args, PATIENT));
        assert_eq!(by_jq.unwrap(), expected);
    });
}
