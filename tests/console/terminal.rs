//! The terminal's WebSocket.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use serde_json::{Value, json};
use toolmill_testkit::{Served, assert_has};

use crate::support::{NOTHING, cookie, own_page, serve, session, sign_in, token};

/// Enough of RFC 6455 for short messages out, and whole text frames in.
struct Socket(BufReader<TcpStream>);

impl Socket {
    /// The error is the status of a refusal.
    fn open(served: &Served, session: &str, headers: &[&str]) -> Result<Self, u16> {
        let mut stream = TcpStream::connect(served.address).unwrap();
        stream
            .set_read_timeout(Some(Duration::from_secs(120)))
            .unwrap();
        let head = format!(
            "GET /console/sessions/{session}/terminal HTTP/1.1\r\nhost: {}\r\nconnection: upgrade\r\nupgrade: websocket\r\n\
             sec-websocket-version: 13\r\nsec-websocket-key: AAAAAAAAAAAAAAAAAAAAAA==\r\n{}\r\n\r\n",
            served.address,
            headers.join("\r\n")
        );
        stream.write_all(head.as_bytes()).unwrap();
        let mut reader = BufReader::new(stream);
        let lines = reader.by_ref().lines().map(Result::unwrap);
        let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
        match head[0].split(' ').nth(1).unwrap().parse().unwrap() {
            101 => Ok(Self(reader)),
            status => Err(status),
        }
    }

    fn send(&mut self, message: &Value) {
        let text = message.to_string();
        let head = [0x81, 0x80 | text.len() as u8, 0, 0, 0, 0];
        self.0
            .get_mut()
            .write_all(&[&head, text.as_bytes()].concat())
            .unwrap();
    }

    fn bytes(&mut self, count: usize) -> Vec<u8> {
        let mut bytes = vec![0; count];
        self.0.read_exact(&mut bytes).unwrap();
        bytes
    }
}

/// Until the server closes it.
impl Iterator for Socket {
    type Item = String;

    fn next(&mut self) -> Option<String> {
        let head = self.bytes(2);
        let length = match head[1] {
            126 => self.bytes(2),
            127 => self.bytes(8),
            short => vec![short],
        };
        let body = self.bytes(length.iter().fold(0, |sum, it| sum << 8 | usize::from(*it)));
        (head[0] == 0x81).then(|| String::from_utf8(body).unwrap())
    }
}

fn cookie_header(served: &Served, token: &str) -> String {
    let answer = sign_in(&own_page(served), json!({"token": token})).is(200);
    format!("cookie: {}", cookie(&answer))
}

#[test]
fn it_opens_only_for_an_admin_on_the_consoles_own_page() {
    let (served, _model) = serve("");
    let (id, own) = (session(&served), format!("origin: {}", served.url));
    let (admin, bearer) = (
        cookie_header(&served, &served.token),
        format!("authorization: Bearer {}", served.token),
    );
    let [viewer, member] =
        ["viewer", "member"].map(|it| cookie_header(&served, &token(&served, it)));
    let agent = cookie_header(
        &served,
        &served.new_token(json!({"name": "bot", "role": "admin", "agent": "clerk"})),
    );
    let cases: [(&[&str], _); 10] = [
        (&[&admin, &own], None),
        (&[&bearer], None),
        (&[&own], Some(401)),
        (&[&admin], Some(403)),
        (&[&admin, "origin: http://127.0.0.1:1"], Some(403)),
        (&[&admin, "origin: null"], Some(403)),
        (&[&bearer, "origin: https://other.example"], Some(403)),
        (&[&viewer, &own], Some(403)),
        (&[&member, &own], Some(403)),
        (&[&agent, &own], Some(403)),
    ];
    for (index, (headers, refusal)) in cases.into_iter().enumerate() {
        assert_eq!(
            Socket::open(&served, &id, headers).err(),
            refusal,
            "case {index}"
        );
    }
    assert_eq!(Socket::open(&served, "nope", &[&bearer]).err(), Some(404));
}

#[test]
fn it_takes_input_and_ends_with_its_token() {
    let (served, _model) = serve("");
    let (id, own) = (session(&served), format!("origin: {}", served.url));
    let admin = cookie_header(&served, &token(&served, "admin"));
    let open = || Socket::open(&served, &id, &[&admin, &own]).unwrap();
    let (mut socket, mut misused) = (open(), open());
    misused.send(&json!(["keys"]));
    assert_has(&misused.last().unwrap(), &["one JSON object"]);
    socket.send(&json!({"text": "hello"}));
    assert!(socket.any(|frame| frame.contains("You said hello")));
    served.admin.ok("DELETE /api/v1/tokens/admin", NOTHING);
    socket.by_ref().for_each(drop);
    let session = served
        .admin
        .ok(&format!("GET /api/v1/sessions/{id}"), NOTHING);
    assert_eq!(session["state"], "running");
}
