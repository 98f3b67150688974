use serde_json::json;
use toolmill_testkit::{Output, Project, Server, assert_has, model};

use crate::support::*;

#[test]
fn the_workspace_is_found_upward_or_by_a_flag() {
    let rig = Rig::new("handler: {file: deep/er/h.js}");
    rig.project.write("deep/er/h.js", "return 1");
    let mut below = rig.project.command(&["test-tool", "t", "--json"]);
    let output = Output::of(below.current_dir(rig.project.path("deep/er")), "");
    assert_eq!(output.exits(0).json()["result"], 1);

    let folder = rig.project.path("deep");
    let reply = Project::empty().json(0, &["-C", folder.to_str().unwrap(), "test-tool", "t"]);
    assert_eq!(reply["result"], 1);
    assert_eq!(rig.project.json(0, &["runs"])["count"], 2);
}

#[test]
fn yml_and_json_work_wherever_yaml_does() {
    for extension in ["yaml", "yml", "json"] {
        let project = Project::empty()
            .with(&format!("tm.{extension}"), r#"{"vars": {"a": 1}}"#)
            .with(
                &format!("tools/a/b/t.{extension}"),
                r#"{"handler": "return ctx.vars.a"}"#,
            );
        assert_eq!(project.json(0, &["test-tool", "t"])["result"], 1);
    }
}

#[test]
fn an_edit_takes_effect_at_once() {
    let rig = Rig::new("handler: return 1");
    assert_eq!(rig.result(&[]), 1);
    assert_eq!(rig.tool("t", "handler: return 2").result(&[]), 2);
}

#[test]
fn a_broken_part_disables_only_what_depends_on_it() {
    let rig = Rig::new(GET)
        .settings("  bad: {base_ur: x}\n  unset: {base_url: '{{ env.UNSET }}'}\nenvironments: {odd: {nonsense: 1}}")
        .tool("broken", "request: [")
        .tool("dependent", "request: {service: bad}")
        .tool("alone", "handler: return 1");
    rig.project.write("agents/broken.md", "---\nname: [");
    rig.run(0, &[]);
    let error = rig.project.json(2, &["test-tool", "dependent"])["error"].take();
    assert_has(&error, &["tm.yaml:4", "`base_ur`", "`base_url`"]);

    rig.project.write("tm.yaml", "services: [");
    assert_has(&rig.run(2, &[])["error"], &["tm.yaml:1"]);
    assert_eq!(rig.project.json(0, &["test-tool", "alone"])["result"], 1);
}

#[test]
fn two_tools_with_one_name_are_an_error_that_names_both() {
    let rig = Rig::new(GET).tool("old/t", GET);
    assert_has(
        &rig.run(2, &[])["error"],
        &["tools/t.yaml", "tools/old/t.yaml"],
    );
    assert_has(
        &rig.project.json(2, &["check"])["problems"],
        &["tools/t.yaml", "tools/old/t.yaml"],
    );
}

#[test]
fn an_environment_merges_maps_and_replaces_lists() {
    let rig = Rig::new(&(handler("return ctx.vars") + GET)).settings(
        "    auth: {bearer: abc}
    headers: {X-A: a, X-B: b}
vars: {map: {a: 1, b: 2}, list: [1, 2]}
environments:
  staging:
    vars: {map: {b: 3}, list: [9]}
    services: {api: {auth: null, headers: {X-B: c}}}",
    );
    assert_eq!(
        rig.result(&[]),
        json!({"map": {"a": 1, "b": 2}, "list": [1, 2]})
    );
    let staged = json!({"map": {"a": 1, "b": 3}, "list": [9]});
    let reply = rig.run(0, &["--env", "staging"]);
    assert_eq!(reply["result"], staged);
    assert_eq!(reply["request"]["headers"], json!({"X-A": "a", "X-B": "c"}));

    let mut command = rig.project.command(&["test-tool", "t", "--json"]);
    assert_eq!(
        Output::of(command.env("TM_ENV", "staging"), "").json()["result"],
        staged
    );
    assert_has(
        &rig.run(2, &["--env", "stagin"])["error"],
        &["Did you mean `staging`?"],
    );
}

#[test]
fn null_in_an_environment_removes_a_var() {
    let rig = Rig::new(GET).settings(
        "    headers: {X-Region: '{{ vars.region }}'}
vars: {region: eu}
environments: {bare: {vars: {region: null}}}",
    );
    let undefined = ["`vars.region` is not defined"];
    assert_has(&rig.run(2, &["--env", "bare"])["error"], &undefined);
    assert!(rig.seen().is_empty());
    assert_has(
        &rig.project.json(2, &["check", "--env", "bare"])["problems"],
        &undefined,
    );
}

#[test]
fn an_environment_that_is_no_map_is_not_called_missing() {
    let rig = Rig::new(GET).settings("environments: {odd: 3}");
    assert_has(
        &rig.run(2, &["--env", "odd"])["error"],
        &["`environments.odd` should be a map"],
    );
}

#[test]
fn the_process_environment_wins_over_the_file() {
    let rig = Rig::new("request: {service: api, query: {a: '{{ env.A }}', b: '{{ secrets.B }}'}}")
        .variable("A", "file")
        .variable("B", "file");
    Output::of(
        rig.project.command(&["test-tool", "t"]).env("B", "process"),
        "",
    )
    .exits(0);
    assert_eq!(rig.seen(), ["GET /?a=file&b=process"]);
}

#[test]
fn a_prompt_expands_vars_and_user_only() {
    let model = Server::replying([model::says("Hello.")]);
    let project = Project::new(&(model::settings(&model) + "vars: {region: eu}"))
        .with("agents/a.md", "Serve {{ user.id }} in {{ vars.region }}.")
        .with("agents/b.md", "Use {{ secrets.KEY }}.");
    project.json(0, &["test-chat", "a", "{{ vars.region }}", "--user", "7"]);
    let messages = model.requests()[0].json()["messages"].take();
    assert_eq!(
        [&messages[0]["content"], &messages[1]["content"]],
        ["Serve 7 in eu.", "{{ vars.region }}"]
    );
    assert_has(
        &project.json(2, &["test-chat", "b", "Hi"])["error"],
        &["agents/b.md:1", "`secrets`"],
    );
}

#[test]
fn schemas_need_no_workspace_and_list_every_key() {
    let project = Project::empty();
    let all = project.tm(&["schema"]).exits(0).json();
    for (kind, keys) in [
        (
            "settings",
            "version vars services providers presets prices budgets mcp_servers environments limits",
        ),
        (
            "tool",
            "description parameters args_fixture preprocess request mapping postprocess handler dry_run_response volatile effect idempotent secrets allow_hosts",
        ),
        (
            "agent",
            "name preset provider model tools skills max_turns handler",
        ),
    ] {
        let schema = project.json(0, &["schema", kind]);
        assert_eq!(schema, all[kind]);
        assert_eq!(schema["additionalProperties"], false);
        for key in keys.split(' ') {
            assert!(schema["properties"][key].is_object(), "{kind} lacks {key}");
        }
    }
}

#[test]
fn the_tool_schema_works_in_a_validator() {
    let project = Project::new("");
    let mut schema = project.json(0, &["schema", "tool"]);
    schema.as_object_mut().unwrap().remove("$schema");
    project.write(
        "tools/t.json",
        json!({"parameters": schema, "handler": "return 1"}).to_string(),
    );
    let request = r#"request:={"service": "a", "query": {"n": 1}, "headers": {"X-Version": "2"}, "timeout": "5s"}"#;
    project.json(
        0,
        &["test-tool", "t", request, r#"handler:={"file": "a.js"}"#],
    );
    let refused = project.json(2, &["test-tool", "t", r#"request:={"pth": "/"}"#]);
    assert_has(&refused["error"], &["pth"]);
}
