//! Whether the runs of a case make it pass, and what its report says if they do not.

use toolmill_api::testing::{CaseReport, Cause};
use toolmill_runtime::RequestContext;
use toolmill_workspace::Case;

use super::attempt::Attempt;
use super::cases::{TestOptions, suite_command, test_command};

/// What to tell of a replay that missed.
pub(super) struct Remedies<'a> {
    pub cx: &'a RequestContext,
    pub case: &'a Case,
    pub options: &'a TestOptions,
    pub has_recording: bool,
}

impl Remedies<'_> {
    /// The failure of this case, and its cause with the command for all the cases that ran.
    fn of_miss(&self, miss: &str) -> (String, Cause) {
        let Self {
            cx, case, options, ..
        } = self;
        let is_published = cx.revision_id().is_some();
        let (reason, lead, then) = match (self.has_recording, is_published) {
            (false, true) => (
                "The published files have no recording of it. If you have made one, publish it: tm sync",
                "Otherwise make one first",
                "",
            ),
            (false, false) => ("It has no recording.", "Make one", ""),
            (true, false) => (miss, "If that is intended, refresh the recording", ""),
            (true, true) => (
                miss,
                "If that is intended, refresh the recording",
                "\nThen publish the new recording: tm sync",
            ),
        };
        let flag = if self.has_recording {
            "--refresh"
        } else {
            "--record"
        };
        let own = test_command(cx, case, flag);
        let all = suite_command(cx, options.filter.as_deref(), "--refresh", options.fixtures);
        let gap = if self.has_recording || is_published {
            "\n"
        } else {
            " "
        };
        let cause = Cause {
            reason: reason.to_owned(),
            remedy: Some(format!("{lead}: {all}{then}")),
        };
        (format!("{reason}{gap}{lead}: {own}{then}"), cause)
    }
}

/// Fills in why the case failed. A miss or a fault of a fake fails it whatever `min_pass` allows, since
/// the test itself needs work.
pub(super) fn conclude(remedies: &Remedies<'_>, attempts: &[Attempt], report: &mut CaseReport) {
    let case = remedies.case;
    let broken = attempts.iter().find(|it| it.has_missed || it.has_fault);
    let mut failed = attempts.iter().filter(|it| !it.failures.is_empty());
    let of_agent = failed.clone().find(|it| !it.has_user_failed);
    let failed = broken.or(of_agent).or(failed.next());
    let telling = failed.or(attempts.last());
    report.debug_id = telling.and_then(|attempt| attempt.debug_id.clone());
    let is_judged = broken.is_none() && !remedies.cx.cancel.is_cancelled();
    report.flaky = is_judged && (1..report.runs).contains(&report.passes);
    if let Some(user) = report
        .simulated_user
        .as_ref()
        .filter(|it| it.failures > 0 && case.repeat > 1)
    {
        let (failures, all) = (user.failures, attempts.len());
        report.notes.push(format!(
            "The simulated user failed in {failures} of {all} runs, which are not counted."
        ));
    }
    let Some(failed) = failed.filter(|_| broken.is_some() || report.passes < case.min_pass) else {
        if report.passes < case.min_pass {
            report.failures.push("It was cancelled.".to_owned());
        } else if let Some(first) = of_agent.and_then(|it| it.failures.first()) {
            report
                .notes
                .push(format!("The first run that failed: {first}"));
        }
        return;
    };
    report.calls = failed.observed.call_lines();
    if failed.has_missed {
        let (failure, cause) = remedies.of_miss(&failed.failures.concat());
        (report.failures, report.cause) = (vec![failure], Some(cause));
        report.lacks_recording = !remedies.has_recording;
        return;
    }
    if case.repeat > 1 && broken.is_none() {
        let flaky = if report.flaky { "It is flaky: " } else { "" };
        report.failures.push(format!(
            "{flaky}{} of {} runs passed, and {} must. The first that failed:",
            report.passes, report.runs, case.min_pass
        ));
    }
    report.failures.extend_from_slice(&failed.failures);
    let is_not_its_doing = failed.has_fault || !failed.has_started || failed.outage.is_some();
    report.cause = (is_not_its_doing && !report.flaky).then(|| Cause {
        reason: failed.failures.join("\n"),
        remedy: None,
    });
}
