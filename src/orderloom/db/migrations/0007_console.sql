-- Browsers that are signed in, and links that will sign one in. Only a token's hash is stored.
CREATE TABLE orderloom.console_tokens (
    digest     bytea       PRIMARY KEY,
    kind       text        NOT NULL CONSTRAINT known_kind CHECK (kind IN ('session', 'link')),
    -- The digest of the API key that it stands for, which only the token's holder can unseal.
    sealed_key bytea       NOT NULL,
    expires_at timestamptz NOT NULL
);

-- The unfinished orders, counted by where they stand. With a large backlog the planner would
-- rather read the whole table, ended orders and all.
CREATE FUNCTION orderloom.count_open_orders() RETURNS TABLE (
    flow text, status text, step text, orders bigint, waiting bigint, stuck bigint,
    due bigint, due_since timestamptz
) LANGUAGE plpgsql STABLE SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
BEGIN
    RETURN QUERY
    SELECT o.flow, o.status, current_step, count(*), count(waiting_for), count(attention),
           count(*) FILTER (WHERE due_at <= orderloom.now()),
           min(due_at) FILTER (WHERE due_at <= orderloom.now())
    FROM orderloom.orders o
    WHERE o.status IN ('SCHEDULED', 'IN_PROGRESS', 'ROLLING_BACK')
    GROUP BY 1, 2, 3;
END $$;

-- For the plot of lag: in each ten seconds in which a live view moved, where it stood just before.
-- No sample means that it stood still, so an outage is on record with nobody awake to record it.
CREATE TABLE orderloom.lag_samples (
    view  text        NOT NULL,
    span  timestamptz NOT NULL,
    at    timestamptz NOT NULL,
    as_of timestamptz NOT NULL,
    PRIMARY KEY (view, span)
);

CREATE FUNCTION orderloom.sample_lag() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    sampled text;
BEGIN
    INSERT INTO orderloom.lag_samples (view, span, at, as_of)
    SELECT view, date_bin('10 seconds', now(), 'epoch'), now(),
           coalesce(nullif(least(OLD.as_of, OLD.queued_since), '-infinity'), created_at)
    FROM orderloom.view_generations WHERE id = OLD.generation AND state = 'live'
    ON CONFLICT DO NOTHING
    RETURNING view INTO sampled;
    IF FOUND THEN
        DELETE FROM orderloom.lag_samples WHERE view = sampled AND span < now() - interval '1 day';
    END IF;
    RETURN NULL;
END $$;

CREATE TRIGGER sample_lag AFTER UPDATE OF as_of ON orderloom.view_progress
FOR EACH ROW WHEN (NEW.as_of IS DISTINCT FROM OLD.as_of) EXECUTE FUNCTION orderloom.sample_lag();
