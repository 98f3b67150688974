//! The end of what a server printed besides its messages.

use toolmill_secrets::Redactor;

/// The bytes kept, which are far more than is shown, so that a secret is whole when it is looked for.
const KEPT: usize = 32 << 10;
const SHOWN: usize = 1500;

#[derive(Default)]
pub(super) struct OutputTail(Vec<u8>);

impl OutputTail {
    pub fn push(&mut self, bytes: &[u8]) {
        self.0.extend_from_slice(bytes);
        if self.0.len() > 2 * KEPT {
            self.0.drain(..self.0.len() - KEPT);
        }
    }

    /// Returns the redacted end of the output, or `None` if there was none.
    pub fn shown(&self, secrets: &Redactor) -> Option<String> {
        let text = secrets.redacted(&String::from_utf8_lossy(&self.0));
        let text = text.trim();
        match text.ceil_char_boundary(text.len().saturating_sub(SHOWN)) {
            _ if text.is_empty() => None,
            0 => Some(text.to_owned()),
            start => Some(format!("…{}", &text[start..])),
        }
    }
}
