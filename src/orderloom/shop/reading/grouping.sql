-- These run on a temporary SQLite database.

-- name: create
CREATE TABLE rows (line integer PRIMARY KEY, reference text, row blob)

-- name: add
INSERT INTO rows VALUES (?, ?, ?)

-- name: by_order
-- A row with no reference stands alone.
SELECT min(line) OVER (PARTITION BY coalesce(reference, line)) AS first_line, row
FROM rows
ORDER BY first_line, line
