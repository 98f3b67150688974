//! `tm test --check-fakes`: the recorded requests to real services, asked of their fakes.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;
use toolmill_api::testing::RunTests;
use toolmill_api::{Error, Result};
use toolmill_runtime::RequestContext;
use toolmill_text::plain_text;
use toolmill_trace::{Step, StepKind};
use toolmill_workspace::FakeSetup;

use super::cases::{TestOptions, chosen_cases};
use super::drift::{DriftReport, DriftedRead, recorded_steps, route};
use crate::drift::{AGAINST_FAKE, drift};

/// Compares the shape of each recorded response with that of its fake's. Nothing is sent.
pub async fn check_fakes(cx: &RequestContext, options: &TestOptions) -> Result<DriftReport> {
    cx.caller.allow::<RunTests>()?;
    let mut fakes = BTreeMap::new();
    let mut asked = BTreeSet::new();
    let mut reads = Vec::new();
    for planned in chosen_cases(cx, options.filter.as_deref(), true)? {
        for step in recorded_steps(cx, &planned.key)? {
            let service = plain_text(&step.request["service"]).into_owned();
            let is_faked = cx.workspace.fake_names().any(|name| name == service);
            // A refusal depends on what the service held, which its fake need not hold.
            let has_succeeded = matches!(step.response["status"].as_u64(), Some(200..300));
            if !is_faked || !has_succeeded || !asked.insert(step.request.to_string()) {
                continue;
            }
            let setup = FakeSetup::from(cx.workspace.fake(&service)?);
            let state = fakes
                .entry(service)
                .or_insert_with(|| setup.state.to_value());
            reads.extend(compare(cx, &setup, state, &step).await);
        }
    }
    if reads.is_empty() {
        return Err(Error::refused(
            "No recording holds a request to a service that has a fake. Record cases that use no fake, as with `tm test --fixtures --record`.",
        ));
    }
    let mut report = DriftReport::of(reads, BTreeSet::new());
    report.error = match (report.changed, report.same) {
        (0, 0) => {
            Some("No fake could answer a recorded request, so nothing was compared.".to_owned())
        }
        (0, _) => None,
        (changed, _) => Some(format!(
            "{changed} of the fakes' responses are unlike the recorded ones. Correct the fakes."
        )),
    };
    Ok(report)
}

/// Asks a fresh fake for `step`, if it is a fake of that kind.
async fn compare(
    cx: &RequestContext,
    setup: &FakeSetup,
    state: &Value,
    step: &Step,
) -> Option<DriftedRead> {
    let fakes = cx.start_fakes(std::slice::from_ref(setup));
    let fake = fakes.find(step.kind, &setup.fake.name)?;
    let ask = async |request: &Value| fake.answer(step.kind, request, &step.by, &|_| ()).await;
    let mut answer = ask(&step.request).await;
    if answer.as_ref().is_ok_and(|it| it["status"] == 404)
        && let Some(request) = with_own_ids(setup, state, step)
    {
        answer = ask(&request).await;
    }
    let (status, changes, additions) = match answer {
        Ok(own) if own["status"].as_u64() >= Some(400) => {
            let reason = format!(
                "the fake answered {}, so there is no shape to compare",
                own["status"]
            );
            ("unchecked", vec![reason], Vec::new())
        }
        Ok(mut own) => {
            // Few tools tell one success from another, so the bodies decide.
            let (status, real) = (own["status"].clone(), &step.response["status"]);
            if status.as_u64() < Some(300) {
                own["status"] = real.clone();
            }
            let mut found = drift(&own, &step.response, &AGAINST_FAKE);
            if own["status"] != status {
                found.additions.push(format!(
                    "the status is {status} in the fake, and {real} in the recording"
                ));
            }
            let status = if found.changes.is_empty() {
                "same"
            } else {
                "changed"
            };
            (status, found.changes, found.additions)
        }
        Err(reason) => ("unchecked", vec![reason], Vec::new()),
    };
    Some(DriftedRead {
        tool: step.by["tool"]
            .as_str()
            .unwrap_or(&setup.fake.name)
            .to_owned(),
        args: step.by["args"].clone(),
        request: route(step),
        debug_id: None,
        status,
        changes,
        additions,
    })
}

/// The request of `step`, with the ids in its path replaced by some that the fake's `state` has.
fn with_own_ids(setup: &FakeSetup, state: &Value, step: &Step) -> Option<Value> {
    let [method, path] = ["method", "path"].map(|field| plain_text(&step.request[field]));
    let found = setup.fake.route(&method, &path);
    let (route, params) = found.filter(|_| step.kind == StepKind::Http)?;
    let items = route
        .collection()
        .and_then(|it| state.get(it.key.as_ref()?));
    let mut path = route.path.text.clone();
    for (name, recorded) in &params {
        let own = first_value(items.unwrap_or(state), name).unwrap_or(recorded);
        let escaped = plain_text(own).replace('%', "%25").replace('/', "%2F");
        path = path.replace(&format!("{{{name}}}"), &escaped);
    }
    let mut request = step.request.clone();
    request["path"] = path.into();
    Some(request)
}

/// The first number or text in a field called `name`, at any depth.
fn first_value<'a>(within: &'a Value, name: &str) -> Option<&'a Value> {
    match within {
        Value::Array(items) => items.iter().find_map(|item| first_value(item, name)),
        Value::Object(fields) => {
            let own = fields
                .get(name)
                .filter(|it| it.is_string() || it.is_number());
            own.or_else(|| fields.values().find_map(|field| first_value(field, name)))
        }
        _ => None,
    }
}
