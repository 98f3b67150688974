//! `tm score`.

use futures_util::{StreamExt, stream};
use serde::Serialize;
use toolmill_api::reviews::{ScoreReply, ScoreRun};
use toolmill_api::{Error, Outcome, Reply, Result};
use toolmill_store::RunSummary;
use toolmill_text::excerpt;
use toolmill_trace::add_costs;
use toolmill_workbench::perform;

use super::input::read_text;
use super::lists::testable_runs;
use super::output::Output;
use super::run_arguments::Score;
use super::style::{DIM, cell, cost, indent, mark, paint, safe};
use super::{CommandContext, interruption, live};

/// How many runs are scored at once, which matters with a judge.
const JOBS: usize = 4;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct ScoredRun {
    debug_id: String,
    name: String,
    input: Option<String>,
    /// Null if it got no score, as when the judge gave no grade.
    passed: Option<bool>,
    failures: Vec<String>,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct ScoreReport {
    name: String,
    passed: usize,
    failed: usize,
    unscored: usize,
    /// Whether more runs match than were chosen. It is not known for a sample.
    has_more: bool,
    /// What the judge used.
    tokens: u64,
    cost: Option<f64>,
    runs: Vec<ScoredRun>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
}

impl ScoreReport {
    fn add(&mut self, run: RunSummary, scored: Result<ScoreReply>) {
        let (passed, failures) = match scored {
            Ok(reply) => {
                self.tokens += reply.tokens;
                self.cost = add_costs(self.cost, reply.cost);
                (Some(reply.score.passed), reply.score.failures)
            }
            Err(error) => (None, vec![error.to_string()]),
        };
        match passed {
            Some(true) => self.passed += 1,
            Some(false) => self.failed += 1,
            None => self.unscored += 1,
        }
        self.runs.push(ScoredRun {
            debug_id: run.debug_id,
            name: run.name,
            input: run.input,
            passed,
            failures,
        });
    }

    fn summary(&self) -> String {
        let (passed, failed) = (self.passed, self.failed);
        let mut line = format!("{}: {passed} passed, {failed} failed", self.name);
        if self.unscored > 0 {
            line += &format!(", {} not scored", self.unscored);
        }
        line
    }

    fn render(&self) -> String {
        let mut text = String::new();
        for run in self.runs.iter().filter(|run| run.passed != Some(true)) {
            let input = paint(DIM, &excerpt(&cell(&run.input), 60));
            let title = safe(&format!("{} {}", run.debug_id, run.name));
            text += &format!("{} {title}  {input}\n", mark(false));
            text.extend(run.failures.iter().map(|failure| indent(&safe(failure), 4)));
        }
        text += &safe(&self.summary());
        if self.tokens > 0 {
            let (tokens, cost) = (self.tokens, cost(self.cost));
            text += &paint(DIM, &format!(" · the judge used {tokens} tokens, {cost}"));
        }
        if self.has_more {
            text += &paint(
                DIM,
                "\nOlder runs match too; -n COUNT or --sample COUNT scores more.",
            );
        }
        text + "\n"
    }
}

pub async fn run(cmd: &CommandContext, options: Score) -> Result<Output> {
    let stem = options.expect.file_stem().unwrap_or_default();
    let name = options.name.unwrap_or(stem.to_string_lossy().into_owned());
    let expect = read_text(&options.expect)?;
    let listed = testable_runs(cmd, options.filter).await?;
    let (total, stop) = (listed.runs.len(), interruption());
    let here = cmd.remote.is_none().then(|| live::quiet(cmd)).transpose()?;
    let score = async |run: RunSummary| {
        let operation = ScoreRun {
            debug_id: run.debug_id.clone(),
            name: name.clone(),
            expect: expect.clone(),
            file: Some(options.expect.display().to_string()),
        };
        match &here {
            Some(cx) => (run, perform(cx, operation).await),
            None => (run, cmd.ask(operation).await),
        }
    };
    let mut report = ScoreReport {
        name: name.clone(),
        has_more: listed.next_offset.is_some(),
        cost: Some(0.0),
        ..ScoreReport::default()
    };
    let mut results = stream::iter(listed.runs).map(score).buffered(JOBS);
    while let Some(Some((run, scored))) = stop.run_until_cancelled(results.next()).await {
        match scored {
            // The file or the request is at fault, so no other run would fare better.
            Err(error @ (Error::Load(_) | Error::Denied(_) | Error::Refused(_)))
                if report.runs.is_empty() =>
            {
                return Err(error);
            }
            scored => report.add(run, scored),
        }
    }
    report.unscored += total - report.runs.len();
    report.error = (report.passed < total).then(|| report.summary() + ".");
    let text = report.render();
    Ok(Output::report(
        Reply::new(Outcome::of(&report.error), report),
        text,
    ))
}
