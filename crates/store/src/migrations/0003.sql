-- A session has the id of the approval that lets it start. `seen_at` is its host's last sign of life.
CREATE TABLE sessions (
    id         TEXT NOT NULL PRIMARY KEY,
    state      TEXT NOT NULL,
    created_at INTEGER NOT NULL,
    seen_at    INTEGER,
    details    TEXT NOT NULL
) STRICT;
CREATE INDEX sessions_by_state ON sessions (state, created_at);

-- What a session's terminal shows now.
CREATE TABLE screens (
    session TEXT NOT NULL PRIMARY KEY,
    version INTEGER NOT NULL,
    details TEXT NOT NULL
) STRICT;

-- What waits for a session's host to take it.
CREATE TABLE inputs (
    id      INTEGER PRIMARY KEY AUTOINCREMENT,
    session TEXT NOT NULL,
    details TEXT NOT NULL
) STRICT;

CREATE INDEX approvals_by_agent ON approvals (agent);
CREATE INDEX approvals_by_state ON approvals (state, created_at);
