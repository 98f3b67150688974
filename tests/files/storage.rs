//! The files of stored runs.

use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::json;
use toolmill_testkit::{Project, Response, Served, Server, assert_has, wait_until};

use crate::support::*;

fn stored_size(project: &Project) -> usize {
    project.stored_files().iter().map(Vec::len).sum()
}

#[test]
fn a_conversation_keeps_its_files_and_the_store_has_each_once() {
    let (api, model) = (api(), Server::start(obedient));
    let served = Served::start(workspace(&api, &model));
    ask_with_image(&served, "call raw");
    let mut reply = ask_with_image(&served, "call raw chart screen__shot");
    let stored = trace(&served.project, &reply);
    assert!(stored["toolCalls"][1]["result"]["base64"] == base64(&chart()));
    assert!(stored["toolCalls"][2]["result"][1]["base64"] == base64(&chart()));

    for input in ["And now?", "call part"] {
        reply = ask(
            &served,
            json!({"input": input, "previousId": reply["debugId"]}),
        )
        .json();
        assert_eq!(reply["answer"], "Done.", "{reply}");
        let sent = last_request(&model).text();
        assert!(has_bytes(&sent, &png()) && has_bytes(&sent, &chart()));
    }
    assert!(
        last_request(&api)
            .body
            .windows(SIZE)
            .any(|it| it == &chart()[..SIZE])
    );
    let size = stored_size(&served.project);
    assert!((2 * SIZE..3 * SIZE).contains(&size), "{size}");
}

#[test]
fn a_resumed_run_has_its_files_and_repeats_no_upload() {
    let has_hung = AtomicBool::new(false);
    let model = Server::start(move |request| {
        if request.text().contains("stored") && !has_hung.swap(true, Ordering::SeqCst) {
            return Response::new(200, "{").then_stall();
        }
        obedient(request)
    });
    let api = api();
    let mut served = Served::start(workspace(&api, &model));
    let body = json!({"input": "call chart raw part", "files": [upload("shot.png", &png())]});
    let _waiting = served.admin.send("POST /api/v1/agents/clerk/runs", &body);
    wait_until("the model hangs", || model.requests().len() == 3);
    served.process.kill();

    let mut id = None;
    wait_until("it is interrupted", || {
        let listed = served.project.json(0, &["runs", "--status", "interrupted"]);
        id = listed["runs"][0]["debugId"].as_str().map(str::to_owned);
        id.is_some()
    });
    let id = id.unwrap();
    assert_eq!(served.project.json(0, &["resume", &id])["answer"], "Done.");
    let sent = last_request(&model).text();
    assert!(has_bytes(&sent, &png()) && has_bytes(&sent, &chart()));
    let posted = api
        .requests()
        .into_iter()
        .map(|it| it.target)
        .filter(|it| it != "/mcp");
    assert_eq!(Vec::from_iter(posted), ["/chart", "/raw", "/part"]);
    assert_has(
        &served.project.tm(&["inspect", &id]).stdout,
        &["file chart.png"],
    );
}

#[test]
fn the_console_serves_a_file_so_that_no_browser_runs_it() {
    let (api, model) = (api(), Server::start(obedient));
    let served = Served::start(workspace(&api, &model));
    let files = [
        upload("a\"\r\n<b>.html", &png()),
        upload("terms.pdf", &pdf()),
    ];
    let reply = ask(&served, json!({"input": "call archive", "files": files})).json();
    let stored = trace(&served.project, &reply);
    let route = format!(
        "/console/runs/{}/file?hash=",
        reply["debugId"].as_str().unwrap()
    );
    for (file, content_type, disposition) in [
        (
            "/files/0",
            "image/png",
            "inline; filename*=UTF-8''a%22%20%20%3Cb%3E.html.png",
        ),
        (
            "/files/1",
            "application/pdf",
            "attachment; filename*=UTF-8''terms.pdf",
        ),
        (
            "/history/2/files/0",
            "application/octet-stream",
            "attachment; filename*=UTF-8''archive.bin",
        ),
    ] {
        let path = route.clone() + stored.pointer(file).unwrap()["hash"].as_str().unwrap();
        let answer = served.admin.begin(&format!("GET {path}")).head().is(200);
        assert_eq!(answer.header("content-type"), Some(content_type));
        assert_eq!(answer.header("content-disposition"), Some(disposition));
        assert_eq!(answer.header("x-content-type-options"), Some("nosniff"));
        assert_has(
            answer.header("content-security-policy").unwrap(),
            &["sandbox"],
        );
        served.stranger().get(&path).is(401);
    }
    let of_image = stored["files"][0]["hash"].as_str().unwrap();
    served.client("viewer").get(&(route + of_image)).is(403);
    let other = ask(&served, json!({"input": "Hi"})).json();
    let other = other["debugId"].as_str().unwrap();
    served
        .admin
        .get(&format!("/console/runs/{other}/file?hash={of_image}"))
        .is(404);
}
