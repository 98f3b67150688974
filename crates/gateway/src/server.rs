//! Reads requests from a program's connections: plain ones, proxied ones and those in a tunnel.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::header::{HeaderValue, PROXY_AUTHENTICATE, PROXY_AUTHORIZATION, UPGRADE};
use http::{Method, Response, StatusCode, Uri};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use subtle::ConstantTimeEq;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWrite, BufReader, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Semaphore, mpsc, oneshot};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use toolmill_text::{excerpt, human_bytes};
use url::Url;

use crate::HostPort;
use crate::authority::Authority;
use crate::incoming::{
    Body, Incoming, Responder, Target, end_to_end_headers, error_response, whole,
};

type Request = http::Request<hyper::body::Incoming>;

/// The first byte that a TLS client sends.
const TLS_HANDSHAKE: u8 = 0x16;

/// The host that stands for the gateway in what a program sends. The proxy leads it back here.
const OWN_NAME: &str = "gateway.invalid";

const NOT_OURS: &str = "This gateway serves only the program that it was started for.";

pub(crate) struct Server {
    pub port: u16,
    /// What only its own program knows, and every request must carry.
    pub token: String,
    pub authority: Authority,
    pub allowed: Vec<HostPort>,
    /// Whether an HTTP client has reached one of those.
    pub has_passed_unseen: AtomicBool,
    pub max_body: u64,
    pub room: Arc<Semaphore>,
    pub requests: mpsc::UnboundedSender<Result<Incoming, String>>,
    pub stop: CancellationToken,
}

pub(crate) fn is_localhost(host: &str) -> bool {
    matches!(host, "localhost" | "127.0.0.1")
}

fn host_port(url: &Url) -> HostPort {
    let host = url.host_str().unwrap_or_default().to_owned();
    (host, url.port_or_known_default().unwrap_or_default())
}

async fn connect((host, port): &HostPort) -> io::Result<TcpStream> {
    let stream = TcpStream::connect((host.trim_matches(['[', ']']), *port)).await?;
    stream.set_nodelay(true)?;
    Ok(stream)
}

async fn relay(mut program: impl AsyncRead + AsyncWrite + Unpin, to: &HostPort) -> io::Result<()> {
    let mut server = connect(to).await?;
    copy_bidirectional(&mut program, &mut server)
        .await
        .map(drop)
}

impl Server {
    fn spawn<T: Send + 'static>(&self, work: impl Future<Output = T> + Send + 'static) {
        tokio::spawn(self.stop.clone().run_until_cancelled_owned(work));
    }

    /// Takes the connections of `listener`, as its own or else to pass them on to `relayed`.
    pub fn accept(
        self: Arc<Self>,
        listener: std::net::TcpListener,
        relayed: Option<HostPort>,
    ) -> io::Result<()> {
        listener.set_nonblocking(true)?;
        let listener = TcpListener::from_std(listener)?;
        self.clone().spawn(async move {
            loop {
                let stream = match listener.accept().await {
                    Ok((stream, _)) => stream,
                    Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => continue,
                    Err(error) => {
                        let message = format!("The gateway can take no more connections: {error}. Raise `ulimit -n`, or run fewer cases at once.");
                        return drop(self.requests.send(Err(message)));
                    }
                };
                let _ = stream.set_nodelay(true);
                match relayed.clone() {
                    Some(to) => self.spawn(async move { relay(stream, &to).await }),
                    None => self.spawn(self.clone().serve(stream, None)),
                }
            }
        });
        Ok(())
    }

    /// Serves one connection. `tunnel` is the origin that a CONNECT asked for.
    fn serve(
        self: Arc<Self>,
        stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
        tunnel: Option<String>,
    ) -> BoxFuture<'static, ()> {
        let service = service_fn(move |request| {
            let (server, tunnel) = (self.clone(), tunnel.clone());
            async move { Ok::<_, Infallible>(server.answer(request, tunnel).await) }
        });
        let connection = hyper::server::conn::http1::Builder::new()
            .serve_connection(TokioIo::new(stream), service)
            .with_upgrades();
        // A program may drop a connection at any time.
        Box::pin(async move { drop(connection.await) })
    }

    pub fn base_url(&self) -> String {
        format!("http://127.0.0.1:{}/{}", self.port, self.token)
    }

    pub fn portable(&self, text: &str) -> String {
        let text = text.replace(&self.base_url(), &format!("http://{OWN_NAME}"));
        text.replace(&self.token, "gateway")
    }

    fn is_token(&self, given: &[u8]) -> bool {
        self.token.as_bytes().ct_eq(given).into()
    }

    fn has_proxy_login(&self, request: &Request) -> bool {
        let login = request
            .headers()
            .get(PROXY_AUTHORIZATION)
            .and_then(|header| {
                let (_, encoded) = header.to_str().ok()?.split_once(' ')?;
                STANDARD.decode(encoded).ok()
            });
        login.is_some_and(|it| it.strip_prefix(b"tm:").is_some_and(|it| self.is_token(it)))
    }

    fn is_allowed(&self, (host, port): &HostPort) -> bool {
        let is_same = |own: &str| own == host || (is_localhost(own) && is_localhost(host));
        self.allowed
            .iter()
            .any(|it| it.1 == *port && is_same(&it.0))
    }

    async fn answer(self: Arc<Self>, request: Request, tunnel: Option<String>) -> Response<Body> {
        let uri = request.uri();
        let path = uri.path_and_query().map_or("/", |it| it.as_str());
        let is_connect = request.method() == Method::CONNECT;
        let origin = uri
            .authority()
            .map(|authority| format!("{}://{authority}", uri.scheme_str().unwrap_or("http")));
        let is_in_tunnel = tunnel.is_some();
        let url = tunnel
            .or(origin)
            .map(|origin| Url::parse(&format!("{origin}{path}")));
        // A client sends even its requests to the gateway through its proxy.
        let is_own = |url: &Url| !is_connect && host_port(url) == ("127.0.0.1".into(), self.port);
        let url = match url {
            Some(Ok(url)) if !is_own(&url) => url,
            Some(Err(_)) => {
                return error_response(StatusCode::BAD_REQUEST, "The URL is not valid.");
            }
            _ => {
                let split = path
                    .get(1..)
                    .and_then(|it| it.split_at_checked(self.token.len()));
                let Some((_, rest)) = split.filter(|(token, _)| self.is_token(token.as_bytes()))
                else {
                    return error_response(StatusCode::FORBIDDEN, NOT_OURS);
                };
                let target = Target::Gateway(rest.to_owned());
                return self.hand_on(request, target).await;
            }
        };
        if !is_in_tunnel && !self.has_proxy_login(&request) {
            let mut refusal = error_response(StatusCode::PROXY_AUTHENTICATION_REQUIRED, NOT_OURS);
            let scheme = HeaderValue::from_static("Basic realm=\"tm\"");
            refusal.headers_mut().insert(PROXY_AUTHENTICATE, scheme);
            return refusal;
        }
        let to = host_port(&url);
        self.has_passed_unseen
            .fetch_or(self.is_allowed(&to), Ordering::Relaxed);
        if is_connect {
            self.spawn(self.clone().open_tunnel(request, to));
            Response::new(whole(Bytes::new()))
        } else if to.0 == OWN_NAME {
            let target = Target::Gateway(url[url::Position::BeforePath..].to_owned());
            self.hand_on(request, target).await
        } else if self.is_allowed(&to) {
            let passed = self.pass_unseen(request, &to).await;
            passed
                .unwrap_or_else(|error| error_response(StatusCode::BAD_GATEWAY, &error.to_string()))
        } else {
            self.hand_on(request, Target::Proxied(url)).await
        }
    }

    async fn open_tunnel(self: Arc<Self>, request: Request, to: HostPort) -> io::Result<()> {
        let upgraded = hyper::upgrade::on(request)
            .await
            .map_err(io::Error::other)?;
        let mut stream = BufReader::new(TokioIo::new(upgraded));
        if self.is_allowed(&to) {
            return relay(stream, &to).await;
        }
        let (host, port) = to;
        // Node.js tunnels plain HTTP too.
        if stream.fill_buf().await?.first() != Some(&TLS_HANDSHAKE) {
            self.serve(stream, Some(format!("http://{host}:{port}")))
                .await;
            return Ok(());
        }
        let config = self.authority.server_for(&host).map_err(io::Error::other)?;
        let stream = TlsAcceptor::from(config).accept(stream).await?;
        self.serve(stream, Some(format!("https://{host}:{port}")))
            .await;
        Ok(())
    }

    /// Passes on a request to an allowed address. Few clients can be told to skip a proxy for one port.
    async fn pass_unseen(&self, mut request: Request, to: &HostPort) -> io::Result<Response<Body>> {
        let handshake = hyper::client::conn::http1::handshake(TokioIo::new(connect(to).await?));
        let (mut sender, connection) = handshake.await.map_err(io::Error::other)?;
        self.spawn(connection);
        request.headers_mut().remove(PROXY_AUTHORIZATION);
        let path = request.uri().path_and_query().cloned();
        *request.uri_mut() = path.map(Uri::from).unwrap_or_default();
        let response = sender
            .send_request(request)
            .await
            .map_err(io::Error::other)?;
        Ok(response.map(|body| body.map_err(io::Error::other).boxed_unsync()))
    }

    /// Answers a request that cannot be handed on, and tells the run, which would else not know of it.
    fn refuse(&self, status: StatusCode, message: String) -> Response<Body> {
        let response = error_response(status, &message);
        let _ = self.requests.send(Err(message));
        response
    }

    async fn hand_on(&self, request: Request, target: Target) -> Response<Body> {
        let ended = || error_response(StatusCode::SERVICE_UNAVAILABLE, "The run has ended.");
        let (head, body) = request.into_parts();
        let asked = || {
            let path = head.uri.path().replace(&format!("/{}", self.token), "");
            format!("{} {}", head.method, excerpt(&path, 200))
        };
        let upgrade = head.headers.get(UPGRADE).map(HeaderValue::as_bytes);
        if upgrade.is_some_and(|it| it.eq_ignore_ascii_case(b"websocket")) {
            return self.refuse(StatusCode::NOT_IMPLEMENTED, format!(
                "The program opened a WebSocket ({}), which the gateway cannot record. List its address under `allow`, if a test may reach it.",
                asked()
            ));
        }
        let Ok(room) = self.room.clone().acquire_owned().await else {
            return ended();
        };
        let body = match Limited::new(body, self.max_body as usize).collect().await {
            Ok(body) => body.to_bytes(),
            Err(error) if error.is::<LengthLimitError>() => {
                return self.refuse(StatusCode::PAYLOAD_TOO_LARGE, format!(
                    "The program's request {} is larger than {}. Send less, or raise `limits.response_size` in tm.yaml.",
                    asked(),
                    human_bytes(self.max_body)
                ));
            }
            Err(_) => return error_response(StatusCode::BAD_REQUEST, "The body broke off."),
        };
        // An error that quotes a service's URL often goes on to a model.
        let body = match std::str::from_utf8(&body) {
            Ok(text) if text.contains(&self.token) => self.portable(text).into(),
            _ => body,
        };
        let (sender, response) = oneshot::channel();
        let is_head = head.method == Method::HEAD;
        let _ = self.requests.send(Ok(Incoming {
            method: head.method,
            target,
            headers: end_to_end_headers(&head.headers),
            body,
            responder: Responder {
                sender,
                is_head,
                _room: room,
            },
        }));
        response.await.unwrap_or_else(|_| ended())
    }
}
