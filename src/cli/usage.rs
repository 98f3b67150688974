//! `tm usage` and `tm prices`.

use toolmill_api::admin::GetUsage;
use toolmill_api::{Error, Reply, Result, UserId};
use toolmill_store::UsageRow;
use toolmill_workbench::prices::import_prices;

use super::CommandContext;
use super::arguments::{Prices, Usage};
use super::output::Output;
use super::style::{cell, cost, or_else, safe, table};

const MONTHS: &str =
    "january february march april may june july august september october november december";

pub async fn report(cmd: &CommandContext, options: &Usage) -> Result<Output> {
    let operation = GetUsage {
        by: Some(options.by),
        since: options.since.map(cell),
        until: options.until.map(cell),
        user_id: options.user.clone().map(UserId),
        agent_key: options.agent.clone(),
        model: options.model.clone(),
    };
    let (reply, report) = cmd.perform(operation).await?;
    let grouping = cell(options.by);
    if options.csv {
        let data =
            csv(&grouping, &report.rows).map_err(|error| Error::Failed(error.to_string()))?;
        return Ok(Output::data(reply, data));
    }
    let heading = grouping.to_uppercase();
    let text = table(&report.rows, "No model calls.", |row| {
        let key = or_else(row.key.clone(), &format!("(no {grouping})"));
        let cost = match (row.cost, row.known_cost) {
            (None, known @ Some(_)) => format!("at least {}", cost(known)),
            (all, _) => cost(all),
        };
        [
            (heading.as_str(), key),
            ("RUNS", cell(row.runs)),
            ("CALLS", cell(row.calls)),
            ("IN", cell(row.usage.prompt_tokens)),
            ("OUT", cell(row.usage.completion_tokens)),
            ("TOTAL", cell(row.usage.total_tokens)),
            ("CACHED", cell(row.usage.cached_tokens)),
            ("THINKING", cell(row.usage.thinking_tokens)),
            ("COST", cost),
        ]
    });
    Ok(Output::text(reply, text))
}

fn csv(grouping: &str, rows: &[UsageRow]) -> csv::Result<String> {
    const COLUMNS: &str = "runs,calls,prompt_tokens,completion_tokens,total_tokens,cached_tokens,cache_write_tokens,thinking_tokens,cost_usd";
    let mut writer = csv::Writer::from_writer(format!("{grouping},{COLUMNS}\n").into_bytes());
    for row in rows {
        let key = row.key.clone();
        writer.serialize((
            if grouping == "day" { key } else { as_text(key) },
            row.runs,
            row.calls,
            row.usage.prompt_tokens,
            row.usage.completion_tokens,
            row.usage.total_tokens,
            row.usage.cached_tokens,
            row.usage.cache_write_tokens,
            row.usage.thinking_tokens,
            row.cost.map(|usd| usd.to_string()),
        ))?;
    }
    writer.flush()?;
    Ok(String::from_utf8_lossy(writer.get_ref()).into_owned())
}

/// Puts an apostrophe before what a spreadsheet would run, or change into a number or a date.
fn as_text(key: String) -> String {
    let is_kept_as_number =
        key.parse::<u64>().is_ok_and(|id| id.to_string() == key) && key.len() <= 11;
    let lower = key.to_lowercase();
    let rest = lower.trim_start_matches(char::is_alphabetic);
    let letters = &lower[..lower.len() - rest.len()];
    let is_month = letters.len() >= 3 && MONTHS.split(' ').any(|month| month.starts_with(letters));
    let is_date = is_month && !rest.is_empty() && !rest.contains(char::is_alphabetic);
    let is_word = !letters.is_empty() && !is_date && !["true", "false"].contains(&lower.as_str());
    if key.is_empty() || is_word || is_kept_as_number {
        key
    } else {
        format!("'{key}")
    }
}

pub async fn prices(cmd: &CommandContext, Prices::Import { source }: Prices) -> Result<Output> {
    let done = import_prices(&cmd.request()?, &source).await?;
    let mut text = format!(
        "Wrote the prices of {} models from {} to {}. Commit it; `tm models` lists them.\n",
        done.imported, done.source, done.file
    );
    if done.tiered > 0 {
        text += &format!(
            "{} of them charge another rate for long prompts, which was imported too.\n",
            done.tiered
        );
    }
    Ok(Output::text(Reply::success(done), safe(&text)))
}
