//! Large and repeated values are stored once, and read back whole.

use serde_json::{Value, json};
use toolmill_testkit::{Project, Response, Server, assert_has, column};

use crate::support::{Shop, TOKEN, chat};

fn files_in(project: &Project, folder: &str) -> Vec<String> {
    let files = project.path(folder).read_dir().into_iter().flatten();
    let mut names = Vec::from_iter(files.map(|it| it.unwrap().file_name().into_string().unwrap()));
    names.sort();
    names
}

#[test]
fn a_large_response_is_redacted_judged_and_stored_like_a_small_one() {
    let record = |id| json!({"id": id, "note": if id == 20_000 { TOKEN } else { "é" }});
    let body = json!({"items": (0..30_000).map(record).collect::<Value>(), "api_key": TOKEN, "has_more": true});
    let text = format!("{body:#}");
    let api = Server::start(move |_| Response::new(200, text.clone()));
    let tool = format!(
        "description: List\nrequest: {{url: '{}'}}\nmapping: .items",
        api.url
    );
    let project = Project::empty()
        .with("tm.yaml", "")
        .with("tools/list.yaml", tool);

    let reply = project.json(0, &["test-tool", "list", "--verbose"]);
    let hidden: Value = body
        .to_string()
        .replace(TOKEN, "[redacted]")
        .parse()
        .unwrap();
    assert!(reply["response"]["body"] == hidden && reply["result"] == hidden["items"]);
    assert_has(&reply["incomplete"], &["`has_more`"]);
    assert!(!project.stored_text().contains(TOKEN));
    assert_eq!(project.stored_files().len(), 2, "the body and the result");

    let id = reply["debugId"].as_str().unwrap();
    let run = project.json(0, &["inspect", id]);
    assert_eq!(run["toolCalls"][0]["result"][29_999], record(29_999));
    let shown = project.tm(&["inspect", id]).exits(0).stdout;
    assert_has(&shown, &["\"id\": 0", "MiB more; --verbose shows it"]);
    assert_eq!(
        project.json(0, &["inspect", id, "--save-test"])["replays"],
        true
    );

    project.json(0, &["store", "prune", "--older-than", "1ms"]);
    assert!(project.stored_files().is_empty());
}

#[test]
fn recordings_share_a_long_prompt_and_their_tools() {
    let shop = Shop::new();
    let project = &shop.project;
    let long = "Works ".repeat(200);
    project.edit("tools/put.yaml", "Works", &long);
    let agent = project.read("agents/clerk.md") + &"\nBe kind.".repeat(200);
    let case = |n| json!({"name": format!("case {n}"), "input": [json!([[["read", n]]]).to_string(), "[]"], "expect": {"calls": [{"tool": "read"}]}});
    let cases = json!({"agent": "clerk", "cases": [case(1), case(2)]});
    project.write("tests/t.yaml", cases.to_string());
    let record = |agent: &str| {
        project.write("agents/clerk.md", agent);
        project.json(0, &["test", "--record"]);
        files_in(project, "recordings/_shared")
    };
    let first = record(&agent);
    let [prompt, tools] = &first[..] else {
        panic!("{first:?}")
    };
    let own = project.read("recordings/t/case-1.json");
    assert_has(&own, &[prompt, tools, "\"version\": 2"]);
    assert!(!own.contains("Be kind"));
    assert_has(
        &project.read(&format!("recordings/_shared/{prompt}")),
        &["\n  \"Be kind.\",\n"],
    );
    assert_eq!(project.json(0, &["test", "--replay"])["passed"], 2);

    let second = record(&(agent + "\nBe brief."));
    assert!(second.len() == 2 && second[0] != *prompt && second[1] == *tools);
    std::fs::remove_file(project.path(&format!("recordings/_shared/{tools}"))).unwrap();
    let report = project.json(1, &["test", "--replay"]);
    assert_has(
        &report["cases"][0]["failures"],
        &["it needs recordings/_shared/tools-"],
    );

    project.write(
        "tests/t.yaml",
        "tool: read\ncases: [{name: other, expect: {result: 1}}]",
    );
    project.json(0, &["test", "--prune"]);
    assert_eq!(files_in(project, "recordings"), [""; 0]);
}

#[test]
fn a_replay_is_not_listed_and_its_report_links_to_its_whole_chat() {
    let shop = Shop::new();
    let project = &shop.project;
    let case = json!({"name": "c", "user": "ann", "input": ["[]", "[ ]"], "expect": {"not_called": ["read"]}});
    project.write(
        "tests/t.yaml",
        json!({"agent": "clerk", "cases": [case]}).to_string(),
    );
    project.json(0, &["test", "--record"]);
    let live = project.json(0, &["runs"])["runs"].clone();
    let report = project.json(0, &["test", "--replay"]);
    assert_eq!(project.json(0, &["runs"])["runs"], live);
    let last = shop.inspect(report["cases"][0]["debugId"].as_str().unwrap());
    assert_eq!(last["replayed"], true);
    let first = shop.inspect(last["previousId"].as_str().unwrap());
    assert_eq!(
        column(&first["history"], "role"),
        json!(["user", "assistant"])
    );
    project.json(0, &chat("[]"));
    assert_eq!(project.json(0, &["runs"])["count"], 3);
}
