use std::sync::LazyLock;

use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, Schema};
use serde_json::{Value, json};

use crate::agent::AgentFile;
use crate::cases::TestFile;
use crate::fake::FakeFile;
use crate::settings::{FORMAT_VERSION, SettingsFile};
use crate::task::TaskFile;
use crate::tool::ToolFile;

/// A kind of file that has a JSON Schema.
#[derive(Clone, Copy, Debug)]
pub enum FileKind {
    Settings,
    Tool,
    /// An agent file's front matter.
    Agent,
    Test,
    Fake,
    Task,
}

impl FileKind {
    pub fn schema(self) -> &'static Value {
        static SETTINGS: LazyLock<Value> = LazyLock::new(with_environments);
        static TOOL: LazyLock<Value> = LazyLock::new(|| generate::<ToolFile>("Toolmill tool"));
        static AGENT: LazyLock<Value> = LazyLock::new(|| generate::<AgentFile>("Toolmill agent"));
        static TEST: LazyLock<Value> = LazyLock::new(|| generate::<TestFile>("Toolmill tests"));
        static FAKE: LazyLock<Value> = LazyLock::new(|| generate::<FakeFile>("Toolmill fake"));
        static TASK: LazyLock<Value> = LazyLock::new(|| generate::<TaskFile>("Toolmill task"));
        match self {
            Self::Settings => &SETTINGS,
            Self::Tool => &TOOL,
            Self::Agent => &AGENT,
            Self::Test => &TEST,
            Self::Fake => &FAKE,
            Self::Task => &TASK,
        }
    }
}

/// Generates the schema of `T` in draft 7 with nothing behind a `$ref`. Every editor reads that,
/// and so does `shape`.
pub(crate) fn generate<T: JsonSchema>(title: &str) -> Value {
    let mut settings = SchemaSettings::draft07();
    settings.inline_subschemas = true;
    // They rewrite keywords that no file's schema has, and every command would wait for them.
    settings.transforms.clear();
    let generator = settings.into_generator();
    let mut schema = generator.into_root_schema_for::<T>().to_value();
    schema["title"] = title.into();
    schema["properties"]["$schema"] =
        json!({"type": "string", "description": "Where an editor finds this schema."});
    schema
}

/// Makes editors flag `keys` of a field's schema. They stay listed, so that the reader can say why it
/// refuses them, and does not call them unknown.
pub(crate) fn forbid(keys: &'static [&'static str]) -> impl FnMut(&mut Schema) {
    move |schema| {
        for key in keys {
            if let Some(property) = schema.pointer_mut(&format!("/properties/{key}")) {
                property["not"] = json!({});
            }
        }
    }
}

/// The schema of tm.yaml once an environment is laid over it.
pub(crate) static RESOLVED_SETTINGS: LazyLock<Value> = LazyLock::new(|| {
    let mut schema = generate::<SettingsFile>("Toolmill settings");
    // Every key is optional. The derive calls them required, since it is told to show no defaults.
    if let Some(schema) = schema.as_object_mut() {
        schema.shift_remove("required");
    }
    schema["properties"]["version"] = json!({
        "description": "The version of the file format.",
        "type": "integer",
        "minimum": 1,
        "maximum": FORMAT_VERSION,
    });
    schema["properties"]["environments"] = json!({
        "description": "Overrides, by name, which `--env NAME` applies. Maps are merged, lists are replaced, and null removes a key.",
        "type": "object",
        "additionalProperties": {"type": ["object", "null"], "properties": {}, "additionalProperties": false},
    });
    schema
});

fn with_environments() -> Value {
    let mut schema = RESOLVED_SETTINGS.clone();
    schema["properties"]["environments"]["additionalProperties"]["properties"] =
        generate::<SettingsFile>("")["properties"].take();
    schema
}

#[cfg(test)]
mod tests {
    use super::FileKind::{Agent, Fake, Settings, Task, Test, Tool};

    #[test]
    fn no_schema_has_a_keyword_that_draft_7_reads_differently() {
        for kind in [Settings, Tool, Agent, Test, Fake, Task] {
            let text = kind.schema().to_string();
            for keyword in ["$ref", "prefixItems", "unevaluatedProperties"] {
                assert!(
                    !text.contains(&format!("\"{keyword}\":")),
                    "{kind:?} has {keyword}"
                );
            }
        }
    }
}
