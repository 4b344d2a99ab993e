"""PostgreSQL: connections, migrations, wake-ups and the embedded server."""
