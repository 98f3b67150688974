//! Stored agents. Each change reads, checks and writes in one transaction.

mod change;
mod cli;
mod export;
mod history;
mod import;
mod list;
mod notes;
mod patch;
mod sandbox;
mod save;

pub(crate) use change::Agents;
pub(crate) use cli::lacking;
pub use export::write_agent_file;
pub(crate) use history::times_of_other_agents;
pub use list::stored_tool_lists;
pub use notes::hand_over_notes;
pub(crate) use patch::color_objection;
