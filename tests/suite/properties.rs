//! Whatever was recorded replays, and nothing else does.

use serde_json::{Value, json};
use toolmill_testkit::proptest::collection::{btree_set, vec};
use toolmill_testkit::proptest::prelude::*;
use toolmill_testkit::{Response, Server, assert_has, awkward, for_all, model};

use crate::support::{Shop, asks};

const POST: &str = "description: Post anything
effect: read
parameters: {additionalProperties: true}
request: {service: billing, method: POST, path: '/{{ args.text }}', query: {q: '{{ args.text }}'}, json: ['{{ args.any }}']}
";

#[test]
fn a_conversation_replays_to_the_same_calls_and_answer() {
    let segment = awkward::text().prop_map(|it| format!("id{it}"));
    let step = (segment, awkward::json(), awkward::json());
    let values = (awkward::text(), vec(step, 1..6));
    for_all(8, values, |(said, steps)| {
        let said = format!("<{said}>");
        let args = |(text, any, _): &(String, Value, Value)| json!({"text": text, "any": any});
        let responses = steps.iter().map(|it| Response::json(200, json!([it.2])));
        let turns = steps.iter().map(|it| model::calls(&[("post", args(it))]));
        let shop = Shop::of(
            Server::replying(Vec::from_iter(responses)),
            Server::replying(Vec::from_iter(turns.chain([model::says(&said)]))),
        );
        shop.write("tools/post.yaml", POST);
        let calls = steps
            .iter()
            .map(|it| json!({"tool": "post", "args": args(it), "status": "success"}));
        let is_answer = format!(
            ".answer | explode == {:?}",
            Vec::from_iter(said.chars().map(u32::from))
        );
        let expect = json!({"calls": Value::from_iter(calls), "jq": [is_answer]});
        shop.case(asks(said.as_str(), expect));
        // Each result is in the next request to the model, so one that changed would be a miss.
        shop.round_trip();
        assert_eq!(shop.traffic(), [steps.len(), steps.len() + 1]);
    });
}

#[test]
fn requests_are_told_apart_by_their_values_and_not_by_any_order() {
    // Text that says `[redacted]` matches any other.
    let texts = awkward::text().prop_map(|it| json!(it.replace("[redacted]", "")));
    let written = prop_oneof![texts, awkward::integer()].prop_map(|it| it.to_string());
    for_all(
        6,
        btree_set(written, 3..12)
            .prop_map(Vec::from_iter)
            .prop_shuffle(),
        |written| {
            let mut values: Vec<Value> = written.iter().map(|it| it.parse().unwrap()).collect();
            let stranger = values.pop().unwrap();
            let echo = Server::start(|request| Response::json(200, request.json()));
            let shop = Shop::of(echo, Server::replying([model::says("Unused.")]));
            let ask = |values: &[Value], body: &str| {
                let code = format!(
                "const got = [];
                 for (const a of args.values) got.push((await ctx.fetch('/', {{service: 'billing', json: {body}}})).body.a);
                 return got"
            );
                let open = json!({"additionalProperties": true});
                let tool = json!({"description": "Posts", "effect": "read", "parameters": open, "handler": code});
                shop.write("tools/each.yaml", tool.to_string());
                shop.case(json!({"tool": "each", "args": {"values": values}, "expect": {"result": values}}));
            };
            ask(&values, "{a, b: 1}");
            shop.passes(&["--record"]);
            values.reverse();
            ask(&values, "{b: 1, a}");
            shop.replays();
            values[0] = stranger;
            ask(&values, "{a, b: 1}");
            assert_has(&shop.fails(&["--replay"]), &["The recording lacks"]);
            assert_eq!(shop.traffic(), [values.len(), 0]);
        },
    );
}
