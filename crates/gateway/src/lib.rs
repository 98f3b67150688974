//! Internal to Toolmill: the server that takes a program's requests, and the program's isolation.
//!
//! A [`Gateway`] is both a web server and a proxy. It hands each request on as an [`Incoming`], and
//! knows nothing of what it means.

mod authority;
mod incoming;
mod isolation;
mod process;
mod server;

use std::collections::{BTreeMap, HashSet};
use std::fs::File;
use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::net::TcpStream;
use tokio::sync::{Semaphore, mpsc};
use tokio_util::sync::{CancellationToken, DropGuard};
use toolmill_text::hex;

use authority::Authority;
use server::{Server, is_localhost};

pub use incoming::{BodySender, Incoming, Responder, Target};
pub use isolation::{ISOLATE_ARGUMENT, isolate_main};
pub use process::{Child, Ending, Launch, OutputWatcher, Process, StartError};

/// How many requests are held at once. Further ones wait, with their bodies unread.
const REQUESTS_AT_ONCE: usize = 64;

/// The variables in which HTTP clients look for a file of trusted certificates.
pub const TRUST_VARIABLES: [&str; 8] = [
    "SSL_CERT_FILE",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "NODE_EXTRA_CA_CERTS",
    "AWS_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "DENO_CERT",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
];

/// A host and a port. An IPv6 address has its brackets.
pub type HostPort = (String, u16);

/// The gateway of one program. Dropping it closes its connections.
pub struct Gateway {
    server: Arc<Server>,
    /// The socket on this machine's loopback, until it is served.
    listener: Option<TcpListener>,
    requests: mpsc::UnboundedReceiver<Result<Incoming, String>>,
    /// The kernel's counts for the network of an isolated program.
    counters: Option<File>,
    _stop: DropGuard,
}

impl Gateway {
    /// Takes a port, and makes a token and a certificate authority. The `allowed` addresses get
    /// their traffic unseen.
    pub fn new(mut allowed: Vec<HostPort>, max_body: u64) -> io::Result<Self> {
        // Two entries for one address would need the same socket.
        let mut known = HashSet::new();
        allowed.retain(|(host, port)| {
            known.insert(((!is_localhost(host)).then(|| host.clone()), *port))
        });
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let mut token = [0; 16];
        getrandom::fill(&mut token).map_err(|error| io::Error::other(error.to_string()))?;
        let (sender, requests) = mpsc::unbounded_channel();
        let stop = CancellationToken::new();
        let server = Server {
            port: listener.local_addr()?.port(),
            token: hex(&token),
            authority: Authority::new().map_err(io::Error::other)?,
            allowed,
            has_passed_unseen: AtomicBool::new(false),
            max_body,
            room: Arc::new(Semaphore::new(REQUESTS_AT_ONCE)),
            requests: sender,
            stop: stop.clone(),
        };
        Ok(Self {
            server: Arc::new(server),
            listener: Some(listener),
            requests,
            counters: None,
            _stop: stop.drop_guard(),
        })
    }

    /// The URL below which a request has a [`Target::Gateway`].
    pub fn base_url(&self) -> String {
        self.server.base_url()
    }

    /// `text` without this gateway's address, which no other run would have.
    pub fn portable(&self, text: &str) -> String {
        self.server.portable(text)
    }

    /// The variables that make HTTP clients use it as their proxy. Its certificate goes into `folder`.
    fn proxy_variables(
        &self,
        folder: &Path,
        is_isolated: bool,
    ) -> io::Result<BTreeMap<String, String>> {
        let mut trusted = self.server.authority.certificate().into_bytes();
        // The file replaces the system's list, which a direct connection still needs.
        if (!is_isolated || !self.server.allowed.is_empty())
            && let Some(system) = openssl_probe::probe().cert_file
        {
            trusted.extend(std::fs::read(system)?);
        }
        let file = folder.join("certificates.pem");
        std::fs::write(&file, trusted)?;
        let file = file.to_string_lossy();
        let proxy = format!(
            "http://tm:{}@127.0.0.1:{}",
            self.server.token, self.server.port
        );
        let proxies = ["HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"];
        let all = proxies.map(|name| (name, &*proxy)).into_iter();
        let all = all.chain(TRUST_VARIABLES.map(|name| (name, &*file)));
        let all = all.chain([("NODE_USE_ENV_PROXY", "1")]);
        Ok(all.map(|(name, it)| (name.into(), it.into())).collect())
    }

    /// Starts to take connections on this machine's loopback, for a program that is not isolated.
    fn listen(&mut self) -> io::Result<()> {
        let listener = self.listener.take();
        listener.map_or(Ok(()), |it| self.server.clone().accept(it, None))
    }

    /// Whether the program has sent a request to an allowed address through the proxy.
    pub fn has_passed_unseen(&self) -> bool {
        self.server.has_passed_unseen.load(Ordering::Relaxed)
    }

    /// Whether an isolated program has tried to reach something without the gateway, and failed.
    pub fn has_blocked(&self) -> bool {
        let counters = self.counters.as_ref();
        counters.is_some_and(|it| isolation::has_blocked(it).unwrap_or(false))
    }

    /// The next request, or why one could not be taken. The latter has been answered.
    pub async fn next(&mut self) -> Option<Result<Incoming, String>> {
        self.requests.recv().await
    }
}

/// Connects to `port` on loopback, as soon as something listens there.
pub async fn wait_for_port(port: u16) -> TcpStream {
    loop {
        if let Ok(stream) = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await {
            return stream;
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}
