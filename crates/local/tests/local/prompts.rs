//! What the model is told.

use serde_json::json;
use toolmill_local::prompt::{Conversation, Prompt, Speaker};
use toolmill_provider::ToolSpec;
use toolmill_trace::{CallRequest, Message};

use crate::support::{assert_has, support_tools};

fn conversation<'a>(messages: &'a [Message], tools: &'a [ToolSpec]) -> Conversation<'a> {
    Conversation {
        system: "Be brief.",
        messages,
        tools,
        output_schema: None,
        result_limit: usize::MAX,
    }
}

fn lookup(result: &str, is_error: bool) -> Vec<Message> {
    let call = CallRequest {
        id: "call_1".to_owned(),
        name: "getInvoice".to_owned(),
        arguments: r#"{"id":"7"}"#.to_owned(),
    };
    vec![
        Message::user("Is 7 paid?"),
        Message::assistant("", vec![call.clone()]),
        Message::tool_result(&call, result.to_owned(), is_error),
    ]
}

fn texts(prompt: &Prompt) -> Vec<&str> {
    prompt.turns.iter().map(|turn| turn.text.as_str()).collect()
}

#[test]
fn the_system_turn_describes_every_tool() {
    let tools = support_tools();
    let prompt = conversation(&[Message::user("Hello")], &tools).for_calls();
    let system = &prompt.turns[0];
    assert_eq!(system.speaker, Speaker::System);
    assert!(system.text.starts_with("Be brief.\n\n"));
    for tool in &tools {
        assert_has(&system.text, &[&tool.name, &tool.description]);
    }
    assert_has(
        &system.text,
        &[r#""enum": ["open", "shipped", "cancelled"]"#],
    );
}

#[test]
fn only_an_example_that_is_an_object_is_shown_as_a_call() {
    let mut tools = support_tools();
    tools[1].example = None;
    tools[2].example = Some(json!("INV-1"));
    let prompt = conversation(&[Message::user("Hello")], &tools).for_calls();
    let examples = texts(&prompt)[1..].join("\n");
    assert_has(
        &examples,
        &[
            r#"<tool_call>[{"name": "getInvoice", "arguments": {"id": "INV-2025-417"}}]</tool_call>"#,
        ],
    );
    assert!(!examples.contains("listOrders") && !examples.contains("sendInvoice"));
}

#[test]
fn the_preamble_is_the_same_in_every_conversation() {
    let tools = support_tools();
    let one = conversation(&[Message::user("Hello")], &tools).for_calls();
    let other = conversation(&lookup("paid", false), &tools).for_calls();
    let preamble = &one.turns[..one.turns.len() - 1];
    assert!(preamble.len() > 1 && other.turns.starts_with(preamble));
}

#[test]
fn an_answer_is_asked_for_after_the_result_and_without_the_format_of_calls() {
    let prompt = conversation(&lookup("paid", false), &support_tools()).for_words();
    assert_eq!(
        texts(&prompt),
        [
            "Be brief.",
            "I asked: \"Is 7 paid?\"\n\nThe result of getInvoice: paid\n\n\
             Tell me in one plain sentence what you found out."
        ]
    );
}

#[test]
fn a_failed_call_and_a_cut_result_are_told_as_such() {
    let messages = lookup("éééé", true);
    let conversation = Conversation {
        result_limit: 5,
        ..conversation(&messages, &[])
    };
    assert_has(
        texts(&conversation.for_words())[1],
        &[
            "The call to getInvoice failed: éé… (the rest is cut off)",
            "what went wrong",
        ],
    );
}

#[test]
fn speakers_alternate_throughout_a_chat() {
    let mut messages = lookup("paid", false);
    messages.extend([
        Message::assistant("Yes.", Vec::new()),
        Message::user("Good."),
        Message::user("And 8?"),
    ]);
    let tools = support_tools();
    let conversation = conversation(&messages, &tools);
    for prompt in [conversation.for_calls(), conversation.for_words()] {
        assert!(
            prompt
                .turns
                .windows(2)
                .all(|pair| pair[0].speaker != pair[1].speaker)
        );
        assert_eq!(texts(&prompt).last(), Some(&"Good.\n\nAnd 8?"));
    }
}

#[test]
fn an_agent_without_a_system_prompt_gets_a_plain_one() {
    let messages = [Message::user("Hello")];
    let conversation = Conversation {
        system: " \n",
        ..conversation(&messages, &[])
    };
    assert_eq!(
        texts(&conversation.for_words()),
        ["You are a helpful assistant.", "Hello"]
    );
}

#[test]
fn examples_follow_the_names_of_tools_and_lookups_come_last() {
    let named = |(name, example): (&str, _)| ToolSpec {
        name: name.to_owned(),
        example: Some(example),
        ..support_tools().remove(0)
    };
    let tools = [
        ("billing_getCreditNote", json!({"id": 7})),
        ("orders-list", json!({"customer": "Initech"})),
        ("sendSMS", json!({"to": "555", "text": "Hi"})),
        ("search", json!({"query": "pens"})),
        ("get_time", json!({})),
    ]
    .map(named);
    let prompt = conversation(&[], &tools).for_calls();
    let requests: Vec<_> = texts(&prompt).into_iter().skip(1).step_by(2).collect();
    assert_eq!(
        requests,
        [
            "send sms: 555, Hi",
            "search: pens",
            "Good morning!",
            "Which orders does Initech have?",
            "What do you have on credit note 7?",
            "Is credit note 7 up to date?",
            "get time",
        ]
    );
}

#[test]
fn tools_without_examples_bring_no_made_up_turn() {
    let mut tools = support_tools();
    tools.iter_mut().for_each(|tool| tool.example = None);
    let prompt = conversation(&[Message::user("Hello")], &tools).for_calls();
    assert_eq!(texts(&prompt)[1..], ["Hello"]);
}

#[test]
fn an_output_schema_asks_for_json() {
    let (messages, schema) = (lookup("paid", false), json!({"type": "boolean"}));
    let conversation = Conversation {
        output_schema: Some(&schema),
        ..conversation(&messages, &[])
    };
    let prompt = conversation.for_words();
    assert_has(texts(&prompt)[0], &[r#"schema: {"type": "boolean"}"#]);
    assert_has(texts(&prompt)[1], &["answer me in JSON"]);
}
