CREATE INDEX runs_by_name ON runs (name, created_at);
CREATE INDEX runs_by_status ON runs (status, created_at);
CREATE INDEX runs_by_user ON runs (user_id, created_at);

-- The id is a reader's cursor, so it is never used twice.
CREATE TABLE events (
    id      INTEGER PRIMARY KEY AUTOINCREMENT,
    at      INTEGER NOT NULL,
    kind    TEXT NOT NULL,
    actor   TEXT NOT NULL,
    details TEXT NOT NULL
) STRICT;
CREATE INDEX events_by_kind ON events (kind, id);

CREATE TABLE tokens (
    hash       TEXT NOT NULL PRIMARY KEY,
    name       TEXT NOT NULL,
    role       TEXT NOT NULL,
    agent      TEXT,
    created_at INTEGER NOT NULL,
    created_by TEXT NOT NULL,
    expires_at INTEGER,
    revoked_at INTEGER
) STRICT;

-- The files of all revisions, each once, by SHA-256.
CREATE TABLE contents (
    hash    TEXT NOT NULL PRIMARY KEY,
    content BLOB NOT NULL
) STRICT;

-- A manifest is a JSON object from path to hash.
CREATE TABLE revisions (
    id       TEXT NOT NULL PRIMARY KEY,
    manifest TEXT NOT NULL
) STRICT;

-- The highest number is the one being served.
CREATE TABLE releases (
    number     INTEGER PRIMARY KEY,
    revision   TEXT NOT NULL,
    created_at INTEGER NOT NULL,
    author     TEXT NOT NULL,
    reason     TEXT
) STRICT;
