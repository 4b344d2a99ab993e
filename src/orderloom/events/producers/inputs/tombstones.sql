-- name: read
SELECT had_all_at FROM orderloom.inputs WHERE name = $1;

-- name: write
INSERT INTO orderloom.inputs (name, had_all_at) VALUES ($1, $2)
ON CONFLICT (name) DO UPDATE SET had_all_at = excluded.had_all_at;
