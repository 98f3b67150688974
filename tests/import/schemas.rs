use serde_json::{Value, json};
use toolmill_testkit::assert_has;

use crate::support::*;

#[test]
fn nullable_joins_the_type_and_the_enum() {
    let rig = Rig::imported(&with_body(
        "{properties: {a: {type: string, nullable: true}, b: {type: string, enum: [x, 1], nullable: true},
           c: {oneOf: [{type: 'null'}, {const: 1}, {const: 2}]}, d: {type: number, minimum: 0, exclusiveMinimum: true}}}",
        " {}",
    ));
    let expected = json!({
        "a": {"type": ["string", "null"]},
        "b": {"type": ["string", "null"], "enum": ["x", "1", null]},
        "c": {"enum": [1, 2, null]},
        "d": {"type": "number", "exclusiveMinimum": 0},
    });
    assert_eq!(rig.tool("op")["parameters"]["properties"], expected);
    let nulls = json!({"a": null, "b": null, "c": null});
    assert_eq!(rig.sent("op", nulls.clone()).json(), nulls);
}

#[test]
fn all_of_is_merged_and_read_only_fields_go() {
    let rig = Rig::imported(&with_body(
        "{allOf: [$ref: '#/components/schemas/Base', {properties: {size: {type: integer, default: 3}}, required: [id, name]}]}",
        "\n    Base: {additionalProperties: false, properties: {id: {readOnly: true}, name: {type: string}}}",
    ));
    assert_eq!(rig.tool("op")["parameters"]["required"], json!(["name"]));
    // A default that was sent would reset the field in an update.
    assert_eq!(
        rig.sent("op", json!({"name": "n"})).json(),
        json!({"name": "n"})
    );
    rig.call(2, "op", json!({"name": "n", "id": 1}));
    rig.call(2, "op", json!({"name": "n", "size": "big"}));
}

#[test]
fn a_schema_that_contains_itself_is_bounded_and_takes_any_depth() {
    let node = "{$ref: '#/components/schemas/Node'}";
    let rig = Rig::imported(&with_body(
        node,
        &format!(
            "\n    Node: {{required: [name], additionalProperties: false, properties: {{name: {{type: string}}, kids: {{items: {node}}}}}}}"
        ),
    ));
    assert!(!rig.tool("op").to_string().contains("$ref"));
    let tree = (0..12).fold(
        json!({"name": "leaf"}),
        |kid, _| json!({"name": "n", "kids": [kid]}),
    );
    assert_eq!(rig.sent("op", tree.clone()).json(), tree);
}

#[test]
fn a_huge_schema_shrinks_and_small_arguments_keep_their_detail() {
    let level = |n: usize| {
        let fields =
            (0..10).map(|it| format!("f{it}: {{$ref: '#/components/schemas/S{}'}}", n + 1));
        format!(
            "\n    S{n}: {{additionalProperties: false, properties: {{{}}}}}",
            fields.collect::<Vec<_>>().join(", ")
        )
    };
    let schemas = (0..20).map(level).collect::<String>() + "\n    S20: {type: string}";
    let rig = Rig::imported(&with_body(
        "{properties: {big: {$ref: '#/components/schemas/S0'}, small: {type: integer, description: One. Two.}}}",
        &schemas,
    ));
    let parameters = &rig.tool("op")["parameters"];
    assert!(parameters.to_string().len() < 8100, "{parameters}");
    assert_eq!(
        parameters["properties"]["small"]["description"],
        "One. Two."
    );
    let deep = (0..20).fold(Value::from("end"), |inner, _| json!({"f3": inner}));
    assert_eq!(rig.sent("op", json!({"big": deep})).json()["big"], deep);
}

#[test]
fn required_fields_outlast_optional_ones() {
    let optional: String = (0..400)
        .map(|n| format!("option{n}: {{type: integer}}, "))
        .collect();
    let order =
        format!("{{required: [count], properties: {{{optional} count: {{type: integer}}}}}}");
    let rig = Rig::imported(&with_body(
        &format!("{{properties: {{order: {order}}}}}"),
        " {}",
    ));
    let order = &rig.tool("op")["parameters"]["properties"]["order"];
    assert_eq!(order["properties"], json!({"count": {"type": "integer"}}));
    assert_has(&order["description"], &["Fields: option0, option1"]);
    rig.call(0, "op", json!({"order": {"count": 1, "option399": 2}}));
}

#[test]
fn overlapping_choices_and_odd_patterns_refuse_no_valid_call() {
    let rig = Rig::imported(&with_body(
        r"{properties: {a: {oneOf: [{properties: {x: {type: string}}}, {properties: {y: {type: string}}}]}, b: {pattern: '(('}}}",
        " {}",
    ));
    rig.call(0, "op", json!({"a": {"x": "1"}, "b": "text"}));
}

#[test]
fn names_are_safe_unique_and_independent_of_order() {
    let long = "veryLong".repeat(12);
    let mut paths = [
        format!("  /a: {{get: {{operationId: {long}A}}, put: {{operationId: {long}B}}}}"),
        "  /b: {get: {operationId: same}, put: {operationId: Same}}".to_owned(),
        "  /c/{id}: {get: {}, put: {operationId: '../../étÉ x'}}".to_owned(),
    ];
    let rig = Rig::new(&document(&format!("paths:\n{}", paths.join("\n"))));
    let added = rig.import(&[])["added"].take();
    let names: Vec<_> = added
        .as_array()
        .unwrap()
        .iter()
        .map(|it| it.as_str().unwrap())
        .collect();
    assert!(names.iter().all(|it| it.len() <= 64), "{names:?}");
    assert_eq!(names[4..], ["shop_get_c_id", "shop_etE_x"]);
    assert_eq!(rig.project.json(0, &["check"])["tools"], 6);
    paths.reverse();
    rig.project.write(
        "api/doc.yaml",
        document(&format!("paths:\n{}", paths.join("\n"))),
    );
    assert_eq!(rig.import(&[])["unchanged"].as_array().unwrap().len(), 6);
}
