//! `key=value` words, one on each line.

use std::sync::LazyLock;

use serde_json::{Map, Value, json};
use toolmill_workspace::{Given, Parameters};

static PARAMETERS: LazyLock<Parameters> = LazyLock::new(|| {
    let schema = json!({
        "properties": {
            "text": {"type": "string"},
            "day": {"type": "string", "format": "date"},
            "count": {"type": "integer", "default": 1},
            "price": {"type": ["number", "null"], "minimum": 0},
            "flag": {"type": "boolean"},
            "level": {"enum": ["low", 2, true, null]},
            "ids": {"type": "array", "items": {"type": "integer"}},
            "either": {"anyOf": [{"type": "integer"}, {"type": "array", "items": {"type": "boolean"}}]},
            "tree": {"$ref": "#/$defs/tree"},
            "@type": {},
        },
        "$defs": {"tree": {"type": "object", "properties": {
            "size": {"type": "integer", "default": 0},
            "a/b~": {"type": "string"},
            "branches": {"type": "array", "items": {"$ref": "#/$defs/tree"}},
        }}},
    });
    Parameters::new(schema).unwrap()
});

fn read<'a>(words: impl Iterator<Item = &'a str>) -> Result<Map<String, Value>, String> {
    let mut args = Map::new();
    for word in words {
        let (name, given) = Given::parse(word)?;
        assert!(word.starts_with(name));
        let value = match given {
            Given::Text(text) => PARAMETERS.typed(name, text),
            Given::Json(value) => value,
            // No file is opened.
            Given::File(_) => continue,
        };
        if let Some(text) = word.strip_prefix("text=") {
            assert_eq!(value, text);
        }
        PARAMETERS.add_argument(&mut args, name, value)?;
    }
    Ok(args)
}

/// Text stays text, a refusal has a reason, and what passes once passes again unchanged.
pub(crate) fn check(input: &[u8]) -> bool {
    let Ok(args) = read(String::from_utf8_lossy(input).lines()) else {
        return false;
    };
    match PARAMETERS.prepare(args) {
        Ok(prepared) => {
            assert_eq!(PARAMETERS.prepare(prepared.clone()), Ok(prepared));
            true
        }
        Err(reasons) => {
            assert!(!reasons.is_empty());
            false
        }
    }
}
