//! Names within a provider's alphabet and length.

use std::collections::HashSet;

use crate::Format;

/// The characters and the length that a provider allows in a name.
#[derive(Clone, Copy)]
pub(crate) struct NameRules {
    /// The characters that are allowed besides ASCII letters and digits.
    punctuation: &'static str,
    longest: usize,
    starts_with_letter: bool,
}

impl NameRules {
    pub const PLAIN: Self = Self {
        punctuation: "_-",
        longest: 64,
        starts_with_letter: false,
    };

    pub fn for_tools(format: Format) -> Self {
        match format {
            Format::Gemini => Self {
                punctuation: "_-.:",
                longest: 128,
                starts_with_letter: true,
            },
            _ => Self::PLAIN,
        }
    }

    /// The rule for a tool's top-level arguments, where a format has one.
    pub fn for_arguments(format: Format) -> Option<Self> {
        (format == Format::Anthropic).then_some(Self {
            punctuation: "_-.",
            ..Self::PLAIN
        })
    }

    /// `name` if it fits, else a spelling that no other name has.
    pub fn fit(self, name: &str) -> String {
        let spelled = self.respell(name);
        if spelled == name && name.len() <= self.longest {
            spelled
        } else {
            self.with_digest(&spelled, name)
        }
    }

    /// A distinct spelling for each name. One that fits keeps its own; a digest is added to another
    /// only where it is too long or its spelling is taken, since models copy plain names better.
    pub fn fit_all(self, names: &[&str]) -> Vec<String> {
        let mut taken: HashSet<String> = names.iter().map(|&name| name.to_owned()).collect();
        let fit = |&name: &&str| {
            let spelled = self.respell(name);
            if spelled.len() <= self.longest && (spelled == name || taken.insert(spelled.clone())) {
                spelled
            } else {
                self.with_digest(&spelled, name)
            }
        };
        names.iter().map(fit).collect()
    }

    fn respell(self, name: &str) -> String {
        let allowed = |c: char| c.is_ascii_alphanumeric() || self.punctuation.contains(c);
        let mut spelled = name.replace(|c| !allowed(c), "_");
        let starts_well = spelled
            .starts_with(|c: char| !self.starts_with_letter || c.is_ascii_alphabetic() || c == '_');
        if !starts_well {
            spelled.insert(0, '_');
        }
        spelled
    }

    fn with_digest(self, spelled: &str, name: &str) -> String {
        let suffix = format!("_{:08x}", toolmill_text::name_digest(name));
        toolmill_text::head(spelled, self.longest - suffix.len()).to_owned() + &suffix
    }
}
