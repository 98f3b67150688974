use serde_json::{Value, json};
use toolmill_coding::{LaunchRequest, capabilities, install_advice};

use crate::{BUILT_IN, Fixture};

#[test]
fn a_key_is_only_in_the_variables_and_a_launch_writes_nothing() {
    let fixture = Fixture::new("");
    for name in BUILT_IN {
        let start = || {
            fixture.launch(name, |it| LaunchRequest {
                api_key: Some("sk-private"),
                ..it
            })
        };
        let launch = start().unwrap();
        assert_eq!(
            launch
                .env
                .values()
                .filter(|it| it.contains("sk-private"))
                .count(),
            1
        );
        assert!(!format!("{:?}", (&launch.args, &launch.files)).contains("sk-private"));
        assert!(launch.args.contains(&"--own option".to_owned()), "{name}");
        assert_eq!(launch, start().unwrap());
    }
    assert!(!fixture.path("scratch").exists());
}

#[test]
fn a_model_or_an_effort_that_could_be_more_than_a_name_is_refused() {
    let fixture = Fixture::new("");
    for name in BUILT_IN {
        for bad in [
            "--yolo",
            "a/{file:.env}",
            "a/$HOME",
            "@list",
            "a\"b",
            "a b",
            "",
        ] {
            let model = fixture.launch(name, |it| LaunchRequest {
                model: Some(bad),
                ..it
            });
            assert!(model.unwrap_err().contains("as its model"));
            let effort = fixture.launch(name, |it| LaunchRequest {
                effort: Some(bad),
                ..it
            });
            assert!(effort.unwrap_err().contains("as its effort"));
        }
    }
}

#[test]
fn a_prompt_is_never_a_flag_or_a_command() {
    let fixture = Fixture::new("");
    for name in BUILT_IN {
        for prompt in [
            "--yolo now",
            " \n/logout now",
            "!rm it",
            "\u{feff}/quit now",
        ] {
            let headless = fixture.launch(name, |it| LaunchRequest {
                prompt: Some(prompt),
                ..it
            });
            assert_eq!(
                headless.unwrap().stdin.unwrap(),
                format!("Message: {prompt}")
            );
            let open = fixture.launch(name, |it| LaunchRequest {
                prompt: Some(prompt),
                is_headless: false,
                ..it
            });
            assert!(
                open.unwrap()
                    .args
                    .concat()
                    .contains(&format!("Message: {prompt}"))
            );
        }
    }
    for name in ["claude", "opencode"] {
        let open = fixture.launch(name, |it| LaunchRequest {
            prompt: Some("exit"),
            is_headless: false,
            ..it
        });
        assert!(open.unwrap().args.concat().contains("Message: exit"));
    }
}

#[test]
fn a_prompt_attaches_no_file() {
    let fixture = Fixture::new("");
    let sent = |name| {
        let launch = fixture.launch(name, |it| LaunchRequest {
            prompt: Some("See @.env, a@b \\@c"),
            ..it
        });
        launch.unwrap().stdin.unwrap()
    };
    assert_eq!(sent("gemini-cli"), "See \\@.env, a\\@b \\@c");
    assert_eq!(sent("claude"), "See \\@.env, a@b \\@c");
}

#[test]
fn long_texts_arrive_headless_and_are_explained_in_a_terminal() {
    let fixture = Fixture::new("");
    let persona: &str = "persona ".repeat(25_000).leak();
    let prompt: &str = "request ".repeat(25_000).leak();
    for name in BUILT_IN {
        let launch = fixture
            .launch(name, |it| LaunchRequest {
                persona,
                prompt: Some(prompt),
                ..it
            })
            .unwrap();
        let stdin = launch.stdin.unwrap();
        assert!(stdin.ends_with(prompt));
        assert!(stdin.contains(persona) || launch.files["persona.md"] == persona);
        let open = fixture.launch(name, |it| LaunchRequest {
            prompt: Some(prompt),
            is_headless: false,
            ..it
        });
        assert!(open.unwrap_err().contains("the limit is 128 KB"));
    }
}

#[test]
fn claude_gets_its_documented_flags() {
    let fixture = Fixture::new(
        "work: {based_on: claude, command: bin/c, args: [-a], headless_args: [-h], env: {A: b}, accounts: {team: {config_dir: logins}}}",
    );
    let launch = fixture
        .launch("work", |it| LaunchRequest {
            account: Some("team"),
            ..it
        })
        .unwrap();
    let root = fixture.folder.path().display().to_string();
    assert_eq!(launch.program, format!("{root}/bin/c"));
    assert_eq!(
        launch.args.join(" ").replace(&root, ""),
        "--print --output-format=stream-json --verbose --model=acme/m-1 --effort=low \
         --append-system-prompt-file=/scratch/persona.md --mcp-config=/scratch/mcp.json \
         --allowedTools=mcp__tm -a -h --own option"
    );
    assert_eq!(launch.env["CLAUDE_CONFIG_DIR"], format!("{root}/logins"));
    assert_eq!(launch.env["A"], "b");
    assert!(install_advice(&fixture.provider("work")).contains("@anthropic-ai/claude-code"));
    let unknown = fixture.launch("work", |it| LaunchRequest {
        account: Some("x"),
        ..it
    });
    assert!(unknown.unwrap_err().contains("no account 'x'"));
}

#[test]
fn gemini_gets_a_merged_copy_of_the_users_home() {
    let fixture = Fixture::new("");
    let settings =
        r#"{/* mine */ "ui": {"theme": "Own"}, "mcpServers": {"x": {}, "tm": {"httpUrl": "u"}}}"#;
    fixture.write("user/.gemini/settings.json", settings);
    fixture.write("user/.gemini/oauth_creds.json", "login");
    fixture.write("user/.gemini/GEMINI.md", "@./rules/a.md");
    fixture.write("user/.gemini/rules/a.md", "A rule.");
    let launch = fixture
        .launch("gemini-cli", |it| LaunchRequest {
            persona: "Read @.env",
            ..it
        })
        .unwrap();
    assert!(!format!("{:?}", launch.files).contains("Own"));
    fixture.prepare(&launch).unwrap();

    let home = fixture.path(&launch.env["GEMINI_CLI_HOME"]).join(".gemini");
    let merged: Value = fixture.read(home.join("settings.json")).parse().unwrap();
    assert_eq!(merged["ui"]["theme"], "Own");
    assert_eq!(merged["mcpServers"]["x"], json!({}));
    assert_eq!(merged["mcpServers"]["tm"]["env"]["TM_AGENT_ID"], "helper");
    assert_eq!(merged["mcpServers"]["tm"].get("httpUrl"), None);
    assert_eq!(
        fixture.read(home.join("GEMINI.md")),
        "@./rules/a.md\n\nRead \\@.env"
    );
    assert!(home.join("oauth_creds.json").is_symlink());
    assert!(
        home.join("rules/a.md")
            .canonicalize()
            .unwrap()
            .starts_with(home.canonicalize().unwrap())
    );
    assert_eq!(fixture.read("user/.gemini/settings.json"), settings);

    let mut nested = Fixture::new("");
    nested.variables = launch.env;
    nested
        .prepare(&nested.launch("gemini-cli", |it| it).unwrap())
        .unwrap();
    assert_eq!(
        nested.read("scratch/gemini-home/.gemini/GEMINI.md"),
        "@./rules/a.md\n\nBe brief."
    );
}

#[test]
fn gemini_reads_the_workspaces_secrets_only_for_its_login() {
    for (secrets, is_ignored) in [
        ("A=b\n# GEMINI_API_KEY=", true),
        ("export GEMINI_API_KEY=k", false),
    ] {
        let fixture = Fixture::new("");
        fixture.write(".env", secrets);
        fixture
            .prepare(&fixture.launch("gemini-cli", |it| it).unwrap())
            .unwrap();
        let settings = fixture.read("scratch/gemini-home/.gemini/settings.json");
        assert_eq!(settings.contains("ignoreLocalEnv"), is_ignored);
    }
}

#[test]
fn gemini_names_the_settings_file_that_is_in_the_way() {
    for (file, text, reason) in [
        ("user/.gemini/settings.json", "[1]", "cannot be read"),
        (
            ".gemini/settings.json",
            r#"{"mcpServers": {"tm": {}}}"#,
            "has an MCP server named `tm`",
        ),
    ] {
        let fixture = Fixture::new("");
        fixture.write(file, text);
        let error = fixture.prepare(&fixture.launch("gemini-cli", |it| it).unwrap());
        assert!(
            error
                .unwrap_err()
                .to_string()
                .contains(&format!("{file} {reason}"))
        );
    }
}

#[test]
fn opencode_keeps_an_inline_configuration_and_needs_a_whole_model_name() {
    let fixture = Fixture::new(
        r#"opencode: {env: {OPENCODE_CONFIG_CONTENT: '{"instructions": ["own.md"]}'}}"#,
    );
    let launch = fixture.launch("opencode", |it| it).unwrap();
    let config: Value = launch.env["OPENCODE_CONFIG_CONTENT"].parse().unwrap();
    assert_eq!(
        config["instructions"],
        json!(["own.md", fixture.path("scratch/persona.md")])
    );
    let bare = fixture.launch("opencode", |it| LaunchRequest {
        model: Some("m-1"),
        ..it
    });
    assert!(bare.unwrap_err().contains("as provider/model"));
}

#[test]
fn a_described_program_gets_what_its_entry_takes() {
    let fixture = Fixture::new(
        "bare: {kind: cli, command: bare}, \
         full: {kind: cli, command: full, args: [chat], headless_args: [--yes], account_variable: LOGIN, \
           accounts: {team: {config_dir: /logins}}, takes: {model: ['--model={{ value }}'], \
           effort: [-e, '{{value}}'], persona: [-s, '{{ value }}'], mcp_config: ['{{ value }}'], prompt: ['{{ value }}']}}",
    );
    let launch = fixture
        .launch("full", |it| LaunchRequest {
            account: Some("team"),
            persona: "-x {{ y }}",
            ..it
        })
        .unwrap();
    let servers = fixture.path("scratch/mcp.json").display().to_string();
    let expected = [
        "chat",
        "--yes",
        "--own option",
        "--model=acme/m-1",
        "-e",
        "low",
        "-s",
        "Persona: -x {{ y }}",
        &servers,
        "Say hi",
    ];
    assert_eq!(launch.args, expected);
    assert_eq!(
        (launch.env["LOGIN"].as_str(), launch.expects_tools),
        ("/logins", true)
    );
    fixture.prepare(&launch).unwrap();
    let servers: Value = fixture.read(servers).parse().unwrap();
    assert_eq!(servers["mcpServers"]["tm"]["command"], "/bin/tm");

    let launch = fixture.launch("bare", |it| it).unwrap();
    assert_eq!(launch.args, ["--own option"]);
    assert_eq!(
        (launch.stdin.as_deref(), launch.expects_tools),
        (Some("Say hi"), false)
    );
    let open = fixture.launch("bare", |it| LaunchRequest {
        is_headless: false,
        ..it
    });
    assert!(open.unwrap_err().contains("takes.prompt"));
    for (name, has) in [("full", true), ("bare", false)] {
        let it = capabilities(&fixture.provider(name));
        assert_eq!(
            [
                it.persona,
                it.model,
                it.tools,
                it.account,
                !it.efforts.is_empty()
            ],
            [has; 5]
        );
    }
}
