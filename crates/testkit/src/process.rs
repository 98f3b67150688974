//! Processes that a test started, or had tm start, by their ids.

use std::process::{Command, Stdio};

/// A zombie is not: in a container nothing may be there to reap it.
pub fn is_running(id: &str) -> bool {
    if cfg!(target_os = "linux") {
        let state = std::fs::read_to_string(format!("/proc/{id}/stat"));
        return state.is_ok_and(|it| !it.contains(") Z "));
    }
    signal("0", id)
}

/// Whether the signal `name`, such as INT, could be sent.
pub fn signal(name: &str, id: &str) -> bool {
    let mut kill = Command::new("/bin/sh");
    kill.args(["-c", "kill -s $0 $1", name, id]);
    kill.stderr(Stdio::null()).status().unwrap().success()
}
