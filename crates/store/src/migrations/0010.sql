-- What a caller thought of a run. `rating` is `up` or `down`.
CREATE TABLE feedback (
    run_id  TEXT NOT NULL,
    author  TEXT NOT NULL,
    at      INTEGER NOT NULL,
    rating  TEXT NOT NULL,
    comment TEXT,
    PRIMARY KEY (run_id, author)
) STRICT;
CREATE INDEX feedback_by_rating ON feedback (rating, run_id);

-- How a run fared against the expectations called `name`. `failures` is a JSON list of texts.
CREATE TABLE scores (
    run_id   TEXT NOT NULL,
    name     TEXT NOT NULL,
    at       INTEGER NOT NULL,
    author   TEXT NOT NULL,
    passed   INTEGER NOT NULL,
    failures TEXT NOT NULL,
    PRIMARY KEY (run_id, name)
) STRICT;

-- The other tables are the search index. It is made from `runs`, so an export leaves it out.
-- These runs have ended, and are in no segment yet.
CREATE TABLE search_queue (
    created_at INTEGER NOT NULL,
    run_id     TEXT NOT NULL,
    PRIMARY KEY (created_at, run_id)
) STRICT, WITHOUT ROWID;
INSERT INTO search_queue SELECT created_at, id FROM runs WHERE status <> 'running';

-- Runs that were indexed together. A segment loses its postings once one of its runs is pruned.
CREATE TABLE search_segments (
    id           INTEGER PRIMARY KEY,
    oldest       INTEGER NOT NULL,
    newest       INTEGER NOT NULL,
    has_postings INTEGER NOT NULL
) STRICT;

-- The `created_at` of 64 runs of a segment, as 8 bytes each. A segment's blocks count from 64 times its id.
CREATE TABLE search_times (
    block INTEGER PRIMARY KEY,
    times BLOB NOT NULL
) STRICT;

-- Which runs of a segment have an n-gram with the hash `gram`.
CREATE TABLE search_postings (
    segment   INTEGER NOT NULL,
    gram      INTEGER NOT NULL,
    positions BLOB NOT NULL,
    PRIMARY KEY (segment, gram)
) STRICT, WITHOUT ROWID;
