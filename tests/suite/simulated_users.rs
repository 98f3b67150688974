//! A model plays the user, and repeats show how reliable a case is.

use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::{Value, json};
use toolmill_testkit::{Request, Response, Server, assert_has, model};

use crate::support::{Shop, asks, billing, obedient, with};

/// It says the next of the parts of its goal. One that ends with `END` ends the conversation.
fn customer(request: &Request) -> Response {
    let body = request.json();
    if body["model"] != "customer-1" {
        return obedient(request);
    }
    let messages = body["messages"].as_array().unwrap();
    let goal = messages[0]["content"]
        .as_str()
        .unwrap()
        .lines()
        .last()
        .unwrap();
    let said = messages
        .iter()
        .filter(|it| it["role"] == "assistant")
        .count();
    let next = goal.split('|').nth(said).unwrap_or("And another thing");
    if next == "DOWN" {
        return Response::json(400, json!({"error": {"message": "out of order"}}));
    }
    let Some(text) = next.strip_suffix("END") else {
        return model::says(next);
    };
    let call = json!({"id": "1", "type": "function", "function": {"name": "end_conversation", "arguments": "{}"}});
    model::reply(
        json!({"role": "assistant", "content": text, "tool_calls": [call]}),
        "tool_calls",
    )
}

fn shop() -> Shop {
    let shop = Shop::of(Server::start(billing), Server::start(customer));
    shop.append(
        "tm.yaml",
        "  customer: {provider: mock, model: customer-1, stream: false}\n",
    );
    shop
}

fn simulated(input: Value, goal: &str, expect: Value) -> Value {
    let user = json!({"goal": goal, "preset": "customer", "max_turns": 3});
    with(asks(input, expect), "simulate", user)
}

#[test]
fn the_user_sees_only_answers_has_the_last_word_and_is_replayed() {
    let shop = shop();
    let goal = r#"written|call get {"id":"A"}|ThanksEND"#;
    let expect = json!({"calls": [{"tool": "get"}], "contains": "Message 3 was Thanks"});
    shop.case(simulated(json!("Hello"), goal, expect));
    let case = shop.passes(&["--record"])["cases"][0].take();

    let requests = Vec::from_iter(shop.model.requests().iter().map(Request::json));
    let (of_user, of_agent): (Vec<_>, Vec<_>) =
        requests.iter().partition(|it| it["model"] == "customer-1");
    let messages = of_user[1]["messages"].as_array().unwrap();
    let roles = Vec::from_iter(messages.iter().map(|it| it["role"].as_str().unwrap()));
    assert_eq!(
        roles,
        ["system", "user", "assistant", "user", "assistant", "user"]
    );
    assert!(!of_user[1].to_string().contains("the clerk"));
    assert!(!json!(of_agent).to_string().contains("written"));
    // The mock reports as many tokens for each call.
    assert_eq!((of_agent.len(), of_user.len()), (4, 2));
    assert_eq!(
        case["tokens"],
        2 * case["simulatedUser"]["tokens"].as_u64().unwrap()
    );
    assert_eq!(
        shop.replays()["cases"][0]["simulatedUser"],
        case["simulatedUser"]
    );
}

#[test]
fn the_users_failures_are_not_the_agents() {
    let shop = shop();
    for (goal, part, runs) in [
        ("Hi|DOWN", "out of order", 0),
        ("END", "before it began", 0),
        ("Hi| ", "said nothing", 0),
        ("Hi", "after `max_turns` (3)", 1),
    ] {
        shop.case(simulated(Value::Null, goal, json!({"not_called": "send"})));
        let case = shop.json(1, &["test"])["cases"][0].take();
        assert_has(case["failures"][0].as_str().unwrap(), &["simulate: ", part]);
        assert_eq!(
            [&case["runs"], &case["simulatedUser"]["failures"]],
            [runs, 1 - runs]
        );
    }
}

#[test]
fn a_case_that_passes_six_of_ten_is_flaky_in_every_report() {
    let count = AtomicUsize::new(0);
    let moody = Server::start(move |_| {
        let is_good = count.fetch_add(1, Ordering::Relaxed) % 10 < 6;
        model::says(if is_good { "yes" } else { "no" })
    });
    let shop = Shop::of(Server::start(billing), moody);
    let case = with(
        with(asks("Hi", json!({"contains": "yes"})), "repeat", 10),
        "name",
        "moody",
    );
    let steady = json!({"name": "steady", "tool": "get", "repeat": 2, "expect": {"error": false}});
    for (min_pass, code) in [(5, 0), (10, 1)] {
        shop.cases(json!([with(case.clone(), "min_pass", min_pass), steady]));
        let report = shop.json(code, &["test", "--junit", "r.xml", "--markdown", "r.md"]);
        assert_eq!(
            [0, 1].map(|at| report["cases"][at]["flaky"] == true),
            [true, false]
        );
        for (k, expected) in [
            ("1", 0.8),
            ("2", (15.0 / 45.0 + 1.0) / 2.0),
            ("3", 20.0 / 120.0),
            ("7", 0.0),
        ] {
            assert!(
                (report["passK"][k].as_f64().unwrap() - expected).abs() < 1e-12,
                "{k}"
            );
        }
        assert_has(&shop.read("r.xml"), &["flaky: 6 of 10 runs passed"]);
        assert_eq!(shop.read("r.xml").contains("<flakyFailure"), code == 0);
        assert_has(
            &shop.read("r.md"),
            &["1 flaky", "6 of 10 runs passed", "pass^2 66%"],
        );
        let text = shop.tm(&["test"]).exits(code).stdout;
        assert_has(&text, &["6 of 10 runs · flaky", "1 flaky", "pass^1 80%"]);
    }
}
