//! Placeholders in plain data: a row's in a case, and the arguments' in a mock or a stub.

use serde_json::{Map, Value};
use toolmill_script::{Expression, Part, Template};
use toolmill_text::plain_text;

/// A filled-in value. `None` is a string that was one placeholder, and has no value.
pub(crate) type Filled = Result<Option<Value>, String>;

/// `value`, with `fill` applied to each string that may hold a placeholder.
pub(crate) fn fill_strings(value: &Value, fill: &impl Fn(&str) -> Filled) -> Filled {
    Ok(Some(match value {
        Value::String(text) if text.contains("{{") => return fill(text),
        Value::Array(items) => {
            let fill_item = |item| fill_strings(item, fill).transpose();
            items
                .iter()
                .filter_map(fill_item)
                .collect::<Result<_, _>>()?
        }
        Value::Object(map) => {
            let mut filled = Map::new();
            for (key, item) in map {
                filled.extend(fill_strings(item, fill)?.map(|item| (key.clone(), item)));
            }
            filled.into()
        }
        other => other.clone(),
    }))
}

/// One placeholder alone keeps its value's type. In longer text, null and nothing are empty.
pub(crate) fn fill_template(
    template: &Template,
    evaluate: impl Fn(&Expression) -> Filled,
) -> Filled {
    if let Some(expression) = template.sole_expression() {
        return evaluate(expression);
    }
    let mut filled = String::new();
    for part in template.parts() {
        match part {
            Part::Text(written) => filled.push_str(written),
            Part::Expression(expression) => {
                let value = evaluate(expression)?.filter(|value| !value.is_null());
                filled.extend(value.as_ref().map(plain_text));
            }
        }
    }
    Ok(Some(filled.into()))
}

pub(crate) fn evaluate(expression: &Expression, scope: &Map<String, Value>) -> Filled {
    let value = expression.evaluate(scope);
    value.map_err(|error| format!("`{}` failed: {error}", expression.source()))
}

/// `text` as a template, if it reads `args` and nothing else. A response may well hold the
/// placeholders of some other program.
pub(crate) fn template_over_arguments(text: &str) -> Option<Template> {
    let template = Template::parse(text).ok()?;
    let is_ours = template.references().next().is_some()
        && template.references().all(|read| read.root == "args");
    is_ours.then_some(template)
}

/// A mock or a `dry_run_response`, with its placeholders over `args` filled in.
pub fn fill_arguments(response: &Value, args: &Value) -> Result<Value, String> {
    let scope = Map::from_iter([("args".to_owned(), args.clone())]);
    let filled = fill_strings(response, &|text| match template_over_arguments(text) {
        Some(template) => fill_template(&template, |expression| evaluate(expression, &scope)),
        None => Ok(Some(text.into())),
    });
    filled.map(Option::unwrap_or_default).map_err(|reason| {
        format!("In the mock or the `dry_run_response`, {reason}. Correct that placeholder.")
    })
}
