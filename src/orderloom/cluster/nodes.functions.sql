-- The nodes, as other packages may read them. One whose lease has run out offers nothing.
CREATE VIEW orderloom.known_nodes AS
SELECT id, name, roles, capacity, alive,
       CASE WHEN alive THEN plans ELSE '{}' END AS plans,
       CASE WHEN alive THEN limits ELSE '{}' END AS limits
FROM orderloom.nodes, LATERAL (SELECT heartbeat_at + timeout > now()) AS lease (alive);

-- Whether another node with one of these roles has lately vanished without leaving. That is known
-- before its leases run out, and so before anybody takes up what it died on.
CREATE FUNCTION orderloom.follows_a_death(node text, its_roles text[]) RETURNS boolean
LANGUAGE sql STABLE AS $$
    SELECT EXISTS (
        SELECT FROM orderloom.nodes
        WHERE id <> node AND roles && its_roles
          AND heartbeat_at BETWEEN now() - timeout - interval '10 minutes' AND now() - timeout / 3
    )
$$;
