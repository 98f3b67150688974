//! Starts a program behind a gateway of its own.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, TcpListener};

use tokio::sync::mpsc;
use toolmill_gateway::{Gateway, Launch, OutputWatcher, Process, StartError};
use toolmill_terminal::ScratchDir;
use toolmill_text::excerpt;
use toolmill_tool::{ProgramScope, StageError};
use toolmill_workspace::{AllowedAddress, Program};

use super::environment::gateway_variables;
use crate::context::RunContext;

/// What a program reads, and who else sees what it writes.
pub(super) struct Streams {
    pub stdin: mpsc::Receiver<Vec<u8>>,
    pub watcher: Option<OutputWatcher>,
}

/// Whether the run relies on seeing all that the program sends. A mock or a fake does, as a dry run does.
pub(super) fn is_isolated(run: &RunContext, program: &Program) -> bool {
    program.isolate && (run.transport.is_dry_run() || run.doubles.is_some())
}

fn unstarted(error: io::Error) -> StageError {
    let advice = match error.kind() {
        ErrorKind::ArgumentListTooLong => {
            "Send a shorter message, or leave {{ input }} out of `command`, so that it goes on stdin.".to_owned()
        }
        ErrorKind::InvalidInput if error.to_string().contains("nul") => {
            "Take NUL characters out of the message.".to_owned()
        }
        _ => format!(
            "Check that {} is writable and its path short, or set TMPDIR.",
            std::env::temp_dir().display()
        ),
    };
    StageError::Input(format!(
        "The program could not be started: {error}. {advice}"
    ))
}

pub(super) async fn start(
    run: &RunContext,
    program: &Program,
    scope: &mut ProgramScope<'_>,
    inherited: BTreeMap<String, OsString>,
    Streams { stdin, watcher }: Streams,
) -> Result<Process, StageError> {
    let (cx, runtime) = (&run.cx, &run.cx.runtime);
    let most = cx.settings().limits.response_size;
    let (mut hosts, mut sockets) = (Vec::new(), Vec::new());
    for allowed in &program.allow {
        match allowed.clone() {
            AllowedAddress::Tcp { host, port } => hosts.push((host, port)),
            AllowedAddress::UnixSocket(path) => sockets.push(path),
        }
    }
    let gateway = Gateway::new(hosts, most).map_err(unstarted)?;
    let free_port = || {
        Ok(TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?
            .local_addr()?
            .port())
    };
    let service_port = program.web.as_ref().map(|_| free_port());
    let service_port = service_port.transpose().map_err(unstarted)?;
    if let Some(port) = service_port {
        scope.set_port(port);
    }
    let mut variables = gateway_variables(cx, program, &gateway);
    variables.extend(scope.variables().map_err(StageError::Input)?);
    let command = scope.command().map_err(StageError::Input)?;
    let folder = &cx.program_root().join(&program.folder);
    if !folder.is_dir() {
        return Err(StageError::Input(format!(
            "The program's folder {} does not exist. Correct `program.folder`.",
            folder.display()
        )));
    }
    let name = command.first().map_or("", String::as_str);
    let path = variables.get("PATH").map(OsString::from);
    if which::which_in(name, path.as_ref().or(inherited.get("PATH")), folder).is_err() {
        return Err(StageError::Input(format!(
            "The program '{}' is not on the PATH, or is no executable file in {}. Install it, or correct the command.",
            excerpt(name, 200),
            folder.display()
        )));
    }
    let scratch = ScratchDir::create(&ulid::Ulid::generate().to_string()).map_err(unstarted)?;
    let launch = Launch {
        helper: &runtime.worker,
        tasks: &runtime.programs,
        stop: runtime.stop_programs.child_token(),
        command,
        folder,
        inherited,
        variables,
        allowed_sockets: is_isolated(run, program).then_some(sockets),
        service_port,
        stdin,
        max_output: most,
        watcher,
    };
    Process::start(gateway, scratch, launch).await.map_err(|error| match error {
        StartError::Other(error) => unstarted(error),
        StartError::Isolation(error) => StageError::Input(format!(
            "The program was not started, since this system cannot keep it from the network ({error}). On Ubuntu, allow that with `sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0`. Otherwise write `isolate: false` under `program`, or pass --no-isolate to `tm exec`; a request that bypasses the gateway is then sent."
        )),
    })
}
