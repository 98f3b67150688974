//! Files as editors and other systems save them.

use serde_json::json;
use toolmill_testkit::{Project, Server, assert_has, model};

use crate::support::*;

type Save = fn(&str) -> Vec<u8>;

fn utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(bytes).collect()
}

const WAYS: [(&str, Save); 7] = [
    ("plain", |text| text.into()),
    ("a byte-order mark", |text| format!("\u{feff}{text}").into()),
    ("CRLF", |text| text.replace('\n', "\r\n").into()),
    ("CR", |text| text.replace('\n', "\r").into()),
    ("UTF-16 LE", |text| {
        utf16(&format!("\u{feff}{text}"), u16::to_le_bytes)
    }),
    ("UTF-16 BE", |text| {
        utf16(&format!("\u{feff}{text}"), u16::to_be_bytes)
    }),
    ("UTF-16 without a mark", |text| {
        utf16(text, u16::to_le_bytes)
    }),
];

#[test]
fn every_kind_of_file_is_read_however_it_was_saved() {
    for (way, save) in WAYS {
        let model = Server::replying([model::says("Done.")]);
        let project = Project::empty();
        for (path, text) in [
            (
                "tm.yaml",
                &*(model::settings(&model) + "vars:\n  city: Zürich\n"),
            ),
            (".env", "export NAME=Zoë\nOTHER=1\n"),
            (
                "tools/t.yaml",
                "description: Café\nsecrets: [NAME]\nhandler: |\n  return [ctx.vars.city, ctx.secrets.NAME,\n    await ctx.call('j')]\n",
            ),
            (
                "tools/j.json",
                "{\n\t\"description\":\t\"Café\",\n\t\"handler\": {\n\t\t\"file\": \"h.js\"\n\t}\n}\n",
            ),
            ("h.js", "// é\nreturn `a\né`;\n"),
            (
                "agents/a.md",
                "---\nskills: [s]\n---\nBe naïve.\nBe brief.\n",
            ),
            (
                "skills/s/SKILL.md",
                "---\nname: s\ndescription: Crème\n---\nBody\n",
            ),
        ] {
            project.write(path, save(text));
        }
        assert_eq!(project.json(0, &["check"])["problems"], json!([]), "{way}");
        assert_eq!(
            project.json(0, &["test-tool", "t"])["result"],
            json!(["Zürich", "Zoë", "a\né"]),
            "{way}"
        );
        project.json(0, &["test-chat", "a", "Hi"]);
        assert_has(
            &model.requests()[0].json()["messages"][0]["content"],
            &["Be naïve.\nBe brief.", "Crème"],
        );
    }
}

#[test]
fn plain_yaml_values_are_read_as_meant() {
    let rig = Rig::new(&handler("return ctx.vars.v")).settings(
        "vars:\n  v: [NO, on, 007, 12:30, 2026-01-01, +4420, 0x1F, 1.5, true, ~, 18446744073709551617]",
    );
    let expected = r#"["NO", "on", "007", "12:30", "2026-01-01", "+4420", "0x1F", 1.5, true, null, 18446744073709551617]"#;
    assert_eq!(rig.result(&[]), parse(expected));
    let rig = Rig::new("request: {service: api, headers: {X-Version: 1.10}, query: {v: 1.10}}");
    let sent = rig.sent(&[]);
    assert_eq!(
        (sent.header("x-version"), &*sent.target),
        (Some("1.10"), "/?v=1.10")
    );
}

#[test]
fn json_escapes_are_read_as_json_defines_them() {
    let project = Project::empty()
        .with("tm.json", r#"{"vars":{"v":"\ud83d\ude00\/\u00e9"}}"#)
        .with("tools/t.yaml", "handler: return ctx.vars.v");
    assert_eq!(project.json(0, &["test-tool", "t"])["result"], "😀/é");
}

#[test]
fn a_number_that_json_or_its_key_cannot_have_is_named() {
    for (settings, said) in [
        (r#"{"vars": {"rate": NaN}}"#, "JSON has no number `NaN`"),
        (r#"{"vars": {"rate": -Infinity}}"#, "`-Infinity`"),
        (r#"{"limits": {"max_turns": 2.0}}"#, "number with a point"),
    ] {
        let project = Project::empty().with("tm.json", settings);
        assert_has(&project.json(2, &["check"])["problems"][0], &[said]);
    }
}

#[test]
fn a_file_that_cannot_be_read_names_the_cause_and_the_line() {
    let aliases: String = (0..30)
        .map(|n| format!("a{}: &a{0} [*a{n}, *a{n}], ", n + 1))
        .collect();
    for (content, said) in [
        (
            b"handler: return 1\ndescription: caf\xe9".to_vec(),
            "t.yaml:2: the file is not UTF-8",
        ),
        (
            b"handler: return 1\n---\nhandler: return 2".to_vec(),
            "t.yaml:3: the file holds a second document",
        ),
        (b"".to_vec(), "t.yaml:1: the tool does nothing"),
        (b"- a".to_vec(), "t.yaml:1: the file should be a map"),
        (
            format!("a: {}{}", "[".repeat(200), "]".repeat(200)).into(),
            "t.yaml:1: values are nested more than 128",
        ),
        (
            format!("{{a0: &a0 x, {aliases}}}").into(),
            "t.yaml:1: aliases expand",
        ),
        (
            vec![b'#'; (4 << 20) + 1],
            "t.yaml:1: the file is larger than 4 MiB",
        ),
    ] {
        let project = Project::new("").with("tools/t.yaml", content);
        assert_has(&project.json(2, &["test-tool", "t"])["error"], &[said]);
    }
}

#[test]
fn a_bad_line_in_env_is_named_when_a_variable_is_missing() {
    let rig = Rig::new(GET);
    rig.project.write(".env", "A=1\nURL: somewhere\n");
    rig.fails(
        &[],
        2,
        "placeholders",
        &["URL is not set", ".env:2", "NAME=value"],
    );
}
