-- `stale_because` is a reason that holds whatever the lag is.
CREATE VIEW orderloom.view_freshness AS
SELECT id AS generation, state, coalesce(stopped, below.cause) AS stopped, sure.as_of, below.mixed_at,
       CASE WHEN stopped IS NOT NULL THEN 'stopped'
            WHEN EXISTS (SELECT FROM orderloom.view_sources WHERE generation = own.id AND NOT whole)
            THEN 'not_whole'
            WHEN below.stale_because IS NOT NULL THEN below.stale_because
            WHEN sure.as_of <= below.mixed_at THEN 'lag'
       END AS stale_because
FROM orderloom.subscription_progress JOIN orderloom.view_generations AS own ON id = subscription,
LATERAL (
    SELECT max(mixed_at) AS mixed_at, max(stale_because) AS stale_because, min(cause) AS cause
    FROM orderloom.view_reads WHERE generation = own.id
) AS below,
LATERAL (
    -- An entity that is in doubt may be wrong until its export has been asked.
    SELECT CASE WHEN as_of IS NOT NULL THEN nullif(least(as_of, min(since)), '-infinity') END
    FROM orderloom.view_suspects WHERE generation = own.id
) AS sure (as_of);

-- For those who read views in SQL. It has one name in every release, so that its grants stay.
CREATE OR REPLACE VIEW orderloom_views._status AS
SELECT view, as_of, reason IS NULL AS fresh, reason AS stale_because
FROM orderloom.view_freshness AS freshness
JOIN orderloom.view_generations ON id = generation,
coalesce(stale_because, CASE
    WHEN extract(epoch FROM clock_timestamp() - as_of) < (definition ->> 'max_lag')::float8 THEN NULL
    ELSE 'lag'
END) AS reason
WHERE freshness.state = 'live';

-- The size of one of a generation's tables: counted while that is cheap, and then estimated.
CREATE FUNCTION orderloom.count_view_rows(generation integer, name text) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    relation regclass := to_regclass(format('orderloom.view_%s_%s', generation, name));
    counted bigint;
BEGIN
    EXECUTE format('SELECT count(*) FROM (SELECT FROM %s LIMIT 10000) AS head', relation) INTO counted;
    RETURN CASE WHEN counted < 10000 THEN counted
                ELSE greatest(counted, pg_stat_get_live_tuples(relation)) END;
EXCEPTION WHEN undefined_table OR null_value_not_allowed OR syntax_error THEN
    -- The generation is being dropped.
    RETURN 0;
END $$;
