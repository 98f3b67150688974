//! Internal to Toolmill: programs that leave nothing behind, and their terminals.

mod program;
mod pty;
mod scratch;
mod screen;
mod supervisor;

pub use program::{Program, RunningProgram, StdioMode};
pub use pty::Pty;
pub use scratch::ScratchDir;
pub use screen::{Screen, Size};
pub use supervisor::{LEFT_PROCESSES, SUPERVISOR_ARGUMENT, supervisor_main};
