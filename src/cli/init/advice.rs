//! What `tm init` tells a new user to do next.

use std::collections::BTreeSet;
use std::path::Path;

use serde::Serialize;
use toolmill_api::Result;
use toolmill_runtime::RequestContext;
use toolmill_text::counted;
use toolmill_workbench::check::check;
use toolmill_workspace::Problem;

/// A built-in provider that needs a key, with a small model to start with.
#[derive(Clone, Copy, Serialize)]
struct HostedModel {
    variable: &'static str,
    provider: &'static str,
    model: &'static str,
}

const HOSTED_MODELS: [HostedModel; 4] = [
    HostedModel {
        variable: "OPENAI_API_KEY",
        provider: "openai",
        model: "gpt-5-nano",
    },
    HostedModel {
        variable: "ANTHROPIC_API_KEY",
        provider: "anthropic",
        model: "claude-haiku-4-5",
    },
    HostedModel {
        variable: "GEMINI_API_KEY",
        provider: "gemini",
        model: "gemini-2.5-flash",
    },
    HostedModel {
        variable: "OPENROUTER_API_KEY",
        provider: "openrouter",
        model: "openai/gpt-oss-120b",
    },
];

const STEPS: &str = "  tm test
  tm test-tool daysBetween from=2026-01-01 to=2026-12-25
  tm test-chat assistant \"How many days are there from 2026-01-01 to 2026-12-25?\"
";

const CHAT_MODEL: &str = if cfg!(feature = "local-model") {
    "The chat uses the embedded model, which is downloaded on first use. tm.yaml shows how to choose another."
} else {
    "This build has no embedded model, so choose a model in tm.yaml before you chat."
};

/// What a new workspace's surroundings mean for the next steps.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Advice {
    /// The models whose provider's key is in the environment or in `.env`.
    available_models: Vec<HostedModel>,
    /// A project may have other data under tests/ or tools/, which would stop `tm test`.
    invalid_files: BTreeSet<String>,
}

impl Advice {
    pub fn for_workspace(cx: &RequestContext) -> Result<Self> {
        let has_key = |hosted: &HostedModel| {
            let key = cx.workspace.variables().get(hosted.variable);
            key.is_some_and(|key| !key.trim().is_empty())
        };
        let errors = check(cx)?.problems.into_iter().filter(Problem::is_error);
        Ok(Self {
            available_models: HOSTED_MODELS.into_iter().filter(has_key).collect(),
            invalid_files: errors.map(|problem| problem.file).collect(),
        })
    }

    /// The advice for someone in the folder from which `folder` leads to the workspace.
    pub fn render(&self, folder: &Path) -> String {
        let mut text = "Next:\n".to_owned();
        if !folder.as_os_str().is_empty() && folder != Path::new(".") {
            let mut folder = folder.to_string_lossy().into_owned();
            // `cd` would take it for an option.
            if folder.starts_with('-') {
                folder.insert_str(0, "./");
            }
            let quoted = shlex::try_quote(&folder).unwrap_or_default();
            text += &format!("  cd {quoted}\n");
        }
        match self.invalid_files.first() {
            Some(first) => text + &self.how_to_mend(first),
            None => text + &format!("{STEPS}\n{CHAT_MODEL}\n") + &self.how_to_use_keys(),
        }
    }

    fn how_to_mend(&self, first: &str) -> String {
        format!(
            "  tm check

That lists the errors in {} that this folder already had, starting with {first}.
If those are not meant for tm, delete the files that it wrote above, except .gitignore.
Then give the workspace a folder of its own: tm init my-agents
",
            counted(self.invalid_files.len(), "file")
        )
    }

    /// The user adds the preset, since tm never starts to spend money unasked.
    fn how_to_use_keys(&self) -> String {
        let Some((first, others)) = self.available_models.split_first() else {
            return String::new();
        };
        let preset = |hosted: &HostedModel| {
            let (provider, model) = (hosted.provider, hosted.model);
            format!("default: {{provider: {provider}, model: {model}}}")
        };
        let mut text = format!(
            "\n{} is set. To chat with that provider, which may charge you, add this to tm.yaml:\n\npresets:\n  {}\n",
            first.variable,
            preset(first)
        );
        for other in others {
            text += &format!(
                "  # {}    # or this, with {}\n",
                preset(other),
                other.variable
            );
        }
        text
    }
}

#[cfg(test)]
mod tests {
    use toolmill_workspace::built_in_key_names;

    use super::HOSTED_MODELS;

    #[test]
    fn every_built_in_key_has_a_model() {
        let known = HOSTED_MODELS.map(|hosted| hosted.variable);
        assert_eq!(Vec::from_iter(built_in_key_names()), known);
    }
}
