//! `tm serve`.

use std::io::IsTerminal;
use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use clap::Args;
use serde_json::json;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use toolmill_server::{Hosts, HttpOptions, serve_http};
use toolmill_workbench::{
    Caller, Error, Gatherer, LINK_MINUTES, Operation, Publication, Reply, Result, Role, Workbench,
};

use super::revisions::{has_changes, summary};
use crate::cli::Desk;
use crate::cli::output::{Shown, print, tell, tell_error, warn};
use crate::cli::signals::interruption;

#[derive(Args)]
pub struct Serve {
    /// The address and the port; port 0 takes a free one
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:7420")]
    listen: String,
    /// Keep the store in PostgreSQL. TM_DATABASE_URL does that too, and is not shown by `ps`
    #[arg(long, value_name = "URL")]
    pub database_url: Option<String>,
    /// A name that clients reach the server by, besides localhost and addresses
    #[arg(
        long,
        value_name = "NAME",
        env = "TM_ALLOW_HOSTS",
        value_delimiter = ','
    )]
    allow_host: Vec<String>,
    /// How long runs get to end after SIGTERM, before they are cancelled
    #[arg(long, value_name = "SECONDS", default_value_t = 25)]
    drain: u32,
}

const AT_START: &str = "tm serve started";

pub async fn run(desk: &Desk, options: &Serve) -> Result<Shown> {
    let hosts = Hosts::new(&options.allow_host).map_err(Error::Refused)?;
    // First, so that a second server that cannot start does not publish over the first.
    let (listener, address) = bind(&options.listen).await.map_err(|error| {
        Error::Refused(format!(
            "tm cannot listen on {}: {error}. Choose another --listen, such as 127.0.0.1:7421.",
            options.listen
        ))
    })?;
    let bench = desk.bench.clone().on_revisions();
    publish_own_files(desk)?;
    let link = sign_in_link(&bench, address)?;
    advise(&bench, address, link.is_some())?;
    let (drain, abort) = (interruption(), CancellationToken::new());
    let patience = Duration::from_secs(options.drain.into());
    tokio::spawn(end_drain(drain.clone(), patience, abort.clone()));
    let url = format!("http://{address}");
    bench.log_notice(&format!("A server started at {url}."));
    tell(&format!("Listening on {url}"));
    if let Some(link) = link {
        tell(&format!(
            "Open the console with this link, which works once and for {LINK_MINUTES} minutes:"
        ));
        tell(&format!("  {link}"));
    }
    if desk.json {
        print(&format!("{}\n", Reply::success(json!({"url": url})).body));
    }
    serve_http(
        bench.clone(),
        listener,
        HttpOptions {
            hosts,
            drain,
            abort,
        },
    )
    .await;
    bench.log_notice(&format!("The server at {url} stopped."));
    Ok(Shown::already())
}

async fn bind(address: &str) -> std::io::Result<(TcpListener, SocketAddr)> {
    let listener = TcpListener::bind(address).await?;
    let address = listener.local_addr()?;
    Ok((listener, address))
}

/// The folder may be older than what the team has published or rolled back to since.
fn publish_own_files(desk: &Desk) -> Result<()> {
    desk.bench.check_store()?;
    let Ok(root) = desk.root() else {
        return Ok(());
    };
    if Desk::caller().allow(Operation::PublishRevision).is_err() {
        warn(
            "An agent started this server, and agents cannot sync, so the files were not published.",
        );
        return Ok(());
    }
    let session = super::store_session(desk)?;
    let current = session.revisions(1)?["revisions"].take();
    let (has_revision, current) = (!current[0].is_null(), &current[0]);
    if desk.bench.is_store_shared() && has_revision {
        return Ok(());
    }
    let how = Publication {
        reason: Some(AT_START),
        dry_run: false,
        is_at_start: true,
    };
    let published = Gatherer::new(root).read().and_then(|files| {
        (!files.is_empty())
            .then(|| session.publish(&files, how))
            .transpose()
    });
    match published {
        Ok(None) => {}
        Ok(Some(outcome)) if outcome["published"] == false && has_changes(&outcome) => {
            tell(&format!(
                "Serving revision {}, which was released after this folder's files. `tm sync` publishes them again.",
                outcome["release"]["number"]
            ))
        }
        Ok(Some(outcome)) => {
            tell(&summary(&outcome));
            if outcome["published"] == true && has_revision && current["reason"] != AT_START {
                warn(&format!(
                    "This folder's files replaced revision {}, which {} had published. `tm revisions rollback` brings it back.",
                    current["number"],
                    crate::cli::style::cell(&current["author"])
                ));
            }
        }
        Err(error @ Error::Load(_)) if has_revision => {
            tell_error(&error);
            warn("The files were not published, so the last good revision is served.");
        }
        Err(error) => return Err(error),
    }
    Ok(())
}

/// Only for a person at a terminal: in a log, it would let any reader in as an admin.
fn sign_in_link(bench: &Workbench, mut address: SocketAddr) -> Result<Option<String>> {
    let caller = Desk::caller();
    if !std::io::stderr().is_terminal() || caller.allow(Operation::CreateToken).is_err() {
        return Ok(None);
    }
    if address.ip().is_unspecified() {
        address.set_ip(Ipv4Addr::LOCALHOST.into());
    }
    let code = bench.session(caller)?.sign_in_code()?;
    Ok(Some(format!("http://{address}/sign-in#{code}")))
}

/// Also fails if the revision cannot be opened.
fn advise(bench: &Workbench, address: SocketAddr, has_link: bool) -> Result<()> {
    let session = bench.session(Caller::person(Role::Admin))?;
    if session.revision_id().is_none() {
        warn("Nothing is published yet. Run `tm sync` in a workspace.");
    }
    if !has_link && session.tokens(false)?["count"] == 0 {
        warn(
            "There is no token, so every request is refused. Run `tm token create NAME --role admin`.",
        );
    }
    if !address.ip().is_loopback() {
        warn(
            "Other machines can connect, and tm speaks plain HTTP. Put a proxy with TLS before it.",
        );
    }
    Ok(())
}

async fn end_drain(drain: CancellationToken, patience: Duration, abort: CancellationToken) {
    drain.cancelled().await;
    let again = interruption();
    tell(&format!(
        "Stopping. Runs under way get {patience:?} to end; a second signal cancels them."
    ));
    again
        .run_until_cancelled(tokio::time::sleep(patience))
        .await;
    abort.cancel();
}
