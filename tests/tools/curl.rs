use std::process::Command;

use serde_json::json;
use toolmill_testkit::{Output, Request};

use crate::support::*;

const SECRET: &str = "s3cret&+ /=value";

/// The command as a person would copy it from the view.
fn curl_line(rig: &Rig, args: &[&str]) -> String {
    let view = rig.view(args).exits(0).stdout;
    let rest = view.split_once("repeat the request\n").unwrap().1;
    rest.rsplit_once("\n\n").unwrap().0.to_owned()
}

#[test]
fn the_line_names_its_secrets_as_variables() {
    for (request, service, expected) in [
        (
            "query: {k: '{{ secrets.KEY }}'}",
            "",
            r#"curl "URL/?k=$KEY""#,
        ),
        (
            "query: {k: '{{ secrets.S }}'}",
            "",
            r#"curl 'URL/' --url-query "k=$S""#,
        ),
        (
            "method: HEAD",
            "auth: {basic: {username: me, password: '{{ secrets.S }}'}}",
            r#"curl --head 'URL/' -u "me:$S""#,
        ),
        (
            "method: DELETE",
            "auth: {bearer: written}",
            r#"curl -X DELETE 'URL/' -H "Authorization: Bearer $API_TOKEN""#,
        ),
        (
            "method: PUT, text: \"it's\\r\"",
            "headers: {Content-Type: a/b}",
            r#"curl -X PUT 'URL/' -H 'Content-Type: a/b' --data-raw 'it'\''s'"$(printf '\015')"''"#,
        ),
    ] {
        let rig = Rig::new(&format!("request: {{service: api, path: /, {request}}}"))
            .service(service)
            .variable("S", SECRET);
        assert_eq!(curl_line(&rig, &[]).replace(&rig.api.url, "URL"), expected);
    }
}

/// Without what each client chooses for itself: its name, a boundary, how to spell an escape.
fn comparable(request: &Request) -> (String, Vec<(String, String)>, String) {
    let content_type = request.header("content-type").unwrap_or_default();
    let boundary = content_type
        .split_once("boundary=")
        .map_or("BOUNDARY", |it| it.1);
    let escapes = |text: &str| text.replace('+', "%20").to_lowercase();
    let mut headers = request.headers.clone();
    headers.retain(|(name, _)| {
        !["user-agent", "accept-encoding", "content-length"].contains(&name.as_str())
    });
    headers
        .iter_mut()
        .for_each(|(_, value)| *value = value.replace(boundary, "BOUNDARY"));
    headers.sort();
    let body = match content_type.ends_with("urlencoded") {
        true => escapes(&request.text()),
        false => request
            .body
            .escape_ascii()
            .to_string()
            .replace(boundary, "BOUNDARY"),
    };
    (
        format!("{} {}", request.method, escapes(&request.target)),
        headers,
        body,
    )
}

#[test]
#[ignore = "needs sh, base64 and curl 7.87 or newer"]
fn the_line_repeats_the_request() {
    let value = "@it's \"$HOME\" `id` \\ [é] {a,b};type=x !\t\r\n\x1b\u{202e}\n";
    for fields in [
        "path: '/a b/{{ args.v }}', query: {q: '{{ args.v }}', 'l[]': [1, 2], k: '{{ secrets.S }}'}",
        "path: '/{{ secrets.KEY }}x', headers: {X-Empty: '', X-A: \"it's $HOME {{ secrets.S }}\"}",
        "method: DELETE",
        "method: POST",
        "method: POST, json: {v: '{{ args.v }}', k: '{{ secrets.S }}'}",
        "method: GET, json: [1]",
        "method: PUT, text: '{{ args.v }}'",
        "method: POST, form: {v: '{{ args.v }}', n: [1, 2]}",
        "method: POST, form: {v: '{{ args.v }}', k: '{{ secrets.S }}'}",
        "method: POST, form: {}",
        "method: POST, multipart: {v: '{{ args.v }}', f: {filename: 'a; b.csv', content_type: text/csv, text: '{{ args.v }}'}}",
        "method: POST, multipart: {a: {filename: a.png, base64: iQD_iQ}, b: {filename: b.png, base64: AAE=}, c: {base64: aGk=}}",
    ] {
        let rig = Rig::new(&format!("{OPEN}request: {{service: api, {fields}}}"))
            .service("auth: {basic: {username: me, password: '{{ secrets.S }}'}}")
            .variable("S", SECRET);
        let line = curl_line(&rig, &["--args", &json!({"v": value}).to_string()]);
        let mut shell = Command::new("sh");
        shell
            .args(["-c", &line])
            .current_dir(rig.project.root())
            .env_clear();
        shell
            .env("PATH", std::env::var_os("PATH").unwrap())
            .env("TMPDIR", rig.project.root());
        Output::of(shell.envs([("S", SECRET), ("KEY", KEY)]), "").exits(0);
        let [by_tm, by_curl] = rig.api.requests().try_into().unwrap();
        assert_eq!(comparable(&by_curl), comparable(&by_tm), "{line}");
    }
}
