-- name: versions
SELECT flow, flow_version, orderloom.now() AS now FROM orderloom.ended_versions;

-- name: due
-- The orders of version $2 of flow $1 that ended before $4 and have no unfinished ancestor: the
-- failed ones if $3, else the complete ones. The test of `created_at` changes no result, but lets
-- the index pass over newer orders.
FROM orderloom.orders
WHERE status IN ('COMPLETE', 'FAILED') AND (flow, flow_version, status = 'FAILED')
    = ($1::text, $2::integer, $3::boolean)
  AND created_at <= $4 AND updated_at <= $4
  AND (parent IS NULL OR NOT EXISTS (
      WITH RECURSIVE ancestors AS (
          SELECT above.status, above.parent FROM orderloom.orders above WHERE above.id = orders.parent
          UNION
          SELECT above.status, above.parent
          FROM ancestors JOIN orderloom.orders above ON above.id = ancestors.parent
      )
      SELECT FROM ancestors WHERE status NOT IN ('COMPLETE', 'FAILED')
  ))

-- name: count
SELECT count(*) {due}

-- name: next_batch
SELECT number, id {due} AND number > $5 ORDER BY number LIMIT $6

-- name: all_details
SELECT order_number, details::text FROM orderloom.order_details
WHERE order_number = ANY ($1::bigint[])
UNION ALL
SELECT order_number, details::text FROM orderloom.order_revisions WHERE order_number = ANY ($1);

-- name: prune
-- The orders $3 of version $2 of flow $1. Each order in $4 names the person at the same place in $5.
WITH due AS MATERIALIZED (
    SELECT id, number FROM orderloom.orders WHERE id = ANY ($3::text[]) FOR UPDATE SKIP LOCKED
), details AS (
    DELETE FROM orderloom.order_details WHERE order_number = ANY (ARRAY(SELECT number FROM due))
    RETURNING order_number AS number, revision
), pruned AS (
    DELETE FROM orderloom.orders WHERE id = ANY (ARRAY(SELECT id FROM due))
    RETURNING id, number, status, version, idempotency_key, parent, rerun_of
), audit AS (
    DELETE FROM orderloom.audit WHERE order_number = ANY (ARRAY(SELECT number FROM pruned))
), revisions AS (
    DELETE FROM orderloom.order_revisions WHERE order_number = ANY (ARRAY(SELECT number FROM pruned))
), signals AS (
    DELETE FROM orderloom.signals WHERE order_number = ANY (ARRAY(SELECT number FROM pruned))
), signal_keys AS (
    DELETE FROM orderloom.signal_keys WHERE order_id = ANY (ARRAY(SELECT id FROM pruned))
), remembered AS (
    INSERT INTO orderloom.pruned_names
    SELECT orderloom.name_digest('', id) FROM pruned
    UNION ALL
    SELECT orderloom.name_digest($1, idempotency_key) FROM pruned WHERE idempotency_key IS NOT NULL
    UNION ALL
    SELECT digest FROM orderloom.keyed_signal_digests
    WHERE order_id = ANY (ARRAY(SELECT id FROM pruned))
    ON CONFLICT DO NOTHING
), owned AS (
    INSERT INTO orderloom.pruned_owners (owner, order_id)
    SELECT orderloom.person_digest(person), id
    FROM pruned JOIN unnest($4::text[], $5::text[]) AS named (id, person) USING (id)
    UNION ALL
    SELECT orderloom.name_digest('', owner), owned
    FROM pruned, LATERAL (VALUES (parent, id), (rerun_of, id), (id, rerun_of)) AS tie (owner, owned)
    WHERE num_nulls(owner, owned) = 0
), published AS (
    INSERT INTO orderloom.outbox (event_type, entity_key, entity_version)
    SELECT $1 || '.Details.v' || $2::integer, id, revision + 1 FROM pruned JOIN details USING (number)
    UNION ALL
    SELECT $1 || '.Progress.v1', id, version + 1 FROM pruned
), counted AS (
    INSERT INTO orderloom.pruned_counts SELECT $1, status, count(*) FROM pruned GROUP BY status
    ON CONFLICT (flow, status) DO UPDATE SET orders = pruned_counts.orders + excluded.orders
)
SELECT count(*) FROM pruned
