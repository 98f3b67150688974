//! An HTTP client for a server that a test started. It sends headers and bytes exactly as told.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Instant;

use serde_json::{Value, json};

use crate::PATIENCE;

#[derive(Clone, Debug)]
pub struct Client {
    address: SocketAddr,
    headers: Vec<(String, String)>,
}

/// A request that was sent. Dropping it closes the connection.
pub struct Pending(BufReader<TcpStream>);

#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    /// With names in lower case.
    pub headers: Vec<(String, String)>,
    pub text: String,
}

/// A response that is a stream of server-sent events.
pub struct Events {
    connection: Pending,
    unread: Vec<u8>,
}

#[derive(Debug, Default)]
pub struct Event {
    pub name: Option<String>,
    pub id: Option<String>,
    pub data: Value,
}

impl Client {
    /// With no token.
    pub fn new(address: SocketAddr) -> Self {
        let headers = Vec::new();
        Self { address, headers }
            .with("host", &address.to_string())
            .with("connection", "close")
            .with("content-type", "application/json")
            .with("accept", "application/json, text/event-stream")
    }

    /// A copy that sends this header, in place of any of the same lower-case name.
    pub fn with(&self, name: &str, value: &str) -> Self {
        let mut client = self.clone();
        client.headers.retain(|(known, _)| known != name);
        client.headers.push((name.to_owned(), value.to_owned()));
        client
    }

    pub fn with_token(&self, token: &str) -> Self {
        self.with("authorization", &format!("Bearer {token}"))
    }

    /// Sends `route`, such as `GET /healthz`, and the headers. The body is the caller's to write.
    pub fn begin(&self, route: &str) -> Pending {
        let stream = TcpStream::connect(self.address).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        let mut head = format!("{route} HTTP/1.1\r\n");
        head.extend((self.headers.iter()).map(|(name, value)| format!("{name}: {value}\r\n")));
        Pending(BufReader::new(stream)).write(head + "\r\n")
    }

    pub fn send_bytes(&self, route: &str, body: impl AsRef<[u8]>) -> Pending {
        let length = body.as_ref().len().to_string();
        (self.with("content-length", &length).begin(route)).write(body)
    }

    /// Sends without waiting. Null is no body.
    pub fn send(&self, route: &str, body: &Value) -> Pending {
        match body {
            Value::Null => self.begin(route),
            body => self.send_bytes(route, body.to_string()),
        }
    }

    pub fn ask(&self, route: &str, body: &Value) -> Answer {
        self.send(route, body).answer()
    }

    pub fn get(&self, path: &str) -> Answer {
        self.begin(&format!("GET {path}")).answer()
    }

    /// The reply of a route that must succeed.
    #[track_caller]
    pub fn ok(&self, route: &str, body: &Value) -> Value {
        self.ask(route, body).is(200).json()
    }

    /// Posts an MCP request with the id 1, as revision 2025-11-25.
    pub fn mcp(&self, path: &str, method: &str, params: Value) -> Pending {
        let request = json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params});
        (self.with("mcp-protocol-version", "2025-11-25")).send(&format!("POST {path}"), &request)
    }

    /// Posts an MCP request with the id 1, as revision 2026-07-28.
    pub fn newest_mcp(&self, path: &str, method: &str, mut params: Value) -> Pending {
        params["_meta"] = json!({
            "io.modelcontextprotocol/protocolVersion": "2026-07-28",
            "io.modelcontextprotocol/clientCapabilities": {},
            "io.modelcontextprotocol/clientInfo": {"name": "test", "version": "0"},
        });
        let mut client =
            (self.with("mcp-protocol-version", "2026-07-28")).with("mcp-method", method);
        if let Some(name) = params["name"].as_str() {
            client = client.with("mcp-name", name);
        }
        let request = json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params});
        client.send(&format!("POST {path}"), &request)
    }
}

impl Pending {
    /// A server may refuse a request, and hang up, before its body is sent.
    pub fn write(mut self, bytes: impl AsRef<[u8]>) -> Self {
        let _ = self.0.get_mut().write_all(bytes.as_ref());
        self
    }

    /// `None` at the connection's end.
    fn line(&mut self) -> Option<String> {
        let mut line = String::new();
        match self.0.read_line(&mut line) {
            Err(error) if error.kind() == std::io::ErrorKind::WouldBlock => {
                panic!("the server is silent")
            }
            read => (read.ok()? > 0).then(|| line.trim_end().to_owned()),
        }
    }

    /// The status and the headers, without waiting for the body.
    pub fn head(&mut self) -> Answer {
        let first = self.line().unwrap();
        let lines = std::iter::from_fn(|| self.line()).take_while(|line| !line.is_empty());
        let headers = lines.map(|line| {
            let (name, value) = line.split_once(':').unwrap();
            (name.to_lowercase(), value.trim().to_owned())
        });
        Answer {
            status: first.split(' ').nth(1).unwrap().parse().unwrap(),
            headers: headers.collect(),
            text: String::new(),
        }
    }

    fn chunk(&mut self) -> Option<Vec<u8>> {
        let mut chunk = vec![0; usize::from_str_radix(&self.line()?, 16).unwrap()];
        self.0.read_exact(&mut chunk).ok()?;
        self.line();
        Some(chunk).filter(|it| !it.is_empty())
    }

    pub fn answer(mut self) -> Answer {
        let mut answer = self.head();
        let body = match answer.header("content-length") {
            Some(length) => {
                let mut body = vec![0; length.parse().unwrap()];
                self.0.read_exact(&mut body).unwrap();
                body
            }
            None => std::iter::from_fn(|| self.chunk()).flatten().collect(),
        };
        answer.text = String::from_utf8_lossy(&body).into_owned();
        answer
    }

    #[track_caller]
    pub fn events(mut self) -> Events {
        let head = self.head().is(200);
        assert_eq!(head.header("content-type"), Some("text/event-stream"));
        Events {
            connection: self,
            unread: Vec::new(),
        }
    }
}

impl Answer {
    pub fn header(&self, name: &str) -> Option<&str> {
        let found = self.headers.iter().find(|(known, _)| known == name);
        found.map(|(_, value)| value.as_str())
    }

    #[track_caller]
    pub fn is(self, status: u16) -> Self {
        assert_eq!(self.status, status, "{}", self.text);
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        match serde_json::from_str(&self.text) {
            Ok(value) => value,
            Err(error) => panic!("the body is not JSON ({error}): {self:#?}"),
        }
    }
}

/// Those with data, until the server ends the stream.
impl Iterator for Events {
    type Item = Event;

    fn next(&mut self) -> Option<Event> {
        let started = Instant::now();
        loop {
            // Signs of life would keep a read from ever timing out.
            assert!(started.elapsed() < PATIENCE, "no event came");
            let Some(end) = self.unread.windows(2).position(|it| it == b"\n\n") else {
                self.unread.extend(self.connection.chunk()?);
                continue;
            };
            let block = String::from_utf8(self.unread.drain(..end + 2).collect()).unwrap();
            let field = |name| {
                let value = block.lines().find_map(|line| line.strip_prefix(name));
                value.map(|it: &str| it.trim().to_owned())
            };
            if let Some(data) = field("data:").filter(|it| !it.is_empty()) {
                return Some(Event {
                    name: field("event:"),
                    id: field("id:"),
                    data: serde_json::from_str(&data).unwrap(),
                });
            }
        }
    }
}
