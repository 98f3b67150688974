//! Results as JUnit XML.

use toolmill_api::testing::CaseReport;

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
            if let Some(first) = case.failures.first() {
                let mut lines = [&case.failures[..], &case.notes].concat();
                lines.extend(case.calls.iter().map(|call| format!("called {call}")));
                lines.extend(case.debug_id.iter().map(|id| format!("debugId {id}")));
                let message = escaped(first.lines().next().unwrap_or_default());
                let text = escaped(&lines.join("\n"));
                xml += &format!(r#"<failure message="{message}">{text}</failure>"#);
            }
            xml += "</testcase>\n";
        }
        xml += "  </testsuite>\n";
    }
    xml + "</testsuites>\n"
}
