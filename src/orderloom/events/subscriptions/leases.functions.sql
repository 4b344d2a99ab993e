-- The process in a holder's name. `new_holder` puts a part for the lease after it.
CREATE FUNCTION orderloom.process_of(holder text) RETURNS text LANGUAGE sql IMMUTABLE
RETURN regexp_replace(holder, '_[0-9a-f]+$', '');

-- Asks the holder of a subscription to hand it over, if that makes the shares more even: first
-- those of one view's partitions, and then those of all that projectors hold. Each such move
-- lessens a difference and widens none that comes before it, so the moves come to an end.
CREATE FUNCTION orderloom.ask_for_subscription(wanted integer, asker text, seconds float8)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    group_id integer;
    giver text;
    taker text := orderloom.process_of(asker);
    more_of_group integer;
    more_of_all integer;
BEGIN
    -- One at a time, so that each counts the moves that are already agreed.
    PERFORM pg_advisory_xact_lock('orderloom.subscriptions'::regclass::oid::integer, 0);
    DELETE FROM orderloom.subscription_successors
    WHERE successor = asker AND subscription = wanted OR until < clock_timestamp();
    SELECT coalesce(generation, id), orderloom.process_of(holder) INTO group_id, giver
    FROM orderloom.subscriptions WHERE id = wanted;

    SELECT sum(side) FILTER (WHERE coalesce(generation, id) = group_id), sum(side)
    INTO more_of_group, more_of_all
    FROM orderloom.subscriptions
    LEFT JOIN orderloom.subscription_successors ON subscription = id AND until > clock_timestamp(),
    orderloom.process_of(coalesce(successor, holder)) AS process,
    LATERAL (SELECT (process = giver)::integer - (process = taker)::integer) AS counted (side)
    WHERE kind IN ('view', 'sink', 'reaction') AND lease_until > clock_timestamp();

    IF more_of_group >= 2 OR (more_of_group = 1 AND more_of_all >= 2) THEN
        INSERT INTO orderloom.subscription_successors
        VALUES (wanted, asker, clock_timestamp() + make_interval(secs => seconds))
        ON CONFLICT DO NOTHING;
    END IF;
END $$;
