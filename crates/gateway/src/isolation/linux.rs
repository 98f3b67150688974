//! A network of the process's own, made with Linux's namespaces.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::os::unix::fs::FileTypeExt;
use std::path::Path;
use std::{fs, io};

use rustix::mount::{MountPropagationFlags, mount_bind, mount_change};
use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketType, recv, send, socket};
use rustix::process::{getegid, geteuid};
use rustix::thread::UnshareFlags;

use super::Plan;

/// The sockets through which the system looks up users, without which many programs cannot start.
const USER_DATABASES: [&str; 2] = ["/run/systemd/userdb", "/var/lib/sss"];

/// The index of the loopback interface, which is the first of every network.
const LOOPBACK: u32 = 1;

fn step<T>(what: &str, outcome: Result<T, impl Into<io::Error>>) -> io::Result<T> {
    outcome.map_err(|error| io::Error::other(format!("{what}: {}", error.into())))
}

pub(super) fn leave_network(plan: &Plan) -> io::Result<()> {
    // The list is that of the network which is about to be left.
    let sockets = step("listing Unix sockets", fs::read("/proc/net/unix"))?;
    step("making a network namespace", unshare())?;
    step("starting loopback", start_loopback())?;
    let addresses = plan.listeners.iter().map(|it| it.ip());
    for address in BTreeSet::from_iter(addresses.filter(|it| !it.is_loopback())) {
        step("adding an allowed address", add_address(address))?;
    }
    // No mount below may show outside this process.
    let apart = MountPropagationFlags::REC | MountPropagationFlags::DOWNSTREAM;
    step("making a mount namespace", mount_change("/", apart))?;
    if let Some(hosts) = &plan.hosts {
        step("replacing /etc/hosts", mount_bind(hosts, "/etc/hosts"))?;
    }
    hide_sockets(&String::from_utf8_lossy(&sockets), plan)
}

#[expect(
    deprecated,
    reason = "it is unsound only with `FILES`, and its successor is unsafe code"
)]
fn unshare() -> io::Result<()> {
    let own = UnshareFlags::NEWNET | UnshareFlags::NEWNS;
    // In a user namespace, root would lose its access to other users' files.
    if rustix::thread::unshare(own).is_ok() {
        return Ok(());
    }
    let (user, group) = (geteuid().as_raw(), getegid().as_raw());
    rustix::thread::unshare(own | UnshareFlags::NEWUSER)?;
    fs::write("/proc/self/setgroups", "deny")?;
    fs::write("/proc/self/uid_map", format!("{user} {user} 1"))?;
    fs::write("/proc/self/gid_map", format!("{group} {group} 1"))
}

/// Covers the Unix sockets in `listing`. They are files, so a new network leaves them within reach,
/// and a local database often listens on one.
fn hide_sockets(listing: &str, plan: &Plan) -> io::Result<()> {
    let paths = listing
        .lines()
        .filter_map(|line| Some(&line[line.find(" /")? + 1..]));
    let paths = BTreeSet::from_iter(paths).into_iter();
    let allowed = Vec::from_iter(plan.allowed_sockets.iter().flat_map(fs::canonicalize));
    let is_socket = |path: &Path| path.metadata().is_ok_and(|it| it.file_type().is_socket());
    for path in paths.flat_map(fs::canonicalize) {
        let is_needed = USER_DATABASES.iter().any(|it| path.starts_with(it));
        if is_needed || allowed.contains(&path) || !is_socket(&path) {
            continue;
        }
        // Its owner may have just removed it.
        if let Err(error) = mount_bind("/dev/null", &path)
            && is_socket(&path)
        {
            return step(&format!("hiding {}", path.display()), Err(error));
        }
    }
    Ok(())
}

fn start_loopback() -> io::Result<()> {
    const RTM_NEWLINK: u16 = 16;
    const IFF_UP: u32 = 1;
    // An `ifinfomsg`: no family or type, the interface, its flags, and which of them to change.
    let link = [0, LOOPBACK, IFF_UP, IFF_UP].map(u32::to_ne_bytes);
    ask_kernel(RTM_NEWLINK, link.as_flattened())
}

fn add_address(address: IpAddr) -> io::Result<()> {
    const RTM_NEWADDR: u16 = 20;
    const IFA_F_NODAD: u8 = 2;
    const IFA_LOCAL: u16 = 2;
    let (family, bytes) = match address {
        IpAddr::V4(address) => (AddressFamily::INET, address.octets().to_vec()),
        IpAddr::V6(address) => (AddressFamily::INET6, address.octets().to_vec()),
    };
    // An `ifaddrmsg` with its family, prefix length, flags, scope and interface, then one attribute.
    let mut message = vec![family.as_raw() as u8, bytes.len() as u8 * 8, IFA_F_NODAD, 0];
    message.extend(LOOPBACK.to_ne_bytes());
    message.extend((4 + bytes.len() as u16).to_ne_bytes());
    message.extend(IFA_LOCAL.to_ne_bytes());
    message.extend(bytes);
    ask_kernel(RTM_NEWADDR, &message)
}

/// Sends one request as rtnetlink(7) describes it, and reads whether it was carried out.
fn ask_kernel(kind: u16, body: &[u8]) -> io::Result<()> {
    const HEADER: usize = 16;
    const REQUEST_WITH_ACK: u16 = 5;
    let netlink = socket(AddressFamily::NETLINK, SocketType::RAW, None)?;
    let mut message = Vec::from(((HEADER + body.len()) as u32).to_ne_bytes());
    message.extend(
        [kind, REQUEST_WITH_ACK]
            .map(u16::to_ne_bytes)
            .as_flattened(),
    );
    message.resize(HEADER, 0);
    message.extend(body);
    send(&netlink, &message, SendFlags::empty())?;
    let mut reply = [0; HEADER + 4];
    recv(&netlink, &mut reply, RecvFlags::empty())?;
    let [.., a, b, c, d] = reply;
    match i32::from_ne_bytes([a, b, c, d]) {
        0 => Ok(()),
        negated => Err(io::Error::from_raw_os_error(-negated)),
    }
}
