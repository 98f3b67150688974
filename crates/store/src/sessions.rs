//! Live sessions. Their screens and input pass through the store, so any process can take part.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::columns::{Json, Row, VariantName, params};
use crate::{AgentKind, Result, Transaction};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum SessionState {
    Pending,
    Running,
    Rejected,
    Exited,
}

impl SessionState {
    pub fn is_live(self) -> bool {
        matches!(self, Self::Pending | Self::Running)
    }
}

/// Its JSON is stored, so fields may be added but never changed.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct StoredSession {
    pub session_id: String,
    pub agent_id: String,
    pub state: SessionState,
    /// `None` for a code agent.
    pub kind: Option<AgentKind>,
    /// Whether the agent was made for it, and goes with it.
    pub is_throwaway: bool,
    pub author: String,
    /// 1 for a session that no other session's agent asked for.
    pub depth: u32,
    #[schemars(with = "String")]
    pub created_at: Timestamp,
    #[schemars(with = "Option<String>")]
    pub started_at: Option<Timestamp>,
    #[schemars(with = "Option<String>")]
    pub ended_at: Option<Timestamp>,
    pub exit_code: Option<i32>,
    /// Why it ended, unless its program ended well by itself. While it is pending, why it cannot start.
    pub reason: Option<String>,
    /// Of its last run.
    pub debug_id: Option<String>,
    /// When a host last said that it is there. It has a column of its own.
    #[serde(skip)]
    pub seen_at: Option<Timestamp>,
}

/// What a session's terminal shows.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct StoredScreen {
    pub rows: u16,
    pub columns: u16,
    /// Escape sequences that draw it.
    pub picture: String,
    /// Its text, with the lines that have scrolled away.
    pub text: String,
}

/// Something that a viewer sends to a session.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum SessionInput {
    /// Keystrokes, as a keyboard sends them.
    Keys(String),
    /// A message, then Enter.
    Line(String),
    Size(u32, u32),
    /// A request to stop, with the name of who made it.
    Stop(String),
}

fn read_session(row: &Row<'_>) -> Result<StoredSession> {
    Ok(StoredSession {
        seen_at: row.get("seen_at")?,
        ..row.json("details")?
    })
}

impl Transaction<'_> {
    /// Stores a new session, or a new state of one. A session that has ended takes no more input.
    pub fn put_session(&self, session: &StoredSession, actor: &str) -> Result<()> {
        let id = &session.session_id;
        self.put(
            "INSERT INTO sessions VALUES (?1, ?2, ?3, ?4, ?5) ON CONFLICT (id) DO UPDATE
             SET state = ?2, seen_at = ?4, details = ?5",
            params![
                id,
                VariantName(session.state),
                session.created_at,
                session.seen_at,
                Json(session)
            ],
        )?;
        if !session.state.is_live() {
            self.put("DELETE FROM inputs WHERE session = ?1", params![id])?;
        }
        let details = json!({
            "action": session.state,
            "sessionId": id,
            "agentKey": session.agent_id,
            "exitCode": session.exit_code,
            "reason": session.reason,
        });
        self.add_event("session", actor, &details)
    }

    pub fn session(&self, id: &str) -> Result<Option<StoredSession>> {
        let sql = "SELECT * FROM sessions WHERE id = ?1";
        self.row(sql, params![id], read_session)
    }

    /// Lists the pending and running sessions, the newest first.
    pub fn live_sessions(&self) -> Result<Vec<StoredSession>> {
        let sql =
            "SELECT * FROM sessions WHERE state IN ('pending', 'running') ORDER BY created_at DESC";
        self.rows(sql, &[], read_session)
    }

    /// Lists the sessions that have ended, the newest first.
    pub fn ended_sessions(&self, limit: u32) -> Result<Vec<StoredSession>> {
        let sql = "SELECT * FROM sessions WHERE state IN ('rejected', 'exited')
                   ORDER BY created_at DESC LIMIT ?1";
        self.rows(sql, params![limit], read_session)
    }

    /// Records that a session's host is alive, or with `None` that it is leaving.
    pub fn touch_session(&self, id: &str, seen_at: Option<Timestamp>) -> Result<()> {
        let sql = "UPDATE sessions SET seen_at = ?2 WHERE id = ?1";
        self.put(sql, params![id, seen_at])
    }

    pub fn put_screen(&self, session: &str, screen: &StoredScreen) -> Result<()> {
        self.put(
            "INSERT INTO screens VALUES (?1, 1, ?2) ON CONFLICT (session) DO UPDATE
             SET version = screens.version + 1, details = ?2",
            params![session, Json(screen)],
        )
    }

    /// Returns a number that grows with each change to the screen, from 0.
    pub fn screen_version(&self, session: &str) -> Result<i64> {
        let sql = "SELECT coalesce(max(version), 0) FROM screens WHERE session = ?1";
        self.scalar(sql, params![session])
    }

    pub fn screen(&self, session: &str) -> Result<StoredScreen> {
        let sql = "SELECT details FROM screens WHERE session = ?1";
        let found = self.row(sql, params![session], |row| row.json("details"))?;
        Ok(found.unwrap_or_default())
    }

    pub fn add_input(&self, session: &str, input: &SessionInput) -> Result<()> {
        let sql = "INSERT INTO inputs (session, details) VALUES (?1, ?2)";
        self.put(sql, params![session, Json(input)])
    }

    pub fn inputs_waiting(&self, session: &str) -> Result<i64> {
        let sql = "SELECT count(*) FROM inputs WHERE session = ?1";
        self.scalar(sql, params![session])
    }

    /// Removes and returns the waiting input, the oldest first. None is kept, since it may be a
    /// password.
    pub fn take_inputs(&self, session: &str) -> Result<Vec<SessionInput>> {
        let sql = "DELETE FROM inputs WHERE session = ?1 RETURNING id, details";
        let mut inputs: Vec<(i64, SessionInput)> = self.rows(sql, params![session], |row| {
            Ok((row.get("id")?, row.json("details")?))
        })?;
        inputs.sort_by_key(|(id, _)| *id);
        Ok(inputs.into_iter().map(|(_, input)| input).collect())
    }

    /// Deletes old screens. A screen holds what a run said, so it is kept for as long as runs are.
    pub(crate) fn prune_screens(&self, before: Timestamp, most: u32) -> Result<usize> {
        let sql = "DELETE FROM screens WHERE session IN
                   (SELECT id FROM sessions JOIN screens ON session = id
                    WHERE state = 'exited' AND seen_at < ?1 LIMIT ?2)";
        self.sql.execute(sql, params![before, most])
    }
}
