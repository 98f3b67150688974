//! What all reports share, and results as JUnit XML.

use std::collections::{BTreeMap, HashMap};

use toolmill_api::testing::CaseReport;

/// The cases that failed, in order, with those of one cause together.
pub fn failure_groups(cases: &[CaseReport]) -> Vec<Vec<&CaseReport>> {
    let mut groups: Vec<Vec<_>> = Vec::new();
    let mut places = HashMap::new();
    for case in cases.iter().filter(|case| !case.has_passed()) {
        let next = groups.len();
        let place = case
            .cause
            .as_ref()
            .map(|it| *places.entry(it).or_insert(next));
        match place.and_then(|place| groups.get_mut(place)) {
            Some(group) => group.push(case),
            None => groups.push(vec![case]),
        }
    }
    groups
}

/// pass^k on one line, for the powers of two and the greatest k.
pub fn reliability(pass_k: &BTreeMap<u32, f64>) -> Option<String> {
    let (most, _) = pass_k.last_key_value()?;
    let shown = pass_k
        .iter()
        .filter(|(k, _)| k.is_power_of_two() || *k == most);
    // Rounded down, so that only a suite that never failed shows 100%.
    let percent = |chance: &f64| (chance * 100.0 + 1e-9).floor();
    let shown = shown.map(|(k, chance)| format!("pass^{k} {}%", percent(chance)));
    Some(Vec::from_iter(shown).join(" · "))
}

/// Escapes an attribute or a text. XML cannot hold most control characters at all.
fn escaped(text: &str) -> String {
    let escape = |c: char| match c {
        '&' | '<' | '>' | '"' | '\n' | '\t' => format!("&#{};", u32::from(c)),
        c if c.is_control() || matches!(c, '\u{fffe}' | '\u{ffff}') => {
            c.escape_unicode().to_string()
        }
        c => c.to_string(),
    };
    text.chars().map(escape).collect()
}

fn counts(cases: &[CaseReport]) -> String {
    let failures = cases.iter().filter(|case| !case.has_passed()).count();
    let seconds = cases.iter().map(|case| case.duration_ms).sum::<f64>() / 1000.0;
    format!(
        r#"tests="{}" failures="{failures}" errors="0" time="{seconds:.3}""#,
        cases.len()
    )
}

/// JUnit XML, with a suite for each file.
pub fn junit(cases: &[CaseReport]) -> String {
    let mut xml = format!(
        "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites name=\"tm test\" {}>\n",
        counts(cases)
    );
    for suite in cases.chunk_by(|a, b| a.file == b.file) {
        let file = escaped(&suite[0].file);
        xml += &format!("  <testsuite name=\"{file}\" {}>\n", counts(suite));
        for case in suite {
            let (name, line, seconds) = (escaped(&case.name), case.line, case.duration_ms / 1000.0);
            xml += &format!(
                r#"    <testcase name="{name}" classname="{file}" file="{file}" line="{line}" time="{seconds:.3}">"#
            );
            if case.runs > 1 {
                let CaseReport {
                    runs,
                    passes,
                    flaky,
                    ..
                } = case;
                xml += &format!(
                    r#"<properties><property name="runs" value="{runs}"/><property name="passes" value="{passes}"/><property name="flaky" value="{flaky}"/></properties>"#
                );
            }
            let flaky = format!("flaky: {} of {} runs passed", case.passes, case.runs);
            if case.flaky && case.has_passed() {
                // This is Surefire's element for a test that passed after failing.
                let text = escaped(&case.notes.join("\n"));
                xml += &format!(
                    r#"<flakyFailure message="{flaky}" type="flaky"><stackTrace>{text}</stackTrace></flakyFailure>"#
                );
            }
            if let Some(first) = case.failures.first() {
                let mut lines = [&case.failures[..], &case.notes].concat();
                lines.extend(case.calls.iter().map(|call| format!("called {call}")));
                lines.extend(case.debug_id.iter().map(|id| format!("debugId {id}")));
                let message = escaped(first.lines().next().unwrap_or_default());
                let text = escaped(&lines.join("\n"));
                xml += &format!(r#"<failure message="{message}">{text}</failure>"#);
            }
            if case.flaky {
                xml += &format!("<system-out>{flaky}</system-out>");
            }
            xml += "</testcase>\n";
        }
        xml += "  </testsuite>\n";
    }
    xml + "</testsuites>\n"
}
