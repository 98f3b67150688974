//! A start publishes its folder only if that has changed since it was last published.

use toolmill_testkit::Served;

use crate::support::*;

const TOOL: &str = "tools/version.yaml";

/// What the tool `version` gives after a restart.
fn after_restart(served: &mut Served) -> serde_json::Value {
    served.process.stop().exits(0);
    served.start_again();
    result(&served.admin, "version")
}

#[test]
fn a_rollback_outlives_a_restart_however_the_folder_was_synced() {
    for is_remote in [false, true] {
        let (mut served, _outside) = serve("");
        served.project.write(TOOL, returning("2"));
        if is_remote {
            served.tm(&served.project, &["sync"]).exits(0);
        } else {
            served.project.json(0, &["sync"]);
        }
        served.project.json(0, &["revisions", "rollback"]);
        assert_eq!(after_restart(&mut served), 1);
        served.process.tells("Serving revision 3");
        assert_eq!(after_restart(&mut served), 1);
        served.project.write(TOOL, returning("3"));
        assert_eq!(after_restart(&mut served), 3);
    }
}

#[test]
fn a_sync_from_another_checkout_outlives_a_restart() {
    let (mut served, outside) = serve("");
    let other = outside.workspace("").with(TOOL, returning("2"));
    served.tm(&other, &["sync"]).exits(0);
    assert_eq!(after_restart(&mut served), 2);

    // The folder catches up with what was since rolled back.
    served.project.json(0, &["revisions", "rollback"]);
    served.project.write(TOOL, returning("2"));
    assert_eq!(after_restart(&mut served), 1);
}

#[test]
fn an_edit_that_goes_back_to_earlier_files_is_published() {
    let (mut served, _outside) = serve("");
    for version in [2, 1] {
        served.project.write(TOOL, returning(&version.to_string()));
        assert_eq!(after_restart(&mut served), version);
    }
}
