//! Credentials that a run meets in its data stay out of all that is kept, and still work.

use serde_json::{Value, json};
use toolmill_testkit::{Output, Project, Request, Response, Served, Server, assert_has, model};

use crate::support::*;

const ACCESS: &str = "at/9f8e+7d6c5b4a==";
const PASSWORD: &str = "tr0ub4dor &3";
const HANDED_OUT: [(&str, &str); 5] = [
    ("access_token", ACCESS),
    ("refresh_token", "rt-1a2b3c4d5e6f"),
    ("api_key", "ak-0f1e2d3c4b5a"),
    ("password", "pw-5t6y7u8i9o"),
    ("client_secret", "cs-q1w2e3r4t5y6"),
];
const IN_HEADER: &str = "hd-z9x8c7v6b5n4";
const IN_ENV: &str = "env-m1n2b3v4c5";
const CURSOR: &str = "CiAKGjBpNDd2Nmp2Zml2cXRwYjBpOXA";

fn api(request: &Request) -> Response {
    if request.target.starts_with("/login") {
        let mut body = Value::from_iter(HANDED_OUT);
        body["next_page_token"] = CURSOR.into();
        body["email"] = "ada+1@example.com".into();
        return Response::json(200, body).header("x-api-key", IN_HEADER);
    }
    let is_known = request.header("authorization") == Some(&format!("Bearer {ACCESS}"))
        || request.target == "/users/ada%2B1%40example.com";
    let body = json!({"name": "Ada", "self": request.target, "bio": "x".repeat(2000)});
    Response::json(if is_known { 200 } else { 401 }, body)
}

/// Logs in with the last words of the user, passes on the token that it is shown, then answers.
fn relaying(request: &Request) -> Response {
    let body = request.json();
    let messages = body["messages"].as_array().unwrap();
    let last = messages.last().unwrap()["content"].as_str().unwrap();
    let results = messages.iter().filter(|message| message["role"] == "tool");
    let mut results =
        results.map(|result| serde_json::from_str(result["content"].as_str().unwrap()));
    let login: Value = results.next().and_then(Result::ok).unwrap_or_default();
    match last.split_once("Log in with ") {
        Some((_, phrase)) => model::calls(&[("login", json!({"phrase": phrase}))]),
        None if last.contains("access_token") || last == "Again" => {
            model::calls(&[("me", json!({"session": login["access_token"]}))])
        }
        None => model::says(if last.contains("Ada") {
            "You are Ada."
        } else {
            last
        }),
    }
}

fn shop() -> Shop {
    let shop = Shop::of(Server::start(api), Server::start(relaying));
    shop.append(".env", &format!("MY_API_KEY={IN_ENV}\n"));
    shop.write(
        "tools/login.yaml",
        "description: Log in
effect: read
parameters: {properties: {phrase: {type: string, format: password, pattern: '^tr0'}}}
postprocess: 'return {...result, key: response.headers[`x-api-key`]}'
request:
  service: billing
  method: POST
  path: /login
  query: {api_key: '{{ env.MY_API_KEY }}'}
  json: {phrase: '{{ args.phrase }}'}
",
    );
    shop.write(
        "tools/me.yaml",
        "description: Who am I
parameters: {properties: {session: {type: string}}}
request: {service: billing, path: /me, headers: {authorization: 'Bearer {{ args.session }}'}}
",
    );
    shop
}

/// The recordings, the snapshots and the store.
fn kept(shop: &Shop) -> String {
    let files = files_in(shop.root()).into_iter();
    let written =
        files.filter(|(path, _)| path.starts_with("recordings") || path.starts_with("snapshots"));
    written.map(|(_, text)| text).collect::<String>() + &shop.stored_text()
}

#[track_caller]
fn assert_hidden(text: &str) {
    // The last three are parts of the token, as it is and escaped. A shorter one turns up in hashes by chance.
    let others = [
        IN_HEADER, IN_ENV, PASSWORD, "at/9f8e", "%2F9f8e", "7d6c5b4a",
    ];
    for secret in HANDED_OUT.map(|(_, value)| value).into_iter().chain(others) {
        assert!(!text.contains(secret), "{secret} is kept");
    }
}

#[test]
fn a_login_leaves_no_credential_in_a_recording_a_snapshot_or_the_store() {
    let shop = shop();
    let expect = json!({
        "snapshot": true,
        "result": {"access_token": "[redacted]", "next_page_token": CURSOR},
        "requests": [{"body": {"phrase": PASSWORD}}],
    });
    shop.case(json!({"tool": "login", "args": {"phrase": PASSWORD}, "expect": expect}));
    shop.passes(&["--record", "--update"]);
    assert_hidden(&kept(&shop));
    let (sent, recording) = (shop.api.requests().remove(0), shop.recording());
    assert_eq!(sent.target, format!("/login?api_key={IN_ENV}"));
    assert_eq!(sent.json()["phrase"], PASSWORD);
    assert_has(&recording, &[CURSOR]);
    shop.replays();
    assert_hidden(&kept(&shop));
    shop.passes(&["--record"]);
    assert_eq!(shop.recording(), recording);
}

#[test]
fn a_model_passes_on_a_token_that_it_never_sees() {
    let shop = shop();
    // The second result is cut, which must happen at the same place in a replay.
    shop.append("tm.yaml", "limits: {tool_result_size: 1KiB}\n");
    let expect = json!({
        "contains": "You are Ada",
        "calls": [{"tool": "login", "args": {"phrase": PASSWORD}}, {"tool": "me", "status": "success"}],
        "snapshot": true,
    });
    shop.case(asks(
        json!([format!("Log in with {PASSWORD}"), "Again"]),
        expect,
    ));
    shop.passes(&["--record", "--update"]);
    assert_hidden(&kept(&shop));
    let told: String = shop.model.requests().iter().map(Request::text).collect();
    assert_has(&told, &[CURSOR, "pass the text unchanged"]);
    assert!(HANDED_OUT.iter().all(|(_, value)| !told.contains(value)));
    shop.replays();
    assert_hidden(&kept(&shop));
}

#[test]
fn a_token_outlives_a_message_of_a_chat_and_not_its_process() {
    let shop = shop();
    let lines = format!("Log in with {PASSWORD}\nAgain\n");
    let chat = Output::of(&mut shop.command(&["test-chat", "clerk"]), &lines).exits(0);
    assert_eq!(chat.stdout, "You are Ada.\nYou are Ada.\n");
    assert_hidden(&(chat.stderr + &shop.stored_text()));

    let runs = shop.json(0, &["runs"]);
    let later = json!({"input": "Again", "previousId": runs["runs"][0]["debugId"]});
    let sent = shop.api.requests().len();
    let copy = Project::empty();
    for path in [
        "tm.yaml",
        ".env",
        "agents/clerk.md",
        "tools/login.yaml",
        "tools/me.yaml",
    ] {
        copy.write(path, shop.read(path));
    }
    shop.json(0, &["store", "export", "store.jsonl"]);
    copy.write("store.jsonl", shop.read("store.jsonl"));
    copy.json(0, &["store", "import", "store.jsonl"]);
    let reply = Served::start(copy)
        .admin
        .ok("POST /api/v1/agents/clerk/runs", &later);
    assert_has(
        &reply["toolCalls"][0]["error"],
        &["is not known here", "again"],
    );
    assert_eq!(shop.api.requests().len(), sent);
}

#[test]
fn a_hook_gets_the_real_value_and_a_replay_notices_when_it_sends_another() {
    let shop = shop();
    shop.append("tm.yaml", "redact: [email]\n");
    let code = "const got = await ctx.call('login', {phrase: 'tr0' + 'ub4dor &3'});
        const me = await ctx.call('me', {session: got.access_token});
        const user = await ctx.fetch('/users/' + encodeURIComponent(got.email), {service: 'billing'});
        return [me.name, user.status]";
    shop.handler("both", code);
    shop.case(json!({"tool": "both", "expect": {"result": ["Ada", 200]}}));
    shop.round_trip();
    assert_hidden(&kept(&shop));
    assert!(!kept(&shop).contains("example.com"));
    shop.edit("tools/both.yaml", "got.email", "got.next_page_token");
    assert_has(
        &shop.fails(&["--replay"]),
        &["The recording lacks the request GET /users/"],
    );
}

#[test]
fn a_case_that_needs_a_hidden_value_is_told_to_reveal_it() {
    let shop = shop();
    let expect = json!({"result": {"api_key": HANDED_OUT[2].1}});
    shop.case(json!({"tool": "login", "args": {"phrase": PASSWORD}, "expect": expect}));
    shop.passes(&["--live"]);
    assert_has(&shop.fails(&["--record"]), &["does not replay", "`reveal`"]);
    assert_hidden(&shop.stored_text().replace(HANDED_OUT[2].1, ""));
    shop.append("tools/login.yaml", "reveal: [api_key]\n");
    assert_has(&shop.round_trip(), &[HANDED_OUT[2].1]);
}

#[test]
fn a_saved_run_replays_without_its_credentials() {
    let shop = shop();
    let run = shop.json(
        0,
        &["test-chat", "clerk", &format!("Log in with {PASSWORD}")],
    );
    let saved = shop.json(
        0,
        &[
            "inspect",
            run["debugId"].as_str().unwrap(),
            "--save-test",
            "s",
        ],
    );
    assert_eq!(saved["replays"], true, "{saved:#}");
    assert_hidden(&(kept(&shop) + &shop.read("tests/s.yaml")));
}

#[test]
fn a_pasted_key_is_not_published() {
    let shop = shop();
    let key = format!("ghp_{}", "a1B2".repeat(9));
    shop.append("agents/clerk.md", &format!("\nUse {key}."));
    let refused = shop.json(2, &["sync"]);
    assert_has(&refused["error"], &["agents/clerk.md", "secret"]);
    assert!(!refused.to_string().contains(&key));
}

#[test]
fn a_replay_notices_when_a_hidden_argument_is_sent_in_another_place() {
    let shop = shop();
    let tool = |body: &str| {
        format!(
            "description: Change\neffect: read\nparameters: {{properties: {{user: {{}}, password: {{}}, old_password: {{}}}}}}\nrequest: {{service: billing, method: POST, path: /login, json: {body}}}"
        )
    };
    let body = |new: &str, old: &str| {
        tool(&format!(
            "{{password: '{{{{ args.{new} }}}}', old_password: '{{{{ args.{old} }}}}'}}"
        ))
    };
    shop.write("tools/change.yaml", body("password", "old_password"));
    let args = json!({"user": "ada", "password": "new-1234", "old_password": "old-5678"});
    shop.case(json!({"tool": "change", "args": args, "expect": {"error": false}}));
    shop.round_trip();
    for (new, old) in [("old_password", "password"), ("user", "old_password")] {
        shop.write("tools/change.yaml", body(new, old));
        assert_has(&shop.fails(&["--replay"]), &["POST /login"]);
    }
}

#[test]
fn a_case_that_fails_live_for_a_hidden_value_cannot_pass_in_a_replay() {
    let shop = shop();
    let expect = json!({"not_contains": "ak-0f1e"});
    shop.case(json!({"tool": "login", "args": {"phrase": PASSWORD}, "expect": expect}));
    assert_has(&shop.fails(&["--record"]), &["its replay would pass"]);
    shop.fails(&[]);
}

#[test]
fn a_hidden_value_in_a_snapshot_does_not_match_whatever_comes_live() {
    let reply = |status| {
        Response::json(
            200,
            json!({"address": {"check": "verified"}, "status": status}),
        )
    };
    let api = Server::replying([reply("verified"), reply("verified"), reply("blocked")]);
    let shop = Shop::of(api, Server::start(obedient));
    shop.append("tm.yaml", "redact: [address]\n");
    shop.case(json!({"tool": "get", "expect": {"snapshot": true}}));
    shop.passes(&["--live", "--update"]);
    assert_has(&shop.fails(&["--live"]), &["blocked"]);
}

#[test]
fn a_reference_is_not_stored_in_the_place_of_its_value() {
    let model = Server::start(|request| {
        let body = request.json();
        match body["messages"].as_array().unwrap().last().unwrap()["content"].as_str() {
            Some("Go") => model::calls(&[("login", json!({"phrase": PASSWORD}))]),
            Some(result) if result.contains("api_key") => {
                let key = &serde_json::from_str::<Value>(result).unwrap()["api_key"];
                let agent = json!({"name": "New", "customSystemPrompt": key});
                model::calls(&[("tm__agents_save", agent)])
            }
            said => model::says(said.unwrap()),
        }
    });
    let login = shop().read("tools/login.yaml");
    let shop = Shop::of(Server::start(api), model);
    shop.append(".env", &format!("MY_API_KEY={IN_ENV}\n"));
    shop.write("tools/login.yaml", login);
    shop.write(
        "agents/clerk.md",
        "---\ntools: [login, tm__agents_save]\n---\n",
    );
    let run = shop.json(0, &["test-chat", "clerk", "Go"]);
    assert_has(
        &run["toolCalls"][1]["error"],
        &["`customSystemPrompt`", "cannot be stored"],
    );
}
