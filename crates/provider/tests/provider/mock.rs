//! An HTTP server that gives scripted answers, with control over each byte.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use serde_json::Value;
use url::Url;

#[derive(Clone)]
pub struct Answer {
    status: u16,
    headers: Vec<(&'static str, String)>,
    body: Vec<u8>,
    /// The lengths of the first HTTP chunks. What is left makes one more.
    chunks: Vec<usize>,
    ending: Ending,
}

#[derive(Clone, Copy)]
pub enum Ending {
    Orderly,
    /// The connection closes in the middle of the body.
    Broken,
    /// Nothing more comes until the client leaves.
    Stalled,
    /// The connection closes before the status line.
    Unanswered,
}

impl Answer {
    pub fn new(status: u16, body: impl Into<Vec<u8>>) -> Self {
        Self {
            status,
            headers: Vec::new(),
            body: body.into(),
            chunks: Vec::new(),
            ending: Ending::Orderly,
        }
    }

    pub fn ok(body: impl Into<Vec<u8>>) -> Self {
        Self::new(200, body)
    }

    pub fn json(status: u16, body: Value) -> Self {
        Self::new(status, body.to_string())
    }

    pub fn header(mut self, name: &'static str, value: &str) -> Self {
        self.headers.push((name, value.to_owned()));
        self
    }

    /// Each byte is an HTTP chunk, which a client reads singly however the network groups them.
    pub fn bytewise(self, is_bytewise: bool) -> Self {
        let count = if is_bytewise { self.body.len() } else { 0 };
        let chunks = vec![1; count];
        Self { chunks, ..self }
    }

    pub fn in_chunks(pieces: &[&[u8]]) -> Self {
        Self {
            chunks: pieces.iter().map(|piece| piece.len()).collect(),
            ..Self::ok(pieces.concat())
        }
    }

    pub fn ending(self, ending: Ending) -> Self {
        Self { ending, ..self }
    }

    fn send(&self, mut socket: &TcpStream) -> io::Result<()> {
        let mut bytes = Vec::new();
        write!(bytes, "HTTP/1.1 {} Scripted\r\n", self.status)?;
        for (name, value) in &self.headers {
            write!(bytes, "{name}: {value}\r\n")?;
        }
        bytes.extend(b"transfer-encoding: chunked\r\nconnection: close\r\n\r\n");
        let (mut rest, mut lengths) = (&self.body[..], self.chunks.iter().copied());
        while !rest.is_empty() {
            let chunk;
            (chunk, rest) = rest.split_at(lengths.next().unwrap_or(rest.len()));
            write!(bytes, "{:x}\r\n", chunk.len())?;
            bytes.extend([chunk, b"\r\n"].concat());
        }
        match self.ending {
            Ending::Orderly => socket.write_all(&[&bytes[..], b"0\r\n\r\n"].concat()),
            Ending::Broken => socket.write_all(&bytes),
            Ending::Stalled => {
                socket.write_all(&bytes)?;
                socket.read_to_end(&mut Vec::new()).map(drop)
            }
            Ending::Unanswered => Ok(()),
        }
    }
}

#[derive(Clone)]
pub struct Received {
    /// The path and the query.
    pub target: String,
    headers: Vec<(String, String)>,
    pub body: Value,
}

impl Received {
    fn read(socket: &TcpStream) -> io::Result<Self> {
        let mut reader = BufReader::new(socket);
        let head: Vec<String> = (reader.by_ref().lines().map_while(Result::ok))
            .take_while(|line| !line.is_empty())
            .collect();
        let target = head.first().and_then(|line| line.split(' ').nth(1));
        let mut received = Self {
            target: target.ok_or(io::ErrorKind::UnexpectedEof)?.to_owned(),
            headers: (head.iter().filter_map(|line| line.split_once(": ")))
                .map(|(name, value)| (name.to_lowercase(), value.to_owned()))
                .collect(),
            body: Value::Null,
        };
        let length = received.header("content-length").concat().parse();
        let mut body = vec![0; length.unwrap_or(0)];
        reader.read_exact(&mut body)?;
        received.body = serde_json::from_slice(&body).unwrap_or_default();
        Ok(received)
    }

    pub fn header(&self, name: &str) -> Vec<&str> {
        let named = self.headers.iter().filter(|(known, _)| known == name);
        named.map(|(_, value)| value.as_str()).collect()
    }
}

pub struct Mock {
    pub url: Url,
    received: Arc<Mutex<Vec<Received>>>,
}

impl Mock {
    /// Gives one answer to each request, in order, and then stops listening.
    pub fn start(answers: impl IntoIterator<Item = Answer>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let mock = Self {
            url: format!("http://{address}/v1").parse().unwrap(),
            received: Arc::default(),
        };
        let received = Arc::clone(&mock.received);
        let answers: Vec<Answer> = answers.into_iter().collect();
        std::thread::spawn(move || -> io::Result<()> {
            for answer in answers {
                let (socket, _) = listener.accept()?;
                let request = Received::read(&socket)?;
                received.lock().unwrap().push(request);
                // A client that has read enough may leave early.
                let _ = answer.send(&socket);
            }
            Ok(())
        });
        mock
    }

    pub fn received(&self) -> Vec<Received> {
        self.received.lock().unwrap().clone()
    }
}
