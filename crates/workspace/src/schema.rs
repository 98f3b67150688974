use std::sync::OnceLock;

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde_json::{Value, json};

use crate::agent::AgentFile;
use crate::cases::TestFile;
use crate::settings::{FORMAT_VERSION, SettingsFile};
use crate::tool::ToolFile;

/// A kind of file that has a JSON Schema.
#[derive(Clone, Copy, Debug)]
pub enum FileKind {
    Settings,
    Tool,
    /// An agent file's front matter.
    Agent,
    Test,
}

impl FileKind {
    /// Its schema for editors: draft 7 with nothing behind a `$ref`, which all of them read.
    pub fn schema(self) -> Value {
        self.generate(SchemaSettings::draft07().with(|settings| settings.inline_subschemas = true))
    }

    /// The same schema with `$ref`s, which files are checked against. Every command makes it, and
    /// inlining would be a quarter of a short command's work.
    pub(crate) fn shape(self) -> &'static Value {
        static SHAPES: [OnceLock<Value>; 4] = [const { OnceLock::new() }; 4];
        SHAPES[self as usize].get_or_init(|| self.generate(SchemaSettings::default()))
    }

    fn generate(self, settings: SchemaSettings) -> Value {
        match self {
            Self::Settings => with_environments(generate::<SettingsFile>(settings, "settings")),
            Self::Tool => generate::<ToolFile>(settings, "tool"),
            Self::Agent => generate::<AgentFile>(settings, "agent"),
            Self::Test => generate::<TestFile>(settings, "tests"),
        }
    }
}

fn generate<T: JsonSchema>(settings: SchemaSettings, what: &str) -> Value {
    let mut schema = settings
        .into_generator()
        .into_root_schema_for::<T>()
        .to_value();
    schema["title"] = format!("Toolmill {what}").into();
    schema["properties"]["$schema"] =
        json!({"type": "string", "description": "Where an editor finds this schema."});
    schema
}

fn with_environments(mut schema: Value) -> Value {
    // Every key is optional. The derive calls them required, since it is told to show no defaults.
    if let Some(schema) = schema.as_object_mut() {
        schema.shift_remove("required");
    }
    // Put in afterwards, since `json!` copies what it is given, and slowly.
    let mut layer = json!({
        "type": ["object", "null"],
        "properties": null,
        "additionalProperties": false,
    });
    layer["properties"] = schema["properties"].clone();
    schema["properties"]["version"] = json!({
        "description": "The version of the file format.",
        "type": "integer",
        "minimum": 1,
        "maximum": FORMAT_VERSION,
    });
    schema["properties"]["environments"] = json!({
        "description": "`--env NAME` lays one of these over the other keys: maps merge, lists replace, null removes.",
        "type": "object",
    });
    schema["properties"]["environments"]["additionalProperties"] = layer;
    schema
}
