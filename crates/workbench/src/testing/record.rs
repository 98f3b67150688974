//! Whether a case's live runs become its recording.

use toolmill_secrets::has_reference;
use toolmill_suite::{CaseReport, Recording, Shelf, Source};
use toolmill_trace::Step;
use toolmill_workspace::Case;

use super::Planned;
use super::snapshot::kind_of;
use super::take::Take;
use crate::Session;

impl Session {
    /// A doubtful recording replaces none. It may be a first one, to mend an expectation against.
    pub(super) async fn write_recording(
        &self,
        Planned { case, key }: &Planned,
        dry_run: bool,
        mut takes: Vec<Take>,
        volatile: &[String],
        report: &mut CaseReport,
    ) {
        let shelf = Shelf::recordings(&self.workspace);
        let is_first = !shelf.has(key);
        let kept = if is_first {
            ""
        } else {
            " The earlier recording is unchanged."
        };
        let is_whole = takes.len() == case.repeat as usize && !self.cancel.is_cancelled();
        let is_usable =
            report.has_passed() || (is_first && takes.iter().all(|take| take.is_complete));
        if !is_whole || !is_usable {
            return report
                .notes
                .push(format!("It failed, so it was not recorded.{kept}"));
        }
        if !is_first && has_outage(case, &takes) {
            return report.failures.push(format!("A request got no response, so it was not recorded.{kept} Try again when the API is up."));
        }
        let passed: Vec<_> = takes.iter().map(|take| take.has_passed_itself).collect();
        let mut steps = takes.iter().flat_map(|take| &take.steps);
        let advice = if steps.any(|step| has_reference(&step.response)) {
            "\nA recording does not hold credentials, or fields under `redact`. If a hook or an expectation needs such a value, and it is safe to commit, name its field under `reveal`."
        } else {
            ""
        };
        let journals = takes.iter_mut().map(|take| std::mem::take(&mut take.steps));
        let recording = Recording::new(&case.name, dry_run, journals);
        if !is_first
            && !volatile.is_empty()
            && let Ok(Some(earlier)) = shelf.read(key, Recording::parse)
            && earlier.answers_like(&recording, volatile)
            && self.replays_like(case, earlier, &takes, volatile).await
        {
            report.source = Source::Recorded;
            return;
        }
        if let Some(reason) = self.replay_fault(case, recording.clone(), &passed).await {
            report.failures.push(format!(
                "It ran live, and does not replay, so it was not recorded.{kept} {reason}{advice}"
            ));
            return;
        }
        match shelf.write(key, &recording) {
            Ok(()) => report.source = Source::Recorded,
            Err(reason) => report.failures.push(reason),
        }
    }

    /// Whether `recording` still gives what the `live` runs gave, but for the fields `volatile`.
    async fn replays_like(
        &self,
        case: &Case,
        recording: Recording,
        live: &[Take],
        volatile: &[String],
    ) -> bool {
        let dry_run = recording.dry_run;
        let Ok(journals) = recording.into_journals() else {
            return false;
        };
        let lasting = |take: &Take| take.observed.snapshot(kind_of(case), volatile);
        for (journal, live) in journals.into_iter().zip(live) {
            let played = self.quiet().take(case, Some(journal), dry_run).await;
            let has_same_outcome =
                !played.has_missed && played.has_passed_itself == live.has_passed_itself;
            if !has_same_outcome || (case.expect.snapshot && lasting(&played) != lasting(live)) {
                return false;
            }
        }
        true
    }

    fn quiet(&self) -> Self {
        Self {
            observer: None,
            ..self.clone()
        }
    }

    /// Better found now than in CI. `passed` says which of the live runs did.
    async fn replay_fault(
        &self,
        case: &Case,
        recording: Recording,
        passed: &[bool],
    ) -> Option<String> {
        let dry_run = recording.dry_run;
        let journals = match recording.into_journals() {
            Ok(journals) => journals,
            Err(reason) => return Some(format!("Its recording could not be read back: {reason}.")),
        };
        for (journal, has_passed) in journals.into_iter().zip(passed) {
            let take = self.quiet().take(case, Some(journal), dry_run).await;
            if take.has_passed_itself && !has_passed {
                return Some("It failed live, and its replay would pass.".to_owned());
            }
            if take.has_missed || (*has_passed && !take.has_passed_itself) {
                return Some(take.failures.join("\n"));
            }
        }
        None
    }
}

/// Unless the case names the error that it wants, a request with no response was an accident.
fn has_outage(case: &Case, takes: &[Take]) -> bool {
    let is_unanswered = |step: &Step| {
        step.kind.is_request() && !step.is_made_up() && step.response.get("error").is_some()
    };
    case.expect.error.as_ref().is_none_or(String::is_empty)
        && takes.iter().flat_map(|take| &take.steps).any(is_unanswered)
}
