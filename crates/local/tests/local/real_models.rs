//! The published models, in the user's own cache. `--nocapture` shows their replies.

#![expect(clippy::print_stdout, reason = "the replies are read by a person")]

use std::path::Path;
use std::time::Instant;

use serde_json::{Value, json};
use toolmill_local::LocalModels;
use toolmill_provider::ToolSpec;
use toolmill_trace::{CallRequest, Message};

use crate::support::{Caller, support_tools};

fn support_agent(model: &str) -> Caller {
    let mut caller = Caller::new(LocalModels::default(), model, Path::new("."));
    caller.system = "You are a support agent for a shop. Answer briefly.".to_owned();
    caller.tools = support_tools();
    caller
}

fn result_of(call: &CallRequest) -> Message {
    let arguments = Value::Object(call.parsed_arguments().unwrap_or_default());
    let id = &arguments["id"];
    let result = match (call.name.as_str(), id.as_str()) {
        ("getInvoice", Some("INV-2026-001")) => {
            json!({"id": id, "status": "paid", "amount": 1250, "currency": "EUR", "due": "2026-02-01"})
        }
        ("getInvoice", Some("INV-2026-002")) => {
            json!({"id": id, "status": "overdue", "amount": 480, "currency": "EUR", "due": "2026-03-15"})
        }
        ("getInvoice", Some("INV-2026-003")) => {
            json!({"id": id, "status": "open", "customerId": "CUS-42"})
        }
        ("listOrders", _) => {
            json!([{"id": "ORD-7", "status": "shipped"}, {"id": "ORD-9", "status": "shipped"}])
        }
        ("sendInvoice", _) => json!({"sent": true, "id": id, "to": arguments["to"]}),
        ("classifyEmail", _) => json!({"category": "billing"}),
        _ => return Message::tool_result(call, "404 Not Found: no such invoice".to_owned(), true),
    };
    Message::tool_result(call, result.to_string(), false)
}

/// Plays one exchange of a chat, and returns the calls in it and the answer.
async fn exchange(caller: &Caller, chat: &mut Vec<Message>, question: &str) -> (Value, String) {
    chat.push(Message::user(question));
    let mut calls = Vec::new();
    println!("{question}");
    loop {
        let started = Instant::now();
        let reply = caller.complete(chat).await.unwrap();
        let (message, usage) = (reply.message, reply.usage);
        chat.push(message.clone());
        for call in &message.tool_calls {
            print!("  {} {}", call.name, call.arguments);
            calls.push(json!([call.name, call.parsed_arguments().ok()]));
            chat.push(result_of(call));
        }
        println!(
            "  {} [{:.1?}; {} in, {} cached, {} out]",
            message.content,
            started.elapsed(),
            usage.prompt_tokens,
            usage.cached_tokens,
            usage.completion_tokens
        );
        if message.tool_calls.is_empty() {
            return (calls.into(), message.content);
        }
    }
}

fn invoice(id: &str) -> Value {
    json!([["getInvoice", {"id": id}]])
}

/// The same tools in the order of their names, with one id in the examples and no required filter.
fn shop_tools() -> Vec<ToolSpec> {
    let mut tools = support_tools();
    tools[0].example = Some(json!({"id": "INV-2026-001"}));
    tools[1].parameters = json!({"type": "object", "properties": {
        "customer": {"type": "string", "description": "The customer's name"},
        "limit": {"type": "integer"},
    }});
    tools[1].example = Some(json!({"customer": "Acme"}));
    tools[2].example = Some(json!({"id": "INV-2026-001", "to": "kim@example.com"}));
    tools.sort_by(|one, other| one.name.cmp(&other.name));
    tools
}

#[tokio::test]
#[ignore = "downloads SmolLM2-135M (259 MiB)"]
async fn smollm2_135m_calls_the_tool_with_the_id_it_was_given() {
    let mut caller = support_agent("smollm2-135m");
    caller.sampling.max_output_tokens = Some(48);
    for tools in [support_tools(), shop_tools()] {
        caller.tools = tools;
        for (question, id) in [
            ("Is invoice INV-2026-001 paid?", "INV-2026-001"),
            ("Has invoice INV-2026-002 been paid?", "INV-2026-002"),
            (
                "What is the status of invoice INV-2026-002?",
                "INV-2026-002",
            ),
        ] {
            let (calls, answer) = exchange(&caller, &mut Vec::new(), question).await;
            assert_eq!(calls, invoice(id), "{question}");
            assert!(!answer.is_empty());
        }
    }
}

#[tokio::test]
#[ignore = "downloads Granite 4.0 350M (679 MiB)"]
async fn granite_answers_from_results_throughout_a_chat() {
    let mut caller = support_agent(toolmill_local::DEFAULT_MODEL);
    caller.tools = shop_tools();
    let mut chat = Vec::new();
    let (calls, answer) = exchange(&caller, &mut chat, "Is invoice INV-2026-001 paid?").await;
    assert_eq!(calls, invoice("INV-2026-001"));
    assert!(
        answer.contains("paid") && !answer.contains("not"),
        "{answer}"
    );
    // Only the result holds this fact, and the question leads away from it.
    let (calls, answer) = exchange(&caller, &mut chat, "And is INV-2026-002 paid?").await;
    assert_eq!(calls, invoice("INV-2026-002"));
    assert!(answer.contains("overdue"), "{answer}");
    let (calls, answer) = exchange(&caller, &mut Vec::new(), "Hello!").await;
    assert_eq!(calls, json!([]));
    assert!(!answer.is_empty());
}

#[tokio::test]
#[ignore = "downloads Granite 4.0 350M (679 MiB)"]
async fn granite_passes_one_tools_result_to_another() {
    let caller = support_agent(toolmill_local::DEFAULT_MODEL);
    let question = "Get invoice INV-2026-003, and then list the orders of its customer.";
    let (calls, answer) = exchange(&caller, &mut Vec::new(), question).await;
    assert_eq!(calls[0], invoice("INV-2026-003")[0]);
    assert_eq!(calls[1][0], "listOrders");
    assert_eq!(calls[1][1]["customerId"], "CUS-42");
    assert!(!answer.is_empty());
}
