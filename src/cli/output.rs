//! The one place that writes a command's result and picks its exit code.

use std::io::{ErrorKind, Write};
use std::process::ExitCode;

use toolmill_workbench::{Error, Outcome, Reply, Result};

use super::check::render_problem;
use super::style::{BAD, DIM, WARN, paint, safe};

/// A reply, and how people see it.
pub struct Shown {
    reply: Reply,
    view: View,
}

enum View {
    Json,
    /// With styles, which go where the output is no terminal.
    Text(String),
    /// For another program, so byte for byte.
    Data(String),
    /// The command wrote its output as it went.
    Nothing,
}

impl Shown {
    pub fn json(reply: Reply) -> Self {
        Self {
            reply,
            view: View::Json,
        }
    }

    pub fn text(reply: Reply, text: String) -> Self {
        Self {
            reply,
            view: View::Text(text),
        }
    }

    /// The success of a command that wrote its output as it went.
    pub fn already() -> Self {
        Self {
            reply: Reply::success(serde_json::json!({})),
            view: View::Nothing,
        }
    }

    pub fn data(reply: Reply, data: String) -> Self {
        Self {
            reply,
            view: View::Data(data),
        }
    }
}

/// For what is shown while a command runs. A reader that has left is no reason to stop it.
pub fn print(text: &str) {
    let mut stdout = anstream::stdout();
    let _ = stdout
        .write_all(text.as_bytes())
        .and_then(|()| stdout.flush());
}

/// A line on stderr.
pub fn tell(line: &str) {
    let _ = writeln!(anstream::stderr(), "{line}");
}

pub fn warn(text: &str) {
    tell(&format!("{} {}", paint(WARN, "warning:"), safe(text)));
}

pub fn tell_failure(text: &str) {
    tell(&format!("{} {}", paint(BAD, "error:"), safe(text)));
}

pub fn tell_error(error: &Error) {
    match error.problems() {
        [] => tell_failure(&error.to_string()),
        problems => problems.iter().for_each(|it| tell(&render_problem(it))),
    }
    if matches!(error, Error::AgentNotFound(_)) {
        tell(&paint(
            DIM,
            "On the command line, that is `tm agents list`.",
        ));
    }
}

pub fn finish(shown: Result<Shown>, json: bool) -> ExitCode {
    let Shown { reply, view } = match shown {
        Ok(shown) => shown,
        Err(error) if json => Shown::json(error.into()),
        Err(error) => {
            tell_error(&error);
            return exit_code(error.outcome());
        }
    };
    let view = match view {
        View::Text(_) | View::Data(_) if json => View::Json,
        view => view,
    };
    let written = match &view {
        View::Json => std::io::stdout().write_all(format!("{:#}\n", reply.body).as_bytes()),
        View::Text(text) => anstream::stdout().write_all(text.as_bytes()),
        View::Nothing => Ok(()),
        View::Data(data) => std::io::stdout().write_all(data.as_bytes()),
    };
    if let Err(error) = written.and_then(|()| std::io::stdout().flush())
        && error.kind() != ErrorKind::BrokenPipe
    {
        tell_failure(&format!(
            "The output cannot be written: {error}. Check where it goes."
        ));
        return exit_code(Outcome::Failed);
    }
    if let Some(error) = reply.body["error"]
        .as_str()
        .filter(|_| !matches!(view, View::Json))
    {
        tell_failure(error);
    }
    exit_code(reply.outcome)
}

/// Also shows help and the version, which the parser reports as errors.
pub fn usage_error(error: &clap::Error) -> ExitCode {
    if error.use_stderr() && std::env::args_os().any(|argument| argument == "--json") {
        let text = error.to_string();
        let text = text.trim_start_matches("error: ").trim();
        return finish(Err(Error::Refused(text.to_owned())), true);
    }
    let _ = error.print();
    exit_code(if error.use_stderr() {
        Outcome::Unstarted
    } else {
        Outcome::Success
    })
}

fn exit_code(outcome: Outcome) -> ExitCode {
    ExitCode::from(match outcome {
        Outcome::Success => 0,
        Outcome::Failed => 1,
        Outcome::Unstarted => 2,
    })
}
