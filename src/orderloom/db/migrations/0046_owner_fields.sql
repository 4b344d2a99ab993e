-- A feed's `owner` may list several columns, with commas between them. A change is then noted under
-- each owner, and the digest takes in the column, so that buyer 42 does not hear of seller 42's rows.
CREATE OR REPLACE FUNCTION orderloom.note_row_changes() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    feed orderloom.view_feeds;
    owners text[];
    changed text;
    noted bigint;
BEGIN
    IF TG_OP = 'DELETE' THEN PERFORM FROM before LIMIT 1; ELSE PERFORM FROM after LIMIT 1; END IF;
    IF NOT FOUND THEN
        RETURN NULL;
    END IF;
    -- The lock is held until the commit, so positions become visible in their order.
    SELECT * INTO feed FROM orderloom.view_feeds WHERE generation = TG_ARGV[0]::integer
    FOR NO KEY UPDATE;
    IF NOT FOUND OR (
        feed.wanted_until < clock_timestamp()
        AND NOT EXISTS (SELECT FROM orderloom.sink_copies WHERE generation = feed.generation)
    ) THEN
        -- Whoever comes back must learn that something has been missed.
        UPDATE orderloom.view_feeds SET head = head + 1, kept_from = head + 1
        WHERE generation = feed.generation;
        RETURN NULL;
    END IF;
    owners := coalesce(string_to_array(feed.owner, ','), '{NULL}');
    SELECT string_agg(
        format('SELECT key, %L || %s::text FROM %s',
               CASE WHEN cardinality(owners) > 1 THEN owner || '=' ELSE '' END,
               coalesce(quote_ident(owner), 'NULL'), side),
        ' UNION ')
    INTO changed
    FROM unnest(owners) AS owner,
         unnest(CASE TG_OP WHEN 'INSERT' THEN '{after}' WHEN 'DELETE' THEN '{before}'
                           ELSE '{before,after}' END::text[]) AS side;
    feed.head := greatest(feed.head, extract(epoch FROM clock_timestamp()) * 1000000);
    EXECUTE format(
        'INSERT INTO orderloom.view_changes (position, generation, owner, key) '
        'SELECT $1 + row_number() OVER (), $2, '
        '       coalesce(sha256(convert_to(owner, ''UTF8'')), ''''), key '
        'FROM (%s) AS changed (key, owner) '
        'ON CONFLICT (generation, owner, key) DO UPDATE SET position = excluded.position', changed)
    USING feed.head, feed.generation;
    GET DIAGNOSTICS noted = ROW_COUNT;
    UPDATE orderloom.view_feeds SET head = feed.head + noted WHERE generation = feed.generation;
    RETURN NULL;
END $$;
