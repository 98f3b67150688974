use serde_json::json;
use toolmill_testkit::{Output, Project, assert_has};

use crate::support::*;

/// A tool's lines after its description, the line at fault, and parts of the message and the help.
const BAD_TOOLS: &[(&str, usize, &str, &str)] = &[
    (
        "request:\n  service: api\n  metod: GET",
        4,
        "unknown key `metod`",
        "`method`",
    ),
    (
        "handler: return 1\nzzz: 1",
        3,
        "unknown key `zzz`",
        "The keys here are",
    ),
    ("request: {service: apj}", 2, "no service `apj`", "`api`"),
    (
        "request: {service: api, method: PSOT}",
        2,
        "not an HTTP method",
        "`POST`",
    ),
    ("request: {path: /a}", 2, "`service`", "`url`"),
    ("request: {url: api.test/a}", 2, "not an http", "https://"),
    (
        "request: {service: api, method: PUT, json: 1, text: a}",
        2,
        "more than one body",
        "Keep one",
    ),
    (
        "request: {service: api, timeout: soon}",
        2,
        "not a time",
        "30s",
    ),
    (
        "request:\n  service: api\n  path: {{ args.id }}",
        4,
        "YAML reads this as a map",
        "quotes",
    ),
    (
        "request: {service: api, path: '/{{ args.id'}",
        2,
        "bad placeholder",
        "{{ expression }}",
    ),
    (
        "request: {service: api, path: '/{{ arg.id }}'}",
        2,
        "cannot read `arg`",
        "`args`",
    ),
    (
        "request: {service: api, path: '/{{ vars.x }}'}",
        2,
        "`vars.x` is not defined",
        "tm.yaml",
    ),
    (
        "parameters: {properties: {name: {}}}\nrequest: {service: api, path: '/{{ args.nme }}'}",
        3,
        "names no parameter",
        "`name`",
    ),
    (
        "parameters: {properties: {u: {}}}\nrequest: {url: '{{ args.u }}'}",
        3,
        "supplies this URL's host",
        "allow_hosts",
    ),
    (
        "parameters:\n  properties:\n    a: {type: strng}\nhandler: return 1",
        4,
        "strng",
        "string",
    ),
    (
        "parameters: {required: [a]}\nhandler: return 1",
        2,
        "required and not declared",
        "properties",
    ),
    (
        "parameters: {properties: {n: {type: integer}}}\nargs_fixture:\n  n: x\nhandler: return 1",
        4,
        "does not fit",
        "`n`",
    ),
    (
        "request: {service: api}\nmapping: '{a: }'",
        3,
        "jq filter does not parse",
        "jq",
    ),
    (
        "request: {service: api}\nmapping: env.HOME",
        3,
        "`env` is not available",
        "jq",
    ),
    (
        "handler: |\n  const a = 1;\n  return a +* 2;",
        4,
        "JavaScript does not parse",
        "function",
    ),
    (
        "handler: {file: missing.js}",
        2,
        "no file missing.js",
        "root",
    ),
    (
        "handler: {file: ../outside.js}",
        2,
        "inside the workspace",
        "root",
    ),
    (
        "handler: return 1\nhandler: return 2",
        3,
        "appears twice",
        "Remove",
    ),
    (
        "handler: return 1\nvolatile: at",
        3,
        "should be a list",
        "[a, b]",
    ),
    (
        "handler: return 1\neffect: none",
        3,
        "cannot be `none`",
        "`read`",
    ),
    ("request:\n\tservice: api", 3, "not valid YAML", "spaces"),
    (
        "handler: return 1\nidempotent: 'true'",
        3,
        "should be true or false",
        "Remove the quotes",
    ),
    (
        "parameters:\n  properties:\n    n: {type: integer, default: '7'}\nhandler: return 1",
        4,
        "`default` does not fit",
        "integer",
    ),
    (
        "effect:\u{a0}read\nhandler: return 1",
        2,
        "no-break space",
        "ordinary space",
    ),
    (
        "request:\n\u{a0}\u{a0}service: api",
        3,
        "no-break space",
        "ordinary space",
    ),
    ("```yaml\nhandler: return 1\n```", 2, "code fence", "Remove"),
    ("// note\nhandler: return 1", 2, "comment", "#"),
    ("volatile: [at]", 1, "does nothing", "`handler`"),
];

#[test]
fn every_problem_is_found_in_one_pass_with_its_place_and_help() {
    let mut rig = Rig::new(GET);
    for (index, (tool, ..)) in BAD_TOOLS.iter().enumerate() {
        rig = rig.tool(&format!("bad{index:02}"), tool);
    }
    let reply = rig.project.json(2, &["check"]);
    assert_eq!(reply["errors"], BAD_TOOLS.len(), "{reply:#}");
    for (index, (_, line, message, help)) in BAD_TOOLS.iter().enumerate() {
        let (problem, file) = (
            &reply["problems"][index],
            format!("tools/bad{index:02}.yaml"),
        );
        assert_eq!(
            [&problem["file"], &problem["line"]],
            [&json!(file), &json!(line)],
            "{problem:#}"
        );
        assert_eq!(
            problem["source"],
            rig.project.read(&file).lines().nth(line - 1).unwrap()
        );
        assert_has(&problem["message"], &[message]);
        assert_has(&problem["help"], &[help]);
    }
    assert_eq!(rig.seen(), [""; 0]);
}

#[test]
fn several_problems_in_each_kind_of_file_are_all_shown() {
    let project = Project::new("varz: {}\nlimits: {script_time: 0}\npresets:\n  p: {provider: opnai, model: m}\nenvironments:\n  staging: {servics: {}}")
        .with(".env", "A=1\nstray-secret\n")
        .with("tools/t.yaml", "descripton: x\nhandler: {file: h.js}\neffect: 5")
        .with("h.js", "\nreturn (;")
        .with("agents/a.md", "---\ntools: [nope]\nskills: [nope]\n---\nHi")
        .with("skills/s/SKILL.md", "---\nname: s\n---\nBody");
    let view = project.tm(&["check"]).exits(2).stdout;
    let places = "tm.yaml:1 tm.yaml:2 tm.yaml:4 tm.yaml:6 .env:2 tools/t.yaml:1 tools/t.yaml:3 h.js:2 agents/a.md:2 agents/a.md:3 skills/s/SKILL.md:";
    assert_has(&view, &places.split(' ').collect::<Vec<_>>());
    assert_has(
        &view,
        &[
            "1 | descripton: x",
            "^^^^^^^^^^",
            "help: Did you mean `description`?",
            "11 errors",
        ],
    );
    assert!(!view.contains("stray-secret"));
}

#[test]
fn warnings_do_not_fail_the_check() {
    let rig = Rig::new("request: {service: api, json: '{{ secrets.UNSET }}'}");
    let reply = rig.project.json(0, &["check"]);
    assert_eq!([&reply["errors"], &reply["warnings"]], [0, 2]);
    assert_has(&reply["problems"], &["UNSET is not set", "no `method`"]);
}

#[test]
fn every_documented_setting_is_accepted() {
    let project = Project::new(
        r#"
version: 1
vars: {region: eu}
services:
  billing:
    base_url: "{{ env.BILLING_URL }}"
    auth: {bearer: "{{ secrets.BILLING_TOKEN }}"}
    headers: {X-Region: "{{ vars.region }}"}
    timeout: 30s
providers:
  gateway: {kind: openai-chat, base_url: "{{ env.GATEWAY_URL }}", api_key: "{{ secrets.GATEWAY_KEY }}"}
presets:
  default: {provider: gateway, model: small-1, temperature: 0, stream: false}
prices:
  small-1: {input: 0.30, output: 2.50}
budgets:
  - {scope: user, period: day, tokens: 200000}
mcp_servers:
  files: {command: npx, args: [some-server], env: {}}
environments:
  staging: {vars: {region: us}}"#,
    );
    assert_eq!(project.json(0, &["check"])["errors"], 0);
}

#[test]
fn a_newer_format_asks_for_a_newer_tm() {
    let rig = Rig::new("handler: return 1").settings("version: 2");
    assert_has(
        &rig.project.json(2, &["check"])["problems"],
        &["version 2", "newer tm"],
    );
}

#[test]
fn a_files_text_cannot_steer_the_terminal() {
    let rig = Rig::new("handler: return 1\n\"a\\e[2J\\x9b\u{202e}\": 1")
        .tool("b", "handler: \x1b[2J\u{9b}");
    let output = Output::of(
        rig.project.command(&["check"]).env("CLICOLOR_FORCE", "1"),
        "",
    )
    .exits(2);
    for raw in ["\x1b[2J", "\u{9b}", "\u{202e}"] {
        assert!(!output.stdout.contains(raw), "{raw:?} is in {output:?}");
    }
}
