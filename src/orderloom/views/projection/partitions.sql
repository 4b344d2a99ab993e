-- name: count_rows
SELECT orderloom.count_view_rows($1, 'rows'), orderloom.count_view_rows($1, 'queue');
