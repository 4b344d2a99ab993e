"""A seeded run of orders through real processes that are killed and frozen."""
