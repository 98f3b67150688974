//! How a case went.

use serde::Serialize;

/// Where a case's answers came from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Source {
    #[default]
    Live,
    Replayed,
    /// Live, and written to its recording.
    Recorded,
}

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct CaseReport {
    pub name: String,
    pub file: String,
    pub line: usize,
    /// `passed` or `failed`.
    pub status: &'static str,
    pub failures: Vec<String>,
    /// That of the first run that failed, or else of the last.
    pub debug_id: Option<String>,
    pub source: Source,
    pub runs: u32,
    pub passes: u32,
    /// Over all its runs, without the judge's.
    pub tokens: u64,
    pub cost: Option<f64>,
    pub duration_ms: f64,
    /// Those of the run that failed.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub calls: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
}

impl CaseReport {
    pub fn has_passed(&self) -> bool {
        self.failures.is_empty()
    }
}

/// For an attribute or for text. XML cannot hold most control characters at all.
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
                let id = case.debug_id.iter().map(|id| format!("debugId {id}"));
                let calls = case.calls.iter().map(|call| format!("called {call}"));
                let lines: Vec<_> = case
                    .failures
                    .iter()
                    .chain(&case.notes)
                    .cloned()
                    .chain(calls)
                    .chain(id)
                    .collect();
                let message = escaped(first.lines().next().unwrap_or_default());
                xml += &format!(
                    r#"<failure message="{message}">{}</failure>"#,
                    escaped(&lines.join("\n"))
                );
            }
            xml += "</testcase>\n";
        }
        xml += "  </testsuite>\n";
    }
    xml + "</testsuites>\n"
}
