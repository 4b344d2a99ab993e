-- name: sizes
-- Each table with its indexes. A view's tables go by its name.
SELECT coalesce(view || ' ' || split_part(relname, '_', 3), relname), pg_total_relation_size(class.oid)
FROM pg_class AS class
LEFT JOIN orderloom.view_generations ON relname LIKE 'view\_' || id || '\_%'
WHERE relkind = 'r' AND relnamespace::regnamespace::text NOT IN ('pg_catalog', 'information_schema');

-- name: wal
SELECT pg_current_wal_insert_lsn();

-- name: views_have_all_before
-- Both releases have `view_progress`.
SELECT bool_and(coalesce(as_of >= $1, false) AND queued_since IS NULL)
FROM orderloom.view_progress JOIN orderloom.view_generations ON id = generation;

-- name: shown
SELECT (SELECT count(*) FROM orderloom_views.order_history WHERE complete),
       (SELECT count(*) FROM orderloom_views.order_search WHERE status = 'COMPLETE'),
       (SELECT sum(revenue) FROM orderloom_views.sales_by_day);
