//! Objects as the fields of a query or a form.

use toolmill_testkit::assert_has;

use crate::support::*;

fn posting(keys: &str) -> Rig {
    Rig::new(&format!(
        "{OPEN}request: {{service: api, method: POST, {keys}}}"
    ))
    .service("query: {org: ours}")
}

#[test]
fn an_object_cannot_add_a_key_that_is_fixed() {
    const FIELDS: &str = "{tenant: fixed, f: '{{ args.f }}'}";
    let spread =
        |key: &str, style: &str| format!("path: '/?v=1', {key}: {FIELDS}, {style}: {{f: spread}}");
    let query = spread("query", "query_style");
    for (keys, value) in [
        (query.as_str(), r#"{"tenant":"other"}"#),
        (&query, r#"{"Tenant":{"ne":"x"}}"#),
        (&query, r#"[{"tenant":"other"}]"#),
        (&query, r#"{"org":"other"}"#),
        (&query, r#"{"v":2}"#),
        (&spread("form", "form_style"), r#"{"tenant":"other"}"#),
        (&spread("multipart", "form_style"), r#"{"tenant":"other"}"#),
        (
            "path: /, query: {'f[tenant]': fixed, f: '{{ args.f }}'}",
            r#"{"tenant":"other"}"#,
        ),
        ("path: /, query: '{{ args.f }}'", r#"{"org":"other"}"#),
    ] {
        let rig = posting(keys);
        rig.fails(&[&format!("f:={value}")], 2, "api_call", &["sets already"]);
        assert!(rig.seen().is_empty());
        rig.sent(&[r#"f:={"tenants":1,"f":2}"#]);
    }
}

#[test]
fn an_object_with_a_filename_is_not_taken_for_a_file() {
    const PARTS: &str = "path: /, multipart: {meta: '{{ args.meta }}', scan: {filename: s, base64: '{{ args.scan }}'}}";
    for (style, meta) in [
        ("json", r#"{"filename":"a.txt"}"#),
        ("{meta: json}", r#"{"filename":"a.txt"}"#),
        ("{meta: json}", r#"{"filename":"a.txt","text":"hi"}"#),
    ] {
        let rig = posting(&format!("{PARTS}, form_style: {style}"));
        let body = rig.sent(&[&format!("meta:={meta}")]).text();
        assert_has(&body, &[meta, "application/json"]);
        assert!(!body.contains("scan"), "{body}");
    }
}
