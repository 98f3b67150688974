//! The plain listings: runs, roles and models.

use toolmill_api::lists::{ListModels, ListRoles, ListRuns, ModelList, RoleList, RunList};
use toolmill_api::{Paging, Result, UserId};
use toolmill_text::{excerpt, human_duration};
use toolmill_trace::RunKind;

use super::CommandContext;
use super::arguments::{Runs, Search};
use super::output::Output;
use super::style::{DIM, cell, cost, paint, table, time, when};

const LONGEST_INPUT: usize = 60;

/// Asks for all that matches `search`, on one page.
pub fn unpaged(search: Option<String>) -> Paging {
    Paging {
        search,
        limit: Some(u32::MAX),
        offset: None,
    }
}

/// An item's description, or that it is broken.
pub fn description(description: &Option<String>, error: &Option<String>) -> String {
    match error {
        Some(_) => "broken: `tm check` says why".to_owned(),
        None => cell(description),
    }
}

pub async fn runs(cmd: &CommandContext, filter: Runs) -> Result<Output> {
    let operation = ListRuns {
        agent_key: filter.agent,
        tool: filter.tool,
        user_id: filter.user.map(UserId),
        status: filter.status,
        search: filter.search,
        called: filter.called,
        tool_failed: filter.tool_failed,
        since: filter.since,
        until: filter.until,
        limit: Some(filter.limit),
        ..ListRuns::default()
    };
    cmd.show(operation, runs_table).await
}

fn runs_table(list: RunList) -> String {
    let text = table(&list.runs, "No runs.", |run| {
        let has_failed_call = run.kind == RunKind::Agent && !run.failed_tools.is_empty();
        let marks =
            when(run.dry_run, " (dry)").to_owned() + when(has_failed_call, " (tool failed)");
        [
            ("DEBUG ID", cell(&run.debug_id)),
            ("STARTED (UTC)", time(run.created_at)),
            ("KIND", cell(run.kind)),
            ("NAME", cell(&run.name)),
            ("STATUS", cell(run.status) + &marks),
            ("USER", cell(&run.user_id)),
            ("TOKENS", cell(run.total_tokens)),
            ("COST", cost(run.cost)),
            ("TIME", human_duration(run.duration_ms)),
            ("INPUT", excerpt(&cell(&run.input), LONGEST_INPUT)),
        ]
    });
    let more = paint(DIM, "There are older runs; -n COUNT shows more.\n");
    text + when(list.next_offset.is_some(), &more)
}

pub async fn roles(cmd: &CommandContext, Search { search }: Search) -> Result<Output> {
    let paging = unpaged(search);
    cmd.show(ListRoles { paging }, roles_table).await
}

fn roles_table(list: RoleList) -> String {
    table(&list.roles, "No roles.", |role| {
        [
            ("ID", cell(&role.id)),
            ("KIND", cell(&role.kind)),
            ("DESCRIPTION", cell(&role.description)),
        ]
    })
}

pub async fn models(cmd: &CommandContext, Search { search }: Search) -> Result<Output> {
    let operation = ListModels {
        provider: None,
        paging: unpaged(search),
    };
    cmd.show(operation, models_table).await
}

fn models_table(list: ModelList) -> String {
    table(&list.models, "No models.", |model| {
        let rates = model.price.as_ref();
        [
            ("PROVIDER", cell(&model.provider)),
            ("MODEL", cell(&model.model)),
            ("$/M IN", cell(rates.map(|rates| rates.input))),
            ("$/M OUT", cell(rates.map(|rates| rates.output))),
            ("PRESETS", cell(&model.presets)),
        ]
    })
}
