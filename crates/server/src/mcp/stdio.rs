//! The connection on stdin and stdout. It outlasts stdin until every request has its answer.

use std::collections::HashSet;
use std::io::ErrorKind::{BrokenPipe, ConnectionReset, WouldBlock};
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::sync::{Arc, OnceLock};

use rmcp::RoleServer;
use rmcp::model::{
    ClientJsonRpcMessage, ClientNotification, ClientRequest, JsonRpcMessage, RequestId,
    ServerJsonRpcMessage,
};
use rmcp::transport::Transport;
use tokio::io::Interest;
use tokio::net::unix::pipe::Sender;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::lines::Line;

pub(super) struct Stdio {
    incoming: mpsc::Receiver<ClientJsonRpcMessage>,
    unanswered: HashSet<RequestId>,
    /// The server's own requests, which a client that has closed stdin can no longer answer.
    questions: Vec<RequestId>,
    writes: TaskTracker,
    /// Cancelled here when the client has gone.
    stop: CancellationToken,
    /// Why an answer could not be written, unless that is because the client has gone.
    pub write_error: Arc<OnceLock<String>>,
}

impl Stdio {
    pub fn open(stop: CancellationToken) -> io::Result<Self> {
        Ok(Self {
            incoming: read_in_background()?,
            unanswered: HashSet::new(),
            questions: Vec::new(),
            writes: TaskTracker::new(),
            stop,
            write_error: Arc::default(),
        })
    }

    fn track(&mut self, message: &ClientJsonRpcMessage) {
        match message {
            // A subscription is never done, so it is not waited for.
            JsonRpcMessage::Request(asked)
                if !matches!(asked.request, ClientRequest::SubscriptionsListenRequest(_)) =>
            {
                self.unanswered.insert(asked.id.clone());
            }
            JsonRpcMessage::Response(answer) => self.questions.retain(|id| *id != answer.id),
            JsonRpcMessage::Notification(sent) => {
                if let ClientNotification::CancelledNotification(cancel) = &sent.notification {
                    self.forget(cancel.params.request_id.as_ref());
                }
            }
            _ => {}
        }
    }

    fn forget(&mut self, id: Option<&RequestId>) {
        if let Some(id) = id {
            self.unanswered.remove(id);
        }
    }
}

impl Transport<RoleServer> for Stdio {
    type Error = io::Error;

    fn send(
        &mut self,
        message: ServerJsonRpcMessage,
    ) -> impl Future<Output = io::Result<()>> + Send + 'static {
        match &message {
            JsonRpcMessage::Response(response) => self.forget(Some(&response.id)),
            JsonRpcMessage::Error(error) => self.forget(error.id.as_ref()),
            JsonRpcMessage::Request(question) => self.questions.push(question.id.clone()),
            _ => {}
        }
        let (stop, write_error) = (self.stop.clone(), self.write_error.clone());
        let writing = self.writes.spawn_blocking(move || {
            write(&message).inspect_err(|error| {
                if !matches!(error.kind(), BrokenPipe | ConnectionReset) {
                    write_error.get_or_init(|| error.to_string());
                }
                stop.cancel();
            })
        });
        async { writing.await? }
    }

    async fn receive(&mut self) -> Option<ClientJsonRpcMessage> {
        if let Some(message) = self.incoming.recv().await {
            self.track(&message);
            return Some(message);
        }
        if let Some(id) = self.questions.pop() {
            let error = rmcp::ErrorData::internal_error("The client has gone.", None);
            return Some(ClientJsonRpcMessage::error(error, Some(id)));
        }
        // Each `send` needs this future dropped, so the set is looked at anew after each answer.
        if !self.unanswered.is_empty() {
            stdout_closed().await;
        }
        self.writes.close();
        self.writes.wait().await;
        self.stop.cancel();
        None
    }

    async fn close(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Reads stdin on a thread of its own. A read cannot be interrupted, and would hold up Tokio's shutdown.
pub(super) fn read_in_background() -> io::Result<mpsc::Receiver<ClientJsonRpcMessage>> {
    let (sender, incoming) = mpsc::channel(1);
    std::thread::Builder::new()
        .stack_size(16 << 20)
        .spawn(move || read_messages(&sender))?;
    Ok(incoming)
}

fn read_messages(sender: &mpsc::Sender<ClientJsonRpcMessage>) -> Option<()> {
    let mut input = io::BufReader::new(io::stdin());
    let mut has_called = false;
    loop {
        let line = Line::read(&mut input)?;
        match line.message() {
            // A stray answer before the handshake would end the server.
            Ok(JsonRpcMessage::Response(_) | JsonRpcMessage::Error(_)) if !has_called => {}
            Ok(message) => {
                has_called |= matches!(&message, JsonRpcMessage::Request(asked) if matches!(asked.request, ClientRequest::CallToolRequest(_)));
                sender.blocking_send(message).ok()?;
            }
            Err(error) => line.refusal(error).iter().try_for_each(write).ok()?,
        }
    }
}

pub(super) fn write(message: &impl serde::Serialize) -> io::Result<()> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    let mut output = io::stdout().lock();
    output.write_all(&line)?;
    output.flush()
}

/// Ends when nobody is left to read an answer. That is never so for a file.
async fn stdout_closed() {
    // It is only watched, so it may as well be a socket or a terminal, and may block.
    let copy = io::stdout().as_fd().try_clone_to_owned();
    if let Ok(output) = copy.and_then(Sender::from_owned_fd_unchecked) {
        while let Ok(ready) = output.ready(Interest::WRITABLE).await {
            if ready.is_write_closed() {
                return;
            }
            // Clears the readiness, so that the next round waits for news.
            let _ = output.try_io(|| Err::<(), _>(WouldBlock.into()));
        }
    }
    std::future::pending().await
}
