//! What the latest runs of the tests found.

use toolmill_api::testing::{CaseReport, CaseSource, GetTestResults, RunTests, SuiteSummary};
use toolmill_store::StoredSubmission;
use toolmill_workbench::submissions::under_way;

use crate::console::prelude::*;
use crate::console::shell::unsynced_files;

#[derive(Template)]
#[template(path = "tests.html")]
struct Results {
    report: Option<SuiteSummary>,
    reports: Vec<SuiteSummary>,
    failed: Vec<CaseReport>,
    passed: Vec<CaseReport>,
    pager: Pager,
    /// The console's own run of the tests, while that is under way.
    running: Option<StoredSubmission>,
    unsynced: Vec<String>,
}

pub async fn results(request: ConsoleRequest) -> Result<View> {
    let wanted = GetTestResults {
        report_id: request.param("report"),
        limit: Some(PAGE_SIZE),
        offset: Some(request.offset()),
    };
    // This comes first, so that a run that ends meanwhile is not missing from both.
    let running = under_way(&request.cx, RunTests::endpoint().name)?;
    let found = request.perform(wanted).await?;
    let cases = found.cases.into_iter();
    let (mut passed, failed): (Vec<_>, _) = cases.partition(CaseReport::has_passed);
    // The replay of a case that passed is kept only for the newest report.
    let id = |report: &SuiteSummary| report.report_id.clone();
    if found.report.as_ref().map(id) != found.reports.first().map(id) {
        let replayed = passed
            .iter_mut()
            .filter(|it| it.source == CaseSource::Replayed);
        replayed.for_each(|case| case.debug_id = None);
    }
    let page = Results {
        report: found.report,
        reports: found.reports,
        failed,
        passed,
        pager: request.pager(&found.page),
        running,
        unsynced: unsynced_files(&request).await,
    };
    Ok(View::new("Tests", &page))
}
