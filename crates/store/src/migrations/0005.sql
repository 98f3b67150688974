-- For pairs of filters. Each leaves out the commonest runs, which so cost no more to store.
CREATE INDEX failures_by_name ON runs (name, status, created_at) WHERE status <> 'success';
CREATE INDEX failures_by_user ON runs (user_id, status, created_at) WHERE status <> 'success';
CREATE INDEX runs_by_user_and_name ON runs (user_id, name, created_at) WHERE user_id IS NOT NULL;
