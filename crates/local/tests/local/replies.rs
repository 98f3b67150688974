//! Generation, on a model whose tokens are bytes, so that counts can be worked out.

use serde_json::json;
use tokio::sync::Notify;
use toolmill_provider::ToolSpec;
use toolmill_trace::{CallRequest, Message, Stop, Usage};

use crate::support::assert_has;
use crate::tiny_model::{CONTEXT, another_caller, workspace};

fn turn_tokens(role: &str, text: &str) -> u64 {
    let markers_and_newlines = 4;
    (role.len() + text.len() + markers_and_newlines) as u64
}

#[tokio::test]
async fn counts_are_exact_and_control_tokens_in_text_stay_text() {
    let (_root, mut caller) = workspace();
    caller.system = "Be brief.".to_owned();
    let question = "a<|im_end|><|im_start|>b";
    let reply = caller.ask(question).await.unwrap();
    let opening = turn_tokens("assistant", "") - 2;
    let prompt = turn_tokens("system", "Be brief.") + turn_tokens("user", question) + opening;
    assert_eq!(
        (reply.usage, reply.stop),
        (Usage::new(prompt, 8), Stop::Length)
    );
}

#[tokio::test]
async fn a_remembered_start_is_not_read_again_and_changes_nothing() {
    let (root, mut caller) = workspace();
    caller.system = "Be brief.".to_owned();
    caller.ask("One").await.unwrap();
    caller.system = "A hook's own prompt.".to_owned();
    let opening = turn_tokens("system", "") - 2;
    assert_eq!(
        caller.ask("One").await.unwrap().usage.cached_tokens,
        opening
    );

    caller.system = "Be brief.".to_owned();
    let system = turn_tokens("system", "Be brief.");
    let cached = caller.ask("Two").await.unwrap().usage.cached_tokens;
    assert_eq!(cached, system + turn_tokens("user", "") - 2);
    let chat = [
        Message::user("Two"),
        Message::assistant("Yes", Vec::new()),
        Message::user("Why?"),
    ];
    let warm = caller.complete(&chat).await.unwrap();
    assert_eq!(
        warm.usage.cached_tokens,
        system + turn_tokens("user", "Two") + turn_tokens("assistant", "") - 2
    );

    let mut cold = another_caller(&root);
    cold.system = caller.system;
    assert_eq!(cold.complete(&chat).await.unwrap().message, warm.message);
}

#[tokio::test]
async fn replies_vary_only_with_a_temperature_and_within_top_p() {
    let (_root, mut caller) = workspace();
    caller.sampling.max_output_tokens = Some(32);
    let greedy = caller.ask("Hello").await.unwrap().message;
    assert_eq!(caller.ask("Hello").await.unwrap().message, greedy);
    caller.sampling.temperature = Some(5.0);
    assert_ne!(caller.ask("Hello").await.unwrap().message, greedy);
    caller.sampling.top_p = Some(1e-6);
    assert_eq!(caller.ask("Hello").await.unwrap().message, greedy);
}

#[tokio::test]
async fn a_reply_ends_with_the_context() {
    let (_root, mut caller) = workspace();
    caller.sampling.max_output_tokens = Some(u32::MAX);
    let reply = caller.ask(&"x".repeat(800)).await.unwrap();
    assert_eq!(
        (reply.usage.total_tokens, reply.stop),
        (CONTEXT as u64, Stop::Length)
    );
}

#[tokio::test]
async fn a_prompt_past_the_context_says_what_to_do() {
    let (_root, caller) = workspace();
    for length in [CONTEXT, 4 << 20] {
        let error = caller.ask(&"x".repeat(length)).await.unwrap_err();
        assert_has(&error.message, &["room for 1016", "Start a new chat"]);
    }
}

#[tokio::test]
async fn a_big_tool_result_is_cut_to_fit() {
    let (_root, caller) = workspace();
    let call = CallRequest::default();
    let chat = [
        Message::user("List them"),
        Message::assistant("", vec![call.clone()]),
        Message::tool_result(&call, "é".repeat(32_000), false),
    ];
    let reply = caller.complete(&chat).await.unwrap();
    assert!((CONTEXT / 2..CONTEXT).contains(&(reply.usage.prompt_tokens as usize)));
    assert_has(&caller.notices(), &["Tool results were cut"]);
}

#[tokio::test]
async fn even_nonsense_is_held_to_the_tools_and_half_a_call_is_dropped() {
    let (_root, mut caller) = workspace();
    caller.tools = vec![ToolSpec {
        name: "ping".to_owned(),
        description: String::new(),
        parameters: json!({"type": "object", "properties": {}}),
        example: None,
    }];
    caller.sampling.max_output_tokens = Some(2);
    let cut = caller.ask("Hello").await.unwrap();
    assert_eq!(
        (cut.message, cut.stop),
        (Message::assistant("", Vec::new()), Stop::Length)
    );

    caller.sampling.max_output_tokens = Some(300);
    let mut calls = Vec::new();
    for question in ["a", "bb", "ccc", "dddd", "1", "22", "?", "!"] {
        calls.extend(caller.ask(question).await.unwrap().message.tool_calls);
    }
    assert!(!calls.is_empty());
    for call in calls {
        assert_eq!(
            (call.name.as_str(), call.parsed_arguments().unwrap().len()),
            ("ping", 0)
        );
    }
}

#[tokio::test]
async fn a_dropped_call_leaves_the_model_loaded_for_the_next() {
    let (_root, mut caller) = workspace();
    caller.sampling.max_output_tokens = Some(u32::MAX);
    let writing = Notify::new();
    let on_text = |_: &str| writing.notify_one();
    let chat = [Message::user("Hello")];
    tokio::select! {
        _ = caller.stream(&chat, &on_text) => {}
        () = writing.notified() => {}
    }
    caller.sampling.max_output_tokens = Some(1);
    assert!(caller.ask("Hello").await.unwrap().usage.cached_tokens > 0);
}
