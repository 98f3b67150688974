//! The sections of tm.yaml whose entries other files name.

use crate::reader::Reader;
use crate::{LoadError, Settings};

#[derive(Clone, Copy)]
pub(crate) enum Section {
    Databases,
    Presets,
    Providers,
    Services,
}

impl Settings {
    /// Reports `name`, which is written at `at`, if `section` has no such entry. A broken entry is
    /// reported in tm.yaml itself.
    pub(crate) fn check_named(&self, reader: &mut Reader, at: &str, section: Section, name: &str) {
        let error = match section {
            Section::Databases => self.database(name).err(),
            Section::Presets => self.preset(name).err(),
            Section::Providers => self.provider(name).err(),
            Section::Services => self.service(name).err(),
        };
        if !matches!(error, Some(LoadError::NotFound(_))) {
            return;
        }
        let (kind, known): (_, Vec<_>) = match section {
            Section::Databases => ("database", self.database_names().collect()),
            Section::Presets => ("preset", self.preset_names().collect()),
            Section::Providers => ("provider", self.provider_names().collect()),
            Section::Services => ("service", self.service_names().collect()),
        };
        let help = format!("Add it under `{kind}s` in tm.yaml.");
        reader.unknown(at, (kind, name), known, &help);
    }
}
