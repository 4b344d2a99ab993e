-- name: configure
-- Each statement must see what the last holder of the lock committed. All access is by key, and
-- the statistics of a table that is filling fast would say otherwise. A time without a zone is UTC.
SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
SET LOCAL idle_in_transaction_session_timeout = {idle_timeout};
SET LOCAL enable_seqscan = off;
SET LOCAL plan_cache_mode = force_generic_plan;
SET LOCAL jit = off;
SET LOCAL max_parallel_workers_per_gather = 0;
SET LOCAL work_mem = '32MB';
SET LOCAL timezone = 'UTC';

-- name: join_partitions
-- Against `Writer.pause_partitions`.
SELECT pg_advisory_xact_lock_shared(hashtext('the partitions of a view'), $1);
