use serde_json::{Value, json};
use toolmill_testkit::assert_has;

use crate::support::{Shop, column};

/// Its tool returns its arguments, and its case expects the rows back.
fn shop_with(file: &str) -> Shop {
    let shop = Shop::new();
    shop.write("tools/echo.yaml", "description: Echo\neffect: read\nhandler: return args\nparameters: {properties: {code: {type: string}, n: {type: integer}}}");
    let row = json!({"code": "{{ row.code }}", "n": "{{ row.n }}"});
    let name = "{{ row.code }}";
    shop.cases(json!([{"name": name, "tool": "echo", "data": file, "args": row, "expect": {"result": row}}]));
    shop
}

#[track_caller]
fn arguments(shop: &Shop) -> Value {
    let report = shop.passes(&[]);
    let args = |case: &Value| {
        let run = shop.json(0, &["inspect", case["debugId"].as_str().unwrap()]);
        run["toolCalls"][0]["args"].clone()
    };
    report["cases"]
        .as_array()
        .unwrap()
        .iter()
        .map(args)
        .collect()
}

#[test]
fn csv_is_read_as_spreadsheets_save_it() {
    let shop = shop_with("rows.csv");
    let utf16: Vec<_> = "\u{feff}code\tn\r\n007\t1\r\né\t\r\n"
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    for bytes in [
        "code,n\n007,1\né,\n".as_bytes(),
        "\u{feff}code;n\r\n\"007\";1\r\né;\r\n;\r\n".as_bytes(),
        "sep=|\ncode|n\n\n007|1\né".as_bytes(),
        "n , code,,\r1,007,,\r,é,,\r".as_bytes(),
        "Our cases, 2026;;\n\nCode;N;\n007;1;\né;;".as_bytes(),
        "n, code\n1, \"007\"\n, é\n".as_bytes(),
        b"code,n\n007,1\n\xe9,\n",
        &utf16,
    ] {
        shop.write("tests/rows.csv", bytes);
        assert_eq!(
            arguments(&shop),
            json!([{"code": "007", "n": 1}, {"code": "é"}]),
            "{bytes:?}"
        );
    }
}

#[test]
fn a_cell_is_data_and_keeps_its_quotes_lines_and_digits() {
    let shop = shop_with("rows.csv");
    shop.write(
        "tests/rows.csv",
        "code,n\r\n\"a, \"\"b\"\"\r\n{{ row.n }}\",18446744073709551617\r\n",
    );
    let expected = json!([{"code": "a, \"b\"\n{{ row.n }}", "n": 18_446_744_073_709_551_617_u128}]);
    assert_eq!(arguments(&shop), expected);
}

#[test]
fn json_lines_keep_their_types() {
    let shop = shop_with("rows.jsonl");
    shop.write(
        "tests/rows.jsonl",
        "\u{feff}{\"code\": \"a\", \"n\": 18446744073709551617}\r\n\r\n{\"code\": \"b\"}",
    );
    let expected = json!([{"code": "a", "n": 18_446_744_073_709_551_617_u128}, {"code": "b"}]);
    assert_eq!(arguments(&shop), expected);
    shop.write("tests/rows.jsonl", r#"{"code": "a", "n": "1"}"#);
    assert_has(&shop.fails(&[]), &["`n`", "integer"]);
}

#[test]
fn each_row_is_a_case_with_its_own_name_and_recording() {
    let shop = Shop::new();
    shop.write(
        "tests/rows.csv",
        "text,kind\nhello,hello\nhello there,hello\nbye,later\n",
    );
    let case = |name: &str| json!({"name": name, "agent": "clerk", "data": "rows.csv", "input": "{{ row.text }}", "expect": {"contains": "{{ row.kind }}"}});
    shop.cases(json!([case("row"), case("is {{ row.kind }}")]));
    shop.fails(&["--record"]);
    let report = shop.json(1, &["test", "--replay"]);
    let names = json!([
        "row #1",
        "row #2",
        "row #3",
        "is hello",
        "is hello #2",
        "is later"
    ]);
    assert_eq!(column(&report["cases"], "name"), names);
    assert_eq!(
        column(&report["cases"], "passes"),
        json!([1, 1, 0, 1, 1, 0])
    );
}

#[test]
fn data_that_cannot_be_trusted_is_refused() {
    for (file, text, message) in [
        ("rows.csv", "code,n\n", "no rows"),
        (
            "rows.csv",
            "cod,n\na,1\n",
            "no column `code`, only `cod`, `n`",
        ),
        ("rows.csv", "code,n,n\na,1,2\n", "two columns are named `n`"),
        ("rows.csv", "code,n\na,1\nb,c,2\n", "line 3 has more cells"),
        (
            "rows.csv",
            "n,code\n1,\"a\n2,b\n",
            "quote on line 2 is never closed",
        ),
        (
            "rows.csv",
            "n,code\n1,\"a\n2,b",
            "quote on line 2 is never closed",
        ),
        (
            "rows.csv",
            "Title\nn,code\n1,\"a\n2,\"b\"\n",
            "quote on line 3 is never closed",
        ),
        (
            "rows.csv",
            "code,n,note\na,1,\n,,x\n",
            "'row #2' has no expectation",
        ),
        (
            "rows.jsonl",
            "{\"code\": \"a\", \"n\": 1}\n{code}\n",
            "line 2",
        ),
        ("rows.csv", "```csv\ncode,n\na,1\n```", "code fence"),
        ("rows.xlsx", "PK", "not a .csv"),
    ] {
        let shop = shop_with(file);
        shop.write(&format!("tests/{file}"), text);
        assert_has(
            &shop.tm(&["test"]).exits(2).stderr,
            &["tests/t.yaml", message],
        );
    }
    assert_has(
        &shop_with("lost.csv").tm(&["test"]).exits(2).stderr,
        &["lost.csv", "no such file"],
    );
}

#[test]
fn a_row_that_is_read_without_data_is_pointed_out() {
    let shop = Shop::new();
    for (id, code) in [("{{ row.id }}", 2), ("{{ row['an id'] }}", 0)] {
        shop.case(json!({"tool": "get", "args": {"id": id}, "expect": {"error": false}}));
        assert_has(&shop.json(code, &["check"]), &["and no `data`"]);
    }
}
