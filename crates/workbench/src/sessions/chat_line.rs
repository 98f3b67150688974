//! What a line typed into a chat means, in `tm test-chat` and in a session alike.

/// A line typed into a chat: a command, or a message for the agent.
pub enum ChatLine {
    Blank,
    Exit,
    Help,
    /// Forget the conversation.
    New,
    Message,
}

impl ChatLine {
    pub const HELP: &str =
        "Ctrl-C stops an answer, /new forgets the conversation, and Ctrl-D or /exit leaves.";

    pub fn of(line: &str) -> Self {
        match line.trim() {
            "" => Self::Blank,
            "/exit" | "/quit" => Self::Exit,
            "/help" => Self::Help,
            "/new" => Self::New,
            _ => Self::Message,
        }
    }
}
