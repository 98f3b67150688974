-- What a run is found by. `failed` is null until these are filled in, as for a run of an earlier format.
-- `called` and `failed` have a tool's name on each line. `labels` and `words` are in lower case, and only
-- `input` and `words` hold what was said. `conversation` is the id of a chat's first run, and null for that.
ALTER TABLE runs ADD COLUMN called TEXT;
ALTER TABLE runs ADD COLUMN failed TEXT;
ALTER TABLE runs ADD COLUMN labels TEXT;
ALTER TABLE runs ADD COLUMN previous_id TEXT;
ALTER TABLE runs ADD COLUMN conversation TEXT;
ALTER TABLE runs ADD COLUMN in_test INTEGER;
ALTER TABLE runs ADD COLUMN input TEXT;
ALTER TABLE runs ADD COLUMN words TEXT;
CREATE INDEX runs_to_index ON runs (created_at) WHERE failed IS NULL;
CREATE INDEX runs_with_failures ON runs (created_at) WHERE (status IN ('error', 'running') OR failed <> '');
CREATE INDEX runs_by_previous ON runs (previous_id, created_at) WHERE previous_id IS NOT NULL;

-- What a browser has sent, by the key that it chose, so that sending it again repeats nothing. The
-- process at work on one keeps `busy_until` in the future.
CREATE TABLE submissions (
    id         TEXT NOT NULL PRIMARY KEY,
    author     TEXT NOT NULL,
    subject    TEXT NOT NULL,
    created_at INTEGER NOT NULL,
    busy_until INTEGER NOT NULL,
    is_stopped INTEGER NOT NULL,
    reply      TEXT
) STRICT;
CREATE INDEX submissions_by_time ON submissions (created_at);
CREATE INDEX busy_submissions ON submissions (busy_until);
