-- name: create
CREATE TABLE {entries} (
    word text COLLATE "C", block text COLLATE "C", seats text NOT NULL, PRIMARY KEY (word, block)
) WITH (fillfactor = 90);
CREATE TABLE {seats} (
    key text COLLATE "C" PRIMARY KEY, block text COLLATE "C" NOT NULL, seat text COLLATE "C" NOT NULL,
    UNIQUE (block, seat)
);
CREATE VIEW {terms} AS
SELECT word, key, block FROM {entries} AS entry, unnest(string_to_array(seats, NULL)) AS taken (seat),
LATERAL (SELECT key FROM {seats} WHERE block = entry.block AND seat = taken.seat LIMIT 1) AS its_row;

-- Each generation has a function of its own, so that its statements are planned only once. All
-- access is by key, and sorted words reach the index in its own order.
CREATE FUNCTION {index_words}() RETURNS trigger LANGUAGE plpgsql
SET jit = off SET enable_seqscan = off SET enable_hashjoin = off SET enable_mergejoin = off
SET enable_hashagg = off SET enable_memoize = off AS $$
BEGIN
    -- Release 0.2.0 inserts terms when it checks a generation.
    IF TG_LEVEL = 'ROW' THEN
        RETURN NULL;
    END IF;
    IF TG_OP = 'DELETE' THEN PERFORM FROM before LIMIT 1; ELSE PERFORM FROM after LIMIT 1; END IF;
    IF NOT FOUND THEN
        RETURN NULL;
    END IF;
    -- The partitions of a view write side by side, and share its blocks. This lock is taken even
    -- if no word has changed, so that it always comes before the feed's. Or two would deadlock.
    PERFORM pg_advisory_xact_lock(hashtext('the search index of a view'), {generation});
    IF TG_OP = 'INSERT' THEN
        WITH {of_new_rows}, {apply};
    ELSIF TG_OP = 'DELETE' THEN
        WITH {of_gone_rows}, {apply};
    ELSIF EXISTS (
        SELECT FROM after FULL JOIN before USING (key) WHERE after._words IS DISTINCT FROM before._words
    ) THEN
        WITH {of_changed_rows}, {apply};
    END IF;
    RETURN NULL;
END $$;

CREATE TRIGGER ignore_terms INSTEAD OF INSERT ON {terms} FOR EACH ROW EXECUTE FUNCTION {index_words}();
CREATE TRIGGER index_new_words AFTER INSERT ON {rows} REFERENCING NEW TABLE AS after
EXECUTE FUNCTION {index_words}();
CREATE TRIGGER index_changed_words AFTER UPDATE ON {rows}
REFERENCING OLD TABLE AS before NEW TABLE AS after EXECUTE FUNCTION {index_words}();
CREATE TRIGGER index_gone_words AFTER DELETE ON {rows} REFERENCING OLD TABLE AS before
EXECUTE FUNCTION {index_words}();

-- name: of_gone_rows
-- This and the next two define `change`: the words that come to a seat, or leave it.
vacated AS (DELETE FROM {seats} WHERE key = ANY (ARRAY(SELECT key FROM before))),
change AS (
    SELECT unnest(_words) AS word, block, seat, false AS comes
    FROM before, LATERAL (SELECT block, seat FROM {seats} WHERE key = before.key LIMIT 1) AS place
)

-- name: of_changed_rows
change AS (
    SELECT word, block, seat, comes
    FROM (
        SELECT key, after._words AS words, before._words AS former
        FROM after FULL JOIN before USING (key)
        WHERE after._words IS DISTINCT FROM before._words OFFSET 0
    ) AS changed,
    LATERAL (SELECT block, seat FROM {seats} WHERE key = changed.key LIMIT 1) AS place,
    LATERAL (
        (SELECT unnest(words), true EXCEPT SELECT unnest(former), true)
        UNION ALL
        (SELECT unnest(former), false EXCEPT SELECT unnest(words), false)
    ) AS difference (word, comes)
)

-- name: of_new_rows
-- Only after a change by hand does a new row have a seat already.
new_row AS MATERIALIZED (
    SELECT key, _words, seat,
           coalesce(own.block, (SELECT max(block) FROM {seats} WHERE block <= after.key), '') AS block
    FROM after
    LEFT JOIN LATERAL (SELECT block, seat FROM {seats} WHERE key = after.key LIMIT 1) AS own ON true
),
-- A block that outgrows 64 rows is cut into pieces of 56, which leaves room for keys that come late.
member AS (
    SELECT *, lag(key) OVER by_key AS previous,
           CASE WHEN count(*) OVER (PARTITION BY block) > 64
                THEN (row_number() OVER by_key - 1) / 56 ELSE 0 END AS piece
    FROM (
        SELECT key, block, seat FROM new_row WHERE seat IS NULL
        UNION ALL
        SELECT key, block, seat FROM {seats} WHERE block = ANY (ARRAY(SELECT block FROM new_row))
    ) AS everyone
    WINDOW by_key AS (PARTITION BY block ORDER BY key)
),
-- The first piece keeps the block's name and its rows' seats. Each other one gets the shortest
-- name that parts it from the piece before.
piece AS MATERIALIZED (
    SELECT CASE WHEN piece = 0 THEN block ELSE (
               SELECT left(first_key, length) FROM generate_series(1, length(first_key)) AS length
               WHERE left(first_key, length) > previous LIMIT 1
           ) END AS name,
           block AS former_block, keys, former_seats,
           translate(
               (SELECT string_agg(chr(code), '') FROM generate_series(1, 127) AS code),
               CASE WHEN piece = 0 THEN coalesce(taken, '') ELSE '' END, ''
           ) AS free_seats
    FROM (
        SELECT block, piece, min(key) AS first_key, min(previous) AS previous,
               array_agg(key) FILTER (WHERE piece > 0 OR seat IS NULL) AS keys,
               array_agg(seat) FILTER (WHERE piece > 0 OR seat IS NULL) AS former_seats,
               string_agg(string_agg(seat, ''), '') OVER (PARTITION BY block) AS taken
        FROM member GROUP BY block, piece
    ) AS pieces
),
-- A row that this statement has deleted stays in its seat, where the next trigger looks for it.
seated AS (
    SELECT moved.key, name AS block, substr(free_seats, number::integer, 1) AS seat,
           former_block, former_seat, _words
    FROM piece, unnest(keys, former_seats) WITH ORDINALITY AS moved (key, former_seat, number),
         LATERAL (SELECT _words FROM {rows} WHERE key = moved.key LIMIT 1) AS its_row
),
new_seats AS (INSERT INTO {seats} SELECT key, block, seat FROM seated WHERE former_seat IS NULL),
moved_seats AS (
    UPDATE {seats} AS place SET block = seated.block, seat = seated.seat
    FROM seated WHERE place.key = seated.key AND former_seat IS NOT NULL
),
change AS (
    SELECT unnest(_words) AS word, block, seat, true AS comes FROM seated
    UNION ALL
    SELECT unnest(_words), former_block, former_seat, false FROM seated WHERE former_seat IS NOT NULL
    UNION ALL
    SELECT unnest(_words), block, seat, true FROM new_row WHERE seat IS NOT NULL
)

-- name: apply
entry AS (
    SELECT word, block, stored.ctid AS place,
           translate(coalesce(stored.seats, ''), touched, '') || coalesce(come, '') AS seats
    FROM (
        SELECT word COLLATE "C", block, string_agg(seat, '') AS touched,
               string_agg(seat, '') FILTER (WHERE comes) AS come
        FROM change GROUP BY 1, 2
    ) AS changed
    LEFT JOIN LATERAL (
        SELECT ctid, seats FROM {entries} WHERE word = changed.word AND block = changed.block LIMIT 1
    ) AS stored ON true
),
emptied AS (DELETE FROM {entries} WHERE ctid = ANY (ARRAY(SELECT place FROM entry WHERE seats = ''))),
updated AS (
    UPDATE {entries} AS stored SET seats = entry.seats
    FROM entry WHERE stored.ctid = place AND place IS NOT NULL AND entry.seats <> ''
)
INSERT INTO {entries} SELECT word, block, seats FROM entry WHERE place IS NULL AND seats <> ''

-- name: drop
DROP VIEW {terms};
DROP TABLE {entries}, {seats};
DROP FUNCTION {index_words};

-- name: create_unpacked
-- For a view without search. Release 0.2.0 expects this table of every generation.
CREATE TABLE {terms} (word text COLLATE "C", key text COLLATE "C", PRIMARY KEY (word, key));

-- name: drop_unpacked
DROP TABLE {terms};
