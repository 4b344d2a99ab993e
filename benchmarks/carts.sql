-- name: outbox_is_empty
SELECT NOT EXISTS (SELECT FROM orderloom.outbox);

-- name: rebuilt
-- Until now, since `caught_up_at` is when the last batch began.
SELECT 'orderloom.view_' || id || '_rows', extract(epoch FROM now() - created_at)::float8
FROM orderloom.view_generations JOIN orderloom.view_progress ON generation = id
WHERE view = $1 AND state = 'next' AND caught_up_at IS NOT NULL;

-- name: complete_rows
SELECT count(*), sum(total) FROM {table} WHERE status = 'COMPLETE';
