-- Times are microseconds since 1970. Days are YYYY-MM-DD in UTC.

CREATE TABLE runs (
    id           TEXT NOT NULL PRIMARY KEY,
    created_at   INTEGER NOT NULL,
    kind         TEXT NOT NULL,
    name         TEXT NOT NULL,
    status       TEXT NOT NULL,
    user_id      TEXT,
    parent_id    TEXT,
    dry_run      INTEGER NOT NULL,
    total_tokens INTEGER NOT NULL,
    cost         REAL,
    duration_ms  REAL NOT NULL,
    trace        TEXT NOT NULL,
    tape         TEXT NOT NULL
) STRICT;
CREATE INDEX runs_by_time ON runs (created_at);

-- One row for each model call.
CREATE TABLE ledger (
    id                 INTEGER PRIMARY KEY,
    at                 INTEGER NOT NULL,
    day                TEXT NOT NULL,
    run_id             TEXT NOT NULL,
    root_id            TEXT NOT NULL,
    user_id            TEXT,
    agent              TEXT,
    provider           TEXT NOT NULL,
    model              TEXT NOT NULL,
    prompt_tokens      INTEGER NOT NULL,
    completion_tokens  INTEGER NOT NULL,
    total_tokens       INTEGER NOT NULL,
    cached_tokens      INTEGER NOT NULL,
    cache_write_tokens INTEGER NOT NULL,
    thinking_tokens    INTEGER NOT NULL,
    cost               REAL,
    price              TEXT
) STRICT;

-- The ledger's sums, so that a budget check reads at most 31 rows.
CREATE TABLE spend (
    scope  TEXT NOT NULL,
    id     TEXT NOT NULL,
    day    TEXT NOT NULL,
    tokens INTEGER NOT NULL,
    usd    REAL NOT NULL,
    PRIMARY KEY (scope, id, day)
) STRICT, WITHOUT ROWID;

CREATE TABLE agents (
    key        TEXT NOT NULL PRIMARY KEY,
    kind       TEXT NOT NULL,
    owner      TEXT NOT NULL,
    version    INTEGER NOT NULL,
    created_at INTEGER NOT NULL,
    updated_at INTEGER NOT NULL,
    expires_at INTEGER,
    definition TEXT NOT NULL
) STRICT;

-- A null definition marks a deletion.
CREATE TABLE agent_versions (
    key        TEXT NOT NULL,
    version    INTEGER NOT NULL,
    at         INTEGER NOT NULL,
    author     TEXT NOT NULL,
    reason     TEXT,
    kind       TEXT NOT NULL,
    definition TEXT,
    PRIMARY KEY (key, version)
) STRICT;

CREATE TABLE presets (
    key        TEXT NOT NULL PRIMARY KEY,
    name       TEXT NOT NULL,
    owner      TEXT NOT NULL,
    expires_at INTEGER NOT NULL,
    definition TEXT NOT NULL
) STRICT;

CREATE TABLE notes (
    id      INTEGER PRIMARY KEY AUTOINCREMENT,
    source  TEXT NOT NULL,
    agent   TEXT NOT NULL,
    user_id TEXT,
    at      INTEGER NOT NULL,
    text    TEXT NOT NULL
) STRICT;
CREATE INDEX notes_by_agent ON notes (agent, source, user_id);

CREATE TABLE approvals (
    id         TEXT NOT NULL PRIMARY KEY,
    agent      TEXT NOT NULL,
    state      TEXT NOT NULL,
    created_at INTEGER NOT NULL,
    author     TEXT NOT NULL,
    reason     TEXT,
    decided_by TEXT,
    request    TEXT NOT NULL
) STRICT;
