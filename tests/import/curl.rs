use serde_json::json;
use toolmill_testkit::{Output, Request, assert_has};

use crate::support::*;

const KEY: &str = "hunter2hunter2";

/// Imports `command` as the tool `shop_t`, and shows that `KEY` is in no output and no file.
#[track_caller]
fn import(command: &str) -> (Rig, String) {
    let rig = Rig::new("");
    let command = command
        .replace("URL", &rig.api.url)
        .replace("HOST", &rig.api.url[7..])
        .replace("KEY", KEY);
    let mut tm = rig
        .project
        .command(&["import", "curl", "--service", "shop", "--name", "shop_t"]);
    let output = Output::of(&mut tm, &command).exits(0);
    let files = ["tm.yaml", "tools/shop/shop_t.yaml"].map(|it| rig.project.read(it));
    let all = format!("{}{}{}", output.stdout, output.stderr, files.join(""));
    assert!(!all.contains(KEY), "{all}");
    let named = output
        .stdout
        .lines()
        .filter_map(|it| it.trim().split_once("=...  #"));
    rig.project.write(
        ".env",
        named
            .map(|(name, _)| format!("{name}={KEY}\n"))
            .collect::<String>(),
    );
    assert_eq!(rig.project.json(0, &["check"])["warnings"], 0);
    (rig, output.stdout)
}

#[track_caller]
fn replayed(rig: &Rig) -> Request {
    rig.project.json(0, &["test-tool", "shop_t"]);
    rig.api.requests().pop().unwrap()
}

#[test]
fn a_browsers_copy_becomes_a_tool_that_repeats_it() {
    let (rig, view) = import(concat!(
        "curl 'URL/v1/orders/12345/notes?limit=10&zip=007&tag=a&tag=b' \\\r\n",
        "  -H 'accept-language: en' -H 'sec-fetch-mode: cors' -H 'x-mode: {{ secrets.X }}' \\\r\n",
        "  -H 'authorization: Bearer KEY' -H 'content-type: application/json' \\\r\n",
        r#"  --data-raw $'{"text":"it\'s \u00e9\u0021\\n","id":9007199254740993,"to":{"a":[1]}}' --compressed | jq ."#,
    ));
    assert_has(&view, &["SHOP_TOKEN=...", "tm test-tool shop_t --dry-run"]);
    let sent = replayed(&rig);
    assert_eq!(
        sent.target,
        "/v1/orders/12345/notes?limit=10&zip=007&tag=a&tag=b"
    );
    assert_eq!(
        sent.text(),
        r#"{"text":"it's é!\n","id":9007199254740993,"to":{"a":[1]}}"#
    );
    assert_eq!(
        sent.header("authorization"),
        Some(format!("Bearer {KEY}").as_str())
    );
    assert_eq!(
        (sent.header("x-mode"), sent.header("sec-fetch-mode")),
        (Some("{{ secrets.X }}"), None)
    );
    let sent = rig.sent("t", json!({"order_id": "9", "text": "other"}));
    assert_eq!(
        (sent.target.as_str(), sent.json()),
        ("/v1/orders/9/notes", json!({"text": "other"}))
    );
}

#[test]
fn credentials_anywhere_become_secrets_and_are_still_sent() {
    const BASIC: &str = "Basic aHVudGVyMmh1bnRlcjI6";
    for (command, part) in [
        ("curl URL -u KEY:", BASIC),
        ("curl http://me:KEY@HOST/", BASIC),
        ("curl URL -H 'X-Api-Key: KEY'", KEY),
        ("curl URL -H'Authorization: KEY'", KEY),
        ("curl URL --oauth2-bearer KEY", KEY),
        ("curl URL -b 'theme=dark; sid=KEY'", KEY),
        ("curl URL/?a=1&access_token=KEY", "/?a=1&access_token=KEY"),
        ("curl URL/?back=%2Fx%3Ftoken%3DKEY", "/?back=KEY"),
        ("curl URL/?code=KEY/x1Ab==", "/?code=KEY"),
        ("curl URL/?k=0123456789abcdef0123456789abcdef", "/?k=KEY"),
        ("curl URL/v3/0123456789abcdef0123456789abcdef", "/v3/KEY"),
        ("curl URL/bot$BOT_TOKEN/me", "/botKEY/me"),
        ("curl URL/hooks/aB3dEfG7hIjK1mKEY", "/hooks/KEY"),
        (
            "curl -sG URL -d apiKey=KEY --data-urlencode 'q=a b'",
            "/?apiKey=KEY&q=a%20b",
        ),
        (
            "curl URL -d user=me -d password=KEY",
            "user=me&password=KEY",
        ),
        ("curl URL -F client_secret=KEY", KEY),
        (
            r#"curl URL --json '{"a":[{"user":"me","password":"KEY"}]}'"#,
            r#"{"a":[{"user":"me","password":"KEY"}]}"#,
        ),
        (
            "curl ^\"URL/?a=1^&key=KEY^\" ^\n  -H ^\"a: b^\"",
            "/?a=1&key=KEY",
        ),
    ] {
        let sent = replayed(&import(command).0);
        let all = format!("{} {:?} {}", sent.target, sent.headers, sent.text());
        assert_has(&all, &[&part.replace("KEY", KEY)]);
    }
    let (rig, _) = import("curl URL -H 'Content-Type: text/xml' -d '<password>KEY</password>'");
    assert_eq!(
        rig.sent("t", json!({"body": "<a/>"}))
            .header("content-type"),
        Some("text/xml")
    );
}

#[test]
fn a_file_is_an_argument_and_is_never_read() {
    let (rig, view) = import("curl URL -F 'scan=@api/doc.yaml;type=image/png' -F note=hi");
    assert_has(&view, &["scan@FILE"]);
    assert_has(
        &rig.sent("t", json!({"scan": "aGk="})).text(),
        &["filename=\"doc.yaml\"", "image/png"],
    );
    let (rig, _) = import("curl -T /no/such/file URL/up");
    let sent = rig.sent("t", json!({"body": "aGk="}));
    assert_eq!((sent.method.as_str(), sent.text().as_str()), ("PUT", "hi"));
}

#[test]
fn a_service_and_a_tool_that_exist_are_left_alone() {
    let rig = Rig::new("");
    let settings = format!("services: {{mine: {{base_url: '{}/v1'}}}}\n", rig.api.url);
    rig.project.write("tm.yaml", &settings);
    let command = format!(
        "curl {}/v1/users -H \"Authorization: Bearer $MY_TOKEN\"",
        rig.api.url
    );
    let reply = rig.project.json(0, &["import", "curl", &command]);
    assert_eq!(reply["variables"][0]["name"], "MY_TOKEN");
    let file = "tools/mine/mine_get_users.yaml";
    let expected = json!({"service": "mine", "method": "GET", "path": "/users", "headers": {"Authorization": "Bearer {{ secrets.MY_TOKEN }}"}});
    assert_eq!(rig.read(file)["request"], expected);
    assert_eq!(rig.project.read("tm.yaml"), settings);
    rig.project.write(file, "# mine");
    assert_has(
        &rig.project.json(2, &["import", "curl", &command])["error"],
        &["--name"],
    );
    assert_eq!(rig.project.read(file), "# mine");
}

#[test]
fn a_bad_command_is_refused_without_being_quoted() {
    let rig = Rig::new("");
    for (command, part) in [
        ("wget KEY", "not a curl command"),
        ("curl 'URL?key=KEY", "never closed"),
        ("curl URL -H \"A: $(touch ran) KEY\"", "runs nothing"),
        ("curl URL -H @KEY", "reads none"),
        ("curl URL -K KEY", "-K"),
        ("curl URL --odd=KEY", "--odd"),
        ("curl URL -H Authorization: Bearer KEY", "several URLs"),
        ("curl URL -X KEY", "not an HTTP method"),
        ("curl ftp://me:KEY@127.0.0.1", "not an http or https URL"),
        ("curl URL -H “X-Key: KEY”", "curly quotes"),
        ("curl ‘URL?key=KEY’", "curly quotes"),
        ("curl -H", "no value"),
    ] {
        let command = command.replace("URL", &rig.api.url).replace("KEY", KEY);
        let error = rig
            .project
            .tm(&["import", "curl", &command])
            .exits(2)
            .stderr;
        assert_has(&error, &[part]);
        assert!(!error.to_lowercase().contains(KEY), "{error}");
    }
    assert!(!rig.project.path("tools").exists() && !rig.project.path("ran").exists());
    assert!(rig.api.requests().is_empty());
}

#[test]
fn blanks_in_a_path_are_arguments_and_whole_numbers_are_integers() {
    let (rig, _) = import(
        r#"curl 'URL/{owner}/:repo/<id>.json/$ITEM_ID/${KIND}/$batch/a:b?limit=5' --json '{"price":1.5,"note":"“hi”"}'"#,
    );
    let args = json!({"owner": "o", "repo": "r", "id": "1", "item_id": "2", "kind": "k"});
    assert_eq!(rig.sent("t", args).target, "/o/r/1.json/2/k/$batch/a:b");
    let properties = &rig.tool("t")["parameters"]["properties"];
    assert_eq!(
        ["limit", "price"].map(|it| &properties[it]["type"]),
        ["integer", "number"]
    );
}

#[test]
fn a_command_is_read_with_any_line_ends() {
    for end in ["\n", "\r\n", "\r"] {
        let (rig, _) = import(&format!("curl URL/a \\{end}  -X DELETE{end}"));
        assert_eq!(rig.sent("t", json!({})).method, "DELETE", "{end:?}");
    }
}

#[test]
fn the_tool_sends_what_firefox_and_curl_would() {
    let (rig, _) = import(
        r#"curl URL/a -H 'Content-Type: application/json' --data-raw $'{"a":"caf\xe9 \u20ac","b":"\xc3\xa9"}'"#,
    );
    assert_eq!(replayed(&rig).json(), json!({"a": "café €", "b": "é"}));
    for data in [r#"{"a":1}"#, "plain", "a=1"] {
        let sent = replayed(&import(&format!("curl URL/a -d '{data}'")).0);
        assert_eq!(
            sent.header("content-type"),
            Some("application/x-www-form-urlencoded")
        );
        assert_eq!(sent.text(), data);
    }
}
