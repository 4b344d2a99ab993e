-- name: all
SELECT source, state FROM orderloom.source_states;

-- name: declare
WITH earlier AS (DELETE FROM orderloom.source_states WHERE source = '')
INSERT INTO orderloom.source_states (source) SELECT unnest($1::text[]) ON CONFLICT DO NOTHING;

-- name: lock
INSERT INTO orderloom.source_states (source) VALUES ($1)
ON CONFLICT (source) DO UPDATE SET source = excluded.source
RETURNING state;

-- name: save
UPDATE orderloom.source_states SET state = $2 WHERE source = $1;
