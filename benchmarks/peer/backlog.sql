-- name: ended
SELECT count(*) FROM dbos.workflow_status WHERE status IN ('SUCCESS', 'ERROR');

-- name: seconds_from_first_start
-- A queued workflow starts when it is dequeued, so filling the queue does not count.
SELECT (max(updated_at) - min(coalesce(started_at_epoch_ms, created_at))) / 1000.0
FROM dbos.workflow_status;

-- name: outcomes
SELECT steps, count(*) FROM (
    SELECT string_agg(replace(function_name, '_async', ''), ' ' ORDER BY function_id) AS steps
    FROM dbos.operation_outputs JOIN dbos.workflow_status USING (workflow_uuid)
    WHERE status = 'SUCCESS'
    GROUP BY workflow_uuid
) AS workflows
GROUP BY steps;
