use serde_json::json;
use toolmill_testkit::{Project, Running, assert_has, wait_until};

use crate::support::{result, returning, revision_count, serve};

/// As editors do, so that half a file is never seen.
fn save(project: &Project, path: &str, content: &str) {
    project.write("draft", content);
    std::fs::rename(project.path("draft"), project.path(path)).unwrap();
}

#[test]
fn each_sound_save_is_published_and_a_broken_one_is_not() {
    let (served, outside) = serve("");
    let laptop = outside.workspace("");
    let mut watch = Running::start(&mut served.command(&laptop, &["watch", "--json"]));
    assert_eq!(watch.json_line()["published"], false);
    save(&laptop, "tools/version.yaml", &returning("2"));
    assert_eq!(
        watch.json_line()["changes"]["changed"],
        json!(["tools/version.yaml"])
    );
    save(&laptop, "tools/version.yaml", "handler: [");
    assert_eq!(
        watch.json_line()["problems"][0]["file"],
        "tools/version.yaml"
    );
    assert_eq!(result(&served.admin, "version"), 2);
    save(&laptop, "tools/version.yaml", &returning("3"));
    assert_eq!(watch.json_line()["published"], true);
    assert_eq!(result(&served.admin, "version"), 3);
    assert_eq!(watch.stop().exits(0).stdout, "");
    assert_eq!(revision_count(&served), 3);
}

#[test]
fn a_hook_file_is_watched_even_before_it_exists() {
    let (served, _outside) = serve("");
    let project = &served.project;
    save(
        project,
        "tools/version.yaml",
        "description: V\nhandler: {file: v.js}",
    );
    let mut watch = Running::start(&mut project.command(&["watch"]));
    watch.tells("Nothing was published");
    for version in [2, 3] {
        save(project, "v.js", &format!("return {version}"));
        wait_until("it is served", || {
            result(&served.admin, "version") == version
        });
    }
}

#[test]
fn a_watch_can_start_on_a_broken_tm_yaml() {
    let project = Project::new("vars: [");
    let mut watch = Running::start(&mut project.command(&["watch", "--json"]));
    assert_eq!(watch.json_line()["problems"][0]["file"], "tm.yaml");
    save(&project, "tm.yaml", "vars: {}");
    assert_eq!(watch.json_line()["published"], true);
}

#[test]
fn a_save_while_the_server_is_away_is_published_when_it_is_back() {
    let (mut served, outside) = serve("");
    let laptop = outside.workspace("");
    let mut watch = Running::start(&mut served.command(&laptop, &["watch"]));
    assert_has(&watch.line(), &["Nothing changed"]);
    served.process.kill();
    save(&laptop, "tools/version.yaml", &returning("2"));
    watch.tells("did not answer");
    served.start_again();
    assert_eq!(watch.line(), "~ tools/version.yaml");
    assert_eq!(result(&served.admin, "version"), 2);
}
