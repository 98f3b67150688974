-- A browser's cookie, by its hash, and the token that it stands for. A link that waits has no token.
CREATE TABLE sign_ins (
    hash       TEXT NOT NULL PRIMARY KEY,
    token_hash TEXT,
    owns_token INTEGER NOT NULL,
    expires_at INTEGER NOT NULL
) STRICT;

-- Runs under way. A process renews its rows, so those of a killed one lapse.
CREATE TABLE work (
    id         TEXT NOT NULL PRIMARY KEY,
    agent      TEXT NOT NULL,
    expires_at INTEGER NOT NULL
) STRICT;

CREATE INDEX ledger_by_day ON ledger (day);

CREATE TABLE test_reports (
    id         TEXT NOT NULL PRIMARY KEY,
    created_at INTEGER NOT NULL,
    summary    TEXT NOT NULL,
    cases      TEXT NOT NULL
) STRICT;
