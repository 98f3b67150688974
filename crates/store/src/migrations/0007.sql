-- Large values of runs, each once, by the SHA-256 of its JSON text. `size` is that text's, and
-- `content` is compressed with Zstandard.
CREATE TABLE files (
    hash    TEXT NOT NULL PRIMARY KEY,
    size    INTEGER NOT NULL,
    content BLOB NOT NULL
) STRICT;

-- A holder is a run's id, or the hash of another file. A file that has none is deleted.
CREATE TABLE file_holders (
    holder TEXT NOT NULL,
    hash   TEXT NOT NULL,
    PRIMARY KEY (holder, hash)
) STRICT, WITHOUT ROWID;
CREATE INDEX holders_by_file ON file_holders (hash);

-- What a run under way has added since its row in `runs` was written.
CREATE TABLE journal (
    run_id   TEXT NOT NULL,
    position INTEGER NOT NULL,
    entries  TEXT NOT NULL,
    PRIMARY KEY (run_id, position)
) STRICT;

-- A row of `work` is the lease on the run with its id. Only its owner may write that run.
ALTER TABLE work ADD COLUMN owner TEXT;
ALTER TABLE work ADD COLUMN process TEXT;

-- The replayed runs, which are stored only as long as a test report links to them.
CREATE TABLE replays (
    run_id     TEXT NOT NULL PRIMARY KEY,
    report_id  TEXT NOT NULL,
    has_failed INTEGER NOT NULL
) STRICT, WITHOUT ROWID;
CREATE INDEX replays_by_report ON replays (has_failed, report_id);
