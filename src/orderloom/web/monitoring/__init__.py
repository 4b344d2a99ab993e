"""The state of the whole system, as the console and Prometheus see it."""
