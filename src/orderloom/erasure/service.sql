-- name: is_order
SELECT true FROM orderloom.orders WHERE id = $1;

-- name: request
INSERT INTO orderloom.erasures (person, order_id, actor, plain_person, order_ids)
VALUES ($1, $2, $3, $4, array_remove(ARRAY[$2::text], NULL))
RETURNING *;

-- name: get
SELECT * FROM orderloom.erasures WHERE id = $1;

-- name: page
SELECT * FROM orderloom.erasures WHERE id < $1 ORDER BY id DESC LIMIT $2;
