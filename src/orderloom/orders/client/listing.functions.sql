-- The last error of the order with this number. Errors have the same `wording` if they differ only
-- in words that hold a digit or an @, as ids, amounts and addresses do. The `pattern` has … in their
-- place. A code, such as the 503 of HTTP 503, is what tells errors apart, so it stays.
CREATE FUNCTION orderloom.last_error(of_number bigint)
RETURNS TABLE (error text, pattern text, wording text) LANGUAGE sql STABLE AS $$
    SELECT message, pattern, left(md5(coalesce(pattern, '')), 8)
    FROM (VALUES (1)) AS always_one_row LEFT JOIN (
        -- Only its start, because the time for this grows with the square of the length.
        SELECT message, left(regexp_replace(left(message, 600), '(?xi)
            (?<![\w@.+/-])                                   # From the start of a word
            (?<!\m(code|status|errno|error|sqlstate)\W{1,4}) # that is not said to be a code,
            (?![45]\d\d(?![\w@/-]|\.\d))                     # and is no HTTP status,
            [\w@.+/-]*[0-9@][\w@.+/-]*                       # all of one with a digit or an @.
        ', '…', 'g'), 400) || CASE WHEN length(message) > 400 THEN '…' ELSE '' END AS pattern
        FROM orderloom.audit
        WHERE order_number = of_number
          AND CASE WHEN message IS NULL THEN entries::text LIKE '%"signal_timed_out"%'
                   ELSE entries -> 0 ->> 0 IN ('failed', 'timed_out', 'lost', 'postponed') END
        ORDER BY id DESC LIMIT 1
    ) AS last_failure ON true
$$;

-- Each flow and version that has ended orders, found by skipping through their index.
CREATE VIEW orderloom.ended_versions AS
WITH RECURSIVE found (flow, flow_version) AS (
    VALUES ('', 0)
    UNION ALL
    SELECT following.* FROM found, LATERAL (
        SELECT flow, flow_version FROM orderloom.orders
        WHERE status IN ('COMPLETE', 'FAILED')
          AND (flow, flow_version) > (found.flow, found.flow_version)
        ORDER BY flow, flow_version LIMIT 1
    ) AS following
)
SELECT * FROM found WHERE flow_version > 0;
