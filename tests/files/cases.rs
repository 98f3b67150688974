//! Files in test cases and their recordings.

use toolmill_testkit::{Project, Server, assert_has};

use crate::support::*;

const CASES: &str = "agent: clerk
cases:
  - name: a
    input:
      - {say: call raw chart, files: [files/shot.png, {path: assets/terms.pdf, name: Terms}]}
      - Thanks
    expect: {calls: [{tool: raw}, {tool: chart}]}
  - name: b
    input: call screen__shot part screen__echo
    expect: {contains: Done}
";

fn shared_files(project: &Project) -> Vec<String> {
    let entries = project
        .path("recordings/_shared")
        .read_dir()
        .into_iter()
        .flatten();
    let names = entries.map(|it| it.unwrap().file_name().into_string().unwrap());
    names.filter(|name| name.starts_with("file-")).collect()
}

#[test]
fn a_case_with_files_replays_and_its_recordings_have_each_once() {
    let (api, model) = (api(), Server::start(obedient));
    let project = workspace(&api, &model)
        .with("tests/t.yaml", CASES)
        .with("tests/files/shot.png", png())
        .with("assets/terms.pdf", pdf());
    project.json(0, &["check"]);
    project.json(0, &["test", "--record", "--allow-writes"]);
    assert!(api.requests().iter().any(|it| it.body == pdf()));
    let thanked = model
        .requests()
        .into_iter()
        .find(|it| it.text().contains("Thanks"));
    assert_eq!(thanked.unwrap().text().matches(&base64(&png())).count(), 1);

    let [shared] = &<[String; 1]>::try_from(shared_files(&project)).unwrap();
    for name in ["a", "b"] {
        let recording = project.read(&format!("recordings/t/{name}.json"));
        assert_has(&recording, &[shared, "attachment:", "\"version\": 3"]);
        assert!(recording.len() < SIZE);
    }
    let traffic = || [&api, &model].map(|it| it.requests().len());
    let before = traffic();
    project.json(0, &["test", "--prune"]);
    project.json(0, &["test", "--replay"]);
    assert_eq!((traffic(), shared_files(&project).len()), (before, 1));

    // A read that was given a file cannot be sent again without it.
    let drift = project.json(0, &["test", "--drift"]);
    assert_has(&drift["skipped"], &["echo"]);

    project.write("tests/files/shot.png", chart());
    assert_has(
        &project.json(1, &["test", "--replay"])["cases"][0]["failures"],
        &["hash"],
    );
    std::fs::remove_file(project.path("recordings/_shared").join(shared)).unwrap();
    let report = project.json(1, &["test", "--replay"]);
    assert_has(
        &report["cases"][1]["failures"],
        &[shared, "must be committed"],
    );
}

#[test]
fn a_file_that_is_missing_outside_or_of_another_kind_is_told() {
    let (api, model) = (api(), Server::start(obedient));
    let outside = Project::empty().with("shot.png", png());
    let project = workspace(&api, &model).with("tests/notes.txt", "Words");
    let case = |path: &str| {
        let case = format!(
            "{{name: a, input: [{{say: Look, files: '{path}'}}], expect: {{error: true}}}}"
        );
        project.write("tests/t.yaml", format!("agent: clerk\ncases: [{case}]"));
    };
    for path in ["gone.png", outside.path("shot.png").to_str().unwrap()] {
        case(path);
        let checked = project.tm(&["check"]).exits(2);
        assert_has(
            &(checked.stdout + &checked.stderr),
            &["tests/t.yaml:2", "there is no file"],
        );
    }
    case("notes.txt");
    let report = project.tm(&["test", "--live", "--json"]);
    assert_ne!(report.code, Some(0));
    assert_has(&report.stdout, &["'notes.txt' is not an image or a PDF"]);
    assert!(model.requests().is_empty());
}
