//! Starts HTTP servers, and is their client.

use std::net::{SocketAddr, TcpListener, TcpStream};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use http_body_util::{BodyExt, Full};
use hyper::body::Bytes;
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper::http::request::Builder;
use hyper::{HeaderMap, Request, StatusCode};
use hyper_util::rt::TokioIo;

use crate::program::{Program, Running};
use crate::stage::Stage;
use crate::stdio::{INITIALIZED, REVISION, initialize};
use crate::{Result, require};

#[derive(Clone)]
pub struct Endpoint {
    pub address: SocketAddr,
    pub path: &'static str,
    headers: HeaderMap,
}

impl Endpoint {
    pub fn new(address: SocketAddr, path: &'static str) -> Result<Self> {
        let mut headers = HeaderMap::new();
        headers.insert("host", address.to_string().parse()?);
        headers.insert("content-type", "application/json".parse()?);
        headers.insert("accept", "application/json, text/event-stream".parse()?);
        Ok(Self {
            address,
            path,
            headers,
        })
    }

    pub fn with_token(mut self, token: &str) -> Result<Self> {
        (self.headers).insert("authorization", format!("Bearer {token}").parse()?);
        Ok(self)
    }
}

pub struct Client(Endpoint, SendRequest<Full<Bytes>>);

impl Client {
    pub async fn connect(endpoint: Endpoint) -> Result<Self> {
        let socket = tokio::net::TcpStream::connect(endpoint.address).await?;
        socket.set_nodelay(true)?;
        let (sender, connection) = handshake(TokioIo::new(socket)).await?;
        tokio::spawn(connection);
        Ok(Self(endpoint, sender))
    }

    pub async fn exchange(&mut self, request: Builder, body: Bytes) -> Result<(StatusCode, Bytes)> {
        let mut request = request.body(body.into())?;
        *request.headers_mut() = self.0.headers.clone();
        self.1.ready().await?;
        let (head, body) = self.1.send_request(request).await?.into_parts();
        if let Some(session) = head.headers.get("mcp-session-id") {
            self.0.headers.insert("mcp-session-id", session.clone());
        }
        Ok((head.status, body.collect().await?.to_bytes()))
    }

    /// Fails unless the status is a success.
    pub async fn send(&mut self, request: Builder, body: Bytes) -> Result<Bytes> {
        let (status, body) = self.exchange(request, body).await?;
        require(status.is_success(), || format!("{status} {body:?}"))?;
        Ok(body)
    }

    pub async fn post(&mut self, message: impl Into<Bytes>) -> Result<Bytes> {
        self.send(Request::post(self.0.path), message.into()).await
    }

    /// Posts `body`, and shows `watch` the reply so far each time that more of it has come.
    pub async fn stream(&mut self, body: Bytes, mut watch: impl FnMut(&str)) -> Result<String> {
        let mut request = Request::post(self.0.path).body(body.into())?;
        *request.headers_mut() = self.0.headers.clone();
        self.1.ready().await?;
        let (mut body, mut text) = (
            self.1.send_request(request).await?.into_body(),
            String::new(),
        );
        while let Some(frame) = body.frame().await {
            text += str::from_utf8(&frame?.into_data().unwrap_or_default())?;
            watch(&text);
        }
        Ok(text)
    }

    pub async fn shake_hands(&mut self) -> Result {
        self.post(initialize()).await?;
        (self.0.headers).insert("mcp-protocol-version", REVISION.parse()?);
        self.post(INITIALIZED).await.map(drop)
    }
}

pub fn free_address() -> Result<SocketAddr> {
    Ok(TcpListener::bind("127.0.0.1:0")?.local_addr()?)
}

/// The command that serves a workspace, and how to reach it with a new token of this role.
pub fn tm_server(
    stage: &Stage,
    folder: &Path,
    role: &str,
    path: &'static str,
) -> Result<(Endpoint, Program)> {
    let token = stage
        .tm(folder, &format!("token create bench --role {role} --json"))
        .json()?;
    let token = token["token"].as_str().ok_or("no token")?;
    let endpoint = Endpoint::new(free_address()?, path)?.with_token(token)?;
    let serve = stage.tm(folder, &format!("serve --listen {}", endpoint.address));
    Ok((endpoint, serve))
}

/// Returns once the server listens.
pub fn start_server(mut command: Command, address: SocketAddr) -> Result<Running> {
    let mut server = Running(command.stdout(Stdio::null()).spawn()?);
    let started = Instant::now();
    while TcpStream::connect(address).is_err() {
        let is_starting = server.0.try_wait()?.is_none() && started.elapsed().as_secs() < 60;
        require(is_starting, || format!("{command:?} did not start"))?;
        std::thread::sleep(Duration::from_millis(20));
    }
    Ok(server)
}
