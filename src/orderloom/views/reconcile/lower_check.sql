-- name: sample
SELECT ARRAY(SELECT key FROM {parts} WHERE slot = $1 ORDER BY random() LIMIT $2);
