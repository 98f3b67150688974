//! `tm serve`.

use std::io::IsTerminal;
use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use clap::Args;
use serde_json::json;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use toolmill_api::admin::{CreateToken, ListRevisions, ListTokens, PublishRevision};
use toolmill_api::{Caller, Error, Reply, Result, Role};
use toolmill_runtime::Gatherer;
use toolmill_runtime::Runtime;
use toolmill_server::{Hosts, HttpOptions, serve_http};
use toolmill_workbench::perform;
use toolmill_workbench::revisions::publish_at_start;
use toolmill_workbench::sign_in::{LINK_MINUTES, sign_in_code};

use super::revisions::{counts, summary};
use crate::cli::output::{Output, print, tell, tell_error, warn};
use crate::cli::{CommandContext, caller, interruption};

#[derive(Args)]
pub struct Serve {
    /// The address and the port to listen on; port 0 picks a free port
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:7420")]
    listen: String,
    /// Keep the store in this PostgreSQL database. Prefer TM_DATABASE_URL, which `ps` does not show
    #[arg(long, value_name = "URL")]
    pub database_url: Option<String>,
    /// A host name that clients may use for the server, besides localhost and IP addresses
    #[arg(
        long,
        value_name = "NAME",
        env = "TM_ALLOW_HOSTS",
        value_delimiter = ','
    )]
    allow_host: Vec<String>,
    /// How long runs may continue after SIGTERM, before they are cancelled
    #[arg(long, value_name = "SECONDS", default_value_t = 25)]
    drain: u32,
}

const AT_START: &str = "tm serve started";

pub async fn run(cmd: &CommandContext, options: &Serve) -> Result<Output> {
    let hosts = Hosts::new(&options.allow_host).map_err(Error::Refused)?;
    let refusal = |error| {
        Error::Refused(format!(
            "tm cannot listen on {}: {error}. Choose another --listen, such as 127.0.0.1:7421.",
            options.listen
        ))
    };
    // This comes first, so that a second server that cannot start does not publish over the first.
    let listener = TcpListener::bind(&options.listen).await.map_err(refusal)?;
    let address = listener.local_addr().map_err(refusal)?;
    let runtime = cmd.runtime.clone().on_revisions();
    publish_own_files(cmd).await?;
    let link = sign_in_link(&runtime, address)?;
    advise(&runtime, address, link.is_some()).await?;
    let drain = interruption();
    let abort = CancellationToken::new();
    let limit = Duration::from_secs(options.drain.into());
    tokio::spawn(end_drain(drain.clone(), limit, abort.clone()));
    let url = format!("http://{address}");
    let storage = &runtime.storage;
    storage.log_notice(&format!("A server started at {url}."));
    tell(&format!("Listening on {url}"));
    if let Some(link) = link {
        tell(&format!(
            "Open the console with this link, which works once and for {LINK_MINUTES} minutes:\n  {link}"
        ));
    }
    if cmd.json {
        print(&format!("{}\n", Reply::success(json!({"url": url})).body));
    }
    let options = HttpOptions {
        hosts,
        drain,
        abort,
    };
    serve_http(runtime.clone(), listener, options).await;
    storage.log_notice(&format!("The server at {url} stopped."));
    Ok(Output::streamed())
}

/// Publishes the folder, unless it is older than what the team has published or rolled back to.
async fn publish_own_files(cmd: &CommandContext) -> Result<()> {
    cmd.runtime.storage.check()?;
    let Ok(root) = cmd.root() else {
        return Ok(());
    };
    if caller().allow::<PublishRevision>().is_err() {
        warn(
            "An agent started this server, and agents cannot sync, so the files were not published.",
        );
        return Ok(());
    }
    let cx = cmd.request()?;
    let mut listed = perform(&cx, ListRevisions { limit: Some(1) }).await?;
    let previous = listed.revisions.pop().map(|entry| entry.release);
    if cmd.runtime.storage.is_shared() && previous.is_some() {
        return Ok(());
    }
    let published = match Gatherer::new(root).read() {
        Ok(files) if files.is_empty() => return Ok(()),
        files => files.and_then(|files| publish_at_start(&cx, &files, Some(AT_START))),
    };
    match published {
        Ok(done) if !done.published && !counts(&done.changes).is_empty() => tell(&format!(
            "Serving revision {}, which was released after this folder's files. `tm sync` publishes them again.",
            done.release.map_or(0, |release| release.number)
        )),
        Ok(done) => {
            tell(&summary(&done));
            if let Some(replaced) = previous
                && done.published
                && replaced.reason.as_deref() != Some(AT_START)
            {
                warn(&format!(
                    "This folder's files replaced revision {}, which {} had published. `tm revisions rollback` brings it back.",
                    replaced.number, replaced.author
                ));
            }
        }
        Err(error @ Error::Load(_)) if previous.is_some() => {
            tell_error(&error);
            warn("The files were not published, so the last good revision is served.");
        }
        Err(error) => return Err(error),
    }
    Ok(())
}

/// A link to the console, for a person at a terminal. In a log it would let any reader in.
fn sign_in_link(runtime: &Runtime, mut address: SocketAddr) -> Result<Option<String>> {
    if !std::io::stderr().is_terminal() || caller().allow::<CreateToken>().is_err() {
        return Ok(None);
    }
    if address.ip().is_unspecified() {
        address.set_ip(Ipv4Addr::LOCALHOST.into());
    }
    let code = sign_in_code(&runtime.request(caller())?)?;
    Ok(Some(format!("http://{address}/sign-in#{code}")))
}

/// Warns of what makes the server useless or unsafe. It fails if the revision cannot be opened.
async fn advise(runtime: &Runtime, address: SocketAddr, has_link: bool) -> Result<()> {
    let cx = runtime.request(Caller::person(Role::Admin))?;
    if cx.revision_id().is_none() {
        warn("Nothing is published yet. Run `tm sync` in a workspace.");
    }
    if !has_link && perform(&cx, ListTokens { all: false }).await?.count == 0 {
        warn(
            "There is no token, so every request but a signed webhook is refused. Run `tm token create NAME --role admin`.",
        );
    }
    if !address.ip().is_loopback() {
        warn(
            "Other machines can connect, and tm speaks plain HTTP. Put a proxy with TLS before it.",
        );
    }
    Ok(())
}

/// Cancels the runs under way at a second signal, or `limit` after the first.
async fn end_drain(drain: CancellationToken, limit: Duration, abort: CancellationToken) {
    drain.cancelled().await;
    let again = interruption();
    tracing::info!("Stopping. Runs under way get {limit:?} to end; a second signal cancels them.");
    again.run_until_cancelled(tokio::time::sleep(limit)).await;
    abort.cancel();
}
