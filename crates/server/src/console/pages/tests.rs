//! What the latest runs of the tests found.

use toolmill_api::testing::{CaseReport, GetTestResults, SuiteSummary};

use crate::console::prelude::*;

#[derive(Template)]
#[template(path = "tests.html")]
struct Results {
    report: Option<SuiteSummary>,
    reports: Vec<SuiteSummary>,
    failed: Vec<CaseReport>,
    passed: Vec<CaseReport>,
    pager: Pager,
}

pub async fn results(request: ConsoleRequest) -> Result<View> {
    let wanted = GetTestResults {
        report_id: request.param("report"),
        limit: Some(PAGE_SIZE),
        offset: Some(request.offset()),
    };
    let found = request.perform(wanted).await?;
    let (passed, failed) = found.cases.into_iter().partition(CaseReport::has_passed);
    let page = Results {
        report: found.report,
        reports: found.reports,
        failed,
        passed,
        pager: request.pager(&found.page),
    };
    Ok(View::new("Tests", &page))
}
