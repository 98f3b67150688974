//! Our end of a pseudo-terminal.

use std::io;
use std::os::fd::OwnedFd;

use rustix::fs::{Mode, OFlags};
use rustix::pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt};
use rustix::termios::{Winsize, tcsetwinsize};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use crate::Size;

/// Our end of a pseudo-terminal.
pub struct Pty(AsyncFd<OwnedFd>);

impl Pty {
    /// Opens a pseudo-terminal. Returns our end, and the program's.
    pub fn open(size: Size) -> io::Result<(Self, OwnedFd)> {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY;
        // Set at once where that is possible, since another thread may be starting a process.
        #[cfg(target_os = "linux")]
        let flags = flags | OpenptFlags::CLOEXEC;
        let ours = openpt(flags)?;
        rustix::io::fcntl_setfd(&ours, rustix::io::FdFlags::CLOEXEC)?;
        grantpt(&ours)?;
        unlockpt(&ours)?;
        let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
        let theirs = rustix::fs::open(ptsname(&ours, Vec::new())?, flags, Mode::empty())?;
        rustix::io::ioctl_fionbio(&ours, true)?;
        #[expect(
            deprecated,
            reason = "its successor is unsafe, and it is sound for an owned descriptor"
        )]
        let pty = Self(AsyncFd::new(ours)?);
        pty.resize(size);
        Ok((pty, theirs))
    }

    pub fn resize(&self, size: Size) {
        let size = Winsize {
            ws_row: size.rows(),
            ws_col: size.columns(),
            ws_xpixel: 0,
            ws_ypixel: 0,
        };
        let _ = tcsetwinsize(&self.0, size);
    }

    /// Reads the program's output. Returns 0 once the other end is closed.
    pub async fn read(&self, buffer: &mut [u8]) -> usize {
        // A program that never stops writing must not keep this thread from its other tasks.
        tokio::task::yield_now().await;
        let read = |end: &OwnedFd| Ok(rustix::io::read(end, &mut *buffer)?);
        self.0.async_io(Interest::READABLE, read).await.unwrap_or(0)
    }

    /// Writes to the program. If it has gone, the rest is dropped.
    pub async fn write(&self, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            let Ok(mut ready) = self.0.writable().await else {
                return;
            };
            if ready.ready().is_write_closed() {
                return;
            }
            match ready.try_io(|end| Ok(rustix::io::write(end, bytes)?)) {
                Ok(Ok(written)) => bytes = &bytes[written..],
                Ok(Err(_)) => return,
                Err(_would_block) => {}
            }
        }
    }
}
