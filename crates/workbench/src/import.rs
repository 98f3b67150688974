//! Writes tool files from what describes an API.

use crate::{Operation, Result, Session};

impl Session {
    pub fn may_import_tools(&self) -> Result<()> {
        self.caller.allow(Operation::ImportTools)
    }
}
