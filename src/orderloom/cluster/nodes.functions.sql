-- The nodes, as other packages may read them. One whose lease has run out offers nothing.
CREATE VIEW orderloom.known_nodes AS
SELECT id, name AS node_name, roles, capacity, alive,
       CASE WHEN alive THEN plans ELSE '{}' END AS plans,
       CASE WHEN alive THEN limits ELSE '{}' END AS limits
FROM orderloom.nodes, LATERAL (SELECT heartbeat_at + timeout > now()) AS lease (alive);

-- The other nodes with one of these roles that have lately gone without leaving. That is known
-- before their leases run out, and so before anybody takes up what they died on.
CREATE FUNCTION orderloom.vanished_beside(node text, its_roles text[]) RETURNS text[]
LANGUAGE sql STABLE AS $$
    SELECT ARRAY(
        SELECT id FROM orderloom.nodes
        WHERE id <> node AND roles && its_roles
          AND heartbeat_at BETWEEN now() - 10 * timeout - interval '10 minutes' AND now() - timeout / 3
    )
$$;
