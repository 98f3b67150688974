//! Internal to Toolmill: the three small languages of a definition file.
//!
//! - [`Template`]: `{{ placeholders }}`, evaluated in this process under a fuel limit.
//! - [`Engine::jq`]: jq filters, in this process when provably cheap and otherwise in a worker.
//! - [`Engine::hook`]: JavaScript, always in a worker, reaching out only through a [`Host`].
//! - [`Engine::run_on_state`]: JavaScript that reaches nothing but a [`State`].
//!
//! A worker is a child process, because only a process can be stopped in the middle of a
//! built-in, or run out of memory or stack, without taking the caller with it.

mod engine;
mod error;
mod hook;
mod jq;
mod js;
mod json;
mod limits;
mod placeholder;
mod queues;
mod stack;
mod state;
mod worker;

pub use engine::{Engine, StateScript};
pub use error::{EvalError, ScriptError, SyntaxError};
pub use hook::{Hook, Host, HostCall};
pub use jq::check_jq;
pub use js::check_js;
pub use limits::Limits;
pub use placeholder::{Expression, Part, Reference, Template};
pub use queues::Capacity;
pub use state::{DifferingPart, State};
pub use worker::worker_main;
