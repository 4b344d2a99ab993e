-- name: newest
SELECT id, number FROM ({parts}) AS found ORDER BY number DESC LIMIT {limit}

-- name: part_among_few
-- For conditions that have an index of their own: ids, a parent, trouble.
(SELECT id, number FROM orderloom.orders WHERE {conditions} ORDER BY number DESC LIMIT {limit})

-- name: part_unfinished
(SELECT newest.* FROM unnest({statuses}::text[]) AS wanted (status), LATERAL (
    SELECT id, number FROM orderloom.orders
    WHERE orders.status = wanted.status AND {conditions}
    ORDER BY number DESC LIMIT {limit}
) AS newest)

-- name: part_ended
(SELECT newest.* FROM orderloom.ended_versions kind, unnest({statuses}::text[]) AS wanted (status),
LATERAL (
    SELECT id, number FROM orderloom.orders
    WHERE orders.status IN ('COMPLETE', 'FAILED')
      AND (orders.status = 'FAILED') = (wanted.status = 'FAILED')
      AND (orders.flow, orders.flow_version) = (kind.flow, kind.flow_version) AND {conditions}
    ORDER BY number DESC LIMIT {limit}
) AS newest
WHERE {kinds})

-- name: count
SELECT count(*) FROM ({matches}) AS matches

-- name: documents
-- A page ends early once its orders hold {most_bytes} bytes. The first left out has no document.
SELECT page.number AS place, document.*
FROM (
    SELECT id, number,
           sum(octet_length(details::text) + octet_length(results::text))
               OVER (ORDER BY number DESC ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS before
    FROM ({matches}) AS matches, LATERAL (
        SELECT details, results FROM orderloom.order_documents WHERE id = matches.id LIMIT 1
    ) AS contents
) AS page LEFT JOIN LATERAL (
    SELECT * FROM orderloom.order_documents
    WHERE id = page.id AND coalesce(before, 0) < {most_bytes} LIMIT 1
) AS document ON true
ORDER BY place DESC

-- name: summaries
-- The details stay in the database: fifty large ones would be megabytes at each refresh.
SELECT matches.*, flow, flow_version, parent_key, progress, cause, created_at, late, paused, (
    SELECT json_object_agg(key, left(value #>> '{{}}', 60)) FROM (
        SELECT key, value FROM orderloom.order_details, json_each(details)
        WHERE order_number = matches.number AND json_typeof(value) IN ('string', 'number')
        LIMIT 2
    ) AS first_fields
) AS fields
FROM ({matches}) AS matches, LATERAL (
    SELECT flow, flow_version, parent_key, progress, cause, created_at,
           late AND status NOT IN ('COMPLETE', 'FAILED') AS late,
           orderloom.is_held_up(flow, status, in_flight, current_step, limit_name, limit_key) AS paused
    FROM orderloom.orders WHERE id = matches.id LIMIT 1
) AS found
ORDER BY number DESC

-- name: ids_from
-- A range, because under most collations the primary key cannot serve LIKE.
SELECT id FROM orderloom.orders WHERE id >= $1 ORDER BY id LIMIT $2;

-- name: ids_with_key
SELECT id FROM orderloom.orders WHERE flow = ANY ($1) AND idempotency_key = $2;

-- name: if_before
number < {}::bigint

-- name: if_statuses
orders.status = ANY ({}::text[])

-- name: if_ids
id = ANY ({}::text[])

-- name: if_flow
flow = {}::text

-- name: if_flows
flow = ANY ({}::text[])

-- name: if_version
flow_version = {}::integer

-- name: if_parent
parent = {}::text

-- name: if_since
created_at >= {}::timestamptz

-- name: if_until
created_at <= {}::timestamptz

-- name: if_step
CASE WHEN orders.status = 'FAILED' THEN progress -> 'failure' ->> 'step' ELSE current_step END = {}::text

-- name: if_needs_attention
(attention IS NOT NULL) = {}::boolean

-- name: if_late
(late AND orders.status NOT IN ('COMPLETE', 'FAILED')) = {}::boolean

-- name: if_paused
(EXISTS (SELECT FROM orderloom.flow_pauses) AND orderloom.is_held_up(
    orders.flow, orders.status, in_flight, current_step, limit_name, limit_key
)) = {}::boolean

-- name: part_late
-- The sum keeps the planner from walking every unfinished order for the sake of their order.
(SELECT id, number FROM orderloom.orders WHERE late AND late_at IS NOT NULL AND {conditions}
 ORDER BY number + 0 DESC LIMIT {limit})

-- name: if_in_trouble
((cause IS NOT NULL OR attention IS NOT NULL) AND orders.status NOT IN ('COMPLETE', 'FAILED'))
    = {}::boolean

-- name: if_cause
coalesce(cause, attention) = {}::text

-- name: if_wording
(SELECT wording FROM orderloom.last_error(number)) = {}::text

-- name: if_error
CASE WHEN orders.status = 'FAILED' THEN (
    SELECT true FROM orderloom.audit
    WHERE order_number = number AND strpos(lower(message), lower({0}::text)) > 0
      AND message IS NOT NULL AND entries -> 0 ->> 0 IN ('failed', 'timed_out', 'lost')
    UNION ALL
    SELECT true WHERE CASE WHEN cause = 'signal_timeout'
        THEN strpos(lower(progress -> 'failure' ->> 'message'), lower({0}::text)) > 0 END
    LIMIT 1
) WHEN cause IS NOT NULL OR attention IS NOT NULL THEN (
    SELECT strpos(lower(concat_ws(' ', cause, coalesce(error, progress -> 'failure' ->> 'message'))), lower({0}::text)) > 0
    FROM orderloom.last_error(number)
) END
