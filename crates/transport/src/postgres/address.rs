//! Reads a database URL. No message shows a value from it, since that may be part of a password.

use std::path::PathBuf;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use tokio_postgres::Config;
use tokio_postgres::config::{Host, SslMode};

use super::reason_of;
use crate::tls::Trust;

const POOL_SIZE: usize = 10;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(4);

/// Where a PostgreSQL server is, and how to reach it.
pub struct Address {
    pub config: Config,
    pub trust: Trust,
    pub pool_size: usize,
    /// The time limit for all hosts together.
    pub connect_timeout: Duration,
    /// Hosts and ports, for messages.
    pub name: String,
}

pub fn parse(url: &str) -> Result<Address, String> {
    let url = url.trim();
    let rest = url
        .strip_prefix("postgres://")
        .or_else(|| url.strip_prefix("postgresql://"))
        .ok_or("it must look like postgres://USER:PASSWORD@HOST:5432/DATABASE")?;
    if let Some((login, _)) = rest.rsplit_once('@')
        && login.contains(['@', '/', '?'])
    {
        return Err(
            "in a password or a parameter, write @ as %40, / as %2F and ? as %3F".to_owned(),
        );
    }
    let (base, query) = url.split_once('?').unwrap_or((url, ""));
    let mut mode = None;
    let mut root = None;
    let mut pool_size = POOL_SIZE;
    let mut others = Vec::new();
    for pair in query.split('&').filter(|pair| !pair.is_empty()) {
        let (key, value) = pair.split_once('=').ok_or("a parameter has no value")?;
        let value = percent_decode_str(value).decode_utf8_lossy();
        match key {
            "sslmode" => mode = Some(value),
            "sslrootcert" => root = Some(value).filter(|path| !path.is_empty()),
            "pool_size" => {
                let size = value.parse().ok().filter(|size| *size > 0);
                pool_size = size.ok_or("pool_size must be a whole number above 0")?;
            }
            _ => others.push(pair),
        }
    }
    let url = format!("{base}?{}", others.join("&"));
    let mut config: Config = url.parse().map_err(|error| reason_of(&error))?;
    let (mode, trust) = security(mode.as_deref(), root.as_deref())?;
    let hosts = config.get_hosts();
    if hosts.is_empty() {
        return Err("it names no host; for a Unix socket add ?host=FOLDER".to_owned());
    }
    let name = name_of(&config);
    let count = u32::try_from(hosts.len()).unwrap_or(u32::MAX);
    // As in libpq, a Unix socket has no TLS whatever the mode.
    let has_tcp = hosts.iter().any(|host| matches!(host, Host::Tcp(_)));
    config.ssl_mode(if has_tcp { mode } else { SslMode::Disable });
    let each = *config.get_connect_timeout().unwrap_or(&CONNECT_TIMEOUT);
    config.connect_timeout(each);
    if config.get_application_name().is_none() {
        config.application_name("toolmill");
    }
    // The system's defaults take hours to notice a peer that has vanished.
    if !query.contains("keepalives") {
        let pause = Duration::from_secs(5);
        config
            .keepalives_idle(pause)
            .keepalives_interval(pause)
            .keepalives_retries(2);
    }
    if config.get_tcp_user_timeout().is_none() {
        config.tcp_user_timeout(Duration::from_secs(45));
    }
    let connect_timeout = each.saturating_mul(count);
    Ok(Address {
        config,
        trust,
        pool_size,
        connect_timeout,
        name,
    })
}

fn security(mode: Option<&str>, root: Option<&str>) -> Result<(SslMode, Trust), &'static str> {
    let file = |path, checks_name| Trust::File {
        path: PathBuf::from(path),
        checks_name,
    };
    Ok(match (mode, root) {
        (Some("disable"), _) => (SslMode::Disable, Trust::Anyone),
        (None | Some("verify-full"), Some("system")) | (Some("verify-full"), None) => {
            (SslMode::Require, Trust::System)
        }
        (Some("prefer" | "require" | "verify-ca"), Some("system")) => {
            return Err("sslrootcert=system needs sslmode=verify-full");
        }
        (None | Some("prefer"), Some(_)) => {
            return Err(
                "sslrootcert=FILE needs sslmode=verify-full or verify-ca, or no certificate would be checked",
            );
        }
        (None | Some("prefer"), None) => (SslMode::Prefer, Trust::Anyone),
        (Some("require"), None) => (SslMode::Require, Trust::Anyone),
        (Some("require" | "verify-ca"), Some(path)) => (SslMode::Require, file(path, false)),
        (Some("verify-full"), Some(path)) => (SslMode::Require, file(path, true)),
        (Some("verify-ca"), None) => return Err("sslmode=verify-ca needs sslrootcert=FILE"),
        _ => return Err("sslmode must be disable, prefer, require, verify-ca or verify-full"),
    })
}

fn name_of(config: &Config) -> String {
    let ports = config.get_ports();
    let name = |(index, host): (usize, &Host)| {
        let port = ports.get(index).or(ports.first()).unwrap_or(&5432);
        match host {
            Host::Tcp(name) if name.contains(':') => format!("[{name}]:{port}"),
            Host::Tcp(name) => format!("{name}:{port}"),
            Host::Unix(folder) => format!("{}/.s.PGSQL.{port}", folder.display()),
        }
    };
    Vec::from_iter(config.get_hosts().iter().enumerate().map(name)).join(", ")
}
