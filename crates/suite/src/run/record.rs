//! Whether a case's live runs become its recording.

use toolmill_api::testing::{CaseReport, CaseSource};
use toolmill_runtime::RequestContext;
use toolmill_secrets::has_reference;
use toolmill_trace::{Step, Steps};
use toolmill_workspace::Case;

use super::attempt::{Answers, Attempt, run_attempt};
use super::cases::{PlannedCase, snapshot_of};
use crate::files::ArtifactDir;
use crate::recording::{Recording, write_files};

/// Saves live runs as the case's recording. A doubtful one replaces none, but a first recording is
/// saved even if the case fails, so that the expectation can be fixed offline.
pub(super) async fn write_recording(
    cx: &RequestContext,
    PlannedCase { case, key }: &PlannedCase,
    dry_run: bool,
    mut attempts: Vec<Attempt>,
    volatile: &[String],
    report: &mut CaseReport,
) {
    let recordings = ArtifactDir::recordings(&cx.workspace);
    let is_first = !recordings.has(key);
    let kept = if is_first {
        ""
    } else {
        " The earlier recording is unchanged."
    };
    let is_whole = attempts.len() == case.repeat as usize && !cx.cancel.is_cancelled();
    let is_usable =
        report.has_passed() || (is_first && attempts.iter().all(|attempt| attempt.is_complete));
    if !is_whole || !is_usable {
        let note = format!("It failed, so it was not recorded.{kept}");
        return report.notes.push(note);
    }
    if !is_first && has_outage(case, &attempts) {
        return report.failures.push(format!(
            "A request got no response, so it was not recorded.{kept} Try again when the API is up."
        ));
    }

    let mut steps = attempts.iter().flat_map(|attempt| attempt.steps.iter());
    let advice = if steps.any(|step| has_reference(&step.response)) {
        "\nA recording does not hold credentials, or fields under `redact`. If a hook or an expectation needs such a value, and it is safe to commit, name its field under `reveal`."
    } else {
        ""
    };
    let journals = Vec::from_iter(attempts.iter().map(|attempt| &attempt.steps));
    let recording = Recording::new(&case.name, dry_run, &journals);
    for attempt in &mut attempts {
        attempt.steps = Steps::default();
    }
    if !is_first
        && !volatile.is_empty()
        && let Ok(Some(earlier)) = Recording::read(&cx.workspace, key)
        && earlier.has_same_responses(&recording, volatile)
        && is_alike(case, &replay(cx, case, earlier).await, &attempts, volatile)
    {
        report.source = CaseSource::Recorded;
        return;
    }
    let files = recording.to_files(&cx.workspace, key);
    let played = replay(cx, case, recording).await;
    if let Some(reason) = replay_fault(played, &attempts) {
        report.failures.push(format!(
            "It ran live, and does not replay, so it was not recorded.{kept} {reason}{advice}"
        ));
        return;
    }
    match write_files(&cx.workspace, &files) {
        Ok(()) => report.source = CaseSource::Recorded,
        Err(reason) => report.failures.push(reason),
    }
}

/// Plays each repeat of a recording, unseen by observers.
async fn replay(cx: &RequestContext, case: &Case, recording: Recording) -> Vec<Attempt> {
    let dry_run = recording.dry_run;
    let mut attempts = Vec::new();
    for journal in recording.into_journals() {
        attempts
            .push(run_attempt(&cx.quiet(), case, None, Answers::Replay(journal), dry_run).await);
    }
    attempts
}

/// Whether the `played` runs gave what the `live` ones did, but for the fields `volatile`.
fn is_alike(case: &Case, played: &[Attempt], live: &[Attempt], volatile: &[String]) -> bool {
    let snapshot = |attempt: &Attempt| snapshot_of(case, &attempt.observed, volatile);
    played.iter().zip(live).all(|(played, live)| {
        !played.has_missed
            && played.has_passed_itself == live.has_passed_itself
            && (!case.expect.snapshot || snapshot(played) == snapshot(live))
    })
}

/// Why a recording did not replay as its `live` runs went. That is better found now than in CI.
fn replay_fault(played: Vec<Attempt>, live: &[Attempt]) -> Option<String> {
    for (played, live) in played.iter().zip(live) {
        if played.has_passed_itself && !live.has_passed_itself {
            return Some("It failed live, and its replay would pass.".to_owned());
        }
        if played.has_missed || played.has_passed_itself != live.has_passed_itself {
            return Some(played.failures.join("\n"));
        }
    }
    None
}

/// Whether a request got no response. That is an accident, unless the case names the error it wants.
fn has_outage(case: &Case, attempts: &[Attempt]) -> bool {
    let is_unanswered = |step: &Step| {
        step.kind.is_request() && !step.is_made_up() && step.response.get("error").is_some()
    };
    let mut steps = attempts.iter().flat_map(|attempt| attempt.steps.iter());
    case.expect.error.as_ref().is_none_or(String::is_empty) && steps.any(is_unanswered)
}
