//! The invoice API and the model, which answer at once and count what they were asked.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use http_body_util::{BodyExt, Either, Full};
use hyper::body::{Buf, Bytes, Incoming};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;

use crate::data::{INVOICE_SIZE, itemised_invoice, records};
use crate::gateway::model::{self, Events, Reply};
use crate::{Result, conversations, require};

/// A figure that only the API knows, so an answer with it has come the whole way.
pub fn amount(invoice: usize) -> usize {
    7_000_000 + invoice * 13
}

#[derive(Default)]
struct Counts {
    invoices: AtomicUsize,
    completions: AtomicUsize,
}

pub struct Mock {
    pub address: SocketAddr,
    counts: Arc<Counts>,
}

pub fn runtime() -> Result<tokio::runtime::Runtime> {
    Ok((tokio::runtime::Builder::new_current_thread().enable_all()).build()?)
}

impl Mock {
    pub fn start() -> Result<Self> {
        let runtime = runtime()?;
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0"))?;
        let (address, counts) = (listener.local_addr()?, Arc::<Counts>::default());
        let mock = Self {
            address,
            counts: counts.clone(),
        };
        let serve = async move {
            while let Ok((socket, _)) = listener.accept().await {
                let _ = socket.set_nodelay(true);
                let counts = counts.clone();
                let service = service_fn(move |request| answer(request, counts.clone()));
                tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(socket), service));
            }
        };
        std::thread::spawn(move || runtime.block_on(serve));
        Ok(mock)
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// The numbers of API and model requests, which then start anew.
    pub fn take_counts(&self) -> [usize; 2] {
        let counts = [&self.counts.invoices, &self.counts.completions];
        counts.map(|count| count.swap(0, Ordering::Relaxed))
    }

    /// Fails unless exactly these requests came since the last call. A cache would show here.
    pub fn require_requests(&self, who: &str, invoices: usize, completions: usize) -> Result {
        let seen = self.take_counts();
        require(seen == [invoices, completions], || {
            format!("{who} made {seen:?} API and model requests, not [{invoices}, {completions}]")
        })
    }
}

type Answer = Response<Either<Full<Bytes>, Events>>;

async fn answer(request: Request<Incoming>, counts: Arc<Counts>) -> Result<Answer> {
    let body = if request.uri().path() == "/v1/chat/completions" {
        counts.completions.fetch_add(1, Ordering::Relaxed);
        let body = request.into_body().collect().await?.to_bytes();
        completion(str::from_utf8(&body)?)
    } else if request.uri().path() == "/long/v1/chat/completions" {
        counts.completions.fetch_add(1, Ordering::Relaxed);
        latest_completion(request.into_body().collect().await?.aggregate())
    } else if request.uri().path().strip_prefix(model::BASE_PATH) == Some("/chat/completions") {
        counts.completions.fetch_add(1, Ordering::Relaxed);
        let body = request.into_body().collect().await?.to_bytes();
        match model::reply(str::from_utf8(&body)?) {
            Some(Reply::Streamed(events)) => return event_stream(events),
            Some(Reply::Whole(body)) => Some(body),
            None => None,
        }
    } else if request.uri().path() == conversations::MODEL_PATH {
        counts.completions.fetch_add(1, Ordering::Relaxed);
        let body = request.into_body().collect().await?.to_bytes();
        match conversations::reply(str::from_utf8(&body)?) {
            Some(events) => return event_stream(events),
            None => None,
        }
    } else if request.uri().path().starts_with(model::BASE_PATH) {
        // LiteLLM asks for the list of models by itself, which must not count.
        None
    } else {
        counts.invoices.fetch_add(1, Ordering::Relaxed);
        resource(request.uri().path())
    };
    let response = Response::builder()
        .status(if body.is_some() { 200 } else { 404 })
        .header("content-type", "application/json");
    let body = body.unwrap_or_else(|| "{}".to_owned());
    Ok(response.body(Either::Left(body.into()))?)
}

fn event_stream(events: Events) -> Result<Answer> {
    let response = Response::builder().header("content-type", "text/event-stream");
    Ok(response.body(Either::Right(events))?)
}

fn resource(path: &str) -> Option<String> {
    if let Some(range) = path.strip_prefix("/records/") {
        return Some(records(first_number(range)?, number_after(range, "/")?));
    }
    let itemised = || number_after(path, "/itemised/INV-").map(itemised_invoice);
    number_after(path, "/invoices/INV-")
        .map(invoice)
        .or_else(itemised)
}

/// The first digits after `marker`. Searching costs the shared cores far less than parsing.
pub fn number_after(text: &str, marker: &str) -> Option<usize> {
    first_number(text.split_once(marker)?.1)
}

pub fn first_number(text: &str) -> Option<usize> {
    let mut runs = text.split(|it: char| !it.is_ascii_digit());
    runs.find(|it| !it.is_empty())?.parse().ok()
}

pub fn invoice(number: usize) -> String {
    format!(
        r#"{{"id":"INV-{number}","status":"paid","customer":"Example Ltd","currency":"EUR","amount":{}}}"#,
        amount(number)
    )
}

/// Answers the last question of a chat. It reads only the request's end, since a long chat sends gigabytes.
fn latest_completion(mut request: impl Buf) -> Option<String> {
    let size = request.remaining();
    request.advance(size.saturating_sub(4 * INVOICE_SIZE));
    let end = request.copy_to_bytes(request.remaining());
    let end = String::from_utf8_lossy(&end);
    let latest = &end[end.rfind("Is INV-")?..];
    // A shorter request has left out some of the earlier results.
    let earlier = first_number(latest)?.saturating_sub(1);
    completion(latest).filter(|_| size > earlier * INVOICE_SIZE)
}

/// Calls the tool, and answers from its result once that is in the conversation.
fn completion(request: &str) -> Option<String> {
    let number = number_after(request, "INV-")?;
    let (message, reason) = match number_after(request, "amount") {
        Some(amount) => (
            format!(r#""content":"INV-{number} is paid: {amount} cents.""#),
            "stop",
        ),
        None => (
            format!(
                r#""content":null,"tool_calls":[{{"id":"call_{number}","type":"function","function":{{"name":"getInvoice","arguments":"{{\"id\":\"INV-{number}\"}}"}}}}]"#
            ),
            "tool_calls",
        ),
    };
    Some(format!(
        r#"{{"id":"c1","object":"chat.completion","created":1,"model":"instant","choices":[{{"index":0,"message":{{"role":"assistant",{message}}},"finish_reason":"{reason}"}}],"usage":{{"prompt_tokens":120,"completion_tokens":14,"total_tokens":134}}}}"#
    ))
}
