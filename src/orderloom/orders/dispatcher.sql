-- name: survey
SELECT orderloom.survey($1, $2, $3, $4);

-- name: assign
SELECT orderloom.assign($1, $2, $3);

-- name: take_back_blocked
SELECT orderloom.take_back_blocked($1, $2);

-- name: stranded
SELECT orderloom.stranded($1) AS id;

-- name: fold_endings
-- Rows older than $1 seconds become one row per span of $2 seconds. Only whole spans are folded.
WITH folded AS (
    DELETE FROM orderloom.endings
    WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM orderloom.endings
        WHERE span < make_interval(secs => $2)
          AND at < date_bin(make_interval(secs => $2), now() - make_interval(secs => $1), 'epoch')
        FOR UPDATE SKIP LOCKED
    ))
    RETURNING *
)
INSERT INTO orderloom.endings (at, span, flow, status, orders)
SELECT date_bin(make_interval(secs => $2), at, 'epoch'), make_interval(secs => $2),
       flow, status, sum(orders)
FROM folded
GROUP BY 1, flow, status;
