//! What a long conversation and a large agent cost to store and to record.

use std::fs;
use std::path::Path;

use serde_json::json;

use crate::cases::write_cases;
use crate::data::{noise, words};
use crate::growth::{LINEAR, Row, Trial, folder_size};
use crate::mock::amount;
use crate::{Result, require_text};

pub const ROWS: &[Row] = &[
    ("chat-store", store),
    ("chat-record", record),
    ("recordings", recordings),
];

fn questions(trial: &Trial) -> Vec<String> {
    Vec::from_iter((1..=trial.scaled(200)).map(|number| format!("Is INV-{number} paid?")))
}

fn answer(number: usize) -> String {
    format!("INV-{number} is paid: {} cents.", amount(number))
}

fn store(trial: &mut Trial) -> Result {
    let (stage, folder, questions) = (trial.stage, trial.workspace("")?, questions(trial));
    let count = questions.len();
    let file = folder.join("questions.txt");
    fs::write(&file, questions.join("\n") + "\n")?;
    let mut chat = stage.tm(&folder, "test-chat clerk");
    chat.input = Some(file);
    let printed = chat.run()?.stdout;
    let what = "The store after a chat, MiB";
    trial.figure(what, folder_size(&folder.join(".tm"))?, Some(5.0), LINEAR)?;

    let inspect = format!("inspect {} --json", stage.latest_run(&folder)?);
    let history = stage.tm(&folder, &inspect).json()?["history"].to_string();
    for number in 1..=count {
        require_text(&printed, answer(number))?;
        // A store that is small because it forgot must not count.
        require_text(&history, answer(number))?;
    }
    stage.mock.require_requests("tm", count, 2 * count)
}

fn record(trial: &mut Trial) -> Result {
    let (stage, folder, questions) = (trial.stage, trial.workspace("")?, questions(trial));
    let count = questions.len();
    let case = json!({"name": "chat", "input": questions, "expect": {"contains": [answer(count)]}});
    fs::create_dir(folder.join("tests"))?;
    fs::write(
        folder.join("tests/chat.json"),
        json!({"agent": "clerk", "cases": [case]}).to_string(),
    )?;
    let record = stage.tm(&folder, "test --record");
    require_text(
        &trial.weigh("Recording a chat", &record, Some(100.0), LINEAR)?,
        "1 passed",
    )?;
    let size = folder_size(&folder.join("recordings"))?;
    trial.figure("Its recording, MiB", size, None, LINEAR)?;
    require_text(
        &stage.tm(&folder, "test --replay").run()?.stdout,
        "1 passed",
    )?;
    stage.mock.require_requests("tm", count, 2 * count)
}

/// Gives the agent this many tools, besides the one that it calls.
fn add_tools(folder: &Path, count: usize) -> Result {
    for number in 0..count {
        let text = |field: &str, length| words(noise((number, field)), length);
        let properties = ["id", "customer", "status", "since", "note"].map(|name| {
            (
                name.to_owned(),
                json!({"type": "string", "description": text(name, 8)}),
            )
        });
        let tool = json!({
            "description": text("description", 20),
            "parameters": {"properties": serde_json::Map::from_iter(properties), "required": ["id"]},
            "request": {"service": "billing", "path": "/invoices/{{ args.id }}"},
        });
        fs::write(
            folder.join(format!("tools/get{number}.yaml")),
            tool.to_string(),
        )?;
    }
    let agent = format!("---\ntools: [\"get*\"]\n---\n{}\n", words(0, 300));
    Ok(fs::write(folder.join("agents/clerk.md"), agent)?)
}

fn recordings(trial: &mut Trial) -> Result {
    let stage = trial.stage;
    let folder = stage.workspace(&trial.folder_name())?;
    add_tools(&folder, stage.scaled(500) - 1)?;
    let [one, all] = [1, trial.scaled(20)].map(|count| -> Result<f64> {
        write_cases(&folder.join("tests/cases.csv"), count)?;
        for command in ["test --record", "test --replay"] {
            require_text(
                &stage.tm(&folder, command).run()?.stdout,
                format!("{count} passed"),
            )?;
        }
        stage.mock.require_requests("tm", count, 2 * count)?;
        folder_size(&folder.join("recordings"))
    });
    let (one, all) = (one?, all?);
    trial.figure(
        "The recordings of an agent with many tools, MiB",
        all,
        Some(2.0 * one),
        LINEAR,
    )
}
