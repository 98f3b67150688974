//! `tm usage` and `tm prices`.

use serde_json::{Value, json};
use toolmill_workbench::{Error, Reply, Result};

use super::Desk;
use super::arguments::{By, Prices, Usage};
use super::output::Shown;
use super::style::{cell, cost, items, safe, table};

const TOKEN_FIELDS: [&str; 6] = [
    "prompt_tokens",
    "completion_tokens",
    "total_tokens",
    "cached_tokens",
    "cache_write_tokens",
    "thinking_tokens",
];

const MONTHS: &str =
    "january february march april may june july august september october november december";

pub async fn report(desk: &Desk, options: &Usage) -> Result<Shown> {
    let name = match options.by {
        By::User => "user",
        By::Agent => "agent",
        By::Model => "model",
        By::Day => "day",
    };
    let args = json!({"by": name, "since": options.since, "until": options.until});
    let reply = desk.call("usage", args).await?;
    let rows = &reply.body["rows"];
    if options.csv {
        let data = csv(name, rows).map_err(|error| Error::Failed(error.to_string()))?;
        return Ok(Shown::data(reply, data));
    }
    let headings = [
        &name.to_uppercase(),
        "RUNS",
        "CALLS",
        "IN",
        "OUT",
        "TOTAL",
        "CACHED",
        "THINKING",
        "COST",
    ];
    let text = table(headings, rows, "No model calls.", |row| {
        let [prompt, completion, total, cached, _, thinking] = tokens(row);
        let key = Some(cell(&row["key"])).filter(|key| !key.is_empty());
        let key = key.unwrap_or_else(|| format!("(no {name})"));
        let cost = match (row["cost"].as_f64(), row["knownCost"].as_f64()) {
            (None, known @ Some(_)) => format!("at least {}", cost(known)),
            (all, _) => cost(all),
        };
        [
            key,
            cell(&row["runs"]),
            cell(&row["calls"]),
            prompt,
            completion,
            total,
            cached,
            thinking,
            cost,
        ]
    });
    Ok(Shown::text(reply, text))
}

fn tokens(row: &Value) -> [String; 6] {
    TOKEN_FIELDS.map(|field| row["usage"][field].as_u64().unwrap_or(0).to_string())
}

fn csv(name: &str, rows: &Value) -> csv::Result<String> {
    let mut bytes = Vec::new();
    let mut writer = csv::Writer::from_writer(&mut bytes);
    writer.write_record(
        [name, "runs", "calls"]
            .into_iter()
            .chain(TOKEN_FIELDS)
            .chain(["cost_usd"]),
    )?;
    for row in items(rows) {
        let key = cell(&row["key"]);
        let start = [
            if name == "day" { key } else { as_text(key) },
            cell(&row["runs"]),
            cell(&row["calls"]),
        ];
        let cost = row["cost"].as_f64().map(|usd| usd.to_string());
        writer.write_record(
            start
                .into_iter()
                .chain(tokens(row))
                .chain([cost.unwrap_or_default()]),
        )?;
    }
    writer.flush()?;
    drop(writer);
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// With an apostrophe before what a spreadsheet would run as a formula, or change as a number or date.
fn as_text(key: String) -> String {
    let is_kept_as_number =
        key.parse::<u64>().is_ok_and(|it| it.to_string() == key) && key.len() <= 11;
    let lower = key.to_lowercase();
    let (letters, rest) = lower.split_at(
        lower
            .find(|c: char| !c.is_alphabetic())
            .unwrap_or(lower.len()),
    );
    let is_month = letters.len() >= 3 && MONTHS.split(' ').any(|month| month.starts_with(letters));
    let is_date = is_month && !rest.is_empty() && !rest.contains(char::is_alphabetic);
    let is_word = !letters.is_empty() && !is_date && !["true", "false"].contains(&lower.as_str());
    if key.is_empty() || is_word || is_kept_as_number {
        key
    } else {
        format!("'{key}")
    }
}

pub async fn prices(desk: &Desk, Prices::Import { source }: Prices) -> Result<Shown> {
    let done = desk.session()?.import_prices(&source).await?;
    let mut text = format!(
        "Wrote the prices of {} models from {} to {}. Commit it; `tm models` lists them.\n",
        done["imported"],
        cell(&done["source"]),
        cell(&done["file"])
    );
    if done["tiered"] != 0 {
        text += &format!(
            "{} of them charge another rate for long prompts, which was imported too.\n",
            done["tiered"]
        );
    }
    Ok(Shown::text(Reply::success(done), safe(&text)))
}
