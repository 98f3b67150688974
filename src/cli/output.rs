//! The one place that writes a command's result and picks its exit code.

use std::io::{self, ErrorKind, Write};
use std::process::ExitCode;

use toolmill_api::{Error, Outcome, Reply, Result};
use toolmill_workspace::json::list;

use super::check::render_problem;
use super::style::{BAD, DIM, WARN, paint, safe};

/// A command's result: the reply that `--json` prints, and what is printed without that flag.
pub struct Output(Reply, Format);

#[derive(PartialEq)]
enum Format {
    Json,
    /// Text for people. The reply's `error`, if it has one, follows on stderr.
    Text(String),
    /// Text for people that tells of its own failures.
    Report(String),
    /// Text for another program, written byte for byte.
    Data(String),
    /// Nothing, as the command wrote its output while it ran.
    Streamed,
}

impl Output {
    pub fn json(reply: Reply) -> Self {
        Self(reply, Format::Json)
    }

    pub fn text(reply: Reply, text: String) -> Self {
        Self(reply, Format::Text(text))
    }

    pub fn report(reply: Reply, text: String) -> Self {
        Self(reply, Format::Report(text))
    }

    pub fn data(reply: Reply, data: String) -> Self {
        Self(reply, Format::Data(data))
    }

    pub fn streamed() -> Self {
        Self(Reply::success(()), Format::Streamed)
    }
}

fn write_now(mut stream: impl Write, text: &str) -> io::Result<()> {
    stream.write_all(text.as_bytes())?;
    stream.flush()
}

fn write_json(reply: &Reply) -> io::Result<()> {
    let mut out = io::BufWriter::with_capacity(64 << 10, io::stdout().lock());
    serde_json::to_writer_pretty(&mut out, reply)?;
    write_now(out, "\n")
}

/// Writes text to stdout, without its styles if that is no terminal.
pub fn try_print(text: &str) -> io::Result<()> {
    write_now(anstream::stdout(), text)
}

/// Prints while a command runs. A reader that has left is no reason to stop it.
pub fn print(text: &str) {
    let _ = try_print(text);
}

/// Prints byte for byte while a command runs.
pub fn print_raw(text: &str) {
    let _ = write_now(io::stdout(), text);
}

/// Judges a write to stdout. A reader that has left is no failure, but a full disk is.
pub fn check_written(written: io::Result<()>) -> Result<()> {
    match written {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(Error::Failed(format!(
            "The output cannot be written: {error}. Check where it goes."
        ))),
        _ => Ok(()),
    }
}

/// Writes a line to stderr.
pub fn tell(line: &str) {
    let _ = writeln!(anstream::stderr(), "{line}");
}

/// Writes a dimmed line to stderr.
pub fn hint(text: &str) {
    tell(&paint(DIM, text));
}

pub fn warn(text: &str) {
    tell(&format!("{} {}", paint(WARN, "warning:"), safe(text)));
}

pub fn warn_all(warnings: &[String]) {
    warnings.iter().for_each(|warning| warn(warning));
}

pub fn tell_failure(text: &str) {
    tell(&format!("{} {}", paint(BAD, "error:"), safe(text)));
}

/// Says what the run of `reply` waits for, and how it goes on.
pub fn tell_of_waiting(reply: &Reply) {
    let Some(id) = reply.body["debugId"].as_str().map(safe) else {
        return;
    };
    let named = |field: &str| {
        list(&reply.body[field])
            .iter()
            .filter_map(|it| it.as_str().map(safe))
            .collect::<Vec<_>>()
    };
    let (approvals, secrets) = (named("approvals"), named("missingSecrets"));
    let waiting = paint(WARN, "waiting:");
    if !secrets.is_empty() {
        let flags = String::from_iter(secrets.iter().map(|name| format!(" --user-secret {name}")));
        return tell(&format!(
            "{waiting} The run needs its user's secrets, which are never stored. Its application sends them again, or: tm resume {id}{flags}"
        ));
    }
    tell(&format!(
        "{waiting} The run {id} needs a person's decision. `tm approvals list` shows on what."
    ));
    for id in approvals {
        hint(&format!("  tm approvals approve {id}"));
    }
}

pub fn tell_error(error: &Error) {
    if error.problems().is_empty() {
        tell_failure(&error.to_string());
    }
    for problem in error.problems() {
        tell(&render_problem(problem));
    }
    if matches!(error, Error::AgentNotFound(_)) {
        hint("On the command line, that is `tm agents list`.");
    }
}

/// Writes a command's result, and gives its exit code.
pub fn finish(output: Result<Output>, json: bool) -> ExitCode {
    let Output(reply, format) = match output {
        Ok(Output(reply, format)) if json && format != Format::Streamed => Output::json(reply),
        Ok(output) => output,
        Err(error) if json => Output::json(error.into()),
        Err(error) => {
            tell_error(&error);
            return exit_code(error.outcome());
        }
    };
    let written = match &format {
        Format::Json => write_json(&reply),
        Format::Text(text) | Format::Report(text) => try_print(text),
        Format::Data(data) => write_now(io::stdout(), data),
        Format::Streamed => io::stdout().flush(),
    };
    if let Err(error) = check_written(written) {
        return finish(Err(error), false);
    }
    if reply.outcome == Outcome::Waiting && format != Format::Json {
        tell_of_waiting(&reply);
    }
    if let (Some(error), Format::Text(_) | Format::Data(_)) = (reply.error(), format) {
        tell_failure(error);
    }
    exit_code(reply.outcome)
}

/// Reports a command line that cannot be parsed. The parser gives help and the version so too.
pub fn usage_error(error: &clap::Error) -> ExitCode {
    let is_mistake = error.use_stderr();
    if is_mistake && std::env::args_os().any(|argument| argument == "--json") {
        let text = error.to_string();
        let text = text.trim_start_matches("error: ").trim();
        return finish(Err(Error::refused(text)), true);
    }
    let _ = error.print();
    ExitCode::from(if is_mistake { 2 } else { 0 })
}

fn exit_code(outcome: Outcome) -> ExitCode {
    ExitCode::from(match outcome {
        Outcome::Success => 0,
        Outcome::Failed => 1,
        Outcome::Unstarted => 2,
        Outcome::Waiting => 3,
    })
}
