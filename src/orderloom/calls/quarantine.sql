-- name: left_by_the_dead
-- An excused note marks a subject that was set aside, and stays until that has been run safely.
WITH forgotten AS (
    DELETE FROM orderloom.call_notes
    WHERE work = $1 AND noted_at < now() - interval '1 hour' AND (NOT excused OR subjects = '{}')
    RETURNING id
)
SELECT subjects, node, excused FROM orderloom.call_notes
WHERE work = $1 AND (excused OR node = ANY ($2::text[])) AND id NOT IN (SELECT id FROM forgotten);

-- name: note
INSERT INTO orderloom.call_notes (work, subjects, node) VALUES ($1, $2, $3) RETURNING id;

-- name: strike_out
DELETE FROM orderloom.call_notes WHERE id = $1;

-- name: acquit
UPDATE orderloom.call_notes SET subjects = array_remove(subjects, $2)
WHERE work = $1 AND $2 = ANY (subjects);

-- name: excuse_last_loss
UPDATE orderloom.call_notes SET excused = true
WHERE id = (SELECT max(id) FROM orderloom.call_notes WHERE work = $1 AND subjects = ARRAY[$2::bigint]);
