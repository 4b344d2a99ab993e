-- name: analyze
-- So that its first queries are planned as well as the live one's last.
ANALYZE {rows}, {word_tables};
