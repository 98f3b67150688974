//! `tm check`, and how a problem in a file is shown.

use annotate_snippets::{AnnotationKind, Level, Origin, Renderer, Snippet};
use serde_json::json;
use toolmill_api::{Outcome, Reply, Result};
use toolmill_text::counted;
use toolmill_workbench::check::check;
use toolmill_workspace::Problem;

use super::CommandContext;
use super::output::Output;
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
    let is_c1_control = |c| ('\u{80}'..='\u{9f}').contains(&c);
    let source = problem.source.as_ref();
    let source = source.map(|line| line.replace(is_c1_control, "¿"));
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

pub fn run(cmd: &CommandContext) -> Result<Output> {
    let checked = check(&cmd.request()?)?;
    let problems = &checked.problems;
    let errors = problems.iter().filter(|problem| problem.is_error()).count();
    let warnings = problems.len() - errors;
    let mut reply = Reply::success(json!({
        "errors": errors,
        "warnings": warnings,
        "tools": checked.tools,
        "agents": checked.agents,
        "skills": checked.skills,
        "problems": problems,
    }));
    let summary = format!(
        "Checked {}, {} and {}: {}, {}.",
        counted(checked.tools, "tool"),
        counted(checked.agents, "agent"),
        counted(checked.skills, "skill"),
        counted(errors, "error"),
        counted(warnings, "warning"),
    );
    let rendered = problems.iter().map(render_problem);
    let mut text: String = rendered.map(|problem| problem + "\n").collect();
    text += &(paint(if errors == 0 { GOOD } else { BAD }, &summary) + "\n");
    if errors > 0 {
        reply.fail(Outcome::Unstarted, format!("{summary} See `problems`."));
    }
    Ok(Output::report(reply, text))
}
