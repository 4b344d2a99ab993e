-- name: read
SELECT rewind FROM orderloom.inputs WHERE name = $1;

-- name: write
INSERT INTO orderloom.inputs (name, rewind) VALUES ($1, $2)
ON CONFLICT (name) DO UPDATE SET rewind = excluded.rewind;
