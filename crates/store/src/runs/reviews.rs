//! What was thought of runs afterwards: callers' feedback, and scores against expectations.

use std::collections::HashMap;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::columns::{Json, VariantName, params};
use crate::{Result, Transaction};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Rating {
    #[default]
    Up,
    Down,
}

impl Rating {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Up => "up",
            Self::Down => "down",
        }
    }
}

/// What one caller thought of a run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Feedback {
    pub rating: Rating,
    /// Only for a caller who may read the run's trace.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub comment: Option<String>,
    pub author: String,
    #[schemars(with = "String")]
    pub created_at: Timestamp,
}

/// How a run fared against a named set of expectations.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Score {
    pub name: String,
    pub passed: bool,
    /// They quote the run, so a list of runs leaves them out.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub failures: Vec<String>,
    pub author: String,
    #[schemars(with = "String")]
    pub created_at: Timestamp,
}

/// The feedback on a run, by author, and its scores, by name.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Reviews {
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub feedback: Vec<Feedback>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub scores: Vec<Score>,
}

impl Transaction<'_> {
    /// Stores feedback on a run, in the place of any by the same author.
    pub fn put_feedback(&self, run_id: &str, feedback: &Feedback) -> Result<()> {
        self.put(
            "INSERT INTO feedback VALUES (?1, ?2, ?3, ?4, ?5) ON CONFLICT (run_id, author)
             DO UPDATE SET at = ?3, rating = ?4, comment = ?5",
            params![
                run_id,
                feedback.author,
                feedback.created_at,
                VariantName(feedback.rating),
                feedback.comment
            ],
        )
    }

    /// Stores a run's score, in the place of any with the same name.
    pub fn put_score(&self, run_id: &str, score: &Score) -> Result<()> {
        self.put(
            "INSERT INTO scores VALUES (?1, ?2, ?3, ?4, ?5, ?6) ON CONFLICT (run_id, name)
             DO UPDATE SET at = ?3, author = ?4, passed = ?5, failures = ?6",
            params![
                run_id,
                score.name,
                score.created_at,
                score.author,
                score.passed,
                Json(&score.failures)
            ],
        )
    }

    /// The reviews of those of the runs `ids` that have any.
    pub fn reviews(&self, ids: &[&str]) -> Result<HashMap<String, Reviews>> {
        let mut all = HashMap::<String, Reviews>::new();
        let in_ids = self.sql.dialect().in_list("?1", "text");
        let sql = format!("SELECT * FROM feedback WHERE run_id {in_ids} ORDER BY author");
        self.sql.each_row(&sql, params![Json(ids)], &mut |row| {
            let of_run = all.entry(row.get("run_id")?).or_default();
            of_run.feedback.push(Feedback {
                rating: row.variant("rating")?,
                comment: row.get("comment")?,
                author: row.get("author")?,
                created_at: row.get("at")?,
            });
            Ok(())
        })?;
        let sql = format!("SELECT * FROM scores WHERE run_id {in_ids} ORDER BY name");
        self.sql.each_row(&sql, params![Json(ids)], &mut |row| {
            let of_run = all.entry(row.get("run_id")?).or_default();
            of_run.scores.push(Score {
                name: row.get("name")?,
                passed: row.get("passed")?,
                failures: row.json("failures")?,
                author: row.get("author")?,
                created_at: row.get("at")?,
            });
            Ok(())
        })?;
        Ok(all)
    }

    pub(super) fn delete_reviews(&self, run_id: &str) -> Result<()> {
        self.put("DELETE FROM feedback WHERE run_id = ?1", params![run_id])?;
        self.put("DELETE FROM scores WHERE run_id = ?1", params![run_id])
    }
}
