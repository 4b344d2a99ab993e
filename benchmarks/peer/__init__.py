"""The same work on DBOS. Only this package imports it."""
