-- An approval that a run waits for has these two.
ALTER TABLE approvals ADD COLUMN run_id TEXT;
ALTER TABLE approvals ADD COLUMN expires_at INTEGER;
CREATE INDEX approvals_by_run ON approvals (run_id) WHERE run_id IS NOT NULL;
CREATE INDEX approvals_by_expiry ON approvals (state, expires_at);

-- The unfinished runs that go on by themselves. One with a `due_at` is for whichever process finds it
-- without a lease. `attempts` counts the processes that took it since it was queued or last waited.
-- One that waits for its user's secrets has an `expires_at`.
CREATE TABLE durable_runs (
    run_id       TEXT NOT NULL PRIMARY KEY,
    due_at       INTEGER,
    environment  TEXT NOT NULL,
    attempts     INTEGER NOT NULL,
    is_cancelled INTEGER NOT NULL,
    setup        TEXT NOT NULL,
    expires_at   INTEGER
) STRICT;
CREATE INDEX expiring_runs ON durable_runs (expires_at) WHERE expires_at IS NOT NULL;
CREATE INDEX due_runs ON durable_runs (due_at) WHERE due_at IS NOT NULL;

-- The deliveries of webhooks that have started a run.
CREATE TABLE deliveries (
    environment TEXT NOT NULL,
    task        TEXT NOT NULL,
    id          TEXT NOT NULL,
    created_at  INTEGER NOT NULL,
    run_id      TEXT NOT NULL,
    PRIMARY KEY (environment, task, id)
) STRICT;
CREATE INDEX deliveries_by_time ON deliveries (created_at);

-- How far each task's schedule has come. `skipped` counts the times since `last_run_id` began.
CREATE TABLE schedules (
    environment TEXT NOT NULL,
    task        TEXT NOT NULL,
    definition  TEXT NOT NULL,
    next_at     INTEGER,
    last_run_id TEXT,
    skipped     INTEGER NOT NULL,
    PRIMARY KEY (environment, task)
) STRICT;

-- The servers that continue runs. They serve this very store, so an export leaves them out.
CREATE TABLE servers (
    id          TEXT NOT NULL PRIMARY KEY,
    environment TEXT NOT NULL,
    expires_at  INTEGER NOT NULL,
    process     TEXT
) STRICT;
