use crate::Fixture;

#[test]
fn a_mistake_is_explained_and_disables_only_its_provider() {
    for (entry, reason) in [
        ("kind: cli", "`command` is missing"),
        ("based_on: codx", "codx"),
        (
            "based_on: codex, takes: {}",
            "does not go with a built-in CLI",
        ),
        ("kind: local, command: x", "only for a coding CLI"),
        (
            "kind: cli, command: x, takes: {model: [--model]}",
            "need {{ value }}",
        ),
        (
            "kind: cli, command: x, takes: {model: ['{{ model }}']}",
            "cannot read `model`",
        ),
        (
            "kind: cli, command: x, takes: {modl: ['{{ value }}']}",
            "modl",
        ),
        (
            "kind: cli, command: x, takes: {prompt: ['{{ value }}'], prompt_file: ['{{ value }}']}",
            "does not go with `prompt_file`",
        ),
        (
            "based_on: codex, env: {TM_AGENT_ID: x}",
            "Toolmill's own variable",
        ),
        ("based_on: codex, env: {'A=B': x}", "not a variable's name"),
        (
            "based_on: codex, headers: {A: b}",
            "does not reach a coding CLI",
        ),
        (
            "kind: cli, command: x, api_key: k",
            "does not reach this program",
        ),
        (
            "kind: cli, command: x, accounts: {a: {config_dir: d}}",
            "`account_variable`",
        ),
    ] {
        let fixture = Fixture::new(&format!("mine: {{{entry}}}"));
        let settings = fixture.workspace.settings();
        let error = format!("{:?}", settings.provider("mine").unwrap_err());
        assert!(error.contains(reason), "{entry}: {error}");
        assert!(settings.usable().is_ok() && settings.provider("codex").is_ok());
    }
}

#[test]
fn a_programs_placeholders_are_among_the_providers_references() {
    let fixture = Fixture::new("codex: {args: ['{{ vars.a }}'], env: {B: '{{ secrets.B }}'}}");
    let provider = fixture.provider("codex");
    let mut names: Vec<_> = (provider.references.iter())
        .filter_map(|it| it.name.as_deref())
        .collect();
    names.sort_unstable();
    assert_eq!(names, ["B", "a"]);
}
