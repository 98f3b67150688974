use std::net::Shutdown;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use serde_json::json;
use toolmill_testkit::{Response, Server, assert_has};

use crate::support::*;

fn busy(status: u16, wait: &str) -> Response {
    Response::new(status, "busy").header("retry-after", wait)
}

#[test]
fn a_read_is_retried_where_the_service_asks() {
    for (first, code, requests) in [
        (busy(429, "0"), 0, 2),
        (busy(503, "Wed, 21 Oct 2015 07:28:00 GMT"), 0, 2),
        (busy(429, "3600"), 1, 1),
        (busy(429, "soon"), 1, 1),
        (busy(404, "0"), 1, 1),
        (Response::new(503, ""), 1, 1),
    ] {
        let rig = Rig::replying([first.clone(), ok()], GET);
        rig.run(code, &[]);
        assert_eq!(rig.seen().len(), requests, "{first:?}");
    }
}

#[test]
fn retries_end() {
    for (service, request, requests) in [
        ("", "", 3),
        ("retries: 4", "", 5),
        ("retries: 4", "retries: 0", 1),
    ] {
        let tool = format!("request: {{service: api, {request}}}");
        let rig = Rig::replying([busy(503, "0")], &tool).service(service);
        rig.fails(&[], 1, "api_call", &["503"]);
        assert_eq!(rig.seen().len(), requests);
    }
}

#[test]
fn with_a_number_any_passing_failure_is_retried() {
    let rig = Rig::replying([Response::new(502, ""), ok()], GET).service("retries: 1");
    assert_has(&rig.view(&[]).exits(0).stdout, &["retried after 502"]);
}

#[test]
fn a_write_is_retried_only_if_the_tool_says_it_is_safe() {
    for (method, says, requests) in [
        ("POST", "", 1),
        ("PUT", "", 1),
        ("DELETE", "", 1),
        ("GET", "effect: write", 1),
        ("POST", "idempotent: true", 2),
        ("POST", "effect: read", 2),
    ] {
        let tool = format!("request: {{service: api, method: {method}}}\n{says}");
        let rig = Rig::replying([busy(503, "0"), ok()], &tool).service("retries: 3");
        let view = rig.view(&[]).stdout;
        assert_eq!(rig.seen().len(), requests, "{tool}");
        assert_eq!(view.contains("`idempotent: true`"), requests == 1);
    }
}

#[test]
fn a_hooks_write_is_never_retried() {
    let code = "return (await ctx.fetch('/', {service: 'api', json: {}})).status";
    let rig = Rig::replying(
        [busy(503, "0"), ok()],
        &(handler(code) + "idempotent: true"),
    );
    assert_eq!(rig.result(&[]), json!(503));
}

#[test]
fn a_stalled_response_times_out_by_the_nearest_setting() {
    for (settings, request, limit) in [
        ("limits: {request_timeout: 100ms}", "", "100ms"),
        (
            "    timeout: 110ms\nlimits: {request_timeout: 1h}",
            "",
            "110ms",
        ),
        ("    timeout: 1h", "timeout: 120ms", "120ms"),
    ] {
        let tool = format!("request: {{service: api, {request}}}");
        let rig = Rig::replying([ok().then_stall()], &tool).settings(settings);
        let reply = rig.fails(&[], 1, "api_call", &["timed out", limit, "`timeout`"]);
        assert_eq!(reply["request"]["method"], "GET");
        assert_eq!(reply["response"], json!(null));
    }
}

#[test]
fn a_read_is_sent_once_more_if_its_connection_closes_unanswered() {
    for (request, hang_ups, code, connections) in [
        ("", 1, 0, 2),
        ("", 9, 1, 2),
        ("retries: 0", 1, 1, 1),
        ("method: POST", 1, 1, 1),
    ] {
        let count = Arc::new(AtomicUsize::new(0));
        let counted = count.clone();
        let hangs_up = move |stream: std::net::TcpStream| {
            if stream.peek(&mut [0]).unwrap() > 0 && counted.fetch_add(1, SeqCst) < hang_ups {
                stream.shutdown(Shutdown::Write).unwrap();
            }
            stream
        };
        let tool = format!("request: {{service: api, {request}}}");
        let rig = Rig::over(Server::start_over(hangs_up, |_| ok()), &tool);
        rig.run(code, &[]);
        assert_eq!(count.load(SeqCst), connections, "{tool}");
    }
}

#[test]
fn a_write_that_gets_no_answer_may_have_taken_effect() {
    let tool = "request: {service: api, method: POST, retries: 2}";
    let hangs_up = |stream: std::net::TcpStream| {
        stream.peek(&mut [0]).unwrap();
        stream.shutdown(Shutdown::Write).unwrap();
        stream
    };
    let rig = Rig::over(Server::start_over(hangs_up, |_| ok()), tool);
    let reply = rig.fails(&["--verbose"], 1, "api_call", &["may have taken effect"]);
    assert_has(&reply["exchanges"][0]["notes"][0], &["not retried"]);

    let rig = Rig::replying([ok().then_stall()], tool).service("timeout: 100ms");
    let reply = rig.fails(
        &["--verbose"],
        1,
        "api_call",
        &["timed out", "may have taken effect"],
    );
    assert_has(&reply["exchanges"][0]["notes"][0], &["not retried"]);
}
