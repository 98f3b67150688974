//! An agent's chat page, with one conversation and a list of the others.

use std::time::Duration;

use jiff::Timestamp;
use toolmill_api::agents::AgentDetails;
use toolmill_api::runs::{ConversationList, ListConversations};
use toolmill_store::stored_id;
use toolmill_trace::{Run, RunKind};
use toolmill_workbench::submissions::under_way;

use super::approvals::cards_of_run;
use super::runs::trace;
use super::{agents, history};
use crate::console::chat::exchange;
use crate::console::prelude::*;

const EXCHANGES_SHOWN: usize = 30;
const POLL: Duration = Duration::from_millis(50);

#[derive(Template)]
#[template(path = "chat.html")]
struct Chat<'a> {
    head: Markup,
    agent: &'a AgentDetails,
    exchanges: Vec<Markup>,
    /// What the newest run waits for.
    approvals: Vec<Markup>,
    /// The id of the newest run that is shown.
    current: &'a str,
    user: &'a str,
    has_earlier: bool,
    others: ConversationList,
}

/// The run `id`. One that the console has just started is waited for, since it is stored a moment later.
async fn started_run(request: &ConsoleRequest, id: &str) -> Result<Run> {
    loop {
        let is_under_way = under_way(&request.cx, &stored_id(id))?.is_some();
        match trace(request, id).await {
            Err(Error::NotFound(_)) if is_under_way => tokio::time::sleep(POLL).await,
            found => return found,
        }
    }
}

/// The newest runs of the conversation that ends with the run in the address, and whether it has more.
async fn runs(request: &ConsoleRequest) -> Result<(Vec<Run>, bool)> {
    let Some(id) = request.param("run") else {
        return Ok((Vec::new(), false));
    };
    let mut runs = vec![started_run(request, &id).await?];
    while let Some(id) = runs.last().and_then(|run| run.previous_id.clone()) {
        if runs.len() == EXCHANGES_SHOWN {
            return Ok((runs, true));
        }
        match trace(request, &id).await {
            // The start of a conversation is pruned first.
            Err(Error::NotFound(_)) => return Ok((runs, true)),
            found => runs.push(found?),
        }
    }
    Ok((runs, false))
}

pub async fn show(request: ConsoleRequest) -> Result<View> {
    let Some(found) = agents::find(&request).await? else {
        return history::show(request).await;
    };
    let agent = &found.agent;
    let (runs, has_earlier) = runs(&request).await?;
    let wanted = ListConversations {
        agent_key: request.id.clone(),
        debug_id: runs
            .iter()
            .find(|run| run.stays_in_conversation())
            .map(|run| run.debug_id.clone()),
    };
    let mut others = request.perform(wanted).await?;
    if let Some(run) = runs.first() {
        if run.kind != RunKind::Agent || run.name != agent.key {
            let text = "That run is not one of this agent. Open it under Runs.";
            return Err(Error::NotFound(text.to_owned()));
        }
        others.continued_by.take_if(|later| *later == run.debug_id);
        let has_run = |[start, end]: &[Timestamp; 2]| (start..end).contains(&&run.created_at);
        if others.other_agents.iter().any(has_run) {
            let text = "That conversation was with another agent, which had this key then. Its traces are under Runs.";
            return Err(Error::NotFound(text.to_owned()));
        }
    }
    let approvals = match runs.first() {
        Some(run) => cards_of_run(&request, run).await?,
        None => Vec::new(),
    };
    let page = Chat {
        approvals,
        head: agents::head(&request, &found, "Chat")?,
        agent,
        exchanges: runs.iter().rev().map(exchange).collect(),
        current: runs.first().map_or("", |run| &run.debug_id),
        user: runs.first().map_or("", |run| run.user_id.text()),
        has_earlier,
        others,
    };
    Ok(View::new(&agent.definition.name, &page))
}
