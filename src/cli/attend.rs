//! Puts the approvals that a run waits for to the person at the terminal.

use std::io::{IsTerminal, stderr, stdin};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::termios::{QueueSelector, tcflush};
use tokio::sync::mpsc::unbounded_channel;
use toolmill_api::Result;
use toolmill_api::approvals::{DecideApproval, GetApproval};
use toolmill_runtime::RequestContext;
use toolmill_store::ApprovalState;
use toolmill_text::excerpt;
use toolmill_workbench::perform;

use super::output::{hint, tell, tell_error};
use super::{CommandContext, approvals};

const POLL: Duration = Duration::from_millis(100);

/// Has the runs of `cx` ask at the terminal, if a person is there. Otherwise they are set aside to wait.
pub fn attend(cmd: &CommandContext, cx: RequestContext) -> RequestContext {
    let has_person = stdin().is_terminal() && stderr().is_terminal();
    if cmd.json || !has_person || cx.caller.allow::<DecideApproval>().is_err() {
        return cx;
    }
    let ((sender, mut ids), own) = (unbounded_channel::<String>(), cx.clone());
    // One at a time, so that an answer is always to the question above it.
    tokio::spawn(async move {
        while let Some(id) = ids.recv().await {
            if let Err(error) = ask(&own, id).await {
                tell_error(&error);
            }
        }
    });
    cx.attended_by(move |id| drop(sender.send(id.to_owned())))
}

/// Shows a question, and discards what was typed before it, since that is no answer to it.
pub fn put_question(text: &str) {
    let _ = tcflush(stdin(), QueueSelector::IFlush);
    tell(text);
}

pub fn is_yes(answer: &str) -> bool {
    matches!(answer.trim().to_lowercase().as_str(), "y" | "yes")
}

/// Whether a line can be read at once. A thread that waited for one would take the chat's next message.
fn has_line() -> bool {
    let input = stdin();
    let mut wanted = [PollFd::new(&input, PollFlags::IN)];
    poll(&mut wanted, Some(&Timespec::default())).is_ok_and(|ready| ready > 0)
}

async fn ask(cx: &RequestContext, approval_id: String) -> Result<()> {
    let read = GetApproval { approval_id };
    let pending = async || -> Result<_> {
        let approval = perform(cx, read.clone()).await?;
        Ok(Some(approval).filter(|it| it.state == ApprovalState::Pending))
    };
    let Some(approval) = pending().await? else {
        return Ok(());
    };
    put_question(&format!(
        "\n{}Approve? [y/N, or a reason to reject]",
        approvals::render(&approval)
    ));
    while !has_line() {
        tokio::time::sleep(POLL).await;
        if pending().await?.is_none() {
            hint("It no longer waits for an answer here.");
            return Ok(());
        }
    }
    let mut line = String::new();
    let answer = stdin().read_line(&mut line).map_or("", |_| line.trim());
    let approve = is_yes(answer);
    let is_no = matches!(answer.to_lowercase().as_str(), "n" | "no");
    let decision = DecideApproval {
        approval_id: approval.id,
        approve,
        reason: (!approve && !is_no).then(|| excerpt(answer, 1900)),
    };
    perform(cx, decision).await.map(drop)
}
