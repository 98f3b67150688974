//! Reading the calls that a model writes.

use toolmill_local::calls::{END_OF_TURN, ParseError, read, read_tagged};

use crate::support::support_tools;

fn calls_in(text: &str) -> Vec<String> {
    let calls = read(text, &support_tools()).unwrap();
    calls
        .iter()
        .map(|call| format!("{} {}", call.name, call.arguments))
        .collect()
}

fn list_of(name: &str, arguments: &str) -> String {
    format!(r#">[{{"name": "{name}", "arguments": {arguments}}}]"#)
}

#[test]
fn an_empty_list_is_no_call() {
    assert!(calls_in(">[]</tool_call>").is_empty());
}

#[test]
fn several_calls_are_read_with_any_spacing_until_one_repeats() {
    let invoice = r#"{"name":"getInvoice","arguments":{"id":"1"}}"#;
    let orders = r#"{ "name": "listOrders", "arguments": {"limit": 2, "status": "open"} }"#;
    assert_eq!(
        calls_in(&format!("> [\n{invoice},\n{orders}, {invoice}")),
        [
            r#"getInvoice {"id":"1"}"#,
            r#"listOrders {"limit": 2, "status": "open"}"#
        ]
    );
}

#[test]
fn every_start_of_a_list_is_unfinished() {
    let text = list_of("classifyEmail", r#"{"text": "é \"}]\" \\"}"#);
    for (end, _) in text.char_indices() {
        assert_eq!(
            read(&text[..end], &support_tools()),
            Err(ParseError::Unfinished),
            "{end}"
        );
    }
    assert_eq!(calls_in(&text).len(), 1);
}

#[test]
fn what_the_schemas_rule_out_is_invalid_at_once() {
    for start in [
        "> I think",
        ">[       ",
        r#">[{"name": "getO"#,
        r#">[{"name": "get""#,
        r#">[{"name": "getInvoice", "arguments": {"n"#,
        r#">[{"name": "getInvoice", "arguments": {"id": 1"#,
        r#">[{"name": "getInvoice", "arguments": {"id": "1","#,
        r#">[{"name": "sendInvoice", "arguments": {"id": "1", "i"#,
        r#">[{"name": "listOrders", "arguments": {"status": "p"#,
    ] {
        assert_eq!(
            read(start, &support_tools()),
            Err(ParseError::Invalid),
            "{start}"
        );
    }
}

#[test]
fn malformed_arguments_are_passed_on_as_written() {
    let calls = read(&list_of("listOrders", r#"{"limit": 2x}"#), &support_tools()).unwrap();
    assert_eq!(calls[0].arguments, r#"{"limit": 2x}"#);
    assert!(calls[0].id.is_empty() && calls[0].parsed_arguments().is_err());
}

#[test]
fn a_schema_without_properties_takes_any_object() {
    let mut tools = support_tools();
    tools[0].parameters = serde_json::json!({"type": "object"});
    let arguments = r#"{"a": [1, {"b": null}], "c": "]"}"#;
    assert_eq!(
        read(&list_of("getInvoice", arguments), &tools).unwrap()[0].arguments,
        arguments
    );
}

#[test]
fn tagged_calls_are_whole_only_at_the_end_of_the_turn() {
    let read = |text: &str| read_tagged(text, &support_tools());
    let call = |id| {
        format!(
            "<tool_call>\n{{\"name\": \"getInvoice\", \"arguments\": {{\"id\": \"{id}\"}}}}\n</tool_call>"
        )
    };
    let text = format!("{}\n{}", call(1), call(2));
    for end in 0..=text.len() {
        assert_eq!(read(&text[..end]), Err(ParseError::Unfinished), "{end}");
    }
    assert_eq!(read(&(text.clone() + END_OF_TURN)).unwrap().len(), 2);
    assert_eq!(read(&(text.clone() + &call(1))).unwrap().len(), 2);
    assert_eq!(
        read(&String::from_iter((0..20).map(call))).unwrap().len(),
        8
    );
    assert_eq!(read(&(text.clone() + "Done.")), Err(ParseError::Invalid));
    let other_tool = text.clone() + r#"<tool_call>{"name": "sendInvoice""#;
    assert_eq!(read(&other_tool).unwrap().len(), 2);
    let within_a_string = &text[..text.find('1').unwrap()];
    assert_eq!(
        read(&(within_a_string.to_owned() + END_OF_TURN)),
        Err(ParseError::Invalid)
    );
}
