-- With the flow '*', whether everything is paused, schedules and reactions included.
CREATE FUNCTION orderloom.is_paused(of_flow text, of_step text) RETURNS boolean
LANGUAGE sql STABLE RETURN EXISTS (
    SELECT FROM orderloom.flow_pauses WHERE flow IN ('*', of_flow) AND step IN ('', of_step)
);

-- Whether an order could not start its next attempt. One that is in a pause's queue names the step
-- in `limit_key`, which in a parallel group may not be its `current_step`.
CREATE FUNCTION orderloom.is_held_up(
    flow text, status text, in_flight boolean, current_step text, limit_name text, limit_key text
) RETURNS boolean LANGUAGE sql STABLE
RETURN NOT in_flight AND status NOT IN ('COMPLETE', 'FAILED') AND orderloom.is_paused(
    flow, CASE WHEN limit_name = '(pause)' THEN limit_key ELSE current_step END
);

-- As text, for a caller's own connection. Empty unless an operator has chosen a version.
CREATE FUNCTION orderloom.chosen_version(of_flow text) RETURNS text LANGUAGE sql STABLE
RETURN coalesce((SELECT version::text FROM orderloom.flow_choices WHERE flow = of_flow), '');

-- Some lines of `step_exits`, counted.
CREATE FUNCTION orderloom.counted_exits(lines text)
RETURNS TABLE (step text, way text, bucket integer, orders bigint) LANGUAGE sql IMMUTABLE AS $$
    SELECT substring(line FROM '^\S+ \S+ (.*)$'), split_part(line, ' ', 1),
           split_part(line, ' ', 2)::integer, orders
    FROM (
        SELECT line, count(*) AS orders FROM string_to_table(lines, E'\n') AS line
        WHERE line <> '' GROUP BY line
    ) AS alike
$$;
