-- name: claim
-- Leave a locked row alone. Its writer is either alive, or about to have its session ended.
UPDATE orderloom.subscriptions
SET fence = fence + 1, holder = $2, lease_until = clock_timestamp() + make_interval(secs => $3)
WHERE id = (
    SELECT id FROM orderloom.subscriptions
    WHERE id = $1 AND (holder IS NULL OR holder = $2 OR lease_until < clock_timestamp())
    FOR NO KEY UPDATE SKIP LOCKED
)
RETURNING fence, log, offsets, bookmarks, stopped, may_go_on, queued_since IS NOT NULL AS queued,
          caught_up_at IS NOT NULL AS caught_up, EXISTS (
    SELECT FROM orderloom.subscription_successors
    WHERE subscription = id AND successor <> holder AND until > clock_timestamp()
) AS asked;

-- name: ask
SELECT orderloom.ask_for_subscription($1, $2, $3);

-- name: hand_over
-- The lease is short, in case the successor has died since it asked.
UPDATE orderloom.subscriptions SET holder = successor, lease_until = until
FROM orderloom.subscription_successors
WHERE id = $1 AND holder = $2 AND subscription = id AND until > clock_timestamp();

-- name: release
UPDATE orderloom.subscriptions SET holder = NULL, lease_until = NULL
WHERE id = $1 AND holder = $2;

-- name: adopt_log
UPDATE orderloom.subscriptions SET log = $3, offsets = $4
WHERE id = $1 AND fence = $2 RETURNING true;

-- name: renew
UPDATE orderloom.subscriptions SET lease_until = clock_timestamp() + make_interval(secs => $3)
WHERE id = $1 AND fence = $2 AND holder IS NOT NULL RETURNING true;

-- name: advance
UPDATE orderloom.subscriptions
SET offsets = $4,
    bookmarks = coalesce($12, bookmarks),
    as_of = greatest(as_of, $5),
    lease_until = clock_timestamp() + make_interval(secs => $6),
    stopped = NULL, may_go_on = false, error = NULL,
    applied = applied + $7, skipped = skipped + $8, gaps = gaps + $9, conflicts = conflicts + $10,
    apply_delay = coalesce(clock_timestamp() - $11::timestamptz, apply_delay)
WHERE id = $1 AND fence = $2 AND offsets = $3 AND holder IS NOT NULL
RETURNING queued_since IS NOT NULL AS queued, EXISTS (
    SELECT FROM orderloom.subscription_successors
    WHERE subscription = id AND successor <> holder AND until > clock_timestamp()
) AS asked;

-- name: caught_up
-- A view with partitions reads far ahead of its rows, so it counts only once they are built.
UPDATE orderloom.subscriptions SET caught_up_at = coalesce(caught_up_at, now())
WHERE id = $1 AND NOT (
    SELECT count(*) > 1 AND count(queued_since) > 0 FROM orderloom.subscriptions WHERE generation = $1
)
RETURNING true;

-- name: stop
UPDATE orderloom.subscriptions SET stopped = $3, may_go_on = $4 WHERE id = $1 AND fence = $2;

-- name: note_error
UPDATE orderloom.subscriptions SET error = $3 WHERE id = $1 AND fence = $2;

-- name: evict
-- The idle timeout does not end a session whose client froze in the middle of a statement.
SELECT pg_terminate_backend(pid)
FROM orderloom.subscriptions JOIN pg_stat_activity ON backend_xid = subscriptions.xmax
WHERE id = $1 AND usename = current_user AND wait_event_type = 'Client'
  AND state_change < clock_timestamp() - make_interval(secs => $2);
