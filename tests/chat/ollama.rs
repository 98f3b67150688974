//! A conversation that Ollama cuts. `checks/providers/run` tries the real server.

use serde_json::json;
use toolmill_testkit::{Response, Server, assert_has, model};

use crate::support::*;

#[test]
fn an_answer_to_a_cut_conversation_fails_the_run() {
    for (prompt_tokens, is_refused_whole, has_own_api, code) in [
        (4096, true, true, 1),
        (3000, true, true, 1),
        (3000, false, true, 0),
        (4096, true, false, 1),
        (3000, false, false, 0),
    ] {
        let server = Server::start(move |request| match request.target.as_str() {
            "/v1/chat/completions" => {
                let choice = json!({"message": {"content": "Invented."}, "finish_reason": "stop"});
                let usage = json!({"prompt_tokens": prompt_tokens, "completion_tokens": 2});
                Response::json(
                    200,
                    json!({"system_fingerprint": "fp_ollama", "choices": [choice], "usage": usage}),
                )
            }
            _ if !has_own_api => Response::new(404, "Not here"),
            "/api/ps" => Response::json(
                200,
                json!({"models": [{"name": "small-1:latest", "context_length": 4096}]}),
            ),
            _ if is_refused_whole => Response::json(
                400,
                json!({"error": "the input length exceeds the context length"}),
            ),
            _ => Response::json(200, json!({"done": true})),
        });
        let run =
            workspace(&server, "").json(code, &["test-chat", "clerk", &"1042, ".repeat(1300)]);
        if code == 1 {
            assert_has(&run["error"], &["context window", "OLLAMA_CONTEXT_LENGTH"]);
        }
        assert_eq!(run["usage"]["prompt_tokens"], prompt_tokens);
    }
}

#[test]
fn a_model_in_ollamas_cloud_is_asked_only_once() {
    let choice = json!({"message": {"content": "Hi."}, "finish_reason": "stop"});
    let usage = json!({"prompt_tokens": 4096, "completion_tokens": 2});
    let reply = json!({"system_fingerprint": "fp_ollama", "choices": [choice], "usage": usage});
    let server = Server::replying([Response::json(200, reply)]);
    let settings = model::settings(&server).replace("small-1", "big-cloud");
    ask(&workspace_with(&settings), 0);
    assert_eq!(server.requests().len(), 1);
}
