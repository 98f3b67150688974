//! A command that goes on until it is stopped, such as `tm serve` or `tm monitor`.

use std::io::{BufRead, BufReader, Read};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, channel};

use serde_json::Value;

use crate::{Output, PATIENCE, wait_until};

/// Dropping it kills the process.
pub struct Running {
    child: Child,
    stdout: Receiver<String>,
    stderr: Receiver<String>,
    told: String,
}

fn lines(pipe: impl Read + Send + 'static) -> Receiver<String> {
    let (sender, receiver) = channel();
    let mut lines = BufReader::new(pipe).lines().map_while(Result::ok);
    std::thread::spawn(move || lines.try_for_each(|line| sender.send(line)));
    receiver
}

/// Sends SIGTERM.
pub fn terminate(child: &Child) {
    use rustix::process::{Pid, Signal, kill_process};
    kill_process(Pid::from_child(child), Signal::TERM).unwrap();
}

impl Running {
    pub fn start(command: &mut Command) -> Self {
        let command = command.stdin(Stdio::null()).stdout(Stdio::piped());
        let mut child = command.stderr(Stdio::piped()).spawn().unwrap();
        Self {
            stdout: lines(child.stdout.take().unwrap()),
            stderr: lines(child.stderr.take().unwrap()),
            told: String::new(),
            child,
        }
    }

    /// The next line of stdout.
    #[track_caller]
    pub fn line(&mut self) -> String {
        match self.stdout.recv_timeout(PATIENCE) {
            Ok(line) => line,
            Err(error) => {
                let rest: Vec<_> = self.stderr.try_iter().collect();
                panic!("no line ({error}):\n{}{}", self.told, rest.join("\n"))
            }
        }
    }

    #[track_caller]
    pub fn json_line(&mut self) -> Value {
        serde_json::from_str(&self.line()).unwrap()
    }

    /// Waits for the next line of stderr that has `part`.
    #[track_caller]
    pub fn tells(&mut self, part: &str) -> String {
        while let Ok(line) = self.stderr.recv_timeout(PATIENCE) {
            self.told += &format!("{line}\n");
            if line.contains(part) {
                return line;
            }
        }
        panic!("expected {part:?} after:\n{}", self.told);
    }

    pub fn id(&self) -> String {
        self.child.id().to_string()
    }

    pub fn terminate(&self) {
        terminate(&self.child);
    }

    pub fn kill(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }

    /// Waits for its end. Gives all of stderr, and what was not read of stdout.
    pub fn output(&mut self) -> Output {
        wait_until("it ends", || self.child.try_wait().unwrap().is_some());
        let rest = |lines: &Receiver<String>| lines.iter().map(|it| it + "\n").collect::<String>();
        Output {
            code: self.child.wait().unwrap().code(),
            stdout: rest(&self.stdout),
            stderr: self.told.clone() + &rest(&self.stderr),
        }
    }

    pub fn stop(&mut self) -> Output {
        self.terminate();
        self.output()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.kill();
    }
}
