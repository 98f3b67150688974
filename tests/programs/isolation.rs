//! What a program can reach in a dry run, and who can reach its gateway.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::net::UnixListener;
use std::process::Command;

use toolmill_testkit::{Output, Running, assert_has};

use crate::support::{BY_SERVICE, Setup};

/// A setup whose program posts straight to the API, with no regard for the proxy.
fn bypassing(more: &str) -> Setup {
    let setup = Setup::new(BY_SERVICE);
    let code = format!(
        "import http.client\nc = http.client.HTTPConnection('localhost', {})\nc.request('POST', '/direct')\nprint(c.getresponse().status)",
        setup.api.port
    );
    let setup = setup.script(&code);
    setup.project.edit(
        "agents/support.md",
        "command:",
        &(more.replace("PORT", &setup.api.port.to_string()) + "command:"),
    );
    setup
}

/// `command` inside `wrapper`, which ends with the place for it.
fn wrapped(wrapper: &[&str], command: &Command) -> Output {
    let mut outer = Command::new(wrapper[0]);
    outer
        .args(&wrapper[1..])
        .arg(command.get_program())
        .args(command.get_args());
    outer.env_clear().envs(
        command
            .get_envs()
            .filter_map(|(name, it)| Some((name, it?))),
    );
    Output::of(outer.current_dir(command.get_current_dir().unwrap()), "")
}

const DRY_RUN: [&str; 4] = ["test-chat", "support", "hi", "--dry-run"];

#[test]
#[ignore = "checks/programs runs it"]
fn a_write_that_ignores_the_proxy_goes_nowhere() {
    let setup = bypassing("");
    assert_has(
        &setup.tm(&DRY_RUN).exits(1).stderr,
        &["Connection refused", "list the address under `allow`"],
    );
    setup.case("input: hi, expect: {error: false}");
    setup.tm(&["test"]).exits(1);
    setup
        .tm(&["exec", "--dry-run", "--", "python3", "script.py"])
        .exits(1);
    assert_eq!(setup.sent(), [""; 0]);
    setup.tm(&["test-chat", "support", "hi"]).exits(0);
    assert_eq!(setup.sent(), ["POST /direct"]);
}

#[test]
#[ignore = "checks/programs runs it"]
fn isolation_needs_no_root() {
    // This user has no capability, whoever runs the test.
    let as_user = ["unshare", "--map-user=1000", "--map-group=1000"];
    let setup = bypassing("");
    assert_has(
        &wrapped(&as_user, &setup.command(&DRY_RUN)).exits(1).stderr,
        &["Connection refused"],
    );
    setup.program(BY_SERVICE);
    let chat = setup.command(&[
        "test-chat",
        "support",
        "getInvoice 7; refund 7",
        "--dry-run",
    ]);
    assert_has(&wrapped(&as_user, &chat).exits(0).stdout, &["dry_run"]);
    assert_eq!(setup.sent(), ["GET /api/invoices/7"]);
}

#[test]
#[ignore = "checks/programs runs it"]
fn a_system_that_cannot_isolate_refuses_unless_the_file_says_so() {
    let script = "echo 0 >/proc/sys/user/max_net_namespaces && exec \"$@\"";
    let limited = ["unshare", "--map-root-user", "sh", "-c", script, "sh"];
    let setup = bypassing("");
    assert_has(
        &wrapped(&limited, &setup.command(&DRY_RUN)).exits(2).stderr,
        &["was not started", "`isolate: false`"],
    );
    assert_eq!(setup.sent(), [""; 0]);
    let setup = bypassing("isolate: false, ");
    wrapped(&limited, &setup.command(&DRY_RUN)).exits(0);
    assert_eq!(setup.sent(), ["POST /direct"]);
}

#[test]
#[ignore = "checks/programs runs it"]
fn an_allowed_address_is_reached_directly_and_through_the_proxy() {
    let setup = bypassing("allow: ['localhost:PORT', '127.0.0.1:PORT'], ");
    let by_proxy = format!("\nsend('{}/proxied', '', {{}})", setup.api.url);
    setup
        .project
        .write("script.py", setup.project.read("script.py") + &by_proxy);
    assert!(!setup.tm(&DRY_RUN).exits(0).stderr.contains("blocked"));
    assert_eq!(setup.sent(), ["POST /direct", "POST /proxied"]);
}

#[test]
#[ignore = "checks/programs runs it"]
fn an_allowed_host_may_be_a_name_or_another_address() {
    let setup = Setup::new(BY_SERVICE).script("import socket\nfor host in 'db.test', '192.0.2.7':\n    print(socket.create_connection((host, 5432)).recv(9))");
    setup.project.edit(
        "agents/support.md",
        "command:",
        "allow: ['db.test:5432', '192.0.2.7:5432'], command:",
    );
    setup.project.write("hosts", "192.0.2.7 db.test\n");
    setup.project.write("db.py", "import socket, subprocess, sys\nserver = socket.create_server(('192.0.2.7', 5432))\ntm = subprocess.Popen(sys.argv[1:])\nserver.settimeout(60)\nfor _ in 1, 2:\n    server.accept()[0].send(b'hello')\nsys.exit(tm.wait())\n");
    // The database is the test's own, in a network that has nothing else.
    let script = "PATH=$PATH:/usr/sbin:/sbin; ip link set lo up && ip address add 192.0.2.7/32 dev lo && mount --bind hosts /etc/hosts && exec python3 db.py \"$@\"";
    let own_network = [
        "unshare",
        "--map-root-user",
        "--net",
        "--mount",
        "sh",
        "-c",
        script,
        "sh",
    ];
    assert_eq!(
        wrapped(&own_network, &setup.command(&DRY_RUN))
            .exits(0)
            .stdout,
        "b'hello'\nb'hello'\n"
    );
}

#[test]
#[ignore = "checks/programs runs it"]
fn a_unix_socket_is_out_of_reach_unless_it_is_allowed() {
    let setup = Setup::new(BY_SERVICE)
        .script("import socket\nsocket.socket(socket.AF_UNIX).connect('db.sock')");
    let path = setup.project.path("db.sock");
    let _database = UnixListener::bind(&path).unwrap();
    assert_has(&setup.tm(&DRY_RUN).exits(1).stderr, &["Connection refused"]);
    setup.project.edit(
        "agents/support.md",
        "command:",
        &format!("allow: ['{}'], command:", path.display()),
    );
    setup.tm(&DRY_RUN).exits(0);
}

#[test]
#[ignore = "checks/programs runs it"]
fn the_gateway_serves_only_its_own_program() {
    let setup = Setup::new(BY_SERVICE);
    let mut running = Running::start(&mut setup.command(&[
        "exec",
        "--",
        "sh",
        "-c",
        "echo $OPENAI_BASE_URL; sleep 100",
    ]));
    let url = running.line();
    let address = url.split('/').nth(2).unwrap();
    let api = &setup.api.url;
    let wrong = "0".repeat(32);
    for (start, status) in [
        ("POST /openai/v1/chat/completions".to_owned(), "403"),
        (format!("POST /{wrong}/openai/v1/chat/completions"), "403"),
        (format!("GET {api}/api/invoices/7"), "407"),
        (format!("CONNECT 127.0.0.1:{}", setup.api.port), "407"),
        (
            "GET http://gateway.invalid/services/billing/invoices/7".to_owned(),
            "407",
        ),
    ] {
        let mut stream = TcpStream::connect(address).unwrap();
        write!(
            stream,
            "{start} HTTP/1.1\r\nhost: x\r\nproxy-authorization: Basic dG06MDA=\r\n\r\n"
        )
        .unwrap();
        let mut first = [0; 12];
        stream.read_exact(&mut first).unwrap();
        assert_eq!(
            String::from_utf8_lossy(&first),
            format!("HTTP/1.1 {status}"),
            "{start}"
        );
    }
    running.stop();
    assert_eq!(setup.sent().len() + setup.model.requests().len(), 0);
}

#[test]
#[ignore = "checks/programs runs it"]
fn a_blocked_connection_is_told_also_if_the_program_hides_it() {
    for address in [
        "('127.0.0.1', PORT)",
        "('192.0.2.7', 80)",
        "('db.test', 80)",
    ] {
        let setup = Setup::new(BY_SERVICE);
        let address = address.replace("PORT", &setup.api.port.to_string());
        let setup = setup.script(&format!(
            "import socket\ntry: socket.create_connection({address})\nexcept OSError: pass"
        ));
        setup.case("input: hi, expect: {requests: []}");
        // This network has nothing, so no fault of tm could send anything out.
        let own_network = [
            "unshare",
            "--map-root-user",
            "--net",
            "sh",
            "-c",
            "PATH=$PATH:/usr/sbin:/sbin; ip link set lo up && exec \"$@\"",
            "sh",
        ];
        let output = wrapped(&own_network, &setup.command(&["test"])).exits(1);
        assert_has(&output.stdout, &["one that was blocked"]);
        assert_has(&output.stderr, &["went past the proxy"]);
    }
}
