//! Running and comparing test cases, and reading their results.

use serde_json::json;
use toolmill_api::testing::{
    Compare, Comparison, ExportTest, ExportedTest, GetTestResults, RunTests, SuiteReport,
    SuiteSummary, TestResults,
};
use toolmill_api::{Error, Outcome, Paging, Result, non_blank};
use toolmill_runtime::RequestContext;
use toolmill_store::{Transaction, stored_id};
use toolmill_suite::{TestOptions, compare, export_test, run_tests};
use toolmill_text::excerpt;

use crate::handler::Handler;
use crate::paging::{USUAL_LIMIT, page_of};

/// The most repeats that an agent may ask for. Nobody can ask it whether it meant to spend more.
const MOST_REPEATS_FOR_AGENTS: u32 = 10;

impl Handler for RunTests {
    async fn handle(self, cx: &RequestContext) -> Result<SuiteReport> {
        let options = TestOptions {
            filter: non_blank(&self.filter).map(str::to_owned),
            mode: self.mode.unwrap_or_default(),
            ..TestOptions::default()
        };
        run_tests(cx, options).await
    }

    fn outcome(report: &SuiteReport) -> Outcome {
        report.outcome()
    }

    fn shorten_for_model(cx: &RequestContext, report: &mut SuiteReport) {
        // A model is shown only the start of a long result, which must then hold the failures. An
        // error's text is escaped once more, so half the limit may be too long already.
        let size = json!(report.cases).to_string().len() as u64;
        if size > cx.settings().limits.tool_result_size / 2 {
            report.cases.sort_by_key(|case| case.has_passed());
        }
    }
}

impl Handler for Compare {
    async fn handle(self, cx: &RequestContext) -> Result<Comparison> {
        if !cx.caller.agents().is_empty() && self.repeat > Some(MOST_REPEATS_FOR_AGENTS) {
            return Err(Error::Refused(format!(
                "An agent may ask for a `repeat` of at most {MOST_REPEATS_FOR_AGENTS}. Pass that, or ask the user to run `tm compare`."
            )));
        }
        compare(cx, &self).await
    }

    fn outcome(comparison: &Comparison) -> Outcome {
        Outcome::of(&comparison.error)
    }
}

impl Handler for ExportTest {
    async fn handle(self, cx: &RequestContext) -> Result<ExportedTest> {
        let (name, case) = (non_blank(&self.name), non_blank(&self.case));
        export_test(cx, &self.debug_id, name, case)
    }
}

impl Handler for GetTestResults {
    async fn handle(self, cx: &RequestContext) -> Result<TestResults> {
        cx.read(|store| test_results(cx, store, self))
    }
}

fn test_results(
    cx: &RequestContext,
    store: &Transaction<'_>,
    asked: GetTestResults,
) -> Result<TestResults> {
    let mut reports: Vec<SuiteSummary> = store.test_reports()?;
    // A failure quotes what a run said.
    if cx.caller.sees_only_runs_of().is_some() {
        reports.retain(|report| report.author == cx.caller.name());
    }
    let wanted = non_blank(&asked.report_id);
    let is_wanted =
        |report: &&SuiteSummary| wanted.is_none_or(|id| report.report_id == stored_id(id));
    let report = reports.iter().find(is_wanted).cloned();
    let cases = match (&report, wanted) {
        (Some(report), _) => store.test_cases(&report.report_id)?,
        (None, None) => Vec::new(),
        (None, Some(id)) => {
            return Err(Error::NotFound(format!(
                "Test results not found: '{}'. Only the latest are kept; leave reportId out to get them.",
                excerpt(id, 100)
            )));
        }
    };
    let paging = Paging {
        search: None,
        limit: asked.limit,
        offset: asked.offset,
    };
    let (page, cases) = page_of(cases, &paging, USUAL_LIMIT);
    Ok(TestResults {
        report,
        reports,
        page,
        cases,
    })
}
