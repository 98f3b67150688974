//! `tm login` and `tm logout`: the browser, and the loopback address that it comes back to.

use std::process::{Command, Stdio};
use std::time::Duration;

use axum::Router;
use axum::http::{StatusCode, Uri};
use clap::Args;
use serde_json::json;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::TcpListener;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;
use toolmill_api::{Error, Reply, Result};
use toolmill_runtime::find_login;
use url::Url;

use super::CommandContext;
use super::output::{Output, hint, tell, warn};
use super::style::safe;

const LONGEST_WAIT: Duration = Duration::from_secs(600);

#[derive(Args)]
pub struct Login {
    /// An MCP server or a service of tm.yaml
    name: String,
    /// Ask for this scope too, besides the login's other scopes; repeatable
    #[arg(long, value_name = "SCOPE", value_delimiter = ',')]
    scope: Vec<String>,
    /// Do not open a browser. Open the link yourself, then paste the address that it redirects to
    #[arg(long)]
    no_browser: bool,
}

/// An address that may answer the login, and where to say whether it did.
type Callback = (Url, oneshot::Sender<bool>);

pub async fn log_in(cmd: &CommandContext, options: Login) -> Result<Output> {
    let name = &options.name;
    let login = find_login(&cmd.request()?, name)?;
    let (listener, address) = listen(login.redirect_uri.as_deref()).await?;
    let redirect_uri = login.redirect_uri.as_deref().unwrap_or(address.as_str());
    let flow = login
        .begin(redirect_uri, &options.scope)
        .await
        .map_err(Error::Failed)?;
    let (sender, mut callbacks) = mpsc::channel(8);
    tell(&format!(
        "To log in to {}, open:\n\n{}\n",
        safe(name),
        flow.url
    ));
    if options.no_browser {
        hint(
            "If the browser is on another machine, its last page does not load. Paste that page's address here.",
        );
        tokio::spawn(read_pasted(sender.clone()));
    } else if open_browser(&flow.url).is_err() {
        hint("No browser could be started. To use one on another machine, add --no-browser.");
    }
    let stop = CancellationToken::new();
    let serving = axum::serve(listener, routes(address, sender));
    let serving = tokio::spawn(
        serving
            .with_graceful_shutdown(stop.clone().cancelled_owned())
            .into_future(),
    );
    let consent = async {
        loop {
            let (callback, verdict) = callbacks.recv().await?;
            let is_expected = flow.expects(&callback);
            let _ = verdict.send(is_expected);
            if is_expected {
                return Some(callback);
            }
        }
    };
    let callback = tokio::time::timeout(LONGEST_WAIT, consent)
        .await
        .ok()
        .flatten();
    // The browser still has to get its page.
    stop.cancel();
    let _ = tokio::time::timeout(Duration::from_millis(500), serving).await;
    let late =
        || Error::Failed("Nobody logged in within ten minutes. Run the command again.".to_owned());
    let scopes = login
        .finish(&flow, &callback.ok_or_else(late)?)
        .await
        .map_err(Error::Failed)?;
    let text = match scopes.as_slice() {
        [] => format!("Logged in to {name}.\n"),
        _ => format!(
            "Logged in to {name}, with the scopes {}.\n",
            scopes.join(" ")
        ),
    };
    Ok(Output::text(
        Reply::success(json!({"name": name, "scopes": scopes})),
        safe(&text),
    ))
}

pub async fn log_out(cmd: &CommandContext, name: &str) -> Result<Output> {
    let login = find_login(&cmd.request()?, name)?;
    let was_logged_in = login.forget(warn).await.map_err(Error::Failed)?;
    let text = if was_logged_in {
        format!("Logged out of {name}.\n")
    } else {
        format!("There was no login to {name}.\n")
    };
    let reply = Reply::success(json!({"name": name, "wasLoggedIn": was_logged_in}));
    Ok(Output::text(reply, safe(&text)))
}

/// Listens at the `registered` address, or else on a free port. Gives the address too.
async fn listen(registered: Option<&str>) -> Result<(TcpListener, Url)> {
    let written = registered.unwrap_or("http://127.0.0.1:0/callback");
    let bind = async {
        let mut url = Url::parse(written).map_err(std::io::Error::other)?;
        let listener = TcpListener::bind(&*url.socket_addrs(|| None)?).await?;
        let _ = url.set_port(Some(listener.local_addr()?.port()));
        std::io::Result::Ok((listener, url))
    };
    bind.await.map_err(|error| {
        Error::Failed(format!(
            "tm cannot listen at {written}: {error}. End what uses that port, or set another `redirect_uri`."
        ))
    })
}

fn routes(address: Url, callbacks: mpsc::Sender<Callback>) -> Router {
    Router::new().fallback(async move |asked: Uri| {
        let mut callback = address.clone();
        callback.set_query(asked.query());
        if asked.path() == address.path() && offer(callback, &callbacks).await {
            (
                StatusCode::OK,
                "You can close this page. The terminal says how the login went.",
            )
        } else {
            (
                StatusCode::BAD_REQUEST,
                "This is not the login that tm is waiting for.",
            )
        }
    })
}

/// Whether `callback` was the one that the login waited for.
async fn offer(callback: Url, callbacks: &mpsc::Sender<Callback>) -> bool {
    let (verdict, judged) = oneshot::channel();
    callbacks.send((callback, verdict)).await.is_ok() && judged.await.unwrap_or(false)
}

async fn read_pasted(callbacks: mpsc::Sender<Callback>) {
    let mut lines = BufReader::new(tokio::io::stdin()).lines();
    while let Ok(Some(line)) = lines.next_line().await {
        if let Ok(callback) = Url::parse(line.trim())
            && offer(callback, &callbacks).await
        {
            return;
        }
        warn("That is not this login's address. Paste all of it, from http:// on.");
    }
}

/// Starts the command in BROWSER, where `%s` may stand for the URL, or else the desktop's own.
fn open_browser(url: &Url) -> std::io::Result<()> {
    let usual = if cfg!(target_os = "macos") {
        "open"
    } else {
        "xdg-open"
    };
    let chosen = std::env::var("BROWSER").unwrap_or_default();
    let words = shlex::split(&chosen).unwrap_or_default();
    let (program, args) = words
        .split_first()
        .map_or((usual, &[][..]), |(first, rest)| (first.as_str(), rest));
    let mut command = Command::new(program);
    command.args(args.iter().map(|arg| arg.replace("%s", url.as_str())));
    if !chosen.contains("%s") {
        command.arg(url.as_str());
    }
    command
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::null());
    command.spawn().map(drop)
}
