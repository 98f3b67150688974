//! An HTTP server on loopback that records what it gets, and can answer badly on purpose.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use serde_json::Value;

#[derive(Clone, Debug)]
pub struct Request {
    pub method: String,
    /// The path and query, as sent.
    pub target: String,
    /// With names in lower case.
    pub headers: Vec<(String, String)>,
    pub body: Vec<u8>,
}

impl Request {
    pub fn header(&self, name: &str) -> Option<&str> {
        let found = self.headers.iter().find(|(known, _)| known == name);
        found.map(|(_, value)| value.as_str())
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap()
    }

    fn read(stream: &mut impl Read) -> Option<Self> {
        let (mut head, mut byte) = (Vec::new(), [0]);
        while !head.ends_with(b"\r\n\r\n") {
            stream.read_exact(&mut byte).ok()?;
            head.extend(byte);
        }
        let mut headers = [httparse::EMPTY_HEADER; 100];
        let mut parsed = httparse::Request::new(&mut headers);
        parsed.parse(&head).ok()?;
        let headers = parsed.headers.iter();
        let mut request = Self {
            method: parsed.method?.to_owned(),
            target: parsed.path?.to_owned(),
            headers: headers
                .map(|it| {
                    (
                        it.name.to_lowercase(),
                        String::from_utf8_lossy(it.value).into(),
                    )
                })
                .collect(),
            body: Vec::new(),
        };
        request.body = vec![
            0;
            request
                .header("content-length")
                .unwrap_or("0")
                .parse()
                .ok()?
        ];
        stream.read_exact(&mut request.body).ok()?;
        Some(request)
    }
}

#[derive(Clone, Debug)]
pub struct Response {
    status: u16,
    headers: Vec<(String, String)>,
    body: Vec<u8>,
    stalls: bool,
}

impl Response {
    pub fn new(status: u16, body: impl Into<Vec<u8>>) -> Self {
        Self {
            status,
            headers: Vec::new(),
            body: body.into(),
            stalls: false,
        }
    }

    pub fn json(status: u16, body: Value) -> Self {
        Self::new(status, body.to_string()).header("content-type", "application/json")
    }

    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.headers.push((name.to_owned(), value.to_owned()));
        self
    }

    /// Sends the body so far, then keeps the connection open until the client gives up.
    pub fn then_stall(self) -> Self {
        Self {
            stalls: true,
            ..self
        }
    }

    fn write(&self, stream: &mut (impl Read + Write)) -> std::io::Result<()> {
        let mut head = format!("HTTP/1.1 {} \r\nconnection: close\r\n", self.status);
        if !self.stalls {
            head += &format!("content-length: {}\r\n", self.body.len());
        }
        head.extend(
            self.headers
                .iter()
                .map(|(name, value)| format!("{name}: {value}\r\n")),
        );
        stream.write_all(&[head.as_bytes(), b"\r\n", &self.body].concat())?;
        stream.flush()?;
        if self.stalls {
            stream.read_to_end(&mut Vec::new())?;
        }
        Ok(())
    }
}

/// It serves each connection on a thread of its own, until the test process ends.
pub struct Server {
    pub port: u16,
    /// `http://127.0.0.1:PORT`
    pub url: String,
    requests: Arc<Mutex<Vec<Request>>>,
}

impl Server {
    pub fn start(answer: impl Fn(&Request) -> Response + Send + Sync + 'static) -> Self {
        Self::start_over(|stream| stream, answer)
    }

    /// `wrap` puts a layer such as TLS around each connection.
    pub fn start_over<S: Read + Write + Send + 'static>(
        wrap: impl Fn(std::net::TcpStream) -> S + Send + 'static,
        answer: impl Fn(&Request) -> Response + Send + Sync + 'static,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        let requests = Arc::<Mutex<Vec<_>>>::default();
        let shared = Arc::new((answer, requests.clone()));
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten().map(wrap) {
                let shared = shared.clone();
                std::thread::spawn(move || {
                    let (answer, requests) = &*shared;
                    let request = Request::read(&mut stream)?;
                    requests.lock().unwrap().push(request.clone());
                    answer(&request).write(&mut stream).ok()
                });
            }
        });
        let url = format!("http://127.0.0.1:{port}");
        Self {
            port,
            url,
            requests,
        }
    }

    /// Gives `responses` in order, and the last one from then on.
    pub fn replying(responses: impl Into<Vec<Response>>) -> Self {
        let remaining = Mutex::new(responses.into());
        Self::start(move |_| match &mut *remaining.lock().unwrap() {
            last if last.len() == 1 => last[0].clone(),
            several => several.remove(0),
        })
    }

    pub fn requests(&self) -> Vec<Request> {
        self.requests.lock().unwrap().clone()
    }
}
