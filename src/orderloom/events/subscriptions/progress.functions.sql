-- How far each subscription has come, for a subscriber to read in one snapshot with its own tables.
CREATE VIEW orderloom.subscription_progress AS
SELECT id AS subscription, log, offsets, stopped, caught_up_at,
       applied, skipped, gaps, conflicts, apply_delay,
       as_of AS read_as_of,
       -- What has been read but still waits in the subscriber's queue holds this back.
       CASE WHEN as_of IS NOT NULL THEN nullif(least(as_of, queue.since), '-infinity') END AS as_of,
       queue.since IS NOT NULL AS queued,
       CASE WHEN lease_until > now() THEN regexp_replace(holder, '/\w+$', '') END AS holder
FROM orderloom.subscriptions AS own,
LATERAL (
    -- A view's first partition stands for them all.
    SELECT least(own.queued_since, min(queued_since)) FROM orderloom.subscriptions
    WHERE generation = own.id AND partition > 0
) AS queue (since);

-- Takes the `as_of` of the oldest work in a subscriber's queue, and says whether there is any.
CREATE FUNCTION orderloom.note_queue(subscription integer, since timestamptz, part integer = 0)
RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    UPDATE orderloom.subscriptions SET queued_since = since
    WHERE partition = part AND subscription IN (id, generation)
      AND queued_since IS DISTINCT FROM since;
    RETURN since IS NOT NULL;
END $$;
