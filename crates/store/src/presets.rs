//! Sandbox presets.

use jiff::Timestamp;
use rusqlite::params;
use serde_json::Value;

use crate::columns::{Json, Time};
use crate::{Result, Transaction};

#[derive(Clone, Debug)]
pub struct StoredPreset {
    pub key: String,
    pub name: String,
    pub owner: String,
    pub expires_at: Timestamp,
    /// In the shape of a preset of tm.yaml.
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
        self.rows(sql, params![key, self.time()], |row| {
            Ok(StoredPreset {
                key: row.get("key")?,
                name: row.get("name")?,
                owner: row.get("owner")?,
                expires_at: row.get::<_, Time>("expires_at")?.0,
                definition: row.get::<_, Json<_>>("definition")?.0,
            })
        })
    }

    pub fn put_preset(&self, preset: &StoredPreset) -> Result<()> {
        self.execute(
            "REPLACE INTO presets VALUES (?, ?, ?, ?, ?)",
            params![
                preset.key,
                preset.name,
                preset.owner,
                Time(preset.expires_at),
                Json(&preset.definition)
            ],
        )?;
        Ok(())
    }

    pub fn delete_preset(&self, key: &str) -> Result<()> {
        self.execute("DELETE FROM presets WHERE key = ?", [key])?;
        Ok(())
    }
}
