//! The variables that a workspace has already, which an import must not send to a new address.

use toolmill_workspace::Variables;

/// The variables that are set, and what in the workspace reads each.
pub struct VariablesInUse<'a> {
    pub variables: &'a Variables,
    pub readings: Vec<VariableUse>,
}

/// A variable that something reads. With no service and no tool, that is a provider or a server.
pub struct VariableUse {
    pub variable: String,
    pub service: Option<String>,
    pub tool: Option<String>,
}

impl VariablesInUse<'_> {
    pub(crate) fn readers(&self, variable: &str) -> impl Iterator<Item = &VariableUse> {
        let readings = self.readings.iter();
        readings.filter(move |reading| reading.variable == variable)
    }

    pub(crate) fn is_free(&self, variable: &str) -> bool {
        self.readers(variable).next().is_none() && self.variables.get(variable).is_none()
    }
}

/// What the person is told when `reader` does not get the variable that they might expect.
pub(crate) fn note_on_own(reader: &str, own: &str, usual: &str) -> String {
    format!(
        "{reader} reads {own}, a variable of its own, because {usual} is set already or serves something else. If the credential is the same, give it the same value."
    )
}
