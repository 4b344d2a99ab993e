-- name: write
INSERT INTO orderloom.readiness DEFAULT VALUES
ON CONFLICT (only_row) DO UPDATE SET checked_at = now();

-- name: take_space
-- The row above fits in its old page on a full disk too. This needs a new file, of about 100 kB.
SELECT set_config('work_mem', '64kB', true), set_config('temp_tablespaces', '', true);
SELECT count(*) FROM generate_series(1, 8000);
