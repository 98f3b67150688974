-- The agent that asked for a run, and may therefore read it.
ALTER TABLE runs ADD COLUMN started_by TEXT;
CREATE INDEX runs_by_starter ON runs (started_by, created_at) WHERE started_by IS NOT NULL;

-- What the model calls under way may cost each spender. A process renews its rows.
CREATE TABLE reservations (
    call       TEXT NOT NULL,
    scope      TEXT NOT NULL,
    id         TEXT NOT NULL,
    day        TEXT NOT NULL,
    tokens     INTEGER NOT NULL,
    usd        REAL NOT NULL,
    expires_at INTEGER NOT NULL,
    PRIMARY KEY (call, scope, id)
) STRICT;

-- At most one row: the files of the store's own folder when they were last known to be published.
CREATE TABLE published_folder (
    revision TEXT NOT NULL PRIMARY KEY,
    number   INTEGER NOT NULL
) STRICT;
