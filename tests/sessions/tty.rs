//! A person's terminal, with `tm` running in it.

use std::os::fd::OwnedFd;
use std::process::{Child, Command};
use std::time::Duration;

use rustix::termios::tcgetattr;
use tokio::runtime::Runtime;
use toolmill_terminal::{Pty, SUPERVISOR_ARGUMENT, Screen, Size};
use toolmill_testkit::wait_until;

pub struct Tty {
    pub screen: Screen,
    child: Child,
    pty: Pty,
    end: OwnedFd,
    first_modes: String,
    runtime: Runtime,
}

fn modes(end: &OwnedFd) -> String {
    format!("{:?}", tcgetattr(end).unwrap())
}

impl Tty {
    /// `tm` gives the command for some arguments.
    pub fn open(tm: impl FnOnce(&[&str]) -> Command, args: &[&str]) -> Self {
        Self::open_after("", tm, args)
    }

    /// As [`Self::open`], with `keys` typed before `tm` starts.
    pub fn open_after(keys: &str, tm: impl FnOnce(&[&str]) -> Command, args: &[&str]) -> Self {
        let (runtime, size) = (Runtime::new().unwrap(), Size::new(30, 160));
        let (pty, end) = runtime.block_on(async { Pty::open(size).unwrap() });
        runtime.block_on(pty.write(keys.as_bytes()));
        // A supervisor makes it the controlling terminal, which safe Rust cannot do for a child.
        let parent = std::process::id().to_string();
        let supervisor = [
            SUPERVISOR_ARGUMENT,
            &parent,
            "pty",
            env!("CARGO_BIN_EXE_tm"),
        ];
        let mut command = tm(&[&supervisor, args].concat());
        let copy = || end.try_clone().unwrap();
        command
            .env("TERM", "xterm")
            .stdin(copy())
            .stdout(copy())
            .stderr(copy());
        Self {
            screen: Screen::new(size),
            first_modes: modes(&end),
            child: command.spawn().unwrap(),
            pty,
            end,
            runtime,
        }
    }

    /// Whether there was more to show.
    fn look(&mut self) -> bool {
        let mut buffer = [0; 8192];
        let read = async {
            tokio::time::timeout(Duration::from_millis(20), self.pty.read(&mut buffer)).await
        };
        let count = self.runtime.block_on(read).unwrap_or(0);
        self.screen.show(&buffer[..count]);
        count > 0
    }

    #[track_caller]
    pub fn sees(&mut self, part: &str) {
        wait_until(&format!("the terminal shows {part:?}"), || {
            let has_ended = self.child.try_wait().unwrap().is_some();
            while self.look() {}
            let text = self.screen.text();
            assert!(text.contains(part) || !has_ended, "no {part:?} in:\n{text}");
            text.contains(part)
        });
    }

    pub fn types(&self, keys: &str) {
        self.runtime.block_on(self.pty.write(keys.as_bytes()));
    }

    pub fn resize(&mut self, size: Size) {
        self.screen.resize(size, str::to_owned);
        self.pty.resize(size);
    }

    /// Also asserts that the terminal is left as it was found.
    #[track_caller]
    pub fn exits(&mut self, code: i32) {
        wait_until("it exits", || {
            !self.look() && self.child.try_wait().unwrap().is_some()
        });
        while self.look() {}
        assert_eq!(
            self.child.wait().unwrap().code(),
            Some(code),
            "{}",
            self.screen.text()
        );
        assert_eq!(modes(&self.end), self.first_modes);
        let cells = self.screen.cells();
        assert!(!cells.alternate_screen() && !cells.hide_cursor() && !cells.bracketed_paste());
    }
}

impl Drop for Tty {
    fn drop(&mut self) {
        if self.child.try_wait().unwrap().is_none() {
            toolmill_testkit::terminate(&self.child);
            let _ = self.child.wait();
        }
    }
}
