//! A server that reports no tokens.

use serde_json::json;
use toolmill_testkit::{Project, Response, Server, assert_has, model};

#[test]
fn its_cost_is_unknown_and_budgets_count_an_estimate() {
    let silent = json!({"choices": [{"message": {"role": "assistant", "content": "Hello there."}, "finish_reason": "stop"}]});
    let model = Server::replying([model::says("Hi."), Response::json(200, silent)]);
    let money = "prices: {small-1: {input: 1, output: 2}}\nbudgets: [{scope: workspace, period: day, tokens: 16}]";
    let project = Project::new(&(model::settings(&model) + money)).with("agents/a.md", "Answer.");
    let ask = |code| project.json(code, &["test-chat", "a", "Hi"]);
    assert_eq!(ask(0)["cost"].as_f64(), Some(0.00002));
    assert_eq!(ask(0)["cost"], json!(null));
    assert_has(&ask(1)["error"], &["is spent"]);

    let row = project.json(0, &["usage"])["rows"][0].take();
    assert_eq!(
        (&row["usage"]["total_tokens"], row["cost"].as_f64()),
        (&json!(15), None)
    );
    assert_has(&project.tm(&["usage"]).stdout, &["at least $0.000020"]);
}
