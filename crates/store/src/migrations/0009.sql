-- The globs of the agents that a token of the role `app` may run, as a JSON list.
ALTER TABLE tokens ADD COLUMN runs TEXT;

-- The requests over HTTP that started a run of an agent. `fingerprint` is a hash of the request, and
-- `transcript` one of the conversation's text, by which a later request finds the run.
CREATE TABLE run_requests (
    run_id          TEXT NOT NULL PRIMARY KEY,
    created_at      INTEGER NOT NULL,
    author          TEXT NOT NULL,
    agent           TEXT NOT NULL,
    fingerprint     TEXT NOT NULL,
    idempotency_key TEXT,
    transcript      TEXT,
    has_ended       INTEGER NOT NULL,
    has_written     INTEGER NOT NULL,
    is_abandoned    INTEGER NOT NULL,
    is_cancelled    INTEGER NOT NULL
) STRICT;
CREATE INDEX requests_by_time ON run_requests (created_at);
CREATE UNIQUE INDEX requests_by_key ON run_requests (author, idempotency_key) WHERE idempotency_key IS NOT NULL;
CREATE INDEX requests_by_fingerprint ON run_requests (fingerprint, created_at);
CREATE INDEX requests_by_transcript ON run_requests (transcript, created_at) WHERE transcript IS NOT NULL;

-- What a run has streamed, kept for a short while so that any replica can go on with the stream.
-- `events` is a JSON list, and `last` the number of its last event.
CREATE TABLE run_streams (
    run_id     TEXT NOT NULL,
    last       INTEGER NOT NULL,
    created_at INTEGER NOT NULL,
    events     TEXT NOT NULL,
    PRIMARY KEY (run_id, last)
) STRICT;
CREATE INDEX streams_by_time ON run_streams (created_at);
