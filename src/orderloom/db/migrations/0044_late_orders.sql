-- Only orders of flows with a `late_after` enter this.
CREATE INDEX CONCURRENTLY IF NOT EXISTS orders_by_lateness ON orderloom.orders (late, late_at)
WHERE late_at IS NOT NULL;
