-- Copies the store's three runs over the past year, among 25 users. Of every ten copies, five are
-- an agent's run, four a tool's, and one a tool's that failed. Each has words of its own to be found
-- by: a serial number and a random token. Only the older half says `formerly`.
PRAGMA synchronous = OFF;
PRAGMA journal_mode = OFF;
PRAGMA cache_size = -500000;
BEGIN;

CREATE TEMP TABLE originals AS SELECT row_number() OVER (ORDER BY created_at) AS place, * FROM runs;
CREATE TEMP TABLE calls AS SELECT * FROM ledger;
CREATE TEMP TABLE entries AS SELECT details ->> 'debugId' AS run_id, * FROM events;
CREATE TEMP TABLE copies AS
WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < :count)
SELECT printf('%026d', n) AS id,
       originals.id AS original,
       originals.created_at - (:count - n + 1) * (31536000000000 / :count) AS at,
       'user-' || (n / 10 % 25) AS user_id,
       printf('ref-%07d %s %s', n, lower(hex(randomblob(16))), iif(n <= :count / 2, 'formerly ', '')) AS own_words
FROM numbers CROSS JOIN originals
WHERE place = CASE WHEN n % 10 < 5 THEN 1 WHEN n % 10 < 9 THEN 2 ELSE 3 END;

INSERT INTO runs
SELECT c.id, c.at, kind, name, status, c.user_id, parent_id, dry_run, total_tokens, cost,
       duration_ms, replace(trace, original, c.id), tape, started_by, called, failed,
       lower(name || ' ' || c.user_id), previous_id, conversation, in_test, input, words || own_words
FROM copies c CROSS JOIN originals o WHERE o.id = original;

INSERT INTO search_queue SELECT at, id FROM copies;

INSERT INTO ledger
SELECT NULL, c.at, date(c.at / 1000000, 'unixepoch'), c.id, c.id, c.user_id, agent, provider, model,
       prompt_tokens, completion_tokens, total_tokens, cached_tokens, cache_write_tokens,
       thinking_tokens, cost, price
FROM copies c CROSS JOIN calls WHERE run_id = original;

INSERT INTO events
SELECT NULL, c.at, kind, actor, replace(details, original, c.id)
FROM copies c CROSS JOIN entries WHERE run_id = original;

DELETE FROM spend;
INSERT INTO spend
SELECT 'workspace', '', day, sum(total_tokens), 0 FROM ledger GROUP BY day
UNION ALL SELECT 'agent', agent, day, sum(total_tokens), 0 FROM ledger GROUP BY agent, day
UNION ALL SELECT 'user', coalesce(user_id, ''), day, sum(total_tokens), 0 FROM ledger GROUP BY 2, day;

COMMIT;
PRAGMA journal_mode = WAL;
