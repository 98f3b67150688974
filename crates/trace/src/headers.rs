//! Which response headers a finished run's steps keep.

use std::collections::HashMap;

use serde_json::Value;
use toolmill_payload::Payload;

use crate::Run;

/// Drops what only a resumed run needs. Response headers that no hook names are among that, and stay
/// only if a hook passed a whole response on, to a result, a request or a model.
pub(crate) fn drop_extras(run: &mut Run) {
    let steps = run.steps.iter_mut();
    let spare: Vec<_> = steps
        .map(|step| std::mem::take(&mut step.meta.extra).remove("headers"))
        .collect();
    // The responses of one API mostly have the same names, so the run is searched only a few times.
    let mut is_used = HashMap::new();
    let mut is_passed_on = |headers: &Value| {
        let names = headers.as_object().into_iter().flat_map(|all| all.keys());
        *is_used
            .entry(Vec::from_iter(names.cloned()))
            .or_insert_with_key(|names| shows_headers(run, names))
    };
    let kept = spare.into_iter().map(|own| own.filter(&mut is_passed_on));
    let kept: Vec<_> = kept.collect();
    for (step, headers) in run.steps.iter_mut().zip(kept) {
        if let Some(headers) = headers {
            step.response["headers"] = headers;
        }
    }
}

/// Whether a result, an error or a request of `run` has all these headers, as a map or as text.
fn shows_headers(run: &Run, names: &[String]) -> bool {
    fn in_text(text: &str, names: &[String]) -> bool {
        text.contains("headers") && names.iter().all(|name| text.contains(name))
    }
    fn in_value(value: &Value, names: &[String]) -> bool {
        match value {
            Value::String(text) => in_text(text, names),
            Value::Array(items) => items.iter().any(|item| in_value(item, names)),
            Value::Object(fields) => {
                let is_the_map = fields.len() == names.len()
                    && names.iter().all(|name| fields.contains_key(name));
                is_the_map || fields.values().any(|item| in_value(item, names))
            }
            _ => false,
        }
    }
    let calls = || run.tool_calls.iter().chain(&run.handler);
    let mut errors = calls().filter_map(|call| call.error.as_ref());
    // A model's request holds prompts too, and only its messages can hold a response.
    let mut requests = run
        .steps
        .iter()
        .map(|step| step.request.get("messages").unwrap_or(&step.request));
    let in_result = |result: &Payload| {
        let json = result.json();
        names.iter().all(|name| json.contains(name)) && in_value(&result.value(), names)
    };
    calls().any(|call| in_result(&call.result))
        || requests.any(|request| in_value(request, names))
        || errors.any(|error| in_text(error, names))
}
