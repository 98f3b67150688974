//! Sandbox presets.

use jiff::Timestamp;
use serde_json::Value;

use crate::columns::{Json, params};
use crate::{Result, Transaction};

/// A model preset that was saved in the store, until it expires.
#[derive(Clone, Debug)]
pub struct StoredPreset {
    pub key: String,
    pub name: String,
    pub owner: String,
    pub expires_at: Timestamp,
    /// The settings, in the shape of a preset of tm.yaml.
    pub definition: Value,
}

impl Transaction<'_> {
    pub fn preset(&self, key: &str) -> Result<Option<StoredPreset>> {
        Ok(self.find_presets(Some(key))?.pop())
    }

    pub fn presets(&self) -> Result<Vec<StoredPreset>> {
        self.find_presets(None)
    }

    fn find_presets(&self, key: Option<&str>) -> Result<Vec<StoredPreset>> {
        let sql = "SELECT * FROM presets WHERE (?1 IS NULL OR key = ?1) AND expires_at > ?2
                   ORDER BY key";
        self.rows(sql, params![key, self.now], |row| {
            Ok(StoredPreset {
                key: row.get("key")?,
                name: row.get("name")?,
                owner: row.get("owner")?,
                expires_at: row.get("expires_at")?,
                definition: row.json("definition")?,
            })
        })
    }

    pub fn put_preset(&self, preset: &StoredPreset) -> Result<()> {
        self.put(
            "INSERT INTO presets VALUES (?1, ?2, ?3, ?4, ?5) ON CONFLICT (key) DO UPDATE
             SET name = ?2, owner = ?3, expires_at = ?4, definition = ?5",
            params![
                preset.key,
                preset.name,
                preset.owner,
                preset.expires_at,
                Json(&preset.definition)
            ],
        )
    }

    pub fn delete_preset(&self, key: &str) -> Result<()> {
        self.put("DELETE FROM presets WHERE key = ?1", params![key])
    }
}
