//! The results of the latest runs of the tests, from any process.

use serde_json::{Value, json};
use toolmill_store::{Durability, stored_id};
use toolmill_text::excerpt;

use crate::arguments::Arguments;
use crate::lists::page;
use crate::reply::merged;
use crate::{Error, Result, Session, SuiteReport};

impl Session {
    /// `scope` is an object that says which cases ran, and for how long.
    pub(crate) fn keep_test_results(
        &self,
        report: &SuiteReport,
        scope: Value,
    ) -> toolmill_store::Result<()> {
        let id = ulid::Ulid::generate().to_string();
        let summary = json!({
            "reportId": id,
            "createdAt": jiff::Timestamp::now(),
            "author": self.caller.name(),
            "passed": report.cases.len() - report.failed(),
            "failed": report.failed(),
            "tokens": report.cases.iter().map(|case| case.tokens).sum::<u64>(),
            "isCancelled": report.is_cancelled,
            "warnings": report.warnings,
        });
        let summary = merged([summary, scope]);
        let mut cases = Vec::from_iter(&report.cases);
        cases.sort_by_key(|case| case.has_passed());
        self.write(Durability::Crash, |store| {
            store.add_test_report(&id, &summary, &cases)
        })
    }

    pub(crate) fn test_results(&self, args: &Arguments) -> Result<Value> {
        self.read(|store| {
            let mut reports = store.test_reports()?;
            // A failure quotes what a run said.
            if self.caller.sees_only_runs_of().is_some() {
                reports.retain(|report| report["author"] == self.caller.name());
            }
            let wanted = args.word("reportId");
            let report = (reports.iter()).find(|it| wanted.is_none_or(|id| it["reportId"] == stored_id(id)));
            let cases = match (report.and_then(|it| it["reportId"].as_str()), wanted) {
                (Some(id), _) => store.test_cases(id)?,
                (None, None) => Vec::new(),
                (None, Some(id)) => {
                    return Err(Error::NotFound(format!(
                        "Test results not found: '{}'. Only the latest are kept; leave reportId out to get them.",
                        excerpt(id, 100)
                    )));
                }
            };
            let head = json!({"report": report, "reports": reports});
            Ok(merged([head, page("cases", cases, args)]))
        })
    }
}
