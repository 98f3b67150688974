//! Runs a program where it can reach only its gateway and the allowed addresses.
//!
//! A child process, the same executable again, enters a network of its own that has only loopback.
//! There it opens the listening sockets, and passes them back to this process, which serves them.
//! Then it starts the program.

mod child;
#[cfg(target_os = "linux")]
mod linux;

use std::fs::File;
use std::io::{self, IoSliceMut, Read, Seek};
use std::mem::MaybeUninit;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener};
use std::path::{Path, PathBuf};

use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recvmsg};
use serde::{Deserialize, Serialize};
use tokio::io::Interest;
use tokio::net::UnixDatagram;

use crate::Gateway;
use crate::server::is_localhost;

pub use child::isolate_main;

/// The first argument of the child. Then come its plan and the program's command.
pub const ISOLATE_ARGUMENT: &str = "__isolate";

/// The most sockets that one message can carry on Linux.
const MOST_SOCKETS: usize = 253;

/// What the child says when it has set all up. Anything else is the reason why it could not.
const READY: &[u8] = b"ready";

/// The addresses that stand for allowed hosts with a name start here.
const FIRST_NAMED: Ipv4Addr = Ipv4Addr::new(127, 1, 0, 1);

/// What the child is to set up.
#[derive(Serialize, Deserialize)]
struct Plan {
    /// The socket to which it reports.
    control: PathBuf,
    /// The gateway's address, and then one for each allowed address.
    listeners: Vec<SocketAddr>,
    /// A file that takes the place of /etc/hosts.
    hosts: Option<PathBuf>,
    allowed_sockets: Vec<PathBuf>,
    /// The port of a program that is a web service, which needs a way in.
    service_port: Option<u16>,
}

/// Whether the `counters` of an isolated network show that a connection, or the look-up of a name, failed.
pub(crate) fn has_blocked(mut counters: &File) -> io::Result<bool> {
    const FAILURES: [&str; 3] = ["OutNoRoutes", "AttemptFails", "NoPorts"];
    let mut text = String::new();
    counters.rewind()?;
    counters.read_to_string(&mut text)?;
    // A line of names is followed by one of their values.
    let lines = Vec::from_iter(text.lines());
    let pairs = lines.chunks_exact(2);
    let mut all = pairs.flat_map(|pair| pair[0].split(' ').zip(pair[1].split(' ')));
    Ok(all.any(|(name, count)| FAILURES.contains(&name) && count != "0"))
}

/// The isolation of a program that is about to start.
pub(crate) struct Isolation {
    plan: Plan,
    control: UnixDatagram,
}

impl Isolation {
    /// `folder` is private, and lasts as long as the program does.
    pub fn new(
        gateway: &Gateway,
        folder: &Path,
        allowed_sockets: Vec<PathBuf>,
        service_port: Option<u16>,
    ) -> io::Result<Self> {
        let server = &gateway.server;
        let mut listeners = vec![SocketAddr::from((Ipv4Addr::LOCALHOST, server.port))];
        let mut names: Vec<&str> = Vec::new();
        let address_of = |index: usize| Ipv4Addr::from_bits(FIRST_NAMED.to_bits() + index as u32);
        for (host, port) in &server.allowed {
            let address = match host.trim_matches(['[', ']']).parse::<IpAddr>() {
                Ok(address) => address,
                Err(_) if is_localhost(host) => Ipv4Addr::LOCALHOST.into(),
                Err(_) => {
                    let known = names.iter().position(|name| name == host);
                    names.extend(known.is_none().then_some(host.as_str()));
                    address_of(known.unwrap_or(names.len() - 1)).into()
                }
            };
            listeners.push((address, *port).into());
        }
        let hosts = (!server.allowed.is_empty()).then(|| folder.join("hosts"));
        if let Some(file) = &hosts {
            let line = |(index, name)| format!("{} {name}\n", address_of(index));
            let lines: String = names.iter().enumerate().map(line).collect();
            // An allowed host must have no other address, on which nothing would listen.
            let is_ours = |word: &str| word == "localhost" || names.contains(&word);
            let usual = std::fs::read_to_string("/etc/hosts")?;
            let others = usual
                .lines()
                .filter(|line| !line.split_whitespace().any(is_ours));
            let others = Vec::from_iter(others).join("\n");
            std::fs::write(file, format!("127.0.0.1 localhost\n{lines}{others}\n"))?;
        }
        let control = folder.join("control");
        Ok(Self {
            control: UnixDatagram::bind(&control)?,
            plan: Plan {
                control,
                listeners,
                hosts,
                allowed_sockets,
                service_port,
            },
        })
    }

    /// The arguments that make this executable isolate the command that follows them.
    pub fn arguments(&self) -> io::Result<[String; 2]> {
        let plan = serde_json::to_string(&self.plan)?;
        Ok([ISOLATE_ARGUMENT.to_owned(), plan])
    }

    /// Waits until the child has isolated itself, and has `gateway` serve it. Gives the port on
    /// which this process reaches a web service. An error means that the program has not started.
    pub async fn enter(&self, gateway: &mut Gateway) -> io::Result<Option<u16>> {
        let receive = || {
            let mut text = [0; 1024];
            let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MOST_SOCKETS))];
            let mut attached = RecvAncillaryBuffer::new(&mut space);
            // Another program that starts meanwhile must not inherit the sockets.
            #[cfg(target_os = "linux")]
            let flags = RecvFlags::CMSG_CLOEXEC;
            #[cfg(not(target_os = "linux"))]
            let flags = RecvFlags::empty();
            let parts = &mut [IoSliceMut::new(&mut text)];
            let length = recvmsg(&self.control, parts, &mut attached, flags)?.bytes;
            if text[..length] != *READY {
                return Err(io::Error::other(String::from_utf8_lossy(&text[..length])));
            }
            let mut sockets = Vec::new();
            for message in attached.drain() {
                if let RecvAncillaryMessage::ScmRights(passed) = message {
                    sockets.extend(passed);
                }
            }
            Ok(sockets)
        };
        let sockets = self.control.async_io(Interest::READABLE, receive).await?;
        let mut sockets = sockets.into_iter();
        gateway.counters = sockets.next().map(File::from);
        let mut sockets = sockets.map(TcpListener::from);
        let server = &gateway.server;
        let allowed = server.allowed.iter().cloned().map(Some);
        for relayed in [None].into_iter().chain(allowed) {
            let listener = sockets
                .next()
                .ok_or_else(|| io::Error::other("too many open files"))?;
            server.clone().accept(listener, relayed)?;
        }
        let way_in = sockets.next().map(|it| it.local_addr()).transpose()?;
        Ok(way_in.map(|address| address.port()))
    }
}
