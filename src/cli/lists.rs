//! The plain listings: runs, roles and models.

use toolmill_api::lists::{ListModels, ListRoles, ListRuns, ModelList, RoleList, RunList};
use toolmill_api::{Error, Paging, Result};
use toolmill_store::{Rating, RunSummary};
use toolmill_text::{excerpt, human_duration};
use toolmill_trace::RunKind;

use super::arguments::Search;
use super::output::Output;
use super::run_arguments::{RunFilter, Runs};
use super::style::{DIM, cell, cost, paint, table, time, when};
use super::{CommandContext, save_tests};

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

pub async fn runs(cmd: &CommandContext, options: Runs) -> Result<Output> {
    match options.save_tests {
        Some(name) => save_tests::many(cmd, options.filter, name).await,
        None => cmd.show(ListRuns::from(options.filter), runs_table).await,
    }
}

/// The runs that match and can be scored or become cases. It fails if there are none.
pub async fn testable_runs(cmd: &CommandContext, filter: RunFilter) -> Result<RunList> {
    let operation = ListRuns {
        testable: true,
        ..filter.into()
    };
    let listed = cmd.ask(operation).await?;
    if listed.runs.is_empty() {
        return Err(Error::refused(
            "No run matches. Only those that succeeded or failed count, and none of a test. Try the filters with `tm runs`.",
        ));
    }
    Ok(listed)
}

/// What follows a run's status, such as ` (dry) (rated down)`.
fn remarks(run: &RunSummary) -> String {
    let has_failed_call = run.kind != RunKind::Tool && !run.failed_tools.is_empty();
    let mut text = when(run.dry_run, " (dry)").to_owned() + when(has_failed_call, " (tool failed)");
    for rating in [Rating::Down, Rating::Up] {
        if run.reviews.feedback.iter().any(|it| it.rating == rating) {
            text += &format!(" (rated {})", rating.as_str());
        }
    }
    for score in &run.reviews.scores {
        let result = if score.passed { "passed" } else { "failed" };
        text += &format!(" ({result} {})", score.name);
    }
    text
}

fn runs_table(list: RunList) -> String {
    let text = table(&list.runs, "No runs.", |run| {
        [
            ("DEBUG ID", cell(&run.debug_id)),
            ("STARTED (UTC)", time(run.created_at)),
            ("KIND", cell(run.kind)),
            ("NAME", cell(&run.name)),
            ("STATUS", cell(run.status) + &remarks(run)),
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
