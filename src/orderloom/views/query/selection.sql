-- name: has
EXISTS (
    SELECT FROM jsonb_array_elements_text(CASE jsonb_typeof({list}) WHEN 'array' THEN {list} END)
        AS _items (_item)
    WHERE _item::{type} = {value}
)

-- name: nothing
(SELECT *, '' AS _word FROM {rows} WHERE false) AS _row

-- name: by_word
(SELECT key, {block} AS _block FROM {terms} WHERE word = {word}) AS _term,
LATERAL (SELECT {columns} FROM {rows} WHERE key = _term.key OFFSET 0) AS _row

-- name: with_word
(SELECT key FROM {terms} WHERE word = {word}) AS _term JOIN {rows} USING (key)

-- name: by_prefix
(SELECT word AS _word, key, {block} AS _block FROM {terms} WHERE word BETWEEN {first} AND {last}) AS _term,
LATERAL (SELECT {columns} FROM {rows} WHERE key = _term.key OFFSET 0) AS _row

-- name: with_prefix
(SELECT *, {first_word} AS _word FROM {rows}) AS _row

-- name: block_of
(SELECT coalesce(max(block), '') FROM {seats} WHERE block <= {key})

-- name: first_word
(SELECT min(_each) FROM unnest(_words) AS _each WHERE _each BETWEEN {first} AND {last})

-- name: rarest_word
-- Estimate which word is rarest without counting. Each word's rows are indexed by key, so the word
-- whose hundredth key sorts last has the fewest rows.
SELECT wanted FROM unnest($1::text[]) AS wanted
ORDER BY (SELECT key FROM {terms} WHERE word = wanted ORDER BY {block} OFFSET 100 LIMIT 1) DESC
LIMIT 1;

-- name: rarest_prefix
SELECT number, (
    SELECT count(*) FROM (
        SELECT FROM {terms} WHERE word BETWEEN first AND last ORDER BY word LIMIT $3
    ) AS head
) AS rows
FROM unnest($1::text[], $2::text[]) WITH ORDINALITY AS wanted (first, last, number)
ORDER BY rows, length(first) DESC
LIMIT 1;
