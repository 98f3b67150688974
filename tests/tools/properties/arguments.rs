use serde_json::{Map, Value, json};
use toolmill_testkit::proptest::collection::vec;
use toolmill_testkit::proptest::prelude::*;
use toolmill_testkit::proptest::sample::select;
use toolmill_testkit::{Text, awkward, for_all};
use toolmill_workspace::{Given, Parameters, split_front_matter};

use crate::support::{Rig, handler};

/// The argument `k`, as the `arguments` stage leaves it.
fn prepared(schema: &Value, words: &[String]) -> Result<Value, String> {
    let parameters = Parameters::new(json!({"properties": {"k": schema}})).unwrap();
    let mut args = Map::new();
    for word in words {
        let (name, value) = match Given::parse(word)? {
            (name, Given::Text(text)) => (name, parameters.typed(name, text)),
            (name, Given::Json(value)) => (name, value),
            (_, file) => return Err(format!("{word:?} was read as {file:?}")),
        };
        parameters.add_argument(&mut args, name, value)?;
    }
    Ok(parameters.prepare(args).map_err(|it| it.join(" "))?["k"].clone())
}

/// A value, and one of the ways in which a schema can ask for its type.
fn typed_value() -> impl Strategy<Value = (Value, Value)> {
    let of = |name: &'static str| move |value| (name, value);
    let value = prop_oneof![
        3 => awkward::text().prop_map_into().prop_map(of("string")),
        2 => awkward::integer().prop_map(of("integer")),
        1 => awkward::decimal().prop_map(of("number")),
        1 => any::<bool>().prop_map_into().prop_map(of("boolean")),
        1 => awkward::object_of(awkward::json()).prop_map_into().prop_map(of("object")),
    ];
    (value, 0..4_usize).prop_map(|((name, value), way)| {
        let ways = [
            json!({"type": name}),
            json!({"type": [name, "null"]}),
            json!({"anyOf": [{"type": "null"}, {"type": name}]}),
            json!({"allOf": [{"type": name}]}),
        ];
        (value, ways[way].clone())
    })
}

#[test]
fn a_value_written_as_text_or_as_json_gets_its_type_back() {
    for_all(400, typed_value(), |(value, schema)| {
        for word in [format!("k={}", value.text()), format!("k:={value}")] {
            assert_eq!(prepared(&schema, &[word]).as_ref(), Ok(&value));
        }
    });
}

#[test]
fn a_repeated_key_lists_its_values_in_order() {
    // A list's own syntax: nothing for an empty one, and JSON for a whole one.
    let is_item = |text: &String| !text.is_empty() && !text.starts_with('[');
    let texts = awkward::text().prop_filter("a list", is_item);
    let lists = prop_oneof![
        (Just("string"), vec(texts.prop_map_into(), 1..4)),
        (Just("integer"), vec(awkward::integer(), 1..4)),
    ];
    for_all(200, lists, |(name, items): (_, Vec<Value>)| {
        let words: Vec<_> = items.iter().map(|it| format!("k={}", it.text())).collect();
        let schema = json!({"type": "array", "items": {"type": name}});
        assert_eq!(prepared(&schema, &words), Ok(items.into()));
    });
}

#[test]
fn text_is_the_number_that_rust_reads_in_it_or_is_refused_by_name() {
    let texts = prop_oneof![4 => "[-+]?[0-9]{0,4}[.]?[0-9]{0,3}", 1 => "[-+.0-9 x_,]{0,5}"];
    let values = (select(vec!["integer", "number"]), texts);
    for_all(600, values, |(name, text)| {
        let number = text.trim().parse::<f64>().ok();
        let expected = number.filter(|it| name == "number" || it.fract() == 0.0);
        match prepared(&json!({"type": name}), &[format!("k={text}")]) {
            Ok(value) => assert_eq!(value.as_f64(), expected),
            Err(reason) => {
                assert!(reason.contains("`k`"), "{reason}");
                // Rust reads `5.` too, and padding counts only around a number of JSON's.
                assert!(expected.is_none() || text.ends_with('.') || text.contains(' '));
            }
        }
    });
}

#[test]
fn the_command_line_hands_every_word_to_the_tool() {
    let rig = Rig::new(&handler("return null"));
    let texts = vec(awkward::text().prop_map(|it| it.replace('\0', "")), 8);
    for_all(8, (texts, awkward::json()), |(texts, value)| {
        let named = texts.iter().enumerate();
        let mut expected: Value = named.map(|(at, it)| (format!("k{at}"), &**it)).collect();
        let fields = expected.as_object().unwrap().iter();
        let mut words: Vec<_> = fields.map(|(k, it)| format!("{k}={}", it.text())).collect();
        words.push(format!("any:={value}"));
        expected["any"] = value;
        let words: Vec<_> = words.iter().map(String::as_str).collect();
        assert_eq!(rig.run(0, &words)["args"], expected);
    });
}

/// Fixtures, cases and tools are often written by a program, as JSON.
#[test]
fn json_in_a_yaml_file_reads_as_it_does_in_json() {
    for_all(400, awkward::object_of(awkward::json()), |fields| {
        let value = Value::from(fields);
        for text in [format!("{value}"), format!("{value:#}")] {
            let read = split_front_matter("a.md", &format!("---\n{text}\n---\nHello"));
            assert_eq!(read, Ok((value.clone(), "Hello".to_owned())));
        }
    });
}

#[test]
fn an_unprintable_character_outside_double_quotes_is_named_at_its_place() {
    for (value, line, column) in [
        ("x\u{9f}", 3, 5),
        ("'x\u{9f}'", 3, 6),
        ("|\n  x\u{9f}", 4, 4),
    ] {
        let text = format!("---\na: \"\u{7f}\u{80}\u{ffff}\"\nb: {value}\n---\n");
        let problem = split_front_matter("a.md", &text).unwrap_err();
        assert_eq!((problem.line, problem.column), (line, column));
        assert!(problem.message.ends_with("U+009F"), "{problem}");
    }
}
