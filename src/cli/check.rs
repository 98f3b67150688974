//! `tm check`, and how a problem in a file is shown.

use std::collections::BTreeSet;

use annotate_snippets::{AnnotationKind, Level, Origin, Renderer, Snippet};
use serde_json::json;
use toolmill_text::counted;
use toolmill_workbench::{Outcome, Reply, Result};
use toolmill_workspace::{Problem, Workspace};

use super::Desk;
use super::output::{Shown, warn};
use super::style::{BAD, GOOD, paint, safe};

pub fn render_problem(problem: &Problem) -> String {
    let level = if problem.is_error() {
        Level::ERROR
    } else {
        Level::WARNING
    };
    let title = level.primary_title(safe(&problem.message));
    let file = safe(&problem.file);
    // The renderer passes these controls on. The stand-in is as long, so the highlight still fits.
    let source = (problem.source.as_ref())
        .map(|line| line.replace(|c| ('\u{80}'..='\u{9f}').contains(&c), "¿"));
    let group = match &source {
        Some(line) => {
            let (from, to) = problem.highlight;
            let snippet = Snippet::source(line).line_start(problem.line).path(&file);
            title.element(snippet.annotation(AnnotationKind::Primary.span(from..to)))
        }
        None => title.element(Origin::path(&file).line(problem.line)),
    };
    let report = [group.element(Level::HELP.message(safe(&problem.help)))];
    Renderer::styled().render(&report) + "\n"
}

pub fn run(desk: &Desk) -> Result<Shown> {
    let checked = desk.session()?.check()?;
    let errors = checked.problems.iter().filter(|it| it.is_error()).count();
    let warnings = checked.problems.len() - errors;
    let mut fields = json!({
        "errors": errors,
        "warnings": warnings,
        "tools": checked.tools,
        "agents": checked.agents,
        "skills": checked.skills,
        "problems": checked.problems,
    });
    let summary = format!(
        "Checked {}, {} and {}: {}, {}.",
        counted(checked.tools, "tool"),
        counted(checked.agents, "agent"),
        counted(checked.skills, "skill"),
        counted(errors, "error"),
        counted(warnings, "warning"),
    );
    let (outcome, style) = if errors == 0 {
        (Outcome::Success, GOOD)
    } else {
        (Outcome::Unstarted, BAD)
    };
    if errors > 0 && desk.json {
        fields["error"] = format!("{summary} See `problems`.").into();
    }
    let problems: String = checked
        .problems
        .iter()
        .map(|it| render_problem(it) + "\n")
        .collect();
    Ok(Shown::text(
        Reply::new(outcome, fields),
        format!("{problems}{}\n", paint(style, &summary)),
    ))
}

/// For a server, which leaves broken tools out of its list.
pub fn warn_of_broken_tools(workspace: &Workspace) {
    let errors = workspace
        .tool_names()
        .filter_map(|name| workspace.tool(name).err());
    // Many tools may fail on one broken service.
    let errors: BTreeSet<_> = errors.map(|error| error.to_string()).collect();
    errors.iter().flat_map(|it| it.lines()).for_each(warn);
}
