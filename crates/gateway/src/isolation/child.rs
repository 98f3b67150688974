//! The process that isolates itself, and then starts the program.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, IoSlice, Write};
use std::mem::MaybeUninit;
use std::net::{Ipv4Addr, TcpListener};
use std::os::fd::AsFd;
use std::os::unix::net::UnixDatagram;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::Command;
use std::time::Duration;

use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};
use tokio::net::TcpStream;

#[cfg(target_os = "linux")]
use super::linux::leave_network;
use super::{MOST_SOCKETS, Plan, READY};

#[cfg(not(target_os = "linux"))]
fn leave_network(_: &Plan) -> io::Result<()> {
    Err(io::Error::other("only Linux has network namespaces"))
}

/// Runs as that process, which must have no other thread. Returns an exit code as a shell would.
pub fn isolate_main(arguments: &[OsString]) -> i32 {
    run(arguments).unwrap_or_else(|error| {
        let _ = writeln!(io::stderr(), "tm could not start the program: {error}");
        127
    })
}

fn run(arguments: &[OsString]) -> io::Result<i32> {
    let [plan, program, arguments @ ..] = arguments else {
        return Err(io::Error::other("no command was given"));
    };
    let plan: Plan = serde_json::from_slice(plan.as_encoded_bytes())?;
    let control = UnixDatagram::unbound()?;
    control.connect(&plan.control)?;
    let way_in = isolate(&plan, &control).inspect_err(|error| {
        let _ = control.send(error.to_string().as_bytes());
    })?;
    let mut command = Command::new(program);
    command.args(arguments);
    let Some((listener, port)) = way_in.zip(plan.service_port) else {
        return Err(command.exec());
    };
    let mut child = command.spawn()?;
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    std::thread::spawn(move || runtime.block_on(let_in(listener, port)));
    let status = child.wait()?;
    Ok(status
        .code()
        .or(status.signal().map(|it| 128 + it))
        .unwrap_or(1))
}

/// Enters the new network, and sends its sockets to the parent. Gives the way in to a web service.
fn isolate(plan: &Plan, control: &UnixDatagram) -> io::Result<Option<TcpListener>> {
    // A socket stays in the network in which it was made.
    let way_in = plan
        .service_port
        .map(|_| TcpListener::bind((Ipv4Addr::LOCALHOST, 0)));
    let way_in = way_in.transpose()?;
    leave_network(plan)?;
    let listeners = plan.listeners.iter().map(|address| {
        TcpListener::bind(address).map_err(|error| io::Error::other(format!("{address}: {error}")))
    });
    let listeners = listeners.collect::<io::Result<Vec<_>>>()?;
    let counters = File::open("/proc/self/net/snmp")?;
    let sockets = listeners.iter().chain(&way_in).map(AsFd::as_fd);
    let sockets = Vec::from_iter([counters.as_fd()].into_iter().chain(sockets));
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MOST_SOCKETS))];
    let mut attached = SendAncillaryBuffer::new(&mut space);
    if !attached.push(SendAncillaryMessage::ScmRights(&sockets)) {
        return Err(io::Error::other("`allow` has too many addresses"));
    }
    sendmsg(
        control,
        &[IoSlice::new(READY)],
        &mut attached,
        SendFlags::empty(),
    )?;
    Ok(way_in)
}

/// Whether something listens on `port` of 127.0.0.1. Trying to connect would count as a blocked connection.
fn is_listening(port: u16) -> bool {
    const LISTEN: &str = "0A";
    let suffix = format!(":{port:04X}");
    let loopback = format!("{:08X}", u32::from_ne_bytes(Ipv4Addr::LOCALHOST.octets()));
    let is_reachable =
        |address: &str| address.ends_with(&loopback) || address.bytes().all(|it| it == b'0');
    let tables = ["/proc/net/tcp", "/proc/net/tcp6"].map(std::fs::read_to_string);
    tables.iter().flatten().flat_map(|table| table.lines()).any(|row| {
        let columns = Vec::from_iter(row.split_whitespace());
        matches!(columns[..], [_, local, _, LISTEN, ..] if local.strip_suffix(&suffix).is_some_and(is_reachable))
    })
}

/// Passes each connection of `listener` on to the web service, once that is up.
async fn let_in(listener: TcpListener, port: u16) -> io::Result<()> {
    listener.set_nonblocking(true)?;
    let listener = tokio::net::TcpListener::from_std(listener)?;
    loop {
        let (mut outside, _) = listener.accept().await?;
        tokio::spawn(async move {
            while !is_listening(port) {
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
            let mut inside = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await?;
            [&inside, &outside]
                .into_iter()
                .try_for_each(|it| it.set_nodelay(true))?;
            tokio::io::copy_bidirectional(&mut outside, &mut inside).await
        });
    }
}
