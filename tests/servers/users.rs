//! Entries that read `user.id`.

use serde_json::json;
use toolmill_testkit::{Response, Server, assert_has, wait_until};

use crate::support::*;

#[test]
fn an_id_names_no_other_folder_and_no_option() {
    for entry in [
        "{command: /bin/sh, args: [../../server.sh], cwd: 'data/{{ user.id }}'}",
        "{command: /bin/sh, args: [server.sh, old, '{{ user.id }}']}",
    ] {
        let project = project_with(entry, "").with("data/ann/notes", "");
        for id in ["..", ".", "../data/ann", "a\\b", "-x"] {
            fails(
                &project,
                2,
                &["s__pid", &format!("--user={id}")],
                &["the user's id"],
            );
        }
        assert!(starts(&project).is_empty() && !project.path("data/ann/starts").exists());
        result(&project, &["s__pid", "--user=ann"]);
    }
}

#[test]
fn an_id_is_one_segment_of_a_url_and_never_its_host() {
    let server = Server::replying([Response::new(403, "")]);
    let project_at = |url: &str| project_with(&format!("{{url: '{url}'}}"), "");
    let project = project_at(&format!("{}/u/{{{{ user.id }}}}/mcp", server.url));
    fails(&project, 2, &["s__t", "--user=.."], &["segment"]);
    let chosen = format!(
        "{{{{ env.SCHEME }}}}://{{{{ user.id }}}}:{}/mcp",
        server.port
    );
    let chosen = project_at(&chosen).with(".env", "SCHEME=http");
    fails(&chosen, 2, &["s__t", "--user=127.0.0.1"], &["in the host"]);
    assert!(server.requests().is_empty());
    fails(&project, 1, &["s__t", "--user=../admin?"], &["403"]);
    assert_eq!(server.requests()[0].target, "/u/..%2Fadmin%3F/mcp");
}

#[test]
fn the_longest_idle_process_makes_room_and_busy_ones_do_not() {
    let entry =
        "{command: /bin/sh, args: [server.sh], env: {WHO: '{{ user.id }}'}, max_processes: 2}";
    let agent = "---\ntools: ['s__*']\nhandler: return await ctx.call(input)\n---\n";
    let project = project_with(entry, "").with("agents/a.md", agent);
    let mut client = workbench(&project);
    let run = |tool: &str, user: &str| json!({"agentKey": "a", "input": tool, "userId": user});
    let [a, b, again, c] = ["a", "b", "a", "c"].map(|user| {
        let reply = client.ok("run_agent_test", run("s__pid", user));
        reply["answer"].as_str().unwrap().to_owned()
    });
    assert_eq!(a, again);
    assert_eq!([&a, &b, &c].map(|id| is_running(id)), [true, false, true]);
    for user in ["a", "c"] {
        let call = json!({"name": "run_agent_test", "arguments": run("s__hang", user)});
        client.send("tools/call", call);
    }
    wait_until("both hang", || starts(&project).len() == 5);
    let error = client.error("run_agent_test", run("s__pid", "d"));
    assert_has(&error, &["`max_processes`"]);
    assert_eq!(starts(&project).len(), 5);
}

#[test]
fn users_never_share_the_browser() {
    let browser = format!("  browser: {}\n", entry("old", ""));
    let agent = "---\ntools: ['browser__*']\nhandler: return ctx.call('browser__pid')\n---\n";
    let project = project_with(&entry("old", ""), &browser).with("agents/a.md", agent);
    let mut client = workbench(&project);
    let [ann, bob, again] = ["ann", "bob", "ann"].map(|user| {
        let run = json!({"agentKey": "a", "input": "Go", "userId": user});
        client.ok("run_agent_test", run)["answer"].take()
    });
    assert_eq!(ann, again);
    assert_ne!(ann, bob);
}
