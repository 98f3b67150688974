use serde_json::{Value, json};

use super::*;

/// Large lists and objects at several depths, beside a long string and a number beyond 64 bits.
fn large() -> Value {
    let record =
        |id: usize| json!({"id": id, "note": format!("é \"{}\"", hash_of(&id.to_string()))});
    let by_id: Value = (0..2000).map(|id| (format!("k{id}"), record(id))).collect();
    let list: Value = (0..40_000).map(record).collect();
    let long: Value = serde_json::from_str("123456789012345678901234567890.50").unwrap();
    json!({"data": {"list": list, "byId": by_id}, "file": {"base64": "A".repeat(70_000)}, "n": long})
}

#[test]
fn every_form_reads_as_the_same_value() {
    let value = large();
    let mut payload = Payload::parse(&format!("{value:#}")).unwrap();
    let spool = Spool::default();
    for _ in ["as text", "packed"] {
        assert!(payload.as_parsed().is_none());
        assert_eq!(payload.json(), value.to_string());
        assert_eq!(*payload.value(), value);
        let pretty = serde_json::to_string_pretty(&payload).unwrap();
        assert_eq!(pretty, format!("{value:#}"));
        payload.pack(&spool);
    }
    assert_eq!(payload.size(), value.to_string().len());
}

#[test]
fn a_large_text_is_refused_where_a_small_one_would_be() {
    let items = "1,".repeat(40_000);
    let deep = format!("{}{items}1{}", "[".repeat(500), "]".repeat(500));
    for text in [
        format!("[{items}]"),
        format!("[{items}1] 2"),
        format!("[{items}\"\\ud800\"]"),
        deep,
    ] {
        assert!(Payload::parse(&text).is_err());
    }
}

#[test]
fn an_edit_reaches_every_value_and_key() {
    fn change(_: &str, value: &mut Value) {
        match value {
            Value::Array(items) => items.iter_mut().for_each(|item| change("", item)),
            Value::Object(fields) => {
                let changed = std::mem::take(fields).into_iter().map(|(name, mut item)| {
                    change("", &mut item);
                    let is_hidden = name == "note" || name == "k7";
                    (name.to_uppercase(), if is_hidden { json!(0) } else { item })
                });
                *value = changed.collect();
            }
            _ => {}
        }
    }
    let mut value = large();
    let mut payload = Payload::of(&value);
    payload.edit(change);
    change("", &mut value);
    assert_eq!(payload.json(), value.to_string());
}

#[test]
fn an_outline_keeps_the_fields_around_a_list_and_its_length() {
    let payload = Payload::of(&large());
    let outline = payload.outline();
    assert_eq!(outline.longest_cut, Some(40_000));
    assert_eq!(
        outline.value["data"]["list"],
        json!([large()["data"]["list"][0]])
    );
    assert_eq!(outline.value["n"], large()["n"]);
}
